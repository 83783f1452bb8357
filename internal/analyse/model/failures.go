package model

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Failure is the first sign that a QP, a CQ, a port or a device broke. At most one of Completion, Async and
// Removal is set. With none, the QP was found in the error state, and the program had not put it there.
type Failure struct {
	Time         int64
	Device, Port int64
	QP           *QP
	CQ           *CQ
	Completion   *event.Completion
	Async        *event.Async
	// Entry is set beside Completion if a reading of the CQ found that. Found is then the time within which it was written.
	Entry *event.ErrorEntry
	Found *Span
	// Removal is the time within which the device went away.
	Removal *Span
	// Episode is the retrying that led to it, or nil.
	Episode *Episode
	// Restored is when a port that went down came back, or 0.
	Restored int64
	// Flushed counts the work requests that failed as a consequence.
	Flushed int64
}

// HasReason reports whether a completion or an event said what went wrong.
func (f *Failure) HasReason() bool { return f.Completion != nil || f.Async != nil || f.Removal != nil }

// OfPort reports whether a port went down.
func (f *Failure) OfPort() bool { return f.Async != nil && f.Async.Code == event.AsyncPortError }

// OfDevice reports whether the whole device failed or went away, and every QP with it.
func (f *Failure) OfDevice() bool {
	return f.Removal != nil || f.Async != nil && f.Async.Code == event.AsyncDeviceFatal
}

func (s *Summarizer) addFailedCompletion(time int64, cq *CQ, e *event.Completion) {
	qp := s.qps[qpKey{cq.Device, e.QPN}]
	if qp == nil {
		return
	}
	completion := *e
	if qp.Reused && !qp.succeeded() {
		// The recorder counts the successes of earlier lives too.
		completion.Earlier = 0
	}
	switch {
	case e.Status == event.StatusFlushed:
		if state := qp.Attr.State; state == event.StateRTR || state == event.StateRTS {
			// A responder that refuses a request gets no error of its own: only its flushes show that it failed.
			s.addObservedError(time, qp)
		}
		if qp.Failure != nil {
			qp.Failure.Flushed++
		}
		// A flush shows the error state, so a later reading of that state is no news.
		qp.enter(time, event.StateError)
	case qp.Failure == nil:
		s.fail(qp, &Failure{Time: time, CQ: cq, Completion: &completion})
	case !qp.Failure.HasReason():
		qp.Failure.CQ, qp.Failure.Completion = cq, &completion
	}
}

// addErrorEntry takes what a reading found. That comes late, so an asynchronous event of the same failure may be known.
func (s *Summarizer) addErrorEntry(time int64, e event.ErrorEntry) {
	cq := s.cqs.Get(e.CQ)
	if cq == nil {
		return
	}
	qp := s.qps[qpKey{cq.Device, e.QPN}]
	if qp == nil {
		return
	}
	if failure := qp.Failure; failure != nil && failure.Completion != nil {
		if failure.Completion.Status == e.Status {
			failure.Entry = &e
		}
		return
	}
	if e.Status == event.StatusFlushed && s.summary.ProbesTransport(qp.Device) {
		return
	}
	completion := event.Completion{CQ: e.CQ, QPN: e.QPN, Status: e.Status, Earlier: e.Earlier}
	s.addFailedCompletion(time, cq, &completion)
	if failure := qp.Failure; failure != nil && e.Status != event.StatusFlushed {
		failure.CQ, failure.Completion, failure.Entry = cq, cmp.Or(failure.Completion, &completion), &e
		failure.Found, failure.Flushed = &Span{min(time-e.Window, failure.Time), failure.Time}, max(failure.Flushed, e.Flushed)
	}
}

func (s *Summarizer) addObservedError(time int64, qp *QP) {
	if qp.Failure == nil && !qp.overran() {
		s.fail(qp, &Failure{Time: time})
	}
}

func (s *Summarizer) addAsync(time int64, e *event.Async) {
	if e.Code == event.AsyncPortError || e.Code == event.AsyncPortActive {
		if down := s.outageOf(e.Device, e.Port); down != nil {
			if e.Code == event.AsyncPortActive {
				down.Restored = time
			}
			return
		}
	}
	if !e.Code.Fatal() {
		return
	}
	async := *e
	failure := &Failure{Time: time, Device: e.Device, Port: e.Port, Async: &async}
	if qp := s.qps[qpKey{e.Device, e.QPN}]; qp != nil {
		if qp.Failure == nil && !qp.overran() {
			s.fail(qp, failure)
		} else if qp.Failure != nil && !qp.Failure.HasReason() {
			qp.Failure.Async = &async
		}
		return
	}
	if cq := s.cqs.Get(e.CQ); cq != nil {
		if cq.overran {
			return
		}
		cq.overran, failure.CQ = true, cq
	}
	s.summary.Failures = append(s.summary.Failures, failure)
}

// addRemoval takes a device going away, unless its driver has announced that.
func (s *Summarizer) addRemoval(time int64, e *event.DeviceRemoved) {
	if !slices.ContainsFunc(s.summary.Failures, func(f *Failure) bool { return f.Device == e.Device && f.OfDevice() }) {
		s.summary.Failures = append(s.summary.Failures, &Failure{Time: time, Device: e.Device, Removal: &Span{time - e.Window, time}})
	}
}

// addNotedRemoval is for recorders that told of a removal only in words, and some time after it.
// The kernel destroys a removed device's QPs, and then fails the waits on its channels with EIO.
func (s *Summarizer) addNotedRemoval(note Note) {
	const tearDownTime = int64(time.Second)
	for _, w := range slices.Backward(s.summary.Waits) {
		if w.Errno != event.EIO || len(w.CQs) == 0 {
			continue
		}
		if device := w.CQs[0].Device; strings.HasPrefix(note.Text, s.summary.DeviceName(device)+" ") {
			s.addRemoval(w.End, &event.DeviceRemoved{Device: device, Window: tearDownTime})
			return
		}
	}
}

func (q *QP) overran() bool {
	return q.Send != nil && q.Send.overran || q.Recv != nil && q.Recv.overran
}

func (s *Summarizer) fail(qp *QP, failure *Failure) {
	failure.QP, failure.Device, failure.Port = qp, qp.Device, qp.Attr.Port
	if episode := qp.openEpisode(); episode != nil {
		episode.End, episode.Ongoing, episode.closed = failure.Time, false, true
		failure.Episode = episode
	}
	qp.Failure = failure
	s.summary.Failures = append(s.summary.Failures, failure)
}
