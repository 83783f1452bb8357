package model

import (
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// Sight is how well a recording saw one signal, for one subject, over one span.
type Sight struct {
	// Level is what the recording could see while nothing interrupted it.
	Level Level
	// Gap is what kept it from seeing everything, or empty. Loss is set for GapEventsLost.
	Gap  Gap
	Loss *Loss
}

// Level is how much of a signal a recording can see.
type Level int

// The levels, from worst to best.
const (
	Unseen Level = iota
	// Counted is by counters that the whole port shares.
	Counted
	// Thinned is by probes whose routine events were left out.
	Thinned
	Exact
)

// Gap is a reason for not seeing a signal. Scripts depend on these names.
type Gap string

// The gaps that last for a whole recording, or a whole process.
const (
	GapNoProbe        Gap = "no-probe"
	GapInAdapter      Gap = "in-adapter"
	GapNoCounter      Gap = "no-counter"
	GapNeedsCalls     Gap = "needs-calls"
	GapDataPathHidden Gap = "data-path-hidden"
	GapSomeQPsHidden  Gap = "some-qps-hidden"
	GapThinned        Gap = "thinned"
	GapNewDevice      Gap = "new-device"
	GapNotSampled     Gap = "not-sampled"
)

// The gaps that touch only some spans.
const (
	GapEventsLost      Gap = "events-lost"
	GapRecorderStopped Gap = "recorder-stopped"
	GapLateReading     Gap = "late-reading"
	GapCountersUnread  Gap = "counters-unread"
	GapCallsDetached   Gap = "calls-detached"
	GapNotRecorded     Gap = "not-recorded"
	GapQueueUnreadable Gap = "queue-unreadable"
	GapDetailOff       Gap = "detail-off"
)

// Whole reports whether silence is evidence: had the signal come, the recording would show it.
func (s Sight) Whole() bool { return s.Gap == "" }

// Interrupted reports whether what was seen may mislead, since some of it is missing.
func (s Sight) Interrupted() bool {
	return s.Gap == GapEventsLost || s.Gap == GapRecorderStopped
}

// Sight is the one judge of what a recording saw. Confidence, "ruled out", coverage and doctor all ask it.
// A subject with no QP has no signal that is PerDevice, and so misses none.
func (s *Summary) Sight(subject Subject, signal Signal, span Span) Sight {
	sight := s.capability(subject, signal, span)
	if sight.Level == Unseen {
		return sight
	}
	from, reach := origins[signal], span
	if from.link != 0 && subject.QP != nil {
		return s.linkSight(subject, from, span)
	}
	bySamples := s.bySamples(subject, from, span)
	if bySamples && from.sampled && len(s.Losses) > 0 {
		// A state rests on its own event, and on the next, which dates its end a reading or two earlier.
		reach = Span{s.basisOf(subject, from.part, span).since, span.End + readingSlack*s.Meta.QueuePeriod}
	}
	if sight.Loss = s.lossDuring(subject, from, reach); sight.Loss != nil {
		sight.Gap = GapEventsLost
		return sight
	}
	switch {
	case !s.covers(span):
		sight.Gap = GapNotRecorded
	case from.sampled && s.absentForHalfOf(span):
		sight.Gap = GapRecorderStopped
	case s.Meta.InSpells(from.probes) && !s.InSpell(span):
		sight.Level, sight.Gap = Thinned, GapDetailOff
	case signal == Calls && !s.sawCalls(subject.PID, span):
		sight.Gap = GapCallsDetached
	case from.counters != nil && subject.QP != nil && !s.ProbesTransport(subject.QP.Device) && !bySamples:
		sight.Gap = s.counterGap(subject.QP, from.counters, span)
	}
	return sight
}

// absentForHalfOf looks for an absence that could hide a cause, since none may explain less than half a stall.
// Absences do not add up: the recorder takes a look between any two.
func (s *Summary) absentForHalfOf(span Span) bool {
	return span.Duration() > 0 &&
		slices.ContainsFunc(During(s.Absences, span), func(absence Span) bool { return 2*span.Overlap(absence) >= span.Duration() })
}

func (s *Summary) capability(subject Subject, signal Signal, span Span) Sight {
	from, hiding := origins[signal], s.Hiding(subject.PID)
	switch {
	case from.needsCalls && !s.Meta.Calls && !s.Noted(event.TopicCallsSeen):
		return Sight{Gap: GapNeedsCalls}
	case from.probes != "" && !event.Sees(s.Meta.Probes, from.probes):
		return Sight{Gap: GapNoProbe}
	case signal == CMMessages && subject.QP != nil && s.connectsOverTCP(subject.QP.Device):
		return Sight{Gap: GapInAdapter}
	case from.dataPath && hiding != nil && hiding.Topic == event.TopicDataPathHidden:
		return Sight{Gap: GapDataPathHidden}
	// A thread may be waiting for any QP of its process.
	case from.dataPath && hiding != nil && subject.Kind == OfThread:
		return Sight{Gap: GapSomeQPsHidden}
	case from.link != 0 && subject.QP != nil:
		return s.linkCapability(subject.QP, from.link)
	case from.part != 0 && from.driverProbes == nil:
		return s.sampledSight(subject, from, span)
	case from.driverProbes == nil || subject.QP == nil:
		return Sight{Level: Exact}
	case s.Meta.Host.Device(subject.QP.Device) == nil:
		return Sight{Gap: GapNewDevice}
	}
	qp := subject.QP
	group := from.driverProbes(s.DriverOf(qp.Device))
	switch probed := s.believes(group); {
	case probed && signal == Completions && s.KeptStallsOnly():
		return Sight{Level: Thinned, Gap: GapThinned}
	case probed, s.bySamples(subject, from, span):
		return Sight{Level: Exact}
	case from.counters == nil && s.Meta.InSpells(group) && s.decodes(group):
		return s.sightInSpells(signal, span)
	case from.counters == nil && group != "":
		return Sight{Gap: GapNoProbe}
	case from.counters == nil:
		return Sight{Gap: GapInAdapter}
	case !s.HasCounter(qp.Device, from.counters...):
		return Sight{Gap: GapNoCounter}
	case qp.CountedDuring(span):
		return Sight{Level: Exact}
	}
	return Sight{Level: Counted}
}

// KnowsEveryQP reports whether a QP that the recording lacks was not there, in any process of its host.
func (s *Summary) KnowsEveryQP() bool {
	return s.Meta.AllProcesses && s.believes(event.SeesObjects) && s.LostEvents == 0 && len(s.notes.hiding) == 0
}

func (s *Summary) connectsOverTCP(index int64) bool {
	device := s.Meta.Host.Device(index)
	return device != nil && s.DriverOf(index).ConnectsOverTCP(device)
}

// believes reports whether a group of driver probes can be relied on throughout. A watch's cannot, so its
// retries and failures are judged by counters and readings, and what the probes saw in a spell is added to that.
func (s *Summary) believes(group string) bool { return s.decodes(group) && !s.Meta.InSpells(group) }

// decodes reports whether a group of driver probes attached, and decoded what the kernel really holds.
func (s *Summary) decodes(group string) bool {
	return group != "" && event.Sees(s.Meta.Probes, group) && !s.Noted(event.TopicLayoutMismatch)
}

// ProbesTransport reports whether a device's completions and retries come from probes, and not from counters.
func (s *Summary) ProbesTransport(device int64) bool {
	return s.believes(s.DriverOf(device).TransportProbes)
}

// HasCounter reports whether a device has a counter with one of these meanings. Firmware may leave some out.
func (s *Summary) HasCounter(index int64, meanings ...driver.Meaning) bool {
	device := s.Meta.Host.Device(index)
	return device != nil && slices.ContainsFunc(device.Ports, func(port facts.Port) bool {
		return slices.ContainsFunc(meanings, func(m driver.Meaning) bool { return s.DriverOf(index).Counts(port.Counters, m) })
	})
}

func (s *Summary) sawCalls(pid int64, span Span) bool {
	var seen, unseen *Note
	for _, notes := range [][]*Note{s.notes.calls[0], s.notes.calls[pid]} {
		for _, note := range notes {
			switch {
			case note.Topic == event.TopicCallsSeen && note.Time <= span.Start && (seen == nil || note.Time > seen.Time):
				seen = note
			case note.Topic == event.TopicCallsUnseen && note.Time <= span.End && (unseen == nil || note.Time > unseen.Time):
				unseen = note
			}
		}
	}
	return seen != nil && (unseen == nil || unseen.Time <= seen.Time)
}

// Foresee stands for a recording that has not been made. Only the Level of its Sight is of use.
func Foresee(meta event.Meta) *Summary { return &Summary{Meta: meta} }
