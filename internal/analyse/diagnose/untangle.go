package diagnose

import (
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file puts the findings to the wait-for graph, and has the rules judge what that shows.

// untangle adds the stragglers to the findings, and gives the graph's edges.
func untangle(job *evidence.Job, findings []*Finding) ([]*Finding, []evidence.Edge) {
	// A rank leaves its queues alone whenever it is at something else. Whether that held anyone up is for the graph to say.
	findings = slices.DeleteFunc(findings, func(f *Finding) bool {
		s := f.stall
		if s.Neglect == nil && (s.Full == nil || s.Full.Dependent == nil) {
			return false
		}
		// One that came back before its threads were sampled was as likely to be at something else.
		rank := job.PartyOf(f.Host, f.PID)
		return job.AwayDuring(rank, s) || rank.InTeam() && s.Driver == nil && !s.Ongoing
	})
	var waits, faults, echoes []*evidence.Stall
	for _, f := range findings {
		switch s := f.stall; {
		case f.echoesPeer(job):
			echoes = append(echoes, s)
		case f.holdsUp():
			faults = append(faults, s)
		case s.Poll != nil || s.Wait != nil && s.Wait.ForCompletion() && f.mayWaitForPeer():
			waits = append(waits, s)
		}
	}
	graph := job.Untangle(waits, faults, echoes)
	for i, f := range findings {
		if s := f.stall; s.Gone != nil || s.Knot != nil || s.Stranded != "" || s.Awaited != nil {
			findings[i] = hear(s).decide()
		}
	}
	return dropNeedless(append(findings, judge(graph.Laggards)...), graph), graph.Edges
}

// holdsUp is true of a fault, and of sends that are stuck for no known reason.
func (f *Finding) holdsUp() bool {
	return f.rule.Class >= rules.Fault || f.rule.Class == rules.Unknown && f.stall.Stuck != nil
}

// mayWaitForPeer is true of a sleep in which nothing went wrong, and of a rank's in which nothing was seen to.
func (f *Finding) mayWaitForPeer() bool {
	_, unseen := factOf[rules.Unseen](f)
	return f.rule.Class == rules.Benign && !f.idle || unseen && f.process().InTeam()
}

// echoesPeer recognises the retries of a rank whose peer had died, or was away and so posted no receives.
func (f *Finding) echoesPeer(job *evidence.Job) bool {
	s := f.stall
	peer, traced := job.Peer(s.QP)
	if !traced || s.Failure != nil || !f.holdsUp() || !f.rule.OnTheWire && s.Stuck == nil {
		return false
	}
	return job.PeerHadGone(s) || f.Cause == rules.RNRRetry && job.AwayDuring(job.PartyOf(peer.Host, peer.QP.PID), s)
}

// dropNeedless leaves out the waits that say nothing of their own.
func dropNeedless(findings []*Finding, graph evidence.Graph) []*Finding {
	needless, rooted := map[*evidence.Stall]bool{}, map[*evidence.Stall]bool{}
	for _, s := range graph.Idlers {
		needless[s] = true
	}
	for _, edge := range graph.Edges {
		// A thread that polls for its own process's stuck work is that queue's stall over again.
		wait := edge.Wait
		needless[wait] = wait.Poll != nil && edge.Root != nil && wait.Gone == nil && edge.On[0].Poll == nil && edge.On[0].Host == wait.Host && edge.On[0].PID == wait.PID
		rooted[wait], rooted[edge.Root] = edge.Root != nil, true
	}
	return slices.DeleteFunc(findings, func(f *Finding) bool {
		// A rank that only may be polling is taken to wait if another is seen not to.
		s := f.stall
		return needless[s] || s.Poll != nil && s.Poll.Doing == event.Running && !rooted[s]
	})
}

// followEdge reports whether the graph's edge settles a wait. That of a sleeper behind a fault does so only in a
// job of ranks: a sleeper's own CQs say more of who could have held it up.
func (g *graph) followEdge(edge evidence.Edge) bool {
	f, root := g.ofStall[edge.Wait], g.ofStall[edge.Root]
	var on []*Finding
	for _, s := range edge.On {
		if other := g.ofStall[s]; other != nil {
			on = append(on, other)
		}
	}
	switch {
	case f == nil:
		return false
	case root == nil:
		f.WaitsOn = on
		return f.rule.Class >= rules.Fault
	case f.stall.Poll == nil && root.stall.Laggard != nil && root.stall.Laggard.OwesAnswer && slices.Equal(on, []*Finding{root}):
		// The sleeper's own evidence of a late peer is surer than the count of messages, and stands.
		f.CausedBy, f.WaitsOn = root, on
		return true
	case f.stall.Poll == nil && root.stall.Gone == nil && root.stall.Knot == nil && root.stall.Laggard == nil && !g.job.PartyOf(f.Host, f.PID).InTeam():
		return false
	case len(on) == 0:
		on = []*Finding{root}
	}
	if f.rule.Class >= rules.Fault || f.holdsUp() {
		f.CausedBy = root
	} else {
		sure := edge.Certain && root.Confidence == Confirmed && f.rule.Class == rules.Benign && !f.interrupted() &&
			(on[0] == root || on[0].Confidence == Confirmed)
		f.follow(on[0], sure)
	}
	f.WaitsOn = on
	return true
}
