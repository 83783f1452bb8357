package model

import (
	"fmt"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// maxStates is enough for RESET, INIT, RTR, RTS and ERR, with room for changes that were taken back.
const maxStates = 12

type qpKey struct{ device, qpn int64 }

type thread struct {
	tid, pid int64
	comm     string
	// open is the stall that it is in, and last the one that it was in most recently.
	open, last *Wait
	// offCPU holds the latest evidence, which may come before its wait is known to be a stall.
	offCPU []OffCPU
	// limit is for the registration that it is about to fail in.
	limit *event.MemoryLimit
	// sampled is nil until it has been.
	sampled *Thread
}

type channel struct {
	cqs  []*CQ
	last Delivery
	open []*Wait
	// reader is the thread that took the latest event.
	reader int64
	// awaited is true once a thread has waited on it.
	awaited bool
}

func (s *Summarizer) addObjectEvent(e *trace.Event) {
	switch e.Kind {
	case event.KindProcess:
		introduced := *event.As[event.Process](e)
		process := s.process(introduced.PID)
		if process.Command, process.Exited = e.Text, 0; introduced.Ranked != 0 {
			process.Rank = &introduced.Rank
		}
	case event.KindThread:
		s.addThread(event.As[event.Thread](e), e.Text)
	case event.KindExit:
		s.addExit(e.Time, event.As[event.Exit](e))
	case event.KindCQ:
		s.addCQ(e.Time, event.As[event.CQ](e))
	case event.KindCQDestroy:
		s.destroyCQ(e.Time, event.As[event.CQDestroy](e).CQ)
	case event.KindQP:
		s.addQP(e.Time, event.As[event.QP](e))
	case event.KindQPAttr:
		s.addQPAttr(e.Time, event.As[event.QPAttr](e), e.Text)
	case event.KindQPDestroy:
		destroy := event.As[event.QPDestroy](e)
		s.destroyQP(e.Time, qpKey{destroy.Device, destroy.QPN})
	}
}

func (s *Summarizer) process(pid int64) *Process {
	process := s.summary.Processes[pid]
	if process == nil {
		process = &Process{PID: pid, firstSeen: s.summary.End}
		s.summary.Processes[pid] = process
	}
	return process
}

func (s *Summarizer) thread(tid int64) *thread {
	t := s.threads[tid]
	if t == nil {
		t = &thread{tid: tid}
		s.threads[tid] = t
	}
	return t
}

func (s *Summarizer) addThread(e *event.Thread, comm string) {
	t := s.thread(e.TID)
	t.pid, t.comm = e.PID, comm
	if process := s.process(e.PID); process.Comm == "" || e.TID == e.PID {
		process.Comm = comm
	}
}

func (s *Summarizer) addExit(time int64, e *event.Exit) {
	if t := s.threads[e.TID]; t != nil {
		if t.open != nil {
			s.describeOngoing(t, time)
			s.closeWait(t)
		}
		if t.last != nil {
			t.last.endedByExit(time)
		}
		t.endActivity(time)
	}
	delete(s.threads, e.TID)
	if process := s.summary.Processes[e.PID]; process != nil && e.TID == e.PID {
		process.Exited, process.Signal, process.Status = time, e.Signal, e.Status
		delete(s.failing, e.PID)
	}
}

func (s *Summarizer) channel(id int64) *channel {
	c := s.channels.Get(id)
	if c == nil {
		c = &channel{}
		s.channels.Set(id, c)
	}
	return c
}

func (s *Summarizer) addCQ(time int64, e *event.CQ) {
	s.destroyCQ(time, e.CQ)
	s.process(e.PID)
	cq := &CQ{CQ: *e, Created: time, stages: s.stageSet(stageKey{event.PathUnseen, e.Device})}
	s.cqs.Set(e.CQ, cq)
	if e.Channel != 0 {
		cq.channel = s.channel(e.Channel)
		cq.channel.cqs = append(cq.channel.cqs, cq)
	}
}

func (s *Summarizer) destroyCQ(time, id int64) {
	cq := s.cqs.Get(id)
	if cq == nil {
		return
	}
	s.cqs.Delete(id)
	cq.Entries.extend(time, true)
	if c := cq.channel; c != nil {
		for _, w := range c.open {
			w.destroyed = append(w.destroyed, cq)
		}
		// Waits share the old slice, so it is copied.
		c.cqs = slices.DeleteFunc(slices.Clone(c.cqs), func(other *CQ) bool { return other == cq })
		if len(c.cqs) == 0 && len(c.open) == 0 {
			s.channels.Delete(cq.Channel)
		}
	}
}

func (s *Summarizer) addQP(time int64, e *event.QP) {
	key := qpKey{e.Device, e.QPN}
	s.destroyQP(time, key)
	qp := &QP{
		QP: *e, DeviceName: s.summary.DeviceName(e.Device), Driver: s.summary.DriverOf(e.Device),
		Comm: s.process(e.PID).Comm, Created: time,
		Send: s.cqs.Get(e.SendCQ), Recv: s.cqs.Get(e.RecvCQ), Readings: Readings{Receives: s.receiveHistory(e.SharedQueue)},
	}
	if qp.Send != nil {
		qp.Send.QPs = append(qp.Send.QPs, qp)
	}
	if qp.Recv != nil && qp.Recv != qp.Send {
		qp.Recv.QPs = append(qp.Recv.QPs, qp)
	}
	s.qps[key] = qp
	s.summary.QPs = append(s.summary.QPs, qp)
}

func (s *Summarizer) destroyQP(time int64, key qpKey) {
	if qp := s.qps[key]; qp != nil {
		qp.extendOpenEpisode(time)
		qp.endQueues(time)
		qp.Destroyed = time
		delete(s.qps, key)
	}
}

func (s *Summarizer) addQPAttr(time int64, e *event.QPAttr, gid string) {
	qp := s.qps[qpKey{e.Device, e.QPN}]
	if qp == nil {
		return
	}
	if qp = s.lifeFor(time, qp, e); qp == nil {
		return
	}
	mask := e.Mask
	if e.Observed != 0 {
		// A reading may be older than what the program has set since.
		mask &^= qp.Attr.Mask
		if e.Mask&event.AttrState != 0 && e.State == event.StateError && qp.Attr.State != event.StateError {
			mask |= event.AttrState
			s.addObservedError(time, qp)
		}
	}
	if mask&event.AttrState != 0 && qp.enter(time, e.State) && (e.State == event.StateError || e.State == event.StateReset) {
		qp.extendOpenEpisode(time)
		qp.closeEpisode(s.pause())
	}
	if mask&event.AttrPath != 0 {
		qp.DestGID = gid
	}
	applyAttr(&qp.Attr, e, mask)
}

// enter reports whether the state is a new one.
func (q *QP) enter(time int64, state event.QPState) bool {
	if q.Has(event.AttrState) && state == q.Attr.State {
		return false
	}
	q.States = append(q.States[:min(len(q.States), maxStates-1)], StateChange{time, state})
	q.Attr.State, q.Attr.Mask = state, q.Attr.Mask|event.AttrState
	return true
}

func applyAttr(to, from *event.QPAttr, mask int64) {
	for _, field := range []struct {
		bit      int64
		to, from *int64
	}{
		{event.AttrState, (*int64)(&to.State), (*int64)(&from.State)},
		{event.AttrPort, &to.Port, &from.Port},
		{event.AttrPath, &to.DestLID, &from.DestLID},
		{event.AttrPath, &to.GIDIndex, &from.GIDIndex},
		{event.AttrPath, &to.ServiceLevel, &from.ServiceLevel},
		{event.AttrPath, &to.TrafficClass, &from.TrafficClass},
		{event.AttrMTU, &to.MTU, &from.MTU},
		{event.AttrTimeout, &to.Timeout, &from.Timeout},
		{event.AttrRetryCount, &to.RetryCount, &from.RetryCount},
		{event.AttrRNRRetry, &to.RNRRetry, &from.RNRRetry},
		{event.AttrMinRNRTimer, &to.MinRNRTimer, &from.MinRNRTimer},
		{event.AttrSendPSN, &to.SendPSN, &from.SendPSN},
		{event.AttrRecvPSN, &to.RecvPSN, &from.RecvPSN},
		{event.AttrDestQPN, &to.DestQPN, &from.DestQPN},
	} {
		if mask&field.bit != 0 {
			*field.to = *field.from
		}
	}
	to.Device, to.QPN = from.Device, from.QPN
	to.Mask |= mask
}

// DeviceName names a device by its netlink index.
func (s *Summary) DeviceName(index int64) string {
	if device := s.Meta.Host.Device(index); device != nil {
		return device.Name
	}
	return fmt.Sprintf("device %d", index)
}

// DriverOf gives what is known of a device's driver.
func (s *Summary) DriverOf(index int64) *driver.Driver { return driver.Named(s.DriverName(index)) }

// DriverName names a device's driver, or is empty if the device is not among the host's facts.
func (s *Summary) DriverName(index int64) string {
	if device := s.Meta.Host.Device(index); device != nil {
		return device.Driver
	}
	return ""
}
