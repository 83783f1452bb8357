package evidence

import (
	"cmp"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// noticeTime is how long a failure may take to be noticed, by a reading and then a check of the QPs.
const noticeTime = 500 * time.Millisecond

// Failure is the first error of a QP, a CQ, a port or a device, whatever showed it.
type Failure struct {
	*model.Failure
	// End is the QP that failed, or one of the Affected or the Suspects.
	End merge.End
	// Status is that of the failed work request, from its completion or a counter. It is 0 if neither gave it.
	Status event.Status
	// Affected are the QPs that an asynchronous event or a removal touched.
	Affected []*model.QP
	// Step is the counter's, if one showed it. Where that fits several QPs, they are the Suspects,
	// and Untraced is true if one that was not traced fits too.
	Step     *model.CounterStep
	Suspects []*model.QP
	Untraced bool
	// Stuck is the stop of the QP's sends in which its retries ran out, or nil.
	Stuck *Stuck
	// LastRefusal is the step of the RNR NAK that the QP was waiting out when its retries ran out, or nil.
	LastRefusal *model.CounterStep
	// MayBeDisconnect is true if only the error state was seen, and the program may have asked for it.
	MayBeDisconnect bool
}

// OfRequest reports whether a work request failed, as against an object or a device.
func (f *Failure) OfRequest() bool { return f.Affected == nil && !f.MayBeDisconnect }

// RanOut reports whether the QP ran out of retries of either kind.
func (f *Failure) RanOut() bool {
	return f.Status == event.StatusRetryExceeded || f.Status == event.StatusRNRExceeded
}

// BlamesPeer reports whether the error speaks of the other end.
func (f *Failure) BlamesPeer() bool {
	if f.Async != nil {
		return f.Async.Code == event.AsyncQPAccess || f.Async.Code == event.AsyncQPRequest
	}
	return f.Status == event.StatusRemoteInvalid || f.Status == event.StatusRemoteAccess || f.Status == event.StatusRemoteOperation
}

// failureSearch gives each QP's failure to the best witness that there is of it.
type failureSearch struct {
	*Job
	found map[*model.QP]bool
	// counted holds the queues whose first error or flush has been allowed for in a counter's step.
	counted map[queueKey]bool
}

func (j *Job) gatherFailures() {
	search := failureSearch{j, map[*model.QP]bool{}, map[queueKey]bool{}}
	for _, find := range []func(*merge.Host){search.byProbes, search.byCounters, search.byState} {
		for _, host := range j.Hosts {
			find(host)
		}
	}
}

func (s failureSearch) known(qp *model.QP) bool {
	return s.found[qp] || qp.Failure != nil && qp.Failure.HasReason()
}

func (s failureSearch) byProbes(host *merge.Host) {
	for _, seen := range host.Failures {
		when := model.Instant(seen.Time)
		if within := cmp.Or(seen.Removal, seen.Found); within != nil {
			when = *within
		}
		if seen.Completion != nil {
			s.add(&Failure{Failure: seen, End: merge.End{Host: host, QP: seen.QP}, Status: seen.Completion.Status}, when)
		} else if affected := affectedBy(host, seen, when); len(affected) > 0 {
			s.add(&Failure{Failure: seen, End: merge.End{Host: host, QP: s.worstHit(host, affected, when)}, Affected: affected}, when)
			for _, qp := range affected {
				s.found[qp] = s.found[qp] || seen.OfDevice()
			}
		}
	}
}

func affectedBy(host *merge.Host, seen *model.Failure, when model.Span) []*model.QP {
	alive := func(qp *model.QP) bool { return qp.AliveDuring(when) }
	switch {
	case !seen.HasReason():
		return nil
	case seen.QP != nil:
		return []*model.QP{seen.QP}
	case seen.CQ != nil:
		qps, _ := narrow(seen.CQ.QPs, alive)
		return qps
	}
	return filter(host.QPs, func(qp *model.QP) bool {
		return qp.Device == seen.Device && alive(qp) && (seen.OfDevice() || seen.Async.Code != event.AsyncPortError || qp.Attr.Port == seen.Port)
	})
}

// worstHit picks the QP that a failure of several is reported on: one that a thread was waiting for, if any was.
func (s failureSearch) worstHit(host *merge.Host, affected []*model.QP, when model.Span) *model.QP {
	awaited, _ := narrow(affected, func(qp *model.QP) bool { return s.waitEndedBy(merge.End{Host: host, QP: qp}, when) != nil })
	return awaited[len(awaited)-1]
}

// byState takes the QPs that were found in the error state, with nothing at either end to say why.
func (s failureSearch) byState(host *merge.Host) {
	for _, seen := range host.Failures {
		if seen.HasReason() || s.known(seen.QP) || seen.QP.Driver.ClosesIntoError {
			continue
		}
		end := merge.End{Host: host, QP: seen.QP}
		if peer, traced := s.Peer(end.QP); traced && s.known(peer.QP) {
			continue
		}
		// A disconnect leaves a QP in the error state too, and only the program's own call tells the two apart.
		sawCalls := SightOf(end, model.ControlVerbs, model.Span{Start: end.QP.Created, End: seen.Time}).Whole() &&
			!host.Noted(event.TopicLayoutMismatch) && (len(end.QP.States) > 1 || end.QP.Existing == 0)
		s.add(&Failure{Failure: seen, End: end, MayBeDisconnect: !sawCalls}, model.Span{Start: seen.Time - int64(noticeTime), End: seen.Time})
		s.found[end.QP] = true
	}
}

// add gives a failure that happened at some time in when to the wait that it ended, or else to its QP.
func (s failureSearch) add(f *Failure, when model.Span) {
	if f.RanOut() {
		f.Stuck = s.stopAt(f.End, when)
	}
	if f.Stuck != nil {
		// A thread that slept through the stop may have woken before any reading found the entry.
		when.Start = min(when.Start, f.Stuck.Middle())
	}
	var stall *Stall
	if w := s.waitEndedBy(f.End, when); w != nil {
		stall = w.Stall
	} else {
		stall = s.queueStall(f.End, s.leadUp(f))
		stall.Estimated = f.Step != nil && f.Stuck == nil && stall.Cost > 0
		s.Stalls = append(s.Stalls, stall)
	}
	if f.Status == event.StatusRetryExceeded {
		f.LastRefusal = s.refusalBefore(f.End, f.Time)
	}
	stall.Failure, stall.QP = f, f.End.QP
	s.spendOnFailure(stall)
}

// leadUp is the time that a QP spent retrying before it failed.
func (s failureSearch) leadUp(f *Failure) model.Span {
	switch {
	case f.Stuck != nil:
		return model.Span{Start: min(f.Stuck.Start, f.Time), End: min(f.Stuck.End, f.Time)}
	case f.Step != nil:
		return model.Span{Start: max(f.Step.End-int64(s.timeToGiveUp(f.End.QP, f.Status)), birth(f.End.QP)), End: f.Step.End}
	case f.Episode != nil:
		return model.Span{Start: f.Episode.Start, End: f.Time}
	}
	return model.Instant(f.Time)
}

func (s failureSearch) waitEndedBy(end merge.End, when model.Span) (best *Wait) {
	for _, w := range s.WaitsOn(end, when) {
		better := best == nil || w.awaitsSendsOf(end.QP) && (!best.awaitsSendsOf(end.QP) || w.Duration() > best.Duration())
		if better && w.Stall.Failure == nil {
			best = w
		}
	}
	return best
}
