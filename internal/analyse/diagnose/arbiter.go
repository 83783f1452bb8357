package diagnose

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
)

// bid is a claim, with the rule that made it.
type bid struct {
	*rules.Rule
	rules.Claim
}

// hearing is every claim on one stall, the best first.
type hearing struct {
	*evidence.Stall
	bids []bid
}

func hear(s *evidence.Stall) hearing {
	h := hearing{Stall: s}
	for _, rule := range rules.All {
		for _, claim := range rule.Judge(s) {
			h.bids = append(h.bids, bid{rule, claim})
		}
	}
	for _, b := range slices.Clone(h.bids) {
		if h.stands(b) {
			h.bids = slices.DeleteFunc(h.bids, func(other bid) bool { return slices.Contains(b.Explains, other.Cause) })
		}
	}
	slices.SortStableFunc(h.bids, func(x, y bid) int { return cmp.Or(cmp.Compare(y.Class, x.Class), cmp.Compare(y.Share, x.Share)) })
	return h
}

func (h hearing) stands(b bid) bool {
	return b.Class != rules.Fault || b.Decisive || 2*b.Share >= h.Cost
}

func (b bid) borrows() bool { return b.Retry != nil && b.Retry.Borrowed }

func (h hearing) borrows() bool { return slices.ContainsFunc(h.bids, bid.borrows) }

// decide gives nil if no claim stands.
func (h hearing) decide() *Finding {
	h.bids = slices.DeleteFunc(h.bids, func(b bid) bool { return b.borrows() && h.Job.Spent(b.Retry) })
	best := slices.IndexFunc(h.bids, h.stands)
	if best < 0 {
		return nil
	}
	winner := h.bids[best]
	if objection := h.objectTo(winner); objection != nil {
		winner = bid{rules.Named(rules.Undetermined), rules.Claim{Facts: rules.Facts{objection}}}
	}
	if winner.Retry != nil {
		h.Job.Spend(winner.Retry, h.Stall)
	}
	facts, stand := h.checkRulings(winner.Facts)
	f := newFinding(h.Stall, winner, h.confidenceIn(winner, stand))
	partial := h.partialFaults(winner)
	contradicted := func(f fact.Fact) bool {
		ruling, isRuling := f.(rules.RuledOut)
		return isRuling && (slices.Contains(winner.Explains, ruling.Cause) || slices.ContainsFunc(partial, func(b bid) bool { return b.Cause == ruling.Cause }))
	}
	f.Facts = slices.Concat(slices.DeleteFunc(facts, contradicted), h.overlaps(partial), h.remarks(winner))
	f.otherCauses = slices.DeleteFunc(h.clearOthers(winner, f.Confidence), contradicted)
	return f
}

func (h hearing) remarks(winner bid) (facts rules.Facts) {
	for _, rule := range rules.All {
		// A cause that has been found leaves no room for what only might be one.
		if rule.Remark != nil && (rule.Class >= rules.Fault && rule != winner.Rule || rule.Class < rules.Fault && winner.Class < rules.Fault) {
			facts = append(facts, rule.Remark(h.Stall)...)
		}
	}
	return facts
}

// ownSignal is what shows a thread's wait itself.
func (h hearing) ownSignal() model.Signal {
	if h.Wait.ForCompletion() {
		return model.Sleeps
	}
	return model.ControlVerbs
}

// longSilence is the end of a wait that speaks for it when its start is gone, as an idle server's is after a day.
// No retry timer in common use is as long.
const longSilence = 30 * time.Second

// objectTo gives the reason why a thread's best claim cannot stand, or nil.
func (h hearing) objectTo(best bid) fact.Fact {
	if h.Wait == nil || h.Failure != nil {
		return nil
	}
	if best.Class >= rules.Fault {
		// The end of a hang may be among what was lost, and then not even its length is known.
		if sight := h.Sight(h.ownSignal()); h.Ongoing && sight.Interrupted() {
			return rules.NewUnseen(h.ownSignal(), sight)
		}
		// A cause that is what remains when others are ruled out cannot be told from a small part of the stall.
		if !best.Decisive && h.Host.Known(h.Span).Start > h.Middle() && slices.ContainsFunc(best.Facts, isRuling) {
			return rules.NewUnseen(h.ownSignal(), h.Sight(h.ownSignal()))
		}
		return nil
	}
	// Silence clears this end only where something would have been heard.
	heard := h.Span
	if known := h.Host.Known(h.Span); known.Duration() >= longSilence {
		heard = known
	}
	for _, b := range h.bids {
		for _, signal := range b.Needs {
			// A thread that was seen asleep beside empty CQs had no event to be late for.
			sight := h.SightOver(signal, heard)
			if b.Class == rules.Benign && !sight.Whole() && (sight.Gap != model.GapDetailOff || !h.Wait.SawCQs()) {
				return rules.NewUnseen(signal, sight)
			}
		}
	}
	for _, signal := range signalsOfWaits() {
		if sight := h.Sight(signal); sight.Interrupted() {
			return rules.NewUnseen(signal, sight)
		}
	}
	var claimed time.Duration
	for _, b := range h.partialFaults(best) {
		claimed += b.Share
	}
	if 2*claimed >= h.Cost {
		return rules.Misfit{What: rules.SeveralCauses}
	}
	return nil
}

