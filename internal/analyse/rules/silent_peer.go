package rules

import (
	"fmt"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file looks in the other traces for why a QP got no answer.

// examinePeer adds what the other end was doing during a span, and reports whether that explains the silence.
func (c *Claim) examinePeer(job *evidence.Job, sender merge.End, span model.Span) bool {
	explained := c.explainSilence(job, sender, span)
	if target, _ := job.Counterparts(sender, span.End); !explained && target.QP != nil {
		c.add(PeerConnected{fact.QueueOf(target)})
	}
	return explained
}

// explainSilence is examinePeer where nothing shows that packets were sent and lost.
func (c *Claim) explainSilence(job *evidence.Job, sender merge.End, span model.Span) bool {
	target, suitor := job.Counterparts(sender, span.End)
	if target.QP == nil {
		if suitor.QP != nil {
			c.add(Misaddressed{fact.QueueOf(suitor), suitor.QP.QPN != sender.QP.Attr.DestQPN})
		}
		return suitor.QP != nil
	}
	peer, name := target.QP, fact.QueueOf(target)
	// By the middle of the retries, so that neither the clocks' error nor a later clean-up decides it.
	middle := evidence.OnClockOf(target.Host, sender.Host, span).Middle()
	switch state, known := peer.StateAt(middle); {
	case peer.Destroyed != 0 && peer.Destroyed <= middle:
		c.Culprit = target.Host
		c.add(PeerWasGone{departureOf(target)})
	case known && (state < event.StateRTR || state == event.StateError):
		c.Culprit = target.Host
		c.add(PeerState{name, state.String(), state == event.StateError})
	case peer.Has(event.AttrDestQPN) && peer.Attr.DestQPN != sender.QP.QPN:
		c.add(ConnectedElsewhere{name, peer.Attr.DestQPN})
	case psnsDiffer(sender.QP, peer):
		c.add(PSNMismatch{name, sender.QP.Attr.SendPSN, peer.Attr.RecvPSN})
	default:
		c.add(mtuMismatch(sender.QP, peer)...)
		return false
	}
	return true
}

func psnsDiffer(sender, receiver *model.QP) bool {
	return sender.Existing == 0 && receiver.Existing == 0 && sender.Has(event.AttrSendPSN) && receiver.Has(event.AttrRecvPSN) &&
		sender.Attr.SendPSN != receiver.Attr.RecvPSN
}

const exchangeAdvice = "Fix the exchange of QP numbers and addresses: each end must be given the other's."

// Misaddressed is a QP that points back at the sender, which does not point at it.
type Misaddressed struct {
	Peer Queue `json:"peer"`
	// WrongQPN is false if it is the address that is wrong.
	WrongQPN bool `json:"wrong_qpn"`
}

func (f Misaddressed) Tell(t *fact.Text) {
	t.Advice = exchangeAdvice
	if f.WrongQPN {
		t.Say("It points at a different QP: the one that points back at it is %s.", t.End(f.Peer))
	} else {
		t.Say("The address is wrong: %s points back at it, but is not at that address.", t.End(f.Peer))
	}
}

// ConnectedElsewhere is a peer that points at another QP.
type ConnectedElsewhere struct {
	Peer    Queue `json:"peer"`
	DestQPN int64 `json:"dest_qpn"`
}

func (f ConnectedElsewhere) Tell(t *fact.Text) {
	t.Say("It points at a different QP: %s is connected to QP %d.", t.End(f.Peer), f.DestQPN)
	t.Advice = exchangeAdvice
}

// PeerState is a peer whose QP could not answer.
type PeerState struct {
	Peer  Queue  `json:"peer"`
	State string `json:"state"`

	failed bool
}

func (f PeerState) Tell(t *fact.Text) {
	if f.failed {
		t.Say("The peer's QP was in the error state: %s.", t.End(f.Peer))
		t.Advice = "Find why the peer's QP went into the error state."
		return
	}
	t.Say("The peer was not yet ready: %s was still in %s.", t.End(f.Peer), f.State)
	t.Advice = "Send only once the peer has moved its QP to RTR: wait for its word after the exchange of addresses."
}

// PSNMismatch is two ends that began at different packet numbers.
type PSNMismatch struct {
	Peer    Queue `json:"peer"`
	SendPSN int64 `json:"sq_psn"`
	PeerPSN int64 `json:"peer_rq_psn"`
}

func (f PSNMismatch) Tell(t *fact.Text) {
	t.Say("The PSNs differ: it starts at %d, and %s expects %d.", f.SendPSN, t.End(f.Peer), f.PeerPSN)
	t.Advice = "Give each end's sq_psn to the other as its rq_psn."
}

// MTUMismatch is two ends with different path MTUs, in bytes.
type MTUMismatch struct {
	Own  int64 `json:"mtu"`
	Peer int64 `json:"peer_mtu"`
}

func mtuMismatch(ours, theirs *model.QP) Facts {
	if ours.Has(event.AttrMTU) && theirs.Has(event.AttrMTU) && ours.Attr.MTU != theirs.Attr.MTU {
		return Facts{MTUMismatch{ours.Attr.MTU, theirs.Attr.MTU}}
	}
	return nil
}

func (f MTUMismatch) Tell(t *fact.Text) {
	t.Show("The path MTUs differ: %d here, %d at the peer.", f.Own, f.Peer)
}

// PeerConnected is a peer with nothing wrong in its set-up.
type PeerConnected struct {
	Peer Queue `json:"peer"`
}

func (f PeerConnected) Tell(t *fact.Text) {
	t.Show("%s was alive and connected to this QP, so the packets or their ACKs were dropped.", t.End(f.Peer))
}

// Departure is how a peer's QP came to go.
type Departure struct {
	Peer Queue       `json:"peer"`
	How  fact.Phrase `json:"how"`
	// Signal is the one that killed its process, or 0.
	Signal int64 `json:"signal,omitempty"`

	end merge.End
}

var (
	wasReset     = fact.NewPhrase("reset", "had reset its QP")
	wasDestroyed = fact.NewPhrase("destroyed", "had destroyed its QP")
	wasKilled    = fact.NewPhrase("killed", "had been killed")
	hadExited    = fact.NewPhrase("exited", "had exited")
)

func departureOf(end merge.End) Departure {
	// The kernel destroys a dead process's objects just after its exit.
	const cleanUp = int64(time.Second)
	d, process := Departure{Peer: fact.QueueOf(end), How: hadExited, end: end}, end.Host.Processes[end.QP.PID]
	switch {
	case end.QP.Reset:
		d.How = wasReset
	case process == nil || process.Exited == 0 || process.Exited > end.QP.Destroyed || end.QP.Destroyed-process.Exited > cleanUp:
		d.How = wasDestroyed
	case process.Signal != 0:
		d.How, d.Signal = wasKilled, process.Signal
	}
	return d
}

// tell adds the departure to the story, and gives it as a clause.
func (d Departure) tell(t *fact.Text) string {
	verb := "destroyed"
	if d.How == wasReset {
		verb = "reset"
	}
	t.At(d.end.Host, d.end.QP.Destroyed, d.Peer.Comm, "QP %d is %s", d.Peer.QPN, verb)
	if d.Signal != 0 {
		return fmt.Sprintf("%s %s by signal %d", t.End(d.Peer), d.How, d.Signal)
	}
	return fmt.Sprintf("%s %s", t.End(d.Peer), d.How)
}

// PeerWasGone is a sender's peer that had gone.
type PeerWasGone struct{ Departure }

func (f PeerWasGone) Tell(t *fact.Text) {
	t.Say("The peer was gone: %s.", f.tell(t))
	t.Advice = "Find why the peer went away, and have it disconnect in order so that this end hears of it."
}
