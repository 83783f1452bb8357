package queues

import (
	"math"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// Period is how often queues are read.
const Period = 100 * time.Millisecond

const (
	period = int64(Period)
	// longestGap is how long the sampler may be away and still trust that equal counters have not come round.
	longestGap = 10 * period

	// Work is counted in spans read, of about half a microsecond each, so that the pace does not depend on the host's load.
	callCost, bytesPerUnit = 2, 512
	// restPerUnit stretches the period once a round would take over a twentieth of it.
	restPerUnit = int64(10 * time.Microsecond)
	// workPerPoll bounds how long the caller is kept from its other duties.
	workPerPoll = 4000
	// soon is the pause while a round is unfinished, and releaseDelay that while events are held.
	soon, releaseDelay = time.Millisecond, 25 * time.Millisecond
)

// Host is the sampler's surroundings.
type Host struct {
	Now     func() int64
	Process func(pid int64) Memory
	Kernel  Memory
	// HidesDrivers keeps to what mlx5's memory would show.
	HidesDrivers bool
	// Ask starts to read a QP's context in firmware, for Sampler.Answer. It gives false if it will not now.
	Ask func(device, qpn int64) bool

	Emit func(...trace.Event)
	// Stands is also given each reading of a queue that has not ended since.
	Stands func(*trace.Event)
	// Edge is called when a send queue is found held up, and when it moves again.
	Edge func()
	// Quiet is called when a process's connected queues have stopped, and with no time once they move again.
	// polled has the address that a poller of each CQ must read, or 0.
	Quiet func(pid, since int64, polled map[int64]uint64)
}

// Sampler reads queues, and emits their changes. Its methods must not be called concurrently.
type Sampler struct {
	Host
	kernel    view
	processes map[int64]*process
	cqs       map[int64]*completionQueue
	qps       map[qpKey]*queuePair
	srqs      map[int64]*sharedQueue

	pages, others rotation
	notedTurn     time.Duration
	warm          []*watch
	// These are kept only to be used again.
	batch           []*watch
	spans, asked    []Span
	scratch, peeked []byte

	// todo is the queues that are yet to be read in this round.
	todo  []*queue
	round int
	// began is the start of the last full round. It is unfinished while inRound.
	began, due, polledAt int64
	inRound              bool
	// work is since began. The others are the round's budgets of entries, of which the kernel's CQs on mlx5 have their own.
	work, entriesLeft, kernelEntriesLeft int
	hurry                                hurry

	// failure is the first failed read of the queue that is being read.
	failure error
	held    []heldEvent
	failing []*queuePair
	// retiring are QPs that have ended, and whose entries may still lie in a CQ.
	retiring []*queuePair
	edge     bool
}

// A heldEvent waits until it is known that its queue still existed, and so that the memory was still the queue's.
type heldEvent struct {
	queue *queue
	event trace.Event
}

// NewSampler makes a Sampler with no queues.
func NewSampler(host Host) *Sampler {
	s := &Sampler{
		Host: host, processes: map[int64]*process{},
		cqs: map[int64]*completionQueue{}, qps: map[qpKey]*queuePair{}, srqs: map[int64]*sharedQueue{},
	}
	s.kernel = view{Memory: host.Kernel, sampler: s}
	return s
}

// Poll does what is due, and gives the longest that the next call may wait.
// The sampler must have been told of every change to a queue's place before the previous call returned.
func (s *Sampler) Poll() time.Duration {
	at := s.Now()
	s.release(false)
	s.noteAbsence(at)
	s.retire()
	if !s.inRound && at >= s.due {
		s.beginRound(at, coldPages, coldQueues)
	} else if !s.inRound {
		s.beginHurried(at)
	}
	s.readQueues(workPerPoll)
	s.polledAt = s.Now()

	pause := time.Duration(min(s.due, s.hurry.due()) - s.polledAt)
	switch {
	case len(s.todo) > 0:
		return soon
	case len(s.processes) == 0:
		return Period
	case len(s.held)+len(s.failing) > 0:
		pause = min(pause, releaseDelay)
	}
	return max(pause, soon)
}

// ReadAll takes a last reading of every queue. Release must follow.
func (s *Sampler) ReadAll() {
	s.noteAbsence(s.Now())
	s.retire()
	s.readQueues(math.MaxInt)
	s.beginRound(s.Now(), math.MaxInt, math.MaxInt)
	s.readQueues(math.MaxInt)
}

// Release emits all that is held. The sampler must have been told of every change to a queue's place.
func (s *Sampler) Release() { s.release(true) }

func (s *Sampler) release(last bool) {
	for i := range s.held {
		held := &s.held[i]
		if held.queue.goneAt == 0 {
			s.Stands(&held.event)
		}
		if gone := held.queue.goneAt; gone == 0 || held.event.Time < gone {
			s.Emit(held.event)
		}
	}
	s.held = nil
	s.failing = slices.DeleteFunc(s.failing, func(qp *queuePair) bool { return qp.tellFailure(last) })
}

// noteAbsence begins every state anew after a long gap.
func (s *Sampler) noteAbsence(at int64) {
	if s.polledAt == 0 || at-s.polledAt < longestGap {
		return
	}
	// Queues that take turns may go unread for that long anyway.
	withinTurn := at-s.polledAt < int64(s.turn())
	for _, p := range s.processes {
		for q := range p.queues {
			if q.told != event.Unreadable && (!withinTurn || !q.takesTurns()) {
				q.fresh = true
				q.wake()
			}
		}
	}
}

func (s *Sampler) beginRound(at int64, pages, others int) {
	s.round++
	// Keeping to the beat makes any two periods hold two readings.
	s.began, s.inRound, s.work = s.due, true, 0
	s.entriesLeft, s.kernelEntriesLeft = entriesPerRound, kernelEntriesPerRound
	if at-s.due > period/2 {
		s.began = at
	}
	s.warm = slices.DeleteFunc(s.warm, func(w *watch) bool {
		w.warm = at-w.movedAt < warmTime && len(w.words) > 0
		return !w.warm
	})
	for _, p := range s.processes {
		p.enlistAwake()
	}
	s.batch = s.others.take(others, at, s.pages.take(pages, at, append(s.batch[:0], s.warm...)))
	s.readWatches(s.batch)
	clear(s.batch)
	s.noteTurns(at)
}

// enlist has a queue read in this round, unless it has been.
func (s *Sampler) enlist(q *queue) {
	if q.round != s.round+1 {
		q.round, s.todo = s.round+1, append(s.todo, q)
	}
}

func (s *Sampler) readQueues(allowed int) {
	for start := s.work; len(s.todo) > 0 && s.work-start < allowed; {
		q := s.todo[0]
		if s.todo = s.todo[1:]; q.goneAt == 0 {
			q.look()
		}
	}
	for i := 0; i < len(s.failing); i++ {
		s.failing[i].searchForCause()
	}
	if s.edge {
		s.edge = false
		s.Edge()
	}
	if s.inRound && len(s.todo) == 0 {
		// A round that begins on a multiple of the period shares its wake-up with the recorder's other readings.
		due := s.began + max(period, int64(s.work)*restPerUnit)
		s.inRound, s.due = false, (due+period/2)/period*period
		for _, p := range s.processes {
			p.endRound()
		}
	}
}
