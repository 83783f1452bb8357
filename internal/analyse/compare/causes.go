package compare

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
)

// Change is what became of a cause.
type Change string

// The changes.
const (
	Appeared Change = "appeared"
	Went     Change = "went"
	Worse    Change = "worse"
	Better   Change = "better"
	Same     Change = "same"
)

const (
	// changeFactor is how many times a rate must rise or fall to have changed.
	changeFactor = 2
	// lengthFactor is how many times longer stalls must be for that to count, however few they are.
	lengthFactor = 3
	// chance is the most that two runs with one rate may be likely to differ by so much in their counts.
	chance = 0.01
	// enoughExpected is the findings that a run must be due for their absence to mean something: e^-3 is 5%.
	enoughExpected = 3
	// fewestExpected is the same for an earlier run, and is less: a fault that is new is worth a look.
	fewestExpected = 0.25
	// leastCost is the added stall time that matters, of a fault that does not hold up a connection.
	leastCost = 100 * time.Millisecond
	// A cause that any busy host has matters from one stall of longStall, or from noisyCost and noisyShare of the run.
	longStall  = 500 * time.Millisecond
	noisyCost  = time.Second
	noisyShare = 0.05
)

// noisy are the causes that a healthy program meets on a busy host.
var noisy = []rules.Cause{rules.Scheduler, rules.EventDelivery, rules.SlowVerb, rules.CMSlowAccept, rules.CMResolve, rules.Undetermined, rules.PeerLate}

// Cause is the findings of one cause in both runs. Consequences and idle threads are left out.
type Cause struct {
	Cause  rules.Cause `json:"cause"`
	Change Change      `json:"change"`
	// Slight is true of a change that costs too little to matter.
	Slight bool `json:"slight"`
	// Unclear is empty, or a sentence on why the change may not be real.
	Unclear string `json:"unclear"`
	// Regression is a fault that appeared or got worse, and is neither of those.
	Regression bool  `json:"regression"`
	Before     Tally `json:"before"`
	After      Tally `json:"after"`

	// blind is true if the run with less of it may have missed it. wanted is how long that run should have been, or 0.
	blind  bool
	wanted time.Duration
}

// Tally is one run's findings of a cause.
type Tally struct {
	Count     int           `json:"count"`
	PerMinute float64       `json:"per_minute"`
	Total     time.Duration `json:"total_ns"`
	// Share is Total over the run's length. Threads that stall side by side can take it past 1.
	Share   float64       `json:"share"`
	Longest time.Duration `json:"longest_ns"`

	run time.Duration
}

func tally(r *diagnose.Report, cause rules.Cause) Tally {
	t := Tally{run: max(r.RunTime(), 1)}
	for _, f := range r.Findings {
		if f.Cause == cause && f.CausedBy == nil && !f.Idle() {
			t.Count, t.Total, t.Longest = t.Count+f.Count(), t.Total+f.Total(), max(t.Longest, f.Duration)
		}
	}
	t.PerMinute, t.Share = float64(t.Count)/t.run.Minutes(), float64(t.Total)/float64(t.run)
	return t
}

// interval is the time from one finding to the next, less the stall itself: a run that is rid of a fault does
// the same work sooner. Threads may stall side by side, so a part of the run is always taken to be work.
func (t Tally) interval() time.Duration {
	const leastWork = 20 // One part in so many.
	return max(max(t.run-t.Total, t.run/leastWork)/time.Duration(t.Count), 1)
}

func compareCauses(before, after side) []Cause {
	causes := []Cause{}
	for _, name := range rules.Causes() {
		c := Cause{Cause: name, Change: Same, Before: tally(before.Report, name), After: tally(after.Report, name)}
		switch {
		case c.Before.Count == 0 && c.After.Count == 0:
			continue
		case c.exceeds(c.After, c.Before):
			c.Change = map[bool]Change{true: Appeared, false: Worse}[c.Before.Count == 0]
			c.weigh(c.After, c.Before, before, after)
			c.Regression = name.Accuses() && !c.Slight && c.Unclear == ""
		case c.exceeds(c.Before, c.After):
			c.Change = map[bool]Change{true: Went, false: Better}[c.After.Count == 0]
			c.weigh(c.Before, c.After, after, before)
		}
		causes = append(causes, c)
	}
	slices.SortStableFunc(causes, func(x, y Cause) int {
		return cmp.Or(cmp.Compare(y.importance(), x.importance()), cmp.Compare(y.Before.Share+y.After.Share, x.Before.Share+x.After.Share))
	})
	return causes
}

