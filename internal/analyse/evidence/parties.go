package evidence

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file finds which processes are connected to which.

// Party is a process, as one that may wait for others or be waited for.
type Party struct {
	*model.Process
	Host *merge.Host

	// qps are those that were connected. links has them by the process that they lead to.
	qps       []*model.QP
	links     []*link
	datagrams bool
	// closings are the times at which it destroyed QPs while it lived, in order.
	closings []int64
	postings []model.Span
	// disconnects has the times at which rdma_cm told it that a QP's peer had disconnected.
	disconnects map[*model.QP]int64
	sleeps      *waitList
	// team is nil for a process that is no rank of a job.
	team *team
}

// link is some QPs that lead to one process. Those whose peers were not traced are one link, with no peer.
type link struct {
	peer *Party
	qps  []*model.QP
	life model.Span
}

// partyKey is the same for a process in every trace of its machine.
type partyKey struct {
	machine string
	pid     int64
}

type parties struct {
	all   []*Party
	byKey map[partyKey]*Party
}

// PartyOf finds a process, or gives nil.
func (j *Job) PartyOf(host *merge.Host, pid int64) *Party {
	return j.parties().byKey[partyKey{host.Name, pid}]
}

// RankOf gives the rank of a process on the host of a name, or nil.
func (j *Job) RankOf(host string, pid int64) *int64 {
	if p := j.parties().byKey[partyKey{host, pid}]; p != nil {
		return p.Rank
	}
	return nil
}

func (j *Job) parties() *parties {
	if j.known != nil {
		return j.known
	}
	j.known = &parties{byKey: map[partyKey]*Party{}}
	for _, host := range j.Hosts {
		j.addParties(host)
	}
	for _, s := range j.Stalls {
		if p := j.PartyOf(s.Host, s.PID); p != nil && s.Wait != nil {
			p.sleeps.add(s.Wait)
		}
	}
	for _, p := range j.known.all {
		p.links, p.postings = j.linksOf(p, p.qps), postingsOf(p.qps)
		slices.Sort(p.closings)
	}
	formTeams(j.known.all)
	return j.known
}

func (j *Job) addParties(host *merge.Host) {
	for _, pid := range slices.Sorted(maps.Keys(host.Processes)) {
		if key := (partyKey{host.Name, pid}); j.known.byKey[key] == nil {
			p := &Party{Process: host.Processes[pid], Host: host, sleeps: &waitList{}, disconnects: map[*model.QP]int64{}}
			j.known.byKey[key], j.known.all = p, append(j.known.all, p)
		}
	}
	for _, qp := range host.QPs {
		p := j.PartyOf(host, qp.PID)
		if p == nil || p.Host != host {
			continue
		}
		if p.datagrams = p.datagrams || qp.Datagram(); connected(qp) {
			p.qps = append(p.qps, qp)
		}
		if qp.Destroyed != 0 && (p.Exited == 0 || qp.Destroyed < p.Exited) {
			p.closings = append(p.closings, qp.Destroyed)
		}
	}
	for _, c := range host.Connections {
		if step, _ := c.First(event.CMDisconnect, event.CMDisconnected); step.Step == event.CMDisconnected && c.QP != nil {
			if p := j.PartyOf(host, c.QP.PID); p != nil {
				p.disconnects[c.QP] = step.Time
			}
		}
	}
}

func connected(qp *model.QP) bool {
	return !qp.Datagram() && (qp.Existing != 0 || qp.Has(event.AttrDestQPN))
}

// linksOf leaves out the QPs by which a process talks to itself.
func (j *Job) linksOf(p *Party, qps []*model.QP) (links []*link) {
	byPeer := map[*Party]*link{}
	for _, qp := range filter(qps, connected) {
		var peer *Party
		if end, traced := j.Peer(qp); traced {
			peer = j.PartyOf(end.Host, end.QP.PID)
		}
		if peer == p || qp.Attr.DestQPN == qp.QPN && peer == nil && merge.PointsAt(qp, p.Host, qp.Device) {
			continue
		}
		l := byPeer[peer]
		if l == nil {
			l = &link{peer: peer, life: model.Span{Start: math.MaxInt64}}
			byPeer[peer], links = l, append(links, l)
		}
		l.qps, l.life = append(l.qps, qp), model.Span{Start: min(l.life.Start, birth(qp)), End: max(l.life.End, death(qp))}
	}
	return links
}

// InTeam reports whether the process is one of a job whose members go in step.
func (p *Party) InTeam() bool { return p != nil && p.team != nil }

// hidden reports whether the process has QPs of which nothing is known.
func (p *Party) hidden() bool { return p.Host.Hiding(p.PID) != nil }

func (p *Party) closedDuring(span model.Span) bool {
	return len(model.TimesDuring(p.closings, span)) > 0
}

// life runs, on the job's clock, from its first connection to its end.
func (p *Party) life() model.Span {
	life := model.Span{Start: p.Host.Clock.ToJob(p.Host.Start), End: math.MaxInt64}
	if len(p.qps) > 0 {
		life.Start = p.Host.Clock.ToJob(p.qps[0].Created)
	}
	if p.Exited != 0 {
		life.End = p.Host.Clock.ToJob(p.Exited)
	}
	return life
}

// inFlight reports whether the adapter had work of the process's for half of a span.
func (p *Party) inFlight(span model.Span) bool {
	working := func(sends *event.SendQueue) bool { return model.HasWork(sends) || sends.Motion == event.Transferring }
	return slices.ContainsFunc(p.qps, func(qp *model.QP) bool { return 2*qp.Sends.TimeIn(span, working) >= span.Duration() })
}

// doingAt gives the state of one of its threads at a time, or nil if that has none.
func doingAt(thread *model.Thread, time int64) *model.State[model.Activity] {
	if thread.Exited != 0 && thread.Exited < time {
		return nil
	}
	return thread.Activities.At(time)
}

// byRank puts the ranks in order, after the processes that have none.
func byRank(x, y *Party) int {
	rank := func(p *Party) int64 { return *cmp.Or(p.Rank, new(int64(-1))) }
	return cmp.Compare(rank(x), rank(y))
}
