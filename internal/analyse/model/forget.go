package model

import (
	"maps"
	"slices"
)

// Forget drops what ended before time, so that a summarizer that runs for days stays small.
func (s *Summarizer) Forget(time int64) {
	summary := &s.summary
	gone := func(qp *QP) bool { return qp.Destroyed != 0 && qp.Destroyed < time }

	summary.Failures = slices.DeleteFunc(summary.Failures, func(f *Failure) bool { return max(f.Time, f.Restored) < time })
	summary.forgetLosses(time)
	summary.Absences = slices.DeleteFunc(summary.Absences, func(absence Span) bool { return absence.End < time })
	summary.Spells = slices.DeleteFunc(summary.Spells, func(spell Span) bool { return spell.End < time })
	summary.QPs = slices.DeleteFunc(summary.QPs, gone)
	summary.forgetProcesses(time)
	for _, process := range summary.Processes {
		process.FailedVerbs = slices.DeleteFunc(process.FailedVerbs, func(f *FailedVerb) bool { return f.Over != 0 && f.Over < time })
		process.Unread = slices.DeleteFunc(process.Unread, func(u *Unread) bool { return u.Over != 0 && u.End < time })
	}
	summary.forgetNotes(time)
	s.forgetSamples(time)
	s.forgetConnections(time)
	s.forgetStates(time)
	for cq := range s.cqs.Values() {
		cq.QPs = slices.DeleteFunc(cq.QPs, gone)
	}
	s.forgetStalls(time)
}

// forgetProcesses keeps those that a QP or a wait still names. The kernel destroys a process's objects after its exit.
func (s *Summary) forgetProcesses(time int64) {
	gone := map[int64]bool{}
	for pid, p := range s.Processes {
		if p.Exited != 0 && p.Exited < time {
			gone[pid] = true
		}
	}
	if len(gone) == 0 {
		return
	}
	for _, qp := range s.QPs {
		if delete(gone, qp.PID); qp.Recv != nil {
			delete(gone, qp.Recv.PID)
		}
	}
	for _, w := range s.Waits {
		if w.End >= time {
			delete(gone, w.PID)
		}
	}
	maps.DeleteFunc(s.Processes, func(pid int64, _ *Process) bool { return gone[pid] })
}

// forgetStalls drops the waits and the evidence that ended before time, and keeps every object.
func (s *Summarizer) forgetStalls(time int64) {
	summary := &s.summary
	earlier := func(t int64) bool { return t < time }
	summary.Waits = slices.DeleteFunc(summary.Waits, func(w *Wait) bool {
		t := s.threads[w.TID]
		return w.End < time && (t == nil || t.open != w)
	})
	clear(s.stacks)
	summary.forgetLinks(time)
	s.eachHistory(func(h history) { h.forget(time) })
	for _, port := range summary.Ports {
		port.Steps = slices.DeleteFunc(port.Steps, func(step *CounterStep) bool { return step.End < time })
	}
	for _, qp := range summary.QPs {
		qp.Episodes = slices.DeleteFunc(qp.Episodes, func(e *Episode) bool { return e.closed && e.End < time })
		qp.Refusals = slices.DeleteFunc(qp.Refusals, func(r *Refusal) bool { return r.End < time })
		qp.Duplicates = slices.DeleteFunc(qp.Duplicates, earlier)
		qp.Strays = slices.DeleteFunc(qp.Strays, earlier)
		qp.Gaps = slices.DeleteFunc(qp.Gaps, earlier)
		qp.Sent, qp.Received = forgetBursts(qp.Sent, time), forgetBursts(qp.Received, time)
		qp.Resumed = slices.DeleteFunc(qp.Resumed, earlier)
		for _, posts := range []*Posts{&qp.SendPosts, &qp.RecvPosts, &qp.Messages} {
			posts.kept = slices.DeleteFunc(posts.kept, func(p Post) bool { return p.Time < time })
		}
	}
}

// LiveQPs counts the QPs that have not been destroyed.
func (s *Summarizer) LiveQPs() int { return len(s.qps) }
