package perfetto

import (
	"fmt"
	"math"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/present/scope"
	"github.com/rdmatrace/rdmatrace/internal/present/tracks"
)

const (
	// eventsPerTrack sets the most tracks from the most events. The viewer slows down at a few thousand.
	eventsPerTrack = 100
	// leastTracks is enough for both ends of a finding.
	leastTracks = 16
	// mostFocused is how many findings are sure of their tracks.
	mostFocused = 200
)

// stateCounts says what became of the states of queues and threads.
type stateCounts struct {
	drawn, omitted int64
	omittedTracks  int
}

// drawTracks draws states as slices. A counter would hold its last value while the queue moved, or could not be read.
func drawTracks(report *diagnose.Report, painters map[*merge.Host]*painter, limit int64) stateCounts {
	request := tracks.Request{Others: true, Tracks: math.MaxInt, States: math.MaxInt}
	if limit > 0 {
		findings := report.ByImportance()
		request.Findings = findings[:min(len(findings), mostFocused)]
		request.Tracks, request.States = int(max(limit/eventsPerTrack, leastTracks)), int(limit/4)
	}
	for _, f := range request.Findings {
		request.Scopes = append(request.Scopes, scope.Of(report.Job, f))
	}
	choice := tracks.Choose(report.Job, request)
	counts := stateCounts{omitted: int64(choice.OmittedStates), omittedTracks: choice.OmittedTracks}
	for _, t := range choice.Tracks {
		p := painters[t.Host]
		row := p.group.track(nameOf(t))
		for _, s := range t.Stretches {
			if p.slice(row, s.Start, s.End, describeState(s)); s.Look != tracks.Omitted {
				counts.drawn++
			}
		}
	}
	return counts
}

// nameOf begins as the name of its object's other tracks does, since the viewer sorts by name.
func nameOf(t *tracks.Track) string {
	switch t.Sort {
	case scope.Thread:
		return fmt.Sprintf("Thread %d %s: %s", t.ID, t.Comm, t.Of)
	case scope.QP:
		return fmt.Sprintf("QP %d on %s: %s", t.ID, t.Host.DeviceName(t.Device), t.Of)
	}
	return t.Owner() + ": " + t.Of
}

func describeState(s tracks.Stretch) message {
	m := named(s.Words[:min(len(s.Words), maxText)]).annotateInt("start_within_ns", int64(s.Within))
	if s.Look == tracks.Depth {
		m = m.annotateInt("depth", s.Depth)
	}
	if s.Capacity > 0 {
		m = m.annotateInt("capacity", s.Capacity)
	}
	stack := s.Stack()
	return m.annotateString("stack", stack[:min(len(stack), maxText)])
}
