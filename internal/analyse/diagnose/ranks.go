package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file groups and heads the findings of a job of ranks by who held up whom.

// Fold is the ranks that were at one place in their program.
type Fold struct {
	// Ranks reads like "0-1, 3-127". Count is how many those are.
	Ranks string
	Count int
	// Stack begins at the library function that the program had called.
	Stack []event.Frame
}

// ProgramStack is where its program was, which for an event loop is not its own stack.
func (f *Finding) ProgramStack() []event.Frame { return f.stall.ProgramStack() }

// process is the finding's, or nil if it fits several.
func (f *Finding) process() *evidence.Party { return f.party }

// followers gives, for each root, the findings of its job's other ranks that it caused.
func (r *Report) followers() map[*Finding][]*Finding {
	followers := map[*Finding][]*Finding{}
	for _, f := range r.Findings {
		if root := f.CausedBy; root != nil && f.process().InTeam() && root.process().InTeam() && f.process() != root.process() {
			followers[root] = append(followers[root], f)
		}
	}
	return followers
}

// culprits gives the roots that are grouped by their process: those of the few ranks that held their jobs up for longest.
func (r *Report) culprits(followers map[*Finding][]*Finding) map[*Finding]*evidence.Party {
	const mostCulprits = 8
	totals, culprits := map[*evidence.Party]time.Duration{}, map[*Finding]*evidence.Party{}
	var parties []*evidence.Party
	for _, f := range r.Findings {
		if len(followers[f]) == 0 || f.Duration < hiccup || f.rule.Class != rules.Fault || f.Cause == rules.Deadlock || f.Cause == rules.PeerGone {
			continue
		}
		p := f.process()
		if totals[p] == 0 {
			parties = append(parties, p)
		}
		culprits[f], totals[p] = p, totals[p]+f.Duration
	}
	slices.SortStableFunc(parties, func(x, y *evidence.Party) int { return cmp.Compare(totals[y], totals[x]) })
	parties = parties[:min(len(parties), mostCulprits)]
	maps.DeleteFunc(culprits, func(_ *Finding, p *evidence.Party) bool { return !slices.Contains(parties, p) })
	return culprits
}

// compareHarm puts what keeps a job hanging above any sum of stalls that it got over.
func compareHarm(x, y *Group) int {
	hung := func(g *Group) time.Duration {
		if f := g.Longest; f.Ongoing && f.Duration >= time.Second && f.rule.Class == rules.Fault {
			return f.Duration
		}
		return 0
	}
	return cmp.Or(cmp.Compare(hung(x), hung(y)), cmp.Compare(x.Total+x.caused, y.Total+y.caused))
}

func factOf[T fact.Fact](f *Finding) (found T, has bool) {
	for _, known := range f.Facts {
		if found, has = known.(T); has {
			break
		}
	}
	return found, has
}

// rankHeadline is empty for a group that is not about ranks.
func (g *Group) rankHeadline(followers map[*Finding][]*Finding, run time.Duration) string {
	f, length := g.Longest, units.Duration(g.Longest.Duration)
	if g.Consequence || !f.process().InTeam() {
		return ""
	}
	waiters := map[*evidence.Party]bool{}
	for _, root := range g.Findings {
		for _, other := range followers[root] {
			waiters[other.process()] = true
		}
	}
	if cycle, is := factOf[rules.Cycle](f); is {
		return fmt.Sprintf("%s waited for each other for %s: deadlock (%s)", units.Count(cycle.Size, "rank"), length, g.Confidence)
	}
	if gone, is := factOf[rules.WaitsForDeparted](f); is && g.Count == 1 {
		return fmt.Sprintf("%v %s, and %s waited on for %s (%s)", gone.Process, gone.Fate(), units.Count(len(waiters)+1, "rank"), length, g.Confidence)
	}
	if g.culprit == nil {
		return ""
	}
	why, how := f.Title(), "for "+length
	if lagged, is := factOf[rules.Lagged](f); is {
		why = lagged.String()
	}
	if g.Count > 1 {
		how = fmt.Sprintf("%d times, for %s of a %s run (%d%%)", g.Count, units.Duration(g.Total), units.Duration(run), 100*g.Total/max(run, g.Total))
	}
	if rivals, are := factOf[rules.Candidates](f); are {
		return fmt.Sprintf("%v, one of %d candidates, held up %s %s: %s (%s)", fact.ProcessOf(g.culprit), rivals.Count+1, units.Count(len(waiters), "rank"), how, why, g.Confidence)
	}
	return fmt.Sprintf("%v held up %s %s: %s (%s)", fact.ProcessOf(g.culprit), units.Count(len(waiters), "rank"), how, why, g.Confidence)
}

// fold gathers the ranks that took part in the group's longest finding by their stacks, the rarest first.
func (g *Group) fold(followers map[*Finding][]*Finding) (folds []Fold) {
	if g.Consequence {
		return nil
	}
	involved := append([]*Finding{g.Longest}, followers[g.Longest]...)
	for _, f := range g.Findings {
		// Ranks that wait for each other, or for what was not seen, have no root to gather them.
		s, first := f.stall, g.Longest.stall
		if f != g.Longest && (s.Knot != nil && s.Knot == first.Knot || s.Stranded != "" && first.Stranded != "") {
			involved = append(append(involved, f), followers[f]...)
		}
	}
	at, ranks := map[string]int{}, [][]int64(nil)
	for _, f := range involved {
		stack := f.stall.ProgramStack()
		if f.Rank == nil || len(stack) == 0 {
			continue
		}
		site := evidence.SiteOf(stack)
		if _, known := at[site]; !known {
			at[site], folds, ranks = len(folds), append(folds, Fold{Stack: evidence.Outward(stack)}), append(ranks, nil)
		}
		ranks[at[site]] = append(ranks[at[site]], *f.Rank)
	}
	total := 0
	for i, numbers := range ranks {
		slices.Sort(numbers)
		numbers = slices.Compact(numbers)
		folds[i].Ranks, folds[i].Count, total = ListRanks(numbers), len(numbers), total+len(numbers)
	}
	if total < 2 {
		return nil
	}
	slices.SortStableFunc(folds, func(x, y Fold) int { return cmp.Compare(x.Count, y.Count) })
	return folds
}

// ListRanks reads like "0-1, 3-127".
func ListRanks(sorted []int64) string {
	const mostRanges = 12
	var ranges []string
	for first := 0; first < len(sorted); {
		if len(ranges) == mostRanges {
			return strings.Join(ranges, ", ") + ", ..."
		}
		last := first
		for last+1 < len(sorted) && sorted[last+1] == sorted[last]+1 {
			last++
		}
		if ranges = append(ranges, fmt.Sprint(sorted[first])); last > first {
			ranges[len(ranges)-1] += fmt.Sprint("-", sorted[last])
		}
		first = last + 1
	}
	return strings.Join(ranges, ", ")
}
