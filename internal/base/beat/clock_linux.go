package beat

import (
	"time"

	"golang.org/x/sys/unix"
)

// clock is the one by which the samplers of queues and threads keep their own beat.
func clock() time.Duration {
	var ts unix.Timespec
	// CLOCK_MONOTONIC cannot fail.
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts)
	return time.Duration(ts.Nano())
}
