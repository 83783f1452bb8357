package html

import (
	"cmp"
	"fmt"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/present/fields"
	"github.com/rdmatrace/rdmatrace/internal/present/scope"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// label is the words and the colour of a mark. Tone is a colour of page.css.
type label struct {
	Text string `json:"text"`
	Tone string `json:"tone"`
	// Pale is for a mark that others lie inside.
	Pale bool `json:"pale,omitempty"`
	// Look is set for a state that readings found, as a tracks.Look. Brief stands in for Text where that does not fit.
	Look  string `json:"look,omitempty"`
	Brief string `json:"brief,omitempty"`
	// Depth is that of a queue whose Look is "depth".
	Depth int64 `json:"depth,omitempty"`
	// Leftward puts Text before the mark, if it does not fit inside.
	Leftward bool `json:"leftward,omitempty"`
}

// recordKind names the values of a record, which begins with the index of its kind.
type recordKind struct {
	Name   string   `json:"name"`
	Fields []string `json:"fields"`
}

// noRecord is the record of a mark that stands for no one event.
const noRecord = -1

// painter turns the events that were kept into marks and arrows.
type painter struct {
	origin   int64
	lanes    *laneSet
	catalogs map[*merge.Host]fields.Catalog
	labels   table[label]
	kinds    []recordKind
	kindOf   map[*fields.Kind]int
	records  [][]any
	arrows   []arrow
}

// table numbers distinct values.
type table[T comparable] struct {
	values []T
	index  map[T]int
}

func (t *table[T]) number(value T) int {
	i, known := t.index[value]
	if !known {
		if t.index == nil {
			t.index = map[T]int{}
		}
		i, t.values = len(t.values), append(t.values, value)
		t.index[value] = i
	}
	return i
}

func (p *painter) mark(l *lane, start, end int64, what label, record int) {
	l.Marks = append(l.Marks, [4]int64{start - p.origin, max(end-start, 0), int64(p.labels.number(what)), int64(record)})
}

// Shown as numbers, these would be false: QP 0 and IRQ 0 exist, and no count is -1.
var (
	noneAtZero = map[string]bool{
		"qpn": true, "bound_qpn": true, "unbound_qpn": true, "cq": true, "send_cq": true, "recv_cq": true, "srq": true, "channel": true,
		"irq": true, "port": true, "pid": true, "tid": true, "holder_tid": true, "reader": true, "exchange": true, "size": true,
	}
	mayBeUnknown = map[string]bool{"psn": true, "other_qps": true, "other_unreliable_qps": true, "earlier": true, "read": true}
)

// record keeps an event's fields, for its tooltip.
func (p *painter) record(kind *fields.Kind, e *placed) int {
	number, known := p.kindOf[kind]
	if !known {
		number, p.kindOf[kind] = len(p.kinds), len(p.kinds)
		p.kinds = append(p.kinds, recordKind{clip(kind.Name), append(clipAll(kind.Fields), clip(cmp.Or(kind.Text, "text")))})
	}
	values := append(make([]any, 0, len(kind.Fields)+2), number)
	for i := range kind.Fields {
		// A script's numbers have 53 bits.
		const exact = 1 << 53
		if field := kind.Fields[i]; kind.Unset(&e.Event, i) || e.Args[i] == 0 && noneAtZero[field] {
			values = append(values, nil)
		} else if e.Args[i] == event.Unknown && mayBeUnknown[field] {
			values = append(values, "not known")
		} else if name := kind.Label(&e.Event, i); name != "" {
			values = append(values, name)
		} else if value := e.Args[i]; value > exact || value < -exact {
			values = append(values, fmt.Sprintf("%#x", uint64(value)))
		} else {
			values = append(values, value)
		}
	}
	if e.Text != "" {
		values = append(values, clip(e.Text))
	}
	p.records = append(p.records, values)
	return len(p.records) - 1
}

func (p *painter) draw(e *placed) {
	kind := p.catalogs[e.host].Of(&e.Event)
	record := p.record(kind, e)
	switch e.Kind {
	case event.KindWait:
		p.drawWait(e, record)
	case event.KindNotify:
		p.drawNotify(e, record)
	case event.KindUnread:
		unread := event.As[event.Unread](&e.Event)
		p.mark(e.own, e.before(unread.Age), e.Time, label{Text: fields.UnreadInWords(unread), Tone: "waiting", Pale: true}, record)
	default:
		length := cmp.Or(kind.Value(&e.Event, "duration_ns"), kind.Value(&e.Event, "window_ns"), kind.Value(&e.Event, "previous_age_ns"))
		p.mark(e.own, e.before(length), e.Time, labelOf(kind, e), record)
	}
}

func (e *placed) before(age int64) int64 { return e.host.Clock.Before(e.Time, max(age, 0)) }

// drawWait draws the call, and the way of its event from the handler through the wake-up to the return.
func (p *painter) drawWait(e *placed, record int) {
	w := event.As[event.Wait](&e.Event)
	p.mark(e.own, e.before(w.Duration), e.Time, label{Text: w.Verb.String(), Tone: "wait"}, record)
	var from point
	if handler := p.lanes.byKey[keyOf(e.host, delivery, scope.CQ, w.CQ)]; handler != nil && w.NotifyAge > 0 {
		from = point{handler, e.before(w.NotifyAge)}
	}
	if e.also != nil {
		woken, ran := e.before(w.WakeAge), e.before(w.RunAge)
		// An off_cpu event has drawn a long delay already, with its reason.
		if n := len(e.also.Marks); n == 0 || e.also.key.Sort == 0 || e.also.Marks[n-1][0]+e.also.Marks[n-1][1] < (woken+ran)/2-p.origin {
			p.mark(e.also, woken, ran, label{Text: "woken, waiting for a CPU", Tone: "scheduler"}, record)
		}
		p.join(from, point{e.also, woken}, withinHost)
		from = point{e.also, ran}
	}
	p.join(from, point{e.own, e.Time}, withinHost)
}

// drawNotify draws each step from the interrupt, or else from the completion, to the handler.
func (p *painter) drawNotify(e *placed, record int) {
	n := event.As[event.Notify](&e.Event)
	step := func(l *lane, fromAge, toAge int64, text string, pale bool) {
		p.mark(l, e.before(fromAge), e.before(toAge), label{Text: text, Tone: "driver", Pale: pale}, record)
	}
	if e.also != nil {
		step(e.also, n.OriginAge, max(n.ThreadAge, n.QueuedAge), "interrupt", false)
		if n.ThreadAge > 0 {
			step(e.also, n.ThreadAge, n.QueuedAge, "interrupt thread", false)
		}
		p.join(point{e.also, e.before(n.OriginAge)}, point{e.own, e.Time}, withinHost)
	} else if n.OriginAge > n.QueuedAge {
		step(e.own, n.OriginAge, n.QueuedAge, "completion to handler", true)
	}
	if n.QueuedAge > 0 {
		step(e.own, n.QueuedAge, n.DeferredAge, "queued by the driver", true)
	}
	if n.DeferredAge > 0 {
		step(e.own, n.DeferredAge, 0, "tasklet or work item", false)
	}
	step(e.own, 0, 0, "handler", false)
}

func labelOf(kind *fields.Kind, e *placed) label {
	switch e.Kind {
	case event.KindCall:
		op := event.As[event.Call](&e.Event).Op
		return label{Text: op.String(), Tone: "call", Pale: op == event.OpAwait}
	case event.KindCompletion:
		c := event.As[event.Completion](&e.Event)
		if c.Status != event.StatusSuccess {
			return label{Text: c.Status.String(), Tone: "fault"}
		}
		return label{Text: c.Opcode.String() + " completes", Tone: "wire"}
	case event.KindErrorEntry:
		return label{Text: fields.ErrorInWords(event.As[event.ErrorEntry](&e.Event)), Tone: "fault", Leftward: true}
	case event.KindTransport:
		step := event.As[event.Transport](&e.Event).Step
		if step == event.StepSent || step == event.StepRecovered {
			return label{Text: step.String(), Tone: "wire"}
		}
		return label{Text: step.String(), Tone: "fault"}
	case event.KindMark:
		m := event.As[event.Mark](&e.Event)
		what := map[event.Stream]string{event.StreamRequest: "request", event.StreamAck: "ACK"}[m.Stream]
		if m.Arrived != 0 {
			return label{Text: cmp.Or(what, "message") + " arrived", Tone: "wire"}
		}
		return label{Text: cmp.Or(what, "message") + " left", Tone: "wire"}
	case event.KindOffCPU:
		off := event.As[event.OffCPU](&e.Event)
		if off.Reason == event.OffCPUTaken {
			return label{Text: "CPU taken by " + clip(e.Text), Tone: "fault"}
		}
		return label{Text: off.Reason.String(), Tone: "fault"}
	case event.KindCounter:
		return label{Text: fmt.Sprintf("%+d in this window", event.As[event.Counter](&e.Event).Delta), Tone: "fault", Pale: true}
	case event.KindLinkCounter:
		return label{Text: fmt.Sprintf("%+d in this window", event.As[event.LinkCounter](&e.Event).Delta), Tone: "waiting", Pale: true}
	case event.KindLost:
		return label{Text: "events lost", Tone: "waiting", Pale: true}
	case event.KindAsync:
		if code := event.As[event.Async](&e.Event).Code; code.Fatal() {
			return label{Text: code.String(), Tone: "fault"}
		}
	case event.KindCQState:
		if state := event.As[event.CQState](&e.Event); state.Queued > 0 {
			return label{Text: "holds " + units.Count(state.Queued, "completion"), Tone: "fault"}
		}
	case event.KindCM:
		return label{Text: event.As[event.CM](&e.Event).Step.String(), Tone: "plain"}
	}
	return label{Text: cmp.Or(plainWords[e.Kind], clip(kind.Name)), Tone: "plain"}
}

var plainWords = map[trace.Kind]string{
	event.KindSample: "counters read", event.KindLinkReading: "link read", event.KindCQState: "inspected", event.KindCQ: "created", event.KindQP: "created",
	event.KindQPAttr: "attributes", event.KindCQDestroy: "destroyed", event.KindQPDestroy: "destroyed", event.KindCMAddress: "address",
	event.KindQPLimits: "attributes", event.KindChannelLook: "inspected", event.KindUnmapped: "a registered region is unmapped",
}

// drawSummary draws what no one event records: retries from start to end, waits that never ended,
// and the phases of connections. It draws at most so many of each.
func (p *painter) drawSummary(host *merge.Host, most int) {
	bar := func(key laneKey, span model.Span, what label) {
		if l := p.lanes.byKey[key]; l != nil {
			p.mark(l, host.Clock.ToJob(span.Start), host.Clock.ToJob(span.End), what, noRecord)
		}
	}
	var episodes []*model.Episode
	for _, qp := range host.QPs {
		episodes = append(episodes, qp.Episodes...)
	}
	for _, episode := range longest(episodes, most, func(e *model.Episode) model.Span { return e.Span }) {
		what := label{Text: "waiting to retransmit", Tone: "fault", Pale: true}
		if episode.RNR {
			what.Text = "RNR back-off"
		}
		bar(qpKey(host, episode.QP.Device, episode.QP.QPN), episode.Span, what)
	}
	for _, w := range longest(host.Waits, most, func(w *model.Wait) model.Span { return w.Span }) {
		if w.Ongoing {
			bar(keyOf(host, waits, scope.Thread, w.TID), w.Span, label{Text: w.Verb.String() + ", not over", Tone: "wait"})
		}
	}
	for _, c := range host.Connections {
		for _, phase := range phasesOf(host, c) {
			bar(keyOf(host, connection, scope.Connection, c.Conn), phase.Span, phase.label)
		}
	}
}
