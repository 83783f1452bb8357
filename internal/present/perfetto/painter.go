package perfetto

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/present/fields"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// maxText is the most of an event's text that is shown.
const maxText = 4 << 10

// painter draws the events of one trace.
type painter struct {
	*packets
	group   *group
	host    *merge.Host
	catalog fields.Catalog
	flows   *flows
	comms   map[int64]string
}

func newPainter(p *packets, g *group, host *merge.Host, catalog fields.Catalog, shared *flows) *painter {
	return &painter{p, g, host, catalog, shared, map[int64]string{}}
}

// learn sees every event, drawn or not.
func (p *painter) learn(e *trace.Event) {
	if e.Kind == event.KindThread {
		p.comms[event.As[event.Thread](e).TID] = e.Text
	}
}

func (p *painter) draw(e *trace.Event) {
	kind := p.catalog.Of(e)
	switch e.Kind {
	case event.KindWait:
		p.drawWait(kind, e)
	case event.KindNotify:
		p.drawNotify(kind, e)
	case event.KindCall:
		call := event.As[event.Call](e)
		p.slice(p.thread(call.TID, "calls"), e.Time-call.Duration, e.Time, describe(call.Op.String(), kind, e))
	case event.KindOffCPU:
		off := event.As[event.OffCPU](e)
		p.slice(p.thread(off.TID, "scheduler"), e.Time-off.Duration, e.Time, describe(off.Reason.String(), kind, e))
	case event.KindMark:
		p.drawMark(kind, e)
	case event.KindErrorEntry:
		entry := event.As[event.ErrorEntry](e)
		name := fmt.Sprintf("QP %d's %s", entry.QPN, fields.ErrorInWords(entry))
		p.slice(p.cq(entry.CQ), e.Time-entry.Window, e.Time, describe(name, kind, e))
	case event.KindUnread:
		unread := event.As[event.Unread](e)
		p.slice(p.trackFor(kind, e), e.Time-unread.Age, e.Time, describe(fields.UnreadInWords(unread), kind, e))
	case event.KindStack:
		p.slice(p.thread(event.As[event.Stack](e).TID, "stacks"), e.Time, e.Time, describe(kind.Name, kind, e))
	case event.KindCounter:
		p.drawCounter(e)
	case event.KindLost:
		p.slice(p.group.track("Recorder"), e.Time-event.As[event.Lost](e).Window, e.Time, describe("events lost", kind, e))
	case event.KindLinkCounter:
		step := event.As[event.LinkCounter](e)
		track := p.group.track(fmt.Sprintf("Counter %s, %s port %d", e.Text, p.host.DeviceName(step.Device), step.Port))
		p.slice(track, e.Time-step.PreviousAge, e.Time, describe(fmt.Sprintf("%+d", step.Delta), kind, e))
	case event.KindSample, event.KindLinkReading:
		p.slice(p.group.track("Counters read"), e.Time, e.Time, describe(kind.Name, kind, e))
	case event.KindFacts, event.KindDeviceAdded, event.KindHistogram:
		// Their text is long, and is for programs.
		p.slice(p.group.track("Recorder"), e.Time, e.Time, named(kind.Name))
	default:
		p.slice(p.trackFor(kind, e), e.Time-kind.Value(e, "duration_ns"), e.Time, describe(title(kind, e), kind, e))
	}
}

// drawWait draws the call, and continues its event's arrow through the wake-up to the return.
func (p *painter) drawWait(kind *fields.Kind, e *trace.Event) {
	wait := event.As[event.Wait](e)
	waits := p.thread(wait.TID, "waits")
	p.slice(waits, e.Time-wait.Duration, e.Time, describe(wait.Verb.String(), kind, e))
	var flow uint64
	if wait.NotifyAge > 0 {
		flow = p.flows.delivered(cqID{p.host, wait.CQ}, e.Time, wait.NotifyAge)
	}
	if wait.WakeAge > 0 {
		flow = cmp.Or(flow, p.flows.next())
		p.slice(p.thread(wait.TID, "scheduler"), e.Time-wait.WakeAge, e.Time-wait.RunAge,
			named("wake-up to CPU").fixed(eventFlow, flow))
	}
	if flow != 0 {
		p.slice(waits, e.Time, e.Time, named("return").fixed(eventFlowEnd, flow))
	}
}

