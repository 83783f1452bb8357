package rules

import (
	"cmp"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file has what the rules of failed work requests share.

// judgeFailure makes the claim on a failed request that fits, and lets the cause's own rule state its facts.
func judgeFailure(s *evidence.Stall, fits func(*evidence.Failure) bool, describe func(*Claim, *evidence.Stall)) []Claim {
	f := s.Failure
	if f == nil || !f.OfRequest() || !fits(f) {
		return nil
	}
	claim := Claim{Decisive: true, Direct: f.Completion != nil || f.Step != nil && f.Step.QPN != 0}
	if f.Found != nil {
		claim.Since = f.Found.Start
	}
	if f.Step != nil {
		claim.add(countersRose(f.End, f.Step)...)
	}
	if f.Suspects != nil {
		claim.suspect(s, failed, f.Suspects, f.Untraced)
		claim.add(Unattributed{int64(f.Status)})
	} else {
		if claim.add(witnessOf(f)); f.Entry != nil {
			claim.add(errorEntry(s.Job, f.End, f.Entry))
		}
		describe(&claim, s)
	}
	if f.Stuck != nil {
		claim.add(noProgress(f.Stuck))
	}
	if f.Completion != nil && f.Flushed > 0 {
		claim.add(Flushed{f.Flushed})
	}
	if f.Step != nil && !claim.Direct {
		claim.add(portShared(s.Job, f.End, f.Step))
	}
	return []Claim{claim}
}

const unknownStatusAdvice = "Log the status and vendor_err of the first failed completion at both ends: those after it are flushes."

var failed = fact.NewPhrase("failed", "failed")

// Unattributed is a failure that a counter showed, and that fits several QPs.
type Unattributed struct {
	// Status is an enum ibv_wc_status, or 0 if no counter gave it.
	Status int64 `json:"status,omitempty"`
}

func (f Unattributed) Tell(t *fact.Text) {
	if f.Status != 0 {
		t.Say("The counters give the error as: %v.", event.Status(f.Status))
	}
	t.Show("Afterwards, every traced QP among those was closed or in the error state.")
	t.Advice = cmp.Or(statusAdvice[event.Status(f.Status)], unknownStatusAdvice)
}

func witnessOf(f *evidence.Failure) fact.Fact {
	switch qp := fact.QueueOf(f.End); {
	case f.Completion != nil:
		return FailedCompletion{qp, int64(f.Status), f.Time}
	case f.End.QP.Failure == nil:
		return ClosedAtOnce{qp}
	default:
		return InErrorState{qp, f.Flushed > 0, f.MayBeDisconnect}
	}
}

// FailedCompletion is a QP's first completion with an error.
type FailedCompletion struct {
	QP Queue `json:"qp"`
	// Status is an enum ibv_wc_status.
	Status int64 `json:"status"`

	time int64
}

func (f FailedCompletion) Tell(t *fact.Text) {
	t.Show("The first failed completion on %v has status %d (%v).", f.QP, f.Status, event.Status(f.Status))
	if t.Stall.Wait == nil {
		t.At(t.Stall.Host, f.time, f.QP.Device, "QP %d fails: %v", f.QP.QPN, event.Status(f.Status))
	}
}

// ClosedAtOnce is a QP that the program closed just as an error counter rose.
type ClosedAtOnce struct {
	QP Queue `json:"qp"`
}

func (f ClosedAtOnce) Tell(t *fact.Text) {
	t.Show("%v was closed at once, before its state could be read.", f.QP)
}

// InErrorState is a QP that was found in the error state.
type InErrorState struct {
	QP Queue `json:"qp"`
	// ByFlushes is true if flushed requests showed it, and false if netlink did.
	ByFlushes       bool `json:"by_flushes"`
	MayBeDisconnect bool `json:"may_be_disconnect"`
}

func (f InErrorState) Tell(t *fact.Text) {
	witness := "Netlink"
	if f.ByFlushes {
		witness = "Flushed work requests"
	}
	if !f.MayBeDisconnect {
		t.Show("%s showed %v in the error state, where the program had not put it.", witness, f.QP)
		return
	}
	t.Say("%v of %s is in the error state: it failed, or was disconnected.", f.QP, t.Owner(f.QP))
	t.Show("%s showed %v in the error state, and whether the program had put it there was not seen.", witness, f.QP)
	t.Advice = "Record from the start of the program, to see the first error."
}

// Flushed counts the work requests that failed only because an earlier one had.
type Flushed struct {
	Count int64 `json:"count"`
}

func (f Flushed) Tell(t *fact.Text) {
	verb := "were"
	if f.Count == 1 {
		verb = "was"
	}
	t.Show("As a consequence, %s %s flushed (status 5).", units.Count(f.Count, "more work request"), verb)
}
