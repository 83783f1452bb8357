// Package compare says what changed between two diagnoses: the causes, by rate; the stages; and the settings.
package compare

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
)

// Comparison is printed as JSON, and scripts depend on its keys. Its strings may hold text from the traces.
type Comparison struct {
	Schema  int    `json:"schema"`
	Verdict string `json:"verdict"`
	// Regressed is true if some cause is a Regression. Judged is false if one could be hidden: Doubt then says why.
	Regressed bool   `json:"regressed"`
	Judged    bool   `json:"judged"`
	Doubt     string `json:"doubt"`
	Before    Run    `json:"before"`
	After     Run    `json:"after"`
	// Causes has the regressions first, and then the costliest.
	Causes      []Cause      `json:"causes"`
	Stages      []Stage      `json:"stages"`
	Differences []Difference `json:"differences"`
	// Caveats are sentences on why the runs may not be comparable.
	Caveats []string `json:"caveats"`
}

// Run is one side.
type Run struct {
	Name     string        `json:"name"`
	Verdict  string        `json:"verdict"`
	Duration time.Duration `json:"duration_ns"`
	// Stall is the shortest wait that counted.
	Stall time.Duration `json:"stall_ns"`
}

// side is a run with its diagnosis. label is how sentences name it.
type side struct {
	*diagnose.Report
	label string
}

// Compare takes two reports that were made with the same threshold, and what to call them.
func Compare(before, after *diagnose.Report, beforeName, afterName string) *Comparison {
	b, a := side{before, "BEFORE"}, side{after, "AFTER"}
	c := &Comparison{
		Schema: 1, Before: runOf(before, beforeName), After: runOf(after, afterName),
		Causes: compareCauses(b, a), Stages: compareStages(before, after), Differences: compareSettings(before.Job, after.Job),
	}
	c.Caveats = append([]string{}, caveats(b, a, c.Causes)...)
	c.Regressed = slices.ContainsFunc(c.Causes, func(cause Cause) bool { return cause.Regression })
	c.Doubt = doubt(b, a, c.Causes)
	c.Judged = c.Doubt == ""
	c.Verdict = c.conclude()
	return c
}

// Threshold is the shortest wait that counts in every trace of a report.
func Threshold(r *diagnose.Report) (threshold time.Duration) {
	for _, host := range r.Job.Hosts {
		threshold = max(threshold, host.Threshold)
	}
	return threshold
}

func runOf(r *diagnose.Report, name string) Run {
	return Run{Name: name, Verdict: r.Verdict, Duration: r.RunTime(), Stall: Threshold(r)}
}

// doubt gives a reason why a regression could be hidden, or nothing.
func doubt(before, after side, causes []Cause) string {
	if doubts := after.Doubts(slices.DeleteFunc(rules.Causes(), func(c rules.Cause) bool { return !c.Accuses() })); len(doubts) > 0 {
		return doubts[0].Detail
	}
	if before.UsedRDMA() && !after.UsedRDMA() {
		return "no process that AFTER traced used RDMA; was the right one recorded?"
	}
	if hidesDataPath(after) && !hidesDataPath(before) {
		return "AFTER could not see the data path, which BEFORE saw."
	}
	for _, cause := range causes {
		if cause.suspect() {
			return cause.Unclear
		}
	}
	return ""
}

func (c *Comparison) conclude() string {
	var regressions, others []string
	for _, cause := range c.Causes {
		switch {
		case cause.Regression:
			regressions = append(regressions, cause.phrase())
		case cause.notable():
			others = append(others, cause.phrase())
		}
	}
	const mostOthers = 3
	if more := len(others) - mostOthers; more > 0 {
		others = append(others[:mostOthers], "and "+units.Count(more, "more change"))
	}
	switch {
	case c.Regressed:
		return "Regression: " + strings.Join(append(regressions, others...), "; ")
	case !c.Judged:
		return strings.Join(append([]string{"No verdict, since a regression could be hidden"}, others...), "; ")
	case len(others) > 0:
		return "No regression: " + strings.Join(others, "; ")
	case min(c.Before.Duration, c.After.Duration) < shortestRun(c.Before.Stall):
		return "No regression was seen, but the runs are too short to tell"
	}
	return fmt.Sprintf("No regression, and no clear change in stalls of %s or more", units.Duration(c.Before.Stall))
}
