// Package clock reads the clock that the probes read, and puts periodic work on common instants of it.
// Waking the recorder costs more than most of its rounds do, so its loops share their wake-ups.
package clock

import (
	"time"
	_ "unsafe" // for go:linkname
)

// Now is Linux's CLOCK_MONOTONIC, in nanoseconds. The runtime reads it with no system call, and has
// promised to keep this name: see go.dev/issue/67401.
//
//go:linkname Now runtime.nanotime
func Now() int64

// UntilBeat gives the time left to the next multiple of period.
func UntilBeat(period time.Duration) time.Duration { return period - time.Duration(Now())%period }
