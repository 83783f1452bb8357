package rules

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file has the facts of claims that rest on counters.

// CounterRose is the steps of one counter that a claim rests on.
type CounterRose struct {
	Counter string `json:"counter"`
	By      int64  `json:"by"`
	// OwnCounter is true if it is the QP's own, and false if it is the port's.
	OwnCounter bool `json:"own_counter"`

	end   merge.End
	steps []*model.CounterStep
}

// countersRose gives a fact for each counter among some steps.
func countersRose(end merge.End, steps ...*model.CounterStep) (facts Facts) {
	byName := map[string]*CounterRose{}
	for _, step := range steps {
		if byName[step.Name] == nil {
			byName[step.Name] = &CounterRose{Counter: step.Name, OwnCounter: step.QPN != 0, end: end}
		}
		rose := byName[step.Name]
		rose.By, rose.steps = rose.By+step.Delta, append(rose.steps, step)
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		facts = append(facts, *byName[name])
	}
	return facts
}

func (f CounterRose) Tell(t *fact.Text) {
	if f.OwnCounter {
		t.Show("This QP's own counter %s rose by %d.", f.Counter, f.By)
	} else {
		t.Show("The port's counter %s rose by %d; it is read every %s, and at the start and end of a stall.",
			f.Counter, f.By, units.Duration(time.Duration(f.end.Host.Meta.CounterPeriod)))
	}
	t.Rises(f.end, f.steps)
}

// PortShared counts the other QPs that could have moved a port-wide counter.
type PortShared struct {
	Traced int64 `json:"traced"`
	// Untraced is -1 if it is not known.
	Untraced int64 `json:"untraced"`

	end merge.End
}

func portShared(job *evidence.Job, end merge.End, step *model.CounterStep) PortShared {
	traced, untraced := job.Neighbours(end, step)
	return PortShared{traced, untraced, end}
}

func (f PortShared) Tell(t *fact.Text) {
	switch {
	case f.Untraced < 0:
		t.Show("The counter is port-wide, and other QPs on the port could have caused the step.")
	case f.Traced+f.Untraced > 0:
		t.Show("The counter is port-wide, and other QPs on the port could have caused the step: %d traced, %d not traced.", f.Traced, f.Untraced)
	default:
		t.Show("The counter is port-wide, but the kernel listed no other connection on the port.")
	}
	switch host := f.end.Host; {
	case f.end.QP.EverCounted():
		t.Show("The QP's own counters did not cover the time of that step.")
	case host.BoundCounters || host.Noted(event.TopicQPCountersUnbound):
		t.Show("The QP had no counters of its own, although --qp-counters was on: see the coverage.")
	case f.end.QP.Driver.CountersPerQP && (f.Traced != 0 || f.Untraced != 0):
		t.Advice += " To be sure of the QP, record again with --qp-counters."
	}
}

// OneOf says what happened to one of several QPs, where naming one would be a guess.
type OneOf struct {
	Did fact.Phrase `json:"did"`
	// Suspects are the first few, and More counts the rest. Untraced is true if it may have been a QP that was not traced.
	Suspects []Queue `json:"suspects"`
	More     int     `json:"more"`
	Untraced bool    `json:"untraced"`
}

// suspect adds a OneOf. The claim keeps a process only if that one has a part in it whichever QP it was.
func (c *Claim) suspect(s *evidence.Stall, did fact.Phrase, suspects []*model.QP, untraced bool) {
	const mostNamed = 3
	f := OneOf{Did: did, More: max(len(suspects)-mostNamed, 0), Untraced: untraced}
	peer, _ := s.Job.Peer(suspects[0])
	for i, qp := range suspects {
		c.AnyProcess = c.AnyProcess || (qp.PID != suspects[0].PID || qp.OfKernel() && qp.Comm != suspects[0].Comm) && qp != peer.QP
		if i < mostNamed {
			f.Suspects = append(f.Suspects, fact.QueueOf(merge.End{Host: s.Host, QP: qp}))
		}
	}
	c.AnyQP, c.Culprit = s.Wait == nil || s.Failure != nil || len(suspects) > 1, nil
	c.add(f)
}

func (f OneOf) Tell(t *fact.Text) {
	var names []string
	for _, suspect := range f.Suspects {
		names = append(names, t.End(suspect))
	}
	if f.More > 0 {
		names = append(names, fmt.Sprintf("one of %d more", f.More))
	}
	if f.Untraced {
		names = append(names, "a QP that was not traced")
	}
	t.Say("A QP on %s%s %s. It was %s.", f.Suspects[0].Device, t.On(f.Suspects[0].Host), f.Did, strings.Join(names, " or "))
	if t.Stall.Wait != nil && t.Stall.Failure == nil {
		t.Say("The wait of %s in %s fits that.", t.Waiter(), t.Stall.Call)
		if f.Untraced {
			t.LeaveOpen("that this wait was idle, and the retry another program's")
		}
	}
}

