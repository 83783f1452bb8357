package queues

import (
	"encoding/binary"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// requestLayout has offsets in a send request. The flags follow the opcode. Inline data comes after them all.
type requestLayout struct{ opcode, sequence, length, processed uint64 }

// The first is struct rxe_send_wqe, which is user ABI: first_psn, dma.length and state. The other is struct rvt_swqe.
var requestLayouts = map[Format]requestLayout{
	Rxe:    {opcode: 12, sequence: 164, length: 184, processed: 148},
	Rdmavt: {opcode: 28, sequence: 96, length: 100, processed: 96},
}

const rxeRequestStatus = 144

// verbsRequest takes an ibv_wr_opcode.
func verbsRequest(opcode uint32) event.Request {
	sorts := []event.Request{
		event.RequestWrite, event.RequestWriteImmediate, event.RequestSend, event.RequestSend, event.RequestRead,
		event.RequestAtomic, event.RequestAtomic, event.RequestLocal, event.RequestLocal, event.RequestSend,
	}
	const kernelRegistration = 0x20
	if int64(opcode) < int64(len(sorts)) {
		return sorts[opcode]
	} else if opcode == kernelRegistration {
		return event.RequestLocal
	}
	return event.RequestUnknown
}

// indexedSend reads a send queue whose tail passes each request as it finishes, signalled or not.
type indexedSend struct {
	*queue
	qp     *queuePair
	ring   indexedRing
	layout requestLayout
	// finished reads the sequence number of the request before the tail, which is the one slot that cannot be posted to.
	finished   witness
	wasTotal   uint64
	used       bool
	progress   progress
	unfinished []indexedRequest
	// uncovered are finished requests that no completion has covered. partly says that older ones have been overwritten.
	uncovered        []indexedRequest
	recalled, partly bool
}

type indexedRequest struct {
	request
	bytes     int64
	processed bool
}

func newIndexedSend(q *queue, qp *queuePair) *indexedSend {
	s := &indexedSend{queue: q, qp: qp, ring: q.indexedRing(qp.Format, qp.Send), layout: requestLayouts[qp.Format]}
	s.finished.word = q.watchWord(s.ring.view, s.ring.slot(-1)+s.layout.sequence)
	return s
}

func (s *indexedSend) readFinished(tail uint32) {
	ring := s.ring
	ring.tail = tail % ring.Entries
	s.finished.word.move(ring.slot(-1) + s.layout.sequence)
	s.finished.read(s.qp.sendCQ)
}

func (s *indexedSend) refresh() bool {
	hidden, before := s.process.sampler.HidesDrivers, int(s.ring.depth())
	posted, finished := s.ring.readIndices(s.queue)
	s.readFinished(s.ring.tail)
	if s.qp.receive == nil {
		s.qp.readArrivals()
	}
	finished, s.wasTotal = finished || s.finished.total != s.wasTotal, s.finished.total
	s.used = s.used || posted || finished
	if finished {
		s.unfinished, s.recalled, s.progress = nil, false, progress{}
	}
	if s.ring.depth() > 0 && s.qp.Acknowledged != 0 && s.qp.Type == event.QPTypeRC && !hidden {
		sampler := s.process.sampler
		s.progress.note(s.queue, uint64(sampler.kernel.native(s.qp.Acknowledged)), sampler.Now())
	}
	if finished {
		return false
	}
	// Some kernels rewind both indices at a reset, before the QP is told of again.
	s.unfinished = s.unfinished[:min(len(s.unfinished), int(s.ring.depth()))]
	s.unfinished = append(s.unfinished, s.requests(len(s.unfinished), int(s.ring.depth()))...)
	earlier := s.unfinished[:min(before, len(s.unfinished))]
	return !posted || slices.ContainsFunc(earlier, func(r indexedRequest) bool { return r.signalled || !hidden })
}

// requests reads a range, counted from the tail.
func (s *indexedSend) requests(from, to int) (found []indexedRequest) {
	const signalled, size = 2, 4 * wordSize
	var spans []Span
	for i := from; i < to; i++ {
		at := s.ring.slot(i)
		spans = append(spans, Span{at + s.layout.opcode, 2 * wordSize}, Span{at + s.layout.length, wordSize}, Span{at + s.layout.processed, wordSize})
	}
	if spans == nil {
		return nil
	}
	for raw := range slices.Chunk(s.ring.view.read(spans...), size) {
		word := func(i int) uint32 { return binary.NativeEndian.Uint32(raw[i*wordSize:]) }
		found = append(found, indexedRequest{request{verbsRequest(word(0)), s.qp.SignalsAll || word(1)&signalled != 0}, int64(word(2)), word(3) != 0})
	}
	return found
}

// recall goes back from the tail to the last signalled request.
func (s *indexedSend) recall() {
	s.uncovered, s.recalled, s.partly = nil, true, true
	free := int(s.ring.Entries - s.ring.depth())
	for back, chunk := 0, 1; back < free && s.partly; back, chunk = back+chunk, min(4*chunk, largestChunk) {
		for _, r := range slices.Backward(s.requests(-min(back+chunk, free), -back)) {
			if s.used = s.used || r.processed; r.signalled || !r.processed {
				s.partly = false
				break
			}
			s.uncovered = append(s.uncovered, r)
		}
	}
	slices.Reverse(s.uncovered)
}

func (s *indexedSend) describe() (depths, bool) {
	if !s.recalled {
		s.recall()
	}
	hidden, listed := s.process.sampler.HidesDrivers, s.unfinished
	if hidden {
		listed = slices.Concat(s.uncovered, listed)
	}
	requests := make([]request, len(listed))
	for i, r := range listed {
		requests[i] = r.request
	}
	d := sendDepths{used: s.used, capacity: int64(s.ring.Entries) - 1, full: s.ring.depth() == s.ring.Entries-1}
	d.count(requests, func(i int) int64 { return listed[i].bytes })
	if d.outstanding = int64(len(s.uncovered) + len(s.unfinished)); s.partly {
		d.outstanding = event.Unknown
	}
	switch {
	case len(listed) == 0:
		d.work = event.WorkDone
	case s.progress.stuck:
		d.work = event.WorkStuck
	case d.signalled > 0 || !hidden:
		d.work = event.WorkPending
	}
	return depths{send: d, transferring: s.progress.advancing}, len(s.unfinished) == 0
}

// failedRequest finds the finished request that has a status, since rxe leaves the opcode out of an error entry.
// If none has, it was a receive that failed.
func (s *indexedSend) failedRequest(status event.Status) event.Request {
	ring := s.ring
	ring.tail = ring.view.native(ring.Tail) % ring.Entries
	for back := 1; back <= min(int(ring.Entries), largestChunk); back++ {
		if at := ring.slot(-back); event.Status(ring.view.native(at+rxeRequestStatus)) == status {
			return verbsRequest(ring.view.native(at + s.layout.opcode))
		}
	}
	return event.RequestReceive
}
