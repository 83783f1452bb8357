package evidence

import (
	"cmp"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file finds the times in which a QP's work made no progress, and asks the counters why.

// Stuck is a stop of a send queue that had work to do.
type Stuck struct {
	// Span is to within a reading.
	model.Span
	Sender merge.End
	Sends  *model.State[event.SendQueue]
}

func (j *Job) gatherStuck() {
	for _, host := range j.Hosts {
		for _, qp := range host.QPs {
			for _, sends := range qp.Sends.Runs(model.HasWork) {
				// Probes that saw its retries tell the same story, to the microsecond.
				if sends.Duration() >= host.Threshold && 2*retriedFor(qp, sends.Span) < sends.Duration() {
					j.stuck[qp] = append(j.stuck[qp], &Stuck{sends.Likeliest(), merge.End{Host: host, QP: qp}, sends})
				}
			}
		}
	}
}

// noteStepsOfStops files the steps of senders' counters that came during a stop. They are judged with it.
func (j *Job) noteStepsOfStops() {
	for _, stops := range j.stuck {
		for _, stuck := range stops {
			for _, step := range StepsOf(stuck.Sender, stuck.Sends.Outer(), senderRetries...) {
				j.stepsOfStops[step] = true
			}
		}
	}
}

// takenByStop reports whether a step came during a stop that may account for it, while a QP's own sends were in sight.
// A QP that stood with unsignalled sends may have been held up too.
func (j *Job) takenByStop(end merge.End, step *model.CounterStep) bool {
	inDoubt := func(q *event.SendQueue) bool {
		return q.Motion == event.Unreadable || q.Motion == event.Still && q.Work == event.WorkUnknown
	}
	return j.stepsOfStops[step] && len(end.QP.Sends) > 0 && end.QP.Sends.Chief(step.Span, inDoubt) == nil
}

func retriedFor(qp *model.QP, span model.Span) (total time.Duration) {
	for _, episode := range model.During(qp.Episodes, span) {
		total += span.Overlap(episode.Span)
	}
	return total
}

// StuckDuring finds the stop of a QP's sends that covers at least half of a span, or nil.
func (j *Job) StuckDuring(qp *model.QP, span model.Span) *Stuck {
	for _, stuck := range model.During(j.stuck[qp], span) {
		if 2*span.Overlap(stuck.Span) >= span.Duration() {
			return stuck
		}
	}
	return nil
}

// Unslept makes a stall of each stop of a send queue that is not in a finding already.
func (j *Job) Unslept() (stalls []*Stall) {
	for _, host := range j.Hosts {
		for _, qp := range host.QPs {
			for _, stuck := range j.stuck[qp] {
				if 2*j.ledger.stuck[stuck] < stuck.Duration() && !j.leftUnexplainedBySleeper(stuck) {
					s := j.queueStall(stuck.Sender, stuck.Span)
					s.Stuck, s.Ongoing = stuck, neverEnded(host, qp.PID, stuck.Sends)
					stalls = append(stalls, s)
				}
			}
		}
	}
	return stalls
}

// neverEnded is true of a state that lasted until the recording ended, or as long as its process.
func neverEnded[T any](host *merge.Host, pid int64, state *model.State[T]) bool {
	process := host.Processes[pid]
	return state.Open || state.After == 0 && process != nil && process.Exited != 0 && process.Exited <= state.End
}

// leftUnexplainedBySleeper reports whether a thread's finding says all that is known of a stop.
func (j *Job) leftUnexplainedBySleeper(stuck *Stuck) bool {
	return slices.ContainsFunc(j.WaitsOn(stuck.Sender, stuck.Span), func(w *Wait) bool {
		return w.Stall.Stuck == stuck && 2*w.Overlap(stuck.Span) >= stuck.Duration()
	}) && j.stuckRetry(stuck, NotReady) == nil && j.stuckRetry(stuck, Lost) == nil
}

// stuckRetry fits the steps of retry counters to a stop. It gives nil if none fits, or if the queues rule the reason out.
func (j *Job) stuckRetry(stuck *Stuck, reason Reason) *Retry {
	if !isCounted(stuck.Sender) {
		return nil
	}
	held := holdUp{j, stuck.Sends.Outer(), stuck.Sends.Open, true}
	fits := filter(held.fits(stuck.Sender, reason), func(f fit) bool { return f.step.Meaning != driver.NoReceivePosted })
	if len(fits) == 0 {
		return nil
	}
	retry := &Retry{Reason: reason, End: stuck.Sender, Share: coveredByFits(stuck.Span, fits), Steps: stepsOf(fits), Stuck: stuck}
	retry.Suspects, retry.stops = []*model.QP{stuck.Sender.QP}, []*Stuck{stuck}
	if reason != NotReady {
		return retry
	}
	empty, stocked := j.receivesDuring(stuck)
	switch {
	case retry.Steps[0].QPN == 0 && (stocked || stuck.Sends.Is.Messages == 0):
		return nil
	case empty != nil:
		retry.Empty, retry.Share = empty, stuck.Duration()
	}
	return retry
}

// receivesDuring gives the state in which the peer had no receive as a stop began, or else whether it had some throughout.
// The receive is often posted long before the RNR timer lets the sender try again.
func (j *Job) receivesDuring(stuck *Stuck) (empty *model.State[event.ReceiveQueue], stocked bool) {
	peer, traced := j.Peer(stuck.Sender.QP)
	if !traced {
		return nil, false
	}
	slack := merge.ErrorBetween(peer.Host, stuck.Sender.Host)
	span := OnClockOf(peer.Host, stuck.Sender.Host, stuck.Sends.Span)
	// A stop that the QP's first reading found may have begun at any time before that.
	earliest := cmp.Or(stuck.Sends.Before, stuck.Sender.QP.Created)
	onset := OnClockOf(peer.Host, stuck.Sender.Host, model.Span{Start: earliest, End: stuck.Sends.Start}).Widen(slack)
	if !SightOf(peer, model.ReceiveQueues, span).Whole() {
		return nil, false
	}
	isEmpty := func(q *event.ReceiveQueue) bool { return q.Motion == event.Still && q.Posted == 0 }
	if empty = peer.QP.Receives.Chief(span.Widen(-slack), isEmpty); empty != nil && empty.Before <= onset.End && slack < span.Duration()/2 {
		return empty, false
	}
	before := peer.QP.Receives.At(onset.Start)
	return nil, before != nil && before.End >= onset.End && before.Is.Motion == event.Still && before.Is.Posted > 0
}

// stuckRetry joins the stops of the QPs whose sends the thread waited for, or else of its other QPs.
func (w *Wait) stuckRetry(reason Reason, borrowed bool) (best *Retry) {
	var stops []*Stuck
	var spans []model.Span
	var most time.Duration
	for _, stuck := range w.stops() {
		retry := w.Job.stuckRetry(stuck, reason)
		if retry == nil || w.awaitsSendsOf(stuck.Sender.QP) == borrowed || 2*retry.Share < stuck.Duration() {
			continue
		}
		// The wait's own ends are exact, and the stop may reach as far.
		stops, spans = append(stops, stuck), append(spans, stuck.Sends.Outer())
		if w.Overlap(stuck.Span) > most {
			best, most = retry, w.Overlap(stuck.Span)
		}
	}
	if best != nil {
		best.Share, best.Borrowed, best.stops = w.CoveredBy(spans), borrowed, stops
	}
	return best
}

// stops lists the stops of the wait's QPs that could have held it up.
func (w *Wait) stops() (stops []*Stuck) {
	for _, qp := range w.stuck {
		stops = append(stops, filter(model.During(w.Job.stuck[qp], w.Span), func(stuck *Stuck) bool {
			return !w.endedDespite(stuck.Sends.Span) && 2*w.Overlap(stuck.Sends.Span) >= min(w.Duration(), stuck.Sends.Duration())
		})...)
	}
	return stops
}

// chiefStop finds a stop of one of the wait's QPs that covers half of it, or nil.
func (w *Wait) chiefStop() *Stuck {
	for _, stuck := range w.stops() {
		if 2*w.Overlap(stuck.Span) >= w.Duration() {
			return stuck
		}
	}
	return nil
}

// PeerStuck finds a stop of the peer's sends that covers half of the wait, or nil.
func (w *Wait) PeerStuck() *Stuck {
	peer, traced := w.Peer()
	if !traced {
		return nil
	}
	return w.Job.StuckDuring(peer.QP, OnClockOf(peer.Host, w.Host, w.Span))
}

// stopAt finds the last stop of a QP's sends that may have touched a span, or nil.
func (j *Job) stopAt(end merge.End, when model.Span) *Stuck {
	stops := model.DuringFunc(j.stuck[end.QP], when, func(stuck *Stuck) model.Span { return stuck.Sends.Outer() })
	if len(stops) == 0 {
		return nil
	}
	return stops[len(stops)-1]
}

// IdleFor reports whether readings showed a QP with nothing left to send for more than a part of a span.
func IdleFor(end merge.End, span model.Span, part time.Duration) bool {
	return end.QP.Sends.TimeIn(span, model.HasNoWork) > part && SightOf(end, model.SendQueues, span).Whole()
}

// stoodThroughout reports whether one state of a queue, which passes a test, covers a step and the counters' own lag.
func stoodThroughout[T any](end merge.End, history model.History[T], signal model.Signal, step *model.CounterStep, test func(*T) bool) bool {
	span := model.Span{Start: step.Start - int64(2*stepSlack), End: step.End}
	state := history.At(span.Start)
	return state != nil && state.End >= span.End && test(&state.Is) && SightOf(end, signal, span).Whole()
}

// Transfer finds the long request, of the wait's QP or its peer's, whose packets were moving for most of the wait.
func (w *Wait) Transfer() (sender merge.End, sends *model.State[event.SendQueue]) {
	if w.Queue == nil {
		return sender, nil
	}
	senders := []merge.End{w.Own(w.Queue)}
	if peer, traced := w.Peer(); traced {
		senders = append(senders, peer)
	}
	transferring := func(q *event.SendQueue) bool { return q.Motion == event.Transferring }
	for _, sender = range senders {
		if span := OnClockOf(sender.Host, w.Host, w.Span); 2*sender.QP.Sends.TimeIn(span, transferring) >= span.Duration() {
			return sender, sender.QP.Sends.Chief(span, transferring)
		}
	}
	return sender, nil
}
