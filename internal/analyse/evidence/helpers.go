package evidence

import (
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file tells the threads that drive a process's queues from a library's helpers, by what they do.

// drives reports whether a thread made one of its process's CQs, or polled without sleeping.
func drives(thread *model.Thread) bool { return thread.Activities.Last().Is.Drives != 0 }

// inEventLoop reports whether a thread sleeps on a set of descriptors, which may hold more than channels.
func (w *Wait) inEventLoop() bool { return w.Verb.OnChannel() && w.Verb != event.VerbGetCQEvent }

// withoutHelpers leaves out the sleeps of helpers. A helper runs an event loop on the side, while other threads
// get the work of its process's connections done by polling. Nothing waits for it, so its sleep is no stall.
func withoutHelpers(host *merge.Host, waits []*Wait) []*Wait {
	pollers := pollingProcesses(host)
	helpers, setsUp, connects := map[int64]bool{}, map[int64]bool{}, map[int64]bool{}
	for _, w := range waits {
		if !w.inEventLoop() || w.TID == w.PID || helpers[w.TID] {
			continue
		}
		if w.servesConnections() {
			connects[w.TID], helpers[w.TID] = true, w.onTheSide() && w.othersPoll()
		}
		setsUp[w.TID] = setsUp[w.TID] || slices.ContainsFunc(w.unreliable, (*model.QP).Datagram)
		// Libraries set their connections up by datagrams, and then add those connections' channels to the same loop.
		helpers[w.TID] = helpers[w.TID] || setsUp[w.TID] && (pollers[w.PID] || connects[w.TID])
	}
	return slices.DeleteFunc(waits, func(w *Wait) bool {
		return w.inEventLoop() && (helpers[w.TID] || pollers[w.PID] && !w.servesConnections())
	})
}

// pollingProcesses gives those with a connection that no thread slept for, or that is hidden.
func pollingProcesses(host *merge.Host) map[int64]bool {
	pollers := map[int64]bool{}
	for _, qp := range host.QPs {
		pollers[qp.PID] = pollers[qp.PID] || qp.Retries() && qp.Polled() && (qp.Send != nil || qp.Recv != nil)
	}
	for pid, process := range host.Processes {
		pollers[pid] = pollers[pid] || host.Hiding(pid) != nil || slices.ContainsFunc(process.Threads, everPolled)
	}
	return pollers
}

func everPolled(thread *model.Thread) bool {
	return drives(thread) && slices.ContainsFunc(thread.Activities, func(s *model.State[model.Activity]) bool { return s.Is.Waits() })
}

// onTheSide is an event loop of a thread that is neither the process's first, nor known to drive its queues.
func (w *Wait) onTheSide() bool {
	process := w.Host.Processes[w.PID]
	return w.inEventLoop() && w.TID != w.PID && process != nil &&
		!slices.ContainsFunc(process.Threads, func(t *model.Thread) bool { return t.TID == w.TID && drives(t) })
}

func (w *Wait) servesConnections() bool {
	return len(w.retryPorts) > 0 || slices.ContainsFunc(w.unreliable, func(qp *model.QP) bool { return !qp.Datagram() })
}

// othersPoll reports whether the receives on the wait's channels get collected without the thread.
func (w *Wait) othersPoll() bool {
	// Samples cannot place what they see within a short wait.
	if w.Duration() <= 2*samplingLag(w.Host) {
		return false
	}
	polled := func(look model.CQState) bool { return look.WasPolled() && !look.SendCQ }
	return slices.ContainsFunc(w.CQStates, polled) || slices.ContainsFunc(w.CQs, w.collectedMeanwhile) ||
		slices.ContainsFunc(w.Host.Processes[w.PID].Threads, w.wasPolledBy)
}

func (w *Wait) collectedMeanwhile(cq model.AwaitedCQ) bool {
	inner := w.Widen(-samplingLag(w.Host))
	return slices.ContainsFunc(cq.QPs, func(qp *model.QP) bool { return qp.Recv == cq.CQ && !qp.Datagram() }) &&
		slices.ContainsFunc(cq.Entries.During(inner), func(s *model.State[model.Entries]) bool { return s.Is.Motion == event.Moving })
}

func (w *Wait) wasPolledBy(thread *model.Thread) bool {
	return drives(thread) && slices.ContainsFunc(thread.Activities.During(w.Span), func(s *model.State[model.Activity]) bool {
		_, awaited := w.Awaited(s.Is.Polled)
		return awaited && s.Is.Doing != event.Asleep
	})
}
