package lab

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestSlotsAdmitTwoGuestsAndNeverDeadlock(t *testing.T) {
	dir := t.TempDir()
	var running atomic.Int32
	var users sync.WaitGroup
	for _, count := range []int{2, 1, 2, 1, 1, 2, 2, 1} {
		users.Go(func() {
			slots, err := takeSlots(t.Context(), dir, count)
			if err != nil {
				t.Error(err)
				return
			}
			if now := running.Add(int32(count)); now > slotCount {
				t.Errorf("%d guests at once", now)
			}
			time.Sleep(pollInterval / 10)
			running.Add(int32(-count))
			releaseAll(slots)
		})
	}
	users.Wait()
}

func TestPairThatGivesUpFreesItsSlot(t *testing.T) {
	dir := t.TempDir()
	first, err := takeSlots(t.Context(), dir, 1)
	if err != nil {
		t.Fatal(err)
	}
	defer releaseAll(first)

	ctx, cancel := context.WithTimeout(t.Context(), pollInterval)
	defer cancel()
	if _, err := takeSlots(ctx, dir, 2); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("a pair beside a running guest: got %v, want it to wait until its deadline", err)
	}

	second, err := takeSlots(t.Context(), dir, 1)
	if err != nil {
		t.Fatal(err)
	}
	releaseAll(second)
}
