package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/merge"
	"github.com/rdmatrace/rdmatrace/internal/stall"
)

// findOrigin looks for the finding that held the other end up.
func (a *analysis) findOrigin(w *wait) {
	f := w.finding
	if w.Ongoing && w.loss() != nil {
		return
	}
	qps := w.qps
	if w.subject != nil {
		qps = []*stall.QP{w.subject}
	}
	for _, qp := range qps {
		// First this end's own QP, which another thread may have been sending on.
		origin := a.bestOrigin(f, a.byQP[qp], func(other *Finding) bool { return other.QP == qp && other.Cause.onTheWire() })
		direct := true
		if peer, traced := a.job.Peer(qp); traced && origin == nil {
			origin = a.bestOrigin(f, a.byQP[peer.QP], func(other *Finding) bool { return other.Cause.isFault() })
			if origin == nil && f.Cause == PeerLate && w.subject != nil {
				origin, direct = a.bestOrigin(f, a.byProcess[processKey{peer.Host, peer.QP.PID}], f.couldFollow), false
			}
		}
		if origin != nil && (f.Cause == PeerLate || origin.Cause.onTheWire()) {
			f.CausedBy = origin
			a.blameOrigin(w, origin, direct)
			return
		}
	}
}

// bestOrigin picks the finding that covers most of f, if one covers half, or else a failure that ended it.
func (a *analysis) bestOrigin(f *Finding, candidates []*Finding, eligible func(*Finding) bool) *Finding {
	// Candidates are in order of End, and only so many can be under way at once.
	const concurrent = 256
	first, _ := slices.BinarySearchFunc(candidates, f.Start, func(other *Finding, start int64) int { return cmp.Compare(other.End(), start) })
	var best *Finding
	var most time.Duration
	for _, other := range candidates[first:min(len(candidates), first+concurrent)] {
		if other == f || !eligible(other) || other.leadsTo(f) {
			continue
		}
		share := f.span().Overlap(other.span())
		slack := merge.ErrorBetween(f.Host, other.Host) + stepSlack
		if other.Cause.IsFailure() && widen(other.span(), slack).Touches(f.span()) {
			share = f.Duration
		}
		if 2*share >= f.Duration && share > most {
			best, most = other, share
		}
	}
	return best
}

// couldFollow reports whether f ended as it would if it had been waiting for the thread of another finding.
func (f *Finding) couldFollow(other *Finding) bool {
	if f.Ongoing {
		return other.Ongoing && other.Cause.isFault()
	}
	lag, slack := time.Duration(f.End()-other.End()), merge.ErrorBetween(f.Host, other.Host)
	// Two ends that wait for each other can be put in order only outside the clocks' error.
	if other.Cause == PeerLate && other.Culprit == f.Host && other.QP != nil && f.QP != nil && other.QP.Attr.DestQPN == f.QP.QPN {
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

func (a *analysis) blameOrigin(w *wait, origin *Finding, direct bool) {
	f := w.finding
	if f.Cause != PeerLate {
		f.Evidence, f.RuledOut = nil, nil
		f.addEvidence("The wait coincides with that finding, on this very connection.")
	}
	f.Cause, f.Confidence = PeerLate, Likely
	if direct && origin.Confidence == Confirmed {
		f.Confidence = Confirmed
	}
	f.NotExcluded = nil
	f.Summary = fmt.Sprintf("%s (pid %d) waited in %s while %s (pid %d%s) was itself held up.",
		w.thread(), w.PID, w.call(), cmp.Or(origin.Comm, "a thread"), origin.PID, a.onHost(origin.Host))
}

// pointAtRoot follows a chain of late peers to where the delay began.
func (a *analysis) pointAtRoot(f *Finding) {
	if f.CausedBy == nil {
		return
	}
	for f.CausedBy.CausedBy != nil {
		f.CausedBy = f.CausedBy.CausedBy
	}
	root := f.CausedBy
	f.Culprit = root.Culprit
	f.addEvidence("The delay began with %s (pid %d%s): %s.", cmp.Or(root.Comm, "a thread"), root.PID, a.onHost(root.Host), root.Cause.Title())
	f.Advice = "This is a consequence: fix the finding that caused it."
}
