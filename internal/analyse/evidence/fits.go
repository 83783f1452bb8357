package evidence

import (
	"cmp"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file picks the steps of retry counters that could account for a thread's wait, or for a stop of a QP's sends.

// holdUp is a time that retries may have taken.
type holdUp struct {
	job *Job
	model.Span
	ongoing bool
	// stop is true if readings showed that the QP itself was held up.
	stop bool
}

// fit is a step, and the longest that it could have held a QP up.
type fit struct {
	step *model.CounterStep
	cost model.Span
}

func (h holdUp) fits(end merge.End, reason Reason) []fit {
	if reason == NotReady {
		return h.fitRNRs(end)
	}
	return h.fitResends(end)
}

func coveredByFits(span model.Span, fits []fit) time.Duration {
	costs := make([]model.Span, len(fits))
	for i := range fits {
		costs[i] = fits[i].cost
	}
	return span.CoveredBy(costs)
}

func stepsOf(fits []fit) (steps []*model.CounterStep) {
	for _, f := range fits {
		steps = append(steps, f.step)
	}
	return steps
}

// canPlace is false for a step from a reading so late that it could lie in any of several such waits.
func (h holdUp) canPlace(step *model.CounterStep) bool {
	return !step.Late || h.stop || 2*h.Overlap(step.Span) >= step.Duration()
}

// fitRNRs takes the sender's counter, or else the receiver's where the sender was not traced.
func (h holdUp) fitRNRs(end merge.End) (fits []fit) {
	meanings := []driver.Meaning{driver.RNRReceived}
	if _, traced := h.job.Peer(end.QP); !traced {
		meanings = append(meanings, driver.NoReceivePosted)
	}
	for _, meaning := range meanings {
		timer := h.job.rnrTimerFor(end.QP, meaning)
		window := model.Span{Start: h.Start - int64(max(timer/2, stepSlack)), End: h.End}
		if !h.ongoing {
			// A wait that ended sooner than one timer after the step was not waiting for that retry.
			window.End -= int64(max(timer/2-stepSlack, 0))
		}
		timer = cmp.Or(timer, longestRNRTimer)
		for _, step := range StepsOf(end, window, meaning) {
			if h.canPlace(step) {
				fits = append(fits, fit{step, model.Span{Start: step.Start, End: step.End + timerSlack*timersIn(step, timer)}})
			}
		}
		if len(fits) > 0 {
			break
		}
	}
	return fits
}

func (h holdUp) fitResends(end merge.End) (fits []fit) {
	timeout := end.QP.ACKTimeout()
	for _, step := range StepsOf(end, h.Span, resends...) {
		timer := timeout
		if step.Meaning != driver.ACKTimeout {
			timer = end.QP.Driver.FirstAdaptiveResend
		} else if end.QP.Has(event.AttrTimeout) && timeout == 0 || h.fitsByChance(end, step) || h.job.isFalseTimeout(end, step) {
			continue
		}
		// The reading that a stall asks for comes at its start, and what that finds belongs to an earlier wait.
		if step.End >= h.Start+int64(min(timer, h.Duration())/2) && h.canPlace(step) {
			fits = append(fits, fit{step, h.job.greatestCost(end, step, h.Start)})
		}
	}
	return fits
}

// fitsByChance guards short waits on a busy port, where one or other is bound to lie around any timeout.
func (h holdUp) fitsByChance(end merge.End, step *model.CounterStep) bool {
	switch {
	case h.ongoing:
		return false
	case end.QP.Driver.FreeRunningACKTimer:
		return h.Duration() < shortestRealTimeout(end.QP)
	}
	return h.Duration() < end.QP.ACKTimeout()/timerSlack && h.job.HasNeighbours(end, step)
}
