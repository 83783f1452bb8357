package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
)

// Report is the diagnosis of a job. Renderers decide nothing: they show this.
// Its strings may hold text from the traced program, which a renderer must escape.
type Report struct {
	Job *merge.Job
	// Verdict is the whole report in one line.
	Verdict string
	// Judged is false if a cut or a loss could hide a finding. Caveat then says which, in the words of the verdict.
	Judged bool
	Caveat string
	// Findings are in time order, with ids from 1.
	Findings []*Finding
	// Folded counts the repeats that are in the groups' and the rankings' figures, but not in Findings.
	Folded int
	// Groups gathers repeats. Root causes come first, the costliest at the head.
	Groups []*Group
	// Latency sums the hosts' histograms by stage and driver.
	Latency []*model.Latency
	// Coverage has an entry for each of Job.Hosts.
	Coverage []Coverage
	// HostRanking and PairRanking order the culprits by the stall time that they caused.
	HostRanking, PairRanking []Rank

	run           time.Duration
	foldedCharges charges
}

// Group is the findings that share a cause and a confidence.
type Group struct {
	Cause      rules.Cause
	Confidence Confidence
	// Consequence is true if other findings caused these.
	Consequence bool
	// Minor is true of short stalls that must not bury the main group.
	Minor bool
	// Headline reads like "35 stalls, 23.6 s of a 25.0 s run: receiver not ready (confirmed)".
	Headline string
	Findings []*Finding
	Longest  *Finding
	// Count and Total include the repeats that were folded.
	Count int
	Total time.Duration
	// Folds has the ranks that took part in Longest, by their stacks.
	Folds []Fold

	// culprit is the rank that all these findings are of, where they are grouped by that and not by confidence.
	culprit *evidence.Party
	// caused is the time that other ranks waited behind them.
	caused time.Duration
}

// Worst is the finding to look at first, or nil if there is none.
func (r *Report) Worst() *Finding {
	if len(r.Groups) == 0 {
		return nil
	}
	return r.Groups[0].Longest
}

// ByImportance lists the longest finding of each group, and then the rest by length.
func (r *Report) ByImportance() []*Finding {
	var first []*Finding
	for _, group := range r.Groups {
		first = append(first, group.Longest)
	}
	rest := slices.DeleteFunc(slices.Clone(r.Findings), func(f *Finding) bool { return slices.Contains(first, f) })
	slices.SortStableFunc(rest, func(a, b *Finding) int { return cmp.Compare(b.Duration, a.Duration) })
	return append(first, rest...)
}

const (
	// A group of stalls that are all shorter than hiccup is minor if it cost under one part in minorPart of the
	// first group, or follows a failure or the leadingGroups. It goes behind a late peer whose one wait cost
	// dwarfingFactor times as much.
	leadingGroups  = 3
	hiccup         = 100 * time.Millisecond
	minorPart      = 10
	dwarfingFactor = 20
)

// numbered puts findings in time order, and gives them their ids.
func numbered(findings []*Finding) []*Finding {
	slices.SortStableFunc(findings, func(x, y *Finding) int {
		return cmp.Or(cmp.Compare(x.Start, y.Start), cmp.Compare(y.rule.Class, x.rule.Class))
	})
	for i, f := range findings {
		f.ID = i + 1
	}
	return findings
}

func newReport(job *merge.Job, findings []*Finding, folded charges) *Report {
	r := &Report{Job: job, Findings: numbered(findings), run: runTime(job), foldedCharges: folded}
	for _, f := range findings {
		r.Folded += f.Folded.Count
	}
	r.warnOfFolding()
	var latencies []*model.Latency
	for _, host := range job.Hosts {
		latencies = append(latencies, host.Latency...)
	}
	r.Latency = model.Sum(latencies)
	blind := r.blindSpots()
	for _, host := range job.Hosts {
		r.Coverage = append(r.Coverage, coverageOf(host, blind.sawAllWaits()))
	}
	r.nameTraces()
	r.group()
	r.rank()
	r.conclude(blind)
	return r
}

