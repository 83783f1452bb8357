package evidence

import (
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
)

// This file fits the steps of retry counters to a thread's wait, where retries happen inside the adapter.

// countedQPs lists the wait's QPs whose retries only counters show, if any counter of theirs stepped near it.
func (w *Wait) countedQPs() []*model.QP {
	near := func(qp *model.QP) bool {
		port := w.Host.PortOf(qp)
		return port != nil && isCounted(w.Own(qp)) && slices.ContainsFunc(port.StepsDuring(w.Widen(longestRNRTimer/2)), IsRetry)
	}
	switch {
	case !slices.ContainsFunc(w.carriers(model.Resends), near):
		return nil
	case w.Queue != nil:
		return []*model.QP{w.Queue}
	}
	return filter(w.counted, w.coexists)
}

// Counted reports whether only counters show the retries of some QP that the thread waited on.
func (w *Wait) Counted() bool {
	return slices.ContainsFunc(w.carriers(model.Resends), func(qp *model.QP) bool { return isCounted(w.Own(qp)) })
}

// fits gives the steps that could have held the wait up on one QP. Where readings show that QP's sends, they have the last word.
func (w *Wait) fits(end merge.End, reason Reason) []fit {
	fits := holdUp{w.Job, w.Span, w.Ongoing, false}.fits(end, reason)
	if len(fits) > 0 && fits[0].step.Meaning != driver.NoReceivePosted && w.settledByReadings(end) {
		return nil
	}
	return filter(fits, func(f fit) bool { return !w.Job.takenByStop(end, f.step) })
}

// settledByReadings is true of a QP that had nothing to send for most of the wait, or whose stop is judged by itself.
func (w *Wait) settledByReadings(end merge.End) bool {
	return IdleFor(end, w.Span, w.Duration()/2) || w.Job.StuckDuring(end.QP, w.Span) != nil
}

func (w *Wait) countedRetry(reason Reason) (best *Retry) {
	var suspects []*model.QP
	for _, qp := range w.countedQPs() {
		fits := filter(w.fits(w.Own(qp), reason), func(f fit) bool { return !w.yields(w.Own(qp), f.step) })
		share := coveredByFits(w.Span, fits)
		if share == 0 {
			continue
		}
		if suspects = append(suspects, qp); (best == nil || share > best.Share) && (fits[0].step.QPN != 0 || !w.isReceiverOn(qp)) {
			best = &Retry{Reason: reason, End: w.Own(qp), Share: share, Steps: stepsOf(fits)}
		}
	}
	if best != nil {
		first := best.Steps[0]
		best.Suspects, best.Untraced = suspects, first.QPN == 0 && first.OtherQPs != 0 && !w.Job.fellSilent(best.End, first)
	}
	return best
}

// yields guards the short waits that one reading spans. A step is not a wait's if it helps to explain a far longer
// one on the same connection, or if as many others need it as it has retries: then nothing says whose it was.
func (w *Wait) yields(end merge.End, step *model.CounterStep) bool {
	const farLonger = 4
	if w.Ongoing {
		return false
	}
	ends := []merge.End{end}
	if peer, traced := w.Job.Peer(end.QP); traced && SharePort(end, peer) && step.QPN == 0 {
		ends = append(ends, peer)
	}
	rivals := map[*Wait]bool{}
	for _, end := range ends {
		for _, other := range w.Job.WaitsOn(end, step.Span) {
			dwarfs := other.Duration() >= farLonger*w.Duration()
			if !dwarfs && (2*other.Overlap(w.Span) >= w.Duration() || farLonger*other.Duration() <= w.Duration()) {
				continue
			}
			fits := other.fits(end, reasonCounted(step))
			rest := filter(fits, func(f fit) bool { return f.step != step })
			if len(rest) == len(fits) || !other.explainedBy(fits) {
				continue
			}
			if dwarfs {
				return true
			}
			if !other.explainedBy(rest) {
				rivals[other] = true
			}
		}
	}
	return int64(len(rivals)) >= step.Delta
}

func (w *Wait) explainedBy(fits []fit) bool { return 2*coveredByFits(w.Span, fits) >= w.Duration() }

// isReceiverOn decides between two ends that share a port and stalled together: its counters fit both.
// The sender posted last; failing that, its wait ends last, since the ACK follows the receive.
func (w *Wait) isReceiverOn(qp *model.QP) bool {
	peer, traced := w.Job.Peer(qp)
	if !traced || !SharePort(w.Own(qp), peer) || sentNothing(peer, w.End) {
		return false
	}
	ours, sawOurs := qp.SendPosts.Before(w.Middle())
	theirs, sawTheirs := peer.QP.SendPosts.Before(w.Middle())
	if sawOurs && sawTheirs {
		return theirs.Time > ours.Time
	}
	return slices.ContainsFunc(w.Job.WaitsOn(peer, w.Span), func(other *Wait) bool {
		if other == w || 2*other.Overlap(w.Span) < w.Duration() {
			return false
		}
		if w.Ongoing && other.Ongoing {
			return other.Start > w.Start
		}
		return other.eventTime() > w.eventTime()
	})
}

// StepDuring finds a step of a sender's counter in the wait, whether or not it could account for it.
func (w *Wait) StepDuring(reason Reason) *model.CounterStep {
	// What the first reading of a stall finds belongs to the time before it.
	during := model.Span{Start: w.Start + min(int64(w.Duration()/4), w.Host.Meta.CounterPeriod), End: w.End}
	for _, qp := range w.countedQPs() {
		for _, step := range StepsOf(w.Own(qp), during, senderRetries...) {
			if reasonCounted(step) == reason && !IdleFor(w.Own(qp), w.Span, w.Duration()/2) && !w.Job.isFalseTimeout(w.Own(qp), step) {
				return step
			}
		}
	}
	return nil
}
