package evidence

import (
	"cmp"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file makes a stall of each long wait of a thread that never sleeps.

// Poll is a thread that waited by polling a CQ, or by spinning on registered memory, while its process's queues were quiet.
type Poll struct {
	// Doing is what it was at for the longest. It is Running only in a rank that may have been at work too.
	Doing event.Doing
}

// samplingLag is how far apart two things that happen together may be dated by samples. A state needs readings that agree.
func samplingLag(host *merge.Host) time.Duration {
	return 3 * time.Duration(max(host.Meta.QueuePeriod, host.Meta.ThreadPeriod))
}

// Polls lists the waits of the threads that poll.
func (j *Job) Polls() []*Stall { return j.polls }

func (j *Job) findPolls() (stalls []*Stall) {
	for _, p := range j.parties().all {
		if len(p.links) == 0 && !p.hidden() {
			continue
		}
		for _, thread := range p.Threads {
			for _, run := range runsOf(thread.Activities, p.polls) {
				if s := j.pollStall(p, thread, run); s != nil {
					stalls = append(stalls, s)
				}
			}
		}
	}
	return stalls
}

// busyWaits is false of a helper that looks at a CQ from a timer.
func busyWaits(a *model.Activity) bool { return a.Waits() && (a.Drives != 0 || a.Naps == 0) }

// polls also takes a rank that polls now and then, or that runs where its queues are hidden. Either may be at work too.
func (p *Party) polls(a *model.Activity) bool {
	return busyWaits(a) || a.Doing == event.Running && a.Drives != 0 && p.team != nil && (a.CQ != 0 || p.hidden())
}

// runsOf cuts a history into the stretches of successive states that pass a test.
func runsOf(history model.History[model.Activity], test func(*model.Activity) bool) (runs []model.History[model.Activity]) {
	for first := 0; first < len(history); first++ {
		last := first
		for last < len(history) && test(&history[last].Is) {
			last++
		}
		if last > first {
			runs, first = append(runs, history[first:last]), last
		}
	}
	return runs
}

// spanOf puts a run's ends halfway between the samples on either side of them.
func (p *Party) spanOf(run model.History[model.Activity]) model.Span {
	first, last := run[0], run.Last()
	return model.Span{Start: max((first.Outer().Start+first.Start)/2, p.Host.Start), End: (last.End + last.Outer().End) / 2}
}

// unfinished reports whether a thread's state lasted as long as the recording, or as a process that never closed down.
func (p *Party) unfinished(state *model.State[model.Activity]) bool {
	return state.Open || state.After == 0 && (p.Signal != 0 || !p.closedDuring(model.Instant(state.End).Widen(samplingLag(p.Host))))
}

func anything(*model.Activity) bool { return true }

func (j *Job) pollStall(p *Party, thread *model.Thread, run model.History[model.Activity]) *Stall {
	span := p.spanOf(run)
	told := func(w *Wait) bool { return w.TID == thread.TID && 2*w.Overlap(span) >= span.Duration() }
	connected := slices.ContainsFunc(p.links, func(l *link) bool { return l.life.Contains(span.Middle()) })
	// Outside a job of ranks, a wait for the process's own work is the stall of that queue, and no second one.
	if span.Duration() < p.Host.Threshold || !connected && !p.hidden() || p.team == nil && p.inFlight(span) ||
		slices.ContainsFunc(p.sleeps.during(span), told) {
		return nil
	}
	chief := run.Chief(span, anything)
	if chief == nil {
		return nil
	}
	s := &Stall{
		Subject: model.Subject{Kind: model.OfThread, PID: p.PID, TID: thread.TID}, Span: span, Job: j, Host: p.Host,
		Comm: cmp.Or(thread.Comm, p.Comm), Call: "a busy loop", Cost: span.Duration(), Ongoing: p.unfinished(run.Last()),
		Stack: stackOf(run, chief), Poll: &Poll{chief.Is.Doing},
	}
	if chief.Is.Doing == event.Polling {
		s.Call = "ibv_poll_cq"
	}
	if len(p.links) == 1 && len(p.links[0].qps) == 1 {
		s.QP = p.links[0].qps[0]
	}
	return s
}

// stackOf gives the stack of a run's chief state, or else its latest.
func stackOf(run model.History[model.Activity], chief *model.State[model.Activity]) (stack []event.Frame) {
	for _, state := range run {
		if state.Is.Stack != nil && (chief.Is.Stack == nil || state == chief) {
			stack = state.Is.Stack
		}
	}
	return stack
}
