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

// PeerLate is a wait in which nothing went wrong at this end.
const PeerLate Cause = "peer-late"

var peerLate = Rule{
	Cause: PeerLate, Title: "the peer had not yet sent", Class: Benign,
	Needs: []model.Signal{model.Sleeps, model.RNRWaits, model.Resends},
	Judge: func(s *evidence.Stall) []Claim {
		if s.Phase != nil {
			return judgeLateConfirmation(s)
		}
		if s.Commands != nil {
			return judgeSlowTarget(s)
		}
		if s.Poll != nil {
			return judgeQuietPoll(s)
		}
		if w := completionWait(s); w != nil {
			return []Claim{describeWait(w)}
		}
		return nil
	},
}

var (
	pollerDescheduled  = notExcluded("poller-descheduled", "that the polling thread had lost its CPU")
	beforeRecording    = notExcluded("before-recording", "whatever happened before the recording began")
	unseenDelivery     = notExcluded("unseen-delivery", "a delay in the delivery of the event, which no probe saw")
	peerRetries        = notExcluded("peer-retries", "retries of the peer's own sends")
	ownSlowTransfer    = notExcluded("own-slow-transfer", "a slow transfer of this end's own, since which work completed was not seen")
	silentDrop         = notExcluded("silent-drop", "a message that was dropped: UC and UD do that in silence when no receive is posted or a packet is lost")
	queuedAtPeer       = notExcluded("queued-at-peer", "that the message was queued behind the peer's other work, since its QP was transmitting")
	longTransfer       = notExcluded("long-transfer", "the transfer of the message itself, which had 64 KiB or more")
	countersFlat       = observed("counters-flat", "No retry counter stepped in a way that could account for the wait.")
	nothingOutstanding = observed("nothing-outstanding", "This end's QP had no work outstanding for most of the wait.")
	noRetrySeen        = observed("no-retry-seen", "No QP that the thread was waiting on received a NAK or resent a packet for a time that matters.")
)

func describeWait(w *evidence.Wait) Claim {
	c := Claim{Share: w.Duration()}
	if taken, found := takenEvent(w); found {
		c.Idle = true
		c.add(taken)
		return c
	}
	if look, polled := w.LeftToPolling(); polled {
		c.Idle = true
		c.add(LeftToPolling{look.WasPolled(), look.Reader})
		return c
	}
	if sender, sends := w.Transfer(); sends != nil {
		c.Idle = true
		c.add(inTransfer(sender, sends))
		for _, end := range w.Job.Ends(sender) {
			c.add(slowBusOf(end)...)
		}
		return c
	}
	if sent, own := w.OwnLateSend(); own {
		c.Idle = true
		c.add(NothingInFlight{fact.QueueOf(w.Own(w.Queue)), sent})
	} else {
		c.describePeer(w)
		c.describeAwaited(w.Stall)
	}
	lost, _ := w.EpisodeDuring(evidence.Lost)
	switch refused, _ := w.EpisodeDuring(evidence.NotReady); {
	case w.Counted() && w.Queue != nil && evidence.IdleFor(w.Own(w.Queue), w.Span, w.Duration()/2):
		c.add(nothingOutstanding)
	case w.Counted():
		c.add(countersFlat, ownSlowTransfer)
	case lost == nil && refused == nil && w.Resender() == nil:
		c.add(noRetrySeen)
	}
	if w.ByWorkload() && w.Completion == nil {
		c.add(pollerDescheduled)
	}
	if w.EndedUnseen() && w.Completion == nil {
		c.add(unseenDelivery)
	}
	if w.Flags&event.WaitBeforeAttach != 0 {
		c.add(beforeRecording)
	}
	if w.Unreliable() {
		c.add(silentDrop)
	}
	if neverPaused(w) {
		c.add(queuedAtPeer)
	} else if awaitedLongMessage(w) && !c.Direct {
		c.add(longTransfer)
	}
	return c
}

