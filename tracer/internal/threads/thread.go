//go:build linux && (amd64 || arm64)

package threads

import (
	"cmp"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
)

const (
	// longestNap is how long a poller may sleep between polls and still be one.
	longestNap = 4 * period
	// busyShare is the least part of its time that a thread which also sleeps must run, to count as running.
	busyShare = 4
	// A state that has lasted is looked into after this fraction of its age, but at least once in longestPause.
	pauseOfAge   = 16
	longestPause = 10 * period
	// Nobody waits for the stack of a thread that has eluded mostTries, or has had more than restlessChanges.
	mostTries       = 8
	restlessChanges = 3
)

// look is the scheduler's view of a thread.
type look struct {
	bpfobj.ProbesThreadLook
	where bpfobj.ProbesWhereabouts
}

func (l *look) time() int64  { return int64(l.Time) }
func (l *look) onCPU() bool  { return l.where == bpfobj.ProbesWhereaboutsIS_ON_CPU }
func (l *look) asleep() bool { return l.where == bpfobj.ProbesWhereaboutsIS_ASLEEP }
func (l *look) gone() bool   { return l.where == bpfobj.ProbesWhereaboutsIS_GONE }

func (l *look) ranSince(earlier *look) bool {
	return l.onCPU() || earlier.onCPU() || earlier.gone() || l.Sleeps != earlier.Sleeps || l.Preemptions != earlier.Preemptions
}

// offCPU is the state of a thread that does not run.
var offCPU = map[bpfobj.ProbesWhereabouts]event.Doing{
	bpfobj.ProbesWhereaboutsIS_ASLEEP: event.Asleep, bpfobj.ProbesWhereaboutsIS_STOPPED: event.Stopped,
	bpfobj.ProbesWhereaboutsIS_THROTTLED: event.Throttled, bpfobj.ProbesWhereaboutsIS_RUNNABLE: event.Displaced,
}

type thread struct {
	tid     int
	process *process
	due     int64
	latest  look
	// resting is the first look since which it has not run, and overdue the first of those by which it had waited a period for a CPU.
	resting, overdue int64
	// drives is set once it has been seen to poll or spin without sleeping.
	drives bool
	// holder is the last look at which some task other than the recorder had its CPU.
	holder look

	history history
	sweep   sweep
	watch   *watch
	// nextWatch is when a thread that runs is next to be watched.
	nextWatch int64
	stack     stackState
}

// watch is a trap that has been set for the words of a sweep.
type watch struct {
	trap
	// words are those of the planned ones that got a debug register.
	planned, words []uint64
	began          look
}

// visit takes one look at a thread, and sets the time of the next. It gives false if the thread has gone.
// A glance tends no trap, and leaves a thread that needs one due.
func (s *Sampler) visit(t *thread, glance bool) bool {
	earlier := t.latest
	if t.latest = s.look(t.tid); t.latest.gone() {
		return false
	}
	now, ran := t.latest.time(), t.latest.ranSince(&earlier)
	if ran {
		t.resting, t.overdue, t.holder = now, 0, look{}
	}
	if t.latest.HolderTid != 0 && int(t.latest.HolderPid) != s.self {
		t.holder = t.latest
	}
	if !t.process.quiet {
		s.leave(t, ran)
		return true
	}
	r, rests := t.rest(ran)
	if rests {
		s.observe(t, r)
	}
	if glance && (!rests || t.trapped()) {
		return true
	}
	// A watch outlasts a short rest, since the thread may poll whenever it runs again.
	if rests && now-r.from >= longestNap {
		s.endWatch(t)
	} else if t.watch != nil && (!rests || r.doing == event.Asleep) {
		s.readWatch(t)
	}
	s.tendStack(t)
	if !t.trapped() && !rests && !s.ending && now >= t.nextWatch {
		s.beginWatch(t)
	}
	switch {
	case t.stack.shot != nil, t.watch != nil && now-t.watch.began.time() < period:
		t.due = now + tick
	case rests && r.doing == event.Asleep && t.watch == nil && t.history.settled() && t.described():
		t.due = now + t.pause()
	default:
		t.due = now + period
	}
	return true
}

