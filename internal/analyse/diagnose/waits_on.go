package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
)

// This file links each finding to those that it waits on, and to the root among them.

// graph finds findings by where they hold work up. Each list is in order of End.
type graph struct {
	job       *evidence.Job
	faultsAt  map[evidence.Place][]*Finding
	byProcess map[processKey][]*Finding
	ofStall   map[*evidence.Stall]*Finding
	// near caches nearFaults for the waits that have the same QPs.
	near map[any]*nearFaults
}

type processKey struct {
	host *merge.Host
	pid  int64
}

func link(job *evidence.Job, findings []*Finding, edges []evidence.Edge) {
	g := newGraph(job, findings)
	settled := map[*evidence.Stall]bool{}
	for _, edge := range edges {
		settled[edge.Wait] = g.followEdge(edge)
	}
	var blameless []*Finding
	for _, f := range findings {
		if f.stall.Failure != nil {
			g.linkFailure(f)
		} else if f.stall.Wait != nil && f.stall.Wait.ForCompletion() && f.rule.Class < rules.Fault && !settled[f.stall] {
			blameless = append(blameless, f)
		}
	}
	for _, f := range blameless {
		g.linkWait(f)
	}
	for _, f := range findings {
		if settled[f.stall] || f.Cause == rules.PeerLate {
			pointAtRoot(f)
		}
	}
}

func newGraph(job *evidence.Job, findings []*Finding) *graph {
	g := &graph{job, map[evidence.Place][]*Finding{}, map[processKey][]*Finding{}, map[*evidence.Stall]*Finding{}, map[any]*nearFaults{}}
	for _, f := range slices.SortedStableFunc(slices.Values(findings), func(x, y *Finding) int { return cmp.Compare(x.End(), y.End()) }) {
		key := processKey{f.Host, f.PID}
		g.byProcess[key], g.ofStall[f.stall] = append(g.byProcess[key], f), f
		places := f.stall.HoldsUp()
		if !f.holdsUp() || len(places) == 0 || f.stall.Unplaced() {
			continue
		}
		if f.QP != nil && !slices.Contains(places, evidence.Place(f.QP)) {
			places = append(slices.Clip(places), f.QP)
		}
		for _, at := range places {
			g.faultsAt[at] = append(g.faultsAt[at], f)
		}
	}
	return g
}

// linkFailure joins the two ends of one failure. A responder whose receive failed is the root of the
// requester's remote error; one that only refused a request, with an asynchronous event, is a consequence.
func (g *graph) linkFailure(f *Finding) {
	const sameIncident = time.Second
	ours := f.stall.Failure
	peer, traced := g.job.Peer(f.QP)
	if !traced || !ours.BlamesPeer() {
		return
	}
	for _, other := range g.faultsAt[peer.QP] {
		theirs := other.stall.Failure
		if theirs != nil && other.QP == peer.QP && theirs.OfRequest() && !theirs.RanOut() && (!ours.OfRequest() || !theirs.BlamesPeer()) &&
			other.span().Widen(sameIncident).Touches(f.span()) {
			f.CausedBy, f.WaitsOn = other, []*Finding{other}
		}
	}
}

// linkWait looks for what held up a wait in which nothing went wrong at this end.
func (g *graph) linkWait(f *Finding) {
	if f.Ongoing && f.stall.Sight(model.Sleeps).Interrupted() {
		return
	}
	origin, direct := g.originOf(f)
	if origin != nil && (f.rule.Class == rules.Benign || (origin.rule.OnTheWire || origin.stall.Stuck != nil && f.stall.Stuck == nil) && direct) {
		mayHaveRetried := !origin.rule.OnTheWire && slices.ContainsFunc(f.otherCauses, isUnplacedRetry)
		f.follow(origin, direct && origin.Confidence == Confirmed && !f.interrupted() && !mayHaveRetried)
	}
	// Two ends that wait for each other have edges, and no root.
	if peer, traced := f.stall.Wait.Peer(); traced && f.Ongoing {
		for _, w := range g.job.WaitsOn(peer, evidence.OnClockOf(peer.Host, f.Host, f.stall.Span)) {
			if other := g.ofStall[w.Stall]; other != f && other.Ongoing && 2*other.span().Overlap(f.span()) >= min(f.Duration, other.Duration) &&
				!slices.Contains(f.WaitsOn, other) {
				f.WaitsOn = append(f.WaitsOn, other)
			}
		}
	}
}

