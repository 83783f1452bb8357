package rules

import (
	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file has the claims on a busy wait for which no fault is known, and on ranks that all wait.

func judgeQuietPoll(s *evidence.Stall) []Claim {
	c := Claim{Share: s.Cost, Facts: Facts{NotYetSent{Peer: fact.PeerOf(s.Job.Job, s.QP)}, BusyWaited{s.Poll.Doing.String()}}}
	if peer, traced := s.Job.Peer(s.QP); traced {
		c.Culprit = peer.Host
	} else if s.QP != nil {
		c.add(peerRetries)
		c.doubtPresence(s)
	}
	c.describeAwaited(s)
	return []Claim{c}
}

// doubtPresence is for a wait whose peer was not traced. Only a message shows that it was still there.
func (c *Claim) doubtPresence(s *evidence.Stall) {
	if s.Ongoing {
		c.add(peerLeft)
	}
}

func (c *Claim) describeAwaited(s *evidence.Stall) {
	if len(s.Awaited) > 0 {
		c.add(PeersWere{allOccupied(s.Awaited)})
	}
}

// describeUnseenPoll keeps a busy wait from being cleared where its queues were not read.
func (c *Claim) describeUnseenPoll(s *evidence.Stall) {
	for _, signal := range []model.Signal{model.Activities, model.SendQueues, model.CQEntries} {
		if sight := s.Sight(signal); !sight.Whole() {
			c.add(BusyWaited{s.Poll.Doing.String()}, NewUnseen(signal, sight))
			return
		}
	}
}

// BusyWaited is a thread that waited without sleeping.
type BusyWaited struct {
	Doing string `json:"doing"`
}

func (f BusyWaited) Tell(t *fact.Text) {
	switch f.Doing {
	case event.Polling.String():
		t.Show("Samples found the thread polling a CQ, and no work completing.")
	case event.Spinning.String():
		t.Show("Samples found the thread reading registered memory again and again.")
	default:
		t.Show("The thread ran all the time, and may have done other work between its polls.")
	}
}

// PeersWere is what some of the processes that a thread may have waited for were at.
type PeersWere struct {
	Peers []Occupied `json:"peers"`
}

func (f PeersWere) Tell(t *fact.Text) { t.Show("Meanwhile, %s.", listOccupied(t, f.Peers)) }

// NoRoot is a rank that waits to the end, where no traced rank is at fault and a deadlock cannot be shown.
type NoRoot struct {
	Why evidence.Blind `json:"why"`
}

func (f NoRoot) Tell(t *fact.Text) {
	t.Say("%s waits in %s, and no traced rank was seen to hold it up.", t.Waiter(), t.Stall.Call)
	t.LeaveOpen("a deadlock")
	t.Advice = "Compare the ranks' stacks: one that is elsewhere than the rest is the suspect."
	switch f.Why {
	case evidence.UntracedPeer, evidence.UntracedRank:
		t.Show("Some ranks of its job, or the other ends of some QPs, were not traced, or had ended before the recording.")
		t.Advice = "Take 'rdmatrace snapshot -o FILE' on every node, and give all the files to 'rdmatrace report'."
	case evidence.HiddenQueues:
		t.Show("Some of the ranks' queues or threads were not visible, so work may have been in flight.")
		t.Advice += " A job that uses DEVX shows its queues only when recorded from its start."
	case evidence.WorkInFlight:
		t.Show("Some rank had sends pending, or messages to collect.")
	case evidence.OtherWaker:
		t.Show("Some rank has another thread that could send, or sleeps in an event loop whether or not it wants anything.")
	default:
		t.Show("Some rank of its job was neither waiting nor seen at anything else.")
	}
}
