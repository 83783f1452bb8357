package perfetto

import (
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/present/fields"
	"github.com/rdmatrace/rdmatrace/trace"
)

// minContext is the fewest events worth showing on one side of an edge.
const minContext = 50

// selection picks what is drawn of a job with too many events. Of what states leave of the limit, half goes
// to routine events on both sides of each edge, and half to rare events wherever they are.
type selection struct {
	draw           func(*merge.Host, *trace.Event)
	offered, drawn int64
	everything     bool

	// edges are the starts and ends of findings, and of the job, that lie ahead.
	edges []int64
	// recent is a ring of the routine events not drawn, and held counts those put there since the last edge.
	recent []hostEvent
	held   int
	// owed is the routine events still to draw after the last edge, and rareLeft the rare ones in all.
	owed, rareLeft int64
}

type hostEvent struct {
	host  *merge.Host
	event trace.Event
}

func newSelection(report *diagnose.Report, limit int64, states stateCounts, draw func(*merge.Host, *trace.Event)) *selection {
	total := -states.omitted
	for _, host := range report.Job.Hosts {
		total += host.Events
	}
	s := &selection{draw: draw, everything: limit == 0 || total <= limit}
	if s.everything {
		return s
	}
	limit = max(limit-states.drawn, 0)
	s.rareLeft = limit / 2
	span := report.Job.Span()
	s.edges = []int64{span.Start, span.End}
	for _, finding := range report.ByImportance() {
		if int64(len(s.edges)+2)*2*minContext > limit/2 {
			break
		}
		s.edges = append(s.edges, finding.Start, finding.End())
	}
	slices.Sort(s.edges)
	s.recent = make([]hostEvent, min(limit, DefaultLimit*2)/2/int64(2*len(s.edges)))
	return s
}

func (s *selection) offer(host *merge.Host, e *trace.Event) {
	s.offered++
	for len(s.edges) > 0 && e.Time >= s.edges[0] {
		s.edges = s.edges[1:]
		for i := max(s.held-len(s.recent), 0); i < s.held; i++ {
			earlier := &s.recent[i%len(s.recent)]
			s.take(earlier.host, &earlier.event)
		}
		s.held, s.owed = 0, int64(len(s.recent))
	}
	switch {
	case s.everything:
		s.take(host, e)
	case s.rareLeft > 0 && !fields.Routine(host, e):
		s.rareLeft--
		s.take(host, e)
	case s.owed > 0:
		s.owed--
		s.take(host, e)
	case len(s.recent) > 0:
		s.recent[s.held%len(s.recent)] = hostEvent{host, *e}
		s.held++
	}
}

func (s *selection) take(host *merge.Host, e *trace.Event) {
	s.drawn++
	s.draw(host, e)
}
