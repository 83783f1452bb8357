package timeline

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
)

// role is what a line is, and so how it is printed.
type role int

const (
	ordinary role = iota
	trouble
	// edge is the start or the end of the finding.
	edge
	gap
	omission
)

// line is one row of the listing. A gap and an omission have no host.
type line struct {
	// time is on the job's clock.
	time         int64
	host         *merge.Host
	actor, words string
	role         role
	// unordered is true if a line of another host lies within the error of the clocks.
	unordered bool
	// until is the end of what an omission stands for.
	until int64
	// window is how long before its time it may have happened, as with the step of a counter.
	window int64
}

// rounding is how far apart two conversions of one instant to the job's clock may land, in nanoseconds.
const rounding = 4

// shortestGap is the least pause that is marked.
func shortestGap(f *diagnose.Finding) int64 { return int64(max(f.Duration/10, time.Millisecond)) }

// arrange puts the lines in time order between the finding's edges, with context lines on either side.
func arrange(c *collector, f *diagnose.Finding, context int) []line {
	ending := "ends"
	if f.Ongoing {
		ending = "is not over"
	} else if f.Estimated {
		ending = "ends about here"
	}
	name := fmt.Sprintf("== finding %d", f.ID)
	lines := []line{{time: f.Start, host: f.Host, actor: name, words: "begins", role: edge}}
	slices.SortStableFunc(c.kept, func(a, b entry) int { return cmp.Compare(a.number, b.number) })
	for i, e := range c.kept {
		if previous := c.kept[max(i-1, 0)]; previous.number > 0 && e.number > previous.number+1 {
			words := units.Count(e.number-previous.number-1, "event") + " left out; --context shows more"
			lines = append(lines, line{time: previous.time, until: e.time, words: words, role: omission})
		}
		for _, l := range e.lines {
			if l.time < f.Start && l.time >= f.Start-rounding {
				l.time = f.Start
			}
			lines = append(lines, l)
		}
	}
	lines = append(lines, line{time: f.End(), host: f.Host, actor: name, words: ending, role: edge})
	slices.SortStableFunc(lines, func(a, b line) int { return cmp.Compare(a.time, b.time) })
	// Lines beyond the context count too, so that a line's mark does not depend on how many are shown.
	markUnordered(lines)
	isEdge := func(l line) bool { return l.role == edge }
	first := slices.IndexFunc(lines, isEdge)
	last := first + 1 + slices.IndexFunc(lines[first+1:], isEdge)
	return withGaps(lines[max(first-context, 0):min(last+1+context, len(lines))], f)
}

func markUnordered(lines []line) {
	for _, order := range []iter.Seq2[int, line]{slices.All(lines), slices.Backward(lines)} {
		nearest := map[*merge.Host]int64{}
		for i, l := range order {
			if l.host == nil {
				continue
			}
			for other, at := range nearest {
				bound := merge.ErrorBetween(l.host, other)
				if other.Name != l.host.Name && time.Duration(l.time-at).Abs() <= bound {
					lines[i].unordered = true
				}
			}
			nearest[l.host] = l.time
		}
	}
}

// withGaps marks the long pauses within the finding. A stretch whose events were left out is no pause,
// nor is one in which a counter may have stepped.
func withGaps(lines []line, f *diagnose.Finding) (marked []line) {
	var previous line
	omittedUntil := f.Start
	// earliest is when the first of the lines from each one on may have happened.
	earliest, soonest := make([]int64, len(lines)), int64(math.MaxInt64)
	for i, l := range slices.Backward(lines) {
		if l.role != omission {
			soonest = min(soonest, l.time-l.window)
		}
		earliest[i] = soonest
	}
	for i, l := range lines {
		if l.role == omission {
			marked, omittedUntil = append(marked, l), l.until
			continue
		}
		pause := time.Duration(earliest[i] - previous.time)
		if previous.host != nil && previous.time >= omittedUntil && l.time <= f.End() && int64(pause) >= shortestGap(f) {
			words := "gap of " + units.Duration(pause)
			if earliest[i] < l.time {
				words = "gap of at least " + units.Duration(pause)
			}
			bound := merge.ErrorBetween(l.host, previous.host)
			if bound > 0 {
				words += ", give or take " + units.Duration(bound)
			}
			if pause > bound {
				marked = append(marked, line{time: previous.time, words: words, role: gap})
			}
		}
		marked, previous = append(marked, l), l
	}
	return marked
}
