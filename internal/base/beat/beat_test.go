package beat

import (
	"testing"
	"time"
)

func TestPausesEndOnTheBeat(t *testing.T) {
	const period = 100_000 * time.Hour
	for _, c := range []struct {
		name  string
		pause func() time.Duration
		end   time.Duration
	}{
		{"until", func() time.Duration { return Until(period) }, period},
		{"shortened", func() time.Duration { return Near(period*5/4, period) }, period},
		{"lengthened", func() time.Duration { return Near(period*7/4, period) }, 2 * period},
	} {
		before, pause, after := clock(), c.pause(), clock()
		if c.end < before+pause || c.end > after+pause {
			t.Errorf("%s: a pause of %v from %v does not end at %v", c.name, pause, before, c.end)
		}
	}
}
