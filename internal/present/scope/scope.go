// Package scope works out which threads, queues and connections have a part in a finding, so that
// a renderer can show those and leave out the rest of a large job.
package scope

import (
	"maps"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/present/fields"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// mostObjects bounds a set. Thousands of threads may share a channel, and a page has thousands of sets.
const mostObjects = 512

// mostOfProcess bounds the QPs, and the sampled threads, that stand for a whole process. A rank has a QP for every other.
const mostOfProcess = 4

// Sort is what an Object is.
type Sort int

// The sorts of object.
const (
	Thread Sort = iota + 1
	Process
	QP
	CQ
	Channel
	Connection
	IRQ
	Device
	SharedQueue
)

// Object is something that events are about, in one trace. Device is set only for a QP.
type Object struct {
	Host       *merge.Host
	Sort       Sort
	Device, ID int64
}

// Set is the objects that have a part in a finding.
type Set map[Object]bool

// Of gathers the objects of a finding, of its root cause and of the first few that it waits on, at both ends.
func Of(job *merge.Job, finding *diagnose.Finding) Set {
	s := Set{}
	var related []*diagnose.Finding
	for f := finding; f != nil && !slices.Contains(related, f); f = f.CausedBy {
		related = append(related, f)
	}
	for _, f := range finding.WaitsOn[:min(len(finding.WaitsOn), mostOfProcess)] {
		if !slices.Contains(related, f) {
			related = append(related, f)
		}
	}
	for _, f := range related {
		s.add(f.Host, Thread, f.TID)
		s.addProcess(f.Host, f.PID, f)
	}
	for _, f := range related {
		s.addConnections(job, f)
		for _, qp := range s.queuesOf(job, f) {
			if len(s) >= mostObjects/2 {
				break
			}
			s.addQP(merge.End{Host: f.Host, QP: qp}, f)
			if peer, traced := job.Peer(qp); traced {
				s.addQP(peer, f)
			}
		}
	}
	return s
}

func (s Set) add(host *merge.Host, sort Sort, id int64) {
	if (id != 0 || sort == Device) && len(s) < mostObjects {
		s[Object{Host: host, Sort: sort, ID: id}] = true
	}
}

func (s Set) has(host *merge.Host, sort Sort, id int64) bool {
	return s[Object{Host: host, Sort: sort, ID: id}]
}

// addProcess takes a process, and the sampled threads that drive its queues.
func (s Set) addProcess(host *merge.Host, pid int64, f *diagnose.Finding) {
	process := host.Processes[pid]
	if s.add(host, Process, pid); process == nil {
		return
	}
	matters := func(a *model.Activity) bool { return a.Doing != event.Unsampled && (a.Drives != 0 || a.TID == pid) }
	taken := 0
	for _, thread := range process.Threads {
		if taken < mostOfProcess && thread.Activities.Chief(SpanOn(host, f), matters) != nil {
			s.add(host, Thread, thread.TID)
			taken++
		}
	}
}

// SpanOn is a finding's span on a host's own clock.
func SpanOn(host *merge.Host, f *diagnose.Finding) model.Span {
	return model.Span{Start: host.Clock.FromJob(f.Start), End: host.Clock.FromJob(f.End())}
}

// queuesOf gives the finding's QP, or else all that could have ended its wait, or else a few of its process's.
func (s Set) queuesOf(job *merge.Job, f *diagnose.Finding) (qps []*model.QP) {
	if f.QP != nil {
		return []*model.QP{f.QP}
	}
	span, slept := SpanOn(f.Host, f), false
	for _, w := range f.Host.Waits {
		if w.TID != f.TID || w.Overlap(span) == 0 {
			continue
		}
		slept = slept || 2*w.Overlap(span) >= span.Duration()
		for _, cq := range w.CQs {
			s.addCQ(f.Host, cq.CQ)
			qps = append(qps, cq.QPs...)
		}
	}
	if len(qps) == 0 && !slept && f.Connection == nil {
		return TellingQPs(job, f)
	}
	return slices.DeleteFunc(qps, func(qp *model.QP) bool { return !qp.AliveDuring(span) })
}

// TellingQPs picks the QPs of a finding's process whose readings say most: those with work outstanding or a message
// uncollected, then those that lead to a process which it waits on, then those that have been used.
func TellingQPs(job *merge.Job, f *diagnose.Finding) []*model.QP {
	span := SpanOn(f.Host, f)
	var tiers [4][]*model.QP
	for _, qp := range f.Host.QPs {
		if qp.PID != f.PID || len(qp.Sends) == 0 || !qp.AliveDuring(span) {
			continue
		}
		lies := func(q *model.Entries) bool { return model.HoldsEntries(q) && q.QPN == qp.QPN }
		peer, traced := job.Peer(qp)
		awaited := func(other *diagnose.Finding) bool { return other.Host == peer.Host && other.PID == peer.QP.PID }
		tier := 3
		switch {
		case qp.Datagram():
		case qp.Sends.Chief(span, model.HasWork) != nil, qp.Recv != nil && qp.Recv.Entries.Chief(span, lies) != nil:
			tier = 0
		case traced && slices.ContainsFunc(f.WaitsOn[:min(len(f.WaitsOn), mostOfProcess)], awaited):
			tier = 1
		case len(qp.Sends) > 1 || qp.Sends[0].Is.Used != 0:
			tier = 2
		}
		tiers[tier] = append(tiers[tier], qp)
	}
	qps := slices.Concat(tiers[:3]...)
	if len(qps) == 0 {
		qps = tiers[3]
	}
	return qps[:min(len(qps), mostOfProcess)]
}

// Ends gives a finding's QP, or else the most telling of its process's, each followed by its peer.
func Ends(job *merge.Job, f *diagnose.Finding) (ends []merge.End) {
	qps := []*model.QP{f.QP}
	if f.QP == nil && f.Connection != nil {
		return nil
	} else if f.QP == nil {
		qps = TellingQPs(job, f)
	}
	for _, qp := range qps {
		peer, _ := job.Peer(qp)
		for _, end := range []merge.End{{Host: f.Host, QP: qp}, peer} {
			if end.QP != nil && !slices.Contains(ends, end) {
				ends = append(ends, end)
			}
		}
	}
	return ends
}

func (s Set) addCQ(host *merge.Host, cq *model.CQ) {
	if cq != nil {
		s.add(host, CQ, cq.CQ.CQ)
		s.add(host, Channel, cq.Channel)
		s.add(host, Device, cq.Device)
	}
}

// addQP takes a QP, its CQs, and the threads that used them during the finding.
func (s Set) addQP(end merge.End, f *diagnose.Finding) {
	host, qp, span := end.Host, end.QP, SpanOn(end.Host, f)
	s[Object{host, QP, qp.Device, qp.QPN}] = true
	s.add(host, Device, qp.Device)
	s.add(host, SharedQueue, qp.SharedQueue)
	s.addProcess(host, qp.PID, f)
	s.addCQ(host, qp.Send)
	s.addCQ(host, qp.Recv)
	users := slices.Sorted(maps.Keys(qp.Posters))
	for _, posts := range []*model.Posts{&qp.SendPosts, &qp.RecvPosts} {
		if post, seen := posts.Before(span.End); seen {
			users = append(users, post.TID)
		}
	}
	serves := func(cq model.AwaitedCQ) bool { return cq.CQ == qp.Send || cq.CQ == qp.Recv }
	for _, w := range host.Waits {
		if w.Touches(span) && slices.ContainsFunc(w.CQs, serves) {
			users = append(users, w.TID)
			if w.Delivery != nil {
				s.add(host, IRQ, w.Delivery.IRQ)
			}
		}
	}
	if len(users) == 0 {
		users = append(users, qp.PID)
	}
	for _, tid := range users[:min(len(users), mostObjects/8)] {
		s.add(host, Thread, tid)
	}
}

// addConnections takes both ends of a finding's connection.
func (s Set) addConnections(job *merge.Job, f *diagnose.Finding) {
	if f.Connection == nil {
		return
	}
	for _, host := range job.Hosts {
		for _, c := range host.Connections {
			if c == f.Connection || facing(c, f.Connection) {
				s.add(host, Connection, c.Conn)
				s.add(host, Process, c.PID)
			}
		}
	}
}

// facing goes by the addresses only where no message was seen, as on iWARP.
func facing(a, b *model.Connection) bool {
	if a.Passive == b.Passive || a.Exchange != b.Exchange {
		return false
	}
	return a.Exchange != 0 || a.Local.IP != "" && a.Local == b.Peer && a.Peer == b.Local
}

// Concerns reports whether an event is about one of the objects.
func (s Set) Concerns(host *merge.Host, kind *fields.Kind, e *trace.Event) bool {
	value := func(field string) int64 { return kind.Value(e, field) }
	if fields.OfProcess(e) {
		return s.has(host, Process, value("pid"))
	}
	switch e.Kind {
	case event.KindConnection, event.KindCMAddress, event.KindCM:
		return s.has(host, Connection, value("conn"))
	case event.KindExit:
		return s.has(host, Thread, value("tid")) || s.has(host, Process, value("tid"))
	case event.KindCounter, event.KindLinkCounter, event.KindAsync, event.KindSample:
		if value("qpn") == 0 && value("cq") == 0 {
			return s.has(host, Device, value("device"))
		}
	}
	return s.has(host, Thread, value("tid")) || s.has(host, CQ, value("cq")) || s.has(host, Channel, value("channel")) ||
		s[Object{host, QP, value("device"), value("qpn")}] && e.Kind != event.KindCompletion && e.Kind != event.KindErrorEntry
}
