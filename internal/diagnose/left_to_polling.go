package diagnose

import (
	"fmt"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/event"
	"github.com/rdmatrace/rdmatrace/internal/stall"
)

// This file has the look-alikes of a missed wake-up: completions that lie in a CQ by design.

func wasPolled(state stall.CQState) bool { return state.Polled != 0 }

// worksThroughBacklog recognises completions being taken a few at a time, with none added.
func worksThroughBacklog(state stall.CQState) bool {
	return wasPolled(state) && state.Queued > 0 && state.CompletionAge > state.PreviousAge
}

// excuse says why the completions that a look found may not be meant to wake this thread, or gives "".
func (w *wait) excuse(state stall.CQState) string {
	armedElsewhere := func(sameChannel bool) bool {
		return state.Armed == event.NotArmed && slices.ContainsFunc(w.CQStates, func(other stall.CQState) bool {
			return other.CQ != state.CQ && other.Armed != event.NotArmed && (!sameChannel || w.channelOf(other.CQ) == w.channelOf(state.CQ))
		})
	}
	switch {
	case state.Queued == 0:
	case state.OnlySends && (state.Armed == event.ArmedSolicited || armedElsewhere(false)):
		return "completions of this end's own sends lay in a CQ that was not armed for them"
	case state.NotifyAge == 0 && armedElsewhere(true):
		return "another CQ on the channel held completions, and was never seen armed"
	case w.anotherTookEvent(state):
		return fmt.Sprintf("completions lay in the CQ, but thread %d had taken their event", state.Reader)
	}
	return ""
}

func (w *wait) anotherTookEvent(state stall.CQState) bool {
	return wasAnnounced(state) && state.Reader != 0 && state.Reader != w.TID
}

func wasAnnounced(state stall.CQState) bool {
	return state.NotifyAge != 0 && state.NotifyAge <= state.CompletionAge
}

func (w *wait) channelOf(cq int64) int64 {
	if i := slices.IndexFunc(w.CQs, func(awaited stall.AwaitedCQ) bool { return awaited.CQ.CQ.CQ == cq }); i >= 0 {
		return w.CQs[i].Channel
	}
	return 0
}

// explainPolled takes a sleep beside a CQ that gets its work done by polling. No peer was late, and nothing is at fault.
func (w *wait) explainPolled(f *Finding) bool {
	i := slices.IndexFunc(w.CQStates, func(state stall.CQState) bool {
		return (wasPolled(state) || w.anotherTookEvent(state)) && !w.takesOnlySends(state.CQ)
	})
	if i < 0 || w.loss() != nil {
		return false
	}
	if state := w.CQStates[i]; wasPolled(state) {
		f.addEvidence("Completions were taken from the CQ while the thread waited.")
	} else {
		f.addEvidence("The CQ's last event went to thread %d.", state.Reader)
	}
	f.Cause, f.Confidence, f.idle = PeerLate, Likely, true
	f.Summary = fmt.Sprintf("%s (pid %d) slept in %s while its CQ was left to polling, by another thread or between timeouts.",
		w.thread(), w.PID, w.call())
	f.Advice = "A program that arms its CQ only when idle looks like this, and it is no fault. " +
		"If requests were served late, look at the thread that polls."
	return true
}

// takesOnlySends reports whether no QP's receives complete into a CQ.
func (w *wait) takesOnlySends(id int64) bool {
	return slices.ContainsFunc(w.CQs, func(cq stall.AwaitedCQ) bool { return cq.CQ.CQ.CQ == id && !cq.TakesReceives() })
}
