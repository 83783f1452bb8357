package evidence

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file finds the processes that were at something else while others waited for them.

// Occupation is what a process was at, away from its queues.
type Occupation struct {
	Party *Party
	// Doing is the chief state of the thread that matters, and Stack where that was.
	Doing *model.State[model.Activity]
	Stack []event.Frame
}

// Laggard is a rank that others waited for, or a server that owed its client an answer.
type Laggard struct {
	Occupation
	// Waiters counts the processes that waited.
	Waiters int
	// Rivals are some of the other ranks that they may have waited for as well, or instead. RivalCount counts all.
	Rivals     []Occupation
	RivalCount int
	// Certain is true if connections lead to it and to no rival, and all their other ends were seen.
	Certain bool
	// Connected is false if only their ranks tie it to those who waited. Blind is true if some of their peers were not seen.
	Connected, Blind bool
	// OwesAnswer is true if it had taken one message more than it had sent to a process that waited for it.
	OwesAnswer bool
	// Uncollected counts the messages that lay in its CQs.
	Uncollected int64
	// Brief is true if samples would catch only some waits of this length.
	Brief bool
}

// waitsWithin recognises a wait for another thread of the same process.
func waitsWithin(a *model.Activity) bool {
	return a.Doing == event.Asleep && strings.HasPrefix(a.Detail, "futex")
}

// workOf finds what a process was at instead, for a wait that ended as that did.
func (g *grapher) workOf(p *Party, w *node) *node {
	own := g.standing(p)
	if !own.workKnown {
		own.work, own.workKnown = p.work(), true
		g.roots = append(g.roots, own.work...)
	}
	fits := func(n *node) bool { return w.endsWith(n) && w.coveredBy(n) && !p.usesQueuesAt(n.during(w).Middle()) }
	// A thread that only waits for another says less than that one does.
	telling := best(own.work, p, w, func(n *node) bool { return fits(n) && !waitsWithin(&n.chief(w).Is) })
	return cmp.Or(telling, best(own.work, p, w, fits))
}

// work lists the stretches of the process's first thread, and of those that drive its queues.
func (p *Party) work() (nodes nodeList) {
	elsewhere := func(a *model.Activity) bool { return a.Doing != event.Unsampled && !p.polls(a) && a.OnRDMA == 0 }
	for _, thread := range p.Threads {
		if !drives(thread) && thread.TID != p.PID {
			continue
		}
		for _, run := range p.stretches(thread, elsewhere) {
			span := run.Span
			n := &node{role: busy, party: p, span: onJobClock(p.Host, span), ongoing: run.unfinished, work: &run}
			if 2*run.states.TimeIn(span, func(a *model.Activity) bool { return a.Doing == event.Running }) > span.Duration() {
				n.role = unclear
			}
			nodes = append(nodes, n)
		}
	}
	nodes.sort()
	return nodes
}

// usesQueuesAt is true where a thread's sampling had ended. A sleeper's state lasts on while others work.
func (p *Party) usesQueuesAt(time int64) bool {
	return slices.ContainsFunc(p.Threads, func(thread *model.Thread) bool {
		state := doingAt(thread, time)
		return state != nil && state.Is.Doing == event.Unsampled && drives(thread)
	})
}

// during is the part of a node that a wait overlaps, or else all of it, on its own host's clock.
func (n *node) during(w *node) model.Span {
	span, clock := n.span, n.party.Host.Clock
	overlap := w.span.Overlap(span)
	// How far two snapshots of one hang overlap is chance.
	byChance := w.hangsWith(n) && 2*overlap < min(span.Duration(), w.span.Duration())
	if overlap > 0 && !byChance {
		span = model.Span{Start: max(span.Start, w.span.Start), End: min(span.End, w.span.End)}
	}
	return model.Span{Start: clock.FromJob(span.Start), End: clock.FromJob(span.End)}
}

func (n *node) chief(w *node) *model.State[model.Activity] {
	return n.work.chief(n.during(w))
}

func (n *node) occupation(w *node) Occupation {
	chief := n.chief(w)
	return Occupation{n.party, chief, n.work.stack(chief)}
}

// delegated reports whether a wait is an event loop's, which sleeps on its channel whether or not the program wants anything.
func (w *node) delegated() bool {
	return w.party.team != nil && w.stall.Wait != nil && w.stall.TID != w.party.PID
}

// idles reports whether an event loop slept while the rank's first thread was not waiting for it.
func (g *grapher) idles(w *node) bool {
	if !w.delegated() || w.echo {
		return false
	}
	first := w.party.firstThreadAt(w.stall.Middle())
	return first != nil && first.Is.Doing != event.Unsampled && !first.Is.Waits() && first.Is.OnRDMA == 0 &&
		(!waitsWithin(&first.Is) || w.ongoing && g.oddOne(w.party.team) == w.party)
}

