package model

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// maxEvidence bounds what one wait keeps of each sort, however long it lasts.
const maxEvidence = 256

// Wait is a thread's wait that reached the threshold.
type Wait struct {
	Span
	PID, TID int64
	Comm     string
	// Verb is 0 if the kernel did not see the wait: see ByWorkload.
	Verb               event.Verb
	Flags, Errno, Size int64
	Ongoing            bool
	// CQs are those that could have ended it, as they were at its end.
	CQs []AwaitedCQ
	// QP is the one that the workload said it was waiting for, or nil.
	QP *QP
	// Delivery is the event that ended it, or nil if none came while it lasted.
	Delivery *Delivery
	// Woken and Ran are when that event woke the thread, and when it got a CPU, or 0.
	Woken, Ran int64
	CQStates   []CQState
	OffCPU     []OffCPU
	Stack      []event.Frame
	Unacked    *event.Unacked
	// ChannelLooks holds the latest for each CQ.
	ChannelLooks []ChannelLook
	// Unchecked counts the channels that it may have been on too.
	Unchecked int64

	channels []*channel
	// destroyed are the CQs that went while it lasted, as they do with their device.
	destroyed []*CQ
}

// ByWorkload reports whether only the built-in workload told of the wait, as it does when it polls.
func (w *Wait) ByWorkload() bool { return w.Verb == 0 }

// ForCompletion reports whether the thread waited for work to complete, and not in a control verb.
func (w *Wait) ForCompletion() bool { return w.ByWorkload() || w.Verb.OnChannel() }

// Abandoned reports whether it ended with no event: by a timeout, a signal or another descriptor.
func (w *Wait) Abandoned() bool { return w.Flags&event.WaitAbandoned != 0 }

// Sampled reports whether its start or its end is known only to within a look at the thread.
func (w *Wait) Sampled() bool { return w.Flags&event.WaitSampled != 0 }

// AwaitedCQ is a CQ that a stalled thread was waiting on.
type AwaitedCQ struct {
	*CQ
	// LastNotify is its last event and LastArm the last arming call, or 0 where none was seen.
	LastNotify, LastArm int64
	// SolicitedOnly is true if every arming since that event was for solicited completions alone.
	SolicitedOnly bool
	// Completion is its first during the stall. Its Time is 0 if none was seen.
	Completion Completion
}

// Delivery is an event.Notify with its time.
type Delivery struct {
	event.Notify
	Time int64
	From *CQ
}

// Completion is an event.Completion with its time.
type Completion struct {
	event.Completion
	Time int64
}

// CQState is an event.CQState with its time.
type CQState struct {
	event.CQState
	Time int64
	// Reader is the thread that took the Channel's last event, or 0.
	Channel, Reader int64
	// SendCQ is true if no QP's receives complete there, and OnlySends if none of them can be queued.
	SendCQ, OnlySends bool
	// Sampled is true if it comes from a reading of the CQ's memory, and not from a probe.
	Sampled bool
}

// WasPolled reports whether completions were taken since the look before.
func (c CQState) WasPolled() bool { return c.Polled != 0 }

// Announced reports whether the CQ has had an event since its last completion.
func (c CQState) Announced() bool { return c.NotifyAge != 0 && c.NotifyAge <= c.CompletionAge }

// OffCPU is a stretch in which a thread was kept from running.
type OffCPU struct {
	event.OffCPU
	Span   Span
	Holder string
}

func (s *Summarizer) addCompletion(time int64, e *event.Completion) {
	cq := s.cqs.Get(e.CQ)
	if cq == nil {
		return
	}
	if time-cq.lastCompletion >= s.pause() && e.Continues == 0 {
		cq.resumed = Completion{*e, time}
	}
	cq.lastCompletion = time
	if cq.sendsRunning++; e.Opcode.IsReceive() || e.Status != event.StatusSuccess {
		cq.sendsRunning = 0
	} else if e.Skipped > 0 || e.Continues != 0 {
		cq.sendsRunning = 1
	}
	if e.Status != event.StatusSuccess {
		if e.Earlier == 0 && s.summary.Meta.HasSpells() {
			// A watch has not seen its earlier completions.
			e = new(*e)
			e.Earlier = event.Unknown
		}
		s.addFailedCompletion(time, cq, e)
		return
	}
	s.noteWork(cq.PID, time)
	s.addWork(time, cq, e)
}

