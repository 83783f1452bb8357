package evidence

import (
	"cmp"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
)

// This file tells a failed verb that had a consequence from one that a library meant to fail.

const (
	// leastTries and longestSearch tell a program that tries again from one that searches for what works, which takes no pauses.
	leastTries    = 3
	longestSearch = 500 * time.Millisecond
	// longestCleanUp is how long a program may take to end after an error.
	longestCleanUp = 5 * time.Second
	// longestExit is how long the kernel is taken to need for destroying a dead process's QPs.
	longestExit = 500 * time.Millisecond
)

// Sequel is what followed a failed verb. Scripts depend on these names.
type Sequel string

// The sequels.
const (
	Retried Sequel = "retried"
	// Ended is the process exiting with an error, or crashing.
	Ended Sequel = "ended"
	// Silence is the process getting no more work done, while a thread of its own or a peer waited.
	Silence Sequel = "silence"
)

// FailedVerb is one with a sequel.
type FailedVerb struct {
	*model.FailedVerb
	Sequel  Sequel
	Process *model.Process

	qps []*model.QP
}

// crashSignals are SIGABRT, SIGBUS and SIGSEGV on Linux. Other signals come from outside.
var crashSignals = []int64{6, 7, 11}

func (j *Job) gatherFailedVerbs() {
	for _, host := range j.Hosts {
		for _, process := range processesWith(host, func(p *model.Process) bool { return len(p.FailedVerbs) > 0 }) {
			for _, failed := range process.FailedVerbs {
				f := &FailedVerb{FailedVerb: failed, Process: process, qps: qpsAt(host, process.PID, failed.End)}
				if s := j.sequelOf(host, f); s != nil {
					s.FailedVerb, s.Call, s.QP, s.Cost = f, f.Verb.String(), f.QP, s.Duration()
					j.Stalls = append(j.Stalls, s)
				}
			}
		}
	}
}

// StandingFailure gives the verb that a process had last failed in by a time, and had not got past. It may be nil.
func StandingFailure(process *model.Process, time int64) *model.FailedVerb {
	if process == nil {
		return nil
	}
	for _, f := range slices.Backward(process.FailedVerbs) {
		if f.Start <= time && f.Over == 0 && !f.MovedOn {
			return f
		}
	}
	return nil
}

// sequelOf sets the sequel, and gives its stall. That is nil if nothing followed.
func (j *Job) sequelOf(host *merge.Host, f *FailedVerb) *Stall {
	process, s := f.Process, j.threadStall(host, f.PID, f.TID, f.Comm, f.Span)
	end := cmp.Or(process.Exited, host.End)
	if f.Tries >= leastTries && f.Duration() >= max(longestSearch, host.Threshold) {
		pause := (f.End - f.Start) / (f.Tries - 1)
		if f.Sequel, s.Ongoing = Retried, f.Over == 0 && end-f.End <= 2*pause+int64(longestSearch); s.Ongoing {
			s.End = max(end, f.End)
		}
		return s
	}
	// Only a whole record shows that nothing succeeded afterwards.
	rest := model.Span{Start: f.End, End: max(f.End, end)}
	if f.FailedVerb != StandingFailure(process, end) || slices.ContainsFunc(f.qps, func(qp *model.QP) bool { return qp.Failure != nil }) ||
		s.SightOver(model.ControlVerbs, rest).Interrupted() {
		return nil
	}
	if (process.Status != 0 || slices.Contains(crashSignals, process.Signal)) && rest.Duration() <= longestCleanUp {
		f.Sequel = Ended
		return s
	}
	if rest.Duration() >= host.Threshold && !s.SightOver(model.Sleeps, rest).Interrupted() && j.waitedAfter(host, f) {
		f.Sequel, s.End, s.Ongoing = Silence, end, true
		return s
	}
	return nil
}

// waitedAfter reports whether either end of one of the process's connections was left waiting.
func (j *Job) waitedAfter(host *merge.Host, f *FailedVerb) bool {
	waits := func(end merge.End) bool {
		return j.leftWaiting(end, OnClockOf(end.Host, host, f.Span).End) != nil
	}
	return slices.ContainsFunc(f.qps, func(qp *model.QP) bool {
		own := merge.End{Host: host, QP: qp}
		// A connection that has carried nothing may only be waiting for its first message.
		if qp != f.QP && !usedBefore(qp, f.Start) || qp.Polled() && !SightOf(own, model.SendQueues, f.Span).Whole() && !host.ProbesTransport(qp.Device) {
			return false
		}
		peer, traced := j.Peer(qp)
		return waits(own) || traced && waits(peer)
	})
}

func usedBefore(qp *model.QP, time int64) bool {
	sends := qp.Sends.At(time)
	return qp.Retries() && (qp.LastRequest != 0 || len(qp.Received) > 0 || qp.Recv != nil && qp.Recv.LastEvent() != 0 ||
		sends != nil && sends.Is.Used != 0)
}

// ForkedFrom gives the process that made the queues of a hang, if another was using them. Else it gives nil.
func (s *Stall) ForkedFrom() *model.Process {
	if w := s.Wait; w != nil {
		if !w.inVain() || w.PID == 0 || len(w.CQs) == 0 || slices.ContainsFunc(w.CQs, func(cq model.AwaitedCQ) bool { return cq.PID == w.PID }) {
			return nil
		}
		return w.Host.Processes[w.CQs[0].PID]
	}
	if s.Stuck == nil || s.Failure != nil || s.Stuck.Sends.After != 0 {
		return nil
	}
	// Only a child can post to a QP after its maker has exited, or keep it alive for long.
	maker := s.Host.Processes[s.PID]
	if maker == nil || maker.Exited == 0 || s.End < maker.Exited+int64(longestExit) ||
		maker.Signal != 0 || maker.Status != 0 || s.Stuck.Sends.Start < maker.Exited {
		return nil
	}
	return maker
}
