package evidence

import (
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file finds the unread events that somebody was waiting for. Most programs never read some of theirs, and come to no harm.

func (j *Job) gatherUnread() {
	for _, host := range j.Hosts {
		for _, process := range processesWith(host, func(p *model.Process) bool { return len(p.Unread) > 0 }) {
			for _, unread := range filter(process.Unread, func(u *model.Unread) bool { return u.Duration() >= host.Threshold }) {
				if unread.Sleeper != 0 {
					s := j.threadStall(host, process.PID, unread.Sleeper, unread.SleeperComm, unread.Span)
					s.Call, s.Ongoing, s.Unread = unread.Verb.String(), unread.Over == 0, unread
					j.Stalls = append(j.Stalls, s)
				} else if unread.CM != 0 {
					j.findWaiterPast(host, unread)
				}
			}
		}
	}
}

// findWaiterPast looks for a thread that waited on a connection, while the news of its end lay unread.
// An earlier event that nobody reads may lie before that one.
func (j *Job) findWaiterPast(host *merge.Host, unread *model.Unread) {
	ended := map[*model.QP]model.ConnectionStep{}
	var order []*model.QP
	for _, c := range host.Connections {
		step, told := c.First(event.CMDisconnect, event.CMDisconnected)
		isFirst := event.CMEventCode(unread.Code) == event.CMEventDisconnected
		if told && step.Step == event.CMDisconnected && c.QP != nil && c.QP.PID == unread.PID && step.Time < unread.End && (isFirst || step.Time >= unread.Start) {
			ended[c.QP], order = step, append(order, c.QP)
		}
	}
	// A thread that has a live connection on the same CQ may only be idle.
	live := func(other *model.QP) bool {
		_, over := ended[other]
		return !over && other.Retries() && other.AliveDuring(model.Instant(unread.Middle()))
	}
	tried := map[*model.CQ]bool{nil: true}
	for _, qp := range order {
		if state, _ := qp.StateAt(unread.Middle()); state != event.StateRTS || tried[qp.Recv] || ended[qp].Time < unread.Start-int64(noticeTime) {
			continue
		}
		if tried[qp.Recv] = true; slices.ContainsFunc(qp.Recv.QPs, live) {
			continue
		}
		if s := j.leftWaiting(merge.End{Host: host, QP: qp}, ended[qp].Time); s != nil && s.Overlap(unread.Span) >= host.Threshold {
			s.Unread, s.QP = unread, qp
		}
	}
}

// UnreadDuring finds an asynchronous event of the stall's process that lay unread from its start on, or nil.
func (s *Stall) UnreadDuring() *model.Unread {
	if process := s.Host.Processes[s.PID]; process != nil {
		for _, unread := range process.Unread {
			if unread.CM == 0 && unread.Over == 0 && event.AsyncCode(unread.Code).Urgent() && unread.Start <= s.End+int64(noticeTime) && unread.End >= s.End {
				return unread
			}
		}
	}
	return nil
}

// Held says whether completions lay in a CQ at the last look of a wait, if that is known.
func (w *Wait) Held(cq int64) (held, known bool) {
	for _, look := range slices.Backward(w.CQStates) {
		if look.CQ == cq && w.SawCQs() {
			return look.Queued > 0 && !look.WasPolled(), true
		}
	}
	return false, false
}

// CameBack reports whether the thread that took an event was waiting on the same channel again, by the end of the wait.
func (w *Wait) CameBack(look model.ChannelLook) bool {
	rest := model.Span{Start: look.Time - look.ReadAge, End: w.End}
	return slices.ContainsFunc(w.places, func(at Place) bool {
		return slices.ContainsFunc(w.Job.waitsAt[at].during(rest), func(other *Wait) bool { return other.TID == look.Reader && other.Middle() > rest.Start })
	})
}

// Drained gives the QP that a wait for an asynchronous event had asked it of, or nil.
func (w *Wait) Drained() *model.QP {
	for _, qp := range qpsAt(w.Host, w.PID, w.Start) {
		if w.Verb == event.VerbGetAsyncEvent && qp.QPN == w.Size {
			return qp
		}
	}
	return nil
}

// mayBeIdle recognises an event loop that has the asynchronous channel among its descriptors, and has asked for no event.
func (w *Wait) mayBeIdle() bool {
	if w.Flags&event.WaitAmongOthers == 0 {
		return false
	}
	qp := w.Drained()
	return qp == nil || qp.SRQ == 0 && qp.Attr.State != event.StateSQD
}
