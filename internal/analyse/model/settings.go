package model

import (
	"cmp"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
	"github.com/rdmatrace/rdmatrace/trace"
)

// mostAddressees is how many of its latest a UD QP keeps, and mostUnmapped how many regions a process does.
const (
	mostAddressees = 64
	mostUnmapped   = 8
)

// Datagram is an event.Datagram with its time.
type Datagram struct {
	event.Datagram
	Time int64
}

// Unmapped is an event.Unmapped with its time.
type Unmapped struct {
	event.Unmapped
	Time int64
}

func (s *Summarizer) addSetting(e *trace.Event) {
	switch e.Kind {
	case event.KindQPLimits:
		limits := event.As[event.QPLimits](e)
		if qp := s.qps[qpKey{limits.Device, limits.QPN}]; qp != nil {
			applyLimits(&qp.Limits, limits)
		}
	case event.KindDatagram:
		sent := *event.As[event.Datagram](e)
		if qp := s.qps[qpKey{sent.Device, sent.QPN}]; qp != nil {
			others := slices.DeleteFunc(qp.Datagrams, func(old Datagram) bool { return old.DestQPN == sent.DestQPN })
			qp.Datagrams = append(others[max(0, len(others)+1-mostAddressees):], Datagram{sent, e.Time})
		}
	case event.KindMemoryLimit:
		limit := *event.As[event.MemoryLimit](e)
		s.thread(limit.TID).limit = &limit
	case event.KindUnmapped:
		region := *event.As[event.Unmapped](e)
		if process := s.summary.Processes[region.PID]; process != nil {
			process.Unmapped = append(process.Unmapped[max(0, len(process.Unmapped)+1-mostUnmapped):], Unmapped{region, e.Time})
		}
	}
}

func applyLimits(to, from *event.QPLimits) {
	if from.Mask&event.AttrReadDepth != 0 {
		to.ReadDepth = from.ReadDepth
	}
	if from.Mask&event.AttrResponderDepth != 0 {
		to.ResponderDepth = from.ResponderDepth
	}
	if from.Mask&event.AttrQKey != 0 {
		to.QKey = from.QKey
	}
	to.Mask |= from.Mask
}

// PortFacts describes a QP's port at the start of the recording and at its end. Either is nil if it is not known.
func (s *Summary) PortFacts(qp *QP) (first, last *facts.Port) {
	find := func(host *facts.Host) *facts.Port {
		if device := host.Device(qp.Device); device != nil {
			return device.Port(cmp.Or(qp.Attr.Port, 1))
		}
		return nil
	}
	if s.Closing != nil {
		last = find(&facts.Host{Devices: s.Closing.Devices})
	}
	return find(&s.Meta.Host), last
}
