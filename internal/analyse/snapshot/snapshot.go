// Package snapshot says how the processes of a diagnosis stood when its recordings ended.
package snapshot

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Snapshot is a diagnosis, with the state of its processes.
type Snapshot struct {
	*diagnose.Report
	// Processes are in order of rank, and then of pid.
	Processes []Process
}

// Process is one that uses RDMA, or with a PID of 0 all of a host's kernel clients. Its JSON keys, and those of its parts, are promised to scripts.
type Process struct {
	Host    string `json:"host"`
	PID     int64  `json:"pid"`
	Comm    string `json:"comm"`
	Command string `json:"command"`
	Rank    *int64 `json:"rank"`
	Exited  bool   `json:"exited"`
	// Threads is empty while its queues move. Those that drive the queues come first.
	Threads []Thread `json:"threads"`
	// Stopped are the QPs on which nothing moved, those with work to do first. Moving and Unread count the others.
	Stopped []QP `json:"stopped_qps"`
	Moving  int  `json:"moving_qps"`
	Unread  int  `json:"unread_qps"`
}

// Thread is what one was at.
type Thread struct {
	TID   int64  `json:"tid"`
	Comm  string `json:"comm"`
	State string `json:"state"`
	// Detail is a sleeper's system call, the cgroup whose quota ran out, or the task that has the CPU.
	Detail string `json:"detail"`
	// Duration is how long it was seen in that state, which may have begun before the recording.
	Duration time.Duration `json:"duration_ns"`
	Drives   bool          `json:"drives_queues"`
	Stack    []event.Frame `json:"stack"`

	Activity *model.Activity `json:"-"`
}

// QP is one that stood still.
type QP struct {
	fact.QueueState
	Type string `json:"type"`
	// State is empty if it is not known.
	State string `json:"state"`
	// Pending is true if it has failed, has sends or commands under way, or its CQ has receives that were not collected.
	Pending bool      `json:"pending"`
	Peer    fact.Peer `json:"peer"`
	// PeerRank is nil unless the peer was traced, and has one.
	PeerRank *int64 `json:"peer_rank"`
	Summary  string `json:"summary"`
}

// Of looks at the end of each of a report's recordings.
func Of(report *diagnose.Report) *Snapshot {
	s := &Snapshot{Report: report, Processes: []Process{}}
	for _, host := range report.Job.Hosts {
		qps := map[int64][]*model.QP{}
		for _, qp := range host.QPs {
			if qp.Destroyed == 0 {
				qps[qp.PID] = append(qps[qp.PID], qp)
			}
		}
		for _, pid := range slices.Sorted(maps.Keys(host.Processes)) {
			s.Processes = append(s.Processes, processOf(report.Job, host, host.Processes[pid], qps[pid]))
		}
	}
	rank := func(p Process) int64 { return *cmp.Or(p.Rank, new(int64(math.MaxInt64))) }
	slices.SortStableFunc(s.Processes, func(a, b Process) int { return cmp.Compare(rank(a), rank(b)) })
	return s
}

func processOf(job *merge.Job, host *merge.Host, from *model.Process, qps []*model.QP) Process {
	p := Process{Host: host.Name, PID: from.PID, Comm: from.Comm, Command: from.Command, Rank: from.Rank, Threads: []Thread{}, Stopped: []QP{}}
	for _, thread := range from.Threads {
		if last := thread.Activities.Last(); last != nil && last.Open && last.Is.Doing != event.Unsampled {
			is := &last.Is
			p.Threads = append(p.Threads, Thread{
				TID: thread.TID, Comm: thread.Comm, State: is.Doing.String(), Detail: is.Detail, Duration: time.Duration(last.End - last.Start),
				Drives: is.Drives != 0, Stack: append([]event.Frame{}, is.Stack...), Activity: is,
			})
		}
	}
	// Its first thread may have left the others to run on.
	moves := func(qp *model.QP) bool { return motionOf(qp) == event.Moving }
	if p.Exited = from.Exited != 0 && len(p.Threads) == 0 && !slices.ContainsFunc(qps, moves); p.Exited {
		return p
	}
	slices.SortFunc(p.Threads, func(a, b Thread) int { return cmp.Or(firstIf(a.Drives, b.Drives), cmp.Compare(a.TID, b.TID)) })
	for _, qp := range qps {
		switch motionOf(qp) {
		case event.Still:
			p.Stopped = append(p.Stopped, qpOf(job, merge.End{Host: host, QP: qp}))
		case event.Unreadable:
			p.Unread++
		default:
			p.Moving++
		}
	}
	slices.SortStableFunc(p.Stopped, func(a, b QP) int { return firstIf(a.Pending, b.Pending) })
	return p
}

func firstIf(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// motionOf takes a QP whose sends are stuck for stopped, although its receives may move.
func motionOf(qp *model.QP) event.Motion {
	sends, receives := qp.Sends.Last(), qp.Receives.Last()
	switch {
	case sends == nil || sends.Is.Motion == event.Unreadable:
		return event.Unreadable
	case sends.Is.Motion != event.Still:
		return event.Moving
	case receives != nil && receives.Is.Motion == event.Moving && qp.SRQ == 0 && sends.Is.Work < event.WorkPending:
		return event.Moving
	}
	return event.Still
}

func qpOf(job *merge.Job, end merge.End) QP {
	qp, now := end.QP, end.Host.End
	stopped := QP{Type: qp.Type.String(), Peer: fact.PeerOf(job, qp)}
	stopped.QueueState, _ = fact.QueueStateOf(end, model.Span{Start: now - 1, End: now})
	stopped.Summary = stopped.String()
	stopped.Pending = qp.Failure != nil || qp.Sends.Last().Is.Work >= event.WorkPending
	if qp.OfKernel() && qp.Client.Commands.Last() != nil {
		stopped.Pending = stopped.Pending || model.AwaitAnswers(&qp.Client.Commands.Last().Is)
	}
	if qp.Recv != nil {
		entries := qp.Recv.Entries.Last()
		stopped.Pending = stopped.Pending || entries != nil && entries.Is.Motion == event.Still && entries.Is.Receives > 0 && entries.Is.QPN == qp.QPN
	}
	if state, known := qp.StateAt(now); known {
		stopped.State = state.String()
	}
	if peer, traced := job.Peer(qp); traced && peer.Host.Processes[peer.QP.PID] != nil {
		stopped.PeerRank = peer.Host.Processes[peer.QP.PID].Rank
	}
	return stopped
}
