package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/counters"
	"github.com/rdmatrace/rdmatrace/internal/event"
	"github.com/rdmatrace/rdmatrace/internal/merge"
	"github.com/rdmatrace/rdmatrace/internal/stall"
)

// findUnawaitedSteps reports retry counters that stepped with no wait around them. For a program
// that busy-polls on mlx5, no probe fires at all, and this is all there is.
func (a *analysis) findUnawaitedSteps(host *merge.Host) {
	for _, port := range host.Ports {
		if seesTransport(host, port.Device) {
			continue
		}
		// Steps that follow on without a break are one finding.
		runs := map[counters.Meaning]*stepRun{}
		for _, step := range port.Steps {
			end, ok := a.suspectOf(host, port, step)
			if !ok {
				continue
			}
			costs := a.estimateCost(end, step)
			if run := runs[step.Meaning]; run != nil && run.continuesWith(end, costs) {
				run.retries, run.span.End = append(run.retries, countedRetry{step, costs}), costs.End
				continue
			}
			a.reportRun(runs[step.Meaning])
			runs[step.Meaning] = &stepRun{end, costs, []countedRetry{{step, costs}}}
		}
		for meaning := range counters.NumMeanings {
			a.reportRun(runs[meaning])
		}
	}
}

type stepRun struct {
	end     merge.End
	span    stall.Span
	retries []countedRetry
}

func (r *stepRun) continuesWith(end merge.End, costs stall.Span) bool {
	return end.QP == r.end.QP && costs.Start <= r.span.End+r.end.Host.Meta.CounterPeriod
}

// suspectOf picks the traced QP most likely to be behind a step, unless the step is accounted for.
func (a *analysis) suspectOf(host *merge.Host, port *stall.Port, step *stall.CounterStep) (merge.End, bool) {
	retry := []counters.Meaning{counters.RNRReceived, counters.NoReceivePosted, counters.ACKTimeout, counters.AdaptiveResend}
	if !slices.Contains(retry, step.Meaning) || a.reported[step] > 0 {
		return merge.End{}, false
	}
	var suspect *stall.QP
	var latest int64
	for _, qp := range qpsOnPort(host, port, step.Span) {
		end := merge.End{Host: host, QP: qp}
		if !slices.Contains(stepsOf(end, step.Span, step.Meaning), step) || a.accountsFor(end, step) {
			continue
		}
		if post, _ := qp.SendPosts.Before(step.End); suspect == nil || post.Time > latest {
			suspect, latest = qp, post.Time
		}
	}
	if suspect == nil || a.alreadyBlamed(host, port, step) {
		return merge.End{}, false
	}
	return merge.End{Host: host, QP: suspect}, true
}

// accountsFor reports whether a step cannot be news about a QP.
func (a *analysis) accountsFor(end merge.End, step *stall.CounterStep) bool {
	switch step.Meaning {
	case counters.NoReceivePosted:
		// The sender's counter tells the same story, and better.
		_, traced := a.job.Peer(end.QP)
		if traced || len(stepsOf(end, step.Span, counters.RNRReceived)) > 0 {
			return true
		}
	case counters.ACKTimeout:
		if a.isOtherRetry(end, step) {
			return true
		}
	}
	// A thread was waiting on this QP throughout, and the step was weighed as the cause of that.
	return slices.ContainsFunc(touching(a.waitsOn[end.QP], step.Span, waitSpan), func(w *wait) bool {
		return w.awaitsSendsOf(end.QP) && w.Start <= step.Start && w.End >= step.End
	})
}

// alreadyBlamed reports whether a step lies inside a finding that retrying is part of.
func (a *analysis) alreadyBlamed(host *merge.Host, port *stall.Port, step *stall.CounterStep) bool {
	span := stall.Span{Start: host.Clock.ToJob(step.Start), End: host.Clock.ToJob(step.End)}
	causes := []Cause{RNRRetry, RNRExceeded}
	if step.Meaning == counters.ACKTimeout || step.Meaning == counters.AdaptiveResend {
		causes = []Cause{Retransmit, RetryExceeded}
	}
	for _, qp := range qpsOnPort(host, port, step.Span) {
		for _, f := range a.byQP[qp] {
			if slices.Contains(causes, f.Cause) && (f.Call != "" || !f.Estimated || f.Cause == causes[1]) && f.span().Touches(span) {
				return true
			}
		}
	}
	return false
}

// estimateCost puts the QP's timers where the step says that they ran.
func (a *analysis) estimateCost(end merge.End, step *stall.CounterStep) stall.Span {
	if step.Meaning == counters.RNRReceived || step.Meaning == counters.NoReceivePosted {
		timer := a.rnrTimerFor(end.QP, step.Meaning)
		if timer == 0 && end.QP.Has(event.AttrMinRNRTimer) {
			// Both ends of a connection are nearly always set up alike.
			timer = event.RNRTimer(end.QP.Attr.MinRNRTimer)
		}
		if timer == 0 {
			return step.Span
		}
		return stall.Span{Start: step.Start, End: step.Start + timersIn(step, timer)}
	}
	timeout := event.ACKTimeout(end.QP.Attr.Timeout)
	if timeout == 0 || step.Meaning == counters.AdaptiveResend {
		return step.Span
	}
	return stall.Span{Start: step.End - timersIn(step, timeout), End: step.End}
}

func (a *analysis) reportRun(run *stepRun) {
	if run == nil {
		return
	}
	host, last := run.end.Host, run.retries[len(run.retries)-1]
	var costs []stall.Span
	for _, retry := range run.retries {
		costs = append(costs, retry.costs)
	}
	f := a.findingOn(run.end, run.span)
	f.Duration, f.Estimated = coverOf(run.span, costs), true
	f.Ongoing = len(run.retries) > 1 && run.end.QP.Destroyed == 0 &&
		time.Duration(host.End-last.step.End) < last.costs.Duration()+last.step.Duration()
	a.blameSteps(f, run.end, run.retries)
	f.addEvidence("No thread slept through it, as when a program busy-polls. The duration is an estimate, from the counter and the QP's timers.")
	if suspects := qpsOnPort(host, host.PortOf(run.end.QP), last.step.Span); len(suspects) > 1 && last.step.QPN == 0 && !run.end.QP.SendPosts.Seen() {
		// Naming one of several would be a guess.
		f.QP, f.Culprit = nil, nil
		f.Summary = a.describeUnattributed(f, run, len(suspects))
	}
}

func (a *analysis) describeUnattributed(f *Finding, run *stepRun, suspects int) string {
	which := fmt.Sprintf("One of the %d traced QPs on %s%s", suspects, run.end.QP.DeviceName, a.onHost(f.Host))
	meaning := run.retries[0].step.Meaning
	switch meaning {
	case counters.RNRReceived:
		return which + " sent while its peer had no receive posted. " + describeRNRTimer(a.rnrTimerFor(run.end.QP, meaning))
	case counters.NoReceivePosted:
		return which + " had no receive posted when a message came. " + describeRNRTimer(a.rnrTimerFor(run.end.QP, meaning))
	}
	return which + " sent, and no acknowledgement came. " + describeACKTimeout(run.end.QP)
}
