package evidence

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
)

// qpSet is every QP that ever completed into some places. The waits on those places share it.
type qpSet struct {
	places []Place
	// qps are in order of birth, and survivors[i] is the last to die of those up to i. deaths are in order too.
	qps, survivors []*model.QP
	deaths         []int64

	byQPN map[int64][]*model.QP
	// probed are those for which probes saw a retry, at either end. counted are those whose retries only counters show.
	probed, counted []*model.QP
	// stuck are those whose sends stopped at some time.
	stuck []*model.QP
	// resenders have resent outside any episode.
	resenders []*model.QP
	// unreliable are those of types UC and UD.
	unreliable []*model.QP
	// ports has one QP for each port, and retryPorts one for each port that has a QP which retries.
	ports, retryPorts []*model.QP
}

type setKey struct {
	first Place
	size  int
}

func birth(qp *model.QP) int64 {
	if qp.Existing != 0 {
		return math.MinInt64
	}
	return qp.Created
}

func death(qp *model.QP) int64 { return cmp.Or(qp.Destroyed, math.MaxInt64) }

// alive counts the QPs that existed during a span, and gives the one if there was only one.
func (s *qpSet) alive(span model.Span) (count int, only *model.QP) {
	born := sort.Search(len(s.qps), func(i int) bool { return birth(s.qps[i]) > span.End })
	dead, _ := slices.BinarySearch(s.deaths, span.Start)
	if born-dead == 1 {
		return 1, s.survivors[born-1]
	}
	return max(born-dead, 0), nil
}

func (j *Job) qpSetOf(host *merge.Host, w *model.Wait) *qpSet {
	var cqs []Place
	for _, cq := range w.CQs {
		cqs = append(cqs, cq.CQ)
	}
	set := j.qpSetAt(host, cqs...)
	if count, _ := set.alive(w.Span); count == 0 && w.Verb.OnChannel() && len(j.undecoded[processPlace{host, w.PID}]) > 0 {
		// Where the CQs could not be decoded, any QP of the process may be the one.
		return j.qpSetAt(host, processPlace{host, w.PID})
	}
	return set
}

func (j *Job) qpSetAt(host *merge.Host, places ...Place) *qpSet {
	if len(places) == 0 {
		return &qpSet{}
	}
	key := setKey{places[0], len(places)}
	if set := j.sets[key]; set != nil && slices.Equal(set.places, places) {
		return set
	}
	set := &qpSet{places: places, byQPN: map[int64][]*model.QP{}}
	// A QP may have two CQs on the channel.
	included := map[*model.QP]bool{}
	for _, at := range places {
		members := j.undecoded[at]
		if cq, isCQ := at.(*model.CQ); isCQ {
			members = cq.QPs
		}
		for _, qp := range members {
			if !included[qp] {
				included[qp] = true
				j.include(set, merge.End{Host: host, QP: qp})
			}
		}
	}
	slices.Sort(set.deaths)
	slices.SortStableFunc(set.qps, func(x, y *model.QP) int { return cmp.Compare(birth(x), birth(y)) })
	for i, qp := range set.qps {
		if i > 0 && death(set.survivors[i-1]) > death(qp) {
			qp = set.survivors[i-1]
		}
		set.survivors = append(set.survivors, qp)
	}
	j.sets[key] = set
	return set
}

func (j *Job) include(s *qpSet, end merge.End) {
	qp := end.QP
	s.qps, s.deaths, s.byQPN[qp.QPN] = append(s.qps, qp), append(s.deaths, death(qp)), append(s.byQPN[qp.QPN], qp)
	if peer, traced := j.Peer(qp); len(qp.Episodes)+len(qp.Refusals) > 0 || traced && len(peer.QP.Refusals) > 0 {
		s.probed = append(s.probed, qp)
	}
	if isCounted(end) {
		s.counted = append(s.counted, qp)
	}
	if len(j.stuck[qp]) > 0 {
		s.stuck = append(s.stuck, qp)
	}
	if len(qp.Strays) > 1 {
		s.resenders = append(s.resenders, qp)
	}
	if qp.Unreliable() {
		s.unreliable = append(s.unreliable, qp)
	}
	if s.ports = addPort(s.ports, qp); qp.Retries() {
		s.retryPorts = addPort(s.retryPorts, qp)
	}
}

func addPort(ports []*model.QP, qp *model.QP) []*model.QP {
	if slices.ContainsFunc(ports, func(other *model.QP) bool { return other.Device == qp.Device && other.Attr.Port == qp.Attr.Port }) {
		return ports
	}
	return append(ports, qp)
}

// isCounted reports whether a QP retries, and only counters show it.
func isCounted(end merge.End) bool {
	return end.QP.Retries() && !end.Host.ProbesTransport(end.QP.Device)
}
