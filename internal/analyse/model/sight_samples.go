package model

import (
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file is the part of Sight that concerns readings of queues and threads.

// readsQueues reports whether the recording read the queues of a device's QPs at all.
func (s *Summary) readsQueues(device int64) bool {
	return s.Meta.QueuePeriod > 0 && s.DriverOf(device).ReadableQueues
}

// basis is what Sight needs of the histories that carry one signal for one subject.
type basis struct {
	// unread is true if some of them say nothing of the span.
	unread bool
	// since is the time of the earliest event that they rest on.
	since int64
}

func include[T any](r *basis, h History[T], span Span, readable func(*T) bool) {
	during := h.During(span)
	r.unread = r.unread || len(during) == 0 && h.At(span.Start) == nil ||
		slices.ContainsFunc(during, func(state *State[T]) bool { return !readable(&state.Is) })
	r.since = min(r.since, h.toldSince(span.Start))
}

func (s *Summary) basisOf(subject Subject, part sampledPart, span Span) basis {
	r, qp := basis{since: span.Start}, subject.QP
	switch {
	case part == threadsPart:
		if process := s.Processes[subject.PID]; process != nil {
			for _, t := range process.Threads {
				r.since = min(r.since, t.Activities.toldSince(span.Start))
			}
		}
	case qp == nil || qp.Receives == nil: // It stands for any QP.
	case part == sendsPart:
		include(&r, qp.Sends, span, func(q *event.SendQueue) bool { return q.Motion != event.Unreadable })
	case part == receivesPart:
		include(&r, *qp.Receives, span, func(q *event.ReceiveQueue) bool { return q.Motion != event.Unreadable })
	default:
		for _, cq := range []*CQ{qp.Send, qp.Recv} {
			if r.unread = r.unread || cq == nil; cq != nil {
				include(&r, cq.Entries, span, func(q *Entries) bool { return q.Motion != event.Unreadable })
			}
		}
	}
	return r
}

// sampledSight is the capability for a signal that nothing but readings show.
func (s *Summary) sampledSight(subject Subject, from *origin, span Span) Sight {
	switch {
	case from.part == threadsPart && s.Meta.ThreadPeriod == 0, s.Meta.QueuePeriod == 0:
		return Sight{Gap: GapNotSampled}
	case from.part != threadsPart && subject.QP != nil && !s.readsQueues(subject.QP.Device):
		return Sight{Gap: GapInAdapter}
	case from.part != threadsPart && subject.QP != nil && s.DriverOf(subject.QP.Device).QueuesUndescribed(s.Meta.Host.Modules),
		s.basisOf(subject, from.part, span).unread:
		return Sight{Gap: GapQueueUnreadable}
	}
	return Sight{Level: Exact}
}

// bySamples reports whether readings are what shows a signal for a subject.
func (s *Summary) bySamples(subject Subject, from *origin, span Span) bool {
	if from.part == 0 || from.driverProbes == nil {
		return from.part != 0
	}
	return subject.QP != nil && !s.ProbesTransport(subject.QP.Device) && s.sampledSight(subject, from, span).Level == Exact
}
