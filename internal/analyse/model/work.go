package model

import (
	"slices"
	"sort"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Burst is successful completions with no pause between them.
type Burst struct {
	Span
	// Count is those that have an event of their own. Total adds the earlier bursts' to it.
	Count, Total int64
}

// Work is what a QP was seen to complete.
type Work struct {
	// Sent is its sends, and Received its receives, in time order.
	Sent, Received []Burst
	// LastRequest is when a request of any kind last completed, or 0.
	LastRequest int64
}

func (w *Work) succeeded() bool { return w.LastRequest != 0 || len(w.Received) > 0 }

// EverWorked reports whether a connected QP was seen to get anything across.
func (q *QP) EverWorked() bool {
	return q.Retries() && (q.succeeded() || slices.ContainsFunc(q.Sends, func(state *State[event.SendQueue]) bool {
		return state.Is.Motion == event.Still && state.Is.Work == event.WorkDone && state.Is.Used != 0 && (q.Failure == nil || state.Start < q.Failure.Time-int64(time.Second))
	}))
}

func (s *Summarizer) addWork(time int64, cq *CQ, e *event.Completion) {
	// Completions are a large part of a trace, and most are for the same QP as the last.
	qp := cq.lastQP
	if qp == nil || qp.QPN != e.QPN || qp.Destroyed != 0 {
		if qp = s.qps[qpKey{cq.Device, e.QPN}]; qp == nil {
			return
		}
		cq.lastQP = qp
	}
	if e.Opcode.IsReceive() {
		qp.Received = addToBurst(qp.Received, time, s.pause())
		return
	}
	const opcodeSend = 0
	if qp.LastRequest = time; e.Opcode == opcodeSend && qp.Unreliable() {
		qp.Sent = addToBurst(qp.Sent, time, s.pause())
	}
}

func addToBurst(bursts []Burst, time, pause int64) []Burst {
	if len(bursts) == 0 {
		return []Burst{{Span{time, time}, 1, 1}}
	}
	last := &bursts[len(bursts)-1]
	if time-last.End >= pause {
		return append(bursts, Burst{Span{time, time}, 1, last.Total + 1})
	}
	last.End, last.Count, last.Total = max(last.End, time), last.Count+1, last.Total+1
	return bursts
}

// forgetBursts keeps the last one, which holds the total.
func forgetBursts(bursts []Burst, time int64) []Burst {
	old := 0
	for old < len(bursts)-1 && bursts[old].End < time {
		old++
	}
	return slices.Delete(bursts, 0, old)
}

// Datagram reports whether the QP is of type UD.
func (q *QP) Datagram() bool { return q.Type == event.QPTypeUD }

// Unreliable reports whether a message to the QP can be dropped with no sign at either end.
func (q *QP) Unreliable() bool { return q.Type == event.QPTypeUC || q.Datagram() }

// LastBurst gives the last one that had begun by a time, or an empty one.
func LastBurst(bursts []Burst, at int64) Burst {
	if i := sort.Search(len(bursts), func(i int) bool { return bursts[i].Start > at }); i > 0 {
		return bursts[i-1]
	}
	return Burst{}
}
