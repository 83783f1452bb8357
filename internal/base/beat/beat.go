// Package beat puts periodic work on common instants. Waking the recorder costs more than most of
// its rounds do, so its loops share their wake-ups.
package beat

import "time"

// Until gives the time left to the next multiple of period on the monotonic clock.
func Until(period time.Duration) time.Duration { return period - clock()%period }

// Next fires then.
func Next(period time.Duration) <-chan time.Time { return time.After(Until(period)) }

// Near gives the pause that ends on the multiple of period which is nearest to the end of this one.
func Near(pause, period time.Duration) time.Duration {
	now := clock()
	return (now + pause).Round(period) - now
}
