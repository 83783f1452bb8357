package rules

import (
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file has the facts about a send queue that stood still with work to do.

// NoProgress is a stop of a QP's sends, as readings of its memory showed it.
type NoProgress struct {
	Sender   Queue         `json:"sender"`
	Duration time.Duration `json:"duration_ns"`
	// ShownBy is pending (a signalled request had no entry), stuck (the driver's PSNs stood too) or stuck-by-firmware.
	ShownBy string `json:"shown_by"`

	stuck *evidence.Stuck
}

func noProgress(stuck *evidence.Stuck) NoProgress {
	return NoProgress{fact.QueueOf(stuck.Sender), stuck.Duration(), stuck.Sends.Is.Work.String(), stuck}
}

func (f NoProgress) Tell(t *fact.Text) {
	host, sends := f.stuck.Sender.Host, f.stuck.Sends
	packets := map[event.Unsettled]string{
		event.WorkStuck:           " Its packet numbers stood still too.",
		event.WorkStuckByFirmware: " By its context in firmware, no packet was acknowledged.",
	}
	t.Show("The send queue of %v stood still with work outstanding for %s, to within %s.%s",
		f.Sender, units.Duration(f.Duration), units.Duration(time.Duration(host.Meta.QueuePeriod)), packets[sends.Is.Work])
	if sends.Before == 0 && f.stuck.Sender.QP.Existing != 0 {
		t.Show("It had stopped before the recording began, so the stall is longer than shown.")
	} else {
		t.At(host, f.stuck.Start, f.Sender.Device, "QP %d stops, at its %v", f.Sender.QPN, sends.Is.Oldest)
	}
	if sends.After != 0 && t.Stall.Failure == nil {
		t.At(host, f.stuck.End, f.Sender.Device, "QP %d moves again", f.Sender.QPN)
	}
}

// NoReceives is a receive queue that was read, and found empty, as its sender stopped.
type NoReceives struct {
	Receiver Queue         `json:"receiver"`
	Duration time.Duration `json:"duration_ns"`
}

func (f NoReceives) Tell(t *fact.Text) {
	t.Show("The receive queue of %s was empty as that began, and stayed so for %s or more.", t.End(f.Receiver), units.Duration(f.Duration))
}

// describeStuck states a stop that no retry explains. It may be the stall's own, or that of the peer which a thread waited for.
func (c *Claim) describeStuck(s *evidence.Stall, stuck *evidence.Stuck) {
	sender, sends := stuck.Sender, &stuck.Sends.Is
	if sender.Host == s.Host && sender.QP.PID == s.PID {
		c.QP = sender.QP
	}
	c.add(Unfinished{fact.QueueOf(sender), fact.PeerOf(s.Job.Job, sender.QP), sends.Oldest.String()}, noProgress(stuck))
	if c.explainSilence(s.Job, sender, stuck.Span) {
		return
	}
	if evidence.SawNoRetries(sender, stuck.Span) {
		c.add(noRetryInStop)
	} else {
		c.add(partialRetry)
	}
	if timeout := sender.QP.ACKTimeout(); sender.QP.Retries() && sender.QP.Has(event.AttrTimeout) && stuck.Sends.After == 0 {
		if timeout == 0 {
			c.add(neverResent)
		} else if timeout > stuck.Duration() {
			c.add(timeoutNotDue)
		}
	}
	if sends.Work == event.WorkPending && (sends.Bytes == event.Unknown || sends.Bytes >= longMessage) {
		c.add(transferUnseen)
	}
	if c.add(besideIt(s.Job, sender, stuck.Span, 0)...); sawNoPauses(s.Job, sender, stuck.Span) {
		c.add(heldBeyondPort)
	} else {
		c.add(heldBelowVerbs)
	}
}

var (
	noRetryInStop  = observed("no-retry-in-stop", "No RNR NAK and no resend was seen meanwhile.")
	transferUnseen = notExcluded("transfer-unseen", "a long transfer that was making progress, since the QP's packet numbers could not be read")
	heldBelowVerbs = notExcluded("held-below-verbs", "pauses on the link, a page fault of an on-demand region, or a delay inside either adapter")
	heldBeyondPort = notExcluded("held-beyond-port", "a queue in a switch, a page fault of an on-demand region, or a delay inside either adapter")
)

// Unfinished is work that had been posted and did not finish, for no reason that was seen.
type Unfinished struct {
	Sender   Queue     `json:"sender"`
	Receiver fact.Peer `json:"receiver"`
	Request  string    `json:"request"`
}

func (f Unfinished) Tell(t *fact.Text) {
	t.Undetermined()
	t.Say("The %s that %s had posted on %v to %s made no progress.", f.Request, t.Owner(f.Sender), f.Sender, t.Peer(f.Receiver))
	t.Advice = "The delay is below verbs. Look at the pause and discard counters of the switches and of any port that was not traced, and give 'rdmatrace bundle' to your vendor."
}

// InTransfer is a wait for a long request, whose packets were being acknowledged.
type InTransfer struct {
	Sender  Queue  `json:"sender"`
	Request string `json:"request"`
	// Bytes is -1 if it is not known.
	Bytes int64 `json:"bytes"`
}

func inTransfer(sender merge.End, sends *model.State[event.SendQueue]) InTransfer {
	return InTransfer{fact.QueueOf(sender), sends.Is.Oldest.String(), sends.Is.Bytes}
}

func (f InTransfer) Tell(t *fact.Text) {
	t.Say("%s waited in %s while a long %s of %s was making progress.", t.Waiter(), t.Stall.Call, f.Request, t.End(f.Sender))
	t.Show("The request stayed at the head of its queue, and its packet numbers rose from each reading to the next.")
	if f.Bytes > 0 {
		t.Show("It carried %s.", units.Bytes(f.Bytes))
	}
	t.Advice = "Compare the size with the link's rate. If that accounts for the wait, it is no fault: raise --stall above it."
}
