package rules

import (
	"fmt"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
)

// PeerGone is a wait that went on after the other end had exited or disconnected.
const PeerGone Cause = "peer-gone"

var peerGone = Rule{
	Cause: PeerGone, Title: "the peer is gone", Class: Fault,
	Needs: []model.Signal{model.Sleeps, model.ControlVerbs},
	Judge: judgePeerGone,
}

var (
	needsAnother = notExcluded("needs-another", "that it waits for something else, since it has other peers, or no visible QP to that one")
	unlistedPeer = notExcluded("unlisted-peer", "that the peer is a QP which the recorder cannot list, or is on another fabric with the same address")
	peerLeft     = notExcluded("peer-left", "that the peer has gone, since it was not traced")
)

func judgePeerGone(s *evidence.Stall) []Claim {
	if s.Dropped != nil {
		return judgeDropped(s)
	}
	gone := s.Gone
	if gone == nil {
		return nil
	}
	c := Claim{Share: s.Cost, Direct: gone.Certain, Witness: gone.End, QP: gone.Own}
	if gone.Own != nil {
		c.Since = gone.Own.Created
	}
	if gone.Vacated != nil {
		c.Culprit = gone.Vacated
		c.add(WaitsForMissingQP{fact.PeerOf(s.Job.Job, gone.Own), gone.Vacated.Name}, unlistedPeer)
		return []Claim{c}
	}
	if gone.Party == nil {
		c.add(WaitsPastDisconnect{fact.PeerOf(s.Job.Job, gone.Own), gone.Time})
		return []Claim{c}
	}
	c.Culprit = gone.Party.Host
	c.add(waitsForDeparted(gone))
	if !gone.Certain {
		c.add(needsAnother)
	}
	return []Claim{c}
}

// WaitsForDeparted is a hang whose peer has gone. Its QP is zero where none leads to the waiter.
type WaitsForDeparted struct {
	Departure
	Process fact.Process `json:"process"`

	gone *evidence.Gone
}

var hadDisconnected = fact.NewPhrase("disconnected", "had disconnected")

func waitsForDeparted(gone *evidence.Gone) WaitsForDeparted {
	p := gone.Party
	f := WaitsForDeparted{Process: fact.ProcessOf(p), gone: gone}
	if gone.End.QP != nil {
		f.Departure = departureOf(gone.End)
	}
	switch {
	case gone.Time == p.Exited && p.Signal != 0:
		f.How, f.Signal = wasKilled, p.Signal
	case gone.Time == p.Exited:
		f.How = hadExited
	case gone.Time != gone.End.QP.Destroyed:
		f.How, f.Signal = hadDisconnected, 0
	}
	return f
}

// Fate reads like "had been killed by signal 9".
func (f WaitsForDeparted) Fate() string {
	if f.Signal != 0 {
		return fmt.Sprintf("%s by signal %d", f.How, f.Signal)
	}
	return f.How.String()
}

func (f WaitsForDeparted) Tell(t *fact.Text) {
	t.Say("%s waits in %s for a peer that is gone: %s %s.", t.Waiter(), t.Stall.Call, t.Process(f.Process), f.Fate())
	t.Show("RDMA tells a receiver nothing of that, so no completion will end the wait.")
	t.At(f.gone.Party.Host, f.gone.Time, f.Process.Comm, "is gone")
	t.Advice = "Watch the connection by other means: rdma_cm's disconnect event, the set-up socket, or a periodic send, which does fail."
	if f.Process.Rank != nil {
		t.Advice = "Find why that rank ended: its output, a core file, or the kernel's log for the OOM killer. " +
			"Have the launcher end the job when a rank does, as srun --kill-on-bad-exit does."
	}
}

// WaitsPastDisconnect is a hang on a connection that a peer which was not traced has ended.
type WaitsPastDisconnect struct {
	Peer fact.Peer `json:"peer"`

	time int64
}

func (f WaitsPastDisconnect) Tell(t *fact.Text) {
	t.Say("%s waits in %s for a peer that is gone: %s had disconnected.", t.Waiter(), t.Stall.Call, t.Peer(f.Peer))
	t.Show("rdma_cm told of that, and the QP was left as it was, so no completion will end the wait.")
	t.At(t.Stall.Host, f.time, "kernel", "the peer disconnects")
	t.Advice = "On RDMA_CM_EVENT_DISCONNECTED, call rdma_disconnect. That flushes the QP's receives, which wakes the thread."
}

// WaitsForMissingQP is a hang on a QP whose other end had gone before the recording began.
type WaitsForMissingQP struct {
	Peer fact.Peer `json:"peer"`
	Host string    `json:"host"`
}

func (f WaitsForMissingQP) Tell(t *fact.Text) {
	t.Say("%s waits in %s for a peer that is gone: %s no longer exists.", t.Waiter(), t.Stall.Call, t.Peer(f.Peer))
	t.Show("That address is on %s, where every process was recorded, and none had a QP of that number.", f.Host)
	t.Show("RDMA tells a receiver nothing of that, so no completion will end the wait.")
	t.Advice = "Find why the process on " + f.Host + " ended: its output, a core file, or the kernel's log for the OOM killer."
}
