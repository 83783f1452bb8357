package model

import (
	"cmp"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// lastReadingSlack is how long before the end of a recording its last reading of a link may lie.
const lastReadingSlack = int64(time.Second)

// link is what a port's pause, discard, link and PCIe counters showed. Both lists are in order of their ends.
type link struct {
	steps    []*LinkStep
	readings []linkReading
}

// LinkStep is a rise of such a counter, at some time within its span.
type LinkStep struct {
	Span
	driver.LinkCounter
	Name  string
	Delta int64
}

type linkReading struct {
	time int64
	sees driver.LinkMeaning
}

func (s *Summary) linkAt(key portKey) *link {
	if s.links == nil {
		s.links = map[portKey]*link{}
	}
	if s.links[key] == nil {
		s.links[key] = &link{}
	}
	return s.links[key]
}

func (s *Summarizer) addLinkCounter(time int64, e *event.LinkCounter, name string) {
	if counter, known := driver.LinkCounters()[name]; known && e.Delta > 0 && e.PreviousAge >= 0 {
		l := s.summary.linkAt(portKey{e.Device, e.Port})
		l.steps = append(l.steps, &LinkStep{Span{time - e.PreviousAge, time}, counter, name, e.Delta})
	}
}

func (s *Summarizer) addLinkReading(time int64, e *event.LinkReading) {
	l := s.summary.linkAt(portKey{e.Device, e.Port})
	l.readings = append(l.readings, linkReading{time, driver.LinkMeaning(e.Sees)})
}

func (s *Summary) forgetLinks(time int64) {
	for _, l := range s.links {
		l.steps = slices.DeleteFunc(l.steps, func(step *LinkStep) bool { return step.End < time })
		l.readings = slices.DeleteFunc(l.readings, func(r linkReading) bool { return r.time < time })
	}
}

func (s *Summary) linkOf(qp *QP) *link {
	return cmp.Or(s.links[portKey{qp.Device, cmp.Or(qp.Attr.Port, 1)}], &link{})
}

// LinkSteps lists the steps of a QP's port that touch a span.
func (s *Summary) LinkSteps(qp *QP, span Span) []*LinkStep {
	return During(s.linkOf(qp).steps, span)
}

// PausedDuring reports whether any port counted pause time around a span.
func (s *Summary) PausedDuring(span Span) bool {
	for _, l := range s.links {
		if slices.ContainsFunc(During(l.steps, span), (*LinkStep).IsPauseTime) {
			return true
		}
	}
	return false
}

// IsPauseTime reports whether the step is of microseconds.
func (s *LinkStep) IsPauseTime() bool { return s.Meaning&(driver.PausedFor|driver.PausingFor) != 0 }

// LinkSees gives the meanings of which a QP's port would have shown any step in a span. They only rise, so one later reading
// vouches for all of it. vouched is the time of that reading.
func (s *Summary) LinkSees(qp *QP, span Span) (sees driver.LinkMeaning, vouched int64) {
	after := span.End
	if span.End >= s.End-lastReadingSlack && s.Closing != nil {
		after = max(span.Middle(), s.End-lastReadingSlack)
	}
	readings := s.linkOf(qp).readings
	next, _ := slices.BinarySearchFunc(readings, span.End, func(r linkReading, end int64) int { return cmp.Compare(r.time, end) })
	if next = min(next, len(readings)-1); next < 0 || readings[next].time < after {
		return 0, span.End
	}
	return readings[next].sees, readings[next].time
}

// linkSight is for a port that has counters. What a reading finds is recorded as it ends, so a loss until then may hide a step.
func (s *Summary) linkSight(subject Subject, from *origin, span Span) Sight {
	sees, vouched := s.LinkSees(subject.QP, span)
	sight := Sight{Level: Counted, Loss: s.lossDuring(subject, from, Span{span.Start, max(span.End, vouched)})}
	switch {
	case sight.Loss != nil:
		sight.Gap = GapEventsLost
	case !s.covers(Span{span.Start, min(span.End, s.End)}):
		sight.Gap = GapNotRecorded
	case sees&from.link == 0:
		sight.Gap = GapCountersUnread
	}
	return sight
}

func (s *Summary) linkCapability(qp *QP, meanings driver.LinkMeaning) Sight {
	port, _ := s.PortFacts(qp)
	if port == nil || s.Meta.LinkPeriod == 0 {
		return Sight{Gap: GapNoCounter}
	}
	for name := range port.Counters {
		if driver.LinkCounters()[name].Meaning&meanings != 0 {
			return Sight{Level: Counted}
		}
	}
	return Sight{Gap: GapNoCounter}
}

// ClassOf gives the priority of a QP's packets. It is nil if that is not known, or changed during the recording.
func (s *Summary) ClassOf(qp *QP) *facts.Class {
	classOn := func(port *facts.Port) *facts.Class {
		return port.ClassOf(qp.Attr.GIDIndex, qp.Attr.ServiceLevel, qp.Attr.TrafficClass)
	}
	first, last := s.PortFacts(qp)
	if first == nil || !qp.Has(event.AttrPath) {
		return nil
	}
	class := classOn(first)
	if class != nil && last != nil && last.FlowControl != nil {
		if later := classOn(last); later == nil || later.Priority != class.Priority {
			return nil
		}
	}
	return class
}
