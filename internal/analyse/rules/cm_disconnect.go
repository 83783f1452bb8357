package rules

import (
	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// CMDisconnect is a disconnect that went unanswered.
const CMDisconnect Cause = "cm-disconnect"

var cmDisconnect = Rule{
	Cause: CMDisconnect, Title: "disconnect unanswered", Class: Fault,
	Needs: []model.Signal{model.Handshakes},
	Judge: func(s *evidence.Stall) []Claim {
		p := s.Phase
		if p == nil || p.Kind != evidence.Disconnecting {
			return nil
		}
		unanswered := DisconnectUnanswered{}
		claim := handshakeClaim(s, s.Cost)
		if p.Other != nil {
			told, found := p.Other.First(event.CMDisconnected)
			if found && told.Time <= evidence.OnClockOf(p.Other.Host, s.Host, p.Span).Middle() {
				unanswered.Told, claim.Culprit = new(partyOf(p.Other)), p.Other.Host
			}
		}
		if claim.add(unanswered); !p.Awaited {
			claim.Direct = false
			claim.add(answerUnheeded)
		}
		return []Claim{claim}
	},
}

var answerUnheeded = notExcluded("answer-unheeded", "that the program was not waiting for the answer")

// DisconnectUnanswered is a request to disconnect that had no reply.
type DisconnectUnanswered struct {
	// Told is the peer, if its kernel was seen to get the request.
	Told *Party `json:"told,omitempty"`
}

func (f DisconnectUnanswered) Tell(t *fact.Text) {
	t.Show("The peer's kernel answers only once its program calls rdma_disconnect or destroys its id. " +
		"With no answer, RDMA_CM_EVENT_DISCONNECTED comes only after the last resend, a minute or more later.")
	t.Advice = "Have the peer call rdma_disconnect when it gets RDMA_CM_EVENT_DISCONNECTED, or destroy this end's id without waiting."
	if f.Told != nil {
		t.Say("%s had been given the event, and had not answered.", f.Told.name(t))
	} else {
		t.LeaveOpen("that the request never reached the peer's host")
	}
}
