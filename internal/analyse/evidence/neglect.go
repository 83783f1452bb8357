package evidence

import (
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file finds the queues that stood still for want of their own program: uncollected messages, and full send queues.

// Neglect is messages that lay in a CQ, with no thread asleep on its channel.
type Neglect struct {
	CQ      *model.CQ
	Entries *model.State[model.Entries]
	// Dependent is the sender of the oldest, which was waiting meanwhile. It is nil if that end was not traced.
	Dependent *Dependent
	// MayBeAwaited is true if a thread slept on some channel, where a watch's probes were not there to say which. It has no Dependent.
	MayBeAwaited bool
}

// Full is a send queue that could take no request, although the adapter had nothing left to do.
type Full struct {
	Sends *model.State[event.SendQueue]
	// Dependent is nil if the queue can never drain, since that needs no witness.
	Dependent *Dependent
}

// Dependent is a peer that was waiting. Exactly one of Wait, Stuck and Busy says how.
type Dependent struct {
	Peer  merge.End
	Wait  *Wait
	Stuck *Stuck
	Busy  *model.State[model.Activity]
}

// dependentOn finds the peer of a QP, if it waited for at least half of a span.
func (j *Job) dependentOn(end merge.End, span model.Span) *Dependent {
	peer, traced := j.Peer(end.QP)
	if !traced {
		return nil
	}
	span = OnClockOf(peer.Host, end.Host, span)
	for _, w := range j.WaitsOn(peer, span) {
		if _, polled := w.LeftToPolling(); !polled && 2*w.Overlap(span) >= span.Duration() {
			return &Dependent{Peer: peer, Wait: w}
		}
	}
	if stuck := j.StuckDuring(peer.QP, span); stuck != nil {
		return &Dependent{Peer: peer, Stuck: stuck}
	}
	if busy := mostly(peer.Host, peer.QP.PID, span, busyWaits); busy != nil {
		return &Dependent{Peer: peer, Busy: busy}
	}
	return nil
}

// mostly finds the chief state of a thread of a process that was at something for at least half of a span, or nil.
// Looks at a thread grow rare as its state lasts, so a state has its likeliest length here, as it has in a finding.
func mostly(host *merge.Host, pid int64, span model.Span, test func(*model.Activity) bool) *model.State[model.Activity] {
	if process := host.Processes[pid]; process != nil {
		for _, thread := range process.Threads {
			var total time.Duration
			for _, state := range thread.Activities.During(span) {
				if test(&state.Is) {
					total += span.Overlap(state.Likeliest())
				}
			}
			if 2*total >= span.Duration() {
				return thread.Activities.Chief(span, test)
			}
		}
	}
	return nil
}

func holdsMessages(entries *model.Entries) bool {
	return model.HoldsEntries(entries) && entries.Receives > 0
}

func (j *Job) gatherNeglect() {
	for _, host := range j.Hosts {
		seen := map[*model.CQ]bool{}
		for _, qp := range host.QPs {
			if qp.OfKernel() {
				continue
			}
			if cq := qp.Recv; cq != nil && !seen[cq] {
				seen[cq] = true
				for _, entries := range cq.Entries.Runs(holdsMessages) {
					j.addNeglect(host, cq, entries)
				}
			}
			for _, sends := range qp.Sends.Runs(isFull) {
				j.addFull(merge.End{Host: host, QP: qp}, sends)
			}
		}
	}
}

func (j *Job) addNeglect(host *merge.Host, cq *model.CQ, entries *model.State[model.Entries]) {
	i := slices.IndexFunc(cq.QPs, func(qp *model.QP) bool { return qp.QPN == entries.Is.QPN && qp.AliveDuring(entries.Span) })
	// A datagram's sender is not known, and libraries leave their keep-alives lying.
	if i < 0 || tooShort(host, entries.Span) || cq.QPs[i].Datagram() || failedBy(cq.QPs[i], entries.Middle()) {
		return
	}
	end := merge.End{Host: host, QP: cq.QPs[i]}
	polls := func(a *model.Activity) bool { return a.Polled == cq && a.Doing == event.Polling }
	if j.occupied(host, cq, entries.Span) || mostly(host, cq.PID, entries.Span, polls) != nil {
		return
	}
	// Between a watch's spells, a sleep on the channel that timeouts keep breaking is not seen as a wait.
	onChannel := func(a *model.Activity) bool { return a.SleepsOnChannel() && a.Drives != 0 }
	if cq.Channel != 0 && SightOf(end, model.Sleeps, entries.Span).Gap == model.GapDetailOff && mostly(host, cq.PID, entries.Span, onChannel) != nil {
		s := j.programStall(end, entries.Likeliest())
		s.Neglect, s.Ongoing = &Neglect{CQ: cq, Entries: entries, MayBeAwaited: true}, neverEnded(host, cq.PID, entries)
		return
	}
	if !entries.Open && rearranges(end, entries.Outer().Widen(readingSlack(host))) {
		return
	}
	neglect := &Neglect{CQ: cq, Entries: entries, Dependent: j.dependentOn(end, entries.Span)}
	// The ranks of a job leave messages lying whenever they compute.
	if _, traced := j.Peer(end.QP); neglect.Dependent == nil && (traced || host.Processes[cq.PID].Rank != nil || entries.After == 0 && !entries.Open) {
		return
	}
	s := j.programStall(end, entries.Likeliest())
	s.Neglect, s.Ongoing = neglect, neverEnded(host, cq.PID, entries)
}

// rearranges reports whether a QP's process made or destroyed one on another CQ during a span. Programs keep in step over one
// connection while they set up or close the rest, and then each end waits for the other in turn.
func rearranges(end merge.End, span model.Span) bool {
	return slices.ContainsFunc(end.Host.QPs, func(qp *model.QP) bool {
		return qp.PID == end.QP.PID && qp.Recv != end.QP.Recv && (span.Contains(birth(qp)) || span.Contains(death(qp)))
	})
}

func failedBy(qp *model.QP, time int64) bool {
	state, _ := qp.StateAt(time)
	return state == event.StateError || qp.Failure != nil && qp.Failure.Time <= time
}

// occupied reports whether another stall says why a CQ's thread did not collect: it slept on the channel, was in a
// control verb, or could not run.
func (j *Job) occupied(host *merge.Host, cq *model.CQ, span model.Span) bool {
	var spans []model.Span
	for _, w := range j.waitsAt[cq].during(span) {
		spans = append(spans, w.Span)
	}
	for _, s := range j.awayAt[processPlace{host, cq.PID}] {
		spans = append(spans, s.Span)
	}
	return 2*span.CoveredBy(spans) >= span.Duration()
}

// programStall adds a stall of a queue, and gives it to the thread that drives the queue if that was sampled.
func (j *Job) programStall(end merge.End, span model.Span) *Stall {
	s := j.queueStall(end, span)
	if s.Driver = mostly(end.Host, end.QP.PID, span, func(a *model.Activity) bool { return a.Drives != 0 && a.Doing != event.Unsampled }); s.Driver != nil {
		s.TID, s.Stack = s.Driver.Is.TID, s.Driver.Is.Stack
	}
	j.Stalls = append(j.Stalls, s)
	return s
}

func isFull(sends *event.SendQueue) bool {
	return sends.Motion == event.Still && sends.Full != 0 && !model.HasWork(sends)
}

func (j *Job) addFull(end merge.End, sends *model.State[event.SendQueue]) {
	qp := end.QP
	if tooShort(end.Host, sends.Span) || qp.Send == nil || failedBy(qp, sends.Middle()) {
		return
	}
	full := &Full{Sends: sends}
	entries := qp.Send.Entries.At(sends.Middle())
	if neverDrains := sends.After == 0 && sends.Is.Signalled == 0 && sends.Is.Outstanding > 0 && entries != nil && !model.HoldsEntries(&entries.Is); !neverDrains {
		// Its completions wait to be collected, which a program may put off until it has more to send.
		if full.Dependent = j.dependentOn(end, sends.Span); full.Dependent == nil || j.occupied(end.Host, qp.Send, sends.Span) {
			return
		}
	}
	s := j.programStall(end, sends.Likeliest())
	s.Full, s.Ongoing = full, neverEnded(end.Host, qp.PID, sends)
}

// readingSlack allows for two things that happen together being noticed by different readings.
func readingSlack(host *merge.Host) time.Duration { return 2 * time.Duration(host.Meta.QueuePeriod) }

// tooShort is true of a stop that ended before the threads could be sampled. A lost CPU would explain it as well as the program.
func tooShort(host *merge.Host, span model.Span) bool {
	return span.Duration() < max(host.Threshold, readingSlack(host))
}
