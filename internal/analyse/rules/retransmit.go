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

// Retransmit is a sender resending what was lost.
const Retransmit Cause = "retransmit"

var retransmit = Rule{
	Cause: Retransmit, Title: "packet or ACK lost", Class: Fault, OnTheWire: true,
	Needs: []model.Signal{model.Resends},
	Judge: func(s *evidence.Stall) []Claim { return judgeRetries(s, evidence.Lost, describeLoss) },
	Clear: clearLoss,
}

var (
	sentUnanswered = fact.NewPhrase("sent-unanswered", "sent, and had to resend")
	lossSigns      = []receiverSign{
		{fact.NewPhrase("lost-message", "a lost message"), driver.GapSeen, func(qp *model.QP) []int64 { return qp.Gaps }},
		{fact.NewPhrase("lost-ack", "a lost ACK"), driver.Duplicate, func(qp *model.QP) []int64 { return qp.Duplicates }},
	}
	endlessRetry = observed("endless-retry", "retry_cnt is 7, which Soft-RoCE takes as no limit: it will retry for ever, with no error.")
)

func describeLoss(c *Claim, s *evidence.Stall, retry *evidence.Retry) {
	qp, episode := retry.End.QP, retry.Episode
	resent := Resent{fact.QueueOf(retry.End), fact.PeerOf(s.Job.Job, qp)}
	if episode == nil {
		atReceiver := c.askReceiver(s, retry, lossSigns...)
		c.attribute(s, retry, resent, sentUnanswered)
		c.add(slices.Concat(Facts{resendTimer(qp, countedTrigger(retry.Steps), retry.Stuck != nil && retry.Stuck.Sends.Open)}, countersRose(retry.End, retry.Steps...), atReceiver)...)
		if c.hedge(s, retry); retry.Stuck == nil {
			c.add(whereLost(s.Job, retry.End, s.Span)...)
		} else if !c.explainSilence(s.Job, retry.End, retry.Stuck.Span) {
			c.add(whereLost(s.Job, retry.End, model.Span{Start: retry.Stuck.Sends.Outer().Start, End: retry.Stuck.Sends.End})...)
		}
		return
	}
	trigger := byTimeout
	if episode.Timeouts == 0 {
		trigger = byNAK
	}
	c.add(resent, resendTimer(qp, trigger, episode.Ongoing && !qp.GivenUp()), retried(s.Host, episode))
	if episode.Ongoing && qp.Driver.EndlessRetries && qp.Has(event.AttrRetryCount) && qp.Attr.RetryCount == 7 {
		c.add(endlessRetry)
	}
	if explained := (episode.Ongoing || episode.Timeouts > 1) && c.examinePeer(s.Job, retry.End, episode.Span); !explained {
		c.add(slices.Concat(whatWasLost(s.Job, retry.End, episode), whereLost(s.Job, retry.End, episode.Span))...)
	}
}

// Resent is a sender that had to send again.
type Resent struct {
	Sender   Queue     `json:"sender"`
	Receiver fact.Peer `json:"receiver"`
}

func (f Resent) Tell(t *fact.Text) {
	t.Say("%s sent on %v to %s, and had to resend.", t.Owner(f.Sender), f.Sender, t.Peer(f.Receiver))
}

// What makes a sender resend, from the costliest down.
var (
	byTimeout       = fact.NewPhrase("ack-timeout", "No acknowledgement came, and it waited for its ACK timeout")
	byAdaptiveTimer = fact.NewPhrase("adaptive", "No acknowledgement came, and the adapter resent on its own timer, sooner than the ACK timeout")
	byNAK           = fact.NewPhrase("sequence-nak", "The receiver reported gaps in the packets")
)

func countedTrigger(steps []*model.CounterStep) fact.Phrase {
	has := func(meaning driver.Meaning) bool {
		return slices.ContainsFunc(steps, func(step *model.CounterStep) bool { return step.Meaning == meaning })
	}
	switch {
	case has(driver.ACKTimeout):
		return byTimeout
	case has(driver.AdaptiveResend):
		return byAdaptiveTimer
	}
	return byNAK
}

// ResendTimer is what made a sender resend.
type ResendTimer struct {
	Trigger fact.Phrase `json:"trigger"`
	// Timeout is nil if the QP's was not seen.
	Timeout *ACKTimeout `json:"ack_timeout,omitempty"`
	Ongoing bool        `json:"ongoing"`

	timers driver.Timers
}

func resendTimer(qp *model.QP, trigger fact.Phrase, ongoing bool) ResendTimer {
	return ResendTimer{trigger, ackTimeoutOf(qp), ongoing, qp.Driver.Timers}
}

