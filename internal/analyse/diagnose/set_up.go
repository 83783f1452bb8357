package diagnose

import (
	"slices"
)

// WithoutSetUp leaves out the stalls in making connections and objects, and what waited on them.
// It is for an experiment that measures something else. The other findings keep their ids.
func (r *Report) WithoutSetUp() *Report {
	trimmed := &Report{Job: r.Job, Latency: r.Latency, Coverage: r.Coverage, Folded: r.Folded, run: r.run, foldedCharges: r.foldedCharges}
	trimmed.Findings = slices.DeleteFunc(slices.Clone(r.Findings), func(f *Finding) bool {
		return f.inSetUp() || f.CausedBy != nil && f.CausedBy.inSetUp()
	})
	trimmed.group()
	trimmed.rank()
	trimmed.conclude(trimmed.blindSpots())
	return trimmed
}

func (f *Finding) inSetUp() bool {
	return !f.Cause.IsFailure() && (f.Connection != nil || f.stall.Wait != nil && !f.stall.Wait.ForCompletion())
}