func (s *Summarizer) addNotify(time int64, e *event.Notify) {
	cq := s.cqs.Get(e.CQ)
	if cq == nil {
		return
	}
	if cq.stages.path != e.Path {
		cq.stages = s.stageSet(stageKey{e.Path, cq.Device})
	}
	if s.summary.Window.Contains(time) {
		cq.stages.recordNotify(e)
	}
	cq.lastNotify = time
	s.noteWork(cq.PID, time)
	if c := cq.channel; c != nil {
		c.last = Delivery{*e, time, cq}
		for _, stall := range c.open {
			stall.takeFirstDelivery(c)
		}
	}
}

func (w *Wait) takeFirstDelivery(c *channel) {
	if w.Delivery == nil && c.last.Time >= w.Start && c.last.From != nil {
		first := c.last
		w.Delivery = &first
	}
}

func (s *Summarizer) addWait(time int64, e *event.Wait) {
	s.addVerbResult(time, e)
	c := s.channels.Get(e.Channel)
	if e.Verb.OnChannel() && e.Flags == 0 {
		if s.summary.Window.Touches(Span{time - e.Duration, time}) {
			s.stagesOf(c).recordWait(e)
		}
		if c != nil {
			c.reader, c.awaited = e.TID, true
		}
	}
	// A wait that was announced as overdue is never shorter than the recorder's threshold.
	// After a loss, a short one shows that the end of the thread's stall went missing.
	if e.Duration < min(s.threshold, s.summary.Meta.Stall) && len(s.summary.Losses) == 0 {
		return
	}
	t := s.thread(e.TID)
	if e.Duration < s.threshold {
		s.discardOpen(t)
		return
	}
	w := s.openWait(t, time-e.Duration, e.Verb, e.Channel)
	w.End, w.Ongoing = time, false
	w.Flags, w.Errno, w.Size = e.Flags, e.Errno, e.Size
	if e.WakeAge > 0 {
		w.Woken, w.Ran = time-e.WakeAge, time-e.RunAge
	}
	if c != nil && e.NotifyAge > 0 && c.last.Time == time-e.NotifyAge && c.last.From != nil {
		// Another thread may have taken the first event; this is the one that woke ours.
		ender := c.last
		w.Delivery = &ender
	}
	s.describe(t, w)
	s.closeWait(t)
}

func (s *Summarizer) addWaiting(time int64, e *event.Waiting) {
	w := s.openWait(s.thread(e.TID), time-e.Age, e.Verb, e.Channel)
	w.Flags, w.Size, w.End, w.Unchecked = e.Flags, e.Size, time, e.Unchecked
}

// openWait finds the thread's stall that began at start, or begins it, and adds a channel to it.
func (s *Summarizer) openWait(t *thread, start int64, verb event.Verb, channelID int64) *Wait {
	if t.open == nil || t.open.Start != start {
		if t.last != nil && t.last.Start == start {
			// The watchdog saw it overdue in the instant when it ended.
			return &Wait{}
		}
		// An earlier stall whose end was lost cannot be given a duration.
		s.discardOpen(t)
		t.open = &Wait{Span: Span{start, start}, TID: t.tid, Verb: verb, Ongoing: true}
		s.summary.Waits = append(s.summary.Waits, t.open)
	}
	if verb.OnChannel() {
		t.open.sleepOn(s.channel(channelID))
	}
	return t.open
}

func (w *Wait) sleepOn(c *channel) {
	if !slices.Contains(c.open, w) {
		w.channels, c.open, c.awaited = append(w.channels, c), append(c.open, w), true
		w.takeFirstDelivery(c)
	}
}

func (s *Summarizer) closeWait(t *thread) {
	w := t.open
	if w == nil {
		return
	}
	for _, c := range w.channels {
		c.open = slices.DeleteFunc(c.open, func(other *Wait) bool { return other == w })
	}
	w.channels = nil
	t.open, t.last, t.offCPU = nil, w, nil
}

func (s *Summarizer) discardOpen(t *thread) {
	if t.open == nil {
		return
	}
	stalls := s.summary.Waits
	for i := len(stalls) - 1; i >= 0; i-- {
		if stalls[i] == t.open {
			s.summary.Waits = slices.Delete(stalls, i, i+1)
			break
		}
	}
	// What kept the thread off its CPU may already be about its next wait.
	offCPU := t.offCPU
	s.closeWait(t)
	t.last, t.offCPU = nil, offCPU
}

