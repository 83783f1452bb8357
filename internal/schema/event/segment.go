package event

import (
	"slices"

	"github.com/rdmatrace/rdmatrace/trace"
)

// The kinds that only a watch writes.
const (
	KindRestated trace.Kind = 37
	KindDetail   trace.Kind = 38
)

// Segment ties a file to the watch that wrote it.
type Segment struct {
	// Run is random, and is shared by the segments that one process wrote. They share a clock, and the numbers of objects.
	Run string `json:"run"`
	// Index counts the run's segments from 0. A number is missing where a segment was removed, or could not be written.
	Index int64 `json:"index"`
	// Spells is true if the detailed probes were attached only from one Detail to the next.
	Spells bool `json:"spells"`
}

// Restated ends the start of a segment. The events before it are copies of earlier ones, with their first times,
// and say how things stood. A reader that has read the segment before this one to its end skips them.
type Restated struct{}

// Detail says that a watch has attached its detailed probes, or is about to detach them. They are off when a run begins.
type Detail struct {
	Attached int64 `json:"attached"`
}

func (Restated) Kind() trace.Kind { return KindRestated }
func (Detail) Kind() trace.Kind   { return KindDetail }

// Detailed reports whether a group of probes lies on the data path, the scheduler or interrupts.
// A watch attaches those only for a while.
func Detailed(group string) bool {
	switch group {
	case SeesWaits, SeesScheduler, SeesInterrupts, SeesRxe, SeesMlx5, SeesHfi1, SeesRdmavt:
		return true
	}
	return false
}

// HasSpells reports whether some probes came and went.
func (m *Meta) HasSpells() bool { return m.Segment != nil && m.Segment.Spells }

// InSpells reports whether a group of probes is among those.
func (m *Meta) InSpells(group string) bool { return m.HasSpells() && Detailed(group) }

// SteadyProbes leaves out the probes that come in spells.
func (m *Meta) SteadyProbes() []Probe {
	if !m.HasSpells() {
		return m.Probes
	}
	return slices.DeleteFunc(slices.Clone(m.Probes), func(p Probe) bool { return Detailed(p.Group) })
}
