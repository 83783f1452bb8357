// Package output takes a recording's events from their sources to its file: it puts them in time
// order, leaves routine ones out on request, and keeps the file within its size.
package output

import (
	"cmp"
	"slices"
	"sync"

	"github.com/rdmatrace/rdmatrace/trace"
)

const (
	// queueLength bounds the kernel's events in waiting. Beyond it they leave early.
	queueLength = 1 << 15
	// maxSideEvents bounds the other sources', should the writer be stuck.
	maxSideEvents = 1 << 17
	// keptRoom is how many of those there may be room for while few come.
	keptRoom = 1 << 12
)

// Sink takes events in time order, and keeps no reference to them.
type Sink interface{ Add(*trace.Event) }

// Queue merges the kernel's events, which come in order, with those of slower sources.
type Queue struct {
	sink Sink

	kernel     *[queueLength]trace.Event
	head, tail uint

	// side is sorted, and only arrivals is shared between goroutines.
	side     []trace.Event
	mutex    sync.Mutex
	arrivals []trace.Event
	dropped  int64
}

// NewQueue makes a Queue that passes events on to sink.
func NewQueue(sink Sink) *Queue {
	return &Queue{sink: sink, kernel: new([queueLength]trace.Event)}
}

// Next gives the slot for the kernel's next event, which is valid until the next call.
func (q *Queue) Next() *trace.Event {
	if q.tail-q.head == queueLength {
		q.makeRoom()
	}
	q.tail++
	return &q.kernel[(q.tail-1)%queueLength]
}

func (q *Queue) makeRoom() {
	q.Release(q.kernel[(q.head+queueLength/4)%queueLength].Time)
	for q.tail-q.head > queueLength*3/4 {
		q.popKernel()
	}
}

// Add takes events from any goroutine, in any order.
func (q *Queue) Add(events ...trace.Event) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if len(q.arrivals) >= maxSideEvents {
		q.dropped += int64(len(events))
		return
	}
	q.arrivals = append(q.arrivals, events...)
}

// Dropped counts the events that Add had no room for.
func (q *Queue) Dropped() int64 {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	return q.dropped
}

// Release passes on every event up to a time.
func (q *Queue) Release(until int64) {
	q.collect()
	released := 0
	for ; released < len(q.side) && q.side[released].Time <= until; released++ {
		q.releaseKernel(q.side[released].Time)
		q.sink.Add(&q.side[released])
	}
	q.side = shrunk(slices.Delete(q.side, 0, released))
	q.releaseKernel(until)
}

func (q *Queue) collect() {
	q.mutex.Lock()
	arrived := len(q.arrivals)
	q.side = append(q.side, q.arrivals...)
	q.arrivals = shrunk(q.arrivals[:0])
	q.mutex.Unlock()
	if arrived > 0 {
		slices.SortStableFunc(q.side, func(a, b trace.Event) int { return cmp.Compare(a.Time, b.Time) })
	}
}

// shrunk gives back the room that a burst took, such as the first states of many queues.
func shrunk(events []trace.Event) []trace.Event {
	if cap(events) > keptRoom && len(events) < cap(events)/8 {
		return append([]trace.Event(nil), events...)
	}
	return events
}

func (q *Queue) releaseKernel(until int64) {
	for q.head != q.tail && q.kernel[q.head%queueLength].Time <= until {
		q.popKernel()
	}
}

func (q *Queue) popKernel() {
	q.sink.Add(&q.kernel[q.head%queueLength])
	q.head++
}
