package live

import (
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

func fillAndDrain(b *backlog, count int) (drained []trace.Event) {
	for i := range count {
		b.add(&trace.Event{Time: int64(i), Kind: event.KindThread})
	}
	b.drain(func(e *trace.Event) { drained = append(drained, *e) })
	return drained
}

func TestABacklogKeepsItsEventsInOrder(t *testing.T) {
	var b backlog
	for _, count := range []int{1, chunkLength, 0, chunkLength + 1, longestBacklog} {
		drained := fillAndDrain(&b, count)
		if len(drained) != count {
			t.Fatalf("got %d of %d events", len(drained), count)
		}
		for i, e := range drained {
			if e.Time != int64(i) || e.Kind != event.KindThread {
				t.Fatalf("event %d of %d is %+v", i, count, e)
			}
		}
	}
}

func TestAFullBacklogEndsWithALossThatSpansTheRest(t *testing.T) {
	drained := fillAndDrain(new(backlog), longestBacklog+10)
	want := event.New(longestBacklog+9, event.Lost{Count: 1, Reason: event.LostNotWritten, Window: 9})
	if last := drained[len(drained)-1]; len(drained) != longestBacklog+1 || last != want {
		t.Errorf("got %d events, the last %+v; want the last %+v", len(drained), last, want)
	}
}
