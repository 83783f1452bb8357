package queues

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// mlx5CQ follows a CQ's ring, for its own state and for that of every queue that completes in it.
type mlx5CQ struct {
	*completionQueue
	entryRing
	place CQ
	// next is the last word of the entry that will be written next.
	consumerWord, armWord, next *word
	polled                      uint64

	// Every entry from from up to to has been read. anchor is the last of them, which shows whether the ring has lapped.
	from, to, consumer int64
	anchor             Control
	// skew is how far positions lie ahead of the program's indices. It is an even number of laps.
	skew int64
	// exhausted says that the ring holds nothing before from.
	exhausted bool
	// followedAt is when the ring was last read. Entries were last missed at gapAt, and may have been since missedAfter.
	followedAt, gapAt, missedAfter int64
	// anchored counts the times that the ring was found to have moved. followedIn is the round of followedAt.
	anchored, followedIn int
	trails               few[int64, *trail]
	// trusting are the queues whose depths would be spoilt by a gap.
	trusting few[*queue, struct{}]

	// These are as of the CQ's own last reading.
	mark    cqMark
	armed   uint32
	counted completionDepths
	// countedTo is the end of the unpolled entries that counted covers.
	countedTo int64
}

// noAnchor is like no entry, so that the next reading finds a gap.
var noAnchor = Control{0: 0xff, 19: 0xff}

type cqMark struct {
	consumer int64
	empty    bool
	anchored int
}

func (cq *completionQueue) decodeMLX5(place CQ) {
	ring := place.Ring
	resized := cq.mlx5 != nil
	if !resized {
		cq.mlx5 = &mlx5CQ{completionQueue: cq, next: &word{}}
	}
	if bits.OnesCount32(ring.Entries) != 1 || ring.Stride != entrySize && ring.Stride != 2*entrySize || place.Record%wordSize != 0 {
		cq.block(event.NotAQueue)
	}
	// Its trails are still of use for what the probes copy at its end.
	if cq.obstacle != event.NoObstacle {
		return
	}
	c := cq.mlx5
	c.place, c.entryRing, cq.decoder = place, entryRing{view: &cq.process.view, ring: ring}, c
	c.consumerWord, c.armWord = cq.watchRecord(place.Place, 0), cq.watchRecord(place.Place, wordSize)
	c.next = cq.watchWord(c.view, c.tailOf(0))
	if resized {
		c.anchor = noAnchor
	}
}

func (c *mlx5CQ) tailOf(position int64) uint64 {
	span := c.span(position)
	return span.Address + uint64(span.Size) - wordSize
}

// calm is when the ring was last known to end at to.
func (c *mlx5CQ) calm() int64 { return max(c.followedAt, c.next.calm()) }

// completeUntil is a time before which every entry has been read.
func (c *mlx5CQ) completeUntil() int64 {
	if c.from != noPosition && c.gapAt != 0 {
		return c.missedAfter
	}
	return c.calm()
}

// follow reads the entries that have been written since the last time.
func (c *mlx5CQ) follow() {
	s := c.process.sampler
	if c.obstacle != event.NoObstacle || c.goneAt != 0 || s.failure != nil {
		return
	}
	at, calm, first := s.Now(), c.calm(), c.followedAt == 0
	// One call is enough for a ring that has gained nothing.
	raw := c.view.peek(c.consumerWord.span(), c.span(c.to-1), c.span(c.to))
	lapped := first || Control(raw[wordSize:]) != c.anchor
	end, next := c.to, Control(raw[wordSize+controlBytes:])
	c.takeConsumer(c.consumerWord.takeBigEndian(raw), lapped)
	if start := c.searchStart(lapped); start != end || c.holds(end, &next) {
		end, next = c.end(start)
	}
	c.next.move(c.tailOf(end))
	c.next.see(binary.NativeEndian.Uint32(next.tail()))
	if end != c.to || lapped {
		c.advance(end, lapped, calm)
		c.disturb(calm)
	}
	c.followedAt, c.followedIn = at, s.round
	if c.block(c.trouble); c.blocked() {
		for _, qp := range c.qps.all {
			qp.wake()
		}
	}
}

