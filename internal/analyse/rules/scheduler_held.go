package rules

import (
	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file has the scheduler's claim on a thread that was in no verb, as a poller never is.

var offReasons = map[event.Doing]event.OffReason{
	event.Stopped: event.OffStopped, event.Throttled: event.OffThrottled, event.Displaced: event.OffCPUTaken,
}

var trafficFollowed = observed("traffic-followed", "Its QP's traffic stopped as the thread did, and did not move without it.")

func judgeHeld(s *evidence.Stall) []Claim {
	held := s.Held
	share, reason := s.Overlap(held.Likeliest()), offReasons[held.Is.Doing]
	holder := &Holder{Reason: reason.String(), Duration: share, CPU: held.Is.CPU, reason: reason}
	switch reason {
	case event.OffThrottled:
		holder.Cgroup = held.Is.Detail
	case event.OffCPUTaken:
		holder.TID, holder.Comm, holder.Policy = held.Is.HolderTID, held.Is.Detail, held.Is.HolderPolicy
	}
	kept := KeptOffCPU{Duration: share, Holder: holder}
	if reason == event.OffCPUTaken && holder.TID == 0 {
		kept.Holder = nil
	}
	c := Claim{Share: share, Culprit: s.Host, Facts: Facts{kept}}
	c.Direct = !s.Sight(model.Activities).Interrupted() && !s.Sight(model.CQEntries).Interrupted() && (held.Entries != nil || held.Dependent != nil)
	if held.Entries != nil {
		c.add(LayMeanwhile{held.Entries.Is.Unpolled})
	}
	if s.Laggard != nil {
		c.Direct = s.Laggard.Certain
		c.describeWaiters(s.Laggard)
	} else if held.Dependent != nil {
		c.dependOn(s, held.Dependent)
	} else if held.Entries == nil {
		c.add(trafficFollowed)
	}
	return []Claim{c}
}

// LayMeanwhile is the completions that lay in the CQ of a thread which could not run.
type LayMeanwhile struct {
	Completions int64 `json:"completions"`
}

func (f LayMeanwhile) Tell(t *fact.Text) {
	t.Show("Meanwhile, %s lay in its CQ.", units.Count(f.Completions, "completion"))
}
