package queues

import (
	"encoding/binary"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// indexedCQ reads a ring of struct ib_uverbs_wc, which has no payload in it.
type indexedCQ struct {
	*completionQueue
	place  CQ
	ring   indexedRing
	notify *word
	armed  uint32
	// traffic bounds the entries that have been written since the last reading.
	traffic uint64
	// scanned is the head when the ring was last searched for errors, at scannedAt. known has those in it, by address.
	scanned   uint32
	scannedAt int64
	known     map[uint64]completion
	counted   completionDepths
	polled    uint64
}

type completion struct{ status, opcode, vendor, qpn uint32 }

func (c completion) isReceive() bool { return c.opcode&128 != 0 }

func (cq *completionQueue) decodeIndexed(place CQ) {
	c := &indexedCQ{completionQueue: cq, place: place, ring: cq.indexedRing(place.Format, place.Ring), known: map[uint64]completion{}}
	if place.Arming != 0 {
		c.notify = cq.watchWord(&cq.process.sampler.kernel, place.Arming)
	}
	cq.indexed, cq.decoder = c, c
}

// entries reads a range, counted from the tail, without the program's own wr_id and immediate data.
func (c *indexedCQ) entries(ring *indexedRing, from, to int) (found []completion) {
	const statusAt, kernelQPAt = 8, 24
	qpnAt := uint64(28)
	if c.place.PID == 0 {
		qpnAt = kernelQPAt
	}
	var spans []Span
	for i := from; i < to; i++ {
		spans = append(spans, Span{ring.slot(i) + statusAt, 3 * wordSize}, Span{ring.slot(i) + qpnAt, wordSize})
	}
	if spans == nil {
		return nil
	}
	for raw := range slices.Chunk(ring.view.read(spans...), 4*wordSize) {
		word := func(i int) uint32 { return binary.NativeEndian.Uint32(raw[i*wordSize:]) }
		found = append(found, completion{word(0), word(1), word(2), c.numberOf(word(3))})
	}
	return found
}

// numberOf gives the QPN in an entry. The kernel's struct ib_wc has a pointer to the QP in its place, of which this is the low half.
func (c *indexedCQ) numberOf(word uint32) uint32 {
	if c.place.PID != 0 {
		return word
	}
	for _, qp := range c.qps.all {
		if uint32(qp.Handle) == word {
			return uint32(qp.QPN)
		}
	}
	return 0
}

func (c *indexedCQ) refresh() bool {
	wasEmpty := c.ring.depth() == 0
	written, collected := c.ring.readIndices(c.queue)
	if c.notify != nil {
		c.armed = c.notify.native()
	}
	if !collected {
		c.process.sampler.aside(c.readWitnesses)
	}
	lapped := c.traffic >= uint64(c.ring.Entries)
	if written || collected || c.traffic > 0 || c.scannedAt == 0 {
		c.findErrors()
	}
	c.traffic, c.scannedAt = 0, c.process.sampler.Now()
	same := !collected && !lapped && wasEmpty == (c.ring.depth() == 0)
	if !same {
		c.counted = completionDepths{}
	}
	return same
}

// readWitnesses asks the QPs that have moved, but may not have been read yet in this round.
func (c *indexedCQ) readWitnesses() {
	for _, qp := range c.qps.all {
		if send, ok := qp.sendDecoder().(*indexedSend); ok && send.awake {
			send.readFinished(send.ring.view.native(send.ring.Tail))
		}
		if w := qp.arrived.word; w != nil && w.queue.awake {
			qp.readArrivals()
		}
	}
}

// findErrors reads the newest entries. After an error little else is written, but flushes.
func (c *indexedCQ) findErrors() {
	const newest = 64
	s, ring := c.process.sampler, c.ring
	if c.place.PID == 0 && !s.HidesDrivers {
		return // The driver's probe tells of them.
	}
	ring.tail = ring.view.native(ring.Head) % ring.Entries
	count := int(ring.distance(c.scanned, ring.tail))
	if c.traffic >= uint64(ring.Entries) || c.scannedAt == 0 {
		count = int(ring.Entries) - 1
	}
	entries := c.entries(&ring, -min(count, newest), 0)
	if count > newest && (c.qps.len() > 1 && s.entriesLeft > 0 || slices.ContainsFunc(entries, func(e completion) bool { return e.status != 0 })) {
		entries = c.entries(&ring, -min(count, entriesPerRound), 0)
	}
	s.entriesLeft -= len(entries)
	for i, entry := range entries {
		back, qp := i-len(entries), c.qps.get(int64(entry.qpn))
		switch address := ring.slot(back); {
		case qp == nil:
		case entry.status == 0:
			delete(c.known, address)
			qp.failure.succeeded = qp.failure.succeeded || !qp.reused
		case c.known[address] != entry && c.entries(&ring, back, back+1)[0] == entry:
			c.known[address] = entry
			// A QP that has succeeded since was reset.
			if !slices.ContainsFunc(entries[i:], func(e completion) bool { return e.qpn == entry.qpn && e.status == 0 }) {
				qp.noteError(c.errorOf(qp, entry))
			}
		}
	}
	c.scanned = ring.tail
}

func (c *indexedCQ) errorOf(qp *queuePair, entry completion) errorEntry {
	e := errorEntry{
		cq: c.queue, after: max(c.scannedAt, c.ring.headWord.calm()), found: c.process.sampler.Now(),
		existing: qp.Existing && c.scannedAt == 0, status: event.Status(entry.status), vendor: int64(entry.vendor), earlier: event.Unknown,
	}
	if !qp.Existing && !qp.reused && qp.arrived.total == 0 && c.traffic < uint64(c.ring.Entries) {
		e.earlier = 0
	}
	switch send, _ := qp.sendDecoder().(*indexedSend); {
	case entry.isReceive() || qp.sendCQ != c.completionQueue:
		e.request = event.RequestReceive
	case c.place.Format == Rdmavt:
		// These are enum ibv_wc_opcode's.
		sorts := []event.Request{event.RequestSend, event.RequestWrite, event.RequestRead, event.RequestAtomic, event.RequestAtomic}
		if int64(entry.opcode) < int64(len(sorts)) {
			e.request = sorts[entry.opcode]
		}
	case send != nil && e.status != event.StatusFlushed:
		c.process.sampler.aside(func() { e.request = send.failedRequest(e.status) })
	}
	return e
}

func (c *indexedCQ) describe() (depths, bool) {
	for _, entry := range c.entries(&c.ring, int(c.counted.unpolled), int(c.ring.depth())) {
		c.counted.add(int64(entry.qpn), entry.isReceive(), false)
	}
	found := c.counted
	if found.unpolled > 0 {
		found.solicited = event.Unknown // An entry does not say.
	}
	// These are enum ib_cq_notify_flags. rxe may set both, which rdmavt takes for neither.
	const solicited, next, both = 1, 2, 3
	switch notify := c.armed & 0xff; {
	case c.notify == nil:
		found.armed = event.ArmedUnknown
	case notify == next || notify == both && c.place.Format == Rxe:
		found.armed = event.ArmedNext
	case notify == solicited:
		found.armed = event.ArmedSolicited
	}
	return depths{completion: found}, true
}

// polledAddress finds the producer's index in the process's own mapping of the ring. The provider's CQ has a pointer
// to that, which is the first after its struct ibv_cq to lie at the start of a page.
func (c *indexedCQ) polledAddress() uint64 {
	const first, last, pointerSize = 128, 512, 8
	memory := &c.process.view
	for offset := uint64(first); offset < last && c.polled == 0 && c.place.Handle != 0; offset += pointerSize {
		var raw [pointerSize]byte
		if memory.readInto(raw[:], []Span{{c.place.Handle + offset, pointerSize}}) != nil {
			break
		}
		pointer := binary.NativeEndian.Uint64(raw[:])
		if pointer == 0 || pointer%pageSize != 0 {
			continue
		}
		if c.place.Format == Rdmavt {
			c.polled = pointer
		} else if memory.readInto(raw[:], []Span{{pointer, pointerSize}}) == nil &&
			1<<binary.NativeEndian.Uint32(raw[:]) == c.ring.Stride && binary.NativeEndian.Uint32(raw[wordSize:])+1 == c.ring.Entries {
			c.polled = pointer + rxeProducer
		}
	}
	c.place.Handle = 0 // One search is enough.
	return c.polled
}
