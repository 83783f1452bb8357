package model

import (
	"cmp"
	"slices"
	"sort"
	"time"
)

// State is what successive readings showed of a queue or a thread.
type State[T any] struct {
	// Span runs from the first reading that showed it to the last, or to the end of the recording or of its subject.
	Span
	// Before is the last reading that showed something else, and After the next. Each is 0 where there was none.
	Before, After int64
	// Since is when its queue stopped. It is before Start where only the depths have changed since.
	Since int64
	// Open is true if it lasted to the end of the recording.
	Open bool
	Is   T

	// told is the time of its event.
	told int64
}

// Outer is the longest that the state can have lasted.
func (s *State[T]) Outer() Span {
	outer := Span{s.Before, max(s.After, s.End)}
	if s.Before == 0 {
		outer.Start = s.Start
	}
	return outer
}

// Likeliest puts each end halfway between the readings on either side of it.
func (s *State[T]) Likeliest() Span {
	outer := s.Outer()
	return Span{(outer.Start + s.Start) / 2, (s.End + outer.End) / 2}
}

// History is the states of one queue or thread, in time order.
type History[T any] []*State[T]

// add begins a state, as its event at a time dates it.
func (h *History[T]) add(time, sinceAge, beforeAge int64, value T) *State[T] {
	next := &State[T]{Span: Span{time - sinceAge, time}, Since: time - sinceAge, Open: true, Is: value, told: time}
	if beforeAge > 0 {
		next.Before = min(time-beforeAge, next.Start)
	}
	if last := h.Last(); last != nil {
		if next.Since <= last.Since {
			next.Since, next.Start, next.Before = last.Since, max(time, last.told), max(time, last.told)
		}
		next.Start = max(next.Start, last.Start)
		// A recorder that lost its CPU may have told of the last state long after it read it.
		last.End, last.After, last.Open = min(max(cmp.Or(next.Before, last.told), last.Start), next.Start), next.Start, false
	}
	*h = append(*h, next)
	return next
}

// extend makes the open state last until a time, which is the end of its subject if final.
func (h History[T]) extend(time int64, final bool) {
	if last := h.Last(); last != nil && last.Open {
		last.End, last.Open = max(time, last.Start), !final
	}
}

// Last gives the latest state, or nil.
func (h History[T]) Last() *State[T] {
	if len(h) == 0 {
		return nil
	}
	return h[len(h)-1]
}

// At gives the latest state that had begun by a time, or nil.
func (h History[T]) At(time int64) *State[T] {
	return h[:sort.Search(len(h), func(i int) bool { return h[i].Start > time })].Last()
}

// During narrows the history to the states that touch a span.
func (h History[T]) During(span Span) History[T] { return During(h, span) }

// TimeIn is how much of a span lay in states that pass a test.
func (h History[T]) TimeIn(span Span, test func(*T) bool) (total time.Duration) {
	for _, state := range h.During(span) {
		if test(&state.Is) {
			total += span.Overlap(state.Span)
		}
	}
	return total
}

// Chief gives the state that passes a test and covers most of a span, or nil.
func (h History[T]) Chief(span Span, test func(*T) bool) (chief *State[T]) {
	for _, state := range h.During(span) {
		if test(&state.Is) && (chief == nil || span.Overlap(state.Span) >= span.Overlap(chief.Span)) {
			chief = state
		}
	}
	return chief
}

// Runs joins the successive states of each stop that pass a test. A run has the values of its last state.
func (h History[T]) Runs(test func(*T) bool) (runs History[T]) {
	joins := false
	for _, state := range h {
		passes := test(&state.Is)
		if last := runs.Last(); passes && joins && last.Since == state.Since {
			last.End, last.After, last.Open, last.Is = state.End, state.After, state.Open, state.Is
		} else if passes {
			runs = append(runs, new(*state))
		}
		joins = passes
	}
	return runs
}

// toldSince is the time of the event that the state at a time rests on. A loss from then on may have taken its end.
func (h History[T]) toldSince(time int64) int64 {
	if state := h.At(time); state != nil {
		return min(state.told, time)
	}
	return time
}

// forget keeps the last state, however old.
func (h *History[T]) forget(time int64) {
	last := h.Last()
	*h = slices.DeleteFunc(*h, func(state *State[T]) bool { return state != last && state.End < time && state.Since != last.Since })
}
