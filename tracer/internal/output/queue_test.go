package output

import (
	"slices"
	"testing"

	"github.com/rdmatrace/rdmatrace/trace"
)

type timeSink struct{ times []int64 }

func (s *timeSink) Add(e *trace.Event) { s.times = append(s.times, e.Time) }

func collectingQueue() (*Queue, *[]int64) {
	sink := &timeSink{}
	return NewQueue(sink), &sink.times
}

func TestQueueMergesSourcesInTimeOrder(t *testing.T) {
	queue, times := collectingQueue()
	for _, time := range []int64{10, 30, 50} {
		*queue.Next() = trace.Event{Time: time}
	}
	queue.Add(trace.Event{Time: 60}, trace.Event{Time: 20})
	queue.Release(30)
	if want := []int64{10, 20, 30}; !slices.Equal(*times, want) {
		t.Fatalf("got %v, want %v", *times, want)
	}
	queue.Add(trace.Event{Time: 40})
	queue.Release(100)
	if want := []int64{10, 20, 30, 40, 50, 60}; !slices.Equal(*times, want) {
		t.Errorf("got %v, want %v", *times, want)
	}
}

func TestFullQueueReleasesEarlyAndLosesNothing(t *testing.T) {
	queue, times := collectingQueue()
	for time := range int64(3 * queueLength) {
		*queue.Next() = trace.Event{Time: time}
	}
	queue.Release(3 * queueLength)
	if len(*times) != 3*queueLength || !slices.IsSorted(*times) {
		t.Errorf("%d events came out, in order: %t", len(*times), slices.IsSorted(*times))
	}
}

func TestQueueCountsWhatItHasNoRoomFor(t *testing.T) {
	queue, times := collectingQueue()
	for range maxSideEvents + 5 {
		queue.Add(trace.Event{})
	}
	queue.Release(0)
	if len(*times) != maxSideEvents || queue.Dropped() != 5 {
		t.Errorf("%d events came out and %d were dropped", len(*times), queue.Dropped())
	}
}
