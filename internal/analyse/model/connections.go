package model

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// maxConnectionSteps holds the longest honest timeline: sixteen tries that each arrive and are dropped.
const maxConnectionSteps = 128

// Connection is the setting up of one end of an rdma_cm connection.
type Connection struct {
	event.Connection
	Comm string
	// Local and Peer have no IP where it was not seen.
	Local, Peer Address
	// Exchange is the same at both ends, or 0 if no message was seen.
	Exchange int64
	// QP is nil until the connect or the accept, and if it was not traced.
	QP *QP
	// Created is when it was first seen.
	Created int64
	// Steps are in time order.
	Steps   []ConnectionStep
	Omitted Omission

	driver string
	marked int
}

// Address is an IP address and a port. Redaction may have put any text in place of the address.
type Address struct {
	IP   string
	Port int64
}

func (a Address) String() string {
	switch {
	case a.IP == "":
		return "an unknown address"
	case strings.Contains(a.IP, ":"):
		return "[" + a.IP + "]:" + strconv.FormatInt(a.Port, 10)
	}
	return a.IP + ":" + strconv.FormatInt(a.Port, 10)
}

// ConnectionStep is an event.CM with its time.
type ConnectionStep struct {
	event.CM
	Time int64
}

// First finds the earliest step that is one of those given.
func (c *Connection) First(steps ...event.CMStep) (ConnectionStep, bool) {
	for _, step := range c.Steps {
		if slices.Contains(steps, step.Step) {
			return step, true
		}
	}
	return ConnectionStep{}, false
}

// All lists every time that a step was taken.
func (c *Connection) All(wanted event.CMStep) []ConnectionStep {
	var found []ConnectionStep
	for _, step := range c.Steps {
		if step.Step == wanted {
			found = append(found, step)
		}
	}
	return found
}

// connectionPhase is a part of the set-up that has its own histogram. It runs from the latest from.
type connectionPhase struct {
	name     string
	from, to event.CMStep
}

var connectionPhases = []connectionPhase{
	{"cm-address", event.CMResolveAddress, event.CMAddressResolved},
	{"cm-route", event.CMResolveRoute, event.CMRouteResolved},
	{"cm-connect", event.CMConnect, event.CMEstablished},
	{"cm-request-to-reply", event.CMConnect, event.CMReplyArrived},
	{"cm-reply-to-ready", event.CMReplyArrived, event.CMReadySent},
	{"cm-queued-to-accept", event.CMRequestQueued, event.CMAccept},
	{"cm-accept-to-established", event.CMAccept, event.CMEstablished},
}

// handshakeMarks numbers the messages as event.StreamHandshake does.
var handshakeMarks = map[event.CMStep]Mark{
	event.CMRequestSent: {Seq: 1}, event.CMRequestArrived: {Seq: 1, Arrived: true},
	event.CMReplySent: {Seq: 2}, event.CMReplyArrived: {Seq: 2, Arrived: true},
	event.CMReadySent: {Seq: 3}, event.CMReadyArrived: {Seq: 3, Arrived: true},
}

// connectionTracker is the Summarizer's state for rdma_cm. Its zero value is ready for use.
type connectionTracker struct {
	open map[int64]*Connection
	// owners holds, for each listener whose process was not known, an accept that gave it away.
	owners map[int64]event.CM
}

func (s *Summarizer) addConnectionEvent(e *trace.Event) {
	switch e.Kind {
	case event.KindConnection:
		s.addConnection(e.Time, event.As[event.Connection](e), e.Text)
	case event.KindCMAddress:
		address := event.As[event.CMAddress](e)
		if c := s.connections.open[address.Conn]; c != nil && address.Remote != 0 {
			c.Peer = Address{e.Text, address.Port}
		} else if c != nil {
			c.Local = Address{e.Text, address.Port}
		}
	case event.KindCM:
		step := ConnectionStep{*event.As[event.CM](e), e.Time}
		if c := s.connections.open[step.Conn]; c != nil {
			s.addConnectionStep(c, step)
		}
	}
}

