package evidence

import (
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file says which QPs could be behind a step of a port's counter.

var (
	resends       = []driver.Meaning{driver.ACKTimeout, driver.AdaptiveResend, driver.GapReported}
	senderRetries = append([]driver.Meaning{driver.RNRReceived}, resends...)
)

// reasonCounted gives the reason that a step stands for, or 0 if it is no retry.
func reasonCounted(step *model.CounterStep) Reason {
	switch {
	case step.Meaning == driver.RNRReceived || step.Meaning == driver.NoReceivePosted:
		return NotReady
	case slices.Contains(resends, step.Meaning):
		return Lost
	}
	return 0
}

// IsRetry reports whether a step shows a retry of any kind.
func IsRetry(step *model.CounterStep) bool { return reasonCounted(step) != 0 }

// StepsOf lists the steps with one of some meanings that touch a span, and that could be the QP's.
func StepsOf(end merge.End, span model.Span, meanings ...driver.Meaning) []*model.CounterStep {
	return filter(stepsAround(end, span, meanings...), func(step *model.CounterStep) bool { return wasActiveFor(end, step) })
}

// stepsAround is StepsOf, whatever the QP was doing at the time.
func stepsAround(end merge.End, span model.Span, meanings ...driver.Meaning) []*model.CounterStep {
	port := end.Host.PortOf(end.QP)
	if port == nil {
		return nil
	}
	return filter(port.StepsDuring(span), func(step *model.CounterStep) bool {
		return slices.Contains(meanings, step.Meaning) && step.CouldBeOf(end.QP) && !port.IsTotal(step)
	})
}

// wasActiveFor is false if a QP did not exist when a counter stepped, had nothing under way for a sender's counter
// to count, or had receives while the lack of one was counted.
func wasActiveFor(end merge.End, step *model.CounterStep) bool {
	switch qp := end.QP; {
	case !qp.AliveDuring(step.Span) || step.QPN != 0:
		return qp.AliveDuring(step.Span)
	case slices.Contains(senderRetries, step.Meaning) && end.Host.SpellShowsRetries(qp, step.Span):
		return false
	case step.Meaning == driver.NoReceivePosted:
		stocked := func(q *event.ReceiveQueue) bool { return q.Motion == event.Still && q.Posted > 0 }
		return !stoodThroughout(end, *qp.Receives, model.ReceiveQueues, step, stocked)
	case slices.Contains(senderRetries, step.Meaning) || step.Meaning == driver.RetryExceeded || step.Meaning == driver.RNRExceeded:
		return !sentNothing(end, step.End) && !stoodThroughout(end, qp.Sends, model.SendQueues, step, model.HasNoWork)
	}
	return true
}

// qpsOn lists the traced QPs of any type that a step may have counted.
func qpsOn(host *merge.Host, port *model.Port, step *model.CounterStep) []*model.QP {
	if port.IsTotal(step) {
		return nil
	}
	return filter(host.QPs, func(qp *model.QP) bool {
		return step.CouldBeOf(qp) && wasActiveFor(merge.End{Host: host, QP: qp}, step) && host.PortOf(qp) == port
	})
}

// qpsBehind lists the traced connections that could have made a step.
func qpsBehind(host *merge.Host, port *model.Port, step *model.CounterStep) []*model.QP {
	return filter(qpsOn(host, port, step), (*model.QP).Retries)
}

// Neighbours counts the QPs, outside an end's connection, that could have made a step. untraced is -1 if it is not known.
func (j *Job) Neighbours(end merge.End, step *model.CounterStep) (traced, untraced int64) {
	if step.QPN != 0 {
		return 0, 0
	}
	peer, _ := j.Peer(end.QP)
	others := filter(qpsOn(end.Host, end.Host.PortOf(end.QP), step), func(qp *model.QP) bool {
		// UC and UD drop a message that finds no receive, and the same counter takes that.
		return qp != end.QP && qp != peer.QP && (qp.Retries() || qp.Unreliable() && qp.Driver.DropsCountAsNoReceive && step.Meaning == driver.NoReceivePosted)
	})
	return int64(len(others)), step.OtherQPs
}

// HasNeighbours reports whether a QP outside an end's connection could have made a step.
func (j *Job) HasNeighbours(end merge.End, step *model.CounterStep) bool {
	traced, untraced := j.Neighbours(end, step)
	return traced != 0 || untraced != 0
}