func (p *Party) firstThreadAt(time int64) *model.State[model.Activity] {
	if i := slices.IndexFunc(p.Threads, func(thread *model.Thread) bool { return thread.TID == p.PID }); i >= 0 {
		return doingAt(p.Threads[i], time)
	}
	return nil
}

// ProgramStack is where the program was. For a rank's event loop, that is the stack of the thread that waited for it.
func (s *Stall) ProgramStack() []event.Frame {
	if p := s.Job.PartyOf(s.Host, s.PID); p.InTeam() && s.TID != s.PID && (s.Wait != nil || s.Poll != nil) {
		if first := p.firstThreadAt(s.Middle()); first != nil && first.Is.Stack != nil {
			return first.Is.Stack
		}
	}
	return s.Stack
}

// oddOne finds the one rank whose first thread ended up elsewhere than those of all the others, or nil.
// It tells a rank that waits for a lock or a data loader from those that wait for their event loops.
func (g *grapher) oddOne(t *team) *Party {
	odd, known := g.oddOnes[t]
	if known {
		return odd
	}
	at := map[string][]*Party{}
	for _, p := range t.members {
		site := ""
		if first := p.firstThreadAt(cmp.Or(p.Exited, p.Host.End) - int64(samplingLag(p.Host))); first != nil {
			site = SiteOf(first.Is.Stack)
		}
		at[site] = append(at[site], p)
	}
	for _, there := range at {
		if len(at) == 2 && len(there) == 1 && len(t.members) > 2 && at[""] == nil {
			odd = there[0]
		}
	}
	g.oddOnes[t] = odd
	return odd
}

// cluster is the waits that lead to busy processes, and those processes, as far as edges join them.
type cluster struct {
	waits, busy []*node
	blind       bool
}

func isUnclear(n *node) bool { return n.role == unclear }

func clusterFrom(first *node) *cluster {
	c := &cluster{}
	first.together = c
	for queue := []*node{first}; len(queue) > 0; queue = queue[1:] {
		n := queue[0]
		if n.work != nil {
			c.busy = append(c.busy, n)
		} else {
			c.waits, c.blind = append(c.waits, n), c.blind || n.blind != "" || slices.ContainsFunc(n.out, isUnclear)
		}
		for _, edges := range [][]*node{n.out, n.in} {
			for _, other := range edges {
				if other.together == nil && other.root != nil && other.root.role == first.root.role {
					other.together, queue = c, append(queue, other)
				}
			}
		}
	}
	return c
}

// laggards makes a stall of each busy rank that held its job up, and gives each departure to its first waiter.
func (g *grapher) laggards(order []*node) (stalls []*Stall) {
	for _, w := range order {
		switch root := w.root; {
		case root.gone != nil && root.stall == nil && !w.echo:
			root.stall = w.stall
		case root.work != nil && w.together == nil:
			stalls = append(stalls, g.blame(clusterFrom(w))...)
		}
	}
	return stalls
}

func partiesOf(nodes []*node) map[*Party]bool {
	found := map[*Party]bool{}
	for _, n := range nodes {
		found[n.party] = true
	}
	return found
}

func (g *grapher) blame(c *cluster) (stalls []*Stall) {
	slices.SortStableFunc(c.waits, func(x, y *node) int { return cmp.Compare(x.span.Duration(), y.span.Duration()) })
	slices.SortStableFunc(c.busy, func(x, y *node) int { return byRank(x.party, y.party) })
	typical, longest := c.waits[(len(c.waits)-1)/2], c.waits[len(c.waits)-1]
	waiters := partiesOf(c.waits)
	// Where most ranks are at work, the few that have finished theirs are held up by nobody in particular.
	if len(c.busy) > len(waiters) || !slices.ContainsFunc(c.busy, func(n *node) bool { return n.lags(typical) || g.owesAnswer(n) }) {
		for _, w := range c.waits {
			for _, n := range w.out {
				if n.work != nil && len(w.stall.Awaited) < mostEdges {
					w.stall.Awaited = append(w.stall.Awaited, n.occupation(w))
				}
			}
		}
		return nil
	}
	for _, n := range c.busy {
		lag := &Laggard{Occupation: n.occupation(longest), Waiters: len(waiters), RivalCount: len(c.busy) - 1, Blind: c.blind}
		for _, rival := range c.busy[:min(len(c.busy), mostNamed+1)] {
			if rival != n && len(lag.Rivals) < mostNamed {
				lag.Rivals = append(lag.Rivals, rival.occupation(longest))
			}
		}
		lag.OwesAnswer = g.owesAnswer(n)
		lag.Connected = slices.ContainsFunc(n.in, func(w *node) bool { return slices.Contains(w.out[:w.connected], n) })
		lag.Certain = lag.Connected && lag.RivalCount == 0 && !c.blind && len(g.lossy) == 0 &&
			n.party.team != nil && n.party.team.numbered() && !n.party.hidden() &&
			(g.oddOnes[n.party.team] != n.party || !waitsWithin(&lag.Doing.Is))
		n.stall = g.laggardStall(n, longest, lag)
		lag.Brief = !n.stall.Ongoing && n.stall.Cost < 2*samplingLag(n.stall.Host)
		stalls = append(stalls, n.stall)
	}
	return stalls
}

