package timeline

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/present/fields"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// longestText bounds what is shown of an event's text, in characters.
const longestText = 200

// narrator puts the events of one trace into words.
type narrator struct {
	host    *merge.Host
	catalog fields.Catalog
	// threads and connections hold names, by number.
	threads, connections map[int64]string
	// cqStates is what was last said of each CQ, which the recorder looks at again and again.
	cqStates map[int64]string
	// waitsBegan is the start of each thread's latest wait.
	waitsBegan map[int64]int64

	// now is the event's time, and lines what has been said of it.
	now   int64
	lines []line
}

func newNarrator(host *merge.Host, catalog fields.Catalog) *narrator {
	n := &narrator{
		host: host, catalog: catalog, threads: map[int64]string{}, connections: map[int64]string{},
		cqStates: map[int64]string{}, waitsBegan: map[int64]int64{},
	}
	for _, c := range host.Connections {
		n.connections[c.Conn] = fmt.Sprintf("%s conn %d", cmp.Or(c.Comm, "listener"), c.Conn)
	}
	return n
}

// learn sees every event, told or not.
func (n *narrator) learn(e *trace.Event) {
	if e.Kind == event.KindThread {
		n.threads[event.As[event.Thread](e).TID] = e.Text
	}
}

// silent events are the recorder's bookkeeping. Losses and states are told from the summary instead.
func silent(e *trace.Event) bool {
	switch e.Kind {
	case event.KindProcess, event.KindThread, event.KindStack, event.KindSample, event.KindHistogram, event.KindFacts, event.KindDeviceAdded,
		event.KindLost, event.KindLinkReading, event.KindConnection, event.KindCMAddress, event.KindPoster:
		return true
	}
	return fields.BeginsState(e)
}

// tell gives an event's lines: one for each instant that it records.
func (n *narrator) tell(e *trace.Event) []line {
	if silent(e) {
		return nil
	}
	n.now, n.lines = e.Time, nil
	switch e.Kind {
	case event.KindWait:
		n.tellWait(event.As[event.Wait](e))
	case event.KindWaiting:
		w := event.As[event.Waiting](e)
		n.tellWaitBegins(w.Age, w.TID, w.Verb, w.Flags)
	case event.KindNotify:
		n.tellNotify(event.As[event.Notify](e))
	case event.KindCall:
		n.tellCall(event.As[event.Call](e))
	case event.KindOffCPU:
		n.tellOffCPU(event.As[event.OffCPU](e), e.Text)
	case event.KindCQState:
		n.tellCQState(event.As[event.CQState](e))
	case event.KindCompletion:
		n.tellCompletion(event.As[event.Completion](e))
	case event.KindErrorEntry:
		n.tellErrorEntry(event.As[event.ErrorEntry](e))
	case event.KindUnread:
		unread := event.As[event.Unread](e)
		n.say(0, n.thread(unread.PID), "%s, for %s", fields.UnreadInWords(unread), took(unread.Age))
	case event.KindTransport:
		n.tellTransport(event.As[event.Transport](e))
	case event.KindMark:
		n.tellMark(event.As[event.Mark](e))
	case event.KindCounter:
		n.tellCounter(event.As[event.Counter](e), e.Text)
	case event.KindLinkCounter:
		step := event.As[event.LinkCounter](e)
		n.tellCounter(&event.Counter{Device: step.Device, Port: step.Port, Delta: step.Delta, PreviousAge: step.PreviousAge}, e.Text)
	case event.KindCM:
		step := event.As[event.CM](e)
		n.say(0, cmp.Or(n.connections[step.Conn], "connection"), "%s", diagnose.DescribeCM(*step))
	default:
		n.tellOther(e)
	}
	if troubling(e) && len(n.lines) > 0 {
		n.lines[len(n.lines)-1].role = trouble
	}
	return n.lines
}

