package merge

import (
	"fmt"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
)

// This file tells of the window that a job was narrowed to.

func describeWindow(w model.Window) string {
	switch {
	case w.Until.IsZero():
		return "since " + units.Time(w.Since)
	case w.Since.IsZero():
		return "until " + units.Time(w.Until)
	}
	return "from " + units.Time(w.Since) + " to " + units.Time(w.Until)
}

// extent is when the recordings that missed a window were.
type extent struct{ first, last time.Time }

func (e *extent) add(s *model.Summary) {
	if start := s.WallTime(s.Start); e.first.IsZero() || start.Before(e.first) {
		e.first = start
	}
	if end := s.WallTime(s.End); end.After(e.last) {
		e.last = end
	}
}

func (e *extent) missed(w model.Window) error {
	nearest := "recording began at " + units.Time(e.first)
	if !e.last.IsZero() && e.last.Before(w.Since) {
		nearest += ", and the last that was seen before then is at " + units.Time(e.last)
	}
	return fmt.Errorf("nothing was recorded %s: %s; change --since or --until", describeWindow(w), nearest)
}