// SeveralQPs says that a step fits more than one of the QPs that a thread waited on.
type SeveralQPs struct {
	Count int `json:"count"`
}

func (f SeveralQPs) Tell(t *fact.Text) {
	t.Show("Any of the %d QPs that the thread was waiting on may be the one.", f.Count)
}

// ReceiverSaw is the other end's sign of a retry that the sender's counters showed.
type ReceiverSaw struct {
	Receiver Queue       `json:"receiver"`
	Sign     fact.Phrase `json:"sign"`
	// Counter is empty if probes saw it.
	Counter    string `json:"counter,omitempty"`
	OwnCounter bool   `json:"own_counter"`
}

func (f ReceiverSaw) Tell(t *fact.Text) {
	switch {
	case f.Counter == "":
		t.Show("At the same time, probes on %s showed %s.", t.End(f.Receiver), f.Sign)
	case f.OwnCounter:
		t.Show("At the same time, the receiving QP's own counter %s rose, which shows %s.", f.Counter, f.Sign)
	default:
		t.Show("At the same time, %s rose on the receiver's port, which points to %s.", f.Counter, f.Sign)
	}
}

// receiverSign is something that a receiver counts, or that its probes see, when its sender retries.
type receiverSign struct {
	fact.Phrase
	meaning driver.Meaning
	probed  func(*model.QP) []int64
}

// askReceiver looks for the first of some signs at the other end. One about that very QP confirms the claim.
func (c *Claim) askReceiver(s *evidence.Stall, retry *evidence.Retry, signs ...receiverSign) (facts Facts) {
	peer, traced := s.Job.Peer(retry.End.QP)
	if !traced || c.Direct {
		return nil
	}
	span := model.Span{Start: retry.Steps[0].Start, End: retry.Steps[len(retry.Steps)-1].End}
	span = evidence.OnClockOf(peer.Host, s.Host, span).Widen(merge.ErrorBetween(s.Host, peer.Host))
	for _, sign := range signs {
		saw := ReceiverSaw{Receiver: fact.QueueOf(peer), Sign: sign.Phrase}
		if sign.probed == nil || len(model.TimesDuring(sign.probed(peer.QP), span)) == 0 {
			steps := evidence.StepsOf(peer, span, sign.meaning)
			if len(steps) == 0 {
				continue
			}
			saw.Counter, saw.OwnCounter = steps[0].Name, steps[0].QPN != 0
		}
		c.Direct, c.Witness = saw.Counter == "" || saw.OwnCounter, peer
		return Facts{saw}
	}
	return nil
}

// attribute says whose retry it was: by named if only one QP fits, and else by a list of those that did.
func (c *Claim) attribute(s *evidence.Stall, retry *evidence.Retry, named fact.Fact, did fact.Phrase) {
	switch peer, either := mayBePeer(s, retry); {
	case c.Direct || retry.Stuck != nil:
		c.add(named)
	// Which wait ends last shows who got an RNR NAK. It does not show who lost a packet, since that may have been an ACK.
	case either && retry.Reason == evidence.Lost && len(retry.Suspects) == 1:
		c.suspect(s, did, []*model.QP{retry.End.QP, peer}, retry.Untraced)
		c.AnyQP = false
	case retry.Untraced || s.Wait == nil && len(retry.Suspects) > 1:
		c.suspect(s, did, retry.Suspects, retry.Untraced)
	default:
		c.add(named)
	}
}

// mayBePeer reports whether the counters behind a wait fit the other end as well, with no post to tell the two apart.
func mayBePeer(s *evidence.Stall, retry *evidence.Retry) (*model.QP, bool) {
	peer, traced := s.Job.Peer(retry.End.QP)
	return peer.QP, s.Wait != nil && traced && evidence.SharePort(retry.End, peer) && !retry.End.QP.SendPosts.Seen() &&
		!evidence.IdleFor(peer, s.Span, s.Duration()/2) &&
		len(evidence.StepsOf(peer, model.Instant(retry.Steps[0].End), retry.Steps[0].Meaning)) > 0
}

var (
	peerWasSender        = notExcluded("peer-was-sender", "that the peer was the sender, since both ends share the port's counters")
	peerWasSenderNoCalls = notExcluded("peer-was-sender", peerWasSender.Possibility.String()+" (--calls shows who posted)")
)

// hedge says what a port-wide counter leaves open.
func (c *Claim) hedge(s *evidence.Stall, retry *evidence.Retry) {
	if c.Direct {
		return
	}
	c.add(portShared(s.Job, retry.End, retry.Steps[0]))
	if s.Wait == nil || retry.Stuck != nil {
		return
	}
	if len(retry.Suspects) > 1 {
		c.AnyQP = true
		c.add(SeveralQPs{len(retry.Suspects)})
	}
	switch _, either := mayBePeer(s, retry); {
	case !either:
	case s.Sight(model.Calls).Gap == model.GapNeedsCalls:
		c.add(peerWasSenderNoCalls)
	default:
		c.add(peerWasSender)
	}
}
