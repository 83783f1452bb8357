package evidence

import (
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file cuts a thread's history into the stretches that the graph is made of.

// stretch is a time in which a thread's states all passed a test, and its process posted nothing.
type stretch struct {
	model.Span
	thread *model.Thread
	states model.History[model.Activity]
	// unfinished is true if it lasted as long as the recording, or as a process that never closed down.
	unfinished bool
}

func (p *Party) stretches(thread *model.Thread, test func(*model.Activity) bool) (all []stretch) {
	history := thread.Activities
	// A rank that loses its CPU for a while, and then goes on as before, was at that all along.
	interlude := func(i int) bool {
		return p.team != nil && history[i].Is.Doing == event.Displaced && i+1 < len(history) && test(&history[i+1].Is)
	}
	for first := 0; first < len(history); first++ {
		last := first
		for last < len(history) && (test(&history[last].Is) || last > first && interlude(last)) {
			last++
		}
		if last > first {
			all, first = append(all, p.cutAtPosts(thread, history[first:last])...), last
		}
	}
	return all
}

// cutAtPosts is needed since a step of a job may pass between two samples of its threads, which then seem unchanged.
func (p *Party) cutAtPosts(thread *model.Thread, run model.History[model.Activity]) (pieces []stretch) {
	last := run.Last()
	whole := model.Span{Start: max(run[0].Likeliest().Start, p.Host.Start), End: last.Likeliest().End}
	add := func(span model.Span, unfinished bool) {
		// What is left over at an end is only the error of the samples.
		if states := run.During(span); len(states) > 0 && (span == whole || span.Duration() >= 2*time.Duration(p.Host.Meta.QueuePeriod)) {
			pieces = append(pieces, stretch{span, thread, states, unfinished})
		}
	}
	rest := whole
	for _, posting := range model.During(p.postings, whole) {
		add(model.Span{Start: rest.Start, End: max(rest.Start, posting.Start)}, false)
		rest.Start = min(posting.End, rest.End)
	}
	closed := p.Signal == 0 && p.closedDuring(model.Instant(last.End).Widen(samplingLag(p.Host)))
	add(rest, last.Open || last.After == 0 && !closed)
	return pieces
}

// postingsOf gives the times at which send queues were seen to change. One that did so once has the likeliest moment.
func postingsOf(qps []*model.QP) []model.Span {
	var spans []model.Span
	for _, qp := range qps {
		for _, state := range qp.Sends {
			if state.Is.Motion != event.Moving || state.Before == 0 {
				continue
			}
			span := model.Instant(state.Likeliest().Start)
			if state.Duration() > time.Duration(state.Start-state.Before)/2 {
				span.End = state.End
			}
			spans = append(spans, span)
		}
	}
	return model.Union(spans)
}

// chief gives the state that covers most of a span.
func (s *stretch) chief(span model.Span) *model.State[model.Activity] {
	if chief := s.states.Chief(span, func(*model.Activity) bool { return true }); chief != nil {
		return chief
	}
	return s.states.Last()
}

// stack gives that of a state, or else the stretch's latest.
func (s *stretch) stack(of *model.State[model.Activity]) (stack []event.Frame) {
	for _, state := range s.states {
		if state.Is.Stack != nil && (of.Is.Stack == nil || state == of) {
			stack = state.Is.Stack
		}
	}
	return stack
}
