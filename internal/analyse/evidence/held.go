package evidence

import (
	"cmp"
	"maps"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file finds the threads that were kept from running outside any verb, while their queues waited.

// Held is a thread that was stopped, throttled or kept off its CPU.
type Held struct {
	*model.State[model.Activity]
	// Entries lay in one of its CQs meanwhile, and Dependent waited for it. With neither, its traffic stopped and began again with it.
	Entries   *model.State[model.Entries]
	Dependent *Dependent

	cqs []Place
}

type heldThread struct {
	*model.Thread
	hold *model.State[model.Activity]
}

func (j *Job) gatherHeld() {
	for _, host := range j.Hosts {
		qpsOf, waitsOf := map[int64][]*model.QP{}, map[int64][]*model.Wait{}
		for _, qp := range host.QPs {
			if !qp.Datagram() {
				qpsOf[qp.PID] = append(qpsOf[qp.PID], qp)
			}
		}
		for _, w := range host.Waits {
			waitsOf[w.PID] = append(waitsOf[w.PID], w)
		}
		for _, pid := range slices.Sorted(maps.Keys(qpsOf)) {
			var last *Stall
			for _, held := range holdsOf(host, host.Processes[pid]) {
				// A stopped process has all its threads stopped, and is one stall.
				if last == nil || 2*last.Overlap(held.hold.Span) < held.hold.Duration() {
					last = cmp.Or(j.addHeld(host, held, qpsOf[pid], waitsOf[pid]), last)
				}
			}
		}
	}
}

// holdsOf lists the long holds of the threads that drive a process's queues, in time order.
func holdsOf(host *merge.Host, process *model.Process) (holds []heldThread) {
	if process == nil {
		return nil
	}
	anyDrives := slices.ContainsFunc(process.Threads, drives)
	for _, thread := range process.Threads {
		for _, state := range thread.Activities {
			if state.Is.Held() && state.Duration() >= host.Threshold && (drives(thread) || !anyDrives && thread.TID == process.PID) {
				holds = append(holds, heldThread{thread, state})
			}
		}
	}
	slices.SortStableFunc(holds, func(x, y heldThread) int { return cmp.Compare(x.hold.Start, y.hold.Start) })
	return holds
}

// addHeld gives nil if nothing waited for the thread, or if the probes tell of the same delay.
func (j *Job) addHeld(host *merge.Host, thread heldThread, qps []*model.QP, waits []*model.Wait) *Stall {
	hold := thread.hold
	if slices.ContainsFunc(waits, func(w *model.Wait) bool { return toldByProbes(w, thread) }) {
		return nil
	}
	held := &Held{State: hold}
	qp := j.keptWaiting(host, thread, filter(qps, func(qp *model.QP) bool { return qp.AliveDuring(hold.Span) }), held)
	if qp == nil {
		return nil
	}
	// The workload's own wait for a completion is the stall, and this is its cause.
	for _, w := range j.WaitsOn(merge.End{Host: host, QP: qp}, hold.Span) {
		if w.ByWorkload() && w.TID == thread.TID && 2*w.Overlap(hold.Span) >= max(w.Duration(), hold.Duration()) {
			w.Stall.Held = held
			return w.Stall
		}
	}
	s := j.queueStall(merge.End{Host: host, QP: qp}, hold.Likeliest())
	s.Kind, s.TID, s.Comm, s.Stack = model.OfThread, thread.TID, cmp.Or(thread.Comm, qp.Comm), hold.Is.Stack
	// A thread has to run again to exit of its own accord, however soon after.
	s.Held, s.Ongoing = held, hold.Open || neverEnded(host, qp.PID, hold) && host.Processes[qp.PID].Signal != 0
	j.Stalls = append(j.Stalls, s)
	j.noteAway(s)
	return s
}

// toldByProbes is true of a wait in the kernel that the thread was in, or that the same hold delayed.
func toldByProbes(w *model.Wait, thread heldThread) bool {
	span := thread.hold.Span
	if w.ByWorkload() || 2*w.Overlap(span) < span.Duration() {
		return false
	}
	return w.TID == thread.TID || w.Delivery != nil && w.Delivery.Time < span.Middle()
}

// keptWaiting finds a QP that a hold kept waiting, or nil, and puts the evidence of that into held.
func (j *Job) keptWaiting(host *merge.Host, thread heldThread, qps []*model.QP, held *Held) (kept *model.QP) {
	span := held.Span
	before := thread.Activities.At(span.Start - 1)
	// A poller that had nothing to do before, and has nothing afterwards, kept nobody waiting.
	idled := before != nil && before.Is.Waits()
	var paced *model.QP
	for _, qp := range qps {
		stopped, resumed := pacedBy(host, qp, held.Outer())
		if stopped && (resumed || held.Open) {
			paced = qp
		}
		if held.Entries == nil {
			if held.Entries = entriesAwaiting(qp, span, stopped || idled); held.Entries != nil {
				kept = qp
			}
		}
		if held.Dependent == nil && (!idled || resumed) {
			if held.Dependent = j.dependentOn(merge.End{Host: host, QP: qp}, span); held.Dependent != nil {
				kept = cmp.Or(kept, qp)
			}
		}
		held.cqs = append(held.cqs, PlacesOf(merge.End{Host: host, QP: qp})...)
	}
	return cmp.Or(kept, paced)
}

// entriesAwaiting finds a QP's completions that lay for half of a span. Those of sends count only if the thread was after them.
func entriesAwaiting(qp *model.QP, span model.Span, sendsToo bool) *model.State[model.Entries] {
	awaiting := func(entries *model.Entries) bool {
		return entries.QPN == qp.QPN && (holdsMessages(entries) || sendsToo && model.HoldsEntries(entries))
	}
	for _, cq := range []*model.CQ{qp.Recv, qp.Send} {
		if cq != nil && 2*cq.Entries.TimeIn(span, awaiting) >= span.Duration() {
			return cq.Entries.Chief(span, awaiting)
		}
	}
	return nil
}

// pacedBy reports whether a QP's traffic stopped as a span began, and whether it began again as the span ended.
func pacedBy(host *merge.Host, qp *model.QP, span model.Span) (stopped, resumed bool) {
	near := func(time, edge int64) bool {
		return time != 0 && model.Instant(edge).Widen(readingSlack(host)).Contains(time)
	}
	if sends := qp.Sends.Chief(span, func(q *event.SendQueue) bool { return q.Motion == event.Still }); sends != nil {
		stopped, resumed = sends.Before != 0 && near(sends.Since, span.Start), near(sends.After, span.End)
	}
	if receives := qp.Receives.Chief(span, func(q *event.ReceiveQueue) bool { return q.Motion == event.Still }); receives != nil {
		stopped, resumed = stopped || receives.Before != 0 && near(receives.Since, span.Start), resumed || near(receives.After, span.End)
	}
	return stopped, resumed
}

// noteAway files a stall in which a process's thread could not attend to its queues.
func (j *Job) noteAway(s *Stall) {
	key := processPlace{s.Host, s.PID}
	j.awayAt[key] = append(j.awayAt[key], s)
}

// ThrottledCgroup names the cgroup whose quota a sample found the stall's process waiting for, or is empty.
func (s *Stall) ThrottledCgroup() string {
	if hold := mostly(s.Host, s.PID, s.Span, func(a *model.Activity) bool { return a.Doing == event.Throttled }); hold != nil {
		return hold.Is.Detail
	}
	return ""
}