// notable leaves out late peers, which come and go with everything else.
func (c *Cause) notable() bool { return c.Change != Same && !c.Slight && c.Cause != rules.PeerLate }

func (c *Cause) importance() int {
	switch {
	case c.Regression:
		return 2
	case c.notable():
		return 1
	}
	return 0
}

// suspect reports whether the fault may have regressed, although that cannot be shown.
func (c *Cause) suspect() bool {
	return c.Cause.Accuses() && (c.blind || c.Change == Appeared && c.wanted > 0)
}

// timed is false of failures, and of stalls whose length is not known. Only their number counts.
func (c *Cause) timed() bool {
	return !c.Cause.IsFailure() && (c.Before.Total > 0) == (c.Before.Count > 0) && (c.After.Total > 0) == (c.After.Count > 0)
}

func (c *Cause) exceeds(more, less Tally) bool {
	if c.timed() {
		return more.Share >= changeFactor*less.Share
	}
	return more.PerMinute >= changeFactor*less.PerMinute
}

// weigh says whether the change matters, and whether it is real. quiet is the run that had less of the cause.
func (c *Cause) weigh(more, less Tally, quiet, other side) {
	if c.Slight = !c.matters(more, less); c.Slight {
		return
	}
	expected, needed := float64(less.run)/float64(more.interval()), float64(enoughExpected)
	if c.Change == Appeared {
		needed = fewestExpected
	}
	rule := rules.Named(c.Cause)
	doubts := quiet.Doubts([]rules.Cause{c.Cause})
	if c.Change == Appeared || c.Change == Worse {
		// A baseline that was cut, or has gaps, is only a shorter one.
		doubts = quiet.Holes([]rules.Cause{c.Cause})
	}
	switch {
	case less.Count == 0 && quiet.Sees(rule) == diagnose.None && other.Sees(rule) != diagnose.None, hidesDataPath(quiet) && !hidesDataPath(other):
		c.Unclear, c.blind = fmt.Sprintf("%s could not see %s as %s could.", quiet.label, c.Cause, other.label), true
	case len(doubts) > 0:
		c.Unclear, c.blind = fmt.Sprintf("%s may lack findings of %s: %s.", quiet.label, c.Cause, doubts[0].Brief), true
	case less.Count == 0 && expected < needed:
		c.wanted = enoughExpected * more.interval()
		c.Unclear = fmt.Sprintf("%s is too short to tell of %s: at the rate of %s it would have had %.2g. Record %s or more.",
			quiet.label, c.Cause, other.label, expected, units.Duration(c.wanted))
	case less.Count > 0 && !c.longer(more, less) && byChance(more, less) > chance:
		c.Unclear = fmt.Sprintf("The runs are too short to tell of %s: %d and %d findings may differ by chance.", c.Cause, c.Before.Count, c.After.Count)
	}
}

func (c *Cause) matters(more, less Tally) bool {
	added := time.Duration((more.Share - less.Share) * float64(more.run))
	switch {
	case slices.Contains(noisy, c.Cause):
		// Setting up costs a short run as much as a long one, so the total must have grown as well as the rate.
		return more.Longest >= max(longStall, lengthFactor*less.Longest) ||
			added >= noisyCost && more.Share-less.Share >= noisyShare && more.Total >= changeFactor*less.Total
	case !c.timed() || rules.Named(c.Cause).OnTheWire:
		return true
	}
	return added >= leastCost
}

func (c *Cause) longer(more, less Tally) bool {
	return c.timed() && (more.Total/time.Duration(more.Count) >= lengthFactor*less.Total/time.Duration(less.Count) || more.Longest >= lengthFactor*less.Longest)
}

// byChance is how likely one run is to get so many of the findings or more, if both have the same rate: a binomial tail.
func byChance(more, less Tally) (tail float64) {
	n, p := float64(more.Count+less.Count), float64(more.run)/float64(more.run+less.run)
	logFactorial := func(x float64) float64 {
		value, _ := math.Lgamma(x + 1)
		return value
	}
	for k := float64(more.Count); k <= n; k++ {
		tail += math.Exp(logFactorial(n) - logFactorial(k) - logFactorial(n-k) + k*math.Log(p) + (n-k)*math.Log1p(-p))
	}
	return tail
}

// phrase reads like "rnr-retry appeared".
func (c *Cause) phrase() string {
	phrase := fmt.Sprint(c.Cause, " ", c.Change)
	if c.Change == Worse || c.Change == Better {
		phrase = fmt.Sprint(c.Cause, " got ", c.Change)
	}
	if c.Unclear != "" {
		phrase += " (not certain)"
	}
	return phrase
}
