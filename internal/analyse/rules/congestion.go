package rules

import (
	"fmt"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// Congestion is work that was held up while its priority was paused.
const Congestion Cause = "congestion"

var congestion = Rule{
	Cause: Congestion, Title: "its priority was paused", Class: Fault, OnTheWire: true,
	Needs: []model.Signal{model.PauseTime, model.SendQueues},
	Judge: judgePauses, Remark: remarkOnPauses,
}

// judgePauses takes only work that was read to be outstanding: an idle thread on a paused port has lost nothing.
// The counters are the whole port's, so no claim is Direct.
func judgePauses(s *evidence.Stall) []Claim {
	sender, span, request := heldWork(s)
	if sender.QP == nil {
		return judgeUnvouched(s)
	}
	return claimPauses(s, sender, span, request)
}

// judgeUnvouched takes sends of unknown fate only if their priority was paused all along, so that they can hardly have left.
func judgeUnvouched(s *evidence.Stall) []Claim {
	const allAlong = 0.9
	u := s.UnvouchedInPause()
	if u == nil || u.Pauses[0].AtMost.Seconds() < allAlong*u.Duration().Seconds() {
		return nil
	}
	claims := claimPauses(s, u.Sender, u.Span, u.Sends.Is.Oldest.String())
	for i := range claims {
		// A poller's wait is dated by samples, and is shorter than its queue's stop.
		claims[i].Share = time.Duration(float64(s.Cost) * claims[i].Share.Seconds() / max(u.Duration(), 1).Seconds())
		claims[i].add(hadLeft)
	}
	return claims
}

// remarkOnPauses keeps a wait from passing as blameless where pauses may have held its sends.
func remarkOnPauses(s *evidence.Stall) Facts {
	if u := s.UnvouchedInPause(); u != nil {
		return Facts{paused(u.Pauses[0]), unvouchedInPause}
	}
	return nil
}

func claimPauses(s *evidence.Stall, sender merge.End, span model.Span, request string) []Claim {
	pauses := s.Job.PausesOf(sender, span)
	if pauses == nil || new(Claim).explainSilence(s.Job, sender, span) {
		return nil
	}
	claim := Claim{Share: pauses[0].Inside, Explains: []Cause{Retransmit}}
	if sender.Host == s.Host && sender.QP.PID == s.PID {
		claim.QP = sender.QP
	}
	// A host that sends pauses is where they begin. The network only passes them on.
	covering := slices.DeleteFunc(slices.Clone(pauses), func(p *evidence.Pause) bool { return p != pauses[0] && 2*p.Inside < span.Duration() })
	origin := covering[max(0, slices.IndexFunc(covering, isSent))]
	if isSent(origin) {
		claim.Culprit = origin.End.Host
	}
	claim.add(HeldByPauses{fact.QueueOf(sender), fact.PeerOf(s.Job.Job, sender.QP), request, paused(origin)})
	if s.Stuck != nil {
		claim.add(noProgress(s.Stuck))
	}
	for _, pause := range covering {
		claim.add(paused(pause))
	}
	for _, retry := range s.Retries(evidence.Lost) {
		if retry.End == sender && retry.Steps != nil && claim.Retry == nil {
			claim.Retry = retry
			claim.add(append(countersRose(sender, retry.Steps...), resentInPause)...)
		}
	}
	claim.add(besideIt(s.Job, sender, span, driver.PausedFor|driver.PausingFor|driver.Pauses)...)
	if isSent(origin) {
		claim.add(slowBusOf(origin.End)...)
	}
	claim.add(heldOtherwise)
	return []Claim{claim}
}

// heldWork finds the request that stood still in a stall, or that a sleeper waited for while it crossed.
// Its span is on the sender's clock.
func heldWork(s *evidence.Stall) (sender merge.End, span model.Span, request string) {
	within := func(stall, work model.Span) model.Span {
		return model.Span{Start: max(stall.Start, work.Start), End: min(stall.End, work.End)}
	}
	switch w := completionWait(s); {
	case s.Failure != nil:
	case s.Stuck != nil:
		return s.Stuck.Sender, within(s.Span, s.Stuck.Span), s.Stuck.Sends.Is.Oldest.String()
	case w != nil:
		if end, sends := w.Transfer(); sends != nil {
			return end, within(evidence.OnClockOf(end.Host, s.Host, s.Span), model.Span{Start: sends.Since, End: sends.End}), sends.Is.Oldest.String()
		}
	}
	return sender, span, ""
}

func isSent(p *evidence.Pause) bool { return p.Steps[0].Meaning == driver.PausingFor }

var (
	resentInPause    = observed("resent-in-pause", "A pause holds up ACKs too, so those resends need not be losses.")
	hadLeft          = notExcluded("had-left", "that it had left just before the pause: it is unsignalled, so nothing shows that")
	unvouchedInPause = notExcluded("unvouched-in-pause", "that those pauses held up this end's unsignalled sends")
	heldOtherwise    = notExcluded("held-otherwise", "that something else held this QP up as well: the counters are those of the whole port")
)

// HeldByPauses is work that made little or no progress while a port was paused, or was pausing.
type HeldByPauses struct {
	Sender   Queue     `json:"sender"`
	Receiver fact.Peer `json:"receiver"`
	Request  string    `json:"request"`
	// Origin is the nearest to where the pauses began.
	Origin Paused `json:"origin"`
}

func (f HeldByPauses) Tell(t *fact.Text) {
	t.Say("The %s that %s had posted on %v to %s was held up.", f.Request, t.Owner(f.Sender), f.Sender, t.Peer(f.Receiver))
	if port := f.Origin.name(t); f.Origin.Sent {
		t.Because("%s could not keep up, and paused %s", port, f.Origin.what())
		t.Advice = fmt.Sprintf("Find why %s cannot pass packets on to its host: its PCIe link, memory on another NUMA node, or the IOMMU.", port)
		return
	}
	t.Because("the network had paused %s at %s", f.Origin.what(), f.Origin.name(t))
	t.Advice = "Follow the pauses from switch to switch, to the port that sends them and gets none: a slow receiver, or many senders to one. " +
		"Have the switches mark ECN well before they pause."
}

// Paused is the time that a counter of pauses gained.
type Paused struct {
	PortName
	Counter string `json:"counter"`
	// Sent is true if this port paused the network, and false if the network paused it.
	Sent bool `json:"sent"`
	// Class is the QP's. It is nil under global pause.
	Class   *facts.Class  `json:"class,omitempty"`
	Counted time.Duration `json:"counted_ns"`
	// Inside is the least of that which lay within the stall.
	Inside time.Duration `json:"inside_ns"`
}

func paused(p *evidence.Pause) Paused {
	f := Paused{PortName: portOf(p.End), Counter: p.Steps[0].Name, Sent: isSent(p), Counted: p.Counted, Inside: p.Inside}
	if p.Steps[0].Priority != driver.AllPriorities {
		f.Class = p.End.Host.ClassOf(p.End.QP)
	}
	return f
}

func (f Paused) what() string {
	if f.Class == nil {
		return "all traffic"
	}
	return fmt.Sprint("priority ", f.Class.Priority)
}

func (f Paused) Tell(t *fact.Text) {
	t.Show("%s of %s rose by %s, of which at least %s lay within the stall.", f.Counter, f.name(t), units.Duration(f.Counted), units.Duration(f.Inside))
	if f.Class != nil {
		t.Show("The QP is on priority %d there, by its %s.", f.Class.Priority, sortedBy(f.Class))
	}
}