func (p *painter) drawNotify(kind *fields.Kind, e *trace.Event) {
	notify := event.As[event.Notify](e)
	name := "handler"
	if notify.IRQ != 0 {
		name = "interrupt to handler"
	} else if notify.OriginAge > 0 {
		name = "completion to handler"
	}
	flow := p.flows.notify(cqID{p.host, notify.CQ}, e.Time)
	p.slice(p.cq(notify.CQ), e.Time-notify.OriginAge, e.Time, describe(name, kind, e).fixed(eventFlow, flow))
}

func (p *painter) drawMark(kind *fields.Kind, e *trace.Event) {
	mark := event.As[event.Mark](e)
	name, flowField := "message left", protowire.Number(eventFlow)
	if mark.Arrived != 0 {
		name, flowField = "message arrived", eventFlowEnd
	}
	drawing := describe(name, kind, e)
	if flow := p.flows.mark(p.host, e.Time, mark); flow != 0 {
		drawing = drawing.fixed(flowField, flow)
	}
	p.slice(p.qp(mark.Device, mark.QPN), e.Time, e.Time, drawing)
}

func (p *painter) drawCounter(e *trace.Event) {
	counter := event.As[event.Counter](e)
	owner := fmt.Sprintf("port %d", counter.Port)
	if counter.QPN != 0 {
		owner = fmt.Sprintf("QP %d", counter.QPN)
	}
	t := p.group.track(fmt.Sprintf("Counter %s, %s %s", e.Text, p.host.DeviceName(counter.Device), owner))
	if len(t.lanes) == 0 {
		p.count(t, e.Time-counter.PreviousAge, counter.Value-counter.Delta)
	}
	p.count(t, e.Time, counter.Value)
}

// trackFor places any other event by its fields, so that new kinds need no code here.
func (p *painter) trackFor(kind *fields.Kind, e *trace.Event) *track {
	cq, tid, qpn := kind.Value(e, "cq"), kind.Value(e, "tid"), kind.Value(e, "qpn")
	switch conn := kind.Value(e, "conn"); {
	case conn != 0:
		return p.group.track(fmt.Sprintf("Connection %d", conn))
	case fields.OfProcess(e):
		return p.group.track(fmt.Sprintf("Process %d", kind.Value(e, "pid")))
	case tid != 0:
		return p.thread(tid, "waits")
	case cq != 0:
		return p.cq(cq)
	case qpn != 0:
		return p.qp(kind.Value(e, "device"), qpn)
	}
	return p.group.track("Recorder")
}

func (p *painter) thread(tid int64, aspect string) *track {
	return p.group.track(fmt.Sprintf("Thread %d %s: %s", tid, p.comms[tid], aspect))
}

func (p *painter) cq(cq int64) *track { return p.group.track(fmt.Sprintf("CQ %d", cq)) }

func (p *painter) qp(device, qpn int64) *track {
	return p.group.track(fmt.Sprintf("QP %d on %s", qpn, p.host.DeviceName(device)))
}

// title is the kind's name, with the label of its first enumerated field.
func title(kind *fields.Kind, e *trace.Event) string {
	for i := range kind.Fields {
		if label := kind.Label(e, i); label != "" && !kind.Unset(e, i) {
			return kind.Name + ": " + label
		}
	}
	return kind.Name
}

// describe starts a track event that lists the telling fields of e.
func describe(name string, kind *fields.Kind, e *trace.Event) message {
	m := named(name)
	for i, field := range kind.Fields {
		switch label := kind.Label(e, i); {
		case !kind.Telling(e, i):
		case label != "":
			m = m.annotateString(field, label)
		default:
			m = m.annotateInt(field, e.Args[i])
		}
	}
	return m.annotateString(cmp.Or(kind.Text, "text"), e.Text[:min(len(e.Text), maxText)])
}
