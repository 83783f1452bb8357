package rules

import (
	"fmt"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// RetryExceeded is a sender that got no answer before its retries ran out.
const RetryExceeded Cause = "retry-exceeded"

var retryExceeded = Rule{
	Cause: RetryExceeded, Title: "retries ran out", Class: Failure, OnTheWire: true,
	Needs: []model.Signal{model.GivingUp},
	Judge: func(s *evidence.Stall) []Claim {
		return judgeFailure(s, func(f *evidence.Failure) bool { return f.Status == event.StatusRetryExceeded }, describeGivingUp)
	},
}

var (
	lastResendUnanswered = observed("last-resend-unanswered", "After those NAKs, its last resend had no answer.")
	peerExpectsOtherPSN  = observed("peer-expects-other-psn", "The peer answered with a sequence NAK: it is there, and expects another PSN.")
)

func describeGivingUp(c *Claim, s *evidence.Stall) {
	f := s.Failure
	qp, episode := f.End.QP, f.Episode
	if f.LastRefusal != nil || episode != nil && episode.LastStep().Step == event.StepRNRReceived {
		describeRefusedToTheEnd(c, s)
		return
	}
	gaveUp := GaveUp{Sender: fact.QueueOf(f.End), Receiver: fact.PeerOf(s.Job.Job, qp), Worked: everWorked(f), qp: qp}
	if qp.Has(event.AttrRetryCount) {
		gaveUp.Timeout, gaveUp.RetryCount = ackTimeoutOf(qp), &qp.Attr.RetryCount
	}
	c.add(gaveUp)
	span := model.Span{Start: s.Start, End: f.Time}
	if episode != nil {
		span.Start = episode.Start
		c.add(retried(s.Host, episode))
		if episode.RNR {
			span.Start = episode.LastStep().Time
			c.add(lastResendUnanswered)
		}
		if episode.SeqNAKs > 0 {
			c.add(peerExpectsOtherPSN)
		}
	}
	if !c.examinePeer(s.Job, f.End, span) {
		c.add(whereLost(s.Job, f.End, span)...)
	}
}

// describeRefusedToTheEnd takes retries that ran out during an RNR back-off: the peer was answering all along.
func describeRefusedToTheEnd(c *Claim, s *evidence.Stall) {
	f := s.Failure
	peer, _ := s.Job.Peer(f.End.QP)
	c.Culprit = peer.Host
	c.add(sentToUnreadyPeer(s.Job, f.End), GaveUpWhileRefused{f.End.QP.Driver.FreeRunningACKTimer}, rnrTimer(peer.QP, evidence.RNRTimerOf(peer.QP)))
	if f.LastRefusal != nil {
		c.add(countersRose(f.End, f.LastRefusal)...)
	} else {
		c.add(retried(s.Host, f.Episode))
		c.add(receiverView(s.Job, f.End, f.Episode.Span)...)
	}
}

// everWorked gives nil if it is not known.
func everWorked(f *evidence.Failure) *bool {
	qp, episode := f.End.QP, f.Episode
	switch {
	case f.Completion != nil && f.Completion.Earlier > 0:
		return new(true)
	case qp.Existing != 0:
	case episode != nil && episode.PSN >= 0 && qp.Has(event.AttrSendPSN) && episode.SeqNAKs == 0:
		// Unsignalled sends complete nothing, but they do move the PSN.
		return new(episode.PSN != qp.Attr.SendPSN)
	case f.Completion != nil && f.Completion.Earlier == 0:
		return new(false)
	}
	return nil
}

// GaveUp is a sender whose retries ran out. Its pointers are nil for what was not seen.
type GaveUp struct {
	Sender     Queue       `json:"sender"`
	Receiver   fact.Peer   `json:"receiver"`
	Worked     *bool       `json:"ever_worked,omitempty"`
	Timeout    *ACKTimeout `json:"ack_timeout,omitempty"`
	RetryCount *int64      `json:"retry_cnt,omitempty"`

	qp *model.QP
}

func (f GaveUp) Tell(t *fact.Text) {
	t.Say("%s sent on %v to %s, and no acknowledgement came before its retries ran out.", t.Owner(f.Sender), f.Sender, f.Receiver.Address())
	switch {
	case f.Worked == nil:
		t.Show("Whether the QP ever succeeded was not seen.")
		t.Advice = "Check first that the peer's process and QP are alive, then its QPN, GID or LID, the starting PSNs and the path MTU."
	case *f.Worked:
		t.Show("The QP had succeeded before.")
		t.Advice = "The connection worked and then stopped answering. Check whether the peer's process ended or destroyed its QP, " +
			"and then the links between the two."
	default:
		t.Show("The QP never succeeded.")
		t.Advice = "Nothing ever got through, so check the set-up: the peer's QPN, GID or LID, the GID index, the starting PSNs " +
			"and the path MTU, and that the peer's QP is in RTR before the first send."
	}
	if f.Receiver.Traced == nil {
		t.Advice += " Recording the other end too tells which it is."
	}
	t.Show("It pointed at %s%s.", f.Receiver.Address(), describePath(f.qp))
	if f.Timeout != nil {
		t.Show("Its timeout is %v, and its retry_cnt is %d.", f.Timeout, *f.RetryCount)
	}
}

func describePath(qp *model.QP) (text string) {
	if qp.DestGID != "" {
		text += fmt.Sprintf(", from GID index %d", qp.Attr.GIDIndex)
	}
	if qp.Has(event.AttrMTU) {
		text += fmt.Sprintf(", with path MTU %d", qp.Attr.MTU)
	}
	if qp.Has(event.AttrSendPSN) && qp.Existing == 0 {
		text += fmt.Sprintf(", starting at PSN %d", qp.Attr.SendPSN)
	}
	return text
}

// GaveUpWhileRefused is a sender whose retries ran out during an RNR wait.
type GaveUpWhileRefused struct {
	// FreeRunningTimer is true of a driver whose ACK timer runs on during such a wait.
	FreeRunningTimer bool `json:"free_running_timer"`
}

func (f GaveUpWhileRefused) Tell(t *fact.Text) {
	t.Say("Its retries ran out while it waited to resend, and the QP is now in the error state.")
	if f.FreeRunningTimer {
		t.Show("Soft-RoCE's ACK timer runs on during an RNR wait and uses up retry_cnt, so the status is 12 and not 13.")
	}
}
