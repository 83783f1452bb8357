package merge

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// maxRivals is the most QPs whose marks are compared with one QP's. Past it, only time decides.
const maxRivals = 64

const psnMask = 1<<24 - 1

// endpoint is a connected QP, with what pairing needs to know about it.
type endpoint struct {
	End
	own  *addresses
	dest destination
	// start and end are the time for which the QP was recorded, on its host's clock.
	start, end int64
	// order is its place among all endpoints.
	order int
	peer  *endpoint
}

func (e *endpoint) route() route { return route{e.QP.QPN, e.QP.Attr.DestQPN} }

func inOrder(a, b *endpoint) int { return cmp.Compare(a.order, b.order) }

// link is a connection between two machines, and the messages that both of its ends marked.
type link struct {
	a, b     *endpoint
	messages []message
}

// pairing finds each QP's peer. A wrong peer would put the blame on the wrong host, so any doubt
// leaves a QP unpaired.
type pairing struct {
	endpoints []*endpoint
	index     *peerIndex
	links     []link
}

func newPairing(hosts []*Host) *pairing {
	p := &pairing{}
	ports, book := map[portID]*addresses{}, newAddressBook()
	for _, host := range hosts {
		for _, qp := range host.QPs {
			if qp.Attr.Mask&event.AttrDestQPN == 0 {
				continue
			}
			port := portOf(host, qp)
			if ports[port] == nil {
				ports[port] = book.intern(port.addresses())
			}
			p.endpoints = append(p.endpoints, &endpoint{
				End: End{host, qp}, own: ports[port], dest: destinationOf(qp),
				start: max(startOf(qp), host.Start), end: cmp.Or(qp.Destroyed, host.End), order: len(p.endpoints),
			})
		}
	}
	p.index = newPeerIndex(p.endpoints, book)
	return p
}

func (p *pairing) peers() map[*model.QP]End {
	peers := map[*model.QP]End{}
	for _, e := range p.endpoints {
		if e.peer != nil {
			peers[e.QP] = e.peer.End
		}
	}
	return peers
}

// candidates visits the QPs whose numbers, addresses and PSNs allow them to be e's peer, and whose
// lives come within a slack of e's.
func (p *pairing) candidates(e *endpoint, slack func(*Host) int64) iter.Seq[*endpoint] {
	return func(yield func(*endpoint) bool) {
		for other := range p.index.near(e, slack) {
			if comparePSNs(e.QP, other.QP) == contradicts || compareAddresses(e, other) == contradicts {
				continue
			}
			if allowed := slack(other.Host); (allowed == anyTime || overlap(e, other)+allowed >= 0) && !yield(other) {
				return
			}
		}
	}
}

// pairByProof pairs the QPs that need no common clock: those that agree on random PSNs, or on the
// times of their messages.
func (p *pairing) pairByProof() {
	p.pairMutual(func(e *endpoint) *endpoint {
		slack := func(host *Host) int64 {
			if host.machine == e.Host.machine {
				return 0
			}
			return anyTime
		}
		var candidates []*endpoint
		for other := range p.candidates(e, slack) {
			if candidates = append(candidates, other); len(candidates) > maxRivals {
				return nil
			}
		}
		slices.SortFunc(candidates, inOrder)
		var proven *endpoint
		for _, other := range candidates {
			switch {
			case !proves(e, other):
			case proven == nil || twins(proven, other) && other.Host == e.Host:
				proven = other
			case !twins(proven, other):
				return nil
			}
		}
		return proven
	})
}

func proves(a, b *endpoint) bool {
	if comparePSNs(a.QP, b.QP) == agrees {
		return true
	}
	_, marks := sharedMessages(a.QP, b.QP)
	return marks == agrees
}

// pairByTime pairs the rest by their lives on the job's clock, where one candidate is clearly best.
func (p *pairing) pairByTime() {
	p.pairMutual(func(e *endpoint) *endpoint {
		var best *endpoint
		bestLeast, rivalMost := int64(math.MinInt64), int64(math.MinInt64)
		for _, other := range p.contemporaries(e) {
			shared, slack := overlap(e, other), int64(ErrorBetween(e.Host, other.Host))
			switch {
			case best != nil && twins(best, other):
				if other.Host == e.Host {
					best = other
				}
			case shared-slack > bestLeast:
				if best != nil {
					rivalMost = max(rivalMost, overlap(e, best)+int64(ErrorBetween(e.Host, best.Host)))
				}
				best, bestLeast = other, shared-slack
			default:
				rivalMost = max(rivalMost, shared+slack)
			}
		}
		if rivalMost >= bestLeast {
			return nil
		}
		return best
	})
}

