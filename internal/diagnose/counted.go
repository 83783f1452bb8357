package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/counters"
	"github.com/rdmatrace/rdmatrace/internal/event"
	"github.com/rdmatrace/rdmatrace/internal/merge"
	"github.com/rdmatrace/rdmatrace/internal/stall"
	"github.com/rdmatrace/rdmatrace/internal/units"
)

// This file judges retries by counters, where they happen inside the adapter. A step is evidence
// only for as long as the QP's timers could have held it up.

const (
	// timerSlack is how many times its nominal length an adapter may let a timer run.
	timerSlack = 4
	// stepSlack allows for a step just before a wait begins, or a reading just after it ends.
	stepSlack = 5 * time.Millisecond
)

// countedRetry is a counter step, and the time that it could have cost one QP.
type countedRetry struct {
	step  *stall.CounterStep
	costs stall.Span
}

func stepSpan(step *stall.CounterStep) stall.Span { return step.Span }

// countedQPs are the wait's QPs whose retries only counters show.
func (w *wait) countedQPs() []*stall.QP {
	qps := w.qps
	if w.subject != nil {
		qps = []*stall.QP{w.subject}
	}
	return filter(qps, func(qp *stall.QP) bool { return retries(qp) && !seesTransport(w.host, qp.Device) })
}

func (a *analysis) countedWait(w *wait, cause Cause) explanation {
	best := explanation{cause: cause}
	qps := w.countedQPs()
	for _, qp := range qps {
		end := merge.End{Host: w.host, QP: qp}
		found := a.countedTimeouts(end, w)
		if cause == RNRRetry {
			found = a.countedRNRs(end, w)
		}
		var spans []stall.Span
		for _, retry := range found {
			spans = append(spans, retry.costs)
		}
		if share := coverOf(w.Span, spans); share > best.share && !a.isReceiverOf(w, qp) {
			best.share = share
			best.write = func(f *Finding) {
				a.blameSteps(f, end, found)
				a.notePosts(f, end, w.Span)
				if len(qps) > 1 && f.Confidence == Likely {
					f.QP = nil
					f.addEvidence("Any of the %d QPs that the thread was waiting on may be the one.", len(qps))
				}
				w.noteWakeup(f)
			}
		}
	}
	return best
}

// stepsOf lists the steps of one meaning that touch a span, and that could be the QP's.
func stepsOf(end merge.End, span stall.Span, meanings ...counters.Meaning) []*stall.CounterStep {
	port := end.Host.PortOf(end.QP)
	if port == nil {
		return nil
	}
	steps := filter(touching(port.Steps, span, stepSpan), func(step *stall.CounterStep) bool { return slices.Contains(meanings, step.Meaning) })
	return filter(steps, func(step *stall.CounterStep) bool {
		// The port's total includes the QPs that have counters of their own.
		var bound int64
		for _, other := range steps {
			if other.QPN != 0 && other.Name == step.Name && other.Touches(step.Span) {
				bound += other.Delta
			}
		}
		return step.QPN == end.QP.QPN || step.QPN == 0 && step.Delta > bound
	})
}

// rnrTimerFor gives the back-off that a QP's messages get, or 0 if the receiver's timer is not known.
func (a *analysis) rnrTimerFor(qp *stall.QP, meaning counters.Meaning) time.Duration {
	if meaning == counters.RNRReceived {
		peer, traced := a.job.Peer(qp)
		if !traced {
			return 0
		}
		qp = peer.QP
	}
	if !qp.Has(event.AttrMinRNRTimer) {
		return 0
	}
	return event.RNRTimer(qp.Attr.MinRNRTimer)
}

