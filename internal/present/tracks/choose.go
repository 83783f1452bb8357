package tracks

import (
	"cmp"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/present/scope"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Request says which tracks are wanted, and how much of them.
type Request struct {
	// Findings have the worst first, and Scopes has an entry for each.
	Findings []*diagnose.Finding
	Scopes   []scope.Set
	// Others adds the tracks that have no part in any of them.
	Others bool
	// Window leaves out the states that do not touch it, unless it is nil.
	Window *model.Span
	// Tracks and States are the most that are kept in all.
	Tracks, States int
}

// Choice is what fitted.
type Choice struct {
	// Tracks are in the order of their hosts and processes.
	Tracks []*Track
	// OmittedTracks were wanted too. OmittedStates counts their states, and those in Omitted stretches.
	OmittedTracks, OmittedStates int
}

// mostOfFinding is the tracks that the worst finding gets before the next has any. The nth gets an nth, and at least one.
const mostOfFinding = 48

// Choose keeps the tracks and the states of the findings first, and then the busiest tracks and the longest states.
func Choose(job *merge.Job, r Request) (c Choice) {
	l := list(job)
	place := make(map[*Track]int, len(l.all))
	for i, t := range l.all {
		place[t] = i
	}
	var first, later []*Track
	near := map[*Track][]model.Span{}
	for i, f := range r.Findings {
		var own []*Track
		for object := range r.Scopes[i] {
			own = append(own, l.of[object]...)
		}
		distance := distanceFrom(job, f)
		slices.SortFunc(own, func(a, b *Track) int { return cmp.Or(distance(a)-distance(b), place[a]-place[b]) })
		for _, t := range own {
			near[t] = append(near[t], model.Span{Start: f.Start, End: f.End()})
		}
		split := min(len(own), max(mostOfFinding/(i+1), 1))
		first, later = append(first, own[:split]...), append(later, own[split:]...)
	}
	if r.Others {
		later = append(later, slices.SortedStableFunc(slices.Values(l.all), func(a, b *Track) int { return b.states - a.states })...)
	}
	taken := map[*Track]bool{}
	for _, t := range slices.Concat(first, later) {
		switch {
		case taken[t]:
		case len(c.Tracks) < r.Tracks:
			c.Tracks = append(c.Tracks, t)
		default:
			c.OmittedTracks, c.OmittedStates = c.OmittedTracks+1, c.OmittedStates+t.states
		}
		taken[t] = true
	}
	// The shortest go first, so that what they leave of their shares goes to the others.
	slices.SortStableFunc(c.Tracks, func(a, b *Track) int { return a.states - b.states })
	left := r.States
	for i, t := range c.Tracks {
		kept, omitted := t.fill(r.Window, near[t], max(left/(len(c.Tracks)-i), 1))
		left, c.OmittedStates = left-kept, c.OmittedStates+omitted
	}
	c.Tracks = slices.DeleteFunc(c.Tracks, func(t *Track) bool { return len(t.Stretches) == 0 })
	slices.SortFunc(c.Tracks, func(a, b *Track) int { return place[a] - place[b] })
	return c
}

// distanceFrom orders a finding's tracks: its thread and its QP's two ends, then threads and shared queues, and then other QPs.
func distanceFrom(job *merge.Job, f *diagnose.Finding) func(*Track) int {
	peer, _ := job.Peer(f.QP)
	isEnd := func(t *Track, end merge.End) bool {
		return end.QP != nil && t.Object == scope.Object{Host: end.Host, Sort: scope.QP, Device: end.QP.Device, ID: end.QP.QPN}
	}
	return func(t *Track) int {
		switch own := t.Host == f.Host && t.PID == f.PID; {
		case own && t.Sort == scope.Thread && t.ID == f.TID, isEnd(t, merge.End{Host: f.Host, QP: f.QP}), isEnd(t, peer):
			return 0
		case own && t.Sort != scope.QP:
			return 1
		case t.Sort != scope.QP:
			return 2
		case own:
			return 3
		}
		return 4
	}
}

// fill gives a track at most so many states, and a stretch for each run of the others.
func (t *Track) fill(window *model.Span, near []model.Span, most int) (kept, omitted int) {
	var all []Stretch
	for _, life := range t.lives {
		all = append(all, life()...)
	}
	if window != nil {
		all = model.During(all, *window)
	}
	keep := pick(all, near, most)
	for i, s := range all {
		if keep[i] {
			t.Stretches, kept = append(t.Stretches, s), kept+1
			continue
		}
		if omitted += s.States; i == 0 || keep[i-1] {
			t.Stretches = append(t.Stretches, Stretch{Span: s.Span, Within: s.Within, Look: Omitted, Depth: event.Unknown})
		}
		run := &t.Stretches[len(t.Stretches)-1]
		run.End, run.States = s.End, run.States+s.States
		run.Words = units.Count(run.States, "state") + " left out"
	}
	return kept, omitted
}

// pick takes the state that covers most of each span, then the others in and beside the spans, and then the longest.
func pick(all []Stretch, near []model.Span, most int) []bool {
	const (
		far = iota
		beside
		chief
	)
	tier, order := make([]int, len(all)), make([]int, len(all))
	// first holds the earliest of the spans that gave each state its tier.
	first := make([]int, len(all))
	for i := range order {
		order[i] = i
	}
	for n, span := range slices.Backward(near) {
		touching := model.DuringFunc(order, span.Widen(1), func(i int) model.Span { return all[i].Span })
		if len(touching) == 0 {
			continue
		}
		for _, i := range touching {
			if tier[i] != chief {
				tier[i], first[i] = beside, n
			}
		}
		i := slices.MaxFunc(touching, func(a, b int) int { return cmp.Compare(span.Overlap(all[a].Span), span.Overlap(all[b].Span)) })
		tier[i], first[i] = chief, n
	}
	slices.SortStableFunc(order, func(a, b int) int {
		return cmp.Or(tier[b]-tier[a], first[a]-first[b], cmp.Compare(all[b].Duration(), all[a].Duration()))
	})
	keep := make([]bool, len(all))
	for _, i := range order[:min(len(order), most)] {
		keep[i] = true
	}
	return keep
}
