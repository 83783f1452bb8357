package model

import (
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file keeps the control verbs that failed, for as long as their process shows no sign of having got past them.

// mostFailedVerbs bounds what a process keeps while it searches for a size or a port that works.
const mostFailedVerbs = 16

// FailedVerb is a call that the kernel refused, from its first try to its last.
type FailedVerb struct {
	Span
	PID, TID    int64
	Comm        string
	Verb        event.Verb
	Errno, Size int64
	Tries       int64
	// Limit is set for a registration, in a process with a limit on locked memory.
	Limit *event.MemoryLimit
	// QP is the one that was being modified, or nil. Asked is what it would have become.
	QP    *QP
	Asked event.QPAttr
	// Over is when the same verb succeeded or the process completed work, or 0.
	Over int64
	// MovedOn is true if the process has made something else since the last try.
	MovedOn bool
}

func (s *Summarizer) addVerbResult(time int64, e *event.Wait) {
	if e.Errno == 0 && len(s.failing) == 0 || e.Verb.ForEvent() && !e.Refused() {
		return
	}
	t := s.thread(e.TID)
	qp, limit := s.modifiedBy(t, e), t.limit
	t.limit = nil
	// A program tidies up after an error too.
	if tearsDown(e.Verb, qp) {
		return
	}
	if e.Errno == 0 {
		s.endFailures(t.pid, time, func(f *FailedVerb) bool { f.MovedOn = true; return f.Verb == e.Verb })
		return
	}
	failing := s.failing[t.pid]
	if i := slices.IndexFunc(failing, func(f *FailedVerb) bool {
		return f.TID == e.TID && f.Verb == e.Verb && f.Errno == e.Errno && f.Size == e.Size
	}); i >= 0 {
		failing[i].End, failing[i].Tries, failing[i].MovedOn = time, failing[i].Tries+1, false
		return
	}
	if len(failing) == mostFailedVerbs {
		s.endFailures(t.pid, time, func(f *FailedVerb) bool { return f.Tries == 1 })
	}
	f := &FailedVerb{Span: Span{time - e.Duration, time}, PID: t.pid, TID: t.tid, Comm: t.comm, Verb: e.Verb, Errno: e.Errno, Size: e.Size, Tries: 1, Limit: limit, QP: qp}
	if qp != nil {
		f.Asked = qp.Attr
	}
	if process := s.summary.Processes[t.pid]; process != nil && len(s.failing[t.pid]) < mostFailedVerbs {
		s.failing[t.pid], process.FailedVerbs = append(s.failing[t.pid], f), append(process.FailedVerbs, f)
	}
}

func tearsDown(verb event.Verb, modified *QP) bool {
	if modified != nil {
		return modified.Has(event.AttrState) && (modified.Attr.State == event.StateError || modified.Attr.State == event.StateReset)
	}
	return verb == event.VerbDeregMR || verb == event.VerbDestroyCQ || verb == event.VerbDestroyQP || verb == event.VerbDestroyID
}

// modifiedBy finds the QP of a modification, which gives only its number.
func (s *Summarizer) modifiedBy(t *thread, e *event.Wait) *QP {
	if e.Verb != event.VerbModifyQP {
		return nil
	}
	for _, device := range s.summary.Meta.Host.Devices {
		if qp := s.qps[qpKey{device.Index, e.Size}]; qp != nil && qp.PID == t.pid {
			return qp
		}
	}
	return nil
}

// noteWork takes a sign that a process was getting work done at a time.
func (s *Summarizer) noteWork(pid, time int64) {
	if len(s.failing) > 0 {
		s.endFailures(pid, time, func(f *FailedVerb) bool { return time > f.End })
	}
}

// endFailures forgets a failure that was tried only once, since it cost nothing.
func (s *Summarizer) endFailures(pid, time int64, ends func(*FailedVerb) bool) {
	failing, process := s.failing[pid], s.summary.Processes[pid]
	if failing == nil || process == nil {
		return
	}
	for _, f := range failing {
		if ends(f) {
			f.Over = time
		}
	}
	if s.failing[pid] = slices.DeleteFunc(failing, func(f *FailedVerb) bool { return f.Over != 0 }); len(s.failing[pid]) == 0 {
		delete(s.failing, pid)
	}
	process.FailedVerbs = slices.DeleteFunc(process.FailedVerbs, func(f *FailedVerb) bool {
		return f.Over != 0 && (f.Tries == 1 || f.End-f.Start < s.threshold)
	})
}
