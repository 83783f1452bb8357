package rules

import (
	"cmp"
	"fmt"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file has what the rules of connections share.

func handshakeClaim(s *evidence.Stall, share time.Duration, facts ...fact.Fact) Claim {
	return Claim{Share: share, Decisive: true, Direct: true, Facts: append(handshakeOf(s.Phase), facts...)}
}

// clientAlone reports whether a client's wait must be judged by its own steps, and can be.
func clientAlone(p *evidence.Phase) bool {
	_, _, _, split := p.Split()
	return p.Kind == evidence.Connecting && !split && unrefused(p) && p.Sight().Whole()
}

// unrefused is false for a phase that an error or a reject ended, whatever else held it up.
func unrefused(p *evidence.Phase) bool {
	return p.Last.Step != event.CMRejected && p.Last.Step != event.CMFailed
}

// Party is the program at one end of a connection. A PID of 0 is a module, or with no Comm a listener that is not known.
type Party struct {
	Host string `json:"host"`
	PID  int64  `json:"pid"`
	Comm string `json:"comm"`
}

func partyOf(side *evidence.Side) Party { return Party{side.Host.Name, side.PID, side.Comm} }

// name gives the host too if that differs from the finding's.
func (p Party) name(t *fact.Text) string {
	name := fmt.Sprintf("%s (pid %d)", p.Comm, p.PID)
	if p.PID == 0 && p.Comm != "" {
		name = p.Comm + " (kernel)"
	} else if p.PID == 0 {
		name = "the listener"
	}
	if p.Host != t.Stall.Host.Name {
		return name + " on " + p.Host
	}
	return name
}

// Handshake is the phase that was slow, and how it ended.
type Handshake struct {
	Phase evidence.PhaseKind `json:"phase"`
	Local string             `json:"local"`
	Peer  string             `json:"peer"`
	// EndedBy is the step that ended it, or empty if the recording did.
	EndedBy string `json:"ended_by,omitempty"`
}

func handshakeOf(p *evidence.Phase) Facts {
	f := Handshake{Phase: p.Kind, Local: p.Own.Local.String(), Peer: p.Own.Peer.String()}
	if p.Last.Step != 0 {
		f.EndedBy = p.Last.Step.String()
	}
	if sent := p.Own.Count(event.CMRequestSent); p.Kind == evidence.Connecting && sent > 1 {
		return Facts{f, RequestResent{sent - 1, p.Own.ResendInterval()}}
	}
	return Facts{f}
}

func (f Handshake) Tell(t *fact.Text) {
	p := t.Stall.Phase
	who, took := partyOf(p.Own).name(t), units.Duration(p.Duration())
	switch f.Phase {
	case evidence.ResolvingAddress, evidence.ResolvingRoute:
		t.Say("For %s, resolving the %s of %s %s.", who, f.Phase, f.Peer, describeOutcome(p))
	case evidence.Connecting:
		t.Say("The connection of %s to %s %s.", who, f.Peer, describeOutcome(p))
	case evidence.KeptOut:
		t.Say("The request of %s to %s was kept out for %s.", f.Peer, f.Local, took)
	case evidence.Queued:
		t.Say("The request of %s to %s waited %s.", f.Peer, f.Local, took)
	case evidence.Disconnecting:
		t.Say("The disconnect of %s from %s %s.", who, f.Peer, describeOutcome(p))
	case evidence.Confirming:
		t.Say("After %s accepted %s, the connection %s.", who, f.Peer, describeOutcome(p))
	}
}

func describeOutcome(p *evidence.Phase) string {
	took := units.Duration(p.Duration())
	switch p.Last.Step {
	case event.CMTimedOut:
		return "timed out after " + took
	case event.CMDisconnected:
		if p.Last.Status != 0 {
			return "timed out after " + took
		}
	case event.CMFailed:
		return fmt.Sprintf("failed after %s (%s)", took, event.ErrnoText(-p.Last.Status))
	case event.CMRejected:
		return "was refused after " + took
	case event.CMClosed:
		return "was given up after " + took
	case 0:
		return "was still waiting after " + took
	}
	return "took " + took
}

// RequestResent is how often a client sent its request again, and how long it waited each time.
type RequestResent struct {
	Times    int           `json:"times"`
	Interval time.Duration `json:"interval_ns"`
}

func (f RequestResent) Tell(t *fact.Text) {
	t.Show("The client sent its request again %s, after %s without a reply.", howOften(f.Times), units.Duration(f.Interval))
}

func howOften(n int) string {
	switch n {
	case 1:
		return "once"
	case 2:
		return "twice"
	}
	return fmt.Sprintf("%d times", n)
}

// RequestQueued is how long a server's program had a request.
type RequestQueued struct {
	Server   Party         `json:"server"`
	Duration time.Duration `json:"duration_ns"`
	Outcome  fact.Phrase   `json:"outcome"`
}

var queueOutcomes = map[event.CMStep]fact.Phrase{
	event.CMAccept: fact.NewPhrase("accepted", "accepted"), event.CMReject: fact.NewPhrase("refused", "refused"),
}

// requestQueued gives no fact if the request never got into the backlog.
func requestQueued(server *evidence.Side) Facts {
	acceptance, admitted := server.Acceptance()
	if !admitted {
		return nil
	}
	outcome := cmp.Or(queueOutcomes[acceptance.Last.Step], fact.NewPhrase("unanswered", "had not answered"))
	return Facts{RequestQueued{partyOf(server), acceptance.Duration(), outcome}}
}

func (f RequestQueued) Tell(t *fact.Text) {
	t.Show("The request was queued for %s, and the server %s after %s.", f.Server.name(t), f.Outcome, units.Duration(f.Duration))
}

const recordServerAdvice = "To settle it, record the server too, and report on both traces together."

var (
	neverDropped = ruledOut(CMBacklog, fact.NewPhrase("never-dropped", "(the request was never dropped)"), model.Handshakes)
	fullBacklog  = notExcluded("full-backlog", "a full backlog on the server")
	lostMessage  = notExcluded("lost-cm-message", "a connection message lost on the way")
	networkDelay = notExcluded("network-delay", "a delay in the network, or in either kernel's connection manager")
)