// contemporaries lists the plausible candidates that are still free, and may have lived when e did.
// It gives none if the clocks are too vague to tell a great many of them apart.
func (p *pairing) contemporaries(e *endpoint) []*endpoint {
	slack := func(host *Host) int64 { return int64(ErrorBetween(e.Host, host)) }
	var found []*endpoint
	vague := 0
	for other := range p.candidates(e, slack) {
		if other.peer != nil && !twins(other.peer, e) || !plausible(e, other) {
			continue
		}
		if slack(other.Host) > e.end-e.start {
			if vague++; vague > maxRivals {
				return nil
			}
		}
		found = append(found, other)
	}
	slices.SortFunc(found, inOrder)
	return found
}

// plausible wants more than QP numbers, which repeat from host to host.
func plausible(a, b *endpoint) bool {
	if comparePSNs(a.QP, b.QP) == agrees {
		return true
	}
	_, marks := sharedMessages(a.QP, b.QP)
	return min(marks, compareAddresses(a, b)) == agrees
}

// pairMutual pairs the unpaired QPs that choose each other.
func (p *pairing) pairMutual(choose func(*endpoint) *endpoint) {
	choices := make([]*endpoint, len(p.endpoints))
	for i, e := range p.endpoints {
		if choices[i] = e.peer; e.peer == nil {
			choices[i] = choose(e)
		}
	}
	for i, e := range p.endpoints {
		other := choices[i]
		if e.peer != nil || other == nil || choices[other.order] == nil || !twins(choices[other.order], e) {
			continue
		}
		e.peer = other
		if e.Host.machine.index < other.Host.machine.index {
			messages, _ := sharedMessages(e.QP, other.QP)
			p.links = append(p.links, link{e, other, messages})
		}
	}
}

// twins reports whether a and b are one QP, as two recorders on a machine may both have seen it, or two stretches of a watch.
func twins(a, b *endpoint) bool {
	return a == b || a.Host != b.Host && a.Host.machine == b.Host.machine &&
		a.QP.Device == b.QP.Device && a.QP.QPN == b.QP.QPN && a.QP.PID == b.QP.PID &&
		(overlap(a, b) > 0 || a.Host.Continues(b.Host) && a.QP.Created == b.QP.Created)
}

func compareAddresses(a, b *endpoint) verdict {
	return min(b.own.include(a.dest), a.own.include(b.dest))
}

// comparePSNs compares each end's first PSN with the one that the other end expects. Many programs
// use a constant, which proves nothing. A match in one direction only may be a program's bug.
func comparePSNs(a, b *model.QP) verdict {
	if !hasFirstPSNs(a) || !hasFirstPSNs(b) {
		return unknown
	}
	forth, back := (a.Attr.SendPSN^b.Attr.RecvPSN)&psnMask == 0, (b.Attr.SendPSN^a.Attr.RecvPSN)&psnMask == 0
	switch {
	case !forth && !back:
		return contradicts
	case forth && back && a.Attr.SendPSN != b.Attr.SendPSN && min(a.Attr.SendPSN, b.Attr.SendPSN) > 0xff:
		return agrees
	}
	return unknown
}

// hasFirstPSNs is false for a QP that predates its recording, of which only later PSNs are known.
func hasFirstPSNs(qp *model.QP) bool {
	const both = event.AttrSendPSN | event.AttrRecvPSN
	return qp.Attr.Mask&both == both && qp.Existing == 0
}

// startOf counts a QP with a reused number from its connection. It may idle in INIT for long, while
// the peer of the number's earlier QP lives on.
func startOf(qp *model.QP) int64 {
	if qp.Reused {
		if i := slices.IndexFunc(qp.States, func(c model.StateChange) bool { return c.State == event.StateRTR }); i >= 0 {
			return qp.States[i].Time
		}
	}
	return qp.Created
}

// overlap is how long both QPs were recorded, on the job's clock. It is negative for a gap.
func overlap(a, b *endpoint) int64 {
	aClock, bClock := a.Host.Clock, b.Host.Clock
	return min(aClock.ToJob(a.end), bClock.ToJob(b.end)) - max(aClock.ToJob(a.start), bClock.ToJob(b.start))
}