// lags reports whether a busy process held up a wait of its own job by more than ranks differ in any run.
func (n *node) lags(w *node) bool {
	// A rank that only ran, and then went on, may have been waiting over sockets, as all do in setting up.
	if n.chief(w).Is.Doing == event.Running && !n.ongoing {
		return false
	}
	const (
		// The others must have waited for one part in so many of the time that it spent so.
		imbalance = 4
		// A sleep that others wait this long for is no part of the work that they all do.
		longSleep = time.Second
	)
	p, chief, waited := n.party, n.chief(w), w.span.Duration()
	if p.team == nil || p.team != w.party.team || !n.ongoing && p.startsOrEnds(n.during(w)) {
		return false
	}
	return imbalance*waited >= n.work.Overlap(chief.Span) || chief.Is.Doing != event.Computing && chief.Is.Doing != event.Running && waited >= longSleep
}

// owesAnswer tells a server that is late from a client that thinks, where no ranks say that processes go in step.
// Between requests both ends have taken as many messages; the end that has taken one more has yet to answer.
func (g *grapher) owesAnswer(n *node) bool {
	return n.party.team == nil && slices.ContainsFunc(n.in, func(w *node) bool {
		during := n.during(w)
		// A server may answer and close between two samples, so what it does at the very end does not count.
		early := model.Span{Start: during.Start, End: max(during.Middle(), during.End-int64(samplingLag(n.party.Host)))}
		return (n.ongoing || !n.party.startsOrEnds(early)) && slices.ContainsFunc(g.linksFor(w), func(l *link) bool {
			if l.peer != n.party || len(l.qps) != 1 {
				return false
			}
			peer, _ := g.Peer(l.qps[0])
			return tookOneMore(peer.QP.Receives.At(during.Middle()), l.qps[0].Receives.At(OnClockOf(w.party.Host, peer.Host, during).Middle()))
		})
	})
}

func tookOneMore(x, y *model.State[event.ReceiveQueue]) bool {
	if x == nil || y == nil || x.Is.Motion != event.Still || y.Is.Motion != event.Still {
		return false
	}
	wrap := min(x.Is.Wrap, y.Is.Wrap)
	return wrap > 2 && (x.Is.Taken-y.Is.Taken)&(wrap-1) == 1
}

// startsOrEnds reports whether a process had yet to make its first connection, or was closing them.
func (p *Party) startsOrEnds(span model.Span) bool {
	return len(p.qps) > 0 && birth(p.qps[0]) > span.Start || p.closedDuring(span)
}

func (g *grapher) laggardStall(n, longest *node, lag *Laggard) *Stall {
	p, span := n.party, n.during(longest)
	counted := map[*model.CQ]bool{nil: true}
	for _, qp := range p.qps {
		if !counted[qp.Recv] {
			counted[qp.Recv] = true
			if entries := qp.Recv.Entries.At(span.Middle()); entries != nil && model.HoldsEntries(&entries.Is) {
				lag.Uncollected += entries.Is.Receives
			}
		}
	}
	s := &Stall{
		Subject: model.Subject{Kind: model.OfThread, PID: p.PID, TID: n.work.thread.TID}, Span: span, Job: g.Job, Host: p.Host,
		Comm: cmp.Or(n.work.thread.Comm, p.Comm), Cost: span.Duration(), Ongoing: n.ongoing, Stack: lag.Stack, Laggard: lag,
	}
	if lag.Doing.Is.Held() && 2*span.Overlap(lag.Doing.Span) >= span.Duration() {
		s.Held = &Held{State: lag.Doing}
	}
	return s
}

// AwayDuring reports whether a rank was at something else throughout a stall, of its own or of a peer's.
func (j *Job) AwayDuring(p *Party, s *Stall) bool {
	if !p.InTeam() {
		return false
	}
	span := OnClockOf(p.Host, s.Host, s.Span)
	elsewhere := func(a *model.Activity) bool {
		return a.Doing != event.Unsampled && !a.Waits() && !a.Held() && a.OnRDMA == 0
	}
	polled := func(thread *model.Thread) bool { return 2*thread.Activities.TimeIn(span, p.polls) >= span.Duration() }
	return !slices.ContainsFunc(p.Threads, polled) && slices.ContainsFunc(p.Threads, func(thread *model.Thread) bool {
		return drives(thread) && 2*thread.Activities.TimeIn(span, elsewhere) >= span.Duration()
	})
}
