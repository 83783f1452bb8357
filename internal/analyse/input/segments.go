package input

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"math"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// This file joins the segments that a watch wrote into unbroken stretches, and picks those of a window.

// reach is how far outside a window segments are read too, so that a stall at its edge has its evidence.
const reach = time.Minute

// segment is a trace with the few keys of its header that place it.
type segment struct {
	Trace     `json:"-"`
	WallStart int64          `json:"wall_start_ns"`
	Place     *event.Segment `json:"segment"`
}

func (s segment) start() time.Time { return time.Unix(0, s.WallStart) }

// Stitch makes one Trace of each unbroken stretch of segments, and leaves other traces as they are. It leaves out
// the segments that lie well outside a window, whose ends may be zero. earliest is when the first segment of all began.
func Stitch(traces []Trace, since, until time.Time) (stitched []Trace, earliest time.Time) {
	var runs [][]segment
	places := map[string]int{}
	for _, found := range traces {
		s, err := placeOf(found)
		switch {
		case found.Listed && errors.Is(err, fs.ErrNotExist):
			// The watch has removed it since the folder was listed.
		case s.Place == nil:
			runs = append(runs, []segment{s})
		default:
			if _, known := places[s.Place.Run]; !known {
				places[s.Place.Run], runs = len(runs), append(runs, nil)
			}
			runs[places[s.Place.Run]] = append(runs[places[s.Place.Run]], s)
			if earliest.IsZero() || s.start().Before(earliest) {
				earliest = s.start()
			}
		}
	}
	for _, run := range runs {
		if first := run[0]; first.Place != nil {
			stitched = append(stitched, stretchesOf(within(run, since, until))...)
		} else if first.Size > 0 || !first.Listed || len(places) == 0 {
			// An empty file among segments is one that a watch had only just made.
			stitched = append(stitched, first.Trace)
		}
	}
	return stitched, earliest
}

// placeOf leaves it to a later reading to tell of a header that is damaged.
func placeOf(t Trace) (segment, error) {
	s := segment{Trace: t}
	events, err := t.Events()
	if err != nil {
		return s, err
	}
	defer events.Close()
	if err := json.Unmarshal(events.Header().Meta, &s); err != nil {
		return segment{Trace: t}, err
	}
	return s, nil
}

// within sorts a run, and keeps the segments that may touch a window. Of two copies it keeps the longer.
func within(run []segment, since, until time.Time) []segment {
	slices.SortStableFunc(run, func(a, b segment) int {
		return cmp.Or(cmp.Compare(a.Place.Index, b.Place.Index), cmp.Compare(b.Size, a.Size))
	})
	run = slices.CompactFunc(run, func(a, b segment) bool { return a.Place.Index == b.Place.Index })
	for !since.IsZero() && len(run) > 1 && run[1].start().Before(since.Add(-reach)) {
		run = run[1:]
	}
	for !until.IsZero() && len(run) > 0 && run[len(run)-1].start().After(until.Add(reach)) {
		run = run[:len(run)-1]
	}
	return run
}

func stretchesOf(run []segment) (stretches []Trace) {
	for i, s := range run {
		if i > 0 && s.Place.Index == run[i-1].Place.Index+1 && run[i-1].closed() {
			last := &stretches[len(stretches)-1]
			last.later = append(last.later, s.Trace)
		} else {
			stretches = append(stretches, s.Trace)
		}
	}
	return stretches
}

// closed reports whether a segment has its end mark. Without one, events are missing before the next.
func (s segment) closed() bool {
	events, err := s.Events()
	if err != nil {
		return false
	}
	defer events.Close()
	// No frame is of interest, so none is decompressed.
	events.Focus(math.MaxInt64, math.MaxInt64)
	for e := new(trace.Event); err == nil; {
		err = events.Next(e)
	}
	return errors.Is(err, io.EOF) && events.Complete()
}

// Parts lists the files of a stretch of segments, or else the trace itself.
func (t Trace) Parts() []Trace {
	later := t.later
	t.later = nil
	return append([]Trace{t}, later...)
}