func (s *Summarizer) addConnection(time int64, e *event.Connection, comm string) {
	if s.connections.open == nil {
		s.connections = connectionTracker{open: map[int64]*Connection{}, owners: map[int64]event.CM{}}
	}
	c := &Connection{Connection: *e, Comm: comm, Created: time}
	if c.Bystander == 0 {
		s.process(c.PID)
	}
	if c.Kernel != 0 {
		s.process(0).Comm = KernelComm
	}
	s.connections.open[c.Conn] = c
	s.summary.Connections = append(s.summary.Connections, c)
}

func (s *Summarizer) addConnectionStep(c *Connection, step ConnectionStep) {
	if len(c.Steps) == maxConnectionSteps {
		c.Omitted.add(c.Steps[maxConnectionSteps/2].Time, 1, false)
		c.Steps = slices.Delete(c.Steps, maxConnectionSteps/2, maxConnectionSteps/2+1)
	}
	c.Steps = append(c.Steps, step)
	if c.Exchange == 0 {
		c.Exchange = step.Exchange
	}
	switch step.Step {
	case event.CMConnect, event.CMAccept:
		c.QP, c.driver = s.qps[qpKey{step.Device, step.QPN}], s.summary.DriverName(step.Device)
		if c.PID == 0 && step.PID != 0 {
			s.connections.owners[c.Listener] = step.CM
		}
	case event.CMDisconnect, event.CMDisconnected:
		if c.QP == nil && c.Kernel != 0 {
			c.QP = s.qps[qpKey{step.Device, step.QPN}]
		}
	case event.CMClosed:
		delete(s.connections.open, c.Conn)
	}
	c.markHandshake()
}

// markHandshake gives the QP the first departure and arrival of each message. A server has no QP
// when the request arrives, so steps wait until there is one.
func (c *Connection) markHandshake() {
	for ; c.QP != nil && c.marked < len(c.Steps); c.marked++ {
		step := c.Steps[c.marked]
		mark, isMessage := handshakeMarks[step.Step]
		if first, _ := c.First(step.Step); isMessage && first == step {
			mark.Time, mark.Stream = step.Time, event.StreamHandshake
			c.QP.addMark(mark)
		}
	}
}

// describeConnections completes what only later events could tell, and gives the phases' histograms.
func (s *Summarizer) describeConnections() []*Latency {
	for _, c := range s.summary.Connections {
		if owner, known := s.connections.owners[c.Listener]; known && c.PID == 0 {
			c.PID, c.TID, c.Comm, c.Bystander = owner.PID, owner.TID, s.process(owner.PID).Comm, 0
		}
	}
	var all []*Latency
	for _, phase := range connectionPhases {
		byDriver := map[string]*Latency{}
		for _, c := range s.summary.Connections {
			duration, passed := phase.duration(c)
			if !passed || c.Bystander != 0 || !s.summary.Window.Touches(Span{c.Steps[0].Time, c.Steps[len(c.Steps)-1].Time}) {
				continue
			}
			if byDriver[c.driver] == nil {
				byDriver[c.driver] = NewLatency(phase.name, c.driver)
			}
			byDriver[c.driver].Record(duration)
		}
		for _, driver := range slices.Sorted(maps.Keys(byDriver)) {
			all = append(all, byDriver[driver])
		}
	}
	return all
}

func (p connectionPhase) duration(c *Connection) (ns int64, passed bool) {
	var from *ConnectionStep
	for i, step := range c.Steps {
		if step.Step == p.from {
			from = &c.Steps[i]
		} else if step.Step == p.to && from != nil {
			return step.Time - from.Time, true
		}
	}
	return 0, false
}

// forgetConnections drops those that were closed before time. One that is open loses only its set-up, since a disconnect may follow.
func (s *Summarizer) forgetConnections(time int64) {
	s.summary.Connections = slices.DeleteFunc(s.summary.Connections, func(c *Connection) bool {
		end, ended := c.First(event.CMClosed)
		if ended && end.Time < time {
			delete(s.connections.open, c.Conn)
			return true
		}
		if established, found := c.First(event.CMEstablished); found && established.Time < time {
			c.Steps = slices.DeleteFunc(c.Steps, func(step ConnectionStep) bool { return step.Step < event.CMClosed })
			c.marked = len(c.Steps)
		}
		return false
	})
}
