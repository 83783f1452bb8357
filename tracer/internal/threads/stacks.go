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
	// stackBacklog is how many stacks may wait to be copied, and as many to be unwound. Further threads wait their turn.
	stackBacklog = 64
	// A thread that runs gets a new stack each time that its state has doubled in age, within these bounds.
	soonestStack = 10 * period
	latestStack  = 600 * period
	// shotDelay is the CPU time after which a running thread's stack is taken.
	shotDelay = 100 * time.Microsecond
)

// stackState is the stacks of a thread's current state.
type stackState struct {
	// due is 0 for a state that has no stack.
	due   int64
	tries int
	// shot is set while a trap waits to copy the stack, as it has since shotAt.
	shot   *trap
	shotAt int64
	result *stackResult
}

// stackResult is filled in by the goroutines that copy and unwind.
type stackResult struct {
	copied, missed atomic.Bool
	latest         atomic.Pointer[unwound]
}

type unwound struct {
	text  string
	trail ustack.Trail
}

// stackJob is for a thread that was off its CPU at a look, unless it comes with the kernel's copy.
type stackJob struct {
	pid, tid int
	time     int64
	at       look
	snapshot *ustack.Snapshot
	result   *stackResult
}

func (k *stackState) wanted(now int64) bool { return k.due != 0 && now >= k.due }
func (k *stackState) copied() bool          { return k.result != nil && k.result.copied.Load() }

// left reports whether a sleeper's callers are known to differ from those in its stack.
func (k *stackState) left(t *thread) bool {
	if k.result == nil {
		return false
	}
	stack := k.result.latest.Load()
	return stack != nil && stack.trail.Left(t.process.pid, t.tid)
}

// tendStack takes the next step towards a stack for the state that has been told.
func (s *Sampler) tendStack(t *thread) {
	now := t.latest.time()
	if t.stack.shot != nil {
		s.readShot(t)
		return
	}
	if t.stack.result != nil && t.stack.result.missed.Swap(false) {
		t.stack.due = now + t.pause() - period
	}
	if !t.stack.wanted(now) || !t.history.settled() || len(s.toCopy) == stackBacklog {
		return
	}
	switch told := t.history.told; {
	case told.doing == offCPU[t.latest.where] && (told.doing != event.Asleep || t.sleepPlace(false) == told.place):
		t.stack.tries, t.stack.due = t.stack.tries+1, never
		s.askForStack(t, now, nil)
	case told.doing < event.Asleep && t.watch == nil && !s.ending:
		t.stack.tries++
		s.beginShot(t)
	}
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
	} else {
		s.askForStack(t, t.stack.shotAt, ustack.FromSample(samples[0].registers, samples[0].stack))
	}
}

func (s *Sampler) endShot(t *thread) {
	if t.stack.shot != nil {
		t.stack.shot.close()
		t.stack.shot = nil
		s.traps--
	}
}

// askForStack never blocks, since states must not wait for stacks.
func (s *Sampler) askForStack(t *thread, time int64, snapshot *ustack.Snapshot) {
	if t.stack.result == nil {
		t.stack.result = &stackResult{}
	}
	select {
	case s.toCopy <- stackJob{t.process.pid, t.tid, time, t.latest, snapshot, t.stack.result}:
		t.history.floor, s.rest = max(t.history.floor, time), s.rest+restPerStack
	default:
		t.stack.due = time
	}
}

// copyStacks also opens the files that they point into, while the process still has them.
func (s *Sampler) copyStacks() {
	defer close(s.toUnwind)
	// Mappings that were read after a stack was asked for serve it, so threads that come together share them.
	var space *ustack.Space
	var spacePID int
	var readAt int64
	for job := range s.toCopy {
		if space == nil || spacePID != job.pid || readAt < job.at.time() {
			readAt, spacePID = s.Now(), job.pid
			space, _ = ustack.ReadSpace(job.pid, job.tid) // It is nil if the thread has gone.
		}
		if space != nil && job.snapshot == nil {
			job.snapshot = s.copyResting(&job, space)
		}
		if space == nil || job.snapshot == nil {
			job.result.missed.Store(true)
			continue
		}
		space.OpenCode(job.snapshot)
		job.result.copied.Store(true)
		s.toUnwind <- job
	}
}

// copyResting gives nil unless the thread is in the same place, and stays off its CPU. One that naps may have run since.
func (s *Sampler) copyResting(job *stackJob, space *ustack.Space) *ustack.Snapshot {
	before := s.look(job.tid)
	registers, _ := fromKernel(&before.Registers)
	if was, _ := fromKernel(&job.at.Registers); before.where != job.at.where || registers.PC != was.PC || registers.SP != was.SP {
		return nil
	}
	snapshot, err := space.Copy(registers)
	if after := s.look(job.tid); err != nil || after.gone() || after.ranSince(&before) {
		return nil
	}
	return snapshot
}

// unwind has a goroutine, since reading a program's symbols may take seconds.
func (s *Sampler) unwind() {
	for job := range s.toUnwind {
		stack := s.Symbolizer.Unwind(job.snapshot)
		text, err := json.Marshal(stack.Frames)
		if err != nil || len(stack.Frames) == 0 {
			continue
		}
		if earlier := job.result.latest.Swap(&unwound{string(text), stack.Trail}); earlier != nil && earlier.text == string(text) {
			continue
		}
		body := event.Stack{TID: int64(job.tid), Sampled: 1, InProgram: flag(stack.InProgram)}
		if !stack.InProgram && !stack.Whole {
			body.InProgram = event.Unknown
		}
		s.Emit(event.NewText(job.time, body, string(text)))
	}
}
