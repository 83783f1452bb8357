//go:build linux && (amd64 || arm64)

package tracer

import (
	"cmp"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/decode"
)

// This file finds the threads that have moved a QP to ERR or SQD, and sleep for the asynchronous event that is to say
// that it has drained. Any other sleep on that channel is an idle thread's, so no probe watches it.

type drainWait struct {
	event.Waiting
	// raised is the count of events at the last look.
	start, raised int64
	told          bool
}

func (u *unreadSource) watchDrains(at int64) {
	latest := map[int64]decode.Drain{}
	for drain := range u.tracer.decoder.Drains() {
		if drain.Time > latest[drain.TID].Time {
			latest[drain.TID] = drain
		}
	}
	waits := map[int64]*drainWait{}
	for tid, drain := range latest {
		if wait := u.followDrain(u.tracer.decoder.Threads[tid], drain, at); wait != nil {
			waits[tid], wait.raised = wait, u.tracer.decoder.Raised
		}
	}
	for tid, wait := range u.waits {
		if waits[tid] == nil && wait.told && u.tracer.decoder.Threads[tid] != nil {
			if u.tracer.decoder.Raised == wait.raised {
				wait.Flags |= event.WaitAbandoned
			}
			u.tracer.Emit(event.New(at, event.Wait{TID: tid, Verb: wait.Verb, Duration: at - wait.start, Size: wait.Size, Flags: wait.Flags}))
		}
	}
	u.waits = waits
}

// followDrain gives nil unless the thread sleeps on an asynchronous channel, and on no completion channel.
func (u *unreadSource) followDrain(thread *decode.Thread, drain decode.Drain, at int64) *drainWait {
	var how event.Verb
	for waiters, c := range u.channels {
		if c.pid == thread.PID && !c.cm {
			verb, err := u.tracer.probes.SleepsOn(thread.TID, waiters)
			u.tracer.fail(err)
			how = cmp.Or(how, verb)
		}
	}
	switch wait := u.waits[thread.TID]; {
	case how == 0 || thread.Overdue != nil:
		return nil
	case wait == nil:
		wait = &drainWait{Waiting: event.Waiting{TID: thread.TID, Verb: event.VerbGetAsyncEvent, Size: drain.QPN}, start: at}
		if how != event.VerbGetCQEvent {
			wait.Flags = event.WaitAmongOthers
		}
		return wait
	case !wait.told && at-wait.start >= u.tracer.meta.Stall:
		wait.told, wait.Age = true, at-wait.start
		u.tracer.Emit(event.New(at, wait.Waiting))
		u.tracer.notices.stuck.tell(stuckThread{pid: thread.PID, tid: thread.TID, since: wait.start})
		fallthrough
	default:
		return wait
	}
}
