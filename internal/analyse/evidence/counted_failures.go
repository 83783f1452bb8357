package evidence

import (
	"cmp"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file finds failures by the port's error counters, where the kernel sees no completion's status.

// countedStatus gives the status that a counter of one kind of error stands for.
var countedStatus = map[driver.Meaning]event.Status{
	driver.RetryExceeded: event.StatusRetryExceeded, driver.RNRExceeded: event.StatusRNRExceeded,
	driver.RemoteAccess: event.StatusRemoteAccess, driver.RemoteInvalid: event.StatusRemoteInvalid, driver.LocalLength: event.StatusLocalLength,
}

// includedIn lists what the counters of all errors count as well.
var includedIn = map[driver.Meaning][]driver.Meaning{
	driver.RequestFailed: {driver.RequestFlushed, driver.RetryExceeded, driver.RNRExceeded, driver.RemoteAccess, driver.RemoteInvalid},
	driver.ReceiveFailed: {driver.ReceiveFlushed, driver.LocalLength},
}

// queueKey is a QP's send queue, or its receive queue.
type queueKey struct {
	qp     *model.QP
	errors driver.Meaning
}

func (s failureSearch) byCounters(host *merge.Host) {
	for _, port := range host.Ports {
		if host.ProbesTransport(port.Device) {
			continue
		}
		// Within a reading, the counters that say what went wrong go first.
		order := map[driver.Meaning]int{driver.RequestFailed: 1, driver.ReceiveFailed: 2}
		steps := filter(port.Steps, func(step *model.CounterStep) bool {
			return countedStatus[step.Meaning] != 0 || includedIn[step.Meaning] != nil
		})
		slices.SortStableFunc(steps, func(x, y *model.CounterStep) int {
			return cmp.Or(cmp.Compare(x.End, y.End), cmp.Compare(order[x.Meaning], order[y.Meaning]))
		})
		for _, step := range steps {
			status, count := s.failuresIn(host, port, step)
			if count -= s.shownByEntries(host, port, step, status); count > 0 {
				s.findVictims(host, port, step, status, count)
			}
		}
	}
}

// failuresIn gives how many QPs failed by a step, and with what status if that is known.
func (s failureSearch) failuresIn(host *merge.Host, port *model.Port, step *model.CounterStep) (event.Status, int64) {
	if status, specific := countedStatus[step.Meaning]; specific {
		return status, step.Delta
	}
	count, status := step.Delta, event.Status(0)
	for _, other := range port.StepsDuring(step.Span) {
		switch {
		case other.QPN != step.QPN:
		case other.End == step.End && slices.Contains(includedIn[step.Meaning], other.Meaning):
			count -= other.Delta
		// Older kernels have no counter for exhausted retries. The last retry steps its counter as it fails.
		case step.Meaning == driver.RequestFailed && (other.Meaning == driver.ACKTimeout || other.Meaning == driver.AdaptiveResend && oneTry(host, port, step)):
			status = event.StatusRetryExceeded
		case step.Meaning == driver.RequestFailed && other.Meaning == driver.RNRReceived:
			status = cmp.Or(status, event.StatusRNRExceeded)
		}
	}
	if status == 0 || host.HasCounter(port.Device, driver.RetryExceeded) {
		count -= s.firstFlushes(host, port, step, count)
	}
	return status, count
}

// shownByEntries counts the failures in a step that their QPs' own completions have shown already.
func (s failureSearch) shownByEntries(host *merge.Host, port *model.Port, step *model.CounterStep, status event.Status) (count int64) {
	for _, qp := range qpsOn(host, port, step) {
		queue, f := queueKey{qp, step.Meaning}, qp.Failure
		if f != nil && f.Completion != nil && f.Completion.Status == status && !s.counted[queue] && step.Widen(noticeTime).Contains(f.Time) {
			s.counted[queue] = true
			count++
		}
	}
	return count
}

// oneTry reports whether some QP has so few retries that adaptive resends use them up, with no timeout counted.
func oneTry(host *merge.Host, port *model.Port, step *model.CounterStep) bool {
	return slices.ContainsFunc(qpsBehind(host, port, step), func(qp *model.QP) bool { return qp.Has(event.AttrRetryCount) && qp.Attr.RetryCount <= 1 })
}

// firstFlushes counts the errors in a step, up to most, that are only the first flush of a queue whose QP had
// entered the error state for a known reason: the program's own call, or a failure that has been found.
func (s failureSearch) firstFlushes(host *merge.Host, port *model.Port, step *model.CounterStep, most int64) (count int64) {
	if most <= 0 || !host.DriverOf(port.Device).FirstFlushIsError {
		return 0
	}
	// Those that end first go first: a QP that lives on may have its first flush in a later step.
	qps := qpsOn(host, port, step)
	slices.SortStableFunc(qps, func(x, y *model.QP) int { return cmp.Compare(death(x), death(y)) })
	for _, qp := range qps {
		queue := queueKey{qp, step.Meaning}
		if count < most && !s.counted[queue] && (s.known(qp) || disconnectedBy(qp, step.End)) {
			s.counted[queue] = true
			count++
		}
	}
	return count
}

// disconnectedBy reports whether the program had put a QP into the error state by a time.
func disconnectedBy(qp *model.QP, at int64) bool {
	return slices.ContainsFunc(qp.States, func(change model.StateChange) bool {
		return change.State == event.StateError && change.Time <= at && (qp.Failure == nil || qp.Failure.Time > change.Time)
	})
}

// findVictims gives an error counter's step to the traced QPs that failed with it. A QP that was
// still healthy afterwards is cleared, and a step that fits no traced QP was another program's.
func (s failureSearch) findVictims(host *merge.Host, port *model.Port, step *model.CounterStep, status event.Status, count int64) {
	after := model.Span{Start: step.Start, End: step.End + int64(noticeTime)}
	candidates := filter(qpsBehind(host, port, step), func(qp *model.QP) bool { return canFailWith(qp, status) && !s.known(qp) })
	suspects := filter(candidates, func(qp *model.QP) bool { return qp.Failure != nil && after.Contains(qp.Failure.Time) })
	shown := len(suspects) > 0
	if !shown {
		// A program that exits on an error takes its QP with it before the state can be read. A CQ that was read would have shown it.
		suspects = filter(candidates, func(qp *model.QP) bool {
			return qp.Failure == nil && after.Contains(closedAt(qp)) && (step.QPN != 0 || !SightOf(merge.End{Host: host, QP: qp}, model.CQEntries, step.Span).Whole())
		})
	}
	for _, sign := range []func(merge.End, *model.CounterStep) bool{s.waitEnded, hadEvent} {
		if !shown || int64(len(suspects)) > count {
			var narrowed bool
			suspects, narrowed = narrow(suspects, func(qp *model.QP) bool { return sign(merge.End{Host: host, QP: qp}, step) })
			shown = shown || narrowed
		}
	}
	untraced := !shown && step.QPN == 0 && step.OtherQPs != 0
	unattributed := untraced || int64(len(suspects)) > count
	for i, qp := range suspects {
		f := &Failure{Failure: &model.Failure{Time: step.End, QP: qp}, End: merge.End{Host: host, QP: qp}, Status: status, Step: step}
		if unattributed {
			f.Suspects, f.Untraced = suspects, untraced
		} else if qp.Failure != nil {
			f.Failure = qp.Failure
		}
		// One finding stands for all the suspects of a step that is not attributed.
		reported := i == 0 || !unattributed
		if reported {
			s.add(f, step.Span)
		}
		s.found[qp] = reported || qp.Failure != nil
	}
}

// canFailWith is false for a QP whose settings let it retry for ever, or that never got far enough to send.
func canFailWith(qp *model.QP, status event.Status) bool {
	sends := qp.Existing != 0 || slices.ContainsFunc(qp.States, func(change model.StateChange) bool { return change.State == event.StateRTS })
	switch status {
	case event.StatusRNRExceeded:
		return sends && (!qp.Has(event.AttrRNRRetry) || qp.Attr.RNRRetry != 7)
	case event.StatusRetryExceeded:
		return sends && (!qp.Has(event.AttrTimeout) || qp.Attr.Timeout != 0)
	}
	return true
}

// waitEnded reports whether a long wait for a QP's sends ended with a step, as it does when the send fails.
func (s failureSearch) waitEnded(end merge.End, step *model.CounterStep) bool {
	return slices.ContainsFunc(s.WaitsOn(end, step.Span), func(w *Wait) bool {
		return w.Delivery != nil && step.Contains(w.Delivery.Time) && w.awaitsSendsOf(end.QP) &&
			w.Duration() >= event.ACKTimeout(end.QP.Attr.Timeout)/2
	})
}

// hadEvent reports whether the last event of a QP's CQ came with a step, as a failed completion's does.
func hadEvent(end merge.End, step *model.CounterStep) bool {
	cq := end.QP.Send
	if step.Meaning == driver.ReceiveFailed || step.Meaning == driver.LocalLength {
		cq = end.QP.Recv
	}
	return cq != nil && step.Contains(cq.LastEvent())
}

// closedAt is when the program put a QP into the error state, reset it or destroyed it, or 0.
func closedAt(qp *model.QP) int64 {
	closed := qp.Destroyed
	for _, change := range slices.Backward(qp.States) {
		if change.State != event.StateError && change.State != event.StateReset {
			break
		}
		closed = change.Time
	}
	return closed
}
