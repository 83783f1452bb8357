package evidence

import (
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file finds the stalls that only kernel clients have: completions that the kernel did not get to, and commands with no answer.

// Starved is completions that lay in a CQ which a softirq or a work queue should have emptied.
type Starved struct {
	CQ      *model.CQ
	Entries *model.State[model.Entries]
}

func (j *Job) gatherStarved() {
	for _, host := range j.Hosts {
		seen := map[*model.CQ]bool{}
		for _, qp := range host.QPs {
			// A client that polls for itself may leave completions to gather.
			if !qp.OfKernel() || qp.Client.Poller == event.PolledByClient {
				continue
			}
			for _, cq := range []*model.CQ{qp.Recv, qp.Send} {
				if cq != nil && !seen[cq] {
					seen[cq] = true
					j.addStarved(host, cq)
				}
			}
		}
	}
}

func (j *Job) addStarved(host *merge.Host, cq *model.CQ) {
	for _, entries := range cq.Entries.Runs(model.HoldsEntries) {
		i := slices.IndexFunc(cq.QPs, func(qp *model.QP) bool {
			return qp.OfKernel() && qp.QPN == entries.Is.QPN && qp.AliveDuring(entries.Span)
		})
		if i >= 0 && !tooShort(host, entries.Span) {
			s := j.queueStall(merge.End{Host: host, QP: cq.QPs[i]}, entries.Likeliest())
			s.Starved, s.Ongoing = &Starved{cq, entries}, entries.Open
			j.Stalls = append(j.Stalls, s)
		}
	}
}

// Unanswered makes a stall of each stretch in which a connected QP's commands waited. Most have another stall as their reason.
func (j *Job) Unanswered() (stalls []*Stall) {
	for _, host := range j.Hosts {
		for _, qp := range filter(host.QPs, (*model.QP).OfKernel) {
			for _, commands := range qp.Client.Commands.Runs(model.AwaitAnswers) {
				// An RPC waits for its connection in the same list as for its reply.
				if state, known := qp.StateAt(commands.Middle()); commands.Duration() >= host.Threshold && (!known || state == event.StateRTS) {
					s := j.queueStall(merge.End{Host: host, QP: qp}, commands.Likeliest())
					s.Commands, s.Ongoing = commands, commands.Open
					stalls = append(stalls, s)
				}
			}
		}
	}
	return stalls
}

// Delivered reports whether the stall's QP got its sends through, and had no answer lying in its CQ, for most of the time.
func (s *Stall) Delivered() bool {
	through := func(q *event.SendQueue) bool { return model.HasNoWork(q) || q.Motion == event.Moving }
	span := s.Commands.Span
	return s.QP.Recv != nil && 2*s.QP.Sends.TimeIn(span, through) > span.Duration() && 2*s.QP.Recv.Entries.TimeIn(span, holdsMessages) < span.Duration()
}

// LosingBeside finds a QP of the host that leads to the same peer as the stall's, and whose sends were held up meanwhile. It may be nil.
func (s *Stall) LosingBeside() *model.QP {
	for _, qp := range s.Host.QPs {
		samePeer := qp.Has(event.AttrPath) && qp.DestGID == s.QP.DestGID && qp.Attr.DestLID == s.QP.Attr.DestLID
		if (qp == s.QP || samePeer) && (retriedFor(qp, s.Span) > s.Duration()/10 || qp.Sends.TimeIn(s.Span, model.HasWork) > max(s.Duration()/10, readingSlack(s.Host))) {
			return qp
		}
	}
	return nil
}
