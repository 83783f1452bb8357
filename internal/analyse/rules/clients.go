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

// This file has the claims and the facts that are for kernel clients alone. Their causes are those of any queue.

// judgeStarved is event-delivery. An event that has been raised leaves the CQ unarmed until its poller has run.
func judgeStarved(s *evidence.Stall) []Claim {
	entries := &s.Starved.Entries.Is
	f := PollerStarved{fact.QueueOf(merge.End{Host: s.Host, QP: s.QP}), s.QP.Client.Poller.String(), entries.Unpolled, s.Cost}
	c := Claim{Share: s.Cost, Culprit: s.Host, Facts: Facts{f}}
	if entries.Armed == event.NotArmed {
		c.Direct = s.Sight(model.CQEntries).Whole()
		c.add(eventRaised)
	} else {
		c.add(interruptHeld)
	}
	return []Claim{c}
}

var (
	eventRaised   = observed("event-raised", "The driver had raised the CQ's event.")
	interruptHeld = notExcluded("interrupt-held", "that the interrupt itself was held up, since the CQ was not seen to have raised its event")
)

// PollerStarved is completions that a softirq or a work queue did not collect.
type PollerStarved struct {
	QP Queue `json:"qp"`
	// Poller is softirq or work-queue.
	Poller   string        `json:"poller"`
	Unpolled int64         `json:"unpolled"`
	Duration time.Duration `json:"duration_ns"`
}

func (f PollerStarved) Tell(t *fact.Text) {
	poller := "softirq"
	if f.Poller != poller {
		poller = "work queue"
	}
	t.Say("A completion of %s lay for %s, and the %s that polls its CQ did not run.", t.End(f.QP), units.Duration(f.Duration), poller)
	t.Show("The CQ held %s, and nothing was collected from it.", units.Count(f.Unpolled, "completion"))
	t.At(t.Stall.Host, t.Stall.Start, f.QP.Device, "QP %d completes", f.QP.QPN)
	if !t.Stall.Ongoing {
		t.At(t.Stall.Host, t.Stall.End, f.QP.Comm, "polls the CQ")
	}
	t.Advice = deliveryAdvice
}

// whyNotTheTarget gives what keeps unanswered commands from being laid at the target's door, or nil.
func whyNotTheTarget(s *evidence.Stall) fact.Fact {
	for _, signal := range []model.Signal{model.SendQueues, model.CQEntries, model.Resends} {
		if sight := s.Sight(signal); !sight.Whole() {
			return NewUnseen(signal, sight)
		}
	}
	peer, traced := s.Job.Peer(s.QP)
	switch {
	case !s.Delivered():
		return Misfit{notDelivered}
	case traced && targetIdle(s, peer):
	case s.LosingBeside() != nil:
		return Misfit{lossBeside}
	}
	return nil
}

var (
	notDelivered = fact.NewPhrase("not-delivered", "The QP's queues do not show that the commands had arrived, and that no answer had.")
	lossBeside   = fact.NewPhrase("loss-beside", "Sends to the same peer were held up meanwhile, so the target's transfers may have been too.")
)

// targetIdle reports whether the other end was seen to have nothing on its way.
func targetIdle(s *evidence.Stall, peer merge.End) bool {
	span := evidence.OnClockOf(peer.Host, s.Host, s.Commands.Span)
	return merge.ErrorBetween(peer.Host, s.Host) <= span.Duration()/4 && evidence.IdleFor(peer, span, span.Duration()/2) &&
		evidence.SightOf(peer, model.CQEntries, span).Whole() && peer.QP.Recv != nil &&
		(!peer.QP.OfKernel() || 2*peer.QP.Recv.Entries.TimeIn(span, model.HoldsEntries) < span.Duration())
}

// judgeSlowTarget is peer-late. With this end alone, a lost answer looks the same.
func judgeSlowTarget(s *evidence.Stall) []Claim {
	if whyNotTheTarget(s) != nil {
		return nil
	}
	c := Claim{Share: s.Cost, Facts: Facts{CommandsWaitedIn(s), TargetHadThem{fact.PeerOf(s.Job.Job, s.QP)}}}
	peer, traced := s.Job.Peer(s.QP)
	if c.Culprit, c.Witness = peer.Host, peer; traced && targetIdle(s, peer) {
		c.Direct = true
		c.add(targetSentNothing)
	} else {
		c.add(answerLost)
	}
	return []Claim{c}
}

