package spells

import (
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

const stall, tick = int64(250 * time.Millisecond), int64(50 * time.Millisecond)

// attachedFor plays events as the recorder's loop would.
func attachedFor(p *Planner, events []trace.Event, length time.Duration) (total time.Duration) {
	for now := tick; now <= int64(length); now += tick {
		for ; len(events) > 0 && events[0].Time <= now; events = events[1:] {
			p.Add(&events[0])
		}
		if p.Wanted(now) {
			total += time.Duration(tick)
		}
	}
	return total
}

func TestOnlyAStopWithWorkAsksForASpell(t *testing.T) {
	const stuck = "1s send_queue qpn=17 motion=still work=stuck since_age_ns=100ms\n"
	for fixture, want := range map[string]time.Duration{
		stuck: 10 * time.Second,
		"1s completion_queue cq=1 motion=still unpolled=1 receives=1": 10 * time.Second,
		"1s completion_queue cq=1 motion=still unpolled=1 armed=next": 10 * time.Second,
		// More is posted behind the same stop, and then another stop follows.
		stuck + "30s send_queue qpn=17 motion=still work=stuck since_age_ns=29100ms": 10 * time.Second,
		stuck + "5s send_queue qpn=17 motion=still work=stuck since_age_ns=100ms":    14 * time.Second,

		stuck + "1100ms send_queue qpn=17 motion=moving":       0,
		stuck + "1100ms send_queue qpn=17 motion=transferring": 0,
		"1s send_queue qpn=17 motion=still work=done":          0,
		"1s send_queue qpn=17 motion=still work=unknown":       0,
		"1s completion_queue cq=1 motion=still armed=next":     0,
		"1s completion_queue cq=1 motion=still unpolled=9":     0,
	} {
		if got := attachedFor(NewPlanner(stall), tracetest.Events(t, fixture), time.Minute); got != want {
			t.Errorf("attached for %v, want %v, after:\n%s", got, want, fixture)
		}
	}
}

func TestADestroyedQueueIsForgotten(t *testing.T) {
	p := NewPlanner(stall)
	p.Add(new(event.New(1, event.SendQueue{Device: 2, QPN: 17, Motion: event.Still, Work: event.WorkStuck})))
	if p.Remove(queues.Gone{Time: 2, Device: 2, QPN: 17}); p.Wanted(2*stall) || len(p.waiting)+len(p.judged) > 0 {
		t.Error("it is still waited for")
	}
}

func TestEndlessStallsKeepToTheBudget(t *testing.T) {
	var events []trace.Event
	for at := time.Duration(0); at < 2*time.Hour; at += time.Second {
		events = append(events, event.New(int64(at), event.SendQueue{Motion: event.Still, Work: event.WorkStuck}))
	}
	const allowed = time.Minute + 2*time.Hour/20
	if got := attachedFor(NewPlanner(stall), events, 2*time.Hour); got > allowed || got < allowed-time.Minute {
		t.Errorf("attached for %v, want nearly %v", got, allowed)
	}
}
