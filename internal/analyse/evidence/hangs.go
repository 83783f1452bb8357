package evidence

import (
	"cmp"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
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

// pollerLeftWaiting describes a thread that polled or spun for most of what was left of a QP's life after a time, or gives nil.
func (j *Job) pollerLeftWaiting(end merge.End, since int64) *Stall {
	process := end.Host.Processes[end.QP.PID]
	if process == nil {
		return nil
	}
	rest := model.Span{Start: since, End: min(death(end.QP), cmp.Or(process.Exited, end.Host.End))}
	waits := func(a *model.Activity) bool {
		return a.Waits() && a.Drives != 0 && (a.Polled == nil || slices.Contains(a.Polled.QPs, end.QP))
	}
	for _, thread := range process.Threads {
		if state := thread.Activities.Chief(rest, waits); state != nil && rest.Overlap(state.Span) >= max(end.Host.Threshold, rest.Duration()/2) {
			s := j.threadStall(end.Host, process.PID, thread.TID, thread.Comm, model.Span{Start: max(since, state.Start), End: state.End})
			s.QP, s.Ongoing, s.Stack = end.QP, state.After == 0, state.Is.Stack
			if state.Is.Polled != nil {
				s.Call = "ibv_poll_cq"
			}
			return s
		}
	}
	return nil
}

// leftWaiting gives the stall of a thread that waited for a QP in vain after a time, or nil. A poller's is made here.
func (j *Job) leftWaiting(end merge.End, since int64) *Stall {
	if w := j.sleeperLeftWaiting(end, since); w != nil {
		return w.Stall
	}
	s := j.pollerLeftWaiting(end, since)
	if s == nil {
		return nil
	}
	key := threadKey{end.Host.Meta.Host.BootID, s.TID}
	if j.pollersLeft[key] == nil {
		j.pollersLeft[key], j.Stalls = s, append(j.Stalls, s)
	}
	return j.pollersLeft[key]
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
