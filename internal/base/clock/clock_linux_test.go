package clock

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestNowIsTheKernelsClock(t *testing.T) {
	var kernel unix.Timespec
	before := Now()
	err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &kernel)
	if after := Now(); err != nil || kernel.Nano() < before || kernel.Nano() > after {
		t.Errorf("the kernel's %d is not between %d and %d: %v", kernel.Nano(), before, after, err)
	}
}

func TestAPauseEndsOnTheBeat(t *testing.T) {
	const period = 100_000 * time.Hour
	before, pause, after := Now(), UntilBeat(period), Now()
	if start := int64(period - pause); start < before || start > after {
		t.Errorf("a pause of %v from %d does not end at %v", pause, before, period)
	}
}
