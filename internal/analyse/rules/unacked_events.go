package rules

import (
	"fmt"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// UnackedEvents is a destroy call that waits for events which the program read and never acknowledged.
const UnackedEvents Cause = "unacked-events"

var unackedEvents = Rule{
	Cause: UnackedEvents, Title: "events never acknowledged", Class: Fault,
	Needs: []model.Signal{model.ControlVerbs},
	Judge: func(s *evidence.Stall) []Claim {
		if s.Wait == nil || s.Wait.Unacked == nil {
			return nil
		}
		seen := s.Wait.Unacked
		return []Claim{{Share: s.Cost, Direct: true, Culprit: s.Host, Facts: Facts{Unacknowledged{seen.Read, seen.Acked, seen.Async != 0, s.Wait.Verb == event.VerbDestroyID}}}}
	},
}

// Unacknowledged counts an object's events.
type Unacknowledged struct {
	// Read is -1 if the call began before the recording.
	Read  int64 `json:"read"`
	Acked int64 `json:"acked"`
	// Async is true of asynchronous events, and CM of rdma_cm's. Neither is true of completion events.
	Async bool `json:"async"`
	CM    bool `json:"cm,omitempty"`
}

func (f Unacknowledged) Tell(t *fact.Text) {
	kind, acknowledge, library := "completion event", "ibv_ack_cq_events", "libibverbs"
	if f.CM {
		kind, acknowledge, library = "connection event", "rdma_ack_cm_event", "librdmacm"
	}
	if f.Async {
		kind, acknowledge = "asynchronous event", "ibv_ack_async_event"
	}
	t.Say("%s waits in %s until every %s that it read has been acknowledged.", t.Waiter(), t.Stall.Call, kind)
	if f.Read < 0 {
		t.Show("The program had acknowledged %s. The call began before the recording, so how many it had read, "+
			"and of which kind, was not seen.", units.Count(f.Acked, kind))
	} else {
		t.Show("The kernel had handed over %s for that object, and the program had acknowledged %d.", units.Count(f.Read, kind), f.Acked)
	}
	t.Show("The kernel's part of the call was done, and the thread slept on that object's condition variable in %s.", library)
	t.Advice = fmt.Sprintf("Call %s exactly once for each event, on the object that the event named, before destroying that object.", acknowledge)
}
