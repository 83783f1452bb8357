package live

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
)

// This file is for a watch, which tells of each finding once, and never of an idle peer.

// causePatience is how long past the threshold a stall may wait for a confirmed cause. Its thread's samples take that long.
const causePatience = 300 * time.Millisecond

// Alert is news of a finding. The finding is valid until the next call of Alerts.
type Alert struct {
	*diagnose.Finding
	// New is true the first time, and again if it gets another cause. Otherwise it has only lasted longer.
	New bool
	// Added is how much of its length no earlier Alert had.
	Added time.Duration
	// Age is how long ago it began.
	Age time.Duration
}

// Device is the name of the one that it is on, or empty.
func (a Alert) Device() string {
	if a.QP == nil {
		return ""
	}
	return a.QP.DeviceName
}

// Line says what it is. It holds text from the traced program.
func (a Alert) Line() string {
	line := subjectOf(a.Finding)
	if a.QP != nil {
		line += fmt.Sprintf(" on %s QP %d", a.Device(), a.QP.QPN)
	}
	if a.Confidence == diagnose.None {
		return fmt.Sprintf("%s: %s. %s", a.Cause, line, a.Summary)
	}
	return fmt.Sprintf("%s (%s): %s: %s", a.Cause, a.Confidence, line, a.Title())
}

// alerts holds the stalls that have been told, by pid.
type alerts struct {
	stalls map[int64][]*alerted
	// upTo is the time of the last analysis. lasting is true if a stall that has been told was not over by then.
	upTo    int64
	lasting bool
}

// alerted is a stall that has been told. From one analysis to the next, its dates may shift, and it may pass from a queue to a thread.
type alerted struct {
	model.Span
	tid     int64
	qp      *model.QP
	causes  []rules.Cause
	counted time.Duration
}

func (a *alerted) is(f *diagnose.Finding) bool {
	span := model.Span{Start: f.Start, End: f.End()}
	return (a.tid == f.TID || a.tid == 0 || f.TID == 0) && (a.qp == f.QP || a.qp == nil || f.QP == nil) &&
		a.Touches(span) && 2*a.Overlap(span) >= min(a.Duration(), span.Duration())
}

// Alerts gives the news since the last call. Use it in place of Poll.
func (w *Watcher) Alerts() (news []Alert) {
	now, a := w.catchUp(), &w.alerts
	defer w.forget(now)
	// A stop is told before it has lasted the threshold, and no event says when it has. A hang's length is brought up to date now and then.
	ripening := a.upTo-w.stirred < int64(w.threshold)
	if !w.unsettled && !ripening && (!a.lasting || now-a.upTo < memory) {
		return nil
	}
	findings, ready := w.analyse(now)
	a.lasting = false
	for _, f := range findings {
		if !ready(f) || f.Blameless() {
			continue
		}
		if alert, due := a.consider(f); due {
			alert.Age = time.Duration(now - f.Start)
			news = append(news, alert)
		}
	}
	a.upTo = now
	a.forget(now - 2*memory)
	return news
}

func (a *alerts) consider(f *diagnose.Finding) (Alert, bool) {
	i := slices.IndexFunc(a.stalls[f.PID], func(stall *alerted) bool { return stall.is(f) })
	// A finding loses or changes its cause as its evidence is forgotten.
	fading := !f.Ongoing && f.End() < a.upTo-memory/2
	if i < 0 {
		if fading || f.Confidence != diagnose.Confirmed && f.Ongoing && f.Duration < f.Host.Threshold+causePatience {
			return Alert{}, false
		}
		if a.stalls == nil {
			a.stalls = map[int64][]*alerted{}
		}
		i, a.stalls[f.PID] = len(a.stalls[f.PID]), append(a.stalls[f.PID], &alerted{Span: model.Instant(f.Start)})
	}
	stall := a.stalls[f.PID][i]
	stall.End, stall.tid, stall.qp = max(stall.End, f.End()), cmp.Or(stall.tid, f.TID), cmp.Or(stall.qp, f.QP)
	alert := Alert{Finding: f, Added: max(f.Duration-stall.counted, 0)}
	alert.New = stall.causes == nil || !fading && f.Cause != rules.Undetermined && !slices.Contains(stall.causes, f.Cause)
	if stall.counted += alert.Added; alert.New {
		stall.causes = append(stall.causes, f.Cause)
	} else if f.Cause == rules.Undetermined {
		known := *f
		known.Cause = stall.causes[len(stall.causes)-1]
		alert.Finding = &known
	}
	a.lasting = a.lasting || f.Ongoing
	return alert, alert.New || alert.Added > 0
}

func (a *alerts) forget(before int64) {
	for pid, stalls := range a.stalls {
		if a.stalls[pid] = slices.DeleteFunc(stalls, func(stall *alerted) bool { return stall.End < before }); len(a.stalls[pid]) == 0 {
			delete(a.stalls, pid)
		}
	}
}
