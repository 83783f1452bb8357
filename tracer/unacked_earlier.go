//go:build linux && (amd64 || arm64)

package tracer

import (
	"math"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/record/ustack"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/decode"
)

// contextMarker is the place of abi_compat in struct ibv_context, which holds all ones.
const contextMarker = 320

// begin finds the threads that hung in a destroy call before the recording. The kernel
// has forgotten their objects, so only the process's own memory shows them.
func (u *unackedSource) begin() error {
	t := u.tracer
	for _, thread := range t.decoder.Threads {
		futex, asleep := futexOf(thread.PID, thread.TID)
		if !asleep {
			continue
		}
		for function, cq := range map[string]int64{"ibv_cmd_destroy_cq": -1, "ibv_cmd_destroy_qp": 0} {
			call := &destroyCall{flags: event.WaitBeforeAttach, nextLook: t.meta.Start + t.meta.Stall, Destroyed: decode.Destroyed{
				Object: decode.Object{Time: now(), PID: thread.PID, CQ: cq},
				TID:    thread.TID, CompletionEventsRead: -1, AsyncEventsRead: -1,
			}}
			if call.findObject(futex) && sleepsIn(thread, function) {
				u.calls = append(u.calls, call)
			}
		}
	}
	return nil
}

// findObject sets Handle if the futex lies in the condition variable of what looks like a verbs
// object. That spares the stacks of the many threads that sleep on something else.
func (c *destroyCall) findObject(futex uint64) bool {
	offset := c.condition()
	for within := uint64(0); within < conditionSize; within += 8 {
		c.Handle = futex&^7 - within - offset
		context, _ := readWord(c.TID, c.Handle)
		if marker, _ := readWord(c.TID, context+contextMarker); marker == math.MaxUint64 {
			return true
		}
	}
	return false
}

func sleepsIn(thread *decode.Thread, function string) bool {
	snapshot, err := ustack.Capture(int(thread.PID), int(thread.TID))
	if err != nil {
		return false
	}
	defer snapshot.Close()
	return slices.ContainsFunc(ustack.NewSymbolizer().Unwind(snapshot).Frames, func(frame event.Frame) bool { return frame.Function == function })
}