func (f ResendTimer) Tell(t *fact.Text) {
	t.Say("%s.", f.Trigger)
	if f.Trigger == byTimeout && f.Timeout != nil {
		t.Because("timeout %v", f.Timeout)
	}
	if f.Ongoing {
		t.Say("It is still retrying.")
	}
	t.Advice = "Find where packets are dropped: compare the error and discard counters of both ports and of the " +
		"switches between them, and on RoCE check PFC and ECN for this traffic class."
	switch lowest := f.timers.LowestACKCode; {
	case f.Trigger != byTimeout, t.Stall.QP.OfKernel():
	case lowest > 0 && f.Timeout != nil && f.Timeout.Code <= lowest:
		t.Advice += fmt.Sprintf(" A lower timeout would not shorten the wait: by default this adapter never times out in under %s.",
			units.Timer(f.timers.ACKTimeout(lowest)))
	default:
		t.Advice += fmt.Sprintf(" To shorten each wait, lower the QP's timeout (%v); under rdma_cm that is the option RDMA_OPTION_ID_ACK_TIMEOUT.",
			shortTimeout(f.timers))
	}
}

// ACKTimeout is a QP's timeout attribute, and how long that is on its device.
type ACKTimeout struct {
	Code   int64         `json:"code"`
	Length time.Duration `json:"length_ns"`
}

func ackTimeoutOf(qp *model.QP) *ACKTimeout {
	if !qp.Has(event.AttrTimeout) {
		return nil
	}
	return &ACKTimeout{qp.Attr.Timeout, qp.ACKTimeout()}
}

// shortTimeout is the one that advice suggests: the usual 14, or the lowest that the adapter obeys.
func shortTimeout(timers driver.Timers) ACKTimeout {
	code := max(14, timers.LowestACKCode)
	return ACKTimeout{code, timers.ACKTimeout(code)}
}

func (a ACKTimeout) String() string {
	text := fmt.Sprintf("%d = %s", a.Code, units.Timer(a.Length))
	if a.Length != event.ACKTimeout(a.Code) {
		return text + " on this adapter"
	}
	return text
}

// WhatWasLost is the receiver's view of a resend.
type WhatWasLost struct {
	Receiver Queue `json:"receiver"`
	// ACK is true if the acknowledgement was lost, and false if the message was.
	ACK bool        `json:"ack"`
	Saw fact.Phrase `json:"saw"`
}

func (f WhatWasLost) Tell(t *fact.Text) {
	lost := "message"
	if f.ACK {
		lost = "ACK"
	}
	t.Show("The %s was lost: %s %s.", lost, t.End(f.Receiver), f.Saw)
}

var (
	sawGap       = fact.NewPhrase("gap", "saw a gap in the sequence")
	sawDuplicate = fact.NewPhrase("duplicate", "had the message already, and saw the resend as a duplicate")
	// A read that is asked for again is answered again, and that is not recorded.
	sawNoDuplicate = fact.NewPhrase("no-duplicate", "did not see the resend as a duplicate. For an RDMA read, it may have been the response")
	receiverUnseen = observed("receiver-unseen", "Whether the message or its ACK was lost takes the receiver's view, which was not seen.")
)

// whatWasLost tells a lost message from a lost ACK: the receiver sees the resend of the second as a duplicate.
func whatWasLost(job *evidence.Job, sender merge.End, episode *model.Episode) Facts {
	peer, traced := job.Peer(sender.QP)
	if !traced || episode.Ongoing || !peer.QP.Driver.ShowsDuplicates || !peer.Host.ProbesTransport(peer.QP.Device) {
		return Facts{receiverUnseen}
	}
	slack := merge.ErrorBetween(sender.Host, peer.Host) + time.Millisecond
	during := evidence.OnClockOf(peer.Host, sender.Host, episode.Span)
	switch near := during.Widen(slack); {
	case len(model.TimesDuring(peer.QP.Gaps, near)) > 0:
		return Facts{WhatWasLost{fact.QueueOf(peer), false, sawGap}}
	case len(model.TimesDuring(peer.QP.Duplicates, near)) > 0:
		return Facts{WhatWasLost{fact.QueueOf(peer), true, sawDuplicate}}
	case episode.Timeouts > 0 && evidence.SightOf(peer, model.Resends, model.Span{Start: during.Start, End: during.End - int64(slack)}).Whole():
		return Facts{WhatWasLost{fact.QueueOf(peer), false, sawNoDuplicate}}
	}
	return nil
}

var (
	timeoutNotDue = notExcluded("timeout-not-due", "a lost packet whose ACK timeout had not yet run out")
	neverResent   = notExcluded("never-resent", "a lost packet, which a QP with timeout 0 never resends")
)

// clearLoss clears this end of a lost packet only if its ACK timer would have shown one.
func clearLoss(w *evidence.Wait) Facts {
	switch hiding := w.MayHideLoss(); {
	case len(hiding) == 0 || w.Resender() != nil:
		return clearRetries(w, Retransmit, evidence.Lost)
	case hiding[0].Attr.Timeout == 0:
		return Facts{neverResent}
	}
	return Facts{timeoutNotDue}
}
