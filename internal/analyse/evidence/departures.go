package evidence

import (
	"cmp"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file finds the peers that had gone while a thread waited on.

// Gone is a process that ended, or ended its connections to a waiter.
type Gone struct {
	// Party is nil if it was not traced. Then rdma_cm told of its leaving, or its QP was missing from the host Vacated.
	Party   *Party
	Vacated *merge.Host
	// End is one of its QPs to the waiter, and Own the waiter's end of that. Both are zero if only ranks tie the two together.
	End merge.End
	Own *model.QP
	// Time is on its host's clock, or else on the waiter's.
	Time int64
	// Certain is true if the waiter cannot get what it waits for, whatever its other peers do.
	Certain bool
}

// outstay is how long a thread must wait on. The processes of a job that ends or is cancelled go one after another.
const (
	outstay          = 300 * time.Millisecond
	cancelledOutstay = 2 * time.Second
)

// cancellingSignals are SIGHUP, SIGINT and SIGTERM, as Linux numbers them.
var cancellingSignals = []int64{1, 2, 15}

// leftAt is when a QP could no longer send, by its program's doing or its end, or 0.
func leftAt(qp *model.QP) int64 {
	if n := len(qp.States); n > 0 && qp.Failure == nil && qp.States[n-1].State == event.StateError {
		return qp.States[n-1].Time
	}
	return qp.Destroyed
}

// departure finds that a peer had gone by the middle of a wait that never ended. The link is nil for a rank with none.
func (g *grapher) departure(p *Party, l *link, w *node) *node {
	if !w.ongoing && !w.echo {
		return nil
	}
	gone := g.goneFrom(p, l, w.stall)
	if gone == nil {
		return nil
	}
	own, at, least := g.standing(p), p.Host.Clock.ToJob(gone.Time), outstay
	if w.party.Signal != 0 && (p.Signal == w.party.Signal || slices.Contains(cancellingSignals, p.Signal)) {
		least = cancelledOutstay
	}
	if at > w.span.Middle() || time.Duration(w.span.End-at) < least {
		return nil
	}
	if own.gone == nil {
		own.gone = &node{role: left, party: p, span: model.Instant(at), ongoing: true, gone: gone}
		if p.Signal != 0 && p.team != nil {
			own.gone.role = killed
		}
		g.roots = append(g.roots, own.gone)
	}
	// A server outlives its clients, and waits for the others.
	if l != nil && w.party.team == nil && slices.ContainsFunc(g.linksFor(w), func(other *link) bool {
		return other != l && other.peer != l.peer && other.life.Contains(w.stall.Middle()) && g.goneFrom(other.peer, other, w.stall) == nil
	}) {
		return nil
	}
	return own.gone
}

// goneFrom gives nil unless a process had left all the QPs that a waiter still had to it.
func (j *Job) goneFrom(p *Party, l *link, waiter *Stall) (gone *Gone) {
	if p == nil || l == nil && p.Exited == 0 {
		return nil
	}
	if l == nil {
		return &Gone{Party: p, Time: p.Exited}
	}
	for _, qp := range l.qps {
		if own := leftAt(qp); own != 0 && own < waiter.Middle() || !qp.AliveDuring(waiter.Span) {
			continue
		}
		end, _ := j.Peer(qp)
		at := cmp.Or(leftAt(end.QP), p.Exited)
		if p.Exited != 0 {
			// The kernel may take its time over a dead process's objects.
			at = min(at, p.Exited)
		}
		if at == 0 {
			return nil
		}
		if gone == nil || at > gone.Time {
			gone = &Gone{Party: p, End: end, Own: qp, Time: at}
		}
	}
	return gone
}

// seenBy is the departure as one of its waiters meets it.
func (gone *Gone) seenBy(w *node) *Gone {
	seen := *gone
	if gone.Own != nil && (gone.Own.PID != w.party.PID || !slices.Contains(w.party.qps, gone.Own)) {
		seen.Own = nil
	}
	seen.Certain = slices.Contains(w.out[:w.connected], w.root) && (w.root.role == killed || len(w.out) == 1 && w.blind == "")
	return &seen
}

// disconnected finds that the untraced peers of a wait had all disconnected by its middle, or gives nil.
func (g *grapher) disconnected(w *node) (gone *Gone) {
	s := w.stall
	if !w.ongoing || len(w.out) > 0 || w.blind != UntracedPeer {
		return nil
	}
	for _, l := range g.linksFor(w) {
		for _, qp := range l.qps {
			if own := leftAt(qp); own != 0 && own < s.Middle() || !qp.AliveDuring(s.Span) {
				continue
			}
			at, told := w.party.disconnects[qp]
			if !told || at > s.Middle() || time.Duration(s.End-at) < outstay {
				return nil
			}
			gone = &Gone{Own: qp, Time: at, Certain: true}
		}
	}
	return gone
}

// vanished finds a peer that had gone before the recording began, or gives nil. A rank needs each of its peers,
// and a server only one.
func (g *grapher) vanished(w *node) (gone *Gone) {
	for _, l := range g.linksFor(w) {
		for _, qp := range l.qps {
			if leftAt(qp) != 0 {
				continue
			}
			if host := g.Vacancy(qp); host != nil {
				gone = &Gone{Own: qp, Vacated: host}
			} else if w.party.team == nil {
				return nil
			}
		}
	}
	return gone
}

// PeerHadGone reports whether a rank's stall is on a QP whose other end had gone by the middle of it.
func (j *Job) PeerHadGone(s *Stall) bool {
	peer, traced := j.Peer(s.QP)
	return traced && s.Ongoing && j.PartyOf(s.Host, s.PID).InTeam() && peer.QP.Destroyed != 0 &&
		peer.QP.Destroyed <= OnClockOf(peer.Host, s.Host, s.Span).Middle()
}
