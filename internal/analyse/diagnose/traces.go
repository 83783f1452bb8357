package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
)

// This file describes a job whose traces may differ in their spans, and may share a machine.

// runTime is the time of the window during which any trace was recording.
func runTime(job *merge.Job) (total time.Duration) {
	spans := make([]model.Span, len(job.Hosts))
	for i, host := range job.Hosts {
		spans[i] = model.Span{Start: host.Clock.ToJob(host.Shown().Start), End: host.Clock.ToJob(host.Shown().End)}
	}
	slices.SortFunc(spans, func(x, y model.Span) int { return cmp.Compare(x.Start, y.Start) })
	reached := spans[0].Start
	for _, span := range spans {
		total += time.Duration(max(span.End-max(span.Start, reached), 0))
		reached = max(reached, span.End)
	}
	return total
}

// RunTime is how long was recorded. Gaps do not count.
func (r *Report) RunTime() time.Duration { return r.run }

// Length reads like "25.0 s", or "6.00 s within 50.0 s" if there were times when nothing was recording.
func (r *Report) Length() string {
	run, whole := units.Duration(r.run), units.Duration(r.Job.Span().Duration())
	if run == whole {
		return run
	}
	return run + " within " + whole
}

// nameTraces tells apart the traces of one machine.
func (r *Report) nameTraces() {
	all, seen := map[string]int{}, map[string]int{}
	for _, c := range r.Coverage {
		all[c.Host.Name]++
	}
	for i, c := range r.Coverage {
		name := c.Host.Name
		if seen[name]++; c.Host.Watched() {
			shown := c.Host.Shown()
			r.Coverage[i].Trace = units.Duration(shown.Duration()) + " from " + units.Time(c.Host.WallTime(shown.Start))
		} else if all[name] > 1 {
			r.Coverage[i].Trace = fmt.Sprintf("trace %d", seen[name])
		}
	}
}

// Name reads like "node7", or "node7, trace 2" if that machine has several.
func (c Coverage) Name() string {
	if c.Trace == "" {
		return c.Host.Name
	}
	return c.Host.Name + ", " + c.Trace
}
