package rules

import (
	"fmt"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// RNRRetry is a sender waiting because its receiver had no receive posted.
const RNRRetry Cause = "rnr-retry"

var rnrRetry = Rule{
	Cause: RNRRetry, Title: "receiver not ready", Class: Fault, OnTheWire: true,
	Needs:    []model.Signal{model.RNRWaits},
	Confirms: []model.Signal{model.SendQueues, model.ReceiveQueues},
	Judge:    func(s *evidence.Stall) []Claim { return judgeRetries(s, evidence.NotReady, describeRNR) },
	Clear:    func(w *evidence.Wait) Facts { return clearRetries(w, RNRRetry, evidence.NotReady) },
}

var (
	sentToUnready = fact.NewPhrase("sent-to-unready", "sent while its peer had no receive posted")
	hadNoReceive  = fact.NewPhrase("had-no-receive", "had no receive posted when a message came")
	noReceiveSign = receiverSign{Phrase: fact.NewPhrase("no-receive", "a message with no receive"), meaning: driver.NoReceivePosted}
	secondNAK     = observed("second-nak",
		"The message had arrived by then, and so had its ACK. The driver was acting on a second NAK from the wait before.")
	endlessRNR = observed("endless-rnr-retry", "rnr_retry is 7, which means no limit: it will wait for ever, with no error.")
)

func describeRNR(c *Claim, s *evidence.Stall, retry *evidence.Retry) {
	qp := retry.End.QP
	peer, _ := s.Job.Peer(qp)
	c.Culprit = peer.Host
	switch episode := retry.Episode; {
	case episode != nil:
		c.add(sentToUnreadyPeer(s.Job, retry.End), rnrTimer(peer.QP, episode.Backoff), retried(s.Host, episode))
		if episode.Deferred {
			c.add(secondNAK)
		}
		if episode.Ongoing && qp.Has(event.AttrRNRRetry) && qp.Attr.RNRRetry == 7 {
			c.add(endlessRNR)
		}
		c.add(receiverView(s.Job, retry.End, episode.Span)...)
	case retry.Refusal != nil:
		c.Culprit, c.Witness = retry.Refuser.Host, retry.Refuser
		c.add(wasUnready(s.Job, retry.Refuser), rnrTimer(retry.Refuser.QP, retry.Refusal.Backoff))
		c.add(refused(retry.Refuser, retry.Refusal)...)
	default:
		describeCountedRNR(c, s, retry, peer)
	}
}

func describeCountedRNR(c *Claim, s *evidence.Stall, retry *evidence.Retry, receiver merge.End) {
	atReceiver := c.askReceiver(s, retry, noReceiveSign)
	if retry.Empty != nil {
		// The counter says that some QP got RNR NAKs. The two queues say that this one must have.
		c.Direct, c.Witness = c.Direct || retry.Stuck.Sends.Is.ByFirmware == 0, receiver
		atReceiver = append(atReceiver, NoReceives{fact.QueueOf(receiver), retry.Empty.Duration()})
	}
	if retry.Steps[0].Meaning == driver.NoReceivePosted {
		receiver, c.Culprit = retry.End, s.Host
		c.attribute(s, retry, wasUnready(s.Job, receiver), hadNoReceive)
	} else {
		c.attribute(s, retry, sentToUnreadyPeer(s.Job, retry.End), sentToUnready)
	}
	c.add(rnrTimer(receiver.QP, evidence.RNRTimerOf(receiver.QP)))
	c.add(slices.Concat(countersRose(retry.End, retry.Steps...), atReceiver)...)
	c.hedge(s, retry)
	if s.Wait != nil {
		c.add(lateReceive(s.Job, retry.End, s.Span)...)
	}
}

// receiverView is what the other end saw of a sender's RNR wait, if it was traced.
func receiverView(job *evidence.Job, sender merge.End, span model.Span) Facts {
	peer, traced := job.Peer(sender.QP)
	if !traced {
		return nil
	}
	if refusals := model.During(peer.QP.Refusals, evidence.OnClockOf(peer.Host, sender.Host, span)); len(refusals) > 0 {
		return refused(peer, refusals[len(refusals)-1])
	}
	return lateReceive(job, sender, span)
}

// SentToUnready is a message whose receiver had no receive.
type SentToUnready struct {
	Sender   Queue     `json:"sender"`
	Receiver fact.Peer `json:"receiver"`
	// SharedQueue is true if the receiver takes its receives from an SRQ.
	SharedQueue bool `json:"shared_queue"`
}

func sentToUnreadyPeer(job *evidence.Job, sender merge.End) SentToUnready {
	peer, traced := job.Peer(sender.QP)
	return SentToUnready{fact.QueueOf(sender), fact.PeerOf(job.Job, sender.QP), traced && peer.QP.SRQ != 0}
}

func (f SentToUnready) Tell(t *fact.Text) {
	queue := "posted"
	if f.SharedQueue {
		queue = "in its shared receive queue"
	}
	t.Say("%s sent on %v while %s had no receive %s.", t.Owner(f.Sender), f.Sender, t.Peer(f.Receiver), queue)
}

// WasUnready is SentToUnready, as the receiver saw it.
type WasUnready struct {
	Receiver Queue     `json:"receiver"`
	Sender   fact.Peer `json:"sender"`
}

func wasUnready(job *evidence.Job, receiver merge.End) WasUnready {
	return WasUnready{fact.QueueOf(receiver), fact.PeerOf(job.Job, receiver.QP)}
}

func (f WasUnready) Tell(t *fact.Text) {
	t.Say("%s had no receive posted when a message came from %s.", t.End(f.Receiver), t.Peer(f.Sender))
}

// RNRTimer is the wait that the receiver asks for.
type RNRTimer struct {
	// Backoff is 0 if it is not known.
	Backoff time.Duration `json:"backoff_ns"`

	sharedQueue bool
}

// rnrTimer takes a nil receiver where that was not traced.
func rnrTimer(receiver *model.QP, backoff time.Duration) RNRTimer {
	return RNRTimer{backoff, receiver != nil && receiver.SRQ != 0}
}

const (
	rnrAdvice = "Post the receive before the send that invites the reply, or keep several posted."
	// shortRNRCode is the min_rnr_timer that the advice suggests.
	shortRNRCode = 12
)

func (f RNRTimer) Tell(t *fact.Text) {
	length := ", which is 655.36 ms under rdma_cm's defaults"
	for code := range int64(32) {
		if event.RNRTimer(code) == f.Backoff {
			length = fmt.Sprintf(": min_rnr_timer %d = %s", code, units.Timer(f.Backoff))
		}
	}
	if f.Backoff == event.RNRTimer(0) {
		length += ", rdma_cm's default"
	}
	t.Say("Each time, the sender waits for the receiver's RNR timer%s.", length)
	t.Advice = rnrAdvice
	if f.sharedQueue {
		t.Advice = "Refill the shared receive queue sooner, or make it deeper; its limit event (srq_limit) says when it runs low."
	}
	if short := event.RNRTimer(shortRNRCode); f.Backoff == 0 || f.Backoff > short {
		t.Advice += fmt.Sprintf(" To shorten the wait, set IBV_QP_MIN_RNR_TIMER (%d = %s) on the receiver.", shortRNRCode, units.Timer(short))
	}
}

// Refused is the RNR NAKs that probes saw a receiver send.
type Refused struct {
	Receiver Queue `json:"receiver"`
	NAKs     int64 `json:"rnr_naks"`
}

func refused(receiver merge.End, refusal *model.Refusal) Facts {
	facts := Facts{Refused{fact.QueueOf(receiver), refusal.NAKs}}
	// A post that was under way when the message came is stamped before it, and the next is for another message.
	if refusal.Posted != 0 && (refusal.Posted <= refusal.End || refusal.NAKs > 1) {
		facts = append(facts, ReceiveLate{time.Duration(refusal.Posted - refusal.Start), afterArrival, receiver, refusal.Posted})
	}
	return facts
}

func (f Refused) Tell(t *fact.Text) {
	t.Show("%v%s sent %s.", f.Receiver, t.On(f.Receiver.Host), units.Count(f.NAKs, "RNR NAK"))
}

// ReceiveLate is how late the missing receive was posted.
type ReceiveLate struct {
	By    time.Duration `json:"by_ns"`
	After fact.Phrase   `json:"after"`

	receiver merge.End
	posted   int64
}

var (
	afterArrival = fact.NewPhrase("arrival", "the message arrived")
	afterSend    = fact.NewPhrase("send", "the send")
)

func lateReceive(job *evidence.Job, sender merge.End, span model.Span) Facts {
	posted, late, seen := job.LateReceive(sender, span)
	if !seen {
		return nil
	}
	receiver, _ := job.Peer(sender.QP)
	return Facts{ReceiveLate{late, afterSend, receiver, posted}}
}

func (f ReceiveLate) Tell(t *fact.Text) {
	t.Show("The receive was posted %s after %s.", units.Duration(f.By), f.After)
	t.At(f.receiver.Host, f.posted, f.receiver.QP.Comm, "posts the receive")
}