// countedRNRs finds the RNR steps behind a wait. Such a counter steps when the back-off begins.
func (a *analysis) countedRNRs(end merge.End, w *wait) []countedRetry {
	meanings := []counters.Meaning{counters.RNRReceived}
	if _, traced := a.job.Peer(end.QP); !traced {
		meanings = append(meanings, counters.NoReceivePosted)
	}
	var found []countedRetry
	for _, meaning := range meanings {
		timer := a.rnrTimerFor(end.QP, meaning)
		window := stall.Span{Start: w.Start - int64(max(timer/2, stepSlack)), End: w.End}
		if !w.Ongoing {
			// A wait that ended sooner than one timer after the step was not waiting for that retry.
			window.End -= int64(max(timer/2-stepSlack, 0))
		}
		if timer == 0 {
			timer = event.RNRTimer(0)
		}
		for _, step := range stepsOf(end, window, meaning) {
			found = append(found, countedRetry{step, stall.Span{Start: step.Start, End: step.End + timerSlack*timersIn(step, timer)}})
		}
		if len(found) > 0 {
			break
		}
	}
	return found
}

// timersIn is the time that the timers behind a step add up to. Those of one QP run one after
// another, so no more of them count than fit in the step's window, and one more.
func timersIn(step *stall.CounterStep, timer time.Duration) int64 {
	return min(step.Delta, int64(step.Duration()/timer)+1) * int64(timer)
}

// countedTimeouts finds the ACK timeouts behind a wait. Such a counter steps when the wait for the ACK ends.
func (a *analysis) countedTimeouts(end merge.End, w *wait) []countedRetry {
	timeout := event.ACKTimeout(end.QP.Attr.Timeout)
	if end.QP.Has(event.AttrTimeout) && timeout == 0 {
		return nil
	}
	var found []countedRetry
	// The sample that a stall asks for comes at its start, and what that finds belongs to an earlier wait.
	window := stall.Span{Start: w.Start + int64(min(timeout, w.Duration())/2), End: w.End}
	for _, step := range stepsOf(end, window, counters.ACKTimeout, counters.AdaptiveResend) {
		costs := stall.Span{Start: w.Start, End: step.End}
		if timeout != 0 {
			costs.Start = step.Start - timerSlack*timersIn(step, timeout)
		}
		if !a.isOtherRetry(end, step) {
			found = append(found, countedRetry{step, costs})
		}
	}
	return found
}

// isOtherRetry recognises Soft-RoCE counting an RNR wait or a sequence NAK as a timeout.
func (a *analysis) isOtherRetry(end merge.End, step *stall.CounterStep) bool {
	if end.Host.Driver(end.QP.Device) != "rxe" {
		return false
	}
	timer := a.rnrTimerFor(end.QP, counters.RNRReceived)
	if timer == 0 {
		timer = event.RNRTimer(0)
	}
	backOff := stall.Span{Start: step.Start - int64(timer)*9/8, End: step.End - 1}
	var gaps int64
	for _, gap := range stepsOf(end, instantSpan(step.End-1), counters.GapReported) {
		gaps += gap.Delta
	}
	return gaps >= step.Delta || len(stepsOf(end, backOff, counters.RNRReceived)) > 0
}

// isReceiverOf decides between two ends that share a port and stalled together: its counters fit both.
// The sender posted last; failing that, its wait ends last, since the ACK follows the receive.
func (a *analysis) isReceiverOf(w *wait, qp *stall.QP) bool {
	peer, traced := a.job.Peer(qp)
	if !traced || peer.Host.Meta.Host.BootID != w.host.Meta.Host.BootID || peer.QP.Device != qp.Device {
		return false
	}
	middle := (w.Start + w.End) / 2
	ours, sawOurs := qp.SendPosts.Before(middle)
	theirs, sawTheirs := peer.QP.SendPosts.Before(middle)
	if sawOurs && sawTheirs {
		return theirs.Time > ours.Time
	}
	return slices.ContainsFunc(touching(a.waitsOn[peer.QP], w.Span, waitSpan), func(other *wait) bool {
		if other == w || 2*other.Overlap(w.Span) < w.Duration() {
			return false
		}
		if w.Ongoing && other.Ongoing {
			return other.Start > w.Start
		}
		return other.relief() > w.relief()
	})
}

// relief is when the wait's event came, or else when it ended.
func (w *wait) relief() int64 {
	if w.Delivery != nil {
		return w.Delivery.Time
	}
	return w.End
}