// signalsOfWaits lists what the faults of a wait for a completion rest on.
var signalsOfWaits = sync.OnceValue(func() (signals []model.Signal) {
	for _, rule := range rules.All {
		if rule.Clear != nil {
			signals = append(signals, rule.Needs...)
		}
	}
	slices.Sort(signals)
	return slices.Compact(signals)
})

// partialFaults lists the best claim of each other fault that accounts for a part of the stall that matters.
func (h hearing) partialFaults(winner bid) (partial []bid) {
	const leastPart = 10 // One in so many.
	for _, b := range h.bids {
		if b.Class == rules.Fault && b.Rule != winner.Rule && b.Share >= max(h.Host.Threshold/2, h.Cost/leastPart) &&
			!slices.ContainsFunc(partial, func(earlier bid) bool { return earlier.Rule == b.Rule }) {
			partial = append(partial, b)
		}
	}
	return partial
}

func (h hearing) overlaps(partial []bid) (facts rules.Facts) {
	for _, b := range partial {
		if b.Share >= h.Host.Threshold {
			facts = append(facts, OtherCause{b.Cause, b.Share})
		}
	}
	return facts
}

// confidenceIn confirms only direct evidence, of which nothing is missing, whose rulings on other causes stand.
func (h hearing) confidenceIn(b bid, rulingsStand bool) Confidence {
	if b.Class == rules.Unknown {
		return None
	}
	span, needs := model.Span{Start: min(h.Start, cmp.Or(b.Since, h.Start)), End: h.End}, b.Needs
	if h.Wait != nil {
		needs = append(slices.Clip(needs), h.ownSignal())
	} else if h.Poll != nil {
		needs = append(slices.Clip(needs), model.Activities)
	}
	interrupted := func(signal model.Signal) bool {
		return h.SightOver(signal, span).Interrupted() ||
			b.Witness.QP != nil && evidence.SightOf(b.Witness, signal, evidence.OnClockOf(b.Witness.Host, h.Host, span)).Interrupted()
	}
	mayHaveFailed := b.Retry != nil && (h.OutcomeSight().Interrupted() || h.Job.SenderMayBeLost(b.Retry))
	missedStart := b.Class == rules.Benign && h.Sight(model.Sleeps).Gap == model.GapDetailOff
	if !b.Direct || !rulingsStand || missedStart || mayHaveFailed || slices.ContainsFunc(needs, interrupted) {
		return Likely
	}
	return Confirmed
}

// checkRulings replaces each "ruled out" that the recording cannot vouch for, and reports whether all stood.
func (h hearing) checkRulings(facts rules.Facts) (checked rules.Facts, stand bool) {
	stand = true
	for i, f := range facts {
		ruling, _ := f.(rules.RuledOut)
		for _, signal := range ruling.By {
			if sight := h.Sight(signal); !sight.Whole() {
				facts[i], stand = rules.NotRuledOut{Cause: ruling.Cause, Signal: signal, Gap: sight.Gap}, false
			}
		}
	}
	return facts, stand
}

// clearOthers asks the rules that lost a wait for a completion what speaks against their causes.
func (h hearing) clearOthers(winner bid, confidence Confidence) (facts rules.Facts) {
	if h.Wait == nil || !h.Wait.ForCompletion() || h.Failure != nil {
		return nil
	}
	// A wait that may have ended in a failure that was lost is cleared of nothing.
	mayHaveFailed := h.OutcomeSight().Interrupted()
	for _, rule := range rules.All {
		if rule.Clear != nil && rule != winner.Rule && !slices.Contains(winner.Explains, rule.Cause) {
			cleared, _ := h.checkRulings(rule.Clear(h.Wait))
			facts = append(facts, cleared...)
		}
	}
	return slices.DeleteFunc(facts, func(f fact.Fact) bool {
		if isRuling(f) {
			return mayHaveFailed
		}
		// A confirmed fault leaves no room for others.
		return isOpenQuestion(f) && confidence == Confirmed && winner.Class == rules.Fault
	})
}

func isRuling(f fact.Fact) bool {
	_, is := f.(rules.RuledOut)
	return is
}

func isOpenQuestion(f fact.Fact) bool {
	switch f.(type) {
	case rules.NotExcluded, rules.NotRuledOut:
		return true
	}
	return false
}

// OtherCause is a second cause, which accounts for a part of the stall.
type OtherCause struct {
	Cause rules.Cause   `json:"cause"`
	Share time.Duration `json:"share_ns"`
}

func (f OtherCause) Tell(t *fact.Text) {
	t.Show("Another cause overlaps: %s (%s) accounts for up to %s of this wait.", f.Cause, f.Cause.Title(), units.Duration(f.Share))
}
