package merge

import (
	"container/heap"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/rdmatrace/rdmatrace/internal/analyse/input"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// A trace is only nearly sorted, so each is read some events ahead. The traces share a budget.
const (
	lookaheadBudget = 1 << 17
	minLookahead    = 1 << 10
	// refill is the events read in one go, while the reader's frame is in the CPU's cache.
	refill = 16
)

// Each calls visit for every event from job time from to job time to, inclusive, in time order.
// math.MinInt64 and math.MaxInt64 give the whole job. The event's Time is on the job's clock, and the
// event is valid only during the call. An error from visit ends the walk, and is returned.
//
// An event that was written more than a thousand places late may be visited late.
func (j *Job) Each(from, to int64, visit func(*Host, *trace.Event) error) error {
	return j.each(from, to, false, visit)
}

// EachShown is Each for the job's window. The objects that were made before it are introduced at its start.
func (j *Job) EachShown(visit func(*Host, *trace.Event) error) error {
	return j.each(math.MinInt64, math.MaxInt64, j.Dated(), visit)
}

func (j *Job) each(from, to int64, narrow bool, visit func(*Host, *trace.Event) error) error {
	var streams streamHeap
	for i, host := range j.Hosts {
		events, err := host.Source.Events()
		if err != nil {
			return fmt.Errorf("%s: %w", host.Source.Name, err)
		}
		defer events.Close()
		s := &stream{host: host, index: i, from: from, to: to, reader: events, lookahead: max(lookaheadBudget/len(j.Hosts), minLookahead)}
		if s.opens = math.MinInt64; narrow {
			shown := host.onJobClock(host.Shown())
			s.opens, s.to = shown.Start, shown.End
		}
		if err := s.start(); err != nil {
			return fmt.Errorf("%s: %w", host.Source.Name, err)
		}
		if s.queue.size() > 0 {
			streams = append(streams, s)
		}
	}
	heap.Init(&streams)
	for len(streams) > 0 {
		s := streams[0]
		if err := visit(s.host, s.queue.first()); err != nil {
			return err
		}
		s.queue.pop()
		if err := s.fill(); err != nil {
			return fmt.Errorf("%s: %w", s.host.Source.Name, err)
		}
		if s.queue.size() == 0 {
			heap.Pop(&streams)
		} else {
			heap.Fix(&streams, 0)
		}
	}
	return nil
}

// Kinds describes the kinds of event in the host's trace, which may be newer than this program.
func (h *Host) Kinds() ([]trace.Schema, error) {
	events, err := h.Source.Events()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", h.Source.Name, err)
	}
	defer events.Close()
	return events.Header().Kinds, nil
}

// stream is one host's events within a window, sorted.
type stream struct {
	host     *Host
	index    int
	from, to int64
	// opens is the time before which only the events that describe objects are wanted.
	opens     int64
	lookahead int
	// reader is nil once it is used up.
	reader *input.Events
	queue  eventQueue
	// head is the time of the queue's first event.
	head int64
}

func (s *stream) start() error {
	// The bounds are kept from overflowing, and widened to cover rounding.
	const far, rounding = math.MaxInt64 / 4, 16
	local := func(time int64) int64 { return s.host.Clock.FromJob(max(-far, min(far, time))) }
	s.reader.Focus(local(s.from)-rounding, local(s.to)+rounding)
	return s.fill()
}

func (s *stream) fill() error {
	low := s.queue.size() <= s.lookahead-refill
	for low && s.reader != nil && s.queue.size() < s.lookahead {
		e := s.queue.spare()
		if err := s.reader.Next(e); errors.Is(err, io.EOF) {
			s.reader = nil
		} else if err != nil {
			return err
		} else if e.Time = s.host.Clock.ToJob(e.Time); e.Time >= s.from && e.Time <= s.to && (e.Time >= s.opens || event.DescribesObject(e.Kind)) {
			e.Time = max(e.Time, s.opens)
			s.queue.pushSpare()
		}
	}
	if s.queue.size() > 0 {
		s.head = s.queue.first().Time
	}
	return nil
}

type streamHeap []*stream

func (h streamHeap) Len() int      { return len(h) }
func (h streamHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *streamHeap) Push(s any)   { *h = append(*h, s.(*stream)) }

func (h streamHeap) Less(i, j int) bool {
	return h[i].head < h[j].head || h[i].head == h[j].head && h[i].index < h[j].index
}

func (h *streamHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
