package queues

import (
	"cmp"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// flushDelay is how long a flush waits for the error that caused it, which may be written later and to another CQ.
const flushDelay = int64(20 * time.Millisecond)

// An errorEntry is one that was found in a CQ.
type errorEntry struct {
	cq *queue
	// It was written between these.
	after, found int64
	// captured says that the probes copied it, so it was surely in the CQ's own memory.
	captured bool
	// existing says that it may be older than the recording.
	existing bool
	request  event.Request
	status   event.Status
	vendor   int64
	// earlier is 1 or 0 if the entry itself shows whether the QP had completed work, or else Unknown.
	earlier int64
}

// failure gathers what a QP's entries say of its end.
type failure struct {
	first *errorEntry
	// flushes were found while sampling, and capturedFlushes at teardown. They may be the same entries.
	flushes, capturedFlushes int64
	succeeded                bool
	searched, told           bool
}

// noteError takes entries oldest first, as far as that is known.
func (qp *queuePair) noteError(e errorEntry) {
	f := &qp.failure
	if f.told {
		return
	}
	isFlush := e.status == event.StatusFlushed
	if e.captured {
		f.capturedFlushes += flag(isFlush)
	} else {
		f.flushes += flag(isFlush)
	}
	e.after = max(e.after, qp.Time)
	if f.first == nil {
		qp.sampler.failing = append(qp.sampler.failing, qp)
	} else if hadFlush := f.first.status == event.StatusFlushed; isFlush != hadFlush {
		if isFlush {
			return
		}
	} else if !e.captured || f.first.found <= e.found {
		return
	}
	f.first = &e
}

// searchForCause reads what is left of both CQs, since the first entry to be found need not be the first that was written.
func (qp *queuePair) searchForCause() {
	if qp.failure.searched {
		return
	}
	qp.failure.searched = true
	for _, cq := range qp.cqs() {
		if qp.sampler.failure = nil; cq.goneAt != 0 || cq.obstacle != event.NoObstacle {
			continue
		}
		if cq.mlx5 != nil {
			cq.mlx5.follow()
			cq.mlx5.searchBack(deepestSearch, func() bool { return false })
		} else {
			cq.indexed.findErrors()
		}
	}
}

// tellFailure reports whether it is done with the QP.
func (qp *queuePair) tellFailure(last bool) bool {
	f, e, s := &qp.failure, qp.failure.first, qp.sampler
	if !e.captured && e.cq.goneAt != 0 && e.cq.goneAt <= e.found {
		*f = failure{succeeded: f.succeeded} // The memory may have been another's by then.
		return true
	}
	if e.status == event.StatusFlushed && !last && qp.goneAt == 0 && s.Now()-e.found < flushDelay {
		f.searched = false
		return false
	}
	at := min(e.found, cmp.Or(qp.goneAt, e.found+1)-1)
	body := event.ErrorEntry{
		CQ: e.cq.number, QPN: qp.QPN, Window: max(at-e.after, 0), Request: e.request, Status: e.status, Vendor: e.vendor,
		Earlier: e.earlier, Flushed: max(f.flushes, f.capturedFlushes), Existing: flag(e.existing),
	}
	if f.succeeded {
		body.Earlier = 1
	}
	s.Emit(event.New(at, body))
	f.told = true
	return true
}
