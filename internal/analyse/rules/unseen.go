package rules

import (
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
)

// Unseen says that a stall has no cause because a signal was not seen.
type Unseen struct {
	Signal model.Signal `json:"signal"`
	Gap    model.Gap    `json:"gap"`

	loss *model.Loss
}

// NewUnseen describes the gap in a sight.
func NewUnseen(signal model.Signal, sight model.Sight) Unseen {
	return Unseen{signal, sight.Gap, sight.Loss}
}

const doctorAdvice = "Run 'rdmatrace doctor' on that host, fix what it reports, and record again."

func (f Unseen) Tell(t *fact.Text) {
	s, device := t.Stall, "the device"
	if s.QP != nil {
		device = s.QP.DeviceName
	}
	t.Undetermined()
	t.Advice = doctorAdvice
	switch f.Gap {
	case model.GapEventsLost:
		t.Show("%s from that time went missing (%v).", units.Count(f.loss.Count, "event"), f.loss.Reason)
		t.Advice = "Record again with less to lose: fewer processes, or a faster disk."
	case model.GapRecorderStopped:
		t.Show("The recorder itself did not run for most of the wait, so the thread's CQs were not looked at.")
		t.Advice = "Record again, and keep the recorder from being stopped or starved of CPU."
	case model.GapDataPathHidden, model.GapSomeQPsHidden:
		t.Show("%s.", strings.TrimSuffix(s.Host.Hiding(s.PID).Text, "."))
		t.Advice = "Make the program use plain verbs (for UCX, UCX_TLS=rc_verbs), and record again."
	case model.GapDetailOff:
		t.Show("The recording did not show %s, since %s.", f.Signal, gapWords[f.Gap])
		t.Advice = "Look for a repeat that came while they were, or use 'rdmatrace record', which keeps them attached."
	case model.GapNoCounter:
		t.Show("Retries happen inside the adapter, and %s has no counter that is known to show them.", device)
		t.Advice = "Capture the traffic on the wire, or ask the vendor which counters show RNR NAKs and timeouts."
	case model.GapNewDevice:
		t.Show("The QP is on %s, which was not listed when the recording began.", device)
		t.Advice = "Record again, now that the device is there."
	case model.GapCountersUnread:
		t.Show("The counters of %s were not read throughout the wait.", device)
	case model.GapLateReading:
		t.Show("A counter of %s rose at about that time, but was read too late to say when.", device)
		t.Advice = "Record again with less load on the host and on the adapter's firmware."
	default:
		t.Show("The recording did not show %s, since %s.", f.Signal, gapWords[f.Gap])
	}
}

var gapWords = map[model.Gap]string{
	model.GapNoProbe:         "a probe was not attached",
	model.GapInAdapter:       "the adapter does that work unseen",
	model.GapNoCounter:       "no counter shows it",
	model.GapNeedsCalls:      "--calls was off",
	model.GapDataPathHidden:  "the data path is not visible",
	model.GapSomeQPsHidden:   "some of the process's QPs are not visible",
	model.GapThinned:         "routine events were left out",
	model.GapNewDevice:       "the device was not listed when the recording began",
	model.GapEventsLost:      "events were lost",
	model.GapRecorderStopped: "the recorder did not run throughout",
	model.GapLateReading:     "the counters were read late",
	model.GapCountersUnread:  "the counters were not read throughout",
	model.GapCallsDetached:   "--calls did not see every call",
	model.GapNotSampled:      "queues and threads were not sampled",
	model.GapQueueUnreadable: "the queue could not be read",
	model.GapDetailOff:       "the watch's detailed probes were not attached throughout",
	model.GapNotRecorded:     "the recording does not cover that time",
}

// NotRuledOut takes the place of a RuledOut whose signal was not whole.
type NotRuledOut struct {
	Cause  Cause        `json:"cause"`
	Signal model.Signal `json:"signal"`
	Gap    model.Gap    `json:"gap"`
}

func (f NotRuledOut) Tell(t *fact.Text) { t.LeaveOpen("%s, since %s", f.Cause, gapWords[f.Gap]) }
