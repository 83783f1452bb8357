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
	// Stack is its latest, and InProgram is as event.Stack has it.
	Stack     []event.Frame
	InProgram int64
}

// Waits reports whether the thread was busy waiting for a completion or for a write to its memory.
func (a *Activity) Waits() bool { return a.Doing == event.Polling || a.Doing == event.Spinning }

// SleepsOnChannel reports whether a completion, asynchronous or CM channel would have woken the thread.
func (a *Activity) SleepsOnChannel() bool { return a.Doing == event.Asleep && a.OnRDMA != 0 }

// Held reports whether the thread was kept from running.
func (a *Activity) Held() bool {
	return a.Doing == event.Stopped || a.Doing == event.Throttled || a.Doing == event.Displaced
}

func (s *Summarizer) addActivity(time int64, e *event.Activity, detail string) {
	t := s.thread(e.TID)
	if t.sampled == nil {
		t.sampled = &Thread{TID: e.TID}
		process := s.process(e.PID)
		process.Threads = append(process.Threads, t.sampled)
	}
	t.sampled.Comm = t.comm
	t.sampled.Activities.add(time, e.SinceAge, e.BeforeAge, Activity{Activity: *e, Detail: detail, Polled: s.cqs.Get(e.CQ), InProgram: event.Unknown})
}

func (s *Summarizer) addSampledStack(time int64, e *event.Stack, text string) {
	if t := s.threads[e.TID]; t != nil && t.sampled != nil {
		if state := t.sampled.Activities.At(time); state != nil {
			state.Is.Stack, state.Is.InProgram = s.parseStack(text), e.InProgram
		}
	}
}

func (t *thread) endActivity(time int64) {
	if t.sampled != nil {
		t.sampled.Exited = time
		t.sampled.Activities.extend(time, true)
	}
}