// followBusy is for a queue that has moved whatever the ring may hold. It need not be the second to read that in a round.
func (c *mlx5CQ) followBusy() {
	if c.followedIn != c.process.sampler.round {
		c.follow()
	}
}

func (c *mlx5CQ) takeConsumer(consumed uint32, lapped bool) {
	if c.place.Presumed && consumed != 0 {
		c.trustConsumer(int64(consumed), lapped)
	}
	if c.place.IgnoresOverruns {
		return
	}
	if consumed > mask24 {
		c.trouble = event.NotAQueue
	}
	// The CQ itself must hear of this, though another queue's reading has found it.
	if moved := (int64(consumed) + c.skew - c.consumer) & mask24; moved != 0 {
		c.consumer += moved
		c.disturb(c.consumerWord.calm())
	}
}

// trustConsumer places the program's index among the positions so far, which have only the parity of their lap right.
func (c *mlx5CQ) trustConsumer(consumed int64, lapped bool) {
	least := c.to - c.size()
	switch {
	case c.followedAt == 0:
		least = consumed
	case lapped:
		least = c.to + 2*c.size()
	}
	c.consumer = least + (consumed-least)&(2*c.size()-1)
	c.skew, c.place.Presumed, c.place.IgnoresOverruns = c.consumer-consumed, false, false
	c.disturb(c.consumerWord.calm())
}

// searchStart is a position that the producer has reached.
func (c *mlx5CQ) searchStart(lapped bool) int64 {
	switch {
	case !lapped:
		return max(c.to, c.consumer)
	case !c.place.IgnoresOverruns:
		return c.consumer
	}
	// Only the parity of the lap can be known, so take one that is later than any so far.
	entry, laps := c.entry(0), 2*c.size()
	if entry.unused() {
		return 0
	}
	start := entry.owner() * c.size()
	if c.followedAt != 0 {
		start += (c.to/laps + 2) * laps
	}
	return start
}

// advance reads back from a new end, until it meets the old one, or has seen that no QP has failed.
func (c *mlx5CQ) advance(end int64, lapped bool, calm int64) {
	first := c.followedAt == 0
	oldest, anchor := end-c.size(), c.entry(end-1)
	if !lapped {
		oldest = max(oldest, c.to)
	} else if first && !c.place.Existing && !c.place.IgnoresOverruns {
		oldest = max(oldest, 0)
	}
	var entries []placedEntry
	healthy, counting, unused := map[int64]bool{}, false, false
	for chunk, reached := int64(firstChunk), end; reached > oldest; chunk = min(4*chunk, largestChunk) {
		var found []placedEntry
		wanted := min(chunk, reached-oldest)
		found, unused = c.between(reached-wanted, reached)
		entries, reached = append(entries, found...), reached-int64(len(found))
		*c.budget() -= len(found)
		for _, entry := range found {
			if qp := c.qps.get(entry.qpn()); qp != nil && !entry.failed() {
				healthy[qp.QPN] = true
				counting = counting || qp.shared != nil && qp.shared.mlx5 != nil && qp.shared.mlx5.counted
			}
		}
		// A few more entries cost less than the doubt that a gap leaves.
		enough := len(healthy) == c.qps.len() && !counting && reached-oldest > largestChunk/4
		if int64(len(found)) < wanted || enough || *c.budget() <= 0 {
			break
		}
	}
	// If the ring has gone round meanwhile, the owner bits have proved nothing.
	overtaken := !lapped && c.entry(c.to-1) != c.anchor
	if overtaken || c.entry(end-1) != anchor || !anchor.unused() && !c.holds(end-1, &anchor) {
		entries, unused, anchor = nil, false, noAnchor
	}
	reached := end - int64(len(entries))
	whole := first && reached == 0 && (unused || !c.place.Existing && !c.place.IgnoresOverruns)
	joined := reached == c.to && !lapped
	c.to, c.anchor = end, anchor
	c.anchored++
	switch {
	case whole:
		c.from, c.exhausted = noPosition, true
	case !joined:
		c.noteGap(reached, calm)
	}
	for _, entry := range slices.Backward(entries) {
		c.take(&entry, calm, true)
	}
	c.forgetTrails()
}

