package rules

import (
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
)

// SendQueueFull is a send queue that stayed full, although the adapter had nothing left to do.
const SendQueueFull Cause = "send-queue-full"

var sendQueueFull = Rule{
	Cause: SendQueueFull, Title: "the send queue stayed full", Class: Fault,
	Needs: []model.Signal{model.SendQueues, model.CQEntries},
	Judge: func(s *evidence.Stall) []Claim {
		if s.Full == nil {
			return nil
		}
		full := StayedFull{fact.QueueOf(merge.End{Host: s.Host, QP: s.QP}), s.Full.Sends.Is.Capacity, s.Full.Dependent == nil, s.Cost}
		c := Claim{Share: s.Cost, Culprit: s.Host, Direct: true, Facts: Facts{full}}
		if !full.NoneSignalled {
			c.blameProgram(s, s.Full.Dependent)
			c.Direct = false
			c.add(nothingToPost)
		}
		return []Claim{c}
	},
}

var nothingToPost = notExcluded("nothing-to-post", "that the program had nothing more to send, since a post that fails leaves no trace")

// StayedFull is a send queue in which every post would have failed.
type StayedFull struct {
	QP       Queue `json:"qp"`
	Capacity int64 `json:"capacity"`
	// NoneSignalled is true if no request in it asks for a completion, and false if the completions were not collected.
	NoneSignalled bool          `json:"none_signalled"`
	Duration      time.Duration `json:"duration_ns"`
}

func (f StayedFull) Tell(t *fact.Text) {
	t.Say("The send queue of %s was full for %s, so every post would fail with ENOMEM.", t.End(f.QP), units.Duration(f.Duration))
	t.Show("%v takes %s, and a slot is freed only when the program collects a completion that covers it.", f.QP, units.Count(f.Capacity, "request"))
	if f.NoneSignalled {
		t.Say("None of its requests is signalled, so it can never drain.")
		t.Advice = "Set IBV_SEND_SIGNALED on at least one request in every half queue, and poll for its completion."
	} else {
		t.Say("Its completions lay in the CQ.")
		t.Advice = "Poll the send CQ before posting more, and whenever a post fails. Or raise max_send_wr."
	}
}
