package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file puts a finding into words, once everything about it is decided.

func (f *Finding) explain(namesHosts bool) {
	t := fact.Text{Stall: f.stall, Title: f.Title(), NamesHosts: namesHosts}
	if w := f.stall.Wait; w != nil {
		tellWait(&t, w)
		if w.Flags&event.WaitBeforeAttach != 0 {
			f.Facts = slices.Insert(f.Facts, 0, fact.Fact(AsleepAlready{}))
		}
	}
	if f.stall.Poll != nil {
		tellPoll(&t, f.stall)
	}
	if p := f.stall.Phase; p != nil {
		tellHandshake(&t, p)
	}
	f.Facts, f.otherCauses = slices.Concat(f.Facts, f.queueStates(), f.otherCauses), nil
	for _, known := range f.Facts {
		known.Tell(&t)
	}
	f.tellCountedRetries(&t)
	slices.SortStableFunc(t.Story, func(x, y fact.Moment) int { return cmp.Compare(x.Time, y.Time) })
	// Two rules may leave the same question open.
	t.NotExcluded = slices.Compact(t.NotExcluded)
	f.Words, f.explained = t.Words, true
}

// tellCountedRetries adds the retries that came before a failure, where only counters show them and no claim rests on them.
func (f *Finding) tellCountedRetries(t *fact.Text) {
	if f.stall.Failure == nil || f.QP == nil || f.Duration == 0 || f.stall.Failure.Episode != nil {
		return
	}
	end := merge.End{Host: f.Host, QP: f.QP}
	t.Rises(end, evidence.StepsOf(end, f.stall.Span, driver.RNRReceived, driver.ACKTimeout, driver.AdaptiveResend, driver.GapReported))
}

// queueStates describes the finding's QP and its peer, or else the first few QPs that its thread waited on.
func (f *Finding) queueStates() (facts []fact.Fact) {
	const mostShown = 3
	s := f.stall
	var ends []merge.End
	if peer, traced := s.Job.Peer(f.QP); traced {
		ends = []merge.End{{Host: s.Host, QP: f.QP}, peer}
	} else if f.QP != nil {
		ends = []merge.End{{Host: s.Host, QP: f.QP}}
	} else if s.Wait != nil {
		for _, qp := range s.Wait.QPs() {
			if len(ends) == mostShown {
				break
			}
			if qp.AliveDuring(s.Span) {
				ends = append(ends, s.Wait.Own(qp))
			}
		}
	}
	for _, end := range ends {
		span := evidence.OnClockOf(end.Host, s.Host, s.Span)
		// A peer that went early in the stall has no state to show for it.
		if state, read := fact.QueueStateOf(end, span); read && (end.QP == f.QP || end.QP.AliveDuring(model.Instant(span.Middle()))) {
			facts = append(facts, state)
		}
	}
	return facts
}

// AsleepAlready is a wait that began before the recording.
type AsleepAlready struct{}

func (AsleepAlready) Tell(t *fact.Text) {
	t.Show("The thread was asleep already when the recording began, so the wait is longer than shown.")
}

func tellPoll(t *fact.Text, s *evidence.Stall) {
	if t.At(s.Host, s.Start, t.Thread(), "waits in %s", s.Call); s.Ongoing && deathDuring(s) != "" {
		t.At(s.Host, s.End, t.Thread(), "stops waiting: its process %s", deathDuring(s))
	} else if s.Ongoing {
		t.At(s.Host, s.End, t.Thread(), "is still waiting")
	} else {
		t.At(s.Host, s.End, t.Thread(), "goes on")
	}
}

// deathDuring says how a process ended, if that is what cut its stall off.
func deathDuring(s *evidence.Stall) string {
	// The threads of a process do not all end at once.
	const exitTime = time.Second
	if s == nil {
		return ""
	}
	switch process := s.Host.Processes[s.PID]; {
	case process == nil || process.Exited == 0 || !model.Instant(s.End).Widen(exitTime).Contains(process.Exited):
		return ""
	case process.Signal != 0:
		return fmt.Sprintf("was killed by signal %d", process.Signal)
	}
	return "exited"
}

// tellWait adds the moments that every wait has.
func tellWait(t *fact.Text, w *evidence.Wait) {
	at := func(time int64, actor, format string, args ...any) {
		if w.Contains(time) {
			t.At(w.Host, time, actor, format, args...)
		}
	}
	at(w.Start, t.Thread(), "waits in %s", w.Stall.Call)
	if c := w.Completion; c != nil && c.Status != event.StatusSuccess {
		at(c.Time, w.Host.DeviceName(w.CQs[0].Device), "QP %d fails: %v", c.QPN, c.Status)
	} else if c != nil {
		at(c.Time, w.Host.DeviceName(w.CQs[0].Device), "QP %d completes: %v", c.QPN, c.Opcode)
	}
	if d := w.Delivery; d != nil {
		if d.IRQ != 0 {
			at(d.Time-d.OriginAge, "kernel", "IRQ %d on CPU %d", d.IRQ, d.OriginCPU)
		}
		if w.Woken != 0 {
			at(d.Time, "kernel", "completion event, thread woken")
		} else {
			at(d.Time, "kernel", "completion event")
		}
	}
	if w.Woken != 0 && w.Ran-w.Woken >= int64(time.Millisecond) {
		at(w.Ran, t.Thread(), "gets a CPU")
	}
	switch {
	case w.Ongoing && deathDuring(w.Stall) != "":
		at(w.End, t.Thread(), "stops waiting: its process %s", deathDuring(w.Stall))
	case w.Ongoing:
		at(w.End, t.Thread(), "is still waiting")
	case w.Abandoned():
		at(w.End, t.Thread(), "stops waiting, with no event")
	default:
		at(w.End, t.Thread(), "returns")
	}
}