// endedByExit marks a wait as a hang if the thread gave it up only to exit, as it does on Ctrl-C.
func (w *Wait) endedByExit(exit int64) {
	const cleanUpTime = int64(2 * time.Second)
	if w.Abandoned() && exit-w.End < cleanUpTime {
		w.Ongoing = true
	}
}

func (s *Summarizer) describeOngoing(t *thread, now int64) {
	t.open.End = max(t.open.End, now)
	s.describe(t, t.open)
}

// describe copies into a stall the state that later events will overwrite.
func (s *Summarizer) describe(t *thread, w *Wait) {
	w.PID, w.Comm, w.OffCPU = t.pid, t.comm, nil
	for _, off := range t.offCPU {
		if off.Span.Overlap(w.Span) > 0 {
			w.OffCPU = append(w.OffCPU, off)
		}
	}
	cqs := slices.Clone(w.destroyed)
	for _, c := range w.channels {
		cqs = append(cqs, c.cqs...)
	}
	if len(cqs) > 0 {
		w.awaits(cqs)
	}
}

func (w *Wait) awaits(cqs []*CQ) {
	w.CQs = make([]AwaitedCQ, len(cqs))
	for i, cq := range cqs {
		w.CQs[i] = AwaitedCQ{CQ: cq, LastNotify: cq.lastNotify, LastArm: cq.lastArm, SolicitedOnly: cq.solicitedOnly}
		if cq.resumed.Time >= w.Start {
			w.CQs[i].Completion = cq.resumed
		}
		if len(cq.QPs) == 1 && w.Comm != "" {
			cq.QPs[0].Comm = w.Comm
		}
	}
}

// addEvidence takes an event about one thread's overdue wait.
func (s *Summarizer) addEvidence(e *trace.Event) {
	switch e.Kind {
	case event.KindOffCPU:
		off := event.As[event.OffCPU](e)
		t := s.thread(off.TID)
		if len(t.offCPU) == maxEvidence {
			t.offCPU = slices.Delete(t.offCPU, 0, 1)
		}
		t.offCPU = append(t.offCPU, OffCPU{*off, Span{e.Time - off.Duration, e.Time}, e.Text})
	case event.KindCQState:
		s.addCQState(CQState{CQState: *event.As[event.CQState](e), Time: e.Time})
	case event.KindStack:
		if stack := event.As[event.Stack](e); stack.Sampled != 0 {
			s.addSampledStack(e.Time, stack, e.Text)
		} else if w := s.waitAt(stack.TID, e.Time); w != nil && w.Start <= e.Time-stack.WaitAge {
			w.Stack = s.parseStack(e.Text)
		}
	case event.KindUnacked:
		unacked := *event.As[event.Unacked](e)
		if w := s.waitAt(unacked.TID, e.Time); w != nil {
			w.Unacked = &unacked
		}
	}
}

func (s *Summarizer) addCQState(state CQState) {
	w := s.thread(state.TID).open
	if w == nil {
		return
	}
	if cq := s.cqs.Get(state.CQ); cq != nil && cq.channel != nil {
		state.Channel, state.Reader = cq.Channel, cq.channel.reader
		state.SendCQ = !slices.ContainsFunc(cq.QPs, func(qp *QP) bool { return qp.Recv == cq })
		state.OnlySends = state.SendCQ || state.Queued <= cq.sendsRunning
	}
	// The latest state of every CQ is kept, however many there are.
	if len(w.CQStates) >= maxEvidence {
		if i := slices.IndexFunc(w.CQStates, func(old CQState) bool { return old.CQ == state.CQ }); i >= 0 {
			w.CQStates = slices.Delete(w.CQStates, i, i+1)
		}
	}
	w.CQStates = append(w.CQStates, state)
}

// parseStack gives the stalls of one call site the same frames, which are most of a stall's size.
func (s *Summarizer) parseStack(text string) []event.Frame {
	frames, known := s.stacks[text]
	if !known {
		// A stack that does not parse leaves the stall without one, which is all that can be done.
		_ = json.Unmarshal([]byte(text), &frames)
		s.stacks[text] = frames
	}
	return frames
}

// waitAt finds a thread's stall for evidence that may have been written late: symbols take time to read.
func (s *Summarizer) waitAt(tid, time int64) *Wait {
	const lookBack = 4096
	stalls := s.summary.Waits
	for _, w := range slices.Backward(stalls[max(0, len(stalls)-lookBack):]) {
		if w.TID == tid && w.Start <= time && (w.Ongoing || time <= w.End) {
			return w
		}
	}
	return nil
}
