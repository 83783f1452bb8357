package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/event"
	"github.com/rdmatrace/rdmatrace/internal/merge"
	"github.com/rdmatrace/rdmatrace/internal/stall"
	"github.com/rdmatrace/rdmatrace/internal/units"
)

// explainRemainingWaits deals with the waits in which nothing went wrong at this end.
func (a *analysis) explainRemainingWaits() {
	a.linkFailures()
	remaining := filter(a.waits, func(w *wait) bool { return w.finding == nil })
	for _, w := range remaining {
		f := a.findingOf(w)
		if !a.doubts(w, f) {
			a.blamePeer(w, f)
		}
		w.noteOtherClaims(f)
		w.noteDelivery(f)
		w.noteWakeup(f)
	}
	byEnd := func(x, y *Finding) int { return cmp.Compare(x.End(), y.End()) }
	for _, findings := range a.byQP {
		slices.SortStableFunc(findings, byEnd)
	}
	for _, findings := range a.byProcess {
		slices.SortStableFunc(findings, byEnd)
	}
	for _, w := range remaining {
		a.findOrigin(w)
	}
	for _, w := range remaining {
		a.pointAtRoot(w.finding)
	}
}

func (a *analysis) blamePeer(w *wait, f *Finding) {
	f.Cause, f.Confidence = PeerLate, Likely
	f.Summary = fmt.Sprintf("%s (pid %d) waited in %s, and %s had not yet sent. Nothing went wrong at this end.",
		w.thread(), w.PID, w.call(), a.namePeer(w.subject))
	f.Advice = "A server that idles between requests looks like this, and is no fault. If the wait was not expected, "
	f.RuledOut = append(f.RuledOut, string(RNRRetry)+" and "+string(Retransmit)+" of this end's sends")
	if len(w.countedQPs()) > 0 {
		f.addEvidence("No retry counter of the port stepped in a way that could account for the wait.")
	} else {
		f.addEvidence("No QP that the thread was waiting on received a NAK or resent a packet for a time that matters.")
	}
	if qp := w.subject; w.Ongoing && qp != nil && retries(qp) && event.ACKTimeout(qp.Attr.Timeout) > w.Duration() {
		f.NotExcluded = append(f.NotExcluded, "a lost packet whose ACK timeout had not yet run out")
	}
	if w.Flags&event.WaitBeforeAttach != 0 {
		f.NotExcluded = append(f.NotExcluded, "whatever happened before the recording began")
	}
	if sent, own := w.ownLateSend(); own {
		f.Summary = fmt.Sprintf("%s (pid %d) waited in %s while its own process had nothing in flight.", w.thread(), w.PID, w.call())
		f.addStep(w.host, sent, w.subject.DeviceName, fmt.Sprintf("QP %d sends, after a pause", w.subject.QPN))
		f.Advice = "A thread that serves a CQ idles like this, and it is no fault. If the wait was not expected, look at the thread that posts."
		return
	}
	peer, traced := a.job.Peer(w.subject)
	if !traced {
		f.NotExcluded = append(f.NotExcluded, "retries of the peer's own sends")
		f.Advice += "record the other end at the same time, and give both traces to 'rdmatrace report'."
		return
	}
	f.Culprit = peer.Host
	f.Advice += "look at what " + a.nameOwner(peer) + " was doing: it was not held up by RDMA."
	a.notePeerSilence(w, f, peer)
}

// notePeerSilence confirms a late peer by what its own QP did.
func (a *analysis) notePeerSilence(w *wait, f *Finding, peer merge.End) {
	span := onClockOf(peer.Host, w.host, w.Span)
	slack := merge.ErrorBetween(w.host, peer.Host)
	if gone := peer.QP.Destroyed; w.Ongoing && gone != 0 && gone <= (span.Start+span.End)/2 {
		f.Summary = fmt.Sprintf("%s (pid %d) waits in %s for a peer that is gone: %s %s. RDMA tells a receiver nothing of that.",
			w.thread(), w.PID, w.call(), a.nameEnd(peer), describeDeparture(peer))
		f.Confidence = Confirmed
		f.Advice = "Watch the connection by other means: rdma_cm's disconnect event, the set-up socket, or a periodic send, which does fail."
		f.addStep(peer.Host, gone, peer.QP.Comm, fmt.Sprintf("QP %d is destroyed", peer.QP.QPN))
		return
	}
	sent, seen := lateSend(peer.QP, span, slack)
	if !seen || slack > w.Duration()/4 || w.completion != nil && !w.completion.Opcode.IsReceive() {
		return
	}
	f.Confidence = Confirmed
	f.addEvidence("%s sent only %s into the wait.", a.nameEnd(peer), units.Duration(time.Duration(sent-span.Start)))
	f.addStep(peer.Host, sent, peer.QP.Comm, fmt.Sprintf("sends on QP %d, after a pause", peer.QP.QPN))
}

// lateSend finds a QP's first send after a pause, in the second half of a span.
func lateSend(qp *stall.QP, span stall.Span, slack time.Duration) (int64, bool) {
	half := stall.Span{Start: (span.Start + span.End) / 2, End: span.End + int64(slack)}
	if sends := touching(qp.Resumed, half, instantSpan); len(sends) > 0 {
		return sends[0], true
	}
	post, seen := qp.SendPosts.After(half.Start)
	return post.Time, seen && post.Time <= half.End
}

// ownLateSend recognises a wait that was ended by a send which the same process made only late in it.
func (w *wait) ownLateSend() (int64, bool) {
	if w.subject == nil || w.completion == nil || w.completion.Opcode.IsReceive() {
		return 0, false
	}
	return lateSend(w.subject, stall.Span{Start: w.Start, End: w.completion.Time}, 0)
}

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
