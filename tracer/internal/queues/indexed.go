package queues

import (
	"encoding/binary"
	"math/bits"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Soft-RoCE and rdmavt publish both indices of each ring. Those wrap at the ring's size, so a busy queue often
// shows the same ones twice. Sequence numbers serve as witnesses that it has not been round meanwhile.

// Places in struct rxe_queue_buf.
const rxeProducer, rxeConsumer, rxeEntries = 128, 256, 384

// indexedRing is a ring with its indices as they were last read.
type indexedRing struct {
	Ring
	view               *view
	headWord, tailWord *word
	head, tail         uint32
}

func (q *queue) indexedRing(format Format, ring Ring) indexedRing {
	if format == Rxe {
		ring.Head, ring.Tail, ring.Address = ring.Address+rxeProducer, ring.Address+rxeConsumer, ring.Address+rxeEntries
	}
	if ring.Entries == 0 {
		q.block(event.NotAQueue)
	}
	memory := q.process.memoryOf(ring)
	return indexedRing{Ring: ring, view: memory, headWord: q.watchWord(memory, ring.Head), tailWord: q.watchWord(memory, ring.Tail)}
}

// readIndices takes the tail first, so that it cannot have passed the head.
func (r *indexedRing) readIndices(q *queue) (headMoved, tailMoved bool) {
	raw := r.view.peek(Span{r.Tail, wordSize}, Span{r.Head, wordSize})
	tail, head := binary.NativeEndian.Uint32(raw), binary.NativeEndian.Uint32(raw[wordSize:])
	r.tailWord.see(tail)
	r.headWord.see(head)
	if head >= r.Entries || tail >= r.Entries {
		q.block(event.NotAQueue)
		return false, false
	}
	headMoved, tailMoved = head != r.head, tail != r.tail
	r.head, r.tail = head, tail
	return headMoved, tailMoved
}

func (r *indexedRing) distance(from, to uint32) uint32 { return (to + r.Entries - from) % r.Entries }
func (r *indexedRing) depth() uint32                   { return r.distance(r.tail, r.head) }

// slot gives the address of an entry, counted from the tail.
func (r *indexedRing) slot(fromTail int) uint64 {
	index := (int(r.tail) + fromTail%int(r.Entries) + int(r.Entries)) % int(r.Entries)
	return r.Address + uint64(index)*uint64(r.Stride)
}

// A witness adds up the advances of a sequence number of 24 bits or more.
type witness struct {
	word    *word
	value   uint32
	started bool
	total   uint64
}

// read adds the advance to a CQ's traffic too.
func (w *witness) read(cq *completionQueue) {
	if w.word == nil {
		return
	}
	value := w.word.native()
	if advance := uint64((value - w.value) & mask24); w.started && advance != 0 {
		w.total += advance
		w.word.queue.disturb(w.word.calm())
		if cq != nil && cq.indexed != nil {
			cq.indexed.traffic += advance
			cq.disturb(w.word.calm())
		}
	}
	w.value, w.started = value, true
}

// indexedReceives reads a QP's receive queue, or a shared one.
type indexedReceives struct {
	*queue
	ring indexedRing
	// own counts the messages of a QP that has this queue to itself, and sharing has the QPs of a shared queue.
	qp      *queuePair
	sharing map[*queuePair]struct{}
	arrived uint64
}

func (srq *sharedQueue) decodeIndexed(place SRQ) {
	reader := &indexedReceives{queue: srq.queue, ring: srq.indexedRing(place.Format, place.Ring), sharing: map[*queuePair]struct{}{}}
	if srq.indexed != nil {
		reader.sharing = srq.indexed.sharing
	}
	srq.indexed, srq.decoder = reader, reader
}

func (qp *queuePair) decodeIndexed() {
	if q := qp.send; q != nil {
		q.decoder = newIndexedSend(q, qp)
	}
	counted := qp.receive
	if q := qp.receive; q != nil {
		q.decoder = &indexedReceives{queue: q, ring: q.indexedRing(qp.Format, qp.Receive), qp: qp}
	} else if qp.shared != nil && qp.shared.indexed != nil {
		qp.shared.indexed.sharing[qp], counted = struct{}{}, qp.send
	}
	if counted != nil && qp.Messages != 0 {
		qp.arrived.word = counted.watchWord(&qp.sampler.kernel, qp.Messages)
	}
}

// readArrivals is for whichever of a QP's queues is read first.
func (qp *queuePair) readArrivals() {
	before := qp.arrived.total
	if qp.arrived.read(qp.recvCQ); qp.arrived.total != before && qp.shared != nil && qp.shared.indexed != nil {
		qp.sharedArrivals += qp.arrived.total - before
		qp.shared.wake()
	}
}

func (r *indexedReceives) refresh() bool {
	posted, consumed := r.ring.readIndices(r.queue)
	var arrived uint64
	if r.qp != nil {
		r.qp.readArrivals()
		arrived, r.arrived = r.qp.arrived.total-r.arrived, r.qp.arrived.total
	}
	for qp := range r.sharing {
		if qp.goneAt != 0 {
			delete(r.sharing, qp)
		} else if qp.send != nil && qp.send.awake {
			qp.sampler.aside(qp.readArrivals)
		}
		arrived, qp.sharedArrivals = arrived+qp.sharedArrivals, 0
	}
	return !posted && !consumed && arrived < uint64(r.ring.Entries)
}

func (r *indexedReceives) describe() (depths, bool) {
	found := receiveDepths{posted: int64(r.ring.depth()), capacity: int64(r.ring.Entries) - 1}
	if r.qp != nil && bits.OnesCount32(r.ring.Entries) == 1 {
		found.taken, found.wrap = int64(r.ring.tail), int64(r.ring.Entries)
	}
	return depths{receive: found}, true
}