// interrupted reports whether events were lost that could have shown a fault in a wait.
func (f *Finding) interrupted() bool {
	return slices.ContainsFunc(signalsOfWaits(), func(signal model.Signal) bool { return f.stall.Sight(signal).Loss != nil })
}

func isUnplacedRetry(f fact.Fact) bool {
	_, is := f.(rules.CounterUnplaced)
	return is
}

// nearFaults are the places with faults that could have held up some QPs: their own, and those of their peers.
type nearFaults struct {
	own, peers []evidence.Place
	peerQPs    map[*model.QP]bool
}

func (g *graph) faultsNear(w *evidence.Wait) *nearFaults {
	key, qps := w.Connections(), w.QPs()
	if w.Queue != nil {
		key, qps = w.Queue, []*model.QP{w.Queue}
	}
	if near := g.near[key]; near != nil {
		return near
	}
	near, seen := &nearFaults{peerQPs: map[*model.QP]bool{}}, map[evidence.Place]bool{}
	for _, qp := range qps {
		if len(g.faultsAt[qp]) > 0 {
			near.own = append(near.own, qp)
		}
		peer, traced := g.job.Peer(qp)
		if !traced {
			continue
		}
		for _, at := range append([]evidence.Place{peer.QP}, evidence.PlacesOf(peer)...) {
			if len(g.faultsAt[at]) > 0 && !seen[at] {
				near.peers, near.peerQPs[peer.QP], seen[at] = append(near.peers, at), true, true
			}
		}
	}
	g.near[key] = near
	return near
}

// originOf also reports whether the origin is on one of the wait's own connections.
func (g *graph) originOf(f *Finding) (origin *Finding, direct bool) {
	near := g.faultsNear(f.stall.Wait)
	// First this end's own QPs, which another thread may have been sending on.
	for _, at := range near.own {
		if origin := bestOrigin(f, g.faultsAt[at], func(other *Finding) bool {
			if other.stall.Failure != nil {
				return other.QP == at || other.stall.Failure.Affected != nil
			}
			// A wait that ended early in a long retry was not for that.
			return other.QP == at && other.rule.OnTheWire && (f.Ongoing || 2*f.span().Overlap(other.span()) >= other.Duration)
		}); origin != nil {
			return origin, true
		}
	}
	for _, at := range near.peers {
		if origin := bestOrigin(f, g.faultsAt[at], func(*Finding) bool { return true }); origin != nil {
			return origin, near.peerQPs[origin.QP]
		}
	}
	if peer, traced := f.stall.Wait.Peer(); traced {
		return bestOrigin(f, g.byProcess[processKey{peer.Host, peer.QP.PID}], f.couldFollow), false
	}
	return nil, false
}

// bestOrigin picks the finding that covers most of f, if one covers half, or else a failure that ended it.
func bestOrigin(f *Finding, candidates []*Finding, eligible func(*Finding) bool) (best *Finding) {
	const (
		// Candidates are in order of End, and only so many can be under way at once.
		concurrent = 256
		// failureSlack allows for a failure being noticed just before or after the wait that it ended.
		failureSlack = 5 * time.Millisecond
	)
	first, _ := slices.BinarySearchFunc(candidates, f.Start, func(other *Finding, start int64) int { return cmp.Compare(other.End(), start) })
	var most time.Duration
	for _, other := range candidates[first:min(len(candidates), first+concurrent)] {
		share := f.span().Overlap(other.span())
		if other.rule.Class == rules.Failure && other.span().Widen(merge.ErrorBetween(f.Host, other.Host)+failureSlack).Touches(f.span()) {
			share = f.Duration
		}
		if 2*share >= f.Duration && share > most && eligible(other) && !other.leadsTo(f) {
			best, most = other, share
		}
	}
	return best
}

