package evidence

import (
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Stall is a stretch in which a subject made no progress, or the moment at which it failed.
type Stall struct {
	model.Subject
	// Span is on the host's clock.
	model.Span
	Job  *Job
	Host *merge.Host
	// Comm names the thread or process, and Call what it was in, if anything.
	Comm, Call string
	// Cost is the time that was lost. It is less than the span where progress was made in between.
	Cost time.Duration
	// Estimated marks a cost that was inferred from timers or samples rather than measured.
	Estimated, Ongoing bool
	Stack              []event.Frame

	// What it is made of. A thread has a Wait, and a Failure too if that ended the wait.
	// One that is in no verb is Held. A queue has one of the others, and a connection a Phase.
	// A thread's Wait has a Stuck too, if one of its QPs was for half of the time.
	Wait    *Wait
	Failure *Failure
	Retry   *Retry
	Lock    *LockQueue
	Phase   *Phase
	Stuck   *Stuck
	Neglect *Neglect
	Full    *Full
	Held    *Held
	// FailedVerb is a thread's whole stall. Unread may be, or else explains its Wait or Poll, as WrongKey does.
	FailedVerb *FailedVerb
	Unread     *model.Unread
	WrongKey   *WrongKey
	// Driver is what the thread that drives a neglected or full queue was at, or nil.
	Driver *model.State[model.Activity]
	// A thread that never sleeps has a Poll in place of a Wait. One that others waited for is a Laggard.
	Poll    *Poll
	Laggard *Laggard

	// A kernel client may also have one of these: completions that were not collected, commands with no answer, or no connection.
	Starved  *Starved
	Commands *model.State[model.Commands]
	Dropped  *Reconnect

	// What the wait-for graph found of a wait. Awaited is what its peers were at, where none of them was a Laggard.
	// Stranded is set in a rank whose wait has no root, and says why that is no Knot.
	Gone     *Gone
	Knot     *Knot
	Awaited  []Occupation
	Stranded Blind
}

func (j *Job) queueStall(end merge.End, span model.Span) *Stall {
	s := &Stall{Subject: model.QueueSubject(end.QP), Span: span, Job: j, Host: end.Host, Comm: end.QP.Comm, Cost: span.Duration()}
	if post, seen := end.QP.SendPosts.Before(span.Start); seen {
		s.TID = post.TID
	}
	return s
}

// Unplaced reports whether the stall rests only on readings too late to say when it was.
func (s *Stall) Unplaced() bool {
	return s.Retry != nil && s.Retry.Steps != nil && !slices.ContainsFunc(s.Retry.Steps, func(step *model.CounterStep) bool { return !step.Late })
}

// Sight is how well a signal was seen for the stall's subject while it lasted.
func (s *Stall) Sight(signal model.Signal) model.Sight { return s.SightOver(signal, s.Span) }

// SightOver is Sight for another span. Of a thread that waits on several ports, it gives the worst.
func (s *Stall) SightOver(signal model.Signal, span model.Span) model.Sight {
	if s.Phase != nil && signal == model.Handshakes {
		return s.Job.handshakeSight(s.Phase)
	}
	if s.Wait != nil && s.Host.LostEvents > 0 {
		// What was lost, however long before, may have shown the thread to be a helper.
		reach := s.Wait.reach(signal, span)
		if s.Wait.onTheSide() {
			reach.Start = s.Host.Start
		}
		// An absence counts by its share of the span, so a longer span may hide one.
		if sight := s.worstSight(signal, reach); !sight.Whole() {
			return sight
		}
	}
	return s.worstSight(signal, span)
}

func (s *Stall) worstSight(signal model.Signal, span model.Span) model.Sight {
	if s.Failure != nil && s.Failure.Async != nil {
		// An error entry that says more may come with the next reading.
		span.End += int64(readingSlack(s.Host))
	}
	span = s.Host.Clip(span)
	subject := s.Subject
	if s.Wait == nil || !signal.PerDevice() {
		return s.Host.Sight(subject, signal, span)
	}
	subject.QP = nil
	worst := s.Host.Sight(subject, signal, span)
	for _, subject.QP = range s.Wait.carriers(signal) {
		if sight := s.Host.Sight(subject, signal, span); worst.Whole() || !sight.Whole() && sight.Level < worst.Level {
			worst = sight
		}
	}
	return worst
}

// SightOf is how well a signal was seen for one end of a connection.
func SightOf(end merge.End, signal model.Signal, span model.Span) model.Sight {
	return end.Host.Sight(model.QueueSubject(end.QP), signal, span)
}

// A Place is where work can be held up: a *model.QP, a *model.CQ, or a process whose CQs could not be
// decoded. An MPI rank may have thousands of QPs on one CQ, so waits are filed by place and not by QP.
type Place any

type processPlace struct {
	host *merge.Host
	pid  int64
}

// PlacesOf lists where the waits are filed that a QP could have ended.
func PlacesOf(end merge.End) []Place {
	switch qp := end.QP; {
	case qp.Send == nil && qp.Recv == nil:
		return []Place{processPlace{end.Host, qp.PID}}
	case qp.Send == qp.Recv:
		return []Place{qp.Send}
	default:
		return []Place{qp.Send, qp.Recv}
	}
}

// HoldsUp lists the places whose work the stall keeps from being done.
func (s *Stall) HoldsUp() (places []Place) {
	switch {
	case s.Failure != nil && s.Failure.Affected != nil:
		for _, qp := range s.Failure.Affected {
			places = append(places, qp)
		}
	case s.FailedVerb != nil:
		for _, qp := range s.FailedVerb.qps {
			places = append(places, qp)
		}
	case s.Wait != nil:
		return s.Wait.places
	case s.Held != nil:
		return s.Held.cqs
	case s.Starved != nil:
		return []Place{s.Starved.CQ}
	case s.Neglect != nil:
		return []Place{s.Neglect.CQ}
	case s.Failure != nil || s.Retry != nil || s.Stuck != nil || s.Full != nil:
		return []Place{s.QP}
	}
	return places
}
