package rules

import (
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
)

// Deadlock is processes that wait for each other in a cycle, with nothing in flight.
const Deadlock Cause = "deadlock"

var deadlock = Rule{
	Cause: Deadlock, Title: "processes wait for each other", Class: Fault,
	Needs: []model.Signal{model.Activities, model.Sleeps, model.SendQueues, model.ReceiveQueues, model.CQEntries},
	Judge: judgeDeadlock,
}

var (
	nothingMoves    = observed("nothing-moves", "Every QP leads to another of these processes. None has a send pending, or a message to collect.")
	loopWatchesMore = notExcluded("loop-watches-more", "that a loop also watches a clock, a socket or shared memory, and is only idle")
	unsignalledLeft = notExcluded("unsignalled-left", "an unsignalled send that is still on its way")
)

func judgeDeadlock(s *evidence.Stall) []Claim {
	knot := s.Knot
	if knot == nil {
		return nil
	}
	cycle := Cycle{Size: knot.Size, Ordered: knot.Ordered}
	for _, p := range knot.Members {
		cycle.Members = append(cycle.Members, fact.ProcessOf(p))
	}
	c := Claim{Share: s.Cost, Direct: knot.Blocked && !knot.Unsignalled, Facts: Facts{cycle, nothingMoves}}
	if !knot.Blocked {
		c.add(loopWatchesMore)
	}
	if knot.Unsignalled {
		c.add(unsignalledLeft)
	}
	return []Claim{c}
}

// Cycle is the processes of a deadlock.
type Cycle struct {
	// Members are the first of Size. If Ordered, each waits for the next, and the last for the first.
	// If not, each may be waiting for any of its peers among them.
	Members []fact.Process `json:"members"`
	Size    int            `json:"size"`
	Ordered bool           `json:"ordered"`
}

func (f Cycle) Tell(t *fact.Text) {
	var names []string
	for _, p := range f.Members {
		names = append(names, t.Process(p))
	}
	if f.Size > len(f.Members) {
		names = append(names, "...")
	}
	t.Say("%s waits in %s, in a cycle of %d processes that nothing else will wake.", t.Waiter(), t.Stall.Call, f.Size)
	if f.Ordered {
		t.Show("Each waits for the next: %s -> %s.", strings.Join(names, " -> "), names[0])
	} else {
		t.Show("The cycle runs through some or all of %s. Their queues do not show which peer each one needs.", strings.Join(names, ", "))
	}
	t.Advice = "Compare their stacks. Look for receives that come before the matching sends, for a rank that skipped a collective, " +
		"or for credits that can only be returned by spending one."
}
