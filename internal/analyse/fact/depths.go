package fact

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// QueueState is what readings found in a QP's queues during a span. A part is nil if it was not read then.
type QueueState struct {
	QP       Queue         `json:"qp"`
	Sends    *SendDepth    `json:"sends,omitempty"`
	Receives *ReceiveDepth `json:"receives,omitempty"`
	// SendCQ is nil too where sends complete into RecvCQ.
	SendCQ *CQDepth `json:"send_cq,omitempty"`
	RecvCQ *CQDepth `json:"recv_cq,omitempty"`
}

// Reading says whether a queue was moving, still, transferring or unreadable, and why if the last.
// The depths beside it are those of a queue that was still or transferring, and are -1 where they are not known.
type Reading struct {
	Motion string `json:"motion"`
	Why    string `json:"why,omitempty"`

	motion event.Motion
	why    event.Obstacle
}

func readingOf(motion event.Motion, why event.Obstacle) Reading {
	reading := Reading{Motion: motion.String(), motion: motion, why: why}
	if motion == event.Unreadable {
		reading.Why = why.String()
	}
	return reading
}

// SendDepth is an event.SendQueue.
type SendDepth struct {
	Reading
	Work            string `json:"work"`
	Outstanding     int64  `json:"outstanding"`
	Signalled       int64  `json:"signalled"`
	Oldest          string `json:"oldest"`
	OldestSignalled bool   `json:"oldest_signalled"`
	Capacity        int64  `json:"capacity"`
	Full            bool   `json:"full"`
}

// ReceiveDepth is an event.ReceiveQueue.
type ReceiveDepth struct {
	Reading
	Posted   int64 `json:"posted"`
	Capacity int64 `json:"capacity"`
	Shared   bool  `json:"shared"`
}

// CQDepth is an event.CompletionQueue.
type CQDepth struct {
	Reading
	Unpolled int64  `json:"unpolled"`
	Armed    string `json:"armed"`

	hasChannel bool
}

// QueueStateOf gives the states that covered most of a span, and reports whether any queue had been read by then.
func QueueStateOf(end merge.End, span model.Span) (QueueState, bool) {
	qp, state := end.QP, QueueState{QP: QueueOf(end)}
	if q := prevailing(qp.Sends, span); q != nil {
		state.Sends = sendDepth(q)
	}
	if q := prevailing(*qp.Receives, span); q != nil {
		state.Receives = &ReceiveDepth{readingOf(q.Motion, q.Why), q.Posted, q.Capacity, qp.SRQ != 0}
	}
	if state.RecvCQ = cqDepth(qp.Recv, span); qp.Send != qp.Recv {
		state.SendCQ = cqDepth(qp.Send, span)
	}
	return state, state.Sends != nil || state.Receives != nil || state.RecvCQ != nil || state.SendCQ != nil
}

func sendDepth(q *event.SendQueue) *SendDepth {
	return &SendDepth{readingOf(q.Motion, q.Why), q.Work.String(), q.Outstanding, q.Signalled, q.Oldest.String(), q.OldestSignalled != 0, q.Capacity, q.Full != 0}
}

// SendsInWords, ReceivesInWords and EntriesInWords tell one state of a queue that stands still.
func SendsInWords(q *event.SendQueue) string { return sendDepth(q).words() }

func ReceivesInWords(q *event.ReceiveQueue) string { return (&ReceiveDepth{Posted: q.Posted}).words() }

func EntriesInWords(cq *model.CQ, q *model.Entries) string {
	return (&CQDepth{Unpolled: q.Unpolled, Armed: q.Armed.String(), hasChannel: cq.Channel != 0}).words("the CQ")
}

func prevailing[T any](history model.History[T], span model.Span) *T {
	if state := history.Chief(span, func(*T) bool { return true }); state != nil {
		return &state.Is
	}
	return nil
}

