package evidence

import (
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
)

// Unexplained makes a stall of each retry that has not been spent: no thread slept through it. For a
// program that busy-polls, these are all there is.
func (j *Job) Unexplained() (stalls []*Stall) {
	for key, spans := range j.ledger.spans {
		j.ledger.spans[key] = model.Union(spans)
	}
	for _, host := range j.Hosts {
		for _, qp := range host.QPs {
			stalls = append(stalls, j.unexplainedByProbes(merge.End{Host: host, QP: qp})...)
		}
		for _, port := range host.Ports {
			if !host.ProbesTransport(port.Device) {
				stalls = append(stalls, j.unexplainedByCounters(host, port)...)
			}
		}
	}
	return stalls
}

func (j *Job) retryStall(retry *Retry, span model.Span) *Stall {
	s := j.queueStall(retry.End, span)
	s.Retry, s.Cost = retry, retry.Share
	return s
}

func (j *Job) unexplainedByProbes(end merge.End) (stalls []*Stall) {
	threshold := end.Host.Threshold
	for _, episode := range end.QP.Episodes {
		if episode.Duration() >= threshold && 2*j.ledger.episodes[episode] < episode.Duration() {
			s := j.retryStall(&Retry{Reason: reasonOf(episode), End: end, Share: episode.Duration(), Episode: episode}, episode.Span)
			s.Ongoing, s.Estimated = episode.Ongoing && !end.QP.GivenUp(), episode.Estimated
			stalls = append(stalls, s)
		}
	}
	if _, traced := j.Peer(end.QP); traced {
		return stalls
	}
	for _, refusal := range end.QP.Refusals {
		span := model.Span{Start: refusal.Start, End: min(refusal.End, end.Host.End)}
		if span.Duration() >= threshold && !j.ledger.refusals[refusal] {
			s := j.retryStall(&Retry{Reason: NotReady, End: end, Share: span.Duration(), Refusal: refusal, Refuser: end}, span)
			s.Estimated = true
			stalls = append(stalls, s)
		}
	}
	return stalls
}

// run is steps that follow on without a break, and so make one stall.
type run struct {
	Retry
	costs []model.Span
}

func (j *Job) unexplainedByCounters(host *merge.Host, port *model.Port) (stalls []*Stall) {
	type runKey struct {
		counterKey
		atReceiver bool
	}
	var runs []*run
	latest := map[runKey]*run{}
	for _, step := range port.Steps {
		key := runKey{counterKey{port, step.QPN, reasonCounted(step)}, step.Meaning == driver.NoReceivePosted}
		if key.reason == 0 || j.ledger.steps[step] || len(model.During(j.ledger.spans[key.counterKey], step.Span)) > 0 {
			continue
		}
		if suspects := j.suspectsOf(host, port, step); len(suspects) > 0 && !j.extend(latest[key], step, suspects) {
			latest[key] = j.beginRun(host, step, suspects)
			runs = append(runs, latest[key])
		}
	}
	for _, r := range runs {
		// A watch keeps to its threshold, or a large fabric's brief retries would wake someone all day.
		if s := j.runStall(r); s.Cost >= host.Threshold || !host.Meta.HasSpells() && slices.ContainsFunc(r.Steps, ranATimer) {
			stalls = append(stalls, s)
		}
	}
	return stalls
}

// ranATimer is false for a sequence NAK, which is mended at once. Only many of those make a stall.
func ranATimer(step *model.CounterStep) bool { return step.Meaning != driver.GapReported }

// suspectsOf lists the traced QPs about which a step would be news.
func (j *Job) suspectsOf(host *merge.Host, port *model.Port, step *model.CounterStep) []*model.QP {
	suspects := filter(qpsBehind(host, port, step), func(qp *model.QP) bool { return j.isNews(merge.End{Host: host, QP: qp}, step) })
	if len(suspects) == 0 || !j.HasNeighbours(merge.End{Host: host, QP: suspects[0]}, step) {
		return suspects
	}
	// A thread that slept through the step, in a wait that it did not fit, makes another QP the better suspect.
	return filter(suspects, func(qp *model.QP) bool {
		return !slices.ContainsFunc(j.WaitsOn(merge.End{Host: host, QP: qp}, step.Span), func(w *Wait) bool {
			return w.awaitsSendsOf(qp) && w.Start <= step.Start && w.End >= step.End
		})
	})
}

func (j *Job) isNews(end merge.End, step *model.CounterStep) bool {
	if step.Meaning == driver.NoReceivePosted {
		// The sender's counter tells the same story, and better.
		_, traced := j.Peer(end.QP)
		return !traced && len(StepsOf(end, step.Span, driver.RNRReceived)) == 0
	}
	// A watch's probes may have seen the same retry.
	if j.takenByStop(end, step) || len(model.During(end.QP.Episodes, step.Widen(stepSlack))) > 0 {
		return false
	}
	// Had the timeout cost anything, a program that sleeps on its CQ would have had a long wait, and a watch would have seen a stop.
	wouldShow := end.QP.Send != nil && end.QP.Send.LastEvent() != 0 || end.Host.Meta.HasSpells() && end.Host.Meta.QueuePeriod != 0
	return !j.isFalseTimeout(end, step) && (!wouldShow || !MayHaveCostNothing(end.QP, step))
}

func (j *Job) beginRun(host *merge.Host, step *model.CounterStep, suspects []*model.QP) *run {
	suspects, _ = narrow(suspects, func(qp *model.QP) bool { return steppedOwnCounter(merge.End{Host: host, QP: qp}, step) })
	suspects, byPosts := narrow(suspects, func(qp *model.QP) bool { return j.fellSilent(merge.End{Host: host, QP: qp}, step) })
	end := merge.End{Host: host, QP: suspects[0]}
	return &run{
		Retry{
			Reason: reasonCounted(step), End: end, Steps: []*model.CounterStep{step},
			Suspects: suspects, Untraced: step.QPN == 0 && step.OtherQPs != 0 && !byPosts,
		},
		[]model.Span{j.likelyCost(end, step)},
	}
}

// steppedOwnCounter finds a QP that was retrying beside a port's step. What its own counters took after
// their last reading goes to the port's.
func steppedOwnCounter(end merge.End, step *model.CounterStep) bool {
	return slices.ContainsFunc(StepsOf(end, step.Span, step.Meaning), func(own *model.CounterStep) bool { return own.QPN != 0 })
}

func (j *Job) extend(r *run, step *model.CounterStep, suspects []*model.QP) bool {
	if r == nil || !slices.Contains(suspects, r.End.QP) {
		return false
	}
	cost := j.likelyCost(r.End, step)
	if cost.Start > r.costs[len(r.costs)-1].End+r.End.Host.Meta.CounterPeriod {
		return false
	}
	r.Steps, r.costs = append(r.Steps, step), append(r.costs, cost)
	return true
}

func (j *Job) runStall(r *run) *Stall {
	qp, lastStep, lastCost := r.End.QP, r.Steps[len(r.Steps)-1], r.costs[len(r.costs)-1]
	covered := model.Union(r.costs)
	span := model.Span{Start: max(covered[0].Start, birth(qp)), End: covered[len(covered)-1].End}
	r.Share = span.CoveredBy(covered)
	s := j.retryStall(&r.Retry, span)
	s.Estimated = true
	s.Ongoing = len(r.Steps) > 1 && qp.Destroyed == 0 && time.Duration(s.Host.End-lastStep.End) < lastCost.Duration()+lastStep.Duration()
	return s
}