func (c *mlx5CQ) noteGap(from, calm int64) {
	c.from, c.exhausted, c.gapAt, c.missedAfter = from, false, c.process.sampler.Now(), calm
	for q := range c.trusting.all {
		q.disturb(calm)
	}
	c.trusting = few[*queue, struct{}]{}
}

// searchBack reads older entries, up to so many, until it has found what is wanted.
func (c *mlx5CQ) searchBack(most int, found func() bool) {
	var entries []placedEntry
	for chunk := int64(firstChunk); !c.exhausted && most > 0 && c.obstacle == event.NoObstacle && c.process.sampler.failure == nil && !found(); chunk = min(4*chunk, largestChunk) {
		wanted := min(chunk, c.from-(c.to-c.size()))
		if c.exhausted = wanted <= 0; c.exhausted {
			break
		}
		older, unused := c.between(c.from-wanted, c.from)
		if c.entry(c.to-1) != c.anchor || c.trouble != event.NoObstacle {
			break
		}
		for _, entry := range older {
			c.takePlace(&entry, c.missedAfter)
		}
		entries, c.from, most = append(entries, older...), c.from-int64(len(older)), most-len(older)
		*c.budget() -= len(older)
		if c.exhausted = int64(len(older)) < wanted; unused && c.from == 0 {
			c.from = noPosition
		}
	}
	for _, entry := range slices.Backward(entries) {
		c.take(&entry, c.missedAfter, false)
	}
	c.block(c.trouble)
}

func (c *mlx5CQ) refresh() bool {
	c.follow()
	before, polled := c.mark, c.consumer
	if c.mark = (cqMark{consumer: c.consumer, empty: c.to <= c.consumer}); c.place.IgnoresOverruns {
		c.mark, polled = cqMark{anchored: c.anchored}, c.to
	}
	if address := c.tailOf(polled); address != c.polled {
		c.polled, c.process.stirred = address, true
	}
	if c.mark != before {
		c.counted, c.countedTo = completionDepths{}, c.consumer
	}
	return c.mark == before
}

func (c *mlx5CQ) describe() (depths, bool) {
	c.armed = c.armWord.bigEndian()
	// Now that it has stopped, what was skipped can be read at leisure.
	c.searchBack(deepestSearch, func() bool { return false })
	found := completionDepths{unpolled: event.Unknown, receives: event.Unknown, solicited: event.Unknown}
	if !c.place.IgnoresOverruns {
		c.countUnpolled()
		found = c.counted
	}
	found.armed = c.arming()
	// The kernel's count of events may yet step for an entry that is there already.
	return depths{completion: found}, found.unpolled <= 0 || found.armed == event.NotArmed || c.place.Arming == 0
}

func (c *mlx5CQ) countUnpolled() {
	for d := &c.counted; c.countedTo < c.to; {
		end := min(c.countedTo+largestChunk, c.to)
		entries, _ := c.between(c.countedTo, end)
		if int64(len(entries)) < end-c.countedTo {
			return
		}
		for _, entry := range slices.Backward(entries) {
			d.add(entry.qpn(), entry.isReceive(), entry.solicited())
		}
		c.countedTo = end
	}
}

// add counts an unpolled entry. They come oldest first.
func (d *completionDepths) add(qpn int64, receive, solicited bool) {
	if d.unpolled == 0 || receive && d.receives == 0 {
		d.qpn = qpn
	}
	d.unpolled, d.receives, d.solicited = d.unpolled+1, d.receives+flag(receive), d.solicited+flag(solicited)
}

// arming compares the sequence number of the last arming with the kernel's count of events.
func (c *mlx5CQ) arming() event.Arming {
	const solicitedOnly, sequenceShift, sequenceMask = 1 << 24, 28, 3
	if c.place.Arming == 0 {
		return event.ArmedUnknown
	}
	switch events := c.process.sampler.kernel.native(c.place.Arming); {
	case c.armed>>sequenceShift&sequenceMask != events&sequenceMask:
		return event.NotArmed
	case c.armed == 0:
		return event.ArmedUnknown // A first arming of an unpolled CQ writes this too.
	case c.armed&solicitedOnly != 0:
		return event.ArmedSolicited
	}
	return event.ArmedNext
}
