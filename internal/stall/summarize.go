package stall

import "time"

// Options adjusts what counts as a stall.
type Options struct {
	// Threshold is the shortest stall. If it is 0, the recording's own is used.
	Threshold time.Duration
}
