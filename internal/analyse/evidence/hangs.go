package evidence

import (
	"cmp"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// inVain reports whether the wait is unfinished, or was given up, and has had no event.
func (w *Wait) inVain() bool { return w.Delivery == nil && (w.Ongoing || w.Abandoned()) }

// sleeperLeftWaiting finds a wait for a QP that had no event, and that was mostly after a time.
func (j *Job) sleeperLeftWaiting(end merge.End, since int64) *Wait {
	for _, w := range j.WaitsOn(end, model.Span{Start: since, End: end.Host.End}) {
		if _, polled := w.LeftToPolling(); w.inVain() && !polled && w.Stall.Failure == nil && since <= w.Middle() {
			return w
		}
	}
	return nil
}

// tidyUpTime is how soon a process exits after it has given up a wait.
const tidyUpTime = 2 * time.Second

// PolledToTheEnd reports whether a busy wait is unfinished, or was the last thing that its process did.
func (s *Stall) PolledToTheEnd() bool {
	process := s.Host.Processes[s.PID]
	return s.Poll != nil && (s.Ongoing || process != nil && process.Exited != 0 && process.Exited-s.End < int64(tidyUpTime))
}

// pollerLeftWaiting finds a busy wait of a QP's process that was mostly after a time, and that no message to that QP ended.
func (j *Job) pollerLeftWaiting(end merge.End, since int64) *Stall {
	for _, s := range j.Polls() {
		if s.Host != end.Host || s.PID != end.QP.PID || since > s.Middle() || s.Poll.Doing == event.Running || !s.PolledToTheEnd() {
			continue
		}
		if cq := end.QP.Recv; s.Ongoing || cq != nil && len(cq.Entries) > 0 && cq.Entries.Last().Since < s.Middle() {
			return s
		}
	}
	return nil
}

// leftWaiting gives the stall of a thread that waited for a QP in vain after a time, or nil.
func (j *Job) leftWaiting(end merge.End, since int64) *Stall {
	if w := j.sleeperLeftWaiting(end, since); w != nil {
		return w.Stall
	}
	return j.pollerLeftWaiting(end, since)
}

func (j *Job) threadStall(host *merge.Host, pid, tid int64, comm string, span model.Span) *Stall {
	return &Stall{Subject: model.Subject{Kind: model.OfThread, PID: pid, TID: tid}, Span: span, Job: j, Host: host, Comm: comm, Cost: span.Duration()}
}

// processesWith lists, in order, the processes of a host that pass a test.
func processesWith(host *merge.Host, test func(*model.Process) bool) (found []*model.Process) {
	for _, process := range host.Processes {
		if test(process) {
			found = append(found, process)
		}
	}
	slices.SortFunc(found, func(x, y *model.Process) int { return cmp.Compare(x.PID, y.PID) })
	return found
}

// qpsAt lists the QPs that a process had at a time.
func qpsAt(host *merge.Host, pid, time int64) []*model.QP {
	return filter(host.QPs, func(qp *model.QP) bool { return qp.PID == pid && qp.AliveDuring(model.Instant(time)) })
}
