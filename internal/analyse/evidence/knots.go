package evidence

import (
	"cmp"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file looks at the waits that lead to no root: they wait for each other, or for something that was not seen.

// Blind is why something that is not in the graph could end a wait. Scripts depend on these names.
type Blind string

// The reasons.
const (
	UntracedPeer Blind = "untraced-peer"
	UntracedRank Blind = "untraced-rank"
	ActivePeer   Blind = "active-peer"
	HiddenQueues Blind = "hidden-queues"
	WorkInFlight Blind = "work-in-flight"
	// OtherWaker is another thread of the process, or a descriptor that is no channel.
	OtherWaker Blind = "other-waker"
	TooBrief   Blind = "too-brief"
)

// mostNamed bounds the processes that one finding lists.
const mostNamed = 16

// Knot is processes that all wait for each other, where nothing else could wake them.
type Knot struct {
	// Members are the first of the Size processes. If Ordered, each waits for the next alone, and the last for the first.
	Members []*Party
	Size    int
	Ordered bool
	// Blocked is true if all sleep in calls that only a completion ends. A loop may watch a clock or memory as well.
	Blocked bool
	// Unsignalled is true if some have sends whose end cannot be seen.
	Unsignalled bool
}

// knots goes through the rootless waits that never ended, taking those together that edges, processes or jobs join.
func (g *grapher) knots() (edges []Edge) {
	hangs := filter(g.waits, func(w *node) bool { return w.ongoing && w.root == nil && !w.echo && w.stall.Gone == nil })
	joined := map[any][]*node{}
	owner := func(w *node) any {
		if w.party.team != nil {
			return w.party.team
		}
		return w.party
	}
	for _, w := range hangs {
		joined[owner(w)] = append(joined[owner(w)], w)
	}
	for _, first := range hangs {
		tangle := joined[owner(first)]
		delete(joined, owner(first))
		for i := 0; i < len(tangle); i++ {
			for _, other := range slices.Concat(tangle[i].out, tangle[i].in) {
				tangle = append(tangle, joined[owner(other)]...)
				delete(joined, owner(other))
			}
		}
		if len(tangle) > 0 {
			edges = append(edges, g.untie(tangle)...)
		}
	}
	return edges
}

func (g *grapher) untie(tangle []*node) (edges []Edge) {
	slices.SortStableFunc(tangle, func(x, y *node) int { return byRank(x.party, y.party) })
	waiters, threads := partiesOf(tangle), map[threadKey]bool{}
	for _, w := range tangle {
		threads[threadKey{w.party.Host.Name, w.stall.TID}] = true
	}
	var blind Blind
	checked := map[*team]bool{nil: true}
	for _, w := range tangle {
		if t := w.party.team; !checked[t] {
			checked[t], blind = true, cmp.Or(blind, t.loophole(waiters))
		}
		blind = cmp.Or(blind, g.loophole(w, threads))
	}
	members, outside := tangle, []*node(nil)
	if blind == "" {
		members, outside = trim(tangle)
		knot := knotOf(members)
		if knot == nil {
			blind = HiddenQueues
		}
		for _, w := range members {
			w.stall.Knot = knot
		}
	}
	for _, w := range members {
		if w.party.team != nil && blind != TooBrief {
			w.stall.Stranded = blind
		}
		edges = append(edges, Edge{Wait: w.stall, On: w.waitsAhead()})
	}
	for _, w := range slices.Backward(outside) {
		edges = append(edges, Edge{Wait: w.stall, On: w.waitsAhead(), Root: members[0].stall, Certain: len(w.out) == 1})
	}
	return edges
}

func (w *node) waitsAhead() (stalls []*Stall) {
	for _, n := range w.out {
		if n.role == waiting && len(stalls) < mostEdges {
			stalls = append(stalls, n.stall)
		}
	}
	return stalls
}

func (t *team) loophole(waiters map[*Party]bool) Blind {
	switch {
	case t.hasHoles():
		return UntracedRank
	case slices.ContainsFunc(t.members, func(p *Party) bool { return !waiters[p] }):
		return ActivePeer
	}
	return ""
}

// loophole gives a way in which a wait could still end, or nothing. threads are all that wait with it.
func (g *grapher) loophole(w *node, threads map[threadKey]bool) Blind {
	// A healthy job's ranks all poll for a moment, as when they meet over sockets to end.
	const shortestSpin = time.Second
	p, s := w.party, w.stall
	// Its last quarter may hold the end of the process.
	late := model.Span{Start: s.Middle(), End: (s.Middle() + s.End) / 2}
	numbered := p.team != nil && p.team.numbered()
	switch {
	case s.Poll != nil && s.Duration() < shortestSpin:
		return TooBrief
	case p.hidden() || len(p.Threads) == 0 || !s.SightOver(model.Activities, late).Whole() || !p.queuesSeen(late):
		return HiddenQueues
	case w.blind != "":
		return w.blind
	case len(w.out) == 0 && p.team == nil || p.datagrams && !numbered:
		return UntracedPeer
	case s.Poll != nil && s.Poll.Doing == event.Running:
		return ActivePeer
	case slices.ContainsFunc(w.out, func(n *node) bool { return n.role != waiting || n.root != nil || !n.ongoing || n.echo }):
		return ActivePeer
	case p.inFlight(late) || p.holdsMessages(late):
		return WorkInFlight
	case w.delegated(), !numbered && s.Wait != nil && s.Wait.Verb != event.VerbGetCQEvent:
		return OtherWaker
	}
	for _, thread := range p.Threads {
		state := doingAt(thread, late.Middle())
		if state == nil || threads[threadKey{p.Host.Name, thread.TID}] {
			continue
		}
		// The threads that a rank's libraries keep do not send for it, even one that made a CQ and sleeps on its channel.
		if !numbered || drives(thread) && thread.TID != p.PID && state.Is.OnRDMA == 0 {
			return OtherWaker
		}
	}
	return ""
}

func (p *Party) queuesSeen(span model.Span) bool {
	return !slices.ContainsFunc(p.qps, func(qp *model.QP) bool {
		subject := model.QueueSubject(qp)
		return qp.AliveDuring(span) && (!p.Host.Sight(subject, model.SendQueues, span).Whole() || !p.Host.Sight(subject, model.CQEntries, span).Whole())
	})
}

// holdsMessages reports whether receives had completed that the process had yet to collect.
func (p *Party) holdsMessages(span model.Span) bool {
	return slices.ContainsFunc(p.qps, func(qp *model.QP) bool {
		return qp.Recv != nil && 2*qp.Recv.Entries.TimeIn(span, holdsMessages) >= span.Duration()
	})
}

// trim takes off the waits that none waits for, and then those that only they waited for. What is left holds the cycles.
func trim(tangle []*node) (members, outside []*node) {
	awaited := map[*node]int{}
	for _, w := range tangle {
		for _, n := range w.out {
			awaited[n]++
		}
	}
	outside = filter(tangle, func(w *node) bool { return awaited[w] == 0 && len(w.out) > 0 })
	for i := 0; i < len(outside); i++ {
		for _, n := range outside[i].out {
			if awaited[n]--; awaited[n] == 0 && len(n.out) > 0 {
				outside = append(outside, n)
			}
		}
	}
	return filter(tangle, func(w *node) bool { return awaited[w] > 0 || len(w.out) == 0 }), outside
}

// knotOf gives nil where no QP shows that the members wait for each other, as among ranks that share a host's memory.
func knotOf(members []*node) *Knot {
	if !slices.ContainsFunc(members, func(w *node) bool { return len(w.out) > 0 }) {
		return nil
	}
	knot := &Knot{Blocked: true}
	var cycle []*node
	for w := members[0]; len(w.out) == 1 && len(cycle) < len(members) && !knot.Ordered; {
		cycle, w = append(cycle, w), w.out[0]
		knot.Ordered = w == members[0]
	}
	if knot.Ordered = knot.Ordered && len(cycle) == len(members); knot.Ordered {
		members = cycle
	}
	listed := map[*Party]bool{}
	for _, w := range members {
		p, s := w.party, w.stall
		if !listed[p] {
			if listed[p], knot.Size = true, knot.Size+1; len(knot.Members) < mostNamed {
				knot.Members = append(knot.Members, p)
			}
		}
		knot.Blocked = knot.Blocked && s.Wait != nil && s.Wait.Verb == event.VerbGetCQEvent
		knot.Unsignalled = knot.Unsignalled || slices.ContainsFunc(p.qps, func(qp *model.QP) bool {
			sends := qp.Sends.At(s.Middle())
			return qp.AliveDuring(s.Span) && sends != nil && !model.HasNoWork(&sends.Is)
		})
	}
	return knot
}
