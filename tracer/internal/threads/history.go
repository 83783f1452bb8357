//go:build linux && (amd64 || arm64)

package threads

import (
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

const (
	// A thread that has left its state, and has kept to no other for so many readings and so long, is told of vaguely.
	restlessReadings = 4
	restlessTime     = 4 * period
	// After freeChanges in one quiet spell, each further state must last a period longer than the last to be told.
	// A change is forgotten after forgetChange, so a restless thread comes to cost one event in that time.
	freeChanges  = 16
	forgetChange = int64(10 * time.Second)
)

// state is what a thread is at. Two are the same if all but cq and naps are.
type state struct {
	doing event.Doing
	place sleepPlace
	cq    int64
	naps  bool
}

// sleepPlace tells a thread's sleeps apart. visit counts those at one depth that were reached by other calls.
type sleepPlace struct {
	call   int64
	pc, sp uint64
	visit  int
}

func (s state) same(other state) bool { return s.doing == other.doing && s.place == other.place }

// reading is a state that a thread was seen in, over a span.
type reading struct {
	state
	from, to int64
	// unbroken is set if the scheduler vouches for the whole span, and exact if the state began with it.
	unbroken, exact bool
}

// history decides when a thread's readings amount to a new state.
type history struct {
	told state
	// began is when that state did. floor is the latest time that it is known to hold, and 0 if nothing has been told.
	began, floor int64

	candidate reading
	agreeing  int
	// before is the end of the last reading that showed something other than the candidate, and last that of any.
	before, last int64

	// dissent is the readings since the last that agreed with what was told.
	dissent struct {
		readings     int
		from, before int64
		awake        bool
	}
	changes   int64
	forgotten int64
}

// change is a state to tell of. before is 0 if nothing was seen earlier.
type change struct {
	state
	since, before int64
	// vague is set for a thread that keeps to no one state.
	vague bool
}

// observe takes the next reading.
func (h *history) observe(r reading) (change, bool) {
	defer func() { h.last = r.to }()
	if r.same(h.told) {
		h.agreeing, h.dissent.readings, h.floor = 0, 0, max(h.floor, r.from)
		if r.unbroken {
			h.floor = r.to
		}
		return change{}, false
	}
	if h.dissent.readings++; h.dissent.readings == 1 {
		h.dissent.from, h.dissent.before, h.dissent.awake = r.from, h.last, false
	}
	h.dissent.awake = h.dissent.awake || r.doing != event.Asleep
	if h.agreeing == 0 || !r.same(h.candidate.state) {
		h.candidate, h.agreeing, h.before = r, 0, h.last
	}
	h.agreeing++
	h.candidate.naps = h.candidate.naps && r.naps
	if (r.unbroken || h.agreeing > 1) && r.to-h.candidate.from >= h.patience(r.to) {
		next := change{state: h.candidate.state, since: h.candidate.from, before: h.before}
		if h.candidate.exact {
			next.before = next.since
		}
		return h.tell(next, r.to), true
	}
	vague := change{state: state{doing: event.Asleep}, since: h.dissent.from, before: h.dissent.before, vague: true}
	if h.dissent.awake {
		vague.doing = event.Running
	}
	if vague.same(h.told) || h.dissent.readings < restlessReadings || r.to-h.dissent.from < restlessTime {
		return change{}, false
	}
	return h.tell(vague, r.to), true
}

func (h *history) patience(now int64) int64 {
	forgotten := (now - h.forgotten) / forgetChange
	h.changes, h.forgotten = max(h.changes-forgotten, 0), h.forgotten+forgotten*forgetChange
	return max(h.changes-freeChanges, 0) * period
}

// tell keeps states from overlapping, although the scheduler may date one from long ago.
func (h *history) tell(next change, now int64) change {
	next.since = min(max(next.since, h.floor+1), now)
	if next.before != 0 {
		next.before = min(max(next.before, h.floor), next.since)
	}
	h.told, h.began, h.floor = next.state, next.since, now
	h.agreeing, h.dissent.readings = 0, 0
	h.changes++
	return next
}

// stop ends the sampling. It gives false if there was no state to end.
func (h *history) stop(now int64) (change, bool) {
	ended, sampled := change{since: now, before: h.last}, h.told.doing != event.Unsampled
	floor := h.floor
	if sampled {
		floor = now
	}
	*h = history{floor: floor}
	return ended, sampled
}

// settled reports whether the last reading showed what has been told.
func (h *history) settled() bool { return h.told.doing != event.Unsampled && h.dissent.readings == 0 }
