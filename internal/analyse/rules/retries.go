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

// This file has what rnr-retry and retransmit share: both rest on an evidence.Retry.

// judgeRetries makes a claim of each retry for a reason, and lets the cause's own rule state its facts.
func judgeRetries(s *evidence.Stall, reason evidence.Reason, describe func(*Claim, *evidence.Stall, *evidence.Retry)) (claims []Claim) {
	for _, retry := range s.Retries(reason) {
		if mayBeADrop(s, retry) {
			continue
		}
		claim := Claim{Share: retry.Share, Retry: retry, QP: retry.End.QP, Direct: retry.Steps == nil || retry.Steps[0].QPN != 0}
		claim.Decisive = s.Ongoing && retry.Episode != nil && retry.Episode.Ongoing && retry.Share >= s.Host.Threshold
		if describe(&claim, s, retry); retry.Stuck != nil {
			claim.Direct = claim.Direct && !evidence.SightOf(retry.End, model.SendQueues, retry.Stuck.Span).Interrupted()
			claim.Facts = slices.Insert(claim.Facts, 1, fact.Fact(noProgress(retry.Stuck)))
		}
		if s.Wait == nil {
			claim.add(noSleeper(retry)...)
		}
		claims = append(claims, claim)
	}
	return claims
}

// mayBeADrop recognises a receiver's counter, as the only evidence for a wait, where another QP may have moved it.
// It also counts datagrams that are dropped, which hold nobody up.
func mayBeADrop(s *evidence.Stall, retry *evidence.Retry) bool {
	return s.Wait != nil && retry.Steps != nil && retry.Steps[0].Meaning == driver.NoReceivePosted && s.Job.HasNeighbours(retry.End, retry.Steps[0])
}

var (
	polledMeanwhile = observed("no-sleeper",
		"No thread slept on a completion channel for most of this time: the program was polling, or doing other work.")
	estimatedByNAKs = observed("estimated-by-naks",
		"The duration is an estimate: it is the wait that the NAKs asked of the sender, which was not traced.")
	estimatedByTimers = observed("estimated-by-timers",
		"No thread slept on a channel because of it, as when a program busy-polls. The duration is an estimate, from the counter and the QP's timers.")
	freeTimeout = notExcluded("free-timeout",
		"a timeout that cost nothing, which Soft-RoCE counts on a busy QP (its driver probes tell the two apart)")
)

func noSleeper(retry *evidence.Retry) Facts {
	switch {
	case retry.End.QP.OfKernel() && (retry.Episode != nil || retry.Stuck != nil):
		return nil
	case retry.Episode != nil || retry.Stuck != nil:
		return Facts{polledMeanwhile}
	case retry.Refusal != nil:
		return Facts{estimatedByNAKs}
	case evidence.MayHaveCostNothing(retry.End.QP, retry.Steps[0]):
		return Facts{estimatedByTimers, freeTimeout}
	}
	return Facts{estimatedByTimers}
}

// Retried is an episode that probes saw on a sender.
type Retried struct {
	Sender Queue `json:"sender"`
	// PSN is the first packet that was held up, or -1.
	PSN          int64         `json:"psn"`
	RNRNAKs      int64         `json:"rnr_naks"`
	Backoff      time.Duration `json:"backoff_ns"`
	Timeouts     int64         `json:"ack_timeouts"`
	SequenceNAKs int64         `json:"sequence_naks"`
	Duration     time.Duration `json:"duration_ns"`

	host    *merge.Host
	steps   []model.TransportStep
	omitted model.Omission
}

// Queue is used by most facts.
type Queue = fact.Queue

func retried(host *merge.Host, e *model.Episode) Retried {
	return Retried{fact.QueueOf(merge.End{Host: host, QP: e.QP}), e.PSN, e.NAKs, e.Backoff, e.Timeouts, e.SeqNAKs, e.Duration(), host, e.Steps, e.Omitted}
}

func (f Retried) Tell(t *fact.Text) {
	switch {
	case f.RNRNAKs > 0:
		t.Show("%v received %s asking for a wait of %s, and made no progress for %s.",
			f.Sender, units.Count(f.RNRNAKs, "RNR NAK"), units.Timer(f.Backoff), units.Duration(f.Duration))
	case f.Timeouts > 0:
		t.Show("%v resent%s after %s, and made no progress for %s.",
			f.Sender, namePSN(f.PSN), units.Count(f.Timeouts, "ACK timeout"), units.Duration(f.Duration))
	default:
		t.Show("%v was told of a gap in its packets, and resent them (%s).", f.Sender, units.Count(f.SequenceNAKs, "sequence NAK"))
	}
	for _, step := range f.steps {
		t.At(f.host, step.Time, f.Sender.Device, "QP %d %s", f.Sender.QPN, describeTransport(step.Transport))
	}
	t.Omit(f.host, f.omitted, f.Sender.Device, fmt.Sprintf("QP %d", f.Sender.QPN))
}

func describeTransport(step event.Transport) string {
	switch step.Step {
	case event.StepRNRReceived:
		return "gets an RNR NAK: wait " + units.Timer(time.Duration(step.Backoff))
	case event.StepResent:
		return "resends"
	case event.StepTimedOut:
		return "has no ACK, and resends" + namePSN(step.PSN)
	case event.StepSeqNAKReceived:
		return "gets a sequence NAK"
	}
	return "gets its ACK"
}

func namePSN(psn int64) string {
	if psn < 0 {
		return ""
	}
	return fmt.Sprintf(" PSN %d", psn)
}

var ownSends = fact.NewPhrase("own-sends", "of this end's sends")

// clearRetries rules a cause out only if nothing at all was seen of its retries.
func clearRetries(w *evidence.Wait, cause Cause, reason evidence.Reason) Facts {
	episode, outlasted := w.EpisodeDuring(reason)
	switch step := w.StepDuring(reason); {
	case outlasted:
		return Facts{RetriedMeanwhile{fact.QueueOf(w.Own(episode.QP))}}
	case episode != nil || !w.HasQPs():
		return nil
	case reason == evidence.Lost && w.Resender() != nil:
		return Facts{KeptResending{fact.QueueOf(w.Own(w.Resender()))}, partialRetry}
	case step != nil:
		return Facts{CounterUnplaced{step.Name}, partialRetry}
	}
	return Facts{ruledOut(cause, ownSends, reason.Signal())}
}

var partialRetry = notExcluded("partial-retry", "a retry of this end's sends in a part of the wait")

// RetriedMeanwhile is a retry that went on long after other work had ended the wait.
type RetriedMeanwhile struct {
	Sender Queue `json:"sender"`
}

func (f RetriedMeanwhile) Tell(t *fact.Text) {
	t.Show("%v was retrying meanwhile, but other work ended the wait long before that was over.", f.Sender)
}

// KeptResending is a QP that sent its packets again and again, with no timeout and no NAK.
type KeptResending struct {
	Sender Queue `json:"sender"`
}

func (f KeptResending) Tell(t *fact.Text) {
	t.Show("%v kept resending, too soon for its ACK timeout. Soft-RoCE does that while its link refuses a packet.", f.Sender)
}

// CounterUnplaced is a retry counter that rose during a wait, and does not explain it.
type CounterUnplaced struct {
	Counter string `json:"counter"`
}

func (f CounterUnplaced) Tell(t *fact.Text) {
	t.Show("%s rose during the wait, but not in a way that could account for it.", f.Counter)
}
