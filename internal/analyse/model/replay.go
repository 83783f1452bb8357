package model

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/rdmatrace/rdmatrace/trace"
)

// patience is how many budgets of evidence may be held for the sake of a stall that is not over.
const patience = 2

// Replay reads a recording that has Cuts again, a part at a time. Its objects stay the same throughout.
type Replay struct {
	// whole is what the first reading left.
	whole      *Summary
	summarizer *Summarizer
	// events is nil once they are used up.
	events  Events
	shelves shelves
}

// NewReplay takes the events that a summary was made of, from their start.
func NewReplay(whole *Summary, events Events) *Replay {
	s := NewSummarizer(whole.Meta, Options{Threshold: whole.Threshold, NoLatency: true})
	return &Replay{whole: whole, summarizer: s, events: events, shelves: shelves{}}
}

// ReadTo reads on until a time has passed.
func (r *Replay) ReadTo(time int64) error {
	var e trace.Event
	for r.events != nil && r.summarizer.summary.End <= time {
		if err := r.events.Next(&e); err != nil {
			if r.events = nil; !errors.Is(err, io.EOF) {
				return err
			}
		} else {
			r.summarizer.Add(&e)
		}
	}
	return nil
}

// Summary is of what has been read and not shed. What the recorder says of its own sight bears on earlier times
// too, so that comes from the first reading.
func (r *Replay) Summary() *Summary {
	s, whole := *r.summarizer.Summary(), r.whole
	s.Losses, s.losses, s.LostEvents, s.Absences = whole.Losses, whole.losses, whole.LostEvents, whole.Absences
	s.Notes, s.notes, s.Complete, s.Warnings = whole.Notes, whole.notes, whole.Complete, whole.Warnings
	s.Window, s.Latency, s.Cuts = whole.Window, whole.Latency, whole.Cuts
	return &s
}

// Shed drops what was judged before a time, but for the evidence of the stalls that began at unfinished, while
// there is room for that. It sets aside the waits and states at some moments, which are in order.
func (r *Replay) Shed(time int64, unfinished, moments []int64) {
	s, held := r.summarizer, time
	for _, start := range unfinished {
		if s.summary.shedBefore == 0 || start >= s.summary.shedBefore {
			held = min(held, start)
		}
	}
	if s.bulk(time)-s.bulk(held) < patience*r.whole.budget {
		time = held
	}
	shelve(r.shelves, &s.summary.Waits, moments)
	s.eachHistory(func(h history) { h.shelve(r.shelves, moments) })
	if time -= int64(Margin); time > max(s.summary.Start, s.summary.shedBefore) {
		s.shed(time)
	}
}

// Restore puts back what was set aside, for those who show findings. It leaves holes, so nothing may be judged after it.
func (r *Replay) Restore() {
	for _, shelf := range r.shelves {
		shelf.restore()
	}
}

// shelves holds a shelf for each list that has one, by the list's address.
type shelves map[any]interface{ restore() }

type spanned interface {
	comparable
	Bounds() Span
}

type shelf[T spanned, S ~[]T] struct {
	list  *S
	items map[T]bool
}

func shelve[T spanned, S ~[]T](on shelves, list *S, moments []int64) {
	wanted := func(item T) bool {
		i, _ := slices.BinarySearch(moments, item.Bounds().Start)
		return i < len(moments) && moments[i] <= item.Bounds().End
	}
	s, _ := on[list].(shelf[T, S])
	maps.DeleteFunc(s.items, func(item T, _ bool) bool { return !wanted(item) })
	// The last may still be open, and is looked at again.
	for _, item := range (*list)[:max(len(*list)-1, 0)] {
		if !wanted(item) {
			continue
		}
		if s.items == nil {
			s = shelf[T, S]{list, map[T]bool{}}
			on[list] = s
		}
		s.items[item] = true
	}
}

func (s shelf[T, S]) restore() {
	for _, item := range *s.list {
		delete(s.items, item)
	}
	*s.list = append(slices.Collect(maps.Keys(s.items)), *s.list...)
	slices.SortStableFunc(*s.list, func(a, b T) int {
		return cmp.Or(cmp.Compare(a.Bounds().Start, b.Bounds().Start), cmp.Compare(a.Bounds().End, b.Bounds().End))
	})
}
