package model

import (
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Thread is a thread that was sampled while its process's queues were quiet.
type Thread struct {
	TID  int64
	Comm string
	// Exited is when it ended, or 0.
	Exited     int64
	Activities History[Activity]
}

// Activity is what a thread was at.
type Activity struct {
	event.Activity
	// Detail is the event's text.
	Detail string
	// Polled is the CQ that it polled, or nil.
	Polled *CQ
	Stack  []event.Frame
}

// Waits reports whether the thread was busy waiting for a completion or for a write to its memory.
func (a *Activity) Waits() bool { return a.Doing == event.Polling || a.Doing == event.Spinning }

// Held reports whether the thread was kept from running.
func (a *Activity) Held() bool {
	return a.Doing == event.Stopped || a.Doing == event.Throttled || a.Doing == event.Displaced
}

// timedStack is a thread's latest. It may come before the event of the state that it belongs to.
type timedStack struct {
	time   int64
	frames []event.Frame
	owner  *Activity
}

func (s *Summarizer) addActivity(time int64, e *event.Activity, detail string) {
	t := s.thread(e.TID)
	if t.sampled == nil {
		t.sampled = &Thread{TID: e.TID}
		process := s.process(e.PID)
		process.Threads = append(process.Threads, t.sampled)
	}
	t.sampled.Comm = t.comm
	state := t.sampled.Activities.add(time, e.SinceAge, e.BeforeAge, Activity{Activity: *e, Detail: detail, Polled: s.cqs.Get(e.CQ)})
	if t.stack.frames != nil && t.stack.time >= state.Start {
		if t.stack.owner != nil {
			t.stack.owner.Stack = nil
		}
		state.Is.Stack, t.stack = t.stack.frames, timedStack{}
	}
}

func (t *thread) addStack(time int64, frames []event.Frame) {
	t.stack = timedStack{time: time, frames: frames}
	if t.sampled == nil {
		return
	}
	if state := t.sampled.Activities.At(time); state != nil && state.Is.Stack == nil {
		state.Is.Stack, t.stack.owner = frames, &state.Is
	}
}

func (t *thread) endActivity(time int64) {
	if t.sampled != nil {
		t.sampled.Exited = time
		t.sampled.Activities.extend(time, true)
	}
}
