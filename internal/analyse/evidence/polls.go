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
			for _, run := range p.stretches(thread, p.polls) {
				if s := j.pollStall(p, run); s != nil {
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

func (j *Job) pollStall(p *Party, run stretch) *Stall {
	span, thread := run.Span, run.thread
	told := func(w *Wait) bool { return w.TID == thread.TID && 2*w.Overlap(span) >= span.Duration() }
	connected := slices.ContainsFunc(p.links, func(l *link) bool { return l.life.Contains(span.Middle()) })
	// Outside a job of ranks, a wait for the process's own work is the stall of that queue, and no second one.
	if span.Duration() < p.Host.Threshold || !connected && !p.hidden() || p.team == nil && p.inFlight(span) ||
		slices.ContainsFunc(p.sleeps.during(span), told) {
		return nil
	}
	chief := cmp.Or(run.states.Chief(span, p.polls), run.chief(span))
	s := &Stall{
		Subject: model.Subject{Kind: model.OfThread, PID: p.PID, TID: thread.TID}, Span: span, Job: j, Host: p.Host,
		Comm: cmp.Or(thread.Comm, p.Comm), Call: "a busy loop", Cost: span.Duration(), Ongoing: run.unfinished,
		Stack: run.stack(chief), Poll: &Poll{chief.Is.Doing},
	}
	if chief.Is.Doing == event.Polling {
		s.Call = "ibv_poll_cq"
	}
	if len(p.links) == 1 && len(p.links[0].qps) == 1 {
		s.QP = p.links[0].qps[0]
	}
	return s
}