var (
	targetSentNothing = observed("target-sent-nothing", "The target's QP had nothing outstanding either, so the fabric held neither data nor answers.")
	answerLost        = notExcluded("answer-lost", "that the fabric held up the target's own transfers or answers, which a trace of the target shows")
)

// describeUnanswered is undetermined.
func (c *Claim) describeUnanswered(s *evidence.Stall) {
	if why := whyNotTheTarget(s); why != nil {
		c.add(CommandsWaitedIn(s), why, RecordTarget{})
	}
}

// RecordTarget is the remedy for commands whose delay has no known place.
type RecordTarget struct{}

func (RecordTarget) Tell(t *fact.Text) {
	t.Say("The evidence does not say whether the fabric or the target held them.")
	t.Advice = "Run 'rdmatrace record -a' on both hosts at once, and give both traces to 'rdmatrace report'."
}

// CommandsWaited is NVMe commands or RPCs that had no answer.
type CommandsWaited struct {
	QP Queue `json:"qp"`
	// Most is how many waited at once. Duration is how long some did, which for a stream of slow ones is longer than each took.
	Most     int64         `json:"most"`
	Duration time.Duration `json:"duration_ns"`
}

// CommandsWaitedIn describes a stall of commands.
func CommandsWaitedIn(s *evidence.Stall) CommandsWaited {
	return CommandsWaited{fact.QueueOf(merge.End{Host: s.Host, QP: s.QP}), s.Commands.Is.Waiting, s.Cost}
}

func (f CommandsWaited) Tell(t *fact.Text) {
	s := t.Stall
	t.Say("Commands of %s went unanswered for %s.", t.End(f.QP), units.Duration(f.Duration))
	t.Show("Up to %s waited at once, by readings %s apart.", units.Count(f.Most, "command"), units.Duration(time.Duration(s.Host.Meta.QueuePeriod)))
	if s.Commands.Before == 0 {
		t.Show("One was waiting at the first reading, so the wait is longer than shown.")
	} else {
		t.At(s.Host, s.Start, f.QP.Comm, "issues a command on QP %d", f.QP.QPN)
	}
	if s.Commands.After != 0 {
		t.At(s.Host, s.End, f.QP.Comm, "has its answers")
	}
}

// TargetHadThem is commands that the fabric had delivered.
type TargetHadThem struct {
	Target fact.Peer `json:"target"`
}

func (f TargetHadThem) Tell(t *fact.Text) {
	t.Say("The fabric had delivered them: %s had them, and was slow.", t.Peer(f.Target))
	t.Show("This end's sends were being acknowledged, and no answer lay in its CQ.")
	t.Advice = "Look at the target's backing device and its load, as with 'iostat -x' there."
}

// judgeDropped is peer-gone.
func judgeDropped(s *evidence.Stall) []Claim {
	peer, _ := s.Job.Peer(s.QP)
	f := PeerDisconnected{fact.QueueOf(merge.End{Host: s.Host, QP: s.QP}), fact.PeerOf(s.Job.Job, s.QP), s.Dropped.Lost[0].Peer.String()}
	// What was lost may have shown the fault that the peer gave up over.
	direct := !s.SightOver(model.Handshakes, s.Dropped.Onset()).Interrupted() && !s.SightOver(model.Resends, s.Dropped.Onset()).Interrupted()
	return []Claim{{Share: s.Cost, Decisive: true, Direct: direct, Culprit: peer.Host, Witness: peer, Facts: Facts{f}}}
}

// PeerDisconnected is a target or server that closed a connection which its client needed.
type PeerDisconnected struct {
	QP      Queue     `json:"qp"`
	Peer    fact.Peer `json:"peer"`
	Address string    `json:"address"`
}

func (f PeerDisconnected) Tell(t *fact.Text) {
	t.Say("%s was disconnected by %s.", t.End(f.QP), t.Peer(f.Peer))
	t.Show("rdma_cm reported the disconnect from %s before this end had asked for one.", f.Address)
	t.Advice = "See the target's kernel log for why it closed the connection: it was stopped or reconfigured, or its keep-alive timer ran out."
}