// describePeer confirms a late peer by what its own QP did.
func (c *Claim) describePeer(w *evidence.Wait) {
	peer, traced := w.Peer()
	notYet := NotYetSent{Peer: fact.PeerOf(w.Job.Job, w.Queue)}
	if !traced {
		if c.add(notYet); w.Queue == nil || !w.Queue.Unreliable() {
			c.add(peerRetries)
			c.doubtPresence(w.Stall)
		}
		return
	}
	c.Culprit, c.Witness = peer.Host, peer
	span, slack := evidence.OnClockOf(peer.Host, w.Host, w.Span), merge.ErrorBetween(w.Host, peer.Host)
	sent, seen := evidence.LateSend(peer.QP, span, slack)
	// A send that did not end the wait shows only that the peer was late up to then.
	endedWait := !w.Ongoing && !w.Abandoned() && (w.Completion == nil || w.Completion.Opcode.IsReceive())
	switch {
	case seen && endedWait && slack <= w.Duration()/4:
		c.Direct, notYet.Seen = true, true
		c.add(notYet, SentLate{fact.QueueOf(peer), time.Duration(sent - span.Start), peer.Host, sent})
	case evidence.SawNoRetries(peer, span) || evidence.IdleFor(peer, span, span.Duration()/2):
		c.add(notYet)
	default:
		c.add(notYet, peerRetries)
	}
}

// NotYetSent is a peer that had sent nothing for the thread to get.
type NotYetSent struct {
	Peer fact.Peer `json:"peer"`
	// Seen is true if its late send was, and false if nothing else fits.
	Seen bool `json:"seen"`
}

func (f NotYetSent) Tell(t *fact.Text) {
	if f.Seen {
		t.Say("%s waited in %s, and %s had not yet sent. No fault was seen at this end.", t.Waiter(), t.Stall.Call, t.Peer(f.Peer))
	} else {
		t.Say("%s waited in %s, most likely because %s had not yet sent. No fault was seen at this end.", t.Waiter(), t.Stall.Call, t.Peer(f.Peer))
	}
	t.Advice = "A server that idles between requests looks like this, and is no fault. If the wait was not expected, "
	if f.Peer.Traced == nil {
		t.Advice += "record the other end at the same time, and give both traces to 'rdmatrace report'."
	} else {
		t.Advice += "look at what " + t.Owner(*f.Peer.Traced) + " was doing."
	}
}

// SentLate is how far into the wait the peer sent.
type SentLate struct {
	Peer  Queue         `json:"peer"`
	After time.Duration `json:"after_ns"`

	host *merge.Host
	time int64
}

func (f SentLate) Tell(t *fact.Text) {
	t.Show("%s sent only %s into the wait.", t.End(f.Peer), units.Duration(f.After))
	t.At(f.host, f.time, f.Peer.Comm, "sends on QP %d, after a pause", f.Peer.QPN)
}

// NothingInFlight is a wait that a late send of the same process ended.
type NothingInFlight struct {
	QP Queue `json:"qp"`

	sent int64
}

func (f NothingInFlight) Tell(t *fact.Text) {
	t.Say("%s waited in %s while its own process had nothing in flight.", t.Waiter(), t.Stall.Call)
	t.At(t.Stall.Host, f.sent, f.QP.Device, "QP %d sends, after a pause", f.QP.QPN)
	t.Advice = "A thread that serves a CQ idles like this, and it is no fault. If the wait was not expected, look at the thread that posts."
}

// LeftToPolling is a sleep beside a CQ whose work gets done by polling.
type LeftToPolling struct {
	// Polled is true if completions were taken during the wait. Reader is the thread that took the CQ's last event.
	Polled bool  `json:"polled"`
	Reader int64 `json:"reader,omitempty"`
}

func (f LeftToPolling) Tell(t *fact.Text) {
	t.Say("%s slept in %s while its CQ was left to polling, by another thread or between timeouts.", t.Waiter(), t.Stall.Call)
	if f.Polled {
		t.Show("Completions were taken from the CQ while the thread waited.")
	} else {
		t.Show("The CQ's last event went to thread %d.", f.Reader)
	}
	t.Advice = "A program that arms its CQ only when idle looks like this, and it is no fault. " +
		"If requests were served late, look at the thread that polls."
}
