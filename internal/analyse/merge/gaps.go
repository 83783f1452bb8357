package merge

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/base/units"
)

// This file finds the times of which a watch's folder has nothing.

// lag is how far the last event in the folder of a running watch may be behind the clock.
const lag = time.Minute

// Gap is a time within the window of which a watch kept nothing.
type Gap struct {
	Host     string
	From, To time.Time
	Reason   GapReason
}

// GapReason says why. Scripts depend on these names.
type GapReason string

// The reasons for a gap.
const (
	GapRemoved GapReason = "removed"
	GapRestart GapReason = "restart"
	GapReboot  GapReason = "reboot"
	// GapOutside is before the first segment of the window, or after its last.
	GapOutside GapReason = "outside"
)

var gapWords = map[GapReason]string{
	GapRemoved: "segments were removed, or could not be written", GapRestart: "the watch was restarted",
	GapReboot: "the machine was restarted", GapOutside: "no segment covers it",
}

// chainStretches gives each stretch of a watch the one before it.
func (j *Job) chainStretches() {
	watched := slices.DeleteFunc(slices.Clone(j.Hosts), func(host *Host) bool { return !host.Watched() })
	slices.SortStableFunc(watched, func(a, b *Host) int { return cmp.Compare(a.Clock.ToJob(a.Start), b.Clock.ToJob(b.Start)) })
	// A machine has more than one chain only if two watches ran on it at once.
	tails := map[string][]*Host{}
	for _, host := range watched {
		i := slices.IndexFunc(tails[host.Name], host.Continues)
		if i < 0 {
			i = slices.IndexFunc(tails[host.Name], func(tail *Host) bool { return tail.Clock.ToJob(tail.End) <= host.Clock.ToJob(host.Start) })
		}
		if i < 0 {
			tails[host.Name] = append(tails[host.Name], host)
		} else {
			host.Previous, tails[host.Name][i] = tails[host.Name][i], host
		}
	}
}

// Continues reports whether two stretches are of one run of a watch, and so know the same objects.
func (h *Host) Continues(earlier *Host) bool {
	return earlier != nil && h.Watched() && earlier.Watched() && h.Meta.Segment.Run == earlier.Meta.Segment.Run
}

// findGaps takes the time at which the earliest segment began, in the window or not.
func (j *Job) findGaps(earliest time.Time) {
	followed := map[*Host]bool{}
	for _, host := range j.Hosts {
		followed[host.Previous] = true
	}
	for _, host := range j.Hosts {
		if !host.Watched() {
			continue
		}
		since, until, start, end := j.Window.Since, j.Window.Until, host.WallTime(host.Start), host.WallTime(host.End)
		if previous := host.Previous; previous != nil {
			j.Gaps = append(j.Gaps, Gap{host.Name, previous.WallTime(previous.End), start, reasonBetween(previous, host)})
		} else if !since.IsZero() && since.Before(start) && (host.Resumes() || earliest.Before(since)) {
			// The time before a watch first began is no hole in it.
			j.Gaps = append(j.Gaps, Gap{host.Name, since.UTC(), start, GapOutside})
		}
		if !followed[host] && until.After(end.Add(lag)) {
			j.Gaps = append(j.Gaps, Gap{host.Name, end, until.UTC(), GapOutside})
		}
	}
	slices.SortStableFunc(j.Gaps, func(a, b Gap) int { return a.From.Compare(b.From) })
	if len(j.Gaps) > 0 {
		j.Warnings = append(j.Warnings, j.DescribeGaps())
	}
}

func reasonBetween(previous, next *Host) GapReason {
	switch {
	case next.Continues(previous):
		return GapRemoved
	case next.machine == previous.machine:
		return GapRestart
	}
	return GapReboot
}

// Unrecorded adds up the gaps.
func (j *Job) Unrecorded() (total time.Duration) {
	for _, gap := range j.Gaps {
		total += gap.To.Sub(gap.From)
	}
	return total
}

// DescribeGaps names the latest few.
func (j *Job) DescribeGaps() string {
	const shown = 3
	var parts []string
	for _, gap := range j.Gaps[max(0, len(j.Gaps)-shown):] {
		parts = append(parts, fmt.Sprintf("%s from %s to %s (%s)", gap.Host, units.Time(gap.From), units.Time(gap.To), gapWords[gap.Reason]))
	}
	if earlier := len(j.Gaps) - shown; earlier > 0 {
		parts = append(parts, fmt.Sprintf("and %d earlier, which --json lists", earlier))
	}
	return fmt.Sprintf("Nothing is known of %s, %s in all: %s. --since and --until can leave a gap out.",
		units.Count(len(j.Gaps), "gap"), units.Duration(j.Unrecorded()), strings.Join(parts, "; "))
}