// blameSteps writes up a finding that rests on counters.
func (a *analysis) blameSteps(f *Finding, end merge.End, found []countedRetry) {
	first, qp := found[0].step, end.QP
	f.Confidence, f.QP = Likely, qp
	var total int64
	for i, retry := range found {
		a.reported[retry.step] += f.Duration + 1
		if retry.step.Name == first.Name {
			total += retry.step.Delta
		}
		if i < 4 {
			f.addStep(end.Host, retry.step.End, qp.DeviceName, fmt.Sprintf("%s has risen by %d", retry.step.Name, retry.step.Delta))
		}
	}
	timer := a.rnrTimerFor(qp, first.Meaning)
	switch first.Meaning {
	case counters.RNRReceived:
		f.Cause, f.Summary = RNRRetry, a.describeRNR(end)+" "+describeRNRTimer(timer)
		peer, _ := a.job.Peer(qp)
		f.Culprit, f.Advice = peer.Host, adviseOnRNR(peer.QP, timer)
	case counters.NoReceivePosted:
		f.Cause, f.Culprit, f.Advice = RNRRetry, end.Host, adviseOnRNR(qp, timer)
		f.Summary = fmt.Sprintf("%s had no receive posted when a message came from %s. %s", a.nameEnd(end), a.namePeer(qp), describeRNRTimer(timer))
	default:
		f.Cause, f.Advice = Retransmit, retransmitAdvice
		f.Summary = fmt.Sprintf("%s sent on %s to %s, and no acknowledgement came. %s", a.nameOwner(end), nameQP(qp), a.namePeer(qp), describeACKTimeout(qp))
	}
	if first.QPN != 0 {
		f.Confidence = Confirmed
		f.addEvidence("This QP's own counter %s rose by %d.", first.Name, total)
		return
	}
	f.addEvidence("The port's counter %s rose by %d; it is read every %s, and at the start and end of a stall.",
		first.Name, total, units.Duration(time.Duration(end.Host.Meta.CounterPeriod)))
	a.notePeerPort(f, end, stall.Span{Start: first.Start, End: found[len(found)-1].step.End})
	a.noteSharedPort(f, end, first)
}

// notePeerPort adds what the other end's port counted. That is port-wide too, so it confirms nothing.
func (a *analysis) notePeerPort(f *Finding, end merge.End, span stall.Span) {
	peer, traced := a.job.Peer(end.QP)
	if !traced {
		return
	}
	span = widen(onClockOf(peer.Host, end.Host, span), merge.ErrorBetween(end.Host, peer.Host))
	if f.Cause == RNRRetry {
		if steps := stepsOf(peer, span, counters.NoReceivePosted); len(steps) > 0 {
			f.addEvidence("At the same time, %s rose on the receiver's port.", steps[0].Name)
		}
	} else if steps := stepsOf(peer, span, counters.Duplicate); len(steps) > 0 {
		f.addEvidence("At the same time, %s rose on the receiver's port, which points to a lost ACK.", steps[0].Name)
	}
}

// noteSharedPort says whether other QPs could have moved a port-wide counter.
func (a *analysis) noteSharedPort(f *Finding, end merge.End, step *stall.CounterStep) {
	peer, _ := a.job.Peer(end.QP)
	others := int64(len(filter(qpsOnPort(end.Host, end.Host.PortOf(end.QP), step.Span), func(qp *stall.QP) bool {
		return qp != end.QP && qp != peer.QP
	})))
	switch {
	case step.OtherQPs < 0:
		f.addEvidence("The counter is port-wide, and other QPs on the port could have caused the step.")
	case others+step.OtherQPs > 0:
		f.addEvidence("The counter is port-wide, and other QPs on the port could have caused the step: %d traced, %d not traced.", others, step.OtherQPs)
	default:
		f.addEvidence("The counter is port-wide, but the kernel listed no other connection on the port.")
		return
	}
	if end.Host.Driver(end.QP.Device) == "mlx5" {
		f.Advice += " To be sure of the QP, record again with --qp-counters."
	}
}

// qpsOnPort lists the traced QPs that could have moved a port's retry counters during a span.
func qpsOnPort(host *merge.Host, port *stall.Port, span stall.Span) []*stall.QP {
	return filter(host.QPs, func(qp *stall.QP) bool { return retries(qp) && qp.AliveDuring(span) && host.PortOf(qp) == port })
}
