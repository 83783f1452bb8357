package model

import (
	"math"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Window is the time that a user asked about, by the wall clock. An end that is zero is open.
type Window struct{ Since, Until time.Time }

// Open reports whether the window leaves nothing out.
func (w Window) Open() bool { return w.Since.IsZero() && w.Until.IsZero() }

// far is beyond any time in a trace, and safe to add to one.
const far = math.MaxInt64 / 4

// on gives the window on a recording's own clock.
func (w Window) on(meta *event.Meta) Span {
	local := func(t time.Time, open int64) int64 {
		if t.IsZero() {
			return open
		}
		return meta.Start + max(-far, min(far, int64(t.Sub(time.Unix(0, meta.WallStart)))))
	}
	return Span{local(w.Since, math.MinInt64), local(w.Until, math.MaxInt64)}
}

// Shown is the part of the recording that lies in its Window. It ends before it starts if there is none.
func (s *Summary) Shown() Span { return Span{max(s.Start, s.Window.Start), min(s.End, s.Window.End)} }

// MissesWindow reports whether there is none.
func (s *Summary) MissesWindow() bool { return !s.Window.Touches(Span{s.Start, s.End}) }

// WallTime is what the host's wall clock read at one of its times.
func (s *Summary) WallTime(at int64) time.Time {
	return time.Unix(0, at-s.Meta.Start+s.Meta.WallStart).UTC()
}

// Watched reports whether the recording is a stretch of a watch's segments.
func (s *Summary) Watched() bool { return s.Meta.Segment != nil }

// Resumes reports whether the recording goes on from segments that it lacks, and so knows of stalls that began in them.
func (s *Summary) Resumes() bool { return s.Watched() && s.Meta.Segment.Index > 0 }

// Known leaves out the start of a span that lies in such segments, or in what was shed.
func (s *Summary) Known(span Span) Span {
	if s.shedBefore != 0 {
		span.Start = max(span.Start, s.shedBefore)
	} else if s.Resumes() {
		span.Start = max(span.Start, s.Start)
	}
	return span
}

// Clip narrows a span to the recording. It keeps a start that lies in time of which only the outcome is known, as
// in a removed segment: what is seen of the rest cannot speak for that.
func (s *Summary) Clip(span Span) Span {
	if s.Resumes() {
		return Span{span.Start, min(span.End, s.End)}
	}
	return Span{max(span.Start, s.Start), min(span.End, s.End)}
}

// covers reports whether the summary has all that was recorded during a span.
func (s *Summary) covers(span Span) bool {
	return span.Start >= s.Start && span.End <= s.End && (s.shedBefore == 0 || span.Start >= s.shedBefore)
}
