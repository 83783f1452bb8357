package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/counters"
	"github.com/rdmatrace/rdmatrace/internal/event"
	"github.com/rdmatrace/rdmatrace/internal/merge"
	"github.com/rdmatrace/rdmatrace/internal/stall"
)

// This file finds failures where the kernel sees no completion status, as on mlx5: from the QP's
// state over netlink, and from the port's error counters.

// noticeTime is how long a failure may take to be noticed, by a sample and then a check of the QPs.
const noticeTime = 500 * time.Millisecond

func (a *analysis) findCountedFailures(host *merge.Host) {
	for _, port := range host.Ports {
		if seesTransport(host, port.Device) {
			continue
		}
		for _, step := range port.Steps {
			if cause := failureCounted(port, step); cause != "" {
				a.findVictims(host, port, step, cause)
			}
		}
	}
	for _, failure := range host.Failures {
		if failure.Completion == nil && failure.Async == nil && a.reported[failure] == 0 && !a.peerFailed(failure.QP) {
			a.blameErrorState(host, failure)
		}
	}
}

// failureCounted gives the cause that a step stands for, or "" if it is no failure or another step says more.
func failureCounted(port *stall.Port, step *stall.CounterStep) Cause {
	risen := func(span stall.Span, meanings ...counters.Meaning) (total int64) {
		for _, other := range touching(port.Steps, span, stepSpan) {
			if other.QPN == step.QPN && slices.Contains(meanings, other.Meaning) {
				total += other.Delta
			}
		}
		return total
	}
	sameReading := instantSpan(step.End - 1)
	switch step.Meaning {
	case counters.RetryExceeded:
		return RetryExceeded
	case counters.RNRExceeded:
		return RNRExceeded
	case counters.ReceiveFailed:
		if step.Delta > risen(sameReading, counters.ReceiveFlushed) {
			return CompletionError
		}
	case counters.RequestFailed:
		// Older kernels have no counter for exhausted retries. The last retry steps its counter as it fails.
		switch {
		case step.Delta <= risen(sameReading, counters.RequestFlushed, counters.RetryExceeded, counters.RNRExceeded):
		case risen(sameReading, counters.RemoteAccess, counters.RemoteInvalid) > 0:
			return CompletionError
		case risen(step.Span, counters.ACKTimeout) > 0:
			return RetryExceeded
		case risen(step.Span, counters.RNRReceived) > 0:
			return RNRExceeded
		default:
			return CompletionError
		}
	}
	return ""
}

// findVictims gives an error counter's step to the traced QPs that failed with it. A QP that was
// still healthy afterwards is cleared, and a step that fits no traced QP was another program's.
func (a *analysis) findVictims(host *merge.Host, port *stall.Port, step *stall.CounterStep, cause Cause) {
	after := stall.Span{Start: step.Start, End: step.End + int64(noticeTime)}
	candidates := filter(qpsOnPort(host, port, step.Span), func(qp *stall.QP) bool {
		return slices.Contains(stepsOf(merge.End{Host: host, QP: qp}, step.Span, step.Meaning), step)
	})
	victims := filter(candidates, func(qp *stall.QP) bool {
		return qp.Failure != nil && after.Touches(instantSpan(qp.Failure.Time))
	})
	if len(victims) == 0 {
		// A program that exits on an error takes its QP with it before the state can be read.
		victims = filter(candidates, func(qp *stall.QP) bool { return qp.Failure == nil && after.Touches(instantSpan(closedAt(qp))) })
		// Of two ends that both closed, the one that had been waiting for its send is the better suspect.
		slices.SortStableFunc(victims, func(x, y *stall.QP) int { return cmp.Compare(a.lastRelief(y, step.Span), a.lastRelief(x, step.Span)) })
		victims = victims[:min(len(victims), 1)]
	}
	for _, qp := range victims[:min(int64(len(victims)), step.Delta)] {
		failure := qp.Failure
		if failure == nil {
			failure = &stall.Failure{Time: step.End, QP: qp}
		}
		if a.reported[failure] == 0 && failure.Async == nil {
			a.blameCountedFailure(host, failure, step, cause)
		}
	}
}

