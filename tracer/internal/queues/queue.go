package queues

import (
	"cmp"
	"math"
	"time"
	"unique"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

const (
	// confirmations is the extra readings that must agree before a queue is called still. One may be torn,
	// and a counter may have come round to the same value.
	confirmations = 2
	// shortestStill keeps two readings that happen to fall together from stopping a busy queue.
	shortestStill = int64(2 * time.Millisecond)
)

// A decoder knows one sort of queue in one format.
type decoder interface {
	// refresh takes a reading, and reports whether the queue is in the state of the reading before.
	refresh() (same bool)
	// describe gives the depths at that reading, and says whether they can change only if one of the queue's words does.
	describe() (depths depths, restful bool)
}

// depths is what an event says of a queue that is not moving. Each sort of queue uses its own part.
type depths struct {
	transferring bool
	send         sendDepths
	receive      receiveDepths
	completion   completionDepths
}

type sendDepths struct {
	work                                    event.Unsettled
	oldest                                  event.Request
	outstanding, signalled, messages, bytes int64
	capacity                                int64
	oldestSignalled, full, used, byFirmware bool
}

type receiveDepths struct{ posted, capacity, taken, wrap int64 }

type completionDepths struct {
	unpolled, receives, solicited, qpn int64
	armed                              event.Arming
}

// name identifies a queue in its events. Number is a QPN, or the recorder's for a CQ or a shared queue.
type name struct {
	sort           sort
	device, number int64
}

type sort uint8

const (
	sends sort = iota
	receives
	sharedReceives
	completions
)

// dates place the start of a state: since is its first reading, and before the last of another state, or 0.
type dates struct{ since, before int64 }

// A queue turns a decoder's readings into events.
type queue struct {
	name
	process *process
	decoder decoder
	words   []*word
	// connected is false for a CQ and for datagrams, whose keep-alives are no progress.
	connected bool
	obstacle  event.Obstacle
	// answeredIn is the CQ of its QP's receives. An answer to what was posted may come there with no other sign.
	answeredIn *completionQueue

	dates
	// readAt is the last reading. disturbed is when its CQ was last known to hold nothing newer for it, if it does now.
	readAt, disturbed int64
	// fresh asks for a state at once, with no claim about what came before.
	fresh bool

	told      event.Motion
	toldSince int64
	// toldDepths is shared, since idle queues are much alike and it is half of their size.
	toldDepths unique.Handle[depths]

	// An awake queue is read in every round. The others only have their words watched.
	awake bool
	// listed says that it is in its process's list of those.
	listed bool
	// rested says that its words have stood for it since the last reading.
	rested bool
	round  int
	// goneAt is when it ended, or was replaced.
	goneAt int64
}

func (q *queue) wake() {
	if p := q.process; !q.awake && q.goneAt == 0 {
		if q.awake = true; !q.listed {
			q.listed, p.awake = true, append(p.awake, q)
		}
		p.sampler.enlist(q)
	}
}

// disturb wakes a queue for a change in its CQ, which came after a time.
func (q *queue) disturb(after int64) {
	q.disturbed = cmp.Or(q.disturbed, after)
	q.wake()
}

// lastSeen is when the queue was last known to be as at its last reading.
func (q *queue) lastSeen() int64 {
	if !q.rested || len(q.words) == 0 {
		return q.readAt
	}
	calm := cmp.Or(q.disturbed, math.MaxInt64)
	for _, each := range q.words {
		calm = min(calm, each.calm())
	}
	return max(q.readAt, calm)
}

// look reads the queue, and tells of any change.
func (q *queue) look() {
	s := q.process.sampler
	s.failure = nil
	if q.obstacle != event.NoObstacle {
		q.giveUp()
		return
	}
	fresh := q.fresh
	q.fresh = false
	same := q.read(fresh)
	if !fresh && (!same || q.told == event.Moving && q.readAt-q.since < shortestStill) {
		q.tellMoving()
		return
	}
	found, restful := q.decoder.describe()
	if q.told != event.Moving && q.toldSince == q.since && found == q.toldDepths.Value() && !q.blocked() {
		q.awake, q.rested = !restful, restful
		return
	}
	for range confirmations {
		if !q.read(false) {
			q.tellMoving()
			return
		}
		// Depths may go on changing in a still queue, so only the last count.
		found, _ = q.decoder.describe()
	}
	switch {
	case q.blocked():
	case found.transferring:
		q.process.moved(q)
		q.tell(event.Transferring, found)
	default:
		q.tell(event.Still, found)
	}
}

// read dates a change, if there is one.
func (q *queue) read(fresh bool) (same bool) {
	same = q.decoder.refresh() && !fresh
	at := q.process.sampler.Now()
	if !same {
		first := q.readAt == 0
		q.dates = dates{since: at, before: q.lastSeen()}
		if !first {
			q.warmUp(at)
		}
	}
	q.readAt, q.disturbed, q.rested = at, 0, false
	if (!same || q.told == event.Transferring) && !q.blocked() {
		q.process.moved(q)
	}
	return same
}

// blocked reports whether the reading met an obstacle. That is told in the next round, unless the queue has ended by then.
func (q *queue) blocked() bool {
	q.block(obstacleOf(q.process.sampler.failure))
	return q.obstacle != event.NoObstacle
}

// block keeps the first obstacle. A failed read comes before what a decoder makes of its zeros.
func (q *queue) block(obstacle event.Obstacle) {
	if q.obstacle == event.NoObstacle && obstacle != event.NoObstacle {
		q.obstacle = cmp.Or(obstacleOf(q.process.sampler.failure), obstacle)
		q.wake()
	}
}

func (q *queue) giveUp() {
	// The queues of a process that has exited are about to be destroyed.
	if q.told != event.Unreadable && !q.process.view.exited {
		at := q.process.sampler.Now()
		if q.toldSince == q.since {
			q.dates = dates{since: at, before: q.lastSeen()}
		}
		q.tell(event.Unreadable, depths{})
	}
	q.unwatch()
	q.awake = false
}

// movedAt tells of motion that the probes have seen, in a queue that may have ended since.
func (q *queue) movedAt(at int64) {
	if q.told == 0 || q.told == event.Moving || q.told == event.Unreadable {
		return
	}
	q.dates = dates{since: at, before: min(q.lastSeen(), at)}
	q.tellAt(at, event.Moving, depths{})
	q.wake()
}

func (q *queue) tellMoving() {
	if !q.blocked() && q.told != event.Moving {
		q.tell(event.Moving, depths{})
	}
}

func (q *queue) tell(motion event.Motion, found depths) {
	q.tellAt(q.process.sampler.Now(), motion, found)
}

func (q *queue) tellAt(at int64, motion event.Motion, found depths) {
	s, wasHeld, again := q.process.sampler, q.isHeldUp(), q.toldSince == q.since
	q.told, q.toldSince, q.toldDepths = motion, q.since, unique.Make(found)
	if held := q.isHeldUp(); held != wasHeld || held && !again {
		s.edge = true
	}
	if delete(q.process.neglected, q); found.completion.receives > 0 {
		q.process.neglected[q] = struct{}{}
	}
	s.held = append(s.held, heldEvent{q, q.event(at)})
}

func (q *queue) isHeldUp() bool {
	return q.told == event.Still && q.toldDepths.Value().send.work >= event.WorkPending
}

func (q *queue) event(at int64) trace.Event {
	since, before := at-q.since, int64(0)
	if q.told == event.Moving {
		since++ // The same reading may turn out to be the first of a stillness, which must have dates of its own.
	}
	if q.before != 0 {
		before = at - q.before
	}
	switch q.sort {
	case sends:
		d := q.toldDepths.Value().send
		return event.New(at, event.SendQueue{
			Device: q.device, QPN: q.number, Motion: q.told, Why: q.obstacle, SinceAge: since, BeforeAge: before,
			Work: d.work, Outstanding: d.outstanding, Signalled: d.signalled, Oldest: d.oldest, OldestSignalled: flag(d.oldestSignalled),
			Messages: d.messages, Bytes: d.bytes, Capacity: d.capacity, Full: flag(d.full), Used: flag(d.used), ByFirmware: flag(d.byFirmware),
		})
	case completions:
		d := q.toldDepths.Value().completion
		return event.New(at, event.CompletionQueue{
			CQ: q.number, Motion: q.told, Why: q.obstacle, SinceAge: since, BeforeAge: before,
			Unpolled: d.unpolled, Receives: d.receives, Solicited: d.solicited, QPN: d.qpn, Armed: d.armed,
		})
	}
	d := q.toldDepths.Value().receive
	body := event.ReceiveQueue{
		Device: q.device, QPN: q.number, Motion: q.told, Why: q.obstacle, SinceAge: since, BeforeAge: before, Posted: d.posted, Capacity: d.capacity,
		Taken: d.taken, Wrap: d.wrap,
	}
	if q.sort == sharedReceives {
		body.QPN, body.Shared = 0, q.number
	}
	return event.New(at, body)
}

func flag(set bool) int64 {
	if set {
		return 1
	}
	return 0
}

// A request is what matters of one entry of a send queue.
type request struct {
	sort      event.Request
	signalled bool
}

func (r request) needsReceive() bool {
	return r.sort == event.RequestSend || r.sort == event.RequestWriteImmediate
}

// count fills in what follows from a list of requests. size is asked only about the messages, and may give Unknown.
func (d *sendDepths) count(requests []request, size func(i int) int64) {
	d.outstanding = int64(len(requests))
	for i, r := range requests {
		if i == 0 {
			d.oldest, d.oldestSignalled = r.sort, r.signalled
		}
		if d.signalled == 0 && r.needsReceive() {
			d.messages++
			if bytes := size(i); bytes == event.Unknown || d.bytes == event.Unknown {
				d.bytes = event.Unknown
			} else {
				d.bytes += bytes
			}
		}
		d.signalled += flag(r.signalled)
	}
}