// leave ends the sampling of a thread whose process's queues move. A sleep is left open for as long
// as it lasts, so that idle threads are not told of anew in every quiet spell.
func (s *Sampler) leave(t *thread, ran bool) {
	defer s.endWatch(t)
	now := t.latest.time()
	if t.history.told.doing == event.Asleep && t.history.settled() && !ran && t.latest.asleep() {
		t.history.floor, t.history.last, t.due = now, now, now+t.pause()
		return
	}
	if ended, sampled := t.history.stop(now); sampled {
		s.announce(t, ended)
	}
	s.endShot(t)
	t.due, t.nextWatch, t.stack = never, 0, stackState{}
}

// described reports whether it has a state, and a stack unless it will get none. A restless thread has one soon too.
func (t *thread) described() bool {
	return t.history.told.doing != event.Unsampled && (t.stack.copied() || t.stack.due == 0 || t.stack.tries >= mostTries) ||
		t.history.changes > restlessChanges
}

func (t *thread) driver() bool  { return t.drives || t.latest.MadeCq != 0 }
func (t *thread) trapped() bool { return t.watch != nil || t.stack.shot != nil }

func (t *thread) pause() int64 {
	return min(max((t.latest.time()-t.history.began)/pauseOfAge, period), longestPause)
}

// rest gives the reading of a thread that has had no CPU for a whole period. Less is part of running.
func (t *thread) rest(ran bool) (reading, bool) {
	l := &t.latest
	r := reading{state: state{doing: offCPU[l.where]}, from: t.resting, to: l.time(), unbroken: true}
	if l.Since != 0 {
		r.from, r.exact = int64(l.Since), l.BeforeAttach == 0
	}
	least := period
	if r.doing == event.Asleep && t.history.told.naps {
		least = longestNap
	}
	if l.onCPU() || r.to-r.from < least {
		return r, false
	}
	// The whole machine may have stood still, as a virtual one does. So two looks must find it in the same spell.
	if r.doing == event.Displaced {
		if t.overdue = cmp.Or(t.overdue, r.to); r.to-t.overdue < period/2 {
			return r, false
		}
	}
	if r.doing == event.Asleep {
		r.place = t.sleepPlace(ran || t.history.last < t.resting)
	}
	return r, true
}

// sleepPlace is for a thread that is asleep. woke says that it may have gone to sleep anew since the last reading.
func (t *thread) sleepPlace(woke bool) sleepPlace {
	registers, made := fromKernel(&t.latest.Registers)
	place, told := sleepPlace{call: made.number, pc: registers.PC, sp: registers.SP}, t.history.told.place
	if place.visit = told.visit; place == told && (woke || !t.history.settled()) && t.stack.left(t) {
		place.visit++
	}
	return place
}

func (s *Sampler) beginWatch(t *thread) {
	if s.traps >= mostTraps {
		return
	}
	q := &t.process.queues
	w := &watch{trap: trap{tid: t.tid}, planned: t.sweep.plan(q), began: t.latest}
	if err := w.addTimer(timerPeriod+periodPerCQ*time.Duration(len(q.words)), timerSamples); err != nil {
		w.close()
		s.observeUnwatched(t)
		return
	}
	for _, word := range w.planned {
		// A debugger or another recorder may hold the debug registers, and some virtual machines have none.
		if w.addWatchpoint(word, denseReads) == nil {
			w.words = append(w.words, word)
		}
	}
	t.watch = w
	s.traps, s.rest = s.traps+1, s.rest+restPerTrap
}

// observeUnwatched goes by the scheduler alone, where perf refuses.
func (s *Sampler) observeUnwatched(t *thread) {
	r := reading{state: state{doing: event.Running}, from: t.latest.time(), to: t.latest.time()}
	if t.latest.asleep() {
		r.state = state{doing: event.Asleep, place: t.sleepPlace(true)}
	}
	s.observe(t, r)
}

