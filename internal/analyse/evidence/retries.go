package evidence

import (
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// stepSlack allows for a counter's step just before a wait begins, or a reading just after it ends.
const stepSlack = 5 * time.Millisecond

// Reason is why a sender retried.
type Reason int

// The reasons.
const (
	// NotReady is a receiver that had no receive posted.
	NotReady Reason = iota + 1
	// Lost is a packet or an acknowledgement that did not arrive.
	Lost
)

// Signal is what shows retries for this reason.
func (r Reason) Signal() model.Signal {
	if r == NotReady {
		return model.RNRWaits
	}
	return model.Resends
}

func reasonOf(episode *model.Episode) Reason {
	if episode.RNR {
		return NotReady
	}
	return Lost
}

// Retry is the time that a stall lost to retries for one reason. It has an Episode, a Refusal or Steps.
type Retry struct {
	Reason Reason
	// End is the stall's own QP. It is the sender, unless only the receiver was traced.
	End merge.End
	// Share is how much of the stall it covers.
	Share time.Duration
	// Episode is the longest of those that the sender's probes saw.
	Episode *model.Episode
	// Refusal is what the probes of the receiver, Refuser, saw.
	Refusal *model.Refusal
	Refuser merge.End
	// Steps are those of the counters. Suspects are the traced QPs that they fit, End's among them.
	// Untraced is true if they fit a QP that was not traced as well.
	Steps    []*model.CounterStep
	Suspects []*model.QP
	Untraced bool
	// Stuck is the stop of End's sends that the steps fit, or nil. Empty is the peer's receive queue as that began, if it had no receive.
	Stuck *Stuck
	Empty *model.State[event.ReceiveQueue]
	// Borrowed is true if the thread was not waiting for the sender's sends. One that was has the better claim.
	Borrowed bool

	episodes []*model.Episode
	stops    []*Stuck
}

// Retries gives the retries for a reason that could have held up the stall, on the best evidence there is.
func (s *Stall) Retries(reason Reason) (retries []*Retry) {
	if s.Retry != nil && s.Retry.Reason == reason {
		return []*Retry{s.Retry}
	}
	w := s.Wait
	if w == nil && s.Stuck != nil {
		return filter([]*Retry{s.Job.stuckRetry(s.Stuck, reason)}, isRetry)
	}
	if w == nil || s.Failure != nil || !w.ForCompletion() {
		return nil
	}
	own := w.probedRetry(reason, false)
	if own == nil && reason == NotReady {
		own = w.refusedRetry()
	}
	if own == nil {
		own = w.stuckRetry(reason, false)
	}
	if own == nil {
		own = w.countedRetry(reason)
	}
	return filter([]*Retry{own, w.probedRetry(reason, true), w.stuckRetry(reason, true)}, isRetry)
}

func isRetry(r *Retry) bool { return r != nil }

// probedRetry joins the episodes of the QPs whose sends the thread waited for, or else of its other QPs.
func (w *Wait) probedRetry(reason Reason, borrowed bool) *Retry {
	retry := Retry{Reason: reason, Borrowed: borrowed}
	var spans []model.Span
	for _, qp := range w.probed {
		for _, episode := range model.During(qp.Episodes, w.Span) {
			if w.awaitsSendsOf(qp) == borrowed || reasonOf(episode) != reason || w.endedDespite(episode.Span) {
				continue
			}
			retry.episodes, spans = append(retry.episodes, episode), append(spans, episode.Span)
			if retry.Episode == nil || w.Overlap(episode.Span) > w.Overlap(retry.Episode.Span) {
				retry.Episode, retry.End = episode, w.Own(qp)
			}
		}
	}
	if retry.Share = w.CoveredBy(spans); retry.Share == 0 {
		return nil
	}
	return new(retry)
}

// endedDespite recognises a wait that other work ended while a much longer retry went on: it was not for that.
func (w *Wait) endedDespite(retry model.Span) bool {
	return w.Delivery != nil && w.Delivery.Time < retry.End-int64(stepSlack) && 2*w.Overlap(retry) < retry.Duration()
}

// refusedRetry uses the receiver's NAKs, where the sender's side of them was not seen.
func (w *Wait) refusedRetry() (best *Retry) {
	for _, qp := range w.probed {
		refuser := w.Own(qp)
		if peer, traced := w.Job.Peer(qp); traced {
			if w.Host.ProbesTransport(qp.Device) {
				continue
			}
			refuser = peer
		}
		span := OnClockOf(refuser.Host, w.Host, w.Span)
		for _, refusal := range model.During(refuser.QP.Refusals, span) {
			share := span.Overlap(refusal.Span)
			if share > 0 && (best == nil || share > best.Share) && !w.endedDespite(OnClockOf(w.Host, refuser.Host, refusal.Span)) {
				best = &Retry{Reason: NotReady, End: w.Own(qp), Share: share, Refusal: refusal, Refuser: refuser}
			}
		}
	}
	return best
}

// EpisodeDuring finds an episode on any of the wait's QPs, whether or not the thread was waiting for it.
// It also reports whether other work ended the wait long before the episode was over.
func (w *Wait) EpisodeDuring(reason Reason) (episode *model.Episode, outlasted bool) {
	for _, qp := range w.probed {
		for _, episode := range model.During(qp.Episodes, w.Span) {
			if reasonOf(episode) == reason && w.Overlap(episode.Span) >= w.Host.Threshold/2 {
				return episode, w.endedDespite(episode.Span)
			}
		}
	}
	return nil, false
}

// reach widens a span to where the events may lie that tell of retries within it. An RNR NAK shows only
// as its back-off begins, and a lost packet only as its ACK timeout ends.
func (w *Wait) reach(signal model.Signal, span model.Span) model.Span {
	switch signal {
	case model.Resends:
		for _, qp := range w.carriers(signal) {
			span.End = max(span.End, w.End+int64(qp.ACKTimeout()))
		}
	case model.RNRWaits:
		// With no resend in the wait, only a back-off that covers half of it matters.
		span.Start = min(span.Start, w.Middle()-int64(longestRNRTimer))
		if slices.ContainsFunc(w.qps, func(qp *model.QP) bool { return len(model.TimesDuring(qp.Strays, w.Span)) > 0 }) {
			span.Start = min(span.Start, w.Start-timerSlack*int64(longestRNRTimer))
		}
	}
	return span
}

// OutcomeSight is how well the recording would have shown a failure as the end of the stall. Retries that
// were not seen to succeed may have failed up to a timer later.
func (s *Stall) OutcomeSight() model.Sight {
	span := s.Span
	if r := s.Retry; r != nil && r.Episode != nil && r.Episode.LastStep().Step != event.StepRecovered {
		span.End += timerSlack * int64(max(s.QP.ACKTimeout(), r.Episode.Backoff))
	}
	return s.SightOver(model.GivingUp, span)
}

// SenderMayBeLost reports whether a receiver alone tells of a retry, perhaps only because a trace lost its sender.
func (j *Job) SenderMayBeLost(r *Retry) bool {
	_, traced := j.Peer(r.End.QP)
	return !traced && r.Episode == nil && (r.Steps == nil || r.Steps[0].Meaning == driver.NoReceivePosted) &&
		slices.ContainsFunc(j.lossy, func(host *merge.Host) bool {
			return host.Sight(model.Subject{}, model.ControlVerbs, model.Instant(host.End)).Interrupted()
		})
}

// MayHideLoss lists the QPs of a hang that could have lost a packet, with no resend yet to show it.
func (w *Wait) MayHideLoss() []*model.QP {
	if !w.Ongoing {
		return nil
	}
	return filter(w.qps, func(qp *model.QP) bool {
		timeout := qp.ACKTimeout()
		return qp.Retries() && w.coexists(qp) && qp.Has(event.AttrTimeout) && (timeout == 0 || timeout > w.Duration()) &&
			!IdleFor(w.Own(qp), w.Span, w.Duration()/2)
	})
}

// SawNoRetries reports whether a QP's retries would have been seen throughout a span, and none was.
func SawNoRetries(end merge.End, span model.Span) bool {
	return SightOf(end, model.RNRWaits, span).Whole() && SightOf(end, model.Resends, span).Whole() &&
		len(model.During(end.QP.Episodes, span)) == 0 && !keptResending(end.QP, span) &&
		(end.Host.ProbesTransport(end.QP.Device) || len(StepsOf(end, span, senderRetries...)) == 0)
}

// keptResending recognises resends that no timer and no NAK asked for. Soft-RoCE makes them while its link refuses a packet.
func keptResending(qp *model.QP, span model.Span) bool {
	return len(model.TimesDuring(qp.Strays, span)) > 1
}

// Resender finds a QP of the wait that kept resending, in no episode. It may be nil.
func (w *Wait) Resender() *model.QP {
	if i := slices.IndexFunc(w.resenders, func(qp *model.QP) bool { return keptResending(qp, w.Span) }); i >= 0 {
		return w.resenders[i]
	}
	return nil
}
