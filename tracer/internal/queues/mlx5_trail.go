package queues

import "github.com/rdmatrace/rdmatrace/internal/schema/event"

// A trail is what one QP number has left in a CQ. It may be found before its QP is told of, and outlast it.
type trail struct {
	qp *queuePair
	// send and receive are the newest entries that have been read.
	send, receive lastEntry
	// Entries before floor are an earlier QP's. tainted says that errors of such a QP may lie in the ring.
	floor   int64
	tainted bool
	// leaving is a QP that has ended since the ring was last read.
	leaving *queuePair
	// mixed says that the first entries of this QP could not be told from the last of the one before.
	mixed bool
	// foundAt is when an entry was last found. errors are those that had no QP to go to.
	foundAt   int64
	errors    []errorEntry
	succeeded bool
	// taken counts the receives.
	taken uint16
}

type lastEntry struct {
	position int64
	counter  uint16
	failed   bool
}

// mostStrayErrors bounds the errors that are kept for a QP that has not been told of.
const mostStrayErrors = 64

func (c *mlx5CQ) trail(qpn int64) *trail {
	t := c.trails.get(qpn)
	if t == nil {
		t = &trail{}
		t.wipe(noPosition)
		c.trails.set(qpn, t)
	}
	return t
}

func (t *trail) wipe(floor int64) {
	none := lastEntry{position: noPosition}
	t.send, t.receive, t.floor, t.errors, t.succeeded, t.taken = none, none, floor, nil, false, 0
}

// takePlace notes an entry if it is its queue's newest. It gives nil for one that belongs to no present queue.
func (c *mlx5CQ) takePlace(entry *placedEntry, after int64) *trail {
	if !entry.isSend() && !entry.isReceive() {
		return nil
	}
	t := c.trail(entry.qpn())
	if entry.position < t.floor {
		return nil
	}
	last := &t.receive
	if entry.isSend() {
		last = &t.send
	}
	if entry.position > last.position {
		*last, t.foundAt = lastEntry{entry.position, entry.counter(), entry.failed()}, c.process.sampler.Now()
		if q := t.queueOf(entry); q != nil {
			q.disturb(after)
		}
	}
	return t
}

func (t *trail) queueOf(entry *placedEntry) *queue {
	switch {
	case t.qp == nil:
		return nil
	case entry.isSend():
		return t.qp.send
	case t.qp.shared != nil:
		return t.qp.shared.queue
	}
	return t.qp.receive
}

// take gets entries oldest first. They were written after a time, and are new unless a search back found them.
func (c *mlx5CQ) take(entry *placedEntry, after int64, isNew bool) {
	t := c.takePlace(entry, after)
	if t == nil {
		return
	}
	if entry.isReceive() && isNew {
		if t.taken++; t.qp != nil && t.qp.shared != nil && t.qp.shared.mlx5 != nil {
			t.qp.shared.mlx5.take(entry.counter())
		}
	}
	owner := t.qp
	if t.leaving != nil {
		if owner = t.leaving; t.qp != nil {
			owner = nil
		}
	}
	if !entry.failed() {
		if t.succeeded = true; owner != nil {
			owner.failure.succeeded = true
		}
		return
	}
	e := c.errorOf(t, &entry.Control)
	e.after, e.found, e.existing = after, c.process.sampler.Now(), after == 0 && owner != nil && owner.Existing
	switch {
	case owner != nil && after == 0 && c.place.Existing && c.place.PID == 0 && !owner.Existing:
		// A CQ of the kernel's pool outlives its QPs, so the entry may be that of an earlier one with this number.
	case owner != nil && (!e.existing || c.stillFailed(t, entry)):
		owner.noteError(e)
	case owner != nil || t.leaving != nil:
		t.tainted = true
	case len(t.errors) < mostStrayErrors:
		t.errors = append(t.errors, e)
	}
}

func (c *mlx5CQ) errorOf(t *trail, entry *Control) errorEntry {
	e := entry.asError()
	e.cq = c.queue
	if qp := t.qp; qp != nil && e.earlier == event.Unknown && !qp.Existing && !t.mixed && entry.counter() == 0 {
		e.earlier = 0
		for _, cq := range qp.cqs() {
			if cq.mlx5 == nil || cq.mlx5.gapAt > qp.Time && cq.mlx5.from != noPosition {
				e.earlier = event.Unknown
			}
		}
	}
	return e
}

