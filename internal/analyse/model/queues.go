package model

import (
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// This file keeps what the readings of queue memory showed.

// Readings is what a QP's queues were seen to hold. The QPs of a shared receive queue share its history.
type Readings struct {
	Sends    History[event.SendQueue]
	Receives *History[event.ReceiveQueue]
}

// Entries is what a reading found in a CQ.
type Entries struct {
	event.CompletionQueue
	// LastEvent is when the CQ had last raised an event, and Reader the thread that took its channel's last. Either may be 0.
	LastEvent, Reader int64
}

func (s *Summarizer) addQueueEvent(e *trace.Event) {
	switch e.Kind {
	case event.KindSendQueue:
		sends := event.As[event.SendQueue](e)
		if qp := s.qps[qpKey{sends.Device, sends.QPN}]; qp != nil {
			qp.addSends(e.Time, sends)
			s.summary.noteTurn(sends.SinceAge, sends.BeforeAge)
			// A sleeper's events date its work better than readings do.
			if state := qp.Sends.Last(); state.Before != 0 && qp.Polled() {
				s.noteWork(qp.PID, state.Since)
			}
		}
	case event.KindReceiveQueue:
		receives := event.As[event.ReceiveQueue](e)
		if qp := s.qps[qpKey{receives.Device, receives.QPN}]; receives.QPN == 0 {
			s.receiveHistory(receives.Shared).add(e.Time, receives.SinceAge, receives.BeforeAge, *receives)
		} else if qp != nil && qp.SharedQueue == 0 {
			qp.Receives.add(e.Time, receives.SinceAge, receives.BeforeAge, *receives)
		}
	case event.KindCompletionQueue:
		entries := Entries{CompletionQueue: *event.As[event.CompletionQueue](e)}
		if cq := s.cqs.Get(entries.CQ); cq != nil {
			if entries.LastEvent = cq.lastNotify; cq.channel != nil {
				entries.Reader = cq.channel.reader
			}
			cq.Entries.add(e.Time, entries.SinceAge, entries.BeforeAge, entries)
			s.summary.noteTurn(entries.SinceAge, entries.BeforeAge)
		}
	case event.KindErrorEntry:
		s.addErrorEntry(e.Time, *event.As[event.ErrorEntry](e))
	}
}

// noteTurn takes the ages of the readings on either side of a change. A queue that has not changed has hidden nothing.
func (s *Summary) noteTurn(sinceAge, beforeAge int64) {
	if s.Noted(event.TopicQueuesTookTurns) {
		s.LongestTurn = max(s.LongestTurn, time.Duration(beforeAge-sinceAge))
	}
}

func (q *QP) addSends(time int64, e *event.SendQueue) {
	next := q.Sends.add(time, e.SinceAge, e.BeforeAge, *e)
	if e.Motion != event.Transferring {
		return
	}
	// It takes two looks at a QP's packet numbers to see a transfer, which has been going on since the queue stopped.
	for _, earlier := range slices.Backward(q.Sends[:len(q.Sends)-1]) {
		if earlier.Since != next.Since || earlier.Is.Motion != event.Still || earlier.Is.Work > event.WorkPending {
			break
		}
		earlier.Is.Motion = event.Transferring
	}
}

// receiveHistory gives a shared queue's, or a new one for the number 0.
func (s *Summarizer) receiveHistory(shared int64) *History[event.ReceiveQueue] {
	history := s.sharedQueues[shared]
	if history == nil {
		if history = new(History[event.ReceiveQueue]); shared != 0 {
			s.sharedQueues[shared] = history
		}
	}
	return history
}

func (q *QP) endQueues(time int64) {
	q.commands().extend(time, true)
	if q.Sends.extend(time, true); q.SharedQueue == 0 {
		q.Receives.extend(time, true)
	}
}

// extendStates brings the open states up to the end of what has been recorded.
func (s *Summarizer) extendStates() {
	end := s.summary.End
	for _, qp := range s.qps {
		qp.Sends.extend(end, false)
		qp.Receives.extend(end, false)
		qp.commands().extend(end, false)
	}
	for _, shared := range s.sharedQueues {
		shared.extend(end, false)
	}
	for cq := range s.cqs.Values() {
		cq.Entries.extend(end, false)
	}
	for _, t := range s.threads {
		if t.sampled != nil {
			t.sampled.Activities.extend(end, false)
		}
	}
}

// forgetStates drops the histories of shared queues and threads that are gone.
func (s *Summarizer) forgetStates(time int64) {
	for number, shared := range s.sharedQueues {
		if !slices.ContainsFunc(s.summary.QPs, func(qp *QP) bool { return qp.Receives == shared }) && shared.toldSince(s.summary.End) < time {
			delete(s.sharedQueues, number)
		}
	}
	for _, process := range s.summary.Processes {
		process.Threads = slices.DeleteFunc(process.Threads, func(t *Thread) bool { return t.Exited != 0 && t.Exited < time })
	}
}

// HasWork reports whether a send queue stands still with work that it has not finished.
func HasWork(sends *event.SendQueue) bool {
	return sends.Motion == event.Still && sends.Work >= event.WorkPending
}

// HasNoWork reports whether a send queue stands still with all its work finished.
func HasNoWork(sends *event.SendQueue) bool {
	return sends.Motion == event.Still && sends.Work == event.WorkDone
}

// HoldsEntries reports whether a CQ stands still with entries that nobody has collected.
func HoldsEntries(entries *Entries) bool {
	return entries.Motion == event.Still && entries.Unpolled > 0
}
