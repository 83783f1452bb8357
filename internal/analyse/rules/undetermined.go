package rules

import (
	"cmp"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Undetermined is a stall that the evidence does not explain.
const Undetermined Cause = "undetermined"

// undetermined claims what does not fit a peer that was simply late. The arbiter adds what was not seen.
var undetermined = Rule{
	Cause: Undetermined, Title: "cause undetermined", Class: Unknown,
	Remark: remarkOnUnmapped,
	Judge: func(s *evidence.Stall) []Claim {
		claim := Claim{Decisive: true}
		switch w := completionWait(s); {
		case s.Failure != nil && s.Failure.MayBeDisconnect:
			claim.add(witnessOf(s.Failure))
		case s.Stranded != "":
			claim.add(NoRoot{s.Stranded})
		case spinsBesideUnmapped(s):
			claim.add(StaleRegistration{s.UnmappedBy().Bytes, true})
		case s.Commands != nil:
			claim.describeUnanswered(s)
		case s.Poll != nil:
			claim.describeUnseenPoll(s)
		case s.Phase != nil:
			claim.add(unexplainedHandshake(s)...)
		case s.Wait != nil && s.Wait.Verb == event.VerbGetAsyncEvent:
			claim.QP = s.Wait.Drained()
			claim.add(awaitsDrain(s.Wait))
		case w != nil:
			claim.describeMisfit(w)
		case s.Stuck != nil && s.Wait == nil:
			claim.describeStuck(s, s.Stuck)
		case s.Neglect != nil && s.Neglect.MayBeAwaited:
			claim.add(AsleepBesideMessage{}, NewUnseen(model.Sleeps, s.Sight(model.Sleeps)))
		case s.Neglect != nil && s.Neglect.Dependent == nil:
			claim.add(uncollected(s), senderNotTraced)
		}
		if claim.Facts == nil {
			return nil
		}
		return []Claim{claim}
	},
}

// What at this end does not fit a late peer.
var (
	noQP           = fact.NewPhrase("no-qp", "No QP that completes into the thread's channel was seen.")
	linkRefuses    = fact.NewPhrase("link-refuses", "A packet of this end's own was not getting out.")
	partlyCounted  = fact.NewPhrase("partly-counted", "A retry counter stepped during the wait, but the QP's timers account for less than half of it.")
	receiverOrDrop = fact.NewPhrase("receiver-counter", "The port counted a message that found no receive, but it may have been for another QP.")
	lostCPU        = fact.NewPhrase("lost-cpu",
		"The thread did not sleep on its channel for long: it most likely lost its CPU in user space, where that is not recorded.")
	polledPast      = fact.NewPhrase("polled-past", "No completion came late in the wait: the polling thread most likely lost its CPU, which is not recorded.")
	earlyEvent      = fact.NewPhrase("early-event", "An event came early in the wait, and the thread neither returned nor was seen waiting for a CPU.")
	earlyCompletion = fact.NewPhrase("early-completion", "A completion was written early in the wait, and the thread did not return.")
	eventQueued     = fact.NewPhrase("event-queued", "The event was queued before the call began, and the thread was not seen waiting for a CPU. "+
		"A hypervisor or a long interrupt may have taken the time.")
	// SeveralCauses is the arbiter's to find, since no rule sees the others' claims.
	SeveralCauses = fact.NewPhrase("several-causes", "Several causes overlap, and none of them accounts for half of the wait.")
)

func (c *Claim) describeMisfit(w *evidence.Wait) {
	_, polled := w.LeftToPolling()
	_, taken := takenEvent(w)
	if _, transfer := w.Transfer(); polled || taken || transfer != nil {
		return
	}
	// A watch's looks at a thread show that it slept, and so that it was not waiting for a CPU.
	if sight := w.Stall.Sight(model.Scheduling); !sight.Whole() && w.Delivery == nil && !w.ByWorkload() && sight.Gap != model.GapDetailOff {
		c.add(NewUnseen(model.Scheduling, sight))
	} else if stuck := cmp.Or(w.Stall.Stuck, w.PeerStuck()); stuck != nil {
		c.describeStuck(w.Stall, stuck)
	} else if why, found := misfit(w); found {
		c.add(Misfit{why})
	} else if _, idle := w.OwnLateSend(); !idle && w.Completion != nil && w.Completion.Status == event.StatusSuccess && !w.Completion.Opcode.IsReceive() {
		c.add(SlowRequest{w.Completion.Opcode.String()})
	} else {
		c.describeInFlight(w)
	}
}

func misfit(w *evidence.Wait) (why fact.Phrase, found bool) {
	for _, retry := range slices.Concat(w.Stall.Retries(evidence.NotReady), w.Stall.Retries(evidence.Lost)) {
		if retry.Steps == nil || retry.Share <= w.Duration()/4 {
			continue
		}
		if mayBeADrop(w.Stall, retry) {
			return receiverOrDrop, true
		}
		return partlyCounted, true
	}
	switch {
	case !w.HasQPs():
		return noQP, true
	case w.Resender() != nil && w.Hangs():
		return linkRefuses, true
	case w.NeverSlept():
		return lostCPU, true
	case w.ByWorkload() && w.Completion == nil && !w.Counted():
		return polledPast, true
	case w.Delivery != nil && w.Delivery.Time < w.Middle():
		return earlyEvent, true
	case w.Completion != nil && w.Completion.Time < w.Middle():
		return earlyCompletion, true
	}
	// A sleeper's event was not queued already: the kernel skipped its probe, and may not have counted that.
	return eventQueued, w.EndedUnseen() && !w.SeenAsleep()
}

// Misfit is something at this end that no cause accounts for.
type Misfit struct {
	What fact.Phrase `json:"what"`
}

func (f Misfit) Tell(t *fact.Text) {
	t.Undetermined()
	t.Show("%s", f.What)
	adviseOnRecording(t)
}

// AsleepBesideMessage is a message that lay in a CQ while a thread slept on some channel, in no wait that was seen.
type AsleepBesideMessage struct{}

func (AsleepBesideMessage) Tell(t *fact.Text) {
	t.Say("%s kept going to sleep on a channel while a message lay in its CQ. If that was the CQ's own channel, this is a missed wake-up.", t.Waiter())
}

// SlowRequest is a request of this end's own that took the whole wait, with no retry.
type SlowRequest struct {
	Opcode string `json:"opcode"`
}

func (f SlowRequest) Tell(t *fact.Text) {
	t.Undetermined()
	t.Show("The wait was for this end's own %s, which took that long without any retry: "+
		"a large transfer, a queue ahead of it, or a slow responder.", f.Opcode)
	adviseOnRecording(t)
}

// adviseOnRecording asks only for what this recording lacked.
func adviseOnRecording(t *fact.Text) {
	switch _, traced := t.Stall.Job.Peer(t.Stall.QP); {
	case t.Stall.Sight(model.Calls).Gap == model.GapNeedsCalls:
		t.Advice = "Record both ends again with 'rdmatrace record --calls', and give both traces to 'rdmatrace report'."
	case !traced:
		t.Advice = "Record the other end at the same time, and give both traces to 'rdmatrace report'."
	default:
		t.Advice = "Both ends were recorded, so look at what each did with 'rdmatrace timeline --finding ID'. " +
			"'rdmatrace bundle' packs that for your vendor."
	}
}