// closedAt is when the program put a QP into the error state or destroyed it, or 0.
func closedAt(qp *stall.QP) int64 {
	if n := len(qp.States); n > 0 && qp.States[n-1].State == event.StateError {
		return qp.States[n-1].Time
	}
	return qp.Destroyed
}

// lastRelief is the end of the QP's last wait that ended within a span, or else when the QP was closed, negated.
func (a *analysis) lastRelief(qp *stall.QP, span stall.Span) int64 {
	relief := -closedAt(qp)
	for _, w := range touching(a.waitsOn[qp], span, waitSpan) {
		if !w.Ongoing && w.End <= span.End {
			relief = w.End
		}
	}
	return relief
}

func (a *analysis) blameCountedFailure(host *merge.Host, failure *stall.Failure, step *stall.CounterStep, cause Cause) {
	end := merge.End{Host: host, QP: failure.QP}
	f := a.failureFinding(host, failure, step.Span)
	if f.Call == "" && cause == RetryExceeded && end.QP.Has(event.AttrRetryCount) {
		f.Duration, f.Estimated = time.Duration(end.QP.Attr.RetryCount+1)*event.ACKTimeout(end.QP.Attr.Timeout), true
		f.Start = host.Clock.ToJob(step.End) - int64(f.Duration)
	}
	f.addStep(host, step.End, end.QP.DeviceName, fmt.Sprintf("%s has risen by %d", step.Name, step.Delta))
	if end.QP.Failure != nil {
		f.addEvidence("Netlink showed %s in the error state, where the program had not put it, and %s rose by %d.", nameQP(end.QP), step.Name, step.Delta)
	} else {
		f.addEvidence("%s rose by %d, and %s was closed at once, before its state could be read.", step.Name, step.Delta, nameQP(end.QP))
	}
	switch cause {
	case RetryExceeded:
		a.blameRetryExceeded(f, end, failure)
	case RNRExceeded:
		a.blameRNRExceeded(f, end, failure)
	default:
		a.blameUnknownStatus(f, end)
		for _, detail := range stepsOf(end, step.Span, counters.RemoteAccess, counters.RemoteInvalid, counters.LocalLength) {
			f.addEvidence("%s rose with it.", detail.Name)
		}
	}
	if step.QPN == 0 {
		f.Confidence = Likely
		a.noteSharedPort(f, end, step)
	}
}

func (a *analysis) peerFailed(qp *stall.QP) bool {
	peer, traced := a.job.Peer(qp)
	return traced && peer.QP.Failure != nil && a.reported[peer.QP.Failure] > 0
}

// blameErrorState reports a QP that was found in the error state, with no counter to say why.
func (a *analysis) blameErrorState(host *merge.Host, failure *stall.Failure) {
	end := merge.End{Host: host, QP: failure.QP}
	if slices.Contains(iwarpDrivers, host.Driver(end.QP.Device)) {
		return
	}
	f := a.failureFinding(host, failure, stall.Span{Start: failure.Time - int64(noticeTime), End: failure.Time})
	f.Confidence = Likely
	a.blameUnknownStatus(f, end)
	if len(end.QP.States) == 1 && end.QP.Existing != 0 {
		f.Cause, f.Confidence = Undetermined, None
		f.Summary = fmt.Sprintf("%s of %s was in the error state already when the recording began: it failed, or was disconnected.",
			nameQP(end.QP), a.nameOwner(end))
		f.Advice = "Record from the start of the program, to see the first error."
		f.addEvidence("Netlink showed the QP in the error state at the first look.")
		return
	}
	f.addEvidence("Netlink showed %s in the error state, where the program had not put it.", nameQP(end.QP))
}

// iwarpDrivers put a QP into the error state by themselves when its connection closes in order.
var iwarpDrivers = []string{"siw", "irdma", "cxgb4", "i40iw", "erdma", "qedr"}

func (a *analysis) blameUnknownStatus(f *Finding, end merge.End) {
	f.Cause = CompletionError
	f.Summary = fmt.Sprintf("%s of %s failed, on a request of its own or one from %s. The kernel did not see the status.",
		nameQP(end.QP), a.nameOwner(end), a.namePeer(end.QP))
	f.Advice = "Log the status and vendor_err of the first failed completion at both ends: those after it are flushes."
}