// say adds a line for the instant that lies age before the event.
func (n *narrator) say(age int64, actor, format string, args ...any) {
	at := n.host.Clock.Before(n.now, age)
	n.lines = append(n.lines, line{time: at, host: n.host, actor: actor, words: fmt.Sprintf(format, args...)})
}

func (n *narrator) thread(tid int64) string {
	return fmt.Sprintf("%s %d", cmp.Or(n.threads[tid], "thread"), tid)
}

func (n *narrator) qp(device, qpn int64) string {
	return fmt.Sprintf("%s QP %d", n.host.DeviceName(device), qpn)
}

func cq(number int64) string { return fmt.Sprintf("CQ %d", number) }

func took(ns int64) string { return units.Duration(time.Duration(ns)) }

func (n *narrator) tellWaitBegins(age, tid int64, verb event.Verb, flags int64) {
	// A long wait has events while it lasts, and one when it ends.
	began := n.host.Clock.Before(n.now, age)
	if last, told := n.waitsBegan[tid]; told && time.Duration(began-last).Abs() <= rounding {
		return
	}
	n.waitsBegan[tid] = began
	switch {
	case flags&event.WaitBeforeAttach != 0:
		n.say(age, n.thread(tid), "is in %v already", verb)
	case verb.ForEvent():
		n.say(age, n.thread(tid), "waits in %v", verb)
	default:
		n.say(age, n.thread(tid), "calls %v", verb)
	}
}

func (n *narrator) tellWait(w *event.Wait) {
	thread := n.thread(w.TID)
	if !w.Verb.ForEvent() && w.Errno == 0 && w.Duration < int64(time.Millisecond) {
		n.say(w.Duration, thread, "%v (%s)", w.Verb, took(w.Duration))
		return
	}
	n.tellWaitBegins(w.Duration, w.TID, w.Verb, w.Flags)
	if w.WakeAge > 0 {
		n.say(w.WakeAge, thread, "is woken")
	}
	if w.RunAge > 0 {
		n.say(w.RunAge, thread, "gets a CPU")
	}
	outcome := ""
	if w.Errno != 0 {
		outcome = ": " + event.ErrnoText(w.Errno)
	} else if w.Flags&event.WaitAbandoned != 0 {
		outcome = ", with no event"
	}
	n.say(0, thread, "returns after %s%s", took(w.Duration), outcome)
}

func (n *narrator) tellNotify(e *event.Notify) {
	if e.IRQ != 0 {
		n.say(e.OriginAge, cq(e.CQ), "IRQ %d on CPU %d", e.IRQ, e.OriginCPU)
	}
	if e.ThreadAge > 0 {
		n.say(e.ThreadAge, cq(e.CQ), "%v's interrupt thread runs", e.Path)
	}
	deferred := "work item"
	if e.Path == event.PathMlx5 || e.Path == event.PathRxe {
		deferred = "tasklet"
	}
	if e.QueuedAge > 0 {
		n.say(e.QueuedAge, cq(e.CQ), "%v queues its %s", e.Path, deferred)
	}
	if e.DeferredAge > 0 {
		n.say(e.DeferredAge, cq(e.CQ), "the %s runs", deferred)
	}
	n.say(0, cq(e.CQ), "completion event on CPU %d", e.CPU)
}

func (n *narrator) tellCall(c *event.Call) {
	thread := n.thread(c.TID)
	switch c.Op {
	case event.OpAwait:
		n.say(0, thread, "has its completion, awaited for %s", took(c.Duration))
		return
	case event.OpPollCQ:
		n.say(0, thread, "%v gives %s", c.Op, units.Count(c.Value, "completion"))
		return
	}
	words := c.Op.String()
	if c.Op == event.OpArm && c.Value != 0 {
		words += ", solicited only"
	} else if c.Op != event.OpArm && c.QPN != 0 {
		words += fmt.Sprintf(" on QP %d", c.QPN)
	}
	if c.Duration > 0 {
		words += " (" + took(c.Duration) + ")"
	}
	n.say(c.Duration, thread, "%s", words)
}

