package timeline

import (
	"cmp"
	"fmt"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/present/fields"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

var transportWords = map[event.Step]string{
	event.StepRNRReceived:    "gets an RNR NAK",
	event.StepResent:         "resends",
	event.StepTimedOut:       "has no ACK, and resends",
	event.StepSeqNAKReceived: "gets a sequence NAK",
	event.StepRecovered:      "gets its ACK",
	event.StepRNRSent:        "has no receive posted, and sends an RNR NAK",
	event.StepSeqNAKSent:     "misses a packet, and sends a sequence NAK",
	event.StepDuplicate:      "gets a request for the second time",
	event.StepSent:           "sends after a pause",
}

func (n *narrator) tellTransport(e *event.Transport) {
	words := cmp.Or(transportWords[e.Step], e.Step.String())
	if e.PSN >= 0 {
		words += fmt.Sprintf(" (PSN %d)", e.PSN)
	}
	if e.Backoff > 0 {
		words += ": wait " + units.Timer(time.Duration(e.Backoff))
	}
	if e.Count > 1 {
		words += fmt.Sprintf(", %d times", e.Count)
	}
	n.say(0, n.qp(e.Device, e.QPN), "%s", words)
}

func (n *narrator) tellCompletion(e *event.Completion) {
	if e.Status != event.StatusSuccess {
		n.say(0, cq(e.CQ), "QP %d fails: %v", e.QPN, e.Status)
		return
	}
	n.say(0, cq(e.CQ), "QP %d completes: %v", e.QPN, e.Opcode)
}

func (n *narrator) tellErrorEntry(e *event.ErrorEntry) {
	when := ", within the last " + took(e.Window)
	if e.Existing != 0 {
		when = ", perhaps before the recording"
	} else if e.Window == 0 {
		when = ""
	}
	n.say(0, cq(e.CQ), "QP %d's %s%s", e.QPN, fields.ErrorInWords(e), when)
}

func (n *narrator) tellMark(e *event.Mark) {
	what := fmt.Sprintf("%v %d", e.Stream, e.Seq)
	if e.Stream == event.StreamWorkload {
		what = fmt.Sprintf("message %d", e.Seq)
	}
	if e.Arrived != 0 {
		n.say(0, n.qp(e.Device, e.QPN), "%s has arrived", what)
		return
	}
	n.say(0, n.qp(e.Device, e.QPN), "%s leaves", what)
}

// tellCounter gives the window of the step, which is all that is known of its time.
func (n *narrator) tellCounter(e *event.Counter, name string) {
	owner := fmt.Sprintf("%s port %d", n.host.DeviceName(e.Device), e.Port)
	if e.QPN != 0 {
		owner = n.qp(e.Device, e.QPN)
	}
	n.say(0, owner, "counter %s %+d, within the last %s", clip(name), e.Delta, took(e.PreviousAge))
	n.lines[len(n.lines)-1].window = max(e.PreviousAge, 0)
}
