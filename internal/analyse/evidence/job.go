// Package evidence lists a job's stalls, and answers the rules' questions about each. It joins the hosts'
// models, makes probes and counters look alike, and takes each driver's quirks out. It names no cause.
package evidence

import (
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
)

// Job is the evidence of a set of traces.
type Job struct {
	*merge.Job
	// Stalls are the threads' waits, the failures, the queues that their programs left, the lock queues and the slow handshakes.
	// Stops and retries that none of them accounts for come later, from Unslept and then Unexplained.
	Stalls []*Stall

	waitsAt map[Place]*waitList
	// awayAt holds the stalls in which a process was in a control verb, or could not run.
	awayAt       map[Place][]*Stall
	stuck        map[*model.QP][]*Stuck
	stepsOfStops map[*model.CounterStep]bool
	sets         map[setKey]*qpSet
	// undecoded holds the QPs of a process whose CQs are not known.
	undecoded map[Place][]*model.QP
	// byNumber holds every QP under its own number and its peer's, and datagrams those of type UD. Both are filled on first use.
	byNumber  map[int64][]merge.End
	datagrams []merge.End
	polls     []*Stall
	// lossy are the hosts that lost events.
	lossy  []*merge.Host
	ledger ledger
	// known is filled on first use.
	known *parties
}

// Gather lists the stalls of a job.
func Gather(job *merge.Job) *Job {
	j := &Job{
		Job: job, waitsAt: map[Place]*waitList{}, sets: map[setKey]*qpSet{}, undecoded: map[Place][]*model.QP{},
		lossy: filter(job.Hosts, func(host *merge.Host) bool { return len(host.Losses) > 0 }), ledger: newLedger(),
		awayAt: map[Place][]*Stall{}, stuck: map[*model.QP][]*Stuck{}, stepsOfStops: map[*model.CounterStep]bool{},
	}
	j.gatherStuck()
	j.noteStepsOfStops()
	j.gatherWaits()
	j.gatherFailures()
	j.gatherHeld()
	j.gatherNeglect()
	j.gatherStarved()
	j.gatherLockQueues()
	j.gatherHandshakes()
	j.polls = j.findPolls()
	j.gatherFailedVerbs()
	j.gatherUnread()
	j.gatherWrongKeys()
	return j
}

// Release lets go of the stalls and their indexes, so that a finding that is kept does not keep all the others.
func (j *Job) Release() {
	if j.known != nil {
		for _, p := range j.known.all {
			p.sleeps = nil
		}
	}
	*j = Job{Job: j.Job}
}

// OnClockOf converts a span of one host to another's clock.
func OnClockOf(to, from *merge.Host, span model.Span) model.Span {
	return model.Span{
		Start: to.Clock.FromJob(from.Clock.ToJob(span.Start)),
		End:   to.Clock.FromJob(from.Clock.ToJob(span.End)),
	}
}

// SharePort reports whether two ends move the same counters.
func SharePort(x, y merge.End) bool {
	return x.Host.Meta.Host.BootID == y.Host.Meta.Host.BootID && x.QP.Device == y.QP.Device && x.QP.Attr.Port == y.QP.Attr.Port
}

func filter[T any](items []T, keep func(T) bool) (kept []T) {
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// narrow keeps the QPs that show a sign, if any does, and reports whether any did.
func narrow(qps []*model.QP, shows func(*model.QP) bool) ([]*model.QP, bool) {
	if kept := filter(qps, shows); len(kept) > 0 {
		return kept, true
	}
	return qps, false
}
