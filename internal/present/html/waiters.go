package html

import (
	"cmp"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// waiter is a finding with its edges both ways, or a process that has gone, with the finding that says so.
type waiter struct {
	*diagnose.Finding
	process fact.Process
	// fate is empty unless the process has gone.
	fate   string
	on, by []*waiter
	// cycle is the same for all who lead to each other, and nil for one that is in no cycle.
	cycle *waiter
	// importance is its finding's place, the worst first.
	importance int
}

type processKey struct {
	host string
	pid  int64
}

func (w *waiter) key() processKey { return processKey{w.process.Host, w.process.PID} }

func (w *waiter) isRoot() bool { return len(w.on) == 0 }

func (w *waiter) state() string { return cmp.Or(w.fate, string(w.Cause)) }

func (w *waiter) stack() []event.Frame {
	if w.fate != "" {
		return nil
	}
	return w.ProgramStack()
}

func (w *waiter) prominence() int {
	switch {
	case w.isRoot():
		return 0
	case w.cycle != nil:
		return 1
	}
	return 2
}

type waiters map[*diagnose.Finding]*waiter

// newWaiters takes the findings with the worst first.
func newWaiters(findings []*diagnose.Finding) waiters {
	all := make(waiters, len(findings))
	for i, f := range findings {
		all[f] = &waiter{Finding: f, process: fact.Process{Host: f.Host.Name, PID: f.PID, Comm: f.Comm, Rank: f.Rank}, importance: i}
	}
	departed := map[processKey]*waiter{}
	for _, f := range findings {
		w := all[f]
		for _, known := range f.Facts {
			if gone, is := known.(rules.WaitsForDeparted); is {
				ghost := &waiter{Finding: f, process: gone.Process, fate: gone.Fate(), importance: w.importance}
				departed[ghost.key()] = cmp.Or(departed[ghost.key()], ghost)
				w.waitOn(departed[ghost.key()])
			}
		}
		if len(w.on) > 0 {
			continue
		}
		for _, other := range f.WaitsOn {
			w.waitOn(all[other])
		}
		if len(w.on) == 0 {
			w.waitOn(all[f.CausedBy])
		}
	}
	return all
}

func (w *waiter) waitOn(other *waiter) {
	if other != nil && other != w {
		w.on, other.by = append(w.on, other), append(other.by, w)
	}
}

// linkedTo gives all who are joined to a finding by edges either way: roots first, then cycles, and then the worst.
func (all waiters) linkedTo(f *diagnose.Finding) []*waiter {
	linked := walk(all[f], map[*waiter]bool{}, nil, func(w *waiter) []*waiter { return slices.Concat(w.on, w.by) })
	markCycles(linked)
	slices.SortFunc(linked, func(a, b *waiter) int { return cmp.Or(a.prominence()-b.prominence(), a.importance-b.importance) })
	return linked
}

// walk appends those that can be reached and are not yet seen, each after those that it leads to.
func walk(w *waiter, seen map[*waiter]bool, found []*waiter, next func(*waiter) []*waiter) []*waiter {
	if seen[w] {
		return found
	}
	seen[w] = true
	for _, other := range next(w) {
		found = walk(other, seen, found, next)
	}
	return append(found, w)
}

// markCycles finds the strongly connected components, by Kosaraju's two walks.
func markCycles(linked []*waiter) {
	var finished []*waiter
	seen := map[*waiter]bool{}
	for _, w := range linked {
		finished = walk(w, seen, finished, func(w *waiter) []*waiter { return w.on })
	}
	clear(seen)
	for _, w := range slices.Backward(finished) {
		if members := walk(w, seen, nil, func(w *waiter) []*waiter { return w.by }); len(members) > 1 {
			for _, member := range members {
				member.cycle = w
			}
		}
	}
}
