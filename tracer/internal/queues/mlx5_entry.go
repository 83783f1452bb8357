package queues

import (
	"encoding/binary"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Sizes of an mlx5 CQE, and of the block of a send ring.
const entrySize, blockSize = 64, 64

// The kinds of CQE.
const (
	kindSend         = 0
	kindLastReceive  = 4
	kindResize       = 5
	kindNoPacket     = 6
	kindSignature    = 12
	kindSendError    = 13
	kindReceiveError = 14
	kindUnused       = 15
)

func (c *Control) vendor() byte    { return c[10] }
func (c *Control) syndrome() byte  { return c[11] }
func (c *Control) opcode() byte    { return c[12] }
func (c *Control) qpn() int64      { return int64(binary.BigEndian.Uint32(c[12:]) & mask24) }
func (c *Control) counter() uint16 { return binary.BigEndian.Uint16(c[16:]) }
func (c *Control) tail() []byte    { return c[16:] }
func (c *Control) kind() byte      { return c[19] >> 4 }
func (c *Control) solicited() bool { return c[19]&2 != 0 || c.failed() }
func (c *Control) owner() int64    { return int64(c[19] & 1) }

func (c *Control) compressed() bool { return c[19]>>2&3 == 3 && c.kind() != kindUnused }

// unused also covers a ring that is still all zeros.
func (c *Control) unused() bool { return c.kind() == kindUnused || *c == Control{} }

func (c *Control) isSend() bool { return c.kind() == kindSend || c.kind() == kindSendError }

func (c *Control) isReceive() bool {
	return c.kind() > kindSend && c.kind() <= kindLastReceive || c.kind() == kindReceiveError
}

func (c *Control) plausible() bool {
	return c.kind() <= kindNoPacket || c.kind() >= kindSignature
}

// failed leaves out a receive that met a page fault, which libmlx5 posts again without a word.
func (c *Control) failed() bool {
	const aborted, pageFault = 0x22, 0x93
	routine := c.syndrome() == aborted && c.vendor() == pageFault
	return c.kind() == kindSendError || c.kind() == kindReceiveError && !routine
}

const mask24 = 1<<24 - 1

// statuses gives the ibv_wc_status of each syndrome.
var statuses = map[byte]event.Status{
	0x01: 1, 0x02: 2, 0x04: 4, 0x05: 5, 0x06: 6, 0x10: 7, 0x11: 8, 0x12: 9, 0x13: 10, 0x14: 11, 0x15: 12, 0x16: 13, 0x22: 16,
}

// asError decodes an entry that failed.
func (c *Control) asError() errorEntry {
	const generalError = 21
	e := errorEntry{request: event.RequestReceive, vendor: int64(c.vendor()), earlier: event.Unknown}
	var known bool
	if e.status, known = statuses[c.syndrome()]; !known {
		e.status = generalError
	}
	if c.isSend() {
		e.request = mlx5Request(c.opcode())
	}
	// Work finishes in order, so that which came before the first failure has succeeded.
	if c.counter() != 0 && e.status != event.StatusFlushed {
		e.earlier = 1
	}
	return e
}

func mlx5Request(opcode byte) event.Request {
	switch opcode {
	case 0x01, 0x0a, 0x0b:
		return event.RequestSend
	case 0x08:
		return event.RequestWrite
	case 0x09:
		return event.RequestWriteImmediate
	case 0x10:
		return event.RequestRead
	case 0x11, 0x12, 0x14, 0x15:
		return event.RequestAtomic
	case 0x00, 0x18, 0x1b, 0x20, 0x25, 0x28, 0x2f: // NOP, binding, invalidation, signature, UMR, tag list and copy.
		return event.RequestLocal
	}
	return event.RequestUnknown
}

// AddRemains looks for errors among the entries that the probes copied.
func (s *Sampler) AddRemains(remains Remains) {
	cq := s.cqs[remains.CQ]
	if cq == nil {
		return
	}
	if cq.addUnlocatedRemains(remains); cq.mlx5 == nil {
		return
	}
	cq.mlx5.noteLastMoves(remains)
	flushes := map[*queuePair]int64{}
	for _, entry := range remains.Entries {
		if entry.compressed() {
			break
		}
		t := cq.mlx5.trails.get(entry.qpn())
		if t == nil || t.qp == nil || t.tainted || entry.unused() || !entry.plausible() {
			continue
		}
		f := &t.qp.failure
		if !entry.failed() {
			f.succeeded = f.succeeded || t.floor == noPosition && (entry.isSend() || entry.isReceive())
			continue
		}
		if _, again := flushes[t.qp]; !again {
			flushes[t.qp], f.capturedFlushes = f.capturedFlushes, 0
		}
		e := cq.mlx5.errorOf(t, &entry)
		e.after, e.found, e.captured = min(cq.mlx5.completeUntil(), remains.Time), remains.Time, true
		e.existing = t.qp.Existing && cq.mlx5.followedAt == 0
		t.qp.noteError(e)
	}
	// The same ring is copied at the end of each of its QPs.
	for qp, before := range flushes {
		qp.failure.capturedFlushes = max(qp.failure.capturedFlushes, before)
	}
}

// noteLastMoves ends the stillness of each send queue whose pending work the remains show to have finished.
func (c *mlx5CQ) noteLastMoves(remains Remains) {
	for _, entry := range remains.Entries {
		qp := c.qps.get(entry.qpn())
		if qp == nil || qp.sendCQ != c.completionQueue || !entry.isSend() || entry.unused() {
			continue
		}
		send, ok := qp.sendDecoder().(*mlx5Send)
		if ok && send.told != event.Moving && send.readAt < remains.Time && entry.counter()-send.base < send.posted-send.base {
			send.movedAt(remains.Time - 1)
		}
	}
}

// addUnlocatedRemains is for the QPs that have no trail, as when they were freed before their rings could be found.
func (cq *completionQueue) addUnlocatedRemains(remains Remains) {
	for _, entry := range remains.Entries {
		qp := cq.qps.get(entry.qpn())
		if qp == nil || qp.Existing || cq.mlx5 != nil && (cq.mlx5.trail(qp.QPN).qp == qp || cq.mlx5.trail(qp.QPN).tainted) {
			continue
		}
		// The errors of a number's first QP stay in the ring, and cannot be told from a later one's.
		if first := cq.failed[qp.QPN]; first != nil && first != qp {
			continue
		}
		if !entry.failed() {
			qp.failure.succeeded = true
			continue
		}
		if cq.failed == nil {
			cq.failed = map[int64]*queuePair{}
		}
		cq.failed[qp.QPN] = qp
		e := entry.asError()
		e.cq, e.found, e.captured = cq.queue, remains.Time, true
		qp.noteError(e)
	}
}
