package html

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
)

const (
	// mostUnfolded is the most processes that each get a node, whatever their stacks.
	mostUnfolded = 5
	// mostNodes is about what can be told apart in a picture. The rest share one more.
	mostNodes = 6
	// nodeFrames is enough for a library's function, and the program's that called it.
	nodeFrames = 2
)

// graph is who waits for whom, among findings that lead to one another.
type graph struct {
	Nodes []node `json:"nodes"`
	Edges []arc  `json:"edges"`
}

// node is a process, or several that were at one place for one cause.
type node struct {
	Name string `json:"name"`
	// Count is its processes, and Members says which, or where the one is.
	Count   int      `json:"count"`
	Members string   `json:"members"`
	Cause   string   `json:"cause"`
	Tone    string   `json:"tone"`
	Stack   []string `json:"stack"`
	Root    bool     `json:"root"`
	Cycle   bool     `json:"cycle"`
	// Finding is the id of the one that stands for it.
	Finding int `json:"finding"`
}

// arc leads from a node that waits to one that it waits on, which may be the same.
type arc struct {
	From  int  `json:"from"`
	To    int  `json:"to"`
	Cycle bool `json:"cycle"`
}

// seat is where a finding is drawn: the indexes of its graph and of its node.
type seat [2]int

// chooseFindings gives the worst findings, each with those that stand for the nodes of its graph, so that every node leads somewhere.
func chooseFindings(r *diagnose.Report, most int) (findings []*diagnose.Finding, graphs []graph, seats map[*diagnose.Finding]seat) {
	ranked := r.ByImportance()
	waiters, chosen, seats := newWaiters(ranked), map[*diagnose.Finding]bool{}, map[*diagnose.Finding]seat{}
	for _, f := range ranked {
		if len(chosen) >= most {
			break
		}
		chosen[f] = true
		if _, drawn := seats[f]; drawn {
			continue
		}
		folds := fold(waiters.linkedTo(f))
		if len(folds) == 0 {
			continue
		}
		for i, members := range folds {
			chosen[members[0].Finding] = true
			for _, w := range members {
				if w.fate == "" {
					seats[w.Finding] = seat{len(graphs), i}
				}
			}
		}
		graphs = append(graphs, newGraph(folds))
	}
	// The way from a consequence to its root must lead somewhere.
	for _, f := range ranked {
		for ; chosen[f] && f.CausedBy != nil && !chosen[f.CausedBy]; f = f.CausedBy {
			chosen[f.CausedBy] = true
		}
	}
	return slices.DeleteFunc(ranked, func(f *diagnose.Finding) bool { return !chosen[f] }), graphs, seats
}

// fold gathers the waiters into nodes, roots first. It gives none if they are all of one process.
func fold(all []*waiter) [][]*waiter {
	byProcess := groupBy(all, func(w *waiter) any { return w.key() })
	if len(byProcess) < 2 {
		return nil
	} else if len(byProcess) <= mostUnfolded {
		return byProcess
	}
	type likeness struct {
		site, state string
		root, cycle bool
	}
	var folds [][]*waiter
	for _, alike := range groupBy(byProcess, func(process []*waiter) any {
		w := process[0]
		return likeness{evidence.SiteOf(w.stack()), w.state(), w.isRoot(), w.cycle != nil}
	}) {
		folds = append(folds, slices.Concat(alike...))
	}
	if len(folds) > mostNodes+1 {
		slices.SortStableFunc(folds, func(a, b []*waiter) int { return cmp.Or(a[0].prominence()-b[0].prominence(), len(b)-len(a)) })
		folds = append(folds[:mostNodes], slices.Concat(folds[mostNodes:]...))
	}
	return folds
}

// groupBy keeps the order of the items, and puts the groups in the order of their first.
func groupBy[T any](items []T, keyOf func(T) any) (groups [][]T) {
	var keys table[any]
	for _, item := range items {
		i := keys.number(keyOf(item))
		if i == len(groups) {
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], item)
	}
	return groups
}

func newGraph(folds [][]*waiter) graph {
	g, nodeOf := graph{Edges: []arc{}}, map[*waiter]int{}
	for i, members := range folds {
		g.Nodes = append(g.Nodes, newNode(members))
		for _, w := range members {
			nodeOf[w] = i
		}
	}
	var ends table[[2]int]
	for _, w := range slices.Concat(folds...) {
		for _, other := range w.on {
			if other.key() == w.key() {
				continue
			}
			i := ends.number([2]int{nodeOf[w], nodeOf[other]})
			if i == len(g.Edges) {
				g.Edges = append(g.Edges, arc{From: nodeOf[w], To: nodeOf[other]})
			}
			g.Edges[i].Cycle = g.Edges[i].Cycle || w.cycle != nil && w.cycle == other.cycle
		}
	}
	return g
}

func newNode(members []*waiter) node {
	first, processes := members[0], groupBy(members, func(w *waiter) any { return w.key() })
	n := node{Count: len(processes), Cause: first.state(), Tone: toneOf(first.Finding), Stack: []string{}, Finding: first.ID}
	n.Root, n.Cycle = first.isRoot(), first.cycle != nil
	stack := evidence.Outward(first.stack())
	var all []fact.Process
	site := evidence.SiteOf(first.stack())
	for _, process := range processes {
		w := process[0]
		if all = append(all, w.process); evidence.SiteOf(w.stack()) != site || w.state() != first.state() {
			n.Cause, stack = "at various places", nil
		}
		n.Root, n.Cycle = n.Root && w.isRoot(), n.Cycle && w.cycle != nil
	}
	for _, frame := range head(stack, nodeFrames) {
		n.Stack = append(n.Stack, clip(frame.String()))
	}
	name, where := nameProcesses(all)
	n.Name, n.Members = clip(name), clip(where)
	return n
}

// nameProcesses reads like "rank 2" and "pid 409 on node7", or like "127 ranks" and "0-1, 3-127".
func nameProcesses(all []fact.Process) (name, members string) {
	const mostNamed = 8
	if p := all[0]; len(all) == 1 {
		if name = cmp.Or(p.Comm, "a process"); p.Rank != nil {
			name = fmt.Sprint("rank ", *p.Rank)
		}
		return name, fmt.Sprintf("pid %d on %s", p.PID, p.Host)
	}
	var ranks []int64
	for _, p := range all {
		if p.Rank != nil {
			ranks = append(ranks, *p.Rank)
		}
	}
	if slices.Sort(ranks); len(ranks) == len(all) {
		return units.Count(len(all), "rank"), diagnose.ListRanks(slices.Compact(ranks))
	}
	var names []string
	for _, p := range head(all, mostNamed) {
		names = append(names, p.String())
	}
	if len(all) > mostNamed {
		names = append(names, "...")
	}
	return fmt.Sprintf("%d processes", len(all)), strings.Join(names, ", ")
}
