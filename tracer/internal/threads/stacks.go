//go:build linux && (amd64 || arm64)

package threads

import (
	"encoding/json"
	"sync/atomic"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/record/ustack"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

const (
	// stackBacklog is how many stacks may wait to be unwound. Further threads wait their turn.
	stackBacklog = 64
	// A thread that runs gets a new stack each time that its state has doubled in age, within these bounds.
	soonestStack = 10 * period
	latestStack  = 600 * period
	// shotDelay is the CPU time after which a running thread's stack is taken.
	shotDelay = 100 * time.Microsecond
)

// stackState is the stacks of a thread's current state.
type stackState struct {
	due   int64
	tries int
	// shot is set while a trap waits to copy the stack, as it has since shotAt.
	shot   *trap
	shotAt int64
	// latest is filled in by the goroutine that unwinds.
	latest *atomic.Pointer[unwound]
}

type unwound struct {
	text  string
	trail ustack.Trail
}

type stackJob struct {
	tid      int
	time     int64
	snapshot *ustack.Snapshot
	latest   *atomic.Pointer[unwound]
}

func (k *stackState) wanted(now int64) bool { return k.due != 0 && now >= k.due }

// left reports whether a sleeper's callers are known to differ from those in its stack.
func (k *stackState) left(t *thread) bool {
	if k.latest == nil {
		return false
	}
	stack := k.latest.Load()
	return stack != nil && stack.trail.Left(t.process.pid, t.tid)
}

// tendStack takes the next step towards a stack for the state that has been told.
func (s *Sampler) tendStack(t *thread) {
	now := t.latest.time()
	if t.stack.shot != nil {
		s.readShot(t)
		return
	}
	if !t.stack.wanted(now) || !t.history.settled() || len(s.stacks) == stackBacklog {
		return
	}
	switch told := t.history.told; {
	case told.doing == offCPU[t.latest.where] && (told.doing != event.Asleep || t.sleepPlace(false) == told.place):
		t.stack.tries++
		s.copyStack(t)
	case told.doing < event.Asleep && t.watch == nil && !s.ending:
		t.stack.tries++
		s.beginShot(t)
	}
}

// copyStack is for a thread that is off its CPU.
func (s *Sampler) copyStack(t *thread) {
	t.stack.due = t.latest.time() + t.pause()
	space, err := s.spaceOf(t)
	if err != nil {
		return
	}
	// Reading the mappings takes long enough for a thread that naps to wake.
	before := s.look(t.tid)
	registers, _ := fromKernel(&before.Registers)
	if was, _ := fromKernel(&t.latest.Registers); before.where != t.latest.where || registers.PC != was.PC || registers.SP != was.SP {
		return
	}
	snapshot, err := space.Copy(registers)
	if after := s.look(t.tid); err != nil || after.gone() || after.ranSince(&before) {
		return
	}
	t.stack.due = never
	s.unwindLater(t, t.latest.time(), space, snapshot)
}

// beginShot catches a poller at its poll, so that ranks which wait in one place have one stack.
func (s *Sampler) beginShot(t *thread) {
	if s.traps >= mostTraps {
		return
	}
	now, shot := t.latest.time(), &trap{tid: t.tid, withStack: true}
	t.stack.due = now + min(max(now-t.history.began, soonestStack), latestStack)
	var err error
	if word, found := t.process.queues.wordOf(t.sweep.favourite); found {
		err = shot.addWatchpoint(word, 1)
	} else {
		err = shot.addTimer(shotDelay, 1)
	}
	if err != nil {
		shot.close()
		return
	}
	t.stack.shot, t.stack.shotAt = shot, now
	s.traps, s.rest = s.traps+1, s.rest+restPerTrap
}

func (s *Sampler) readShot(t *thread) {
	samples := t.stack.shot.samples()
	patience := period
	if t.history.told.naps {
		patience = longestNap
	}
	if len(samples) == 0 && t.latest.time()-t.stack.shotAt < patience {
		return
	}
	s.endShot(t)
	if len(samples) == 0 {
		t.stack.due = t.latest.time() + t.pause()
	} else if space, err := s.spaceOf(t); err == nil {
		s.unwindLater(t, t.stack.shotAt, space, ustack.FromSample(samples[0].registers, samples[0].stack))
	}
}

func (s *Sampler) endShot(t *thread) {
	if t.stack.shot != nil {
		t.stack.shot.close()
		t.stack.shot = nil
		s.traps--
	}
}

// spaceOf reads a process's mappings once in a round.
func (s *Sampler) spaceOf(t *thread) (space *ustack.Space, err error) {
	if t.process.space == nil {
		t.process.space, err = ustack.ReadSpace(t.process.pid, t.tid)
	}
	return t.process.space, err
}

func (s *Sampler) unwindLater(t *thread, time int64, space *ustack.Space, snapshot *ustack.Snapshot) {
	if t.stack.latest == nil {
		t.stack.latest = new(atomic.Pointer[unwound])
	}
	space.OpenCode(snapshot)
	s.rest += restPerStack
	select {
	case s.stacks <- stackJob{t.tid, time, snapshot, t.stack.latest}:
		t.history.floor = max(t.history.floor, time)
	default:
		snapshot.Close()
		t.stack.due = time
	}
}

// unwind has a goroutine, since reading a program's symbols may take seconds.
func (s *Sampler) unwind() {
	for job := range s.stacks {
		stack := s.Symbolizer.Unwind(job.snapshot)
		text, err := json.Marshal(stack.Frames)
		if err != nil || len(stack.Frames) == 0 {
			continue
		}
		if earlier := job.latest.Swap(&unwound{string(text), stack.Trail}); earlier != nil && earlier.text == string(text) {
			continue
		}
		body := event.Stack{TID: int64(job.tid), Sampled: 1, InProgram: flag(stack.InProgram)}
		if !stack.InProgram && !stack.Whole {
			body.InProgram = event.Unknown
		}
		s.Emit(event.NewText(job.time, body, string(text)))
	}
}
