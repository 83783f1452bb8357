package rules

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
)

// judgeStolenEvent takes a hang whose event came, and went to another thread. The workers of a pool take each other's
// events all the time, but they come back to the channel, have read from it before, and do not leave completions behind.
func judgeStolenEvent(w *evidence.Wait) []Claim {
	for _, look := range w.ChannelLooks {
		rest := model.Span{Start: max(w.Start, look.Time-look.ReadAge), End: w.End}
		if look.Reader == 0 || !w.Ongoing && !w.Abandoned() || rest.Duration() < w.Host.Threshold || w.CameBack(look) {
			continue
		}
		polledOn := slices.ContainsFunc(w.CQStates, func(state model.CQState) bool { return state.WasPolled() && state.Time > rest.Middle() })
		held, _ := w.Held(look.CQ)
		// Word of a later event, or of the other thread's next wait, may be among what was lost.
		if polledOn || !held && look.ReaderEvents > 1 || w.Stall.Sight(model.Sleeps).Interrupted() {
			continue
		}
		claim := Claim{Share: rest.Duration(), Decisive: true, Direct: held, Culprit: w.Host, Since: look.Time - look.NotifyAge}
		if claim.add(eventTaken(look), SleptOn{held}); !held {
			claim.add(meantForTaker)
		}
		return []Claim{claim}
	}
	return nil
}

var (
	meantForTaker   = notExcluded("meant-for-taker", "that either thread may serve the channel, and this one was only idle")
	meantForSleeper = notExcluded("meant-for-sleeper", "a missed wake-up, if the event was meant for this thread alone")
)

// EventTaken is the thread that read the event which a sleeper was waiting for.
type EventTaken struct {
	TID  int64  `json:"tid"`
	Comm string `json:"comm"`

	time int64
}

func eventTaken(look model.ChannelLook) EventTaken {
	return EventTaken{look.Reader, look.ReaderComm, look.Time - look.ReadAge}
}

func (f EventTaken) Tell(t *fact.Text) {
	taker := fmt.Sprintf("%s (tid %d)", cmp.Or(f.Comm, "another thread"), f.TID)
	t.Say("An event came while %s slept in %s, and %s took it.", t.Waiter(), t.Stall.Call, taker)
	t.Show("The channel's last read was that thread's.")
	t.At(t.Stall.Host, f.time, cmp.Or(f.Comm, "another thread"), "reads the event")
	t.Advice = "The workers of a pool look like this, and it is no fault. Otherwise give each thread a channel and a CQ of its own."
}

// SleptOn is a sleeper that nobody told of its event.
type SleptOn struct {
	// CQHeld is true if the completions were left in the CQ.
	CQHeld bool `json:"cq_held"`
}

func (f SleptOn) Tell(t *fact.Text) {
	t.Say("That thread did not come back to the channel, and this one slept on.")
	if f.CQHeld {
		t.Show("The completions were left in the CQ.")
	}
	t.Advice = "Each event wakes one reader only. Give each thread a channel and a CQ of its own, or let one thread read and wake the others."
}

// takenEvent finds the event of a wait with none of its own that another thread took.
func takenEvent(w *evidence.Wait) (EventTaken, bool) {
	for _, look := range w.ChannelLooks {
		if look.Reader != 0 && (w.Ongoing || w.Abandoned()) {
			return eventTaken(look), true
		}
	}
	return EventTaken{}, false
}
