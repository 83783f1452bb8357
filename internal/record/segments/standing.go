package segments

import (
	"cmp"
	"maps"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// mostPerOwner bounds what is kept of one thing, such as the looks of a thread that waits on thousands of CQs.
const mostPerOwner = 256

// standing holds the events that still say how things stand, so that a new segment can restate them.
type standing struct {
	owners map[owner][]kept
	count  int64
	// waited is when each thread's last wait ended. Its Waiting may be written just after that.
	waited map[int64]int64
}

// owner is what an event is about, and whose end makes it needless. It is named by the kind that introduces it.
type owner struct {
	kind       trace.Kind
	device, id int64
}

// kept is the latest event of its kind and variant.
type kept struct {
	trace.Event
	variant, order int64
}

func newStanding() standing { return standing{owners: map[owner][]kept{}, waited: map[int64]int64{}} }

func ofProcess(pid int64) owner    { return owner{kind: event.KindProcess, id: pid} }
func ofThread(tid int64) owner     { return owner{kind: event.KindThread, id: tid} }
func ofWait(tid int64) owner       { return owner{kind: event.KindWaiting, id: tid} }
func ofActivity(tid int64) owner   { return owner{kind: event.KindActivity, id: tid} }
func ofCQ(cq int64) owner          { return owner{kind: event.KindCQ, id: cq} }
func ofQP(device, qpn int64) owner { return owner{event.KindQP, device, qpn} }
func ofShared(number int64) owner  { return owner{kind: event.KindReceiveQueue, id: number} }
func ofConnection(n int64) owner   { return owner{kind: event.KindConnection, id: n} }
func ofDevice(index int64) owner   { return owner{kind: event.KindDeviceAdded, device: index} }

// ofRecorder has what it says of its own sight. The variant of each is the pid concerned, or else minus its topic.
var ofRecorder = owner{kind: event.KindNote}

func (s *standing) add(e *trace.Event) {
	switch e.Kind {
	case event.KindProcess, event.KindThread, event.KindExit, event.KindActivity, event.KindStack:
		s.addOfThread(e)
	case event.KindWaiting, event.KindWait, event.KindCQState, event.KindChannelLook, event.KindUnacked:
		s.addOfWait(e)
	case event.KindCQ, event.KindCQDestroy, event.KindQP, event.KindQPDestroy, event.KindQPAttr, event.KindQPLimits, event.KindDatagram:
		s.addOfObject(e)
	case event.KindSendQueue, event.KindReceiveQueue, event.KindCompletionQueue, event.KindErrorEntry:
		s.addReading(e)
	case event.KindKernelQP, event.KindServes, event.KindCommands:
		s.addOfClient(e)
	case event.KindConnection, event.KindCMAddress, event.KindCM, event.KindUnread:
		s.addOfConnection(e)
	case event.KindDeviceAdded, event.KindDeviceRemoved, event.KindAsync:
		s.addOfDevice(e)
	case event.KindDetail:
		s.begin(owner{kind: event.KindDetail}, e)
	case event.KindNote:
		if note := event.As[event.Note](e); note.Topic != event.TopicGeneral && note.Topic != event.TopicDeviceRemoved {
			s.set(ofRecorder, cmp.Or(note.PID, -int64(note.Topic)), e)
		}
	case event.KindLost:
		// These spoil their process from then on.
		if lost := event.As[event.Lost](e); lost.Reason == event.LostTableFull || e.Text == event.SeesObjects {
			s.set(ofRecorder, lost.PID, e)
		}
	}
}

func (s *standing) addOfThread(e *trace.Event) {
	switch e.Kind {
	case event.KindProcess:
		s.rename(ofProcess(event.As[event.Process](e).PID), e)
	case event.KindThread:
		s.rename(ofThread(event.As[event.Thread](e).TID), e)
	case event.KindExit:
		exit := event.As[event.Exit](e)
		delete(s.waited, exit.TID)
		if s.end(ofThread(exit.TID), ofWait(exit.TID), ofActivity(exit.TID)); exit.TID == exit.PID {
			s.end(ofProcess(exit.PID))
			s.drop(ofRecorder, func(k kept) bool { return k.variant == exit.PID })
		}
	case event.KindActivity:
		activity := event.As[event.Activity](e)
		if s.end(ofActivity(activity.TID)); activity.Doing != event.Unsampled && s.owners[ofThread(activity.TID)] != nil {
			s.begin(ofActivity(activity.TID), e)
		}
	case event.KindStack:
		if stack := event.As[event.Stack](e); stack.Sampled != 0 {
			s.amend(ofActivity(stack.TID), 0, e)
		} else {
			s.amend(ofWait(stack.TID), 0, e)
		}
	}
}

func (s *standing) addOfWait(e *trace.Event) {
	switch e.Kind {
	case event.KindWaiting:
		waiting := event.As[event.Waiting](e)
		wait := ofWait(waiting.TID)
		s.drop(wait, func(k kept) bool { return k.Time < e.Time-waiting.Age })
		if s.owners[ofThread(waiting.TID)] != nil && e.Time-waiting.Age >= s.waited[waiting.TID] {
			s.set(wait, waiting.Channel, e)
		}
	case event.KindWait:
		tid := event.As[event.Wait](e).TID
		if s.end(ofWait(tid)); s.owners[ofThread(tid)] != nil {
			s.waited[tid] = e.Time
		}
	case event.KindCQState:
		s.amend(ofWait(event.As[event.CQState](e).TID), event.As[event.CQState](e).CQ, e)
	case event.KindChannelLook:
		s.amend(ofWait(event.As[event.ChannelLook](e).TID), event.As[event.ChannelLook](e).CQ, e)
	case event.KindUnacked:
		s.amend(ofWait(event.As[event.Unacked](e).TID), 0, e)
	}
}

func (s *standing) addOfObject(e *trace.Event) {
	switch e.Kind {
	case event.KindCQ:
		s.begin(ofCQ(event.As[event.CQ](e).CQ), e)
	case event.KindCQDestroy:
		s.end(ofCQ(event.As[event.CQDestroy](e).CQ))
	case event.KindQP:
		s.begin(ofQP(event.As[event.QP](e).Device, event.As[event.QP](e).QPN), e)
	case event.KindQPDestroy:
		s.end(ofQP(event.As[event.QPDestroy](e).Device, event.As[event.QPDestroy](e).QPN))
	case event.KindQPAttr:
		attr := event.As[event.QPAttr](e)
		qp := ofQP(attr.Device, attr.QPN)
		if attr.Observed == 0 && attr.Mask&event.AttrState != 0 && attr.State == event.StateReset {
			s.drop(qp, func(k kept) bool { return k.Kind != event.KindQP && k.Kind != event.KindKernelQP })
		}
		s.amend(qp, attr.Mask<<8|int64(attr.State)<<1|attr.Observed, e)
	case event.KindQPLimits:
		limits := event.As[event.QPLimits](e)
		s.amend(ofQP(limits.Device, limits.QPN), limits.Mask, e)
	case event.KindDatagram:
		s.amend(ofQP(event.As[event.Datagram](e).Device, event.As[event.Datagram](e).QPN), 0, e)
	}
}

func (s *standing) addReading(e *trace.Event) {
	switch e.Kind {
	case event.KindSendQueue:
		s.addState(ofQP(event.As[event.SendQueue](e).Device, event.As[event.SendQueue](e).QPN), e)
	case event.KindCompletionQueue:
		s.addState(ofCQ(event.As[event.CompletionQueue](e).CQ), e)
	case event.KindReceiveQueue:
		if receives := event.As[event.ReceiveQueue](e); receives.QPN == 0 {
			s.begin(ofShared(receives.Shared), e)
		} else {
			s.addState(ofQP(receives.Device, receives.QPN), e)
		}
	case event.KindErrorEntry:
		entry := event.As[event.ErrorEntry](e)
		if cq := s.owners[ofCQ(entry.CQ)]; cq != nil {
			s.amend(ofQP(event.As[event.CQ](&cq[0].Event).Device, entry.QPN), int64(entry.Status), e)
		}
	}
}

func (s *standing) addOfClient(e *trace.Event) {
	switch e.Kind {
	case event.KindKernelQP:
		s.amend(ofQP(event.As[event.KernelQP](e).Device, event.As[event.KernelQP](e).QPN), 0, e)
	case event.KindServes:
		s.amend(ofQP(event.As[event.Serves](e).Device, event.As[event.Serves](e).QPN), 0, e)
	case event.KindCommands:
		s.addState(ofQP(event.As[event.Commands](e).Device, event.As[event.Commands](e).QPN), e)
	}
}

// addState keeps a state's first event, which dates it, and the latest of those that only replace its depths.
func (s *standing) addState(of owner, e *trace.Event) {
	const first, latest = 0, 1
	since := e.Time - ageOf(e)
	if slices.ContainsFunc(s.owners[of], func(k kept) bool { return k.Kind == e.Kind && k.Time-ageOf(&k.Event) >= since }) {
		s.amend(of, latest, e)
		return
	}
	s.drop(of, func(k kept) bool { return k.Kind == e.Kind })
	s.amend(of, first, e)
}

// ageOf is how long a state had lasted at its event.
func ageOf(e *trace.Event) int64 {
	switch e.Kind {
	case event.KindSendQueue:
		return event.As[event.SendQueue](e).SinceAge
	case event.KindReceiveQueue:
		return event.As[event.ReceiveQueue](e).SinceAge
	case event.KindCompletionQueue:
		return event.As[event.CompletionQueue](e).SinceAge
	case event.KindCommands:
		return event.As[event.Commands](e).SinceAge
	}
	return 0
}

func (s *standing) addOfConnection(e *trace.Event) {
	switch e.Kind {
	case event.KindConnection:
		s.begin(ofConnection(event.As[event.Connection](e).Conn), e)
	case event.KindCMAddress:
		s.amend(ofConnection(event.As[event.CMAddress](e).Conn), event.As[event.CMAddress](e).Remote, e)
	case event.KindCM:
		if step := event.As[event.CM](e); step.Step == event.CMClosed {
			s.end(ofConnection(step.Conn))
		} else {
			s.amend(ofConnection(step.Conn), int64(step.Step), e)
		}
	case event.KindUnread:
		unread := owner{kind: event.KindUnread, id: event.As[event.Unread](e).Number}
		if s.end(unread); event.As[event.Unread](e).Over == 0 {
			s.begin(unread, e)
		}
	}
}

func (s *standing) addOfDevice(e *trace.Event) {
	switch e.Kind {
	case event.KindDeviceAdded:
		s.begin(ofDevice(event.As[event.DeviceAdded](e).Device), e)
	case event.KindDeviceRemoved:
		s.end(ofDevice(event.As[event.DeviceRemoved](e).Device))
	case event.KindAsync:
		switch async := event.As[event.Async](e); {
		case async.Code == event.AsyncPortError:
			s.set(ofDevice(async.Device), async.Port, e)
		case async.Code == event.AsyncPortActive:
			s.drop(ofDevice(async.Device), func(k kept) bool { return k.Kind == event.KindAsync && k.variant == async.Port })
		case async.Code.Fatal():
			s.amend(ofQP(async.Device, async.QPN), int64(async.Code), e)
		}
	}
}

// begin replaces all that was known of an owner.
func (s *standing) begin(of owner, e *trace.Event) {
	s.end(of)
	s.set(of, 0, e)
}

// rename keeps an introduction in its place, ahead of the events that refer to it.
func (s *standing) rename(of owner, e *trace.Event) {
	if known := s.owners[of]; known != nil {
		known[0].Args, known[0].Text = e.Args, e.Text
	} else {
		s.begin(of, e)
	}
}

// amend ignores an event that comes after its owner's end, since nothing would remove it.
func (s *standing) amend(of owner, variant int64, e *trace.Event) {
	if s.owners[of] != nil {
		s.set(of, variant, e)
	}
}

func (s *standing) set(of owner, variant int64, e *trace.Event) {
	events := slices.DeleteFunc(s.owners[of], func(k kept) bool { return k.Kind == e.Kind && k.variant == variant })
	if len(events) == mostPerOwner {
		events = slices.Delete(events, 1, 2)
	}
	s.count++
	s.owners[of] = append(events, kept{*e, variant, s.count})
}

func (s *standing) drop(of owner, stale func(kept) bool) {
	if events := slices.DeleteFunc(s.owners[of], stale); len(events) > 0 {
		s.owners[of] = events
	} else {
		s.end(of)
	}
}

func (s *standing) end(owners ...owner) {
	for _, of := range owners {
		delete(s.owners, of)
	}
}

// restatement lists the events in the order in which they came.
func (s *standing) restatement() (all []*kept) {
	// No event tells of a shared queue's end.
	used := map[owner]bool{}
	for of, events := range s.owners {
		if of.kind == event.KindQP {
			used[ofShared(event.As[event.QP](&events[0].Event).SharedQueue)] = true
		}
	}
	maps.DeleteFunc(s.owners, func(of owner, _ []kept) bool { return of.kind == event.KindReceiveQueue && !used[of] })
	for _, events := range s.owners {
		for i := range events {
			all = append(all, &events[i])
		}
	}
	slices.SortFunc(all, func(x, y *kept) int { return cmp.Compare(x.order, y.order) })
	return all
}