func (r *Report) group() {
	followers := r.followers()
	culprits := r.culprits(followers)
	for _, f := range r.Findings {
		i := slices.IndexFunc(r.Groups, func(g *Group) bool {
			return g.Cause == f.Cause && g.Longest.Title() == f.Title() && g.Consequence == (f.CausedBy != nil) &&
				g.culprit == culprits[f] && (g.culprit != nil || g.Confidence == f.Confidence)
		})
		if i < 0 {
			i = len(r.Groups)
			r.Groups = append(r.Groups, &Group{Cause: f.Cause, Confidence: f.Confidence, Consequence: f.CausedBy != nil, Longest: f, culprit: culprits[f]})
		}
		g := r.Groups[i]
		g.Findings, g.Count, g.Total = append(g.Findings, f), g.Count+f.Count(), g.Total+f.Total()
		for _, other := range followers[f] {
			g.caused += other.Total()
		}
		if f.Duration > g.Longest.Duration {
			g.Longest, g.Confidence = f, f.Confidence
		}
	}
	slices.SortStableFunc(r.Groups, func(x, y *Group) int {
		return cmp.Or(cmp.Compare(r.precedence(x), r.precedence(y)), compareHarm(y, x))
	})
	for i, g := range r.Groups {
		g.Folds = g.fold(followers)
		g.Headline, g.Minor = cmp.Or(g.rankHeadline(followers, r.run), g.headline(r.run)), i > 0 && g.isMinor(i, r.Groups[0])
	}
}

func (g *Group) isMinor(place int, first *Group) bool {
	if g.Cause.IsFailure() || g.Longest.Duration >= hiccup {
		return false
	}
	return place >= leadingGroups || first.Cause.IsFailure() || g.Total < first.Total/minorPart
}

// precedence puts failures first and consequences last. A hiccup does not go ahead of a late peer
// that cost far more, or the verdict would be about the hiccup.
func (r *Report) precedence(g *Group) int {
	dwarfed := slices.ContainsFunc(r.Groups, func(other *Group) bool {
		return !other.Consequence && other.Longest.Duration > dwarfingFactor*g.Total && g.Longest.Duration < hiccup
	})
	switch {
	case g.Consequence:
		return 4
	case g.Cause.IsFailure():
		return 0
	case dwarfed:
		return 3
	case g.Longest.rule.Class == rules.Fault:
		return 1
	}
	return 2
}

func (g *Group) headline(run time.Duration) string {
	title := g.Longest.Title()
	if g.Consequence && g.Cause == rules.PeerLate {
		title = "waiting on the findings above"
	} else if g.Consequence {
		title += ", as a result of the findings above"
	}
	if g.Confidence != None {
		title += fmt.Sprintf(" (%s)", g.Confidence)
	}
	if g.Cause.IsFailure() {
		return fmt.Sprintf("%s: %s", units.Count(g.Count, "failure"), title)
	}
	noun, total := "stall", units.Duration(g.Total)
	if !slices.ContainsFunc(g.Findings, func(f *Finding) bool { return !f.Ongoing }) {
		noun = "unfinished wait"
	}
	if g.Total == 0 {
		return fmt.Sprintf("%s of unknown length in a %s run: %s", units.Count(g.Count, noun), units.Duration(run), title)
	}
	if slices.ContainsFunc(g.Findings, func(f *Finding) bool { return f.Estimated }) {
		total = "about " + total
	}
	if g.Total > run {
		return fmt.Sprintf("%s, %s in all, in a %s run: %s", units.Count(g.Count, noun), total, units.Duration(run), title)
	}
	return fmt.Sprintf("%s, %s of a %s run: %s", units.Count(g.Count, noun), total, units.Duration(run), title)
}
