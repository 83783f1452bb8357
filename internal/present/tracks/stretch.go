package tracks

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/present/text"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Look is how much is known of a stretch.
type Look string

// The looks.
const (
	// Depth is a queue that stands still, at a depth that was read.
	Depth  Look = "depth"
	Moving Look = "moving"
	// Unknown is a queue or a depth that could not be read, or a state whose end may have been lost.
	Unknown Look = "unknown"
	// Doing is a thread's activity.
	Doing Look = "doing"
	// Omitted stands for states that did not fit.
	Omitted Look = "omitted"

	unsampled Look = "unsampled"
)

// Stretch is one state. Its words may hold text from the traced program.
type Stretch struct {
	model.Span
	// Within is the most that its start can be off.
	Within time.Duration
	Look   Look
	Words  string
	// Depth is event.Unknown unless Look is Depth. Capacity is 0 or less if it is not known.
	Depth, Capacity int64
	// Pending is true if work waits in the queue: for the adapter, or for the program.
	Pending bool
	// Activity is nil for a queue.
	Activity *model.Activity
	// States counts what it stands for.
	States int
}

// Stack gives the innermost frames of a thread's stack, one to a line.
func (s Stretch) Stack() string {
	const mostFrames = 12
	var lines []string
	if a := s.Activity; a != nil {
		for _, frame := range a.Stack[:min(len(a.Stack), mostFrames)] {
			lines = append(lines, text.Safe(frame.String()))
		}
	}
	return strings.Join(lines, "\n")
}

func ofQueue(motion event.Motion, why event.Obstacle, depth, capacity int64, words func() string) Stretch {
	s := Stretch{Look: Unknown, Depth: event.Unknown, Capacity: capacity, States: 1}
	switch motion {
	case event.Moving:
		s.Look, s.Words = Moving, "moving"
	case event.Still, event.Transferring:
		if s.Words = words(); depth >= 0 {
			s.Look, s.Depth = Depth, depth
		}
	default:
		s.Words = "unreadable: " + cmp.Or(fact.ObstacleWords(why), "no reason was recorded")
	}
	return s
}

func ofSends(q *event.SendQueue) Stretch {
	s := ofQueue(q.Motion, q.Why, q.Outstanding, q.Capacity, func() string { return fact.SendsInWords(q) })
	s.Pending = model.HasWork(q) || q.Motion == event.Still && q.Full != 0
	return s
}

func ofReceives(q *event.ReceiveQueue) Stretch {
	return ofQueue(q.Motion, q.Why, q.Posted, q.Capacity, func() string { return fact.ReceivesInWords(q) })
}

func ofEntries(cq *model.CQ, q *model.Entries) Stretch {
	s := ofQueue(q.Motion, q.Why, q.Unpolled, cq.Size, func() string { return fact.EntriesInWords(cq, q) })
	s.Pending = model.HoldsEntries(q)
	return s
}

func ofActivity(a *model.Activity) Stretch {
	s := Stretch{Look: Doing, Words: a.Doing.String(), Depth: event.Unknown, Activity: a, States: 1}
	switch {
	case a.Doing == event.Unsampled:
		s.Look = unsampled
	case a.Doing == event.Polling && a.CQ != 0:
		s.Words += fmt.Sprintf(" CQ %d", a.CQ)
	case a.Doing == event.Spinning:
		s.Words += " on registered memory"
	case a.Doing == event.Asleep && a.Detail != "":
		s.Words += " in " + a.Detail
	case a.Doing == event.Throttled && a.Detail != "":
		s.Words += " by the quota of " + a.Detail
	case a.Doing == event.Displaced && a.HolderTID != 0:
		s.Words += fmt.Sprintf(": %s %d has CPU %d", cmp.Or(a.Detail, "task"), a.HolderTID, a.CPU)
	}
	if a.Naps != 0 && a.Doing == event.Polling {
		s.Words += ", with sleeps between"
	}
	return s
}
