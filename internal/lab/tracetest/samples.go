package tracetest

import (
	"fmt"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Sampled has the queues and threads of the end's host read every 100 ms. Its own queues move from the start.
func (e End) Sampled() End {
	earlier := e.Adjust
	e.Adjust = func(meta *event.Meta) {
		if meta.QueuePeriod, meta.ThreadPeriod = int64(100*time.Millisecond), int64(100*time.Millisecond); earlier != nil {
			earlier(meta)
		}
	}
	return e.Does("10us send_queue motion=moving\n10us receive_queue motion=moving\n10us completion_queue motion=moving")
}

// From is the event of a state that readings first showed at a time in milliseconds, 100 ms after they showed another.
// The state is the event's kind and fields, as in "send_queue motion=still work=done".
func From(at int, state string) string {
	return fmt.Sprintf("%dms %s since_age_ns=5ms before_age_ns=105ms\n", at+5, state)
}

// Stands is a queue that stands still from one time to another, and then moves. It is still at the end if to is 0.
// The kind is send_queue, receive_queue or completion_queue.
func Stands(kind string, from, to int, fields string) string {
	lines := From(from, kind+" motion=still "+fields)
	if to != 0 {
		lines += From(to+100, kind+" motion=moving")
	}
	return lines
}

// Is has a thread at something from one time to another, or to the end if to is 0. More fields may follow what it does.
func Is(doing string, from, to int) string {
	lines := From(from, "activity doing="+doing)
	if to != 0 {
		lines += From(to+100, "activity doing=unsampled")
	}
	return lines
}
