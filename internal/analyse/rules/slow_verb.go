package rules

import (
	"fmt"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// SlowVerb is a control verb that took long in the kernel.
const SlowVerb Cause = "slow-verb"

var slowVerb = Rule{
	Cause: SlowVerb, Title: "slow control verb", Class: Fault,
	Needs: []model.Signal{model.ControlVerbs},
	Judge: func(s *evidence.Stall) []Claim {
		w := s.Wait
		if w == nil || w.ForCompletion() || w.Verb.ForEvent() || w.Verb == event.VerbDestroyID || w.Unacked != nil {
			return nil
		}
		took := VerbTook{Verb: s.Call, Errno: w.Errno}
		switch w.Verb {
		case event.VerbRegMR, event.VerbDeregMR:
			took.Bytes = w.Size
		case event.VerbModifyQP:
			took.QPN = w.Size
		}
		facts := Facts{took, ruledOut(Scheduler, fact.Phrase{}, model.Scheduling)}
		return []Claim{{Share: w.Duration() - w.KeptOffCPU(), Direct: true, Culprit: s.Host, Facts: facts}}
	},
}

// VerbTook is a control verb, with what is known of its arguments and its result.
type VerbTook struct {
	Verb  string `json:"verb"`
	Bytes int64  `json:"bytes,omitempty"`
	QPN   int64  `json:"qpn,omitempty"`
	Errno int64  `json:"errno,omitempty"`
}

// verbObject reads like " of 4 MiB" or " on QP 17", or is empty.
func verbObject(bytes, qpn int64) string {
	switch {
	case bytes > 0:
		return " of " + units.Bytes(bytes)
	case qpn > 0:
		return fmt.Sprintf(" on QP %d", qpn)
	}
	return ""
}

func (f VerbTook) Tell(t *fact.Text) {
	took, object := "took", verbObject(f.Bytes, f.QPN)
	if t.Stall.Ongoing {
		took = "has so far taken"
	}
	t.Say("%s%s %s %s in %s.", f.Verb, object, took, units.Duration(t.Stall.Duration()), t.Waiter())
	t.Show("The time was spent inside the kernel's handler for that verb.")
	if f.Errno != 0 {
		t.Show("It failed with %s.", event.ErrnoName(f.Errno))
	}
	const neighbour = " looks up the peer's MAC address, and that timed out. Check the GID index, " +
		"the route to the peer's address, and that ARP or neighbour discovery gets through."
	switch verb := t.Stall.Wait.Verb; {
	case verb == event.VerbRegMR || verb == event.VerbDeregMR:
		t.Advice = "Registration faults in and pins every page. Register once and reuse the region, back it with huge pages, " +
			"or use on-demand paging."
	case verb == event.VerbModifyQP && f.Errno == event.ETIMEDOUT:
		t.Advice = "On RoCE, the move to RTR" + neighbour
	case verb == event.VerbCreateAH && f.Errno == event.ETIMEDOUT:
		t.Advice = "On RoCE, creating an address handle" + neighbour
	default:
		t.Advice = "Keep control verbs off threads that must stay responsive, and reuse objects rather than create and destroy them."
	}
}
