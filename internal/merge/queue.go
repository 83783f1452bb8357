package merge

import (
	"container/heap"

	"github.com/rdmatrace/rdmatrace/trace"
)

// eventQueue sorts events that mostly come in order. Those that do pass through a plain queue, and
// only the late ones pay for a heap. Events of equal time keep their order.
type eventQueue struct {
	inOrder []queued
	late    lateHeap
	free    []*trace.Event
	pushed  int64
}

type queued struct {
	time, serial int64
	event        *trace.Event
}

func (a queued) before(b queued) bool {
	return a.time < b.time || a.time == b.time && a.serial < b.serial
}

func (q *eventQueue) size() int { return len(q.inOrder) + len(q.late) }

// spare is an event to read into. pushSpare then adds it to the queue.
func (q *eventQueue) spare() *trace.Event {
	if len(q.free) == 0 {
		block := make([]trace.Event, 64)
		for i := range block {
			q.free = append(q.free, &block[i])
		}
	}
	return q.free[len(q.free)-1]
}

func (q *eventQueue) pushSpare() {
	e := q.spare()
	q.free = q.free[:len(q.free)-1]
	q.pushed++
	entry := queued{e.Time, q.pushed, e}
	if n := len(q.inOrder); n == 0 || q.inOrder[n-1].time <= e.Time {
		q.inOrder = append(q.inOrder, entry)
		return
	}
	q.late = append(q.late, entry)
	heap.Fix(&q.late, len(q.late)-1)
}

func (q *eventQueue) lateIsFirst() bool {
	return len(q.late) > 0 && (len(q.inOrder) == 0 || q.late[0].before(q.inOrder[0]))
}

func (q *eventQueue) first() *trace.Event {
	if q.lateIsFirst() {
		return q.late[0].event
	}
	return q.inOrder[0].event
}

func (q *eventQueue) pop() {
	q.free = append(q.free, q.first())
	if q.lateIsFirst() {
		heap.Pop(&q.late)
	} else {
		q.inOrder = q.inOrder[1:]
	}
}

type lateHeap []queued

func (h lateHeap) Len() int           { return len(h) }
func (h lateHeap) Less(i, j int) bool { return h[i].before(h[j]) }
func (h lateHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *lateHeap) Push(entry any)    { *h = append(*h, entry.(queued)) }

// Pop returns nothing, which spares an allocation.
func (h *lateHeap) Pop() any {
	*h = (*h)[:len(*h)-1]
	return nil
}
