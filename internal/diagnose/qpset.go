package diagnose

import (
	"math"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/merge"
	"github.com/rdmatrace/rdmatrace/internal/stall"
)

// A place is what waits and findings are filed under: a *stall.QP, a *stall.CQ, or a processKey
// where CQs could not be decoded. An MPI rank may have thousands of QPs on one CQ, so nothing is
// done for each pair of a stall and a QP unless there is evidence about that QP.
type place any

// placesOf lists where the waits are filed that a QP could have ended.
func placesOf(end merge.End) []place {
	switch qp := end.QP; {
	case qp.Send == nil && qp.Recv == nil:
		return []place{processKey{end.Host, qp.PID}}
	case qp.Send == qp.Recv:
		return []place{qp.Send}
	default:
		return []place{qp.Send, qp.Recv}
	}
}

// qpSet is the QPs whose work could have ended a wait. Waits share one for as long as no QP comes or goes.
type qpSet struct {
	places []place
	qps    []*stall.QP
	// A wait with the same places has the same QPs if it starts within starts and ends within ends.
	starts, ends stall.Span

	byQPN map[int64][]*stall.QP
	byCQ  map[*stall.CQ][]*stall.QP
	// probed are those for which probes saw a retry, at either end.
	probed []*stall.QP
	// counted are those whose retries only counters show, and countedPorts has one of them for each port.
	counted, countedPorts []*stall.QP
	// leads is set once every fault is known.
	leads *leads
}

func (a *analysis) qpSetOf(host *merge.Host, s *stall.Stall) *qpSet {
	var cqs []place
	for _, cq := range s.CQs {
		cqs = append(cqs, cq.CQ)
	}
	set := a.qpSetAt(host, cqs, s.Span)
	if len(set.qps) == 0 && s.Verb.OnChannel() {
		// Where the CQs could not be decoded, any QP of the process may be the one.
		return a.qpSetAt(host, []place{processKey{host, s.PID}}, s.Span)
	}
	return set
}

func (a *analysis) qpSetAt(host *merge.Host, places []place, span stall.Span) *qpSet {
	if len(places) == 0 {
		return &qpSet{}
	}
	set := a.latestSets[places[0]]
	if set != nil && set.starts.Touches(instantSpan(span.Start)) && set.ends.Touches(instantSpan(span.End)) && slices.Equal(set.places, places) {
		return set
	}
	always := stall.Span{Start: math.MinInt64, End: math.MaxInt64}
	set = &qpSet{places: places, starts: always, ends: always, byQPN: map[int64][]*stall.QP{}, byCQ: map[*stall.CQ][]*stall.QP{}}
	for _, at := range places {
		cq, isCQ := at.(*stall.CQ)
		members := a.undecoded[at]
		if isCQ {
			members = cq.QPs
		}
		for _, qp := range members {
			// A QP with two CQs on the channel is taken with its send CQ.
			if (qp.Send == cq || !slices.Contains(places, place(qp.Send))) && set.admits(qp, span) {
				a.include(set, merge.End{Host: host, QP: qp})
			}
		}
	}
	a.latestSets[places[0]] = set
	return set
}

// admits reports whether a QP was alive during a span, and narrows the set to the spans that would get the same answer.
func (s *qpSet) admits(qp *stall.QP, span stall.Span) bool {
	switch {
	case qp.Existing == 0 && qp.Created > span.End:
		s.ends.End = min(s.ends.End, qp.Created-1)
		return false
	case qp.Destroyed != 0 && qp.Destroyed < span.Start:
		s.starts.Start = max(s.starts.Start, qp.Destroyed+1)
		return false
	}
	if qp.Existing == 0 {
		s.ends.Start = max(s.ends.Start, qp.Created)
	}
	if qp.Destroyed != 0 {
		s.starts.End = min(s.starts.End, qp.Destroyed)
	}
	return true
}

func (a *analysis) include(s *qpSet, end merge.End) {
	qp := end.QP
	s.qps, s.byQPN[qp.QPN], s.byCQ[qp.Send] = append(s.qps, qp), append(s.byQPN[qp.QPN], qp), append(s.byCQ[qp.Send], qp)
	if qp.Recv != qp.Send {
		s.byCQ[qp.Recv] = append(s.byCQ[qp.Recv], qp)
	}
	if peer, traced := a.job.Peer(qp); len(qp.Episodes)+len(qp.Refusals) > 0 || traced && len(peer.QP.Refusals) > 0 {
		s.probed = append(s.probed, qp)
	}
	if !isCounted(end) {
		return
	}
	s.counted = append(s.counted, qp)
	if !slices.ContainsFunc(s.countedPorts, func(other *stall.QP) bool { return other.Device == qp.Device && other.Attr.Port == qp.Attr.Port }) {
		s.countedPorts = append(s.countedPorts, qp)
	}
}

// isCounted reports whether a QP retries, and only counters show it.
func isCounted(end merge.End) bool { return retries(end.QP) && !seesTransport(end.Host, end.QP.Device) }

// waitsOn lists the waits during a span that a QP could have ended. One may come twice.
func (a *analysis) waitsOn(end merge.End, span stall.Span) (waits []*wait) {
	for _, place := range placesOf(end) {
		waits = append(waits, filter(a.waitsAt[place].during(span), func(w *wait) bool { return end.QP.AliveDuring(w.Span) })...)
	}
	return waits
}
