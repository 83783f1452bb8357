package evidence

import (
	"cmp"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file builds the wait-for graph. A wait has an edge to whatever each peer was at as the wait ended: another wait,
// a fault, work of its own, or nothing, since it had gone. The graph is then searched backwards from where the edges end.

// Edge says what held a wait up.
type Edge struct {
	Wait *Stall
	// On are the stalls that it directly waited on, and the first leads to Root. With no Root they may lead back to it.
	On   []*Stall
	Root *Stall
	// Certain is true if the first is the only one that it could have been waiting on, or the only root there is.
	Certain bool
}

// Graph is who waited for whom.
type Graph struct {
	// Laggards are new stalls, of the processes that others waited for.
	Laggards []*Stall
	// Idlers are the sleeps of event loops that their ranks wanted nothing of.
	Idlers []*Stall
	// Edges come after those of the waits that they lead to.
	Edges []Edge
}

// role is what a node is. Of the roots that a wait leads to, the first in this order is taken.
type role int

const (
	faulty role = iota
	killed
	busy
	// unclear is a thread that runs, and may be waiting on memory that is not watched, as for a GPU or a rank of its host.
	unclear
	left
	waiting
)

// mostEdges bounds the direct edges that a wait keeps. In a mesh it may be waiting on every rank.
const mostEdges = 4

type node struct {
	role  role
	party *Party
	// span is on the job's clock.
	span    model.Span
	ongoing bool
	// stall is nil for a busy process until it is found to lag, and for one that has gone.
	stall *Stall
	work  *stretch
	gone  *Gone

	out, in []*node
	// connected counts the first edges, which QPs vouch for. The others go to ranks of the same job.
	connected int
	// blind says why it may have been waiting for something that has no node.
	blind Blind
	// echo marks a fault that only follows from what its peer was at.
	echo bool
	idle bool

	root     *node
	depth    int
	parents  []*node
	together *cluster
}

// nodeList finds nodes by time.
type nodeList []*node

// near lists those that may overlap a wait. The list is in order of End.
func (l nodeList) near(w *node, slack time.Duration) nodeList {
	// Only so many can be under way at once.
	const concurrent = 256
	from := w.span.Start - int64(slack)
	if len(l) > 0 && w.ongoing {
		from = min(from, l[len(l)-1].span.End-int64(slack))
	}
	first, _ := slices.BinarySearchFunc(l, from, func(n *node, start int64) int { return cmp.Compare(n.span.End, start) })
	last := first
	for last < min(len(l), first+concurrent) && (w.ongoing || l[last].span.End <= w.span.End+int64(slack) || last < first+mostEdges) {
		last++
	}
	return l[first:last]
}

func (l nodeList) sort() {
	slices.SortStableFunc(l, func(x, y *node) int { return cmp.Compare(x.span.End, y.span.End) })
}

// standing is the nodes of one process.
type standing struct {
	waits, faults, work nodeList
	workKnown           bool
	gone                *node
}

type grapher struct {
	*Job
	waits, roots []*node
	of           map[*Party]*standing
	linksOfSet   map[*qpSet][]*link
	exceptions   map[moment][]*Party
	oddOnes      map[*team]*Party
}

// Untangle links the waits in which nothing went wrong to the faults and processes that held them up. An echo is a fault
// that is itself held up by its peer. It adds what it finds to the waits, as their Gone, Knot, Stranded and Awaited.
func (j *Job) Untangle(waits, faults, echoes []*Stall) (graph Graph) {
	g := &grapher{
		Job: j, of: map[*Party]*standing{}, linksOfSet: map[*qpSet][]*link{}, exceptions: map[moment][]*Party{}, oddOnes: map[*team]*Party{},
	}
	g.addNodes(waits, faults, echoes)
	g.waits = slices.DeleteFunc(g.waits, func(w *node) bool {
		if w.idle = g.idles(w); w.idle {
			graph.Idlers = append(graph.Idlers, w.stall)
		}
		return w.idle
	})
	for _, w := range g.waits {
		if g.connect(w); !w.echo {
			w.stall.Gone = g.disconnected(w)
		}
	}
	g.connectStrays()
	order := g.search()
	for _, w := range g.waits {
		if w.ongoing && w.root == nil && !w.echo && w.stall.Gone == nil && w.blind == UntracedPeer {
			w.stall.Gone = g.vanished(w)
		}
	}
	graph.Laggards = g.laggards(order)
	for _, w := range order {
		if edge, linked := w.edge(); linked {
			graph.Edges = append(graph.Edges, edge)
		}
	}
	graph.Edges = append(graph.Edges, g.knots()...)
	return graph
}

func (g *grapher) standing(p *Party) *standing {
	if g.of[p] == nil {
		g.of[p] = &standing{}
	}
	return g.of[p]
}

func onJobClock(host *merge.Host, span model.Span) model.Span {
	return model.Span{Start: host.Clock.ToJob(span.Start), End: host.Clock.ToJob(span.End)}
}

func (j *Job) nodeOf(s *Stall, r role) *node {
	return &node{role: r, party: j.PartyOf(s.Host, s.PID), span: onJobClock(s.Host, s.Span), ongoing: s.Ongoing, stall: s}
}

func (g *grapher) addNodes(waits, faults, echoes []*Stall) {
	for i, s := range slices.Concat(waits, echoes) {
		// With no samples, the sleeps that ended are linked by their connections alone.
		if !s.Ongoing && s.Host.Meta.ThreadPeriod == 0 {
			continue
		}
		if n := g.nodeOf(s, waiting); n.party != nil {
			n.echo, g.waits = i >= len(waits), append(g.waits, n)
			g.standing(n.party).waits = append(g.standing(n.party).waits, n)
		}
	}
	for _, s := range faults {
		if n := g.nodeOf(s, faulty); n.party != nil && len(g.waits) > 0 && !s.Unplaced() {
			g.roots = append(g.roots, n)
			g.standing(n.party).faults = append(g.standing(n.party).faults, n)
		}
	}
	for _, own := range g.of {
		own.waits.sort()
		own.faults.sort()
	}
}

// linksFor gives the links by which a wait could have been ended.
func (g *grapher) linksFor(w *node) []*link {
	switch s := w.stall; {
	case w.echo:
		return g.linksOf(w.party, []*model.QP{s.QP})
	case s.Wait == nil:
		return w.party.links
	case s.Wait.Queue != nil:
		return g.linksOf(w.party, []*model.QP{s.Wait.Queue})
	}
	set := w.stall.Wait.qpSet
	if g.linksOfSet[set] == nil {
		g.linksOfSet[set] = g.linksOf(w.party, set.qps)
	}
	return g.linksOfSet[set]
}

func (g *grapher) connect(w *node) {
	if own := g.faultOf(w.party, w); own != nil && !w.echo {
		w.connected = 1
		w.point(own)
		return
	}
	links := filter(g.linksFor(w), func(l *link) bool { return l.life.Contains(w.stall.Middle()) })
	awaited := w.awaitedAmong(links)
	for _, l := range awaited {
		if l.peer == nil {
			w.blind = UntracedPeer
		} else if n := g.find(l.peer, l, w); n != nil {
			w.point(n)
		} else {
			w.blind = cmp.Or(w.blind, ActivePeer)
		}
	}
	w.connected = len(w.out)
	if t := w.party.team; t != nil && !w.echo && len(awaited) == len(links) {
		// The ranks of a host talk through shared memory.
		for _, p := range t.onHost[w.party.Host.Name] {
			if n := g.find(p, nil, w); p != w.party && n != nil && n.role != waiting {
				w.point(n)
			}
		}
	}
}

func (w *node) point(n *node) {
	if n.role == waiting || !slices.Contains(w.out, n) {
		w.out, n.in = append(w.out, n), append(n.in, w)
	}
}

// awaitedAmong narrows a rank's links to those on which it has posted a receive, if it has none on the others.
// NCCL posts one only when it wants the message.
func (w *node) awaitedAmong(links []*link) []*link {
	if w.party.team == nil || w.stall.Poll == nil {
		return links
	}
	wanted := filter(links, func(l *link) bool {
		return slices.ContainsFunc(l.qps, func(qp *model.QP) bool {
			receives := qp.Receives.At(w.stall.Middle())
			return qp.SRQ != 0 || receives == nil || receives.Is.Motion != event.Still || receives.Is.Posted != 0
		})
	})
	if len(wanted) == 0 {
		return links
	}
	return wanted
}

// find gives what a process was at as a wait ended, or nil if it was at work on its queues, or was not seen.
func (g *grapher) find(p *Party, l *link, w *node) *node {
	gone := g.departure(p, l, w)
	if gone != nil && gone.role == killed {
		return gone
	}
	if fault := g.faultOf(p, w); fault != nil || gone != nil {
		return cmp.Or(fault, gone)
	}
	wait := best(g.standing(p).waits, p, w, w.endsWith)
	if wait != nil && !wait.idle {
		return wait
	}
	return g.workOf(p, w)
}

func (g *grapher) faultOf(p *Party, w *node) *node {
	return best(g.standing(p).faults, p, w, func(fault *node) bool {
		if early := (model.Span{Start: w.span.Start, End: w.span.Middle()}); fault.stall.Failure != nil && w.ongoing {
			return early.Widen(w.slack(p)).Contains(fault.span.End)
		}
		return w.coveredBy(fault)
	})
}

// best picks, of the nodes that fit a wait, the one that covers most of it.
func best(nodes nodeList, p *Party, w *node, fits func(*node) bool) (chosen *node) {
	for _, n := range nodes.near(w, w.slack(p)) {
		if n != w && (chosen == nil || w.span.Overlap(n.span) > w.span.Overlap(chosen.span)) && fits(n) {
			chosen = n
		}
	}
	return chosen
}

// slack is how far apart the ends of a wait and of what it waited for may be.
func (w *node) slack(other *Party) time.Duration {
	// The news takes a while to pass down a chain.
	const passingOn = 10 // One part in so many.
	return samplingLag(w.party.Host) + merge.ErrorBetween(w.party.Host, other.Host) + w.span.Duration()/passingOn
}

// cutShort is true of a wait that ended with its process.
func (w *node) cutShort() bool { return w.ongoing && w.party.Exited != 0 }

// hangsWith reports whether a wait and a node are parts of one hang. Snapshots of it need not overlap,
// but a process that has died waits for nothing that began later.
func (w *node) hangsWith(n *node) bool {
	return w.ongoing && n.ongoing && (!w.cutShort() || n.span.Start < w.span.End)
}

// endsWith reports whether a wait ended as it would if it had been for another node.
func (w *node) endsWith(n *node) bool {
	if w.hangsWith(n) || w.cutShort() && n.span.Start < w.span.Middle() && n.span.End > w.span.End {
		return true
	}
	return time.Duration(w.span.End-n.span.End).Abs() <= w.slack(n.party) &&
		w.span.Overlap(n.span.Widen(merge.ErrorBetween(w.party.Host, n.party.Host))) > 0
}

// coveredBy reports whether a node lasted for half of a wait.
func (w *node) coveredBy(n *node) bool {
	host := n.party.Host
	if w.hangsWith(n) {
		return 2*n.span.Duration() >= min(w.span.Duration(), time.Duration(host.End-host.Start))
	}
	return 2*min(w.span.Overlap(n.span.Widen(merge.ErrorBetween(w.party.Host, host))), n.span.Duration()) >= w.span.Duration()
}

// moment is a sample's worth of a team's time.
type moment struct {
	team *team
	tick int64
}

// connectStrays gives the ranks whose connections lead to no root an edge to any rank of their job that is one.
func (g *grapher) connectStrays() {
	reached := map[*node]bool{}
	for queue := slices.Clone(g.roots); len(queue) > 0; queue = queue[1:] {
		for _, w := range queue[0].in {
			if !reached[w] {
				reached[w], queue = true, append(queue, w)
			}
		}
	}
	for _, w := range g.waits {
		if reached[w] || w.party.team == nil || w.echo {
			continue
		}
		for _, p := range g.exceptionsAt(w) {
			if n := g.find(p, nil, w); p != w.party && n != nil && n.role != waiting {
				w.point(n)
			}
		}
	}
}

// exceptionsAt lists some of the ranks that were not waiting as a wait ended. The waits of one moment share the search.
func (g *grapher) exceptionsAt(w *node) []*Party {
	const mostExceptions = 64
	at := moment{team: w.party.team}
	if !w.ongoing {
		at.tick = w.span.End / int64(samplingLag(w.party.Host))
	}
	found, known := g.exceptions[at]
	for i := 0; !known && i < len(at.team.members) && len(found) < mostExceptions; i++ {
		if n := g.find(at.team.members[i], nil, w); n != nil && n.role != waiting {
			found = append(found, n.party)
		}
	}
	g.exceptions[at] = found
	return found
}

// search gives each wait the nearest root of the first role that it leads to, and lists those waits, the nearest first.
func (g *grapher) search() (order []*node) {
	for r := range waiting {
		queue := filter(g.roots, func(n *node) bool { return n.role == r })
		for _, root := range queue {
			root.root = root
		}
		for ; len(queue) > 0; queue = queue[1:] {
			n := queue[0]
			for _, w := range n.in {
				if w.root == nil && w.accepts(n.root) {
					w.root, w.depth, queue, order = n.root, n.depth+1, append(queue, w), append(order, w)
				}
				if w.root == n.root && w.depth == n.depth+1 && len(w.parents) < mostEdges {
					w.parents = append(w.parents, n)
				}
			}
		}
	}
	return order
}

// accepts keeps a chain of waits from leading to a root that was too short to have held its far end up.
func (w *node) accepts(root *node) bool {
	switch root.role {
	case killed, left:
		return w.hangsWith(root)
	case faulty:
		return root.stall.Failure != nil || w.coveredBy(root)
	}
	return w.coveredBy(root)
}

// edge is false for a wait whose root has no stall: a peer that was merely late, or the first to wait for one that has gone.
func (w *node) edge() (Edge, bool) {
	edge := Edge{Wait: w.stall, Root: w.root.stall}
	if w.root.gone != nil && w.depth == 1 && !w.echo {
		w.stall.Gone = w.root.gone.seenBy(w)
	}
	if edge.Root == nil || edge.Root == w.stall {
		return edge, false
	}
	for _, parent := range w.parents {
		edge.On = append(edge.On, parent.stall)
	}
	sole := w.connected == 1 && w.out[0] == w.parents[0] && w.blind == ""
	edge.Certain = w.connected > 0 && (sole || edge.Root.Laggard != nil && edge.Root.Laggard.Certain)
	return edge, true
}
