package evidence

import (
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
)

// Wait is a thread's long wait, with the queues that it was for.
type Wait struct {
	*model.Wait
	Job   *Job
	Host  *merge.Host
	Stall *Stall
	// Queue is the QP whose work ended it, or the only one that could have, or nil.
	Queue *model.QP
	// Completion is the first that could have woken the thread, or nil if none was seen.
	Completion *model.Completion
	// CQStates are the looks of the probes, or of the readings of queue memory.
	CQStates []model.CQState

	sawCQs bool
	*qpSet
}

func (w *Wait) firstCompletion() (first *model.Completion) {
	for i, cq := range w.CQs {
		if cq.Completion.Time == 0 || cq.Completion.Time > w.End || !w.couldWake(cq.CQ) {
			continue
		}
		intended := slices.ContainsFunc(w.CQStates, func(look model.CQState) bool {
			return look.CQ == cq.ID() && look.Time >= cq.Completion.Time && w.WhyQueued(look) != ""
		})
		if !intended && (first == nil || cq.Completion.Time < first.Time) {
			first = &w.CQs[i].Completion
		}
	}
	return first
}

func (w *Wait) findQueue() *model.QP {
	set := w.qpSet
	switch {
	case w.Completion != nil:
		// The lives of one number follow each other.
		lives := model.DuringFunc(w.byQPN[w.Completion.QPN], w.Span, func(qp *model.QP) model.Span { return model.Span{Start: birth(qp), End: death(qp)} })
		if len(lives) == 1 {
			return lives[0]
		}
		return nil
	case w.Delivery != nil:
		set = w.Job.qpSetAt(w.Host, w.Delivery.From)
	}
	_, only := set.alive(w.Span)
	return only
}

func (w *Wait) call() string {
	switch {
	case !w.ByWorkload():
		return w.Verb.String()
	case w.NeverSlept():
		return "its event loop"
	}
	return "ibv_poll_cq"
}

// NeverSlept recognises a wait of the workload's that was meant to sleep on a channel, and was not long there.
func (w *Wait) NeverSlept() bool { return w.ByWorkload() && len(w.CQs) > 0 && w.CQs[0].Channel != 0 }

// Hangs reports whether the wait is unfinished, and has had no event.
func (w *Wait) Hangs() bool { return w.Ongoing && w.Delivery == nil }

// EndedUnseen reports whether the probes, which saw the thread get an event, did not see that event come during the wait.
func (w *Wait) EndedUnseen() bool {
	return !w.ByWorkload() && w.Delivery == nil && !w.Ongoing && !w.Abandoned() && !w.Sampled()
}

// SeenAsleep reports whether looks at the thread found it asleep on its channel for most of the wait, which had no event till then.
func (w *Wait) SeenAsleep() bool {
	process := w.Host.Processes[w.PID]
	return process != nil && slices.ContainsFunc(process.Threads, func(t *model.Thread) bool {
		return t.TID == w.TID && 2*t.Activities.TimeIn(w.Span, (*model.Activity).SleepsOnChannel) > w.Duration()
	})
}

// Device is that of the wait's CQs, or -1 if none is known.
func (w *Wait) Device() int64 {
	if len(w.CQs) == 0 {
		return -1
	}
	return w.CQs[0].Device
}

// Own gives one of the wait's QPs as an end.
func (w *Wait) Own(qp *model.QP) merge.End { return merge.End{Host: w.Host, QP: qp} }

// Peer is the other end of the wait's Queue, if that was traced.
func (w *Wait) Peer() (merge.End, bool) { return w.Job.Peer(w.Queue) }

// QPs lists every QP that ever completed into the wait's CQs. The waits on those CQs share the slice.
func (w *Wait) QPs() []*model.QP { return w.qps }

// Connections is the same for all waits that have the same QPs.
func (w *Wait) Connections() any { return w.qpSet }

// HasQPs reports whether any QP existed that could have ended the wait.
func (w *Wait) HasQPs() bool {
	count, _ := w.alive(w.Span)
	return count > 0
}

// Unreliable reports whether a message that the thread waited for could have been dropped in silence.
func (w *Wait) Unreliable() bool {
	if w.Queue != nil {
		return w.Queue.Unreliable()
	}
	return slices.ContainsFunc(w.unreliable, w.coexists)
}

func (w *Wait) coexists(qp *model.QP) bool { return qp.AliveDuring(w.Span) }

// Awaited finds a CQ among those that the thread waited on.
func (w *Wait) Awaited(cq *model.CQ) (model.AwaitedCQ, bool) {
	for _, awaited := range w.CQs {
		if awaited.CQ == cq {
			return awaited, true
		}
	}
	return model.AwaitedCQ{}, false
}

// awaitsSendsOf reports whether a send of this QP could have ended the wait.
func (w *Wait) awaitsSendsOf(qp *model.QP) bool {
	_, awaited := w.Awaited(qp.Send)
	return qp.Send == nil || awaited
}

// carriers gives a QP for each port on which a signal could have come.
func (w *Wait) carriers(signal model.Signal) []*model.QP {
	switch {
	case signal != model.RNRWaits && signal != model.Resends:
		return w.ports
	case w.Queue == nil:
		return w.retryPorts
	case w.Queue.Retries():
		return []*model.QP{w.Queue}
	}
	return nil
}

// eventTime is when the wait's event came, or else when it ended.
func (w *Wait) eventTime() int64 {
	if w.Delivery != nil {
		return w.Delivery.Time
	}
	return w.End
}

// Runnable is the part of the wait in which only a CPU was lacking, if anything was.
func (w *Wait) Runnable() model.Span {
	switch {
	case w.Delivery != nil:
		return model.Span{Start: max(w.Start, w.Delivery.Time), End: w.End}
	case w.Verb.OnChannel() && (w.Ongoing || w.Abandoned() || !w.Stall.Sight(model.Sleeps).Whole()):
		// With no event, a CPU would have been of no use.
		return model.Instant(w.End)
	}
	return w.Span
}

// KeptOffCPU is how long the thread could not run although nothing else held it up.
func (w *Wait) KeptOffCPU() time.Duration {
	var held []model.Span
	if w.Woken != 0 {
		held = append(held, model.Span{Start: w.Woken, End: w.Ran})
	}
	for _, off := range w.OffCPU {
		held = append(held, off.Span)
	}
	return w.Runnable().CoveredBy(held)
}
