package evidence

import (
	"cmp"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Pause is the time that one counter of pauses gained around a span, on the priority of one end of a connection.
type Pause struct {
	End merge.End
	// Steps touch the span, and are all of that counter.
	Steps []*model.LinkStep
	// Counted is their sum. Inside is the least of it that lies in the span, wherever in their windows the pauses came, and AtMost the most.
	Counted, Inside, AtMost time.Duration
}

// Ends lists a QP, and its peer if that was traced on another port.
func (j *Job) Ends(sender merge.End) []merge.End {
	if peer, traced := j.Peer(sender.QP); traced && !SharePort(sender, peer) {
		return []merge.End{sender, peer}
	}
	return []merge.End{sender}
}

// PausesOf lists the pauses at both ends of a connection, the longest first. Those in either direction hold up its packets or their ACKs.
func (j *Job) PausesOf(sender merge.End, span model.Span) (pauses []*Pause) {
	for _, end := range j.Ends(sender) {
		local := OnClockOf(end.Host, sender.Host, span)
		doubt := merge.ErrorBetween(end.Host, sender.Host)
		class := end.Host.ClassOf(end.QP)
		for _, step := range end.Host.LinkSteps(end.QP, local) {
			if !step.IsPauseTime() || step.Priority != driver.AllPriorities && (class == nil || class.Priority != step.Priority) {
				continue
			}
			i := slices.IndexFunc(pauses, func(p *Pause) bool { return p.End == end && p.Steps[0].Name == step.Name })
			if i < 0 {
				i, pauses = len(pauses), append(pauses, &Pause{End: end})
			}
			p, counted := pauses[i], time.Duration(min(step.Delta, step.Duration().Microseconds()))*time.Microsecond
			outside := step.Duration() - step.Overlap(local.Widen(-doubt))
			p.Steps, p.Counted, p.Inside = append(p.Steps, step), p.Counted+counted, min(p.Inside+max(0, counted-outside), span.Duration())
			p.AtMost += min(counted, step.Overlap(local))
		}
	}
	slices.SortStableFunc(pauses, func(x, y *Pause) int { return cmp.Compare(y.Inside, x.Inside) })
	return pauses
}

// Unvouched is a send queue that stopped as a wait began, with unsignalled sends that may or may not have left.
// UCX's are like that, since firmware is not asked about a DEVX QP.
type Unvouched struct {
	// Span is for how long it is known to have stood, up to the end of the wait.
	model.Span
	Sender merge.End
	Sends  *model.State[event.SendQueue]
	// Pauses are those over that span.
	Pauses []*Pause
}

// UnvouchedInPause finds such a queue of a waiting thread's process, on whose priority pauses may cover half of the time. It may be nil.
func (s *Stall) UnvouchedInPause() (found *Unvouched) {
	if s.Stuck != nil || s.Failure != nil || s.Poll == nil && (s.Wait == nil || !s.Wait.ForCompletion()) || !s.Host.PausedDuring(s.Span) {
		return nil
	}
	var qps []*model.QP
	if s.Wait != nil {
		qps = s.Wait.QPs()
	} else if party := s.Job.PartyOf(s.Host, s.PID); party != nil {
		for _, l := range party.links {
			qps = append(qps, l.qps...)
		}
	}
	for _, qp := range qps {
		sends := qp.Sends.At(s.Middle())
		if sends == nil || sends.Is.Motion != event.Still || sends.Is.Work != event.WorkUnknown || !qp.Retries() || 2*s.Overlap(sends.Span) < s.Duration() ||
			found != nil && sends.Since <= found.Start {
			continue
		}
		// Where both began before a stretch of a watch, they are taken to begin with it.
		since := max(sends.Since, s.Host.Start)
		if since < s.Start-int64(2*samplingLag(s.Host)) {
			continue
		}
		u := &Unvouched{Span: model.Span{Start: since, End: min(sends.End, s.End)}, Sender: merge.End{Host: s.Host, QP: qp}, Sends: sends}
		if u.Pauses = s.Job.PausesOf(u.Sender, u.Span); u.Pauses != nil && 2*u.Pauses[0].AtMost >= u.Duration() {
			found = u
		}
	}
	return found
}
