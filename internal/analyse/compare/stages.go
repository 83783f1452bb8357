package compare

import (
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
)

// Stage is the latency of one stage. A side is nil if its run has none.
type Stage struct {
	Stage  string       `json:"stage"`
	Before *Percentiles `json:"before"`
	After  *Percentiles `json:"after"`
}

// Percentiles has nil for each that would only be the maximum, since there are too few values.
type Percentiles struct {
	Driver string         `json:"driver"`
	Count  int64          `json:"count"`
	P50    *time.Duration `json:"p50_ns"`
	P99    *time.Duration `json:"p99_ns"`
	P999   *time.Duration `json:"p999_ns"`
	Max    time.Duration  `json:"max_ns"`
}

func percentilesOf(l *model.Latency) *Percentiles {
	count := l.Histogram.TotalCount()
	at := func(percent float64, fewest int64) *time.Duration {
		if count < fewest {
			return nil
		}
		return new(time.Duration(l.Percentile(percent)))
	}
	return &Percentiles{l.Driver, count, at(50, 2), at(99, 100), at(99.9, 1000), time.Duration(l.Max)}
}

func compareStages(before, after *diagnose.Report) []Stage {
	stages := []Stage{}
	for _, l := range before.Latency {
		stages = append(stages, Stage{Stage: l.Stage, Before: percentilesOf(l)})
	}
	for _, l := range after.Latency {
		i := slices.IndexFunc(stages, func(s Stage) bool { return s.Stage == l.Stage && s.After == nil && s.Before.Driver == l.Driver })
		if i < 0 {
			// What was changed may be the adapter.
			i = slices.IndexFunc(stages, func(s Stage) bool {
				return s.Stage == l.Stage && s.After == nil && !slices.ContainsFunc(after.Latency, func(a *model.Latency) bool { return a.Driver == s.Before.Driver })
			})
		}
		if i < 0 {
			i, stages = len(stages), append(stages, Stage{Stage: l.Stage})
		}
		stages[i].After = percentilesOf(l)
	}
	return stages
}
