package stall

import "github.com/rdmatrace/rdmatrace/internal/event"

// Failure is the first sign that a QP, a CQ or a port broke. At most one of Completion and Async is
// set. With neither, the QP was found in the error state, and the program had not put it there.
type Failure struct {
	Time         int64
	Device, Port int64
	QP           *QP
	CQ           *CQ
	Completion   *event.Completion
	Async        *event.Async
	// Episode is the retrying that led to it, or nil.
	Episode *Episode
	// Flushed counts the work requests that failed as a consequence.
	Flushed int64
}

func (s *Summarizer) addFailedCompletion(time int64, cq *CQ, e *event.Completion) {
	qp := s.qps[qpKey{cq.Device, e.QPN}]
	if qp == nil {
		return
	}
	completion := *e
	switch {
	case e.Status == event.StatusFlushed:
		if qp.Failure != nil {
			qp.Failure.Flushed++
		} else {
			// A flush shows the error state, so a later reading of that state is no news.
			qp.Attr.State = event.StateError
		}
	case qp.Failure == nil:
		s.fail(qp, &Failure{Time: time, CQ: cq, Completion: &completion})
	case qp.Failure.Completion == nil && qp.Failure.Async == nil:
		qp.Failure.CQ, qp.Failure.Completion = cq, &completion
	}
}

func (s *Summarizer) addObservedError(time int64, qp *QP) {
	if qp.Failure == nil && !qp.overran() {
		s.fail(qp, &Failure{Time: time})
	}
}

func (s *Summarizer) addAsync(time int64, e *event.Async) {
	if !e.Code.Fatal() {
		return
	}
	async := *e
	failure := &Failure{Time: time, Device: e.Device, Port: e.Port, Async: &async}
	if qp := s.qps[qpKey{e.Device, e.QPN}]; qp != nil {
		if qp.Failure == nil && !qp.overran() {
			s.fail(qp, failure)
		}
		return
	}
	if cq := s.cqs[e.CQ]; cq != nil {
		if cq.overran {
			return
		}
		cq.overran, failure.CQ = true, cq
	}
	s.summary.Failures = append(s.summary.Failures, failure)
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