// stillFailed checks an error from before the recording against the QP's doorbell record, which a reset would have cleared.
// A QP that has been used since has a newer entry.
func (c *mlx5CQ) stillFailed(t *trail, entry *placedEntry) bool {
	record, ring, last := t.qp.Record, t.qp.Receive, t.receive
	if entry.isSend() {
		record, ring, last = record+wordSize, t.qp.Send, t.send
	}
	if t.qp.Obstacle != event.NoObstacle || !last.failed {
		return false
	}
	var ahead uint16
	c.process.sampler.aside(func() { ahead = uint16(c.view.bigEndian(record)) - last.counter })
	return ring.Entries == 0 || ahead > 0 && uint32(ahead) <= ring.Entries
}

// adopt gives a trail to a new QP, unless the entries in it are older than that.
func (c *mlx5CQ) adopt(qp *queuePair) *trail {
	t := c.trail(qp.QPN)
	if t.foundAt != 0 && t.foundAt < qp.Time && t.leaving == nil && !qp.Existing {
		t.tainted = t.tainted || len(t.errors) > 0
		t.wipe(max(t.send.position, t.receive.position) + 1)
	}
	t.qp, t.mixed = qp, t.floor != noPosition && t.foundAt >= qp.Time
	if t.leaving == nil {
		qp.failure.succeeded = qp.failure.succeeded || t.succeeded
		for _, e := range t.errors {
			qp.noteError(e)
		}
		t.errors = nil
	}
	return t
}

func (qp *queuePair) leaveMLX5() {
	for _, cq := range qp.cqs() {
		if cq.mlx5 != nil {
			t := cq.mlx5.trail(qp.QPN)
			t.qp, t.leaving, t.tainted = nil, qp, t.tainted || qp.failure.first != nil
			cq.mlx5.trusting.delete(qp.receive)
		}
	}
	// libmlx5 removes the QP's unpolled entries, so some may never be counted.
	if qp.shared != nil && qp.shared.mlx5 != nil {
		qp.shared.mlx5.counted = false
		qp.shared.wake()
	}
	qp.sampler.retiring = append(qp.sampler.retiring, qp)
}

// retire reads the last entries of the QPs that have ended, and draws a line under them, since their numbers are used again.
func (s *Sampler) retire() {
	followed := map[*mlx5CQ]bool{}
	for _, qp := range s.retiring {
		for _, cq := range qp.cqs() {
			c := cq.mlx5
			if c == nil {
				continue
			}
			if s.failure = nil; !followed[c] {
				followed[c] = true
				c.follow()
			}
			t := c.trail(qp.QPN)
			blank := t.foundAt == 0 && c.gapAt < qp.Time && !qp.Existing
			if t.leaving = nil; blank && t.qp == nil {
				c.trails.delete(qp.QPN)
			} else if !blank {
				t.wipe(c.to)
				t.tainted, t.mixed, t.foundAt = t.tainted || qp.failure.first != nil, t.qp != nil, s.Now()
			}
		}
	}
	s.retiring = nil
}

// forgetTrails drops those without a QP whose entries have all been overwritten, once there are many.
func (c *mlx5CQ) forgetTrails() {
	const spare = 256
	if c.trails.len() < 2*c.qps.len()+spare {
		return
	}
	for qpn, t := range c.trails.all {
		if t.qp == nil && t.leaving == nil && max(t.floor, t.send.position, t.receive.position) < c.to-c.size() {
			c.trails.delete(qpn)
		}
	}
}

// decodeMLX5 sets up the decoders of a QP's queues.
func (qp *queuePair) decodeMLX5() {
	trails := map[*completionQueue]*trail{}
	for _, cq := range qp.cqs() {
		if cq.mlx5 != nil {
			trails[cq] = cq.mlx5.adopt(qp)
		}
	}
	if q := qp.send; q != nil && qp.checkRing(q, qp.Send, qp.sendCQ) {
		q.decoder = newMLX5Send(q, qp, trails[qp.sendCQ])
	}
	if q := qp.receive; q != nil && qp.checkRing(q, qp.Receive, qp.recvCQ) {
		q.decoder = &mlx5Receive{side: newSide(q, qp, qp.recvCQ, trails[qp.recvCQ], 0)}
	}
	if qp.shared != nil && qp.shared.mlx5 != nil {
		qp.shared.mlx5.join(qp, trails[qp.recvCQ])
	}
}

// checkRing blocks a queue that has an impossible shape, or whose completions cannot be read.
func (qp *queuePair) checkRing(q *queue, ring Ring, cq *completionQueue) bool {
	const mostEntries = 1 << 15
	switch {
	case ring.Entries&(ring.Entries-1) != 0 || ring.Entries > mostEntries || qp.Record%wordSize != 0:
		q.block(event.NotAQueue)
	case cq == nil || cq.mlx5 == nil:
		q.block(event.Unlocated)
	default:
		q.block(cq.obstacle)
	}
	return q.obstacle == event.NoObstacle
}
