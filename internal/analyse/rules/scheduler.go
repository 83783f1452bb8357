package rules

import (
	"fmt"
	"strings"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Scheduler is a thread that could not run although nothing else held it up.
const Scheduler Cause = "scheduler"

var scheduler = Rule{
	Cause: Scheduler, Title: "the thread could not run", Class: Fault,
	Needs:    []model.Signal{model.Sleeps, model.Scheduling},
	Confirms: []model.Signal{model.Activities, model.CQEntries},
	Judge:    judgeScheduler,
	Clear: func(w *evidence.Wait) Facts {
		if _, prompt := deliveryTime(w); prompt {
			return Facts{ruledOut(Scheduler, fact.Phrase{}, model.Sleeps)}
		}
		return nil
	},
}

func judgeScheduler(s *evidence.Stall) []Claim {
	if s.Held != nil && s.Failure == nil {
		return judgeHeld(s)
	}
	w := s.Wait
	if w == nil || s.Failure != nil {
		return nil
	}
	kept := KeptOffCPU{Duration: w.KeptOffCPU()}
	if kept.Duration == 0 {
		return nil
	}
	if w.Woken != 0 {
		kept.WokenAfter, kept.RanAfter = time.Duration(w.Woken-w.Start), time.Duration(w.Ran-w.Woken)
	}
	var watched []model.OffCPU
	for _, off := range w.OffCPU {
		// With no look in between, a stretch shows only the task that ran last.
		if off.Reason == event.OffCPUTaken && s.SightOver(model.CPUHolders, off.Span).Gap == model.GapRecorderStopped {
			kept.Unwatched, kept.lastHolder = kept.Unwatched+w.Runnable().Overlap(off.Span), chiefHolder(w, []model.OffCPU{off})
		} else {
			watched = append(watched, off)
		}
	}
	if kept.Holder = chiefHolder(w, watched); kept.Holder != nil && kept.Holder.reason == event.OffThrottled {
		kept.Holder.Cgroup = s.ThrottledCgroup()
	}
	return []Claim{{Share: kept.Duration, Direct: true, Culprit: s.Host, Facts: Facts{kept}}}
}

// chiefHolder finds the task or condition that kept the thread waiting longest, or nil.
func chiefHolder(w *evidence.Wait, stretches []model.OffCPU) (chief *Holder) {
	type key struct {
		reason event.OffReason
		tid    int64
	}
	spans := map[key][]model.Span{}
	for _, off := range stretches {
		key := key{off.Reason, off.HolderTID}
		spans[key] = append(spans[key], off.Span)
		if held := w.Runnable().CoveredBy(spans[key]); held > 0 && (chief == nil || held > chief.Duration) {
			chief = &Holder{off.Reason.String(), held, off.CPU, off.HolderTID, off.Holder, off.HolderPolicy, "", off.Reason}
		}
	}
	return chief
}

// KeptOffCPU is the time that a thread could not run.
type KeptOffCPU struct {
	Duration time.Duration `json:"duration_ns"`
	// WokenAfter is from the wait's start to the wake-up, and RanAfter from there to getting a CPU.
	WokenAfter time.Duration `json:"woken_after_ns,omitempty"`
	RanAfter   time.Duration `json:"ran_after_ns,omitempty"`
	Holder     *Holder       `json:"holder,omitempty"`
	// Unwatched is the part in which the recorder did not run either. lastHolder had the CPU at the end of that.
	Unwatched  time.Duration `json:"unwatched_ns,omitempty"`
	lastHolder *Holder
}

// Holder is what the scheduler's state showed for some of that time. A TID of 0 is an idle CPU.
type Holder struct {
	Reason   string        `json:"reason"`
	Duration time.Duration `json:"duration_ns"`
	CPU      int64         `json:"cpu"`
	TID      int64         `json:"tid"`
	Comm     string        `json:"comm"`
	Policy   int64         `json:"policy"`
	// Cgroup is the one whose quota ran out, if that is known.
	Cgroup string `json:"cgroup,omitempty"`

	reason event.OffReason
}

func (f KeptOffCPU) Tell(t *fact.Text) {
	lead := fmt.Sprintf("%s could not run for %s", t.Waiter(), units.Duration(f.Duration))
	if w := t.Stall.Wait; w != nil && w.Verb.OnChannel() {
		lead += " after its event was delivered"
	}
	if f.WokenAfter+f.RanAfter > 0 {
		t.Show("The event woke it at +%s, and it got a CPU %s later.", units.Duration(f.WokenAfter), units.Duration(f.RanAfter))
	}
	if f.Holder != nil {
		t.Show("The scheduler's state showed %v for %s of that time.", f.Holder, units.Duration(f.Holder.Duration))
	}
	if f.lastHolder != nil {
		t.Show("The recorder did not run for %s of that time, and saw only %v at the end of it.", units.Duration(f.Unwatched), f.lastHolder)
	}
	switch h := f.Holder; {
	case 2*f.Unwatched > f.Duration:
		t.Say("%s. The recorder did not run either, so what held the CPU is not known.", lead)
		t.Advice = "Look for a real-time task or an overloaded host. To name it, record again with the recorder on a CPU of its own."
	case h == nil || 2*h.Duration < f.Duration:
		t.Say("%s; no single task held its CPU.", lead)
		t.Advice = "Run fewer threads than CPUs, or pin the waiting thread to a CPU of its own."
	case h.reason == event.OffStopped:
		t.Say("%s: it was stopped, by a signal, a debugger or its cgroup's freezer.", lead)
		t.Advice = "Find what stops the process: job control, a debugger or tracer, a paused container, or a batch system that suspends jobs."
	case h.reason == event.OffThrottled:
		t.Say("%s: %s had used up its CPU quota.", lead, strings.TrimSpace("its cgroup "+h.Cgroup))
		t.Advice = "Raise the cgroup's cpu.max (the container's CPU limit), or stop the threads that spin it away. " +
			"cpu.stat counts these as nr_throttled."
	case h.TID == 0:
		t.Say("%s, although CPU %d was idle.", lead, h.CPU)
		t.Advice = "An idle CPU was slow to respond. Limit its deep idle states; in a virtual machine, check the steal time."
	default:
		t.Say("%s: %s held CPU %d.", lead, h.task(), h.CPU)
		t.Advice = "Give the waiting thread and that task different CPUs, or give the waiting thread the higher priority."
	}
}

func (h *Holder) String() string {
	switch {
	case h.reason == event.OffStopped:
		return "the thread stopped"
	case h.reason == event.OffThrottled:
		return "its cgroup throttled"
	case h.TID == 0:
		return fmt.Sprintf("CPU %d idle", h.CPU)
	}
	return fmt.Sprintf("%s on CPU %d", h.task(), h.CPU)
}

func (h *Holder) task() string {
	policy := map[int64]string{1: ", SCHED_FIFO", 2: ", SCHED_RR", 6: ", SCHED_DEADLINE"}[h.Policy]
	return fmt.Sprintf("%s (tid %d%s)", h.Comm, h.TID, policy)
}
