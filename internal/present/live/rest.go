package live

import (
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// This file spares a job of many QPs the analyses that could find nothing, and most of the cost of the others.

// stirs reports whether an event calls for another analysis. A harmless one may still bear on earlier trouble.
func (w *Watcher) stirs(e *trace.Event) bool {
	if changesPairs(e.Kind) {
		w.job = nil
	}
	if e.Kind == event.KindSample || e.Kind == event.KindLinkReading || w.isTimerNoise(e) {
		return false
	}
	if !harmless(e) {
		w.troubledUntil = w.latest + memory
	}
	return w.hanging || w.latest < w.troubledUntil
}

// isTimerNoise recognises the steps that Soft-RoCE's timer makes on any busy QP. A watch goes by them only in a stop.
func (w *Watcher) isTimerNoise(e *trace.Event) bool {
	if e.Kind != event.KindCounter || !w.meta.HasSpells() {
		return false
	}
	device := w.meta.Host.Device(event.As[event.Counter](e).Device)
	if device == nil {
		return false
	}
	of := driver.Named(device.Driver)
	return of.FreeRunningACKTimer && (of.Counters[e.Text] == driver.ACKTimeout || of.Counters[e.Text] == driver.Duplicate)
}

// harmless is true of events which, however many come, make no finding by themselves.
func harmless(e *trace.Event) bool {
	switch e.Kind {
	case event.KindAbsence, event.KindProcess, event.KindThread, event.KindStack, event.KindCQ, event.KindQP, event.KindReceiveQueue,
		event.KindKernelQP, event.KindServes:
		return true
	case event.KindNote:
		return event.As[event.Note](e).Topic == event.TopicQueuesTookTurns
	case event.KindQPAttr:
		return event.As[event.QPAttr](e).State != event.StateError
	case event.KindSendQueue:
		sends := event.As[event.SendQueue](e)
		return !model.HasWork(sends) && sends.Full == 0
	case event.KindCompletionQueue:
		return event.As[event.CompletionQueue](e).Unpolled <= 0
	case event.KindActivity:
		activity := event.As[event.Activity](e)
		return activity.Doing == event.Asleep && activity.OnRDMA == 0
	}
	return false
}

func changesPairs(kind trace.Kind) bool {
	return kind == event.KindQP || kind == event.KindQPAttr || kind == event.KindQPDestroy || kind == event.KindDeviceAdded
}

// paired pairs the QPs only if they have changed, since that is half of an analysis. A Summarizer always gives the same Summary.
func (w *Watcher) paired(summary *model.Summary) *merge.Job {
	if w.job == nil {
		w.job = merge.Of(summary)
	}
	return w.job
}
