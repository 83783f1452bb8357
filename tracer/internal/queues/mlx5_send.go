package queues

import (
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// mlx5Send reads a send queue. Its counters are of blocks, and a request takes one or more.
type mlx5Send struct {
	side
	ring sendRing
	// base is the first block that no completion has covered. It is not known yet while afterEntry is set:
	// then it is that of the request which the newest entry completed.
	base       uint16
	afterEntry bool
	// unsure says that requests before base may be unfinished, since their entries could have been missed.
	unsure bool
	// requests are those from base up to walked.
	requests []request
	places   []requestPlace
	walked   uint16
	// signalledAt is the first block of the first signalled request among them.
	signalledAt uint16
	signalled   bool
	used        bool
	// searched says that the CQ has been searched since the queue stopped.
	searched bool

	firmware  firmwareView
	addressee event.Datagram
}

func newMLX5Send(q *queue, qp *queuePair, t *trail) *mlx5Send {
	s := &mlx5Send{side: newSide(q, qp, qp.sendCQ, t, wordSize)}
	s.ring = sendRing{view: &q.process.view, ring: qp.Send, qpn: qp.QPN}
	return s
}

func (s *mlx5Send) refresh() bool {
	before, first, wasDone, wasPending := s.posted, s.readAt == 0, s.done(), s.signalled
	if !s.afterEntry && s.base == s.posted && !first && s.lastSeen() >= s.cq.gapAt {
		s.vouch()
	}
	grew := s.readRecord()
	if wasDone && !grew && !first && s.trail.send.position <= s.last {
		return true
	}
	if wasDone {
		s.firmware.finishedAt = s.lastSeen()
	}
	s.used = s.used || grew || first && s.qp.Existing && !s.ring.blank()
	// A queue cannot take more than a ring's worth while its oldest request stays.
	raced := uint32(s.posted-before) > s.qp.Send.Entries && !first
	completed := s.account(first || !grew && !s.searched, raced)
	s.searched = first || !grew && !completed
	if s.afterEntry {
		s.tellAddressee(s.base)
	}
	if completed || raced {
		s.firmware.forget()
		s.firmware.finishedAt = s.lastSeen()
		return false
	}
	if s.walk(); len(s.places) > 0 {
		s.tellAddressee(s.places[len(s.places)-1].block)
	}
	// Unsignalled requests finish without a sign, so more of them is motion, unless something is known to hold them up.
	heldUp := s.signalled && s.signalledAt-s.base < before-s.base && before-s.base <= s.posted-s.base
	// Pending work whose entry could have been missed may have finished at any time since the last reading.
	lost := wasPending && !s.signalled
	same := !grew && !lost || heldUp || s.firmware.holdsUp()
	s.consultFirmware(same)
	return same
}

func (s *mlx5Send) done() bool { return !s.unsure && !s.afterEntry && s.base == s.posted }

// account moves base to the newest entry, and reports whether that is a new one.
func (s *mlx5Send) account(stopped, raced bool) (completed bool) {
	var complete bool
	newest := &s.trail.send
	if raced {
		s.cq.followBusy()
		complete = newest.position >= s.cq.from
	} else {
		complete = s.follow(newest, stopped)
	}
	completed = newest.position != s.last && newest.position >= s.asOf
	if newest.position != s.last && complete {
		s.restart(newest.counter, true)
		s.used = true
	}
	s.last = newest.position
	if !complete && s.used {
		s.loseTrack()
	}
	return completed
}

func (s *mlx5Send) restart(base uint16, afterEntry bool) {
	s.base, s.walked, s.afterEntry, s.unsure = base, base, afterEntry, false
	s.requests, s.places, s.signalled = s.requests[:0], s.places[:0], false
}

// loseTrack starts again from what is posted next, whose entries cannot have been missed yet.
func (s *mlx5Send) loseTrack() {
	s.restart(uint16(s.process.view.bigEndian(s.record.address)), false)
	s.asOf, s.unsure = s.cq.to, true
}

// walk reads the requests that have been posted since the last time.
func (s *mlx5Send) walk() {
	const mostSteps = 2048
	if int16(s.posted-s.base) < 0 && s.posted-s.base > uint16(s.qp.Send.Entries) && s.unsure {
		return // More was posted during the reading.
	}
	if s.afterEntry {
		base, found := s.ring.after(s.base, s.posted)
		if !found {
			s.stumble()
			return
		}
		s.restart(base, false)
	}
	for steps := 0; s.walked != s.posted && steps < mostSteps; steps++ {
		r, place, found := s.ring.request(s.walked)
		if !found || place.blocks() > s.posted-s.walked || uint32(s.posted-s.base) > s.qp.Send.Entries {
			s.stumble()
			return
		}
		if r.signalled && !s.signalled {
			s.signalled, s.signalledAt = true, s.walked
		}
		s.requests, s.places, s.walked = append(s.requests, r), append(s.places, place), s.walked+place.blocks()
	}
}

// stumble is for a ring that does not hold what the counters say. If the program has posted meanwhile, that explains it.
func (s *mlx5Send) stumble() {
	posted := s.posted
	sound := s.ring.endsAt(posted)
	if s.loseTrack(); !sound && s.base == posted {
		s.block(event.NotAQueue)
	}
}

func (s *mlx5Send) describe() (depths, bool) {
	d := sendDepths{used: s.used}
	d.count(s.requests, func(i int) int64 { return s.ring.bytes(&s.places[i], s.qp.Type) })
	d.capacity, d.full = s.limit()
	switch {
	case s.signalled:
		d.work = event.WorkPending
	case s.done():
		d.work = event.WorkDone
	}
	if s.unsure {
		d.oldest, d.oldestSignalled, d.outstanding, d.messages, d.bytes = event.RequestUnknown, false, event.Unknown, event.Unknown, event.Unknown
	}
	unwalked := s.walked != s.posted
	if unwalked {
		d.outstanding = event.Unknown
	}
	if unwalked || s.unsure && !s.signalled {
		d.signalled = event.Unknown
	}
	found := depths{send: d}
	asking := s.firmware.settle(&found, s.posted)
	// Polling makes room in a full queue without changing its record.
	return found, !asking && !unwalked && !d.full && !s.signalled
}
