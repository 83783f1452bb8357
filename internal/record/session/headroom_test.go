package session

import (
	"math"
	"testing"
	"time"
)

func TestALargeHeapGetsLessRoom(t *testing.T) {
	for live, percent := range map[int64]int{0: 100, headroom: 100, 4 * headroom: 25, 100 * headroom: leastGCPercent} {
		if got, want := paceFor(heap{live: live}, time.Second), (pace{percent, math.MaxInt64}); got != want {
			t.Errorf("with %d bytes live: got %+v, want %+v", live, got, want)
		}
	}
}

func TestALargeHeapAtRestIsCollectedOnlyWhenItsRoomIsUsed(t *testing.T) {
	if got, want := paceFor(heap{live: 4 * headroom, overhead: 1000}, quietCycle), (pace{-1, 5*headroom + 1000}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
