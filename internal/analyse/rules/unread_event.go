package rules

import (
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// UnreadEvent is an event that lay unread on a completion, asynchronous or rdma_cm channel.
const UnreadEvent Cause = "unread-event"

var unreadEvent = Rule{
	Cause: UnreadEvent, Title: "event left unread", Class: Fault,
	Needs: []model.Signal{model.Channels},
	Judge: judgeUnread, Remark: remarkOnUnread,
}

const edgeAdvice = "Edge-triggered epoll tells of a channel once, however many events it holds. Make the descriptor non-blocking " +
	"and read until EAGAIN, or drop EPOLLET. With EPOLLONESHOT, register it again."

func judgeUnread(s *evidence.Stall) (claims []Claim) {
	if u := s.Unread; u != nil {
		claim := Claim{Share: s.Cost, Decisive: true, Direct: true, Culprit: s.Host, Since: u.Start}
		if claim.add(lay(u)); u.Sleeper != 0 {
			claim.add(SleptOnChannel{})
		} else {
			// Which of the process's channels held the event is not known.
			claim.Direct = event.CMEventCode(u.Code) == event.CMEventDisconnected
			claim.add(DisconnectUnread{fact.PeerOf(s.Job.Job, s.QP)})
		}
		claims = append(claims, claim)
	}
	w := completionWait(s)
	if w == nil {
		return claims
	}
	for _, look := range w.ChannelLooks {
		// A loop that serves every CQ whenever it wakes loses nothing by an event that it leaves.
		held, known := w.Held(look.CQ)
		if look.Unread == 0 || known && !held {
			continue
		}
		since := w.Start
		if look.NotifyAge != 0 {
			since = max(since, look.Time-look.NotifyAge)
		}
		claim := Claim{Share: time.Duration(w.End - since), Decisive: w.Ongoing, Direct: known, Culprit: s.Host, Explains: []Cause{MissedWakeup}}
		if !known {
			claim.add(servedAnyway)
		}
		claim.add(EventLay{"completion", "", claim.Share, look.Time - look.NotifyAge}, SleptOnChannel{held})
		claims = append(claims, claim)
	}
	return claims
}

var servedAnyway = notExcluded("served-anyway", "that the program had polled and armed that CQ without reading its event, and this wait was idle")

// remarkOnUnread adds that the program had been warned.
func remarkOnUnread(s *evidence.Stall) Facts {
	if u := s.UnreadDuring(); u != nil {
		return Facts{lay(u)}
	}
	return nil
}

// EventLay is an event that nobody read.
type EventLay struct {
	// Channel is completion, asynchronous or rdma_cm. Event is empty for the first.
	Channel  string        `json:"channel"`
	Event    string        `json:"event,omitempty"`
	Duration time.Duration `json:"duration_ns"`

	since int64
}

func lay(u *model.Unread) EventLay {
	if u.CM != 0 {
		return EventLay{"rdma_cm", u.Name(), u.Duration(), u.Start}
	}
	return EventLay{"asynchronous", u.Name(), u.Duration(), u.Start}
}

func (f EventLay) Tell(t *fact.Text) {
	name := f.Event
	if name == "" {
		name = "An event"
	}
	t.Show("%s lay unread on the process's %s channel for %s or more.", name, f.Channel, units.Duration(f.Duration))
	t.At(t.Stall.Host, f.since, "kernel", "the %s channel holds an event", f.Channel)
}

// SleptOnChannel is a thread that slept on the very channel that held the event.
type SleptOnChannel struct {
	// CQHeld is true if the event's CQ was seen to hold completions.
	CQHeld bool `json:"cq_held"`
}

func (f SleptOnChannel) Tell(t *fact.Text) {
	t.Say("%s slept in %s on a channel that held an event, which nothing will announce again.", t.Waiter(), t.Stall.Call)
	if f.CQHeld {
		t.Show("The event's CQ held completions meanwhile.")
	}
	t.Advice = edgeAdvice
}

// DisconnectUnread is a wait on a connection that the peer had ended.
type DisconnectUnread struct {
	Peer fact.Peer `json:"peer"`
}

func (f DisconnectUnread) Tell(t *fact.Text) {
	t.Say("%s went on waiting after %s had disconnected, and nobody read that event.", t.Waiter(), t.Peer(f.Peer))
	t.Show("The QP stays in RTS until the program acts on the event, so none of its work is flushed.")
	t.Advice = "Watch the rdma_cm channel beside the CQ. On RDMA_CM_EVENT_DISCONNECTED call rdma_disconnect, which flushes the QP's work."
}