// readWatch makes a reading of what a watch has seen, if that is enough.
func (s *Sampler) readWatch(t *thread) {
	w, q, l := t.watch, &t.process.queues, &t.latest
	seen := outcomeOf(w.words, w.samples())
	r := reading{from: w.began.time(), to: l.time()}
	age, sleeps := r.to-r.from, int(l.Sleeps-w.began.Sleeps)
	napping := sleeps > 0 && int64(l.CpuTime-w.began.CpuTime)*busyShare < age
	// One poll is enough to keep a napper what it was, and two to make it one.
	needed := 2
	if t.history.told.naps {
		needed = 1
	}
	polled := t.sweep.polls(q, func(word uint64) bool {
		return seen.dense[word] || napping && !seen.busy() && seen.reads[word] >= needed
	})
	reached := true
	switch {
	case polled != 0:
		r.state = t.sweep.foundPolling(polled)
		r.naps = sleeps > 0
	case seen.busy() && !napping:
		r.state, reached = t.sweep.judge(q, seen)
		r.naps = r.doing == event.Spinning && sleeps > 0
	case age < period || !napping && !l.asleep():
		return
	default:
		s.readNaps(t, r, age >= longestNap || sleeps > denseReads)
		return
	}
	if reached {
		s.observe(t, r)
		t.restWatching(r.from)
	}
	s.endWatch(t)
}

// readNaps is for a thread that mostly sleeps, and has not been seen to poll. enough ends its watch.
func (s *Sampler) readNaps(t *thread, r reading, enough bool) {
	if t.latest.asleep() && t.history.last < r.to && (enough || !t.history.told.naps) {
		r.state = state{doing: event.Asleep, place: t.sleepPlace(true)}
		r.from = max(r.from, t.history.last)
		s.observe(t, r)
	}
	if enough {
		s.endWatch(t)
		if t.sweep.pass(&t.process.queues); t.sweep.next == 0 || t.history.floor-t.history.began > longestPause {
			t.restWatching(r.to)
		}
	}
}

// restWatching puts off the next watch, unless a reading is waiting for a second that agrees.
func (t *thread) restWatching(from int64) {
	if t.history.settled() || t.history.dissent.readings > restlessReadings {
		t.nextWatch = from + t.pause() - tick
	}
}

func (s *Sampler) endWatch(t *thread) {
	if t.watch != nil {
		t.watch.close()
		t.watch = nil
		s.traps--
	}
}

func (s *Sampler) disarm(t *thread) {
	s.endWatch(t)
	s.endShot(t)
}

func (s *Sampler) observe(t *thread, r reading) {
	if next, changed := t.history.observe(r); changed {
		s.announce(t, next)
		if s.endShot(t); next.doing > event.Asleep {
			s.endWatch(t) // What it has seen is older than this state.
		}
		t.stack, t.nextWatch = stackState{due: r.to}, 0
		if next.vague && next.doing == event.Asleep {
			t.stack.due = 0
		}
	}
}

func (s *Sampler) announce(t *thread, next change) {
	l := &t.latest
	t.drives = t.drives || (next.doing == event.Polling || next.doing == event.Spinning) && !next.naps
	activity := event.Activity{
		TID: int64(t.tid), PID: int64(t.process.pid), Doing: next.doing, SinceAge: l.time() - next.since, CQ: next.cq,
		Drives: flag(t.driver()), Naps: flag(next.naps), CPUTime: int64(l.CpuTime),
	}
	if next.before != 0 {
		activity.BeforeAge = max(l.time()-next.before, 1)
	}
	var detail string
	switch {
	case next.doing == event.Asleep && !next.vague:
		_, made := fromKernel(&l.Registers)
		detail, activity.OnRDMA = made.name(), flag(made.awaitsRDMA(t.tid))
	case next.doing == event.Throttled:
		memberships, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/cgroup", t.process.pid, t.tid))
		detail, activity.CPU = quotaCgroup(string(memberships), int(l.QuotaLevel)), int64(l.Cpu)
	case next.doing == event.Displaced:
		detail, activity.CPU = unix.ByteSliceToString(t.holder.HolderComm[:]), int64(l.Cpu)
		activity.HolderTID, activity.HolderPolicy = int64(t.holder.HolderTid), int64(t.holder.HolderPolicy)
	}
	s.Emit(event.NewText(l.time(), activity, detail))
}

func flag(set bool) int64 {
	if set {
		return 1
	}
	return 0
}
