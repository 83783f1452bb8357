package html

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
)

// who names the parties to a finding. What is not known is empty.
type who struct {
	Process string `json:"process"`
	Thread  string `json:"thread"`
	QP      string `json:"qp"`
	Peer    string `json:"peer"`
}

func whoOf(job *merge.Job, f *diagnose.Finding, several bool) (w who) {
	if f.PID != 0 {
		w.Process = describeProcess(f.Host, f.PID, several)
	}
	// A queue is given its process's first thread for want of a better, and that is no evidence.
	if f.TID != 0 && (f.Kind != model.OfQueue || f.TID != f.PID) {
		w.Thread = fmt.Sprintf("%s (tid %d)", cmp.Or(f.Comm, "thread"), f.TID)
	}
	if f.QP != nil {
		w.QP = fact.QueueOf(merge.End{Host: f.Host, QP: f.QP}).String()
	}
	return who{clip(w.Process), clip(w.Thread), clip(w.QP), clip(describePeer(job, f, several))}
}

// describeProcess reads like "rank 2, job (pid 30) on node7".
func describeProcess(host *merge.Host, pid int64, several bool) string {
	process := cmp.Or(host.Processes[pid], &model.Process{})
	name := fmt.Sprintf("%s (pid %d)", cmp.Or(process.Comm, "process"), pid)
	if process.Rank != nil {
		name = fmt.Sprintf("rank %d, %s", *process.Rank, name)
	}
	if several {
		name += " on " + host.Name
	}
	return name
}

// describePeer gives the other end of a finding's QP or connection, or else the processes that it waits on.
func describePeer(job *merge.Job, f *diagnose.Finding, several bool) string {
	const mostNamed = 2
	if end, traced := job.Peer(f.QP); traced {
		return fmt.Sprintf("%s, %v", describeProcess(end.Host, end.QP.PID, several), fact.QueueOf(end))
	} else if peer := fact.PeerOf(job, f.QP); peer.QPN != 0 {
		return peer.Address()
	} else if f.Connection != nil && f.Connection.Peer.IP != "" {
		return f.Connection.Peer.String()
	}
	for _, known := range f.Facts {
		if gone, is := known.(rules.WaitsForDeparted); is {
			return fmt.Sprintf("%v, which %s", gone.Process, gone.Fate())
		}
	}
	var names []string
	for _, other := range f.WaitsOn {
		if other.PID == 0 || other.Host == f.Host && other.PID == f.PID {
			continue
		}
		if name := describeProcess(other.Host, other.PID, several); slices.Contains(names, name) {
			continue
		} else if len(names) == mostNamed {
			return strings.Join(names, "; ") + "; and others"
		} else {
			names = append(names, name)
		}
	}
	return strings.Join(names, "; ")
}
