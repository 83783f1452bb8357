package rules

import (
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// NotPolling is completions that lay in a CQ which others depended on, and that no thread collected.
const NotPolling Cause = "not-polling"

var notPolling = Rule{
	Cause: NotPolling, Title: "completions were not collected", Class: Fault,
	Needs: []model.Signal{model.CQEntries, model.Sleeps, model.Activities},
	Judge: func(s *evidence.Stall) []Claim {
		if s.Neglect == nil || s.Neglect.Dependent == nil {
			return nil
		}
		c := Claim{Share: s.Cost, Culprit: s.Host, Facts: Facts{uncollected(s)}}
		c.blameProgram(s, s.Neglect.Dependent)
		return []Claim{c}
	},
}

var (
	threadUnseen    = notExcluded("thread-unseen", "that its thread could not run, since that was not sampled")
	senderNotTraced = notExcluded("sender-not-traced", "that nobody waited for them to be collected, since the sender was not traced")
)

// blameProgram confirms that a program left its queue only if its thread was seen, and could have run.
func (c *Claim) blameProgram(s *evidence.Stall, dependent *evidence.Dependent) {
	c.Direct = s.Driver != nil && !s.Driver.Is.Held()
	if dependent != nil {
		c.dependOn(s, dependent)
	}
	if s.Driver == nil {
		c.add(threadUnseen)
	} else {
		c.add(ThreadWas{s.TID, s.Driver.Is.Doing.String(), s.Driver.Is.Detail})
	}
}

// dependOn adds the peer that waited.
func (c *Claim) dependOn(s *evidence.Stall, d *evidence.Dependent) {
	waited := PeerWaited{Peer: fact.QueueOf(d.Peer), How: waitedAsleep}
	signals := []model.Signal{model.Sleeps, model.CQEntries}
	if d.Stuck != nil {
		waited.How, signals = waitedStuck, []model.Signal{model.SendQueues}
	} else if d.Busy != nil {
		waited.How, signals = waitedBusy, []model.Signal{model.Activities}
	}
	for _, signal := range signals {
		c.Direct = c.Direct && !evidence.SightOf(d.Peer, signal, evidence.OnClockOf(d.Peer.Host, s.Host, s.Span)).Interrupted()
	}
	c.add(waited)
}

// Uncollected is messages that lay in a CQ.
type Uncollected struct {
	QP       Queue         `json:"qp"`
	Sender   fact.Peer     `json:"sender"`
	Receives int64         `json:"receives"`
	Duration time.Duration `json:"duration_ns"`
}

func uncollected(s *evidence.Stall) Uncollected {
	return Uncollected{fact.QueueOf(merge.End{Host: s.Host, QP: s.QP}), fact.PeerOf(s.Job.Job, s.QP), s.Neglect.Entries.Is.Receives, s.Cost}
}

func (f Uncollected) Tell(t *fact.Text) {
	s := t.Stall
	t.Say("%s left a message from %s in its CQ for %s.", t.Owner(f.QP), t.Peer(f.Sender), units.Duration(f.Duration))
	t.Show("The CQ of %v held %s, and nothing was collected from it. No thread slept on its channel.", f.QP, units.Count(f.Receives, "completed receive"))
	if s.Neglect.Entries.Before != 0 {
		t.At(s.Host, s.Start, f.QP.Device, "QP %d completes: receive", f.QP.QPN)
	}
	if s.Neglect.Entries.After != 0 {
		t.At(s.Host, s.End, t.Thread(), "polls the CQ")
	}
	t.Advice = "Poll that CQ more often, or from a thread that does nothing else. Check that the program polls the CQ which the QP receives into."
	if s.Neglect.Dependent == nil {
		t.Advice = "It is no fault if the program meant to collect them later. Record the other end at the same time, to see whether that was waiting."
	}
}

// The ways in which a peer is seen to wait.
var (
	waitedAsleep = fact.NewPhrase("asleep", "waited for a completion")
	waitedStuck  = fact.NewPhrase("sends-stuck", "could not get its sends through")
	waitedBusy   = fact.NewPhrase("busy", "was busy waiting")
)

// PeerWaited is the other end of a QP, which waited during the stall.
type PeerWaited struct {
	Peer Queue       `json:"peer"`
	How  fact.Phrase `json:"how"`
}

func (f PeerWaited) Tell(t *fact.Text) { t.Show("Meanwhile, %s %s.", t.End(f.Peer), f.How) }

// ThreadWas is what the thread that drives a queue was at.
type ThreadWas struct {
	TID   int64  `json:"tid"`
	Doing string `json:"doing"`
	// In is a sleeper's system call.
	In string `json:"in,omitempty"`
}

func (f ThreadWas) Tell(t *fact.Text) {
	switch {
	case f.Doing == event.Asleep.String() && f.In != "":
		t.Say("Its thread was asleep in %s.", f.In)
	case f.Doing == event.Polling.String() && t.Stall.Neglect != nil:
		t.Say("Its thread was polling another CQ.")
	default:
		t.Say("Its thread was %s.", f.Doing)
	}
}
