// Package spells decides when a watch has its detailed probes attached.
package spells

import (
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

const (
	// A spell lasts this long after the latest stop, to see its repeats.
	length = int64(10 * time.Second)
	// The budget holds a minute, and a second of it comes back in twenty. The probes slow a busy
	// sleeper by a quarter, so even a host that never stops stalling loses about 1% to them.
	budget        = int64(time.Minute)
	secondsToEarn = 20
)

// Planner wants a spell whenever a queue has stood with work to do for the threshold, as far as its budget goes.
// An idle queue has no work, and so asks for none.
type Planner struct {
	stall int64
	// waiting holds when each stop began that has yet to last long enough, and judged the same for those that have.
	waiting, judged map[queues.Gone]int64
	// until is the end of the spell. The budget is full again at repaid.
	until, repaid int64
}

// NewPlanner makes a Planner for a threshold.
func NewPlanner(stall int64) *Planner {
	return &Planner{stall: stall, waiting: map[queues.Gone]int64{}, judged: map[queues.Gone]int64{}}
}

// Add takes the event of a reading.
func (p *Planner) Add(e *trace.Event) {
	switch e.Kind {
	case event.KindSendQueue:
		q := event.As[event.SendQueue](e)
		p.note(queues.Gone{Device: q.Device, QPN: q.QPN}, q.Motion == event.Still && q.Work >= event.WorkPending, e.Time-q.SinceAge)
	case event.KindCompletionQueue:
		// Programs leave the completions of sends to gather, and that is no stop unless an event is due.
		q := event.As[event.CompletionQueue](e)
		awaited := q.Receives > 0 || q.Unpolled > 0 && q.Armed == event.ArmedNext
		p.note(queues.Gone{CQ: q.CQ}, q.Motion == event.Still && awaited, e.Time-q.SinceAge)
	}
}

func (p *Planner) note(queue queues.Gone, stopped bool, since int64) {
	if judged, known := p.judged[queue]; !stopped {
		p.Remove(queue)
	} else if !known || judged != since {
		p.waiting[queue] = since
	}
}

// Remove forgets a queue.
func (p *Planner) Remove(queue queues.Gone) {
	queue.Time = 0
	delete(p.waiting, queue)
	delete(p.judged, queue)
}

// Wanted reports whether the probes should be attached now.
func (p *Planner) Wanted(now int64) bool {
	for queue, since := range p.waiting {
		if now-since >= p.stall {
			delete(p.waiting, queue)
			p.judged[queue] = since
			p.extend(now)
		}
	}
	return now < p.until
}

func (p *Planner) extend(now int64) {
	more := now + length - max(p.until, now)
	if repaid := max(p.repaid, now) + more*secondsToEarn; repaid-now <= budget*secondsToEarn {
		p.until, p.repaid = now+length, repaid
	}
}