// couldFollow reports whether f ended as it would if it had been waiting for the thread of another finding.
func (f *Finding) couldFollow(other *Finding) bool {
	if f.Ongoing {
		return other.Ongoing && other.rule.Class >= rules.Fault
	}
	lag, slack := time.Duration(f.End()-other.End()), merge.ErrorBetween(f.Host, other.Host)
	// Two ends that wait for each other can be put in order only outside the clocks' error.
	if other.rule.Class == rules.Benign && other.Culprit == f.Host && other.QP != nil && f.QP != nil && other.QP.Attr.DestQPN == f.QP.QPN {
		slack = -slack
	}
	return !other.Ongoing && lag > -slack && lag < f.Duration/4+max(slack, 0)
}

func (f *Finding) leadsTo(target *Finding) bool {
	for ; f != nil; f = f.CausedBy {
		if f == target {
			return true
		}
	}
	return false
}

// follow makes a wait the consequence of another finding. If that is a fault, it answers the wait's open questions.
func (f *Finding) follow(origin *Finding, confirmed bool) {
	heldUp := HeldUp{Host: origin.Host.Name, PID: origin.PID, Comm: origin.Comm}
	heldUp.Own = origin.Host == f.Host && origin.PID == f.PID && origin.Comm == f.Comm
	heldUp.lagged = origin.stall.Laggard != nil
	if f.stall.Poll != nil {
		f.Facts = []fact.Fact{rules.BusyWaited{Doing: f.stall.Poll.Doing.String()}}
	} else if f.rule.Class != rules.Benign {
		f.Facts, heldUp.Coincides = nil, true
	}
	f.Cause, f.rule, f.Confidence, f.idle = rules.PeerLate, rules.Named(rules.PeerLate), Likely, false
	if confirmed {
		f.Confidence = Confirmed
	}
	f.CausedBy, f.WaitsOn = origin, []*Finding{origin}
	if origin.rule.Class >= rules.Fault {
		f.Facts, f.otherCauses = slices.DeleteFunc(f.Facts, isOpenQuestion), slices.DeleteFunc(f.otherCauses, isOpenQuestion)
	}
	f.Facts = append(f.Facts, heldUp)
}

// pointAtRoot follows a chain of late peers to where the delay began.
func pointAtRoot(f *Finding) {
	if f.CausedBy == nil {
		return
	}
	for f.CausedBy.CausedBy != nil {
		f.CausedBy = f.CausedBy.CausedBy
	}
	root := f.CausedBy
	f.Culprit, f.Facts = root.Culprit, append(f.Facts, BeganWith{root.Host.Name, root.PID, root.Comm, root.Cause, root})
}

// HeldUp is the process that a thread waited for, and that was itself held up.
type HeldUp struct {
	Host string `json:"host"`
	PID  int64  `json:"pid"`
	Comm string `json:"comm"`
	// Own is true if that is the thread's own process.
	Own bool `json:"own"`
	// Coincides is true if the only evidence is that the two came together, on one connection.
	Coincides bool `json:"coincides"`

	lagged bool
}

func (f HeldUp) Tell(t *fact.Text) {
	t.Summary = ""
	if f.Own {
		t.Say("%s waited in %s while other work of its own process was held up.", t.Waiter(), t.Stall.Call)
	} else if f.lagged {
		t.Say("%s waited in %s for %s.", t.Waiter(), t.Stall.Call, t.Owner(fact.Queue{Host: f.Host, PID: f.PID, Comm: f.Comm}))
	} else {
		t.Say("%s waited in %s while %s was itself held up.", t.Waiter(), t.Stall.Call, t.Owner(fact.Queue{Host: f.Host, PID: f.PID, Comm: f.Comm}))
	}
	if f.Coincides {
		t.Show("The wait coincides with that finding, on this very connection.")
	}
}

// BeganWith is the root of a chain of waits.
type BeganWith struct {
	Host  string      `json:"host"`
	PID   int64       `json:"pid"`
	Comm  string      `json:"comm"`
	Cause rules.Cause `json:"cause"`

	root *Finding
}

func (f BeganWith) Tell(t *fact.Text) {
	if gone, is := factOf[rules.WaitsForDeparted](f.root); is {
		t.Show("The delay began when %s %s.", t.Process(gone.Process), gone.Fate())
	} else {
		t.Show("The delay began with %s: %s.", t.Owner(fact.Queue{Host: f.Host, PID: f.PID, Comm: f.Comm}), f.root.Title())
	}
	t.Advice = "This is a consequence: fix the finding that caused it."
}