func cqDepth(cq *model.CQ, span model.Span) *CQDepth {
	if cq == nil {
		return nil
	}
	q := prevailing(cq.Entries, span)
	if q == nil {
		return nil
	}
	return &CQDepth{readingOf(q.Motion, q.Why), q.Unpolled, q.Armed.String(), cq.Channel != 0}
}

func (f QueueState) Tell(t *Text) { t.Show("The queues of %s: %v.", t.End(f.QP), f) }

// String reads like "3 sends outstanding, the oldest a signalled RDMA write; 0 receives posted; the CQ empty".
func (f QueueState) String() string {
	var parts []string
	var readings []Reading
	add := func(r Reading, name string, depth func() string) {
		readings = append(readings, r)
		switch r.motion {
		case event.Moving:
			parts = append(parts, name+" moving")
		case event.Unreadable:
			parts = append(parts, fmt.Sprintf("%s unreadable (%s)", name, ObstacleWords(r.why)))
		default:
			parts = append(parts, depth())
		}
	}
	if q := f.Sends; q != nil {
		add(q.Reading, "sends", q.words)
	}
	if q := f.Receives; q != nil {
		add(q.Reading, "receives", q.words)
	}
	receiveCQ := "the CQ"
	if q := f.SendCQ; q != nil {
		receiveCQ = "the receive CQ"
		add(q.Reading, "the send CQ", func() string { return q.words("the send CQ") })
	}
	if q := f.RecvCQ; q != nil {
		add(q.Reading, receiveCQ, func() string { return q.words(receiveCQ) })
	}
	if !slices.ContainsFunc(readings, func(r Reading) bool { return r.motion != event.Moving }) {
		return "all moved from each reading to the next"
	}
	return strings.Join(parts, "; ")
}

func (q *SendDepth) words() string {
	var text string
	switch {
	case q.Outstanding == event.Unknown:
		text = "sends still, and how many are outstanding not known"
	case q.Outstanding == 0:
		text = "no sends outstanding"
	case q.Work == event.WorkDone.String():
		text = units.Count(q.Outstanding, "unsignalled send") + " finished, and not yet covered by a completion"
	case q.Work == event.WorkUnknown.String():
		text = units.Count(q.Outstanding, "unsignalled send") + " since the last completion, which may have finished"
	default:
		which, signalled := "the oldest ", "an unsignalled"
		if q.Outstanding == 1 {
			which = ""
		}
		if q.OldestSignalled {
			signalled = "a signalled"
		}
		text = fmt.Sprintf("%s outstanding, %s%s %s", units.Count(q.Outstanding, "send"), which, signalled, q.Oldest)
	}
	if q.motion == event.Transferring {
		text += " in transfer"
	}
	if q.Full {
		text += " (the queue is full)"
	}
	return text
}

func (q *ReceiveDepth) words() string {
	text := units.Count(q.Posted, "receive") + " posted"
	if q.Posted == event.Unknown {
		text = "receives still, and how many are posted not known"
	}
	if q.Shared {
		text += " (shared queue)"
	}
	return text
}

func (q *CQDepth) words(name string) string {
	text := fmt.Sprintf("%s in %s", units.Count(q.Unpolled, "completion"), name)
	switch q.Unpolled {
	case event.Unknown:
		return name + " still, and how many completions lie in it not known"
	case 0:
		text = name + " empty"
	}
	if armed := map[string]string{"no": ", not armed", "next": ", armed", "solicited": ", armed for solicited ones"}; q.hasChannel {
		text += armed[q.Armed]
	}
	return text
}

// ObstacleWords says why a queue cannot be read.
func ObstacleWords(why event.Obstacle) string {
	words, known := map[event.Obstacle]string{
		event.InDeviceMemory: "it lies in a GPU's memory, or another device's",
		event.Compressed:     "its entries are compressed",
		event.NotAQueue:      "its memory does not have the layout that is known",
		event.Unlocated:      "the driver did not show where it lies",
		event.Denied:         "the process's memory could not be read",
		event.OtherLayout:    "its type has no decoder",
	}[why]
	if !known {
		return why.String()
	}
	return words
}
