package evidence

import (
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file reads the looks that the recorder took at a sleeper's CQs.

// Intent is why completions may lie in a CQ by design. Scripts depend on these names.
type Intent string

// The intents.
const (
	// SendsLeftToGather are completions of the thread's own sends, while it is armed for something else.
	SendsLeftToGather Intent = "sends-left-to-gather"
	// OnlyPolled is a CQ that was never seen armed, on a channel that has an armed one.
	OnlyPolled Intent = "only-polled"
	// TakenByAnother are completions whose event went to another thread.
	TakenByAnother Intent = "taken-by-another"
)

// WhyQueued says why the completions that a look found may not be meant to wake this thread. It is empty if they are.
func (w *Wait) WhyQueued(look model.CQState) Intent {
	armedElsewhere := func(sameChannel bool) bool {
		return (look.Armed == event.NotArmed || look.Armed == event.ArmedUnknown) && slices.ContainsFunc(w.CQStates, func(other model.CQState) bool {
			return other.CQ != look.CQ && other.Armed != event.NotArmed && (!sameChannel || other.Channel == look.Channel)
		})
	}
	switch {
	case look.Queued == 0:
	case look.OnlySends && (look.Armed == event.ArmedSolicited || armedElsewhere(false)):
		return SendsLeftToGather
	case look.NotifyAge == 0 && armedElsewhere(true):
		return OnlyPolled
	case w.anotherTookEvent(look):
		return TakenByAnother
	}
	return ""
}

func (w *Wait) anotherTookEvent(look model.CQState) bool {
	return look.Queued > 0 && look.Announced() && look.Reader != 0 && look.Reader != w.TID
}

// couldWake is false for a CQ that shares the channel, and whose completions had no part in ending the wait.
func (w *Wait) couldWake(cq *model.CQ) bool {
	if w.Delivery != nil {
		return w.Delivery.From == cq
	}
	var armed, otherArmed, seen bool
	for _, look := range w.CQStates {
		own, isArmed := look.CQ == cq.ID(), look.Armed != event.NotArmed
		seen, armed, otherArmed = seen || own, armed || own && isArmed, otherArmed || !own && isArmed
	}
	return !seen || armed || !otherArmed
}

// LeftToPolling finds the look that shows a thread asleep beside a CQ whose work gets done by polling.
func (w *Wait) LeftToPolling() (model.CQState, bool) {
	// A wait that outlasted the polling, and that a late completion ended, is judged as any other.
	endedLate := w.Completion != nil && w.Completion.Time >= w.Middle()
	for _, look := range w.CQStates {
		polled := look.WasPolled() && (!endedLate || w.pollsLate(look))
		if !look.SendCQ && (polled || w.anotherTookEvent(look)) {
			return look, true
		}
	}
	return model.CQState{}, false
}

// pollsLate reports whether the polling that a look found went on into the second half of the wait.
func (w *Wait) pollsLate(look model.CQState) bool {
	return !slices.ContainsFunc(w.CQStates, func(later model.CQState) bool {
		return later.CQ == look.CQ && later.Time > look.Time && later.Time < w.Middle() && !later.WasPolled()
	})
}

// SawCQs reports whether the recorder could look into the wait's CQs, and did.
func (w *Wait) SawCQs() bool {
	return w.sawCQs && w.Stall.Sight(model.CQContents).Level == model.Exact
}
