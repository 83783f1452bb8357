package queues

import "github.com/rdmatrace/rdmatrace/internal/schema/event"

// A side is what an mlx5 send queue and receive queue have in common: a count of what was posted, and a trail in a CQ.
type side struct {
	*queue
	qp     *queuePair
	cq     *mlx5CQ
	trail  *trail
	record *word
	posted uint16
	// last is the position of the newest entry that has been accounted for.
	last int64
	// The queue had no later entry before this position.
	asOf int64
}

func newSide(q *queue, qp *queuePair, cq *completionQueue, t *trail, offset uint64) side {
	s := side{queue: q, qp: qp, cq: cq.mlx5, trail: t, record: q.watchRecord(qp.Place, offset), last: noPosition, asOf: noPosition}
	if !qp.Existing && s.cq.gapAt < qp.Time && s.cq.followedAt != 0 && t.floor == noPosition {
		s.asOf = s.cq.from
	}
	return s
}

// readRecord reports whether anything has been posted.
func (s *side) readRecord() bool {
	before, word := s.posted, s.record.bigEndian()
	if s.posted = uint16(word); word>>16 != 0 {
		s.block(event.NotAQueue)
	}
	return s.posted != before
}

// vouch says that the queue has had no entry that its trail lacks.
func (s *side) vouch() { s.asOf = max(s.asOf, s.cq.from, noPosition+1) }

// follow brings the trail up to date, and reports whether it has the queue's newest entry.
func (s *side) follow(newest *lastEntry, stopped bool) bool {
	s.cq.follow()
	complete := func() bool { return max(newest.position, s.asOf) >= s.cq.from }
	most := *s.cq.budget()
	if stopped {
		most = deepestSearch
	}
	s.cq.searchBack(most, complete)
	s.block(s.cq.obstacle)
	return complete() && (newest.position != noPosition || s.asOf != noPosition || !s.trail.mixed)
}

// mlx5Receive reads a QP's own receive queue, whose ring holds nothing of use.
type mlx5Receive struct {
	side
	// waiting is the receives that were left, or Unknown.
	waiting int64
	// searched says that the ring has been searched since it stopped.
	searched bool
}

func (r *mlx5Receive) refresh() bool {
	first, wasEmpty, hadReceives := r.readAt == 0, r.waiting == 0 && r.readAt != 0, r.waiting > 0
	if wasEmpty && r.lastSeen() >= r.cq.gapAt {
		r.vouch()
	}
	moved := r.readRecord()
	newest := &r.trail.receive
	var complete bool
	if moved && !first {
		r.cq.followBusy() // Its depth does not matter, but the next reading must compare with this one.
	} else {
		complete = r.follow(newest, !r.searched)
	}
	// An entry that a search has only now found may be old.
	consumed := newest.position != r.last && newest.position >= r.asOf
	r.searched = !moved && !consumed || first
	r.last, r.waiting = newest.position, event.Unknown
	switch left := r.posted - newest.counter - 1; {
	case newest.position == noPosition && (complete || r.posted == 0 && !r.qp.Existing):
		r.waiting = int64(r.posted)
	case complete && newest.position != noPosition:
		r.waiting = int64(left)
	case wasEmpty && !moved:
		r.waiting = 0
	}
	if r.waiting > int64(r.qp.Receive.Entries) {
		r.waiting = event.Unknown
	}
	return !moved && !consumed && (!hadReceives || r.waiting != event.Unknown)
}

func (r *mlx5Receive) describe() (depths, bool) {
	if r.waiting > 0 {
		r.cq.trusting.set(r.queue, struct{}{})
	}
	found := receiveDepths{posted: r.waiting, capacity: int64(r.qp.Receive.Entries)}
	if r.waiting != event.Unknown {
		found.taken, found.wrap = int64(r.posted-uint16(r.waiting)), 1<<16
	}
	return depths{receive: found}, true
}

// mlx5SRQ reads a shared receive queue. Its entries name a slot and not a count, so its depth takes every one of them.
type mlx5SRQ struct {
	*queue
	place  SRQ
	record *word
	cqs    map[*mlx5CQ]struct{}
	// counted is true while taken has missed no entry.
	counted, begun bool
	posted, taken  uint16
	wasTaken       uint16
}

func (srq *sharedQueue) decodeMLX5(place SRQ) {
	srq.mlx5 = &mlx5SRQ{
		queue: srq.queue, place: place, record: srq.watchRecord(place.Place, 0), cqs: map[*mlx5CQ]struct{}{}, counted: !place.Existing,
	}
	srq.decoder = srq.mlx5
}

func (s *mlx5SRQ) join(qp *queuePair, t *trail) {
	if t == nil {
		s.counted = false
	} else {
		s.cqs[qp.recvCQ.mlx5], s.taken = struct{}{}, s.taken+t.taken
	}
	s.wake()
}

// take counts a receive. The first is in the first slot, unless the queue had other users before it was told of.
func (s *mlx5SRQ) take(slot uint16) {
	s.counted = s.counted && (s.begun || slot == 0)
	s.taken, s.begun = s.taken+1, true
}

func (s *mlx5SRQ) refresh() bool {
	before := s.posted
	s.posted = uint16(s.record.bigEndian())
	for cq := range s.cqs {
		if cq.goneAt != 0 {
			delete(s.cqs, cq)
			continue
		}
		s.process.sampler.aside(cq.follow)
		if cq.gapAt > s.place.Time || cq.obstacle != event.NoObstacle {
			s.counted = false
		}
	}
	same := s.posted == before && s.taken == s.wasTaken
	s.wasTaken = s.taken
	return same
}

func (s *mlx5SRQ) describe() (depths, bool) {
	// One slot is always kept free.
	found := receiveDepths{posted: int64(s.posted - s.taken), capacity: int64(s.place.Ring.Entries) - 1}
	if !s.counted || found.posted > found.capacity {
		found.posted = event.Unknown
		return depths{receive: found}, true
	}
	for cq := range s.cqs {
		cq.trusting.set(s.queue, struct{}{})
	}
	return depths{receive: found}, true
}