func (n *narrator) tellOffCPU(e *event.OffCPU, holder string) {
	why := e.Reason.String()
	switch e.Reason {
	case event.OffCPUTaken:
		why = fmt.Sprintf("%s %d has CPU %d", clip(holder), e.HolderTID, e.CPU)
		if e.HolderTID == 0 {
			why = fmt.Sprintf("CPU %d is idle, and slow to wake", e.CPU)
		}
	case event.OffThrottled:
		why = "its CPU quota is spent"
	}
	n.say(0, n.thread(e.TID), "could not run for %s: %s", took(e.Duration), why)
	n.lines[0].role = trouble
}

func (n *narrator) tellCQState(e *event.CQState) {
	armed := map[event.Arming]string{event.NotArmed: "not armed", event.ArmedSolicited: "armed for solicited messages only"}[e.Armed]
	words := fmt.Sprintf("holds %s, and is %s", units.Count(e.Queued, "completion"), cmp.Or(armed, "armed"))
	// An empty, armed CQ is what any wait has, and would only break the gap.
	if n.cqStates[e.CQ] != words && (e.Queued > 0 || armed != "") {
		n.say(0, cq(e.CQ), "%s", words)
	}
	n.cqStates[e.CQ] = words
}

func lossLine(host *merge.Host, loss model.Loss, at int64) line {
	left := time.Duration(host.Clock.ToJob(loss.End) - at)
	words := fmt.Sprintf("loses up to %s in the next %s: %v", units.Count(loss.Count, "event"), units.Duration(left), loss.Reason)
	return line{time: at, host: host, actor: "recorder", words: words, role: trouble}
}

// tellOther goes by an event's fields, so that new kinds need no code here.
func (n *narrator) tellOther(e *trace.Event) {
	kind, actor := n.catalog.Of(e), "recorder"
	said := map[string]bool{"pid": true, "device": true, "mask": true, "observed": true}
	value := func(field string) int64 { return kind.Value(e, field) }
	switch {
	case value("tid") != 0:
		actor, said["tid"] = n.thread(value("tid")), true
	case value("qpn") != 0:
		actor, said["qpn"] = n.qp(value("device"), value("qpn")), true
	case value("cq") != 0:
		actor, said["cq"] = cq(value("cq")), true
	case fields.OfProcess(e):
		actor = n.thread(value("pid"))
	case e.Kind == event.KindAsync:
		actor = n.host.DeviceName(value("device"))
	}
	words := []string{cmp.Or(plainKinds[e.Kind], kind.Name)}
	for i, field := range kind.Fields {
		switch label := kind.Label(e, i); {
		case said[field] || !kind.Telling(e, i):
		case label != "":
			words = append(words, label)
		case strings.HasSuffix(field, "_ns"):
			words = append(words, strings.TrimSuffix(field, "_ns")+"="+took(e.Args[i]))
		default:
			words = append(words, fmt.Sprintf("%s=%d", field, e.Args[i]))
		}
	}
	n.say(0, actor, "%s %s", strings.Join(words, " "), clip(e.Text))
}

var plainKinds = map[trace.Kind]string{
	event.KindExit: "exits", event.KindCQ: "is created", event.KindQP: "is created", event.KindQPAttr: "has",
	event.KindCQDestroy: "is destroyed", event.KindQPDestroy: "is destroyed", event.KindAsync: "raises",
	event.KindUnacked: "waits for events to be acknowledged:", event.KindCPUUse: "was on a CPU:",
	event.KindLockWait: "waited for a QP's lock:", event.KindQPLimits: "has", event.KindDatagram: "addresses a datagram:",
	event.KindMemoryLimit: "has a limit on locked memory:", event.KindUnmapped: "no longer has the pages of a registered region:",
	event.KindChannelLook: "is overdue on its channel:",
}

func clip(s string) string { return fmt.Sprintf("%.*s", longestText, s) }
