package rules

import (
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// MissedWakeup is a thread that slept while a completion lay in its CQ.
const MissedWakeup Cause = "missed-wakeup"

var missedWakeup = Rule{
	Cause: MissedWakeup, Title: "asleep with a completion queued", Class: Fault,
	Needs:  []model.Signal{model.Sleeps, model.CQContents},
	Infers: []model.Signal{model.Sleeps, model.Calls},
	Judge:  judgeWakeup,
	Clear:  clearWakeup,
}

const (
	wakeupAdvice = "Before every sleep: call ibv_req_notify_cq, then poll the CQ until it is empty, and only " +
		"then wait. An event announces the next completion after an arming, never one that is there already."
	solicitedAdvice = "Arm with solicited_only = 0, or have the sender set IBV_SEND_SOLICITED on the message that must wake the receiver."
)

func judgeWakeup(s *evidence.Stall) (claims []Claim) {
	w := completionWait(s)
	if w == nil {
		return nil
	}
	if stolen := judgeStolenEvent(w); stolen != nil {
		return stolen
	}
	if w.Stall.Sight(model.CQContents).Level != model.Exact {
		return judgeArming(w)
	}
	judged := map[int64]bool{}
	for _, look := range w.CQStates {
		if look.Queued > 0 && !judged[look.CQ] {
			judged[look.CQ] = true
			looks := slices.DeleteFunc(slices.Clone(w.CQStates), func(other model.CQState) bool { return other.CQ != look.CQ })
			claims = append(claims, judgeLooks(w, looks)...)
		}
	}
	if claims == nil && !w.SawCQs() && !w.Host.ProbesTransport(w.Device()) {
		return judgeArming(w)
	}
	return claims
}

// judgeLooks claims the time that completions lay in one CQ.
func judgeLooks(w *evidence.Wait, looks []model.CQState) []Claim {
	if slices.ContainsFunc(looks, worksThroughBacklog) {
		return nil
	}
	var spans []model.Span
	var longest time.Duration
	var shown model.CQState
	var stuck bool
	for i, look := range looks {
		if look.Queued == 0 || look.Undelivered != 0 || w.WhyQueued(look) != "" {
			continue
		}
		lay := timeQueued(w, look, looks[i+1:])
		share := w.Overlap(lay)
		if lay.End < w.End && share < w.Host.Threshold/2 {
			continue
		}
		stuck = stuck || w.Ongoing && lay.End == w.End && share >= w.Host.Threshold
		if spans = append(spans, lay); share > longest {
			longest, shown = share, look
		}
	}
	share := w.CoveredBy(spans)
	if share == 0 {
		return nil
	}
	return []Claim{{
		Share: share, Culprit: w.Host, Facts: sleptPast(w, shown, share),
		// Where others have been polling, they may only be between two polls as the recording ends.
		Decisive: stuck && !slices.ContainsFunc(looks, model.CQState.WasPolled),
		// Letting completions gather until a solicited one comes is what that arming is for.
		// A CQ that may have been armed may have lost its interrupt.
		Direct: (shown.Armed != event.ArmedSolicited || w.Ongoing) && shown.Armed != event.ArmedUnknown,
		// What completed, and who took the last event, came before the look.
		Since: shown.Time - max(shown.CompletionAge, shown.NotifyAge),
	}}
}

// worksThroughBacklog recognises completions being taken a few at a time, with none added.
func worksThroughBacklog(look model.CQState) bool {
	return look.WasPolled() && look.Queued > 0 && (look.Sampled || look.CompletionAge > look.PreviousAge)
}

// timeQueued is from the last completion before one look at a CQ until the CQ was polled or an event came.
func timeQueued(w *evidence.Wait, look model.CQState, laterLooks []model.CQState) model.Span {
	lay := w.Span
	if look.CompletionAge != 0 {
		lay.Start = look.Time - look.CompletionAge
	}
	for _, later := range laterLooks {
		if later.Queued > 0 && later.Undelivered == 0 && !later.WasPolled() {
			continue
		}
		switch {
		case later.Undelivered != 0 && !later.WasPolled():
			lay.End = later.Time - later.CompletionAge
		case later.PreviousAge != 0:
			// All that is known is that it lay there at the look before.
			lay.End = later.Time - later.PreviousAge
		default:
			lay.End = look.Time
		}
		break
	}
	if loss := w.Stall.Sight(model.CQContents).Loss; loss != nil {
		// Word that the CQ was emptied may be among what was lost.
		lay.End = min(lay.End, max(look.Time, loss.Start))
	}
	if d := w.Delivery; d != nil && d.From.ID() == look.CQ {
		lay.End = min(lay.End, d.Time-d.OriginAge)
	}
	if look.NotifyAge != 0 && look.Time-look.NotifyAge >= w.Start {
		lay.End = min(lay.End, look.Time-look.NotifyAge)
	}
	return lay
}

// The mistakes that leave a thread asleep.
var (
	solicitedOnly = fact.NewPhrase("solicited-only", "The CQ was armed for solicited completions only, and this one was not solicited.")
	notDrained    = fact.NewPhrase("not-drained", "Its event had been delivered and read, and the CQ was not then polled until empty.")
	armedLate     = fact.NewPhrase("armed-late", "The CQ was armed after that completion had arrived, and was not then polled until empty.")
	notRearmed    = fact.NewPhrase("not-rearmed", "The CQ was not armed again after its last event.")
	armingInDoubt = fact.NewPhrase("arming-in-doubt", "The CQ had raised no event for it, so it was most likely not armed.")
	notArmed      = fact.NewPhrase("not-armed", "The CQ was not armed.")
)

// SleptPast is completions that lay in a sleeper's CQ.
type SleptPast struct {
	Mistake  fact.Phrase   `json:"mistake"`
	Duration time.Duration `json:"duration_ns"`
	Queued   int64         `json:"queued"`
	// Armed is no, solicited, next or unknown.
	Armed string `json:"armed"`

	look model.CQState
}

func sleptPast(w *evidence.Wait, look model.CQState, share time.Duration) Facts {
	f := SleptPast{notArmed, share, look.Queued, look.Armed.String(), look}
	switch {
	case look.Armed == event.ArmedSolicited:
		f.Mistake = solicitedOnly
	case look.Announced():
		f.Mistake = notDrained
	case look.Armed == event.ArmedNext:
		f.Mistake = armedLate
	case look.Armed == event.ArmedUnknown:
		f.Mistake = armingInDoubt
	case look.NotifyAge != 0:
		f.Mistake = notRearmed
	}
	facts, completed := Facts{f}, look.Time-look.CompletionAge
	for _, cq := range w.CQs {
		if cq.ID() == look.CQ && !look.Sampled && cq.LastArm > completed && cq.LastArm < w.Start {
			facts = append(facts, ArmedAfter{time.Duration(cq.LastArm - completed), cq.LastArm})
		}
	}
	return facts
}

func (f SleptPast) Tell(t *fact.Text) {
	s := t.Stall
	t.Say("%s slept in %s for %s while a completion lay in its CQ. %s", t.Waiter(), s.Call, units.Duration(f.Duration), f.Mistake)
	t.Advice = wakeupAdvice
	switch f.Mistake {
	case solicitedOnly:
		t.Advice = solicitedAdvice
	case notRearmed:
		t.Show("Its last event was %s before the wait began, and each arming gives one event only.",
			units.Duration(time.Duration(s.Start-(f.look.Time-f.look.NotifyAge))))
	}
	t.Show("With the thread asleep on its channel, the CQ held %s (armed: %s) and no event was on its way.", units.Count(f.Queued, "completion"), f.Armed)
	if completed := f.look.Time - f.look.CompletionAge; f.look.CompletionAge != 0 && completed < s.Start && !f.look.Sampled {
		t.At(s.Host, completed, "kernel", "the last completion is written")
	}
}

// ArmedAfter is how long after a completion its CQ was armed.
type ArmedAfter struct {
	By time.Duration `json:"by_ns"`

	time int64
}

func (f ArmedAfter) Tell(t *fact.Text) {
	t.Show("The arming call came %s after the completion.", units.Duration(f.By))
	t.At(t.Stall.Host, f.time, t.Thread(), "arms the CQ")
}

// QueuedByDesign is completions that lay in a CQ, and may not have been meant to wake this thread.
type QueuedByDesign struct {
	Intent evidence.Intent `json:"intent"`
	// Reader is the thread that took the CQ's last event, or 0.
	Reader int64 `json:"reader,omitempty"`
}

func (f QueuedByDesign) Tell(t *fact.Text) {
	switch f.Intent {
	case evidence.SendsLeftToGather:
		t.LeaveOpen("a missed wake-up: completions of this end's own sends lay in a CQ that was not armed for them")
	case evidence.OnlyPolled:
		t.LeaveOpen("a missed wake-up: another CQ on the channel held completions, and was never seen armed")
	case evidence.TakenByAnother:
		t.LeaveOpen("a missed wake-up: completions lay in the CQ, but thread %d had taken their event", f.Reader)
	}
}

var (
	otherChannel  = notExcluded("other-channel", "a fault on another of the process's channels, which the thread may have been waiting on too")
	partialWakeup = notExcluded("partial-missed-wakeup", "a missed wake-up in a part of the wait, when the CQ held completions")
	cqNotLookedAt = notExcluded("cq-not-looked-at", "a missed wake-up: the wait ended before its CQ was looked at")
)

func clearWakeup(w *evidence.Wait) Facts {
	if w.ByWorkload() {
		return nil
	}
	if _, taken := takenEvent(w); taken {
		return Facts{meantForSleeper}
	}
	for _, look := range w.CQStates {
		if intent := w.WhyQueued(look); intent != "" {
			return Facts{QueuedByDesign{intent, look.Reader}}
		}
	}
	switch sight := w.Stall.Sight(model.CQContents); {
	case w.Unchecked > 0:
		return Facts{otherChannel}
	case slices.ContainsFunc(w.CQStates, func(look model.CQState) bool { return look.Queued > 0 && look.Undelivered == 0 }):
		return Facts{partialWakeup}
	case w.SawCQs() || sight.Interrupted():
		return Facts{ruledOut(MissedWakeup, fact.Phrase{}, model.CQContents)}
	case sight.Level == model.Exact && (w.Host.ProbesTransport(w.Device()) || w.Stall.Sight(model.Calls).Level == model.Unseen):
		return Facts{cqNotLookedAt}
	}
	return clearArming(w)
}
