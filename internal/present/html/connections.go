package html

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/present/scope"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

var (
	inProgram = label{Text: "in the program", Tone: "plain", Pale: true}
	answering = label{Text: "awaiting the peer", Tone: "wait"}
	// phaseAfter is the phase that each step begins. The other steps change nothing.
	phaseAfter = map[event.CMStep]label{
		event.CMResolveAddress:  {Text: "resolving the address", Tone: "call"},
		event.CMAddressResolved: inProgram,
		event.CMResolveRoute:    {Text: "resolving the route", Tone: "driver"},
		event.CMRouteResolved:   inProgram,
		event.CMConnect:         answering,
		event.CMReplyArrived:    inProgram,
		event.CMRequestQueued:   {Text: "awaiting rdma_accept", Tone: "scheduler"},
		event.CMRequestDropped:  {Text: "request dropped", Tone: "fault"},
		event.CMAccept:          answering,
	}
	afterResend = label{Text: "after a resend", Tone: "waiting"}
	// outcomes end the set-up.
	outcomes = []event.CMStep{event.CMEstablished, event.CMReject, event.CMRejected, event.CMTimedOut, event.CMFailed, event.CMClosed}
)

// phase is a stretch of a connection's set-up, on its host's clock.
type phase struct {
	model.Span
	label label
}

func phasesOf(host *merge.Host, c *model.Connection) (phases []phase) {
	for _, step := range c.Steps {
		next, begins := phaseAfter[step.Step]
		if first, _ := c.First(step.Step); first != step && (step.Step == event.CMRequestSent || step.Step == event.CMReplySent) {
			next, begins = afterResend, true
		}
		over := slices.Contains(outcomes, step.Step)
		if len(phases) > 0 && (begins || over) {
			phases[len(phases)-1].End = step.Time
		}
		if over {
			break
		}
		if begins {
			phases = append(phases, phase{model.Span{Start: step.Time, End: max(step.Time, host.End)}, next})
		}
	}
	return phases
}

// connectionRow is one end of a connection, in the chart of them all.
type connectionRow struct {
	Name    string `json:"name"`
	Outcome string `json:"outcome"`
	Start   int64  `json:"start"`
	End     int64  `json:"end"`
	// Phases are start, length and label.
	Phases [][3]int64 `json:"phases"`
	// Lane is -1 if it has none of its own.
	Lane int `json:"lane"`
}

// connectionRows gives the slowest ends in the order that they began, and how many ends there are.
func (p *painter) connectionRows(job *merge.Job, most int) (rows []connectionRow, total int) {
	several := job.SeveralMachines()
	for _, host := range job.Hosts {
		for _, c := range host.Connections {
			if phases := phasesOf(host, c); len(phases) > 0 {
				rows = append(rows, p.connectionRow(host, c, phases, several))
			}
		}
	}
	total = len(rows)
	rows = longest(rows, most, func(r connectionRow) model.Span { return model.Span{Start: r.Start, End: r.End} })
	slices.SortStableFunc(rows, func(a, b connectionRow) int { return cmp.Compare(a.Start, b.Start) })
	return rows, total
}

func (p *painter) connectionRow(host *merge.Host, c *model.Connection, phases []phase, several bool) connectionRow {
	at := func(time int64) int64 { return host.Clock.ToJob(time) - p.origin }
	row := connectionRow{Outcome: "not over", Start: at(phases[0].Start), End: at(phases[len(phases)-1].End), Lane: -1}
	direction := "to"
	if c.Passive != 0 {
		direction = "from"
	}
	name := fmt.Sprintf("%s %d %s %v", cmp.Or(c.Comm, "listener"), c.PID, direction, c.Peer)
	if several {
		name = host.Name + " " + name
	}
	row.Name = clip(name)
	if step, ended := c.First(outcomes...); ended {
		row.Outcome = step.Step.String()
	}
	for _, phase := range phases {
		row.Phases = append(row.Phases, [3]int64{at(phase.Start), int64(phase.Duration()), int64(p.labels.number(phase.label))})
	}
	if l := p.lanes.byKey[keyOf(host, connection, scope.Connection, c.Conn)]; l != nil {
		row.Lane = l.index
	}
	return row
}

// longest gives at most so many items, the longest first.
func longest[T any](items []T, most int, spanOf func(T) model.Span) []T {
	return head(slices.SortedStableFunc(slices.Values(items), func(a, b T) int {
		return cmp.Compare(spanOf(b).Duration(), spanOf(a).Duration())
	}), most)
}
