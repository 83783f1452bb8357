package session

import "testing"

func TestALargeHeapGetsLessRoom(t *testing.T) {
	for live, want := range map[uint64]int{0: 100, headroom: 100, 4 * headroom: 25, 100 * headroom: leastGCPercent} {
		if got := gcPercent(live); got != want {
			t.Errorf("with %d bytes live, the heap may grow by %d%%, want %d%%", live, got, want)
		}
	}
}
