package evidence

import (
	"cmp"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file turns the readings of a sleeper's CQs into looks, where no probe can look into them.

// movingPeriods is how many readings must find a CQ moving during a wait, to show that it was polled meanwhile.
const movingPeriods = 3

// gatherLooks gives the wait the probes' looks, and those of the readings. It notes whether the readings cover every CQ.
func (w *Wait) gatherLooks() {
	w.CQStates = w.Wait.CQStates
	if !w.Verb.OnChannel() || len(w.CQs) == 0 || w.Host.ProbesTransport(w.Device()) {
		w.sawCQs = len(w.CQStates) > 0
		return
	}
	// On such a device the probes see only an event that is on its way.
	w.CQStates, w.sawCQs = filter(w.CQStates, func(look model.CQState) bool { return look.Queued == 0 }), true
	for _, cq := range w.CQs {
		lay := cq.Entries.TimeIn(w.Span, model.HoldsEntries)
		w.sawCQs = w.sawCQs && 2*cq.Entries.TimeIn(w.Span, isKnown) >= w.Duration() && (2*lay < w.Duration() || int64(lay) >= w.Host.Meta.QueuePeriod)
		if !slices.ContainsFunc(w.CQStates, func(look model.CQState) bool { return look.CQ == cq.ID() && look.Undelivered != 0 }) {
			w.CQStates = append(w.CQStates, w.sampledLooks(cq.CQ)...)
		}
	}
	slices.SortStableFunc(w.CQStates, func(x, y model.CQState) int { return cmp.Compare(x.Time, y.Time) })
}

func isKnown(entries *model.Entries) bool {
	return entries.Motion == event.Still && entries.Unpolled >= 0
}

func (w *Wait) sampledLooks(cq *model.CQ) (looks []model.CQState) {
	sendCQ := !slices.ContainsFunc(cq.QPs, func(qp *model.QP) bool { return qp.Recv == cq })
	var previous *model.State[model.Entries]
	for _, state := range cq.Entries.During(w.Span) {
		look := model.CQState{Time: max(state.Start, w.Start, state.Is.LastEvent) + 1, Channel: cq.Channel, Reader: state.Is.Reader, SendCQ: sendCQ, Sampled: true}
		look.CQ, look.TID = cq.ID(), w.TID
		emptied := previous != nil && previous.Since != state.Since && previous.Is.Unpolled > 0
		switch {
		// Readings cannot say whether entries that lay so briefly came before the sleep, or just before its event.
		case look.Time >= w.End, state.Is.Unpolled > 0 && int64(w.Overlap(model.Span{Start: state.Since, End: state.End})) < w.Host.Meta.QueuePeriod:
			continue
		case isKnown(&state.Is):
			w.describeLook(&look, state)
			emptied = emptied || previous != nil && previous.Since != state.Since && look.Queued == 0
		case state.Is.Motion == event.Moving && int64(w.Overlap(state.Span)) >= movingPeriods*w.Host.Meta.QueuePeriod:
			emptied = true
		case !emptied:
			continue
		}
		if previous != nil {
			look.PreviousAge = max(look.Time-previous.End, 1)
		}
		if emptied {
			look.Polled = 1
		}
		if looks, previous = append(looks, look), state; !isKnown(&state.Is) {
			previous = nil
		}
	}
	return looks
}

func (w *Wait) describeLook(look *model.CQState, state *model.State[model.Entries]) {
	entries := &state.Is
	look.Queued, look.Armed, look.OnlySends = entries.Unpolled, entries.Armed, entries.Receives == 0
	if entries.LastEvent != 0 {
		look.NotifyAge = look.Time - entries.LastEvent
	}
	if entries.Unpolled == 0 {
		return
	}
	written := state.Start
	if entries.LastEvent > state.Before && entries.Reader != w.TID {
		// The event that another thread took may have been for this very entry.
		written = min(written, entries.LastEvent)
	}
	look.CompletionAge = look.Time - written
	armed := entries.Armed == event.ArmedNext || entries.Armed == event.ArmedSolicited && entries.Solicited > 0 ||
		entries.Armed == event.ArmedUnknown && w.Delivery != nil && w.Delivery.From.ID() == entries.CQ && (state.After == 0 || state.After >= w.Delivery.Time)
	if armed && w.Host.DriverOf(w.Device()).ArmingRaisesEvent {
		look.Undelivered = 1
	}
}
