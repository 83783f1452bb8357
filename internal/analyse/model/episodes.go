package model

import (
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

const (
	// maxSteps is how much of an episode's story is kept: its first steps and its last.
	maxSteps = 8
	// answerTime is longer than any fabric takes to answer a resend. rdmavt does not show a
	// recovery that completes nothing, so a longer silence after a resend means that it worked.
	answerTime = int64(100 * time.Millisecond)
	// timerSlack is how many times its nominal length the standard lets an ACK timeout last.
	timerSlack = 4
)

// Episode is a stretch in which a sender made no progress, for one reason.
type Episode struct {
	Span
	QP *QP
	// RNR is true if it waited out RNR NAKs, and false if it resent what was lost.
	RNR bool
	// Ongoing is true if it was still retrying when the QP or the recording ended.
	Ongoing bool
	// Estimated is true if Start was worked out from the QP's timeout.
	Estimated bool
	// Deferred is true if its NAK came during the episode before, and the driver acted on it only now.
	Deferred                bool
	NAKs, Timeouts, SeqNAKs int64
	Backoff                 time.Duration
	// PSN is the first packet that was held up, or -1.
	PSN   int64
	Steps []TransportStep
	// Omitted is what lies between its first steps and its last.
	Omitted Omission

	closed     bool
	backingOff bool
	resends    int64
}

// Omission counts the steps that were not kept, so that their time is not taken for silence.
type Omission struct {
	Span
	Steps, Resends int64
}

func (o *Omission) add(time, steps int64, resends bool) {
	if o.Steps == 0 {
		o.Start = time
	}
	if o.End, o.Steps = time, o.Steps+steps; resends {
		o.Resends += steps
	}
}

// TransportStep is an event.Transport with its time.
type TransportStep struct {
	event.Transport
	Time int64
}

// LastStep is the latest thing that was seen of the episode.
func (e *Episode) LastStep() TransportStep { return e.Steps[len(e.Steps)-1] }

// Refusal is a receiver answering one request with RNR NAKs, until the last back-off ran out.
type Refusal struct {
	Span
	QP      *QP
	NAKs    int64
	Backoff time.Duration
	// Posted is when a receive was next posted, or 0 if that was not seen.
	Posted int64

	psn int64
}

func (s *Summarizer) addTransport(now int64, e *event.Transport) {
	qp := s.qps[qpKey{e.Device, e.QPN}]
	if qp == nil || s.joinedLate(qp) {
		return
	}
	switch e.Step {
	case event.StepSent:
		qp.Resumed = append(qp.Resumed, now)
	case event.StepDuplicate:
		qp.Duplicates = appendSparse(qp.Duplicates, now, s.pause())
	case event.StepSeqNAKSent:
		qp.Gaps = appendSparse(qp.Gaps, now, s.pause())
	case event.StepRNRSent:
		s.addRefusal(now, qp, e)
	case event.StepRNRReceived, event.StepResent, event.StepTimedOut, event.StepSeqNAKReceived, event.StepRecovered:
		if s.lostSince(qp) {
			qp.closeLapsedEpisode(now, s.pause())
		}
		qp.addSenderStep(TransportStep{*e, now}, s.pause())
	}
}

// lostSince reports whether events have gone missing since the last step of a QP's open episode.
func (s *Summarizer) lostSince(qp *QP) bool {
	episode := qp.openEpisode()
	return episode != nil && s.lostUntil >= episode.LastStep().Time
}

// closeLapsedEpisode ends an episode whose timer ran out long ago, so that it is not joined to the next.
func (q *QP) closeLapsedEpisode(now, pause int64) {
	if q.extendOpenEpisode(now); !q.openEpisode().Ongoing {
		q.closeEpisode(pause)
	}
}

func appendSparse(times []int64, now, gap int64) []int64 {
	if len(times) > 0 && now-times[len(times)-1] < gap {
		return times
	}
	return append(times, now)
}

func (q *QP) addSenderStep(step TransportStep, pause int64) {
	timeout := int64(q.ACKTimeout())
	if q.Driver.ResendsCountAsTimeouts && step.Step == event.StepTimedOut && q.recogniseResend(step) {
		step.Step = event.StepResent
	}
	episode := q.openEpisode()
	if episode != nil && !episode.continuesWith(step, timeout) {
		q.closeEpisode(pause)
		episode = nil
	}
	if episode == nil {
		if step.Step == event.StepResent || step.Step == event.StepRecovered {
			q.Strays = appendSparse(q.Strays, step.Time, pause)
			return
		}
		episode = q.beginEpisode(step, timeout)
	}
	episode.take(step)
	if step.Step == event.StepRecovered {
		episode.Ongoing = false
		q.closeEpisode(pause)
	}
}

func (e *Episode) continuesWith(step TransportStep, timeout int64) bool {
	last := e.LastStep()
	e.End, e.Ongoing = last.Time, false
	silence := step.Time - last.Time
	switch step.Step {
	case event.StepTimedOut:
		return !e.RNR && (step.SentAge >= silence/2 || silence <= timerSlack*timeout+answerTime)
	case event.StepRNRReceived:
		return e.RNR && (e.backingOff || silence <= answerTime && step.PSN == e.PSN)
	default:
		// rxe shows PSNs, and every recovery with them.
		return e.backingOff || silence <= answerTime || step.PSN >= 0
	}
}

func (q *QP) beginEpisode(step TransportStep, timeout int64) *Episode {
	episode := &Episode{Span: Span{step.Time, step.Time}, QP: q, RNR: step.Step == event.StepRNRReceived, PSN: step.PSN}
	switch {
	case episode.RNR:
	case step.SentAge > 0:
		episode.Start -= step.SentAge
	case step.Step == event.StepTimedOut:
		episode.Start, episode.Estimated = step.Time-timeout, true
	}
	q.Episodes = append(q.Episodes, episode)
	return episode
}

func (e *Episode) take(step TransportStep) {
	count := max(step.Count, 1)
	switch step.Step {
	case event.StepRNRReceived:
		e.NAKs += count
		e.Backoff, e.backingOff = time.Duration(step.Backoff), true
	case event.StepTimedOut:
		e.Timeouts += count
	case event.StepSeqNAKReceived:
		e.SeqNAKs += count
	case event.StepResent:
		e.resends += count
		e.backingOff = false
	default:
		e.backingOff = false
	}
	if e.End = step.Time; len(e.Steps) == maxSteps {
		last := e.LastStep()
		e.Omitted.add(last.Time, max(last.Count, 1), last.Step == event.StepResent || last.Step == event.StepTimedOut)
	}
	e.Steps = append(e.Steps[:min(len(e.Steps), maxSteps-1)], step)
}

func (q *QP) openEpisode() *Episode {
	if n := len(q.Episodes); n > 0 && !q.Episodes[n-1].closed {
		return q.Episodes[n-1]
	}
	return nil
}

// closeEpisode ends the open episode, and forgets it if it is too short to explain a stall.
func (q *QP) closeEpisode(pause int64) {
	episode := q.openEpisode()
	if episode == nil {
		return
	}
	episode.closed = true
	if episode.End-episode.Start < pause {
		q.Episodes = q.Episodes[:len(q.Episodes)-1]
	}
}

// extendOpenEpisode brings the open episode up to now, if its timer could still be running.
func (q *QP) extendOpenEpisode(now int64) {
	episode := q.openEpisode()
	if episode == nil {
		return
	}
	last := episode.LastStep()
	patience := timerSlack * max(int64(q.ACKTimeout()), last.SentAge)
	if episode.RNR {
		patience = timerSlack * int64(episode.Backoff)
	}
	// Without PSNs, a resend that worked looks like one that is still unanswered.
	unanswered := episode.backingOff || last.PSN >= 0 || now-last.Time <= answerTime
	episode.Ongoing = unanswered && now-last.Time <= patience+answerTime
	episode.End = last.Time
	switch {
	case episode.Ongoing:
		episode.End = max(now, last.Time)
	case episode.backingOff:
		// The resend was not seen, but it cannot have come sooner.
		episode.End, episode.Estimated = last.Time+int64(episode.Backoff), true
	}
}

func (s *Summarizer) addRefusal(now int64, qp *QP, e *event.Transport) {
	if n := len(qp.Refusals); n > 0 {
		last := qp.Refusals[n-1]
		if last.psn == e.PSN && now <= last.End+timerSlack*e.Backoff+answerTime {
			last.End = now + e.Backoff
			last.NAKs += max(e.Count, 1)
			return
		}
		if last.End-last.Start < s.pause() {
			qp.Refusals = qp.Refusals[:n-1]
		}
	}
	refusal := &Refusal{
		Span: Span{now, now + e.Backoff}, QP: qp, NAKs: max(e.Count, 1), Backoff: time.Duration(e.Backoff), psn: e.PSN,
	}
	qp.Refusals = append(qp.Refusals, refusal)
	s.unposted = slices.DeleteFunc(s.unposted, func(r *Refusal) bool { return r.QP == qp || r.QP.Destroyed != 0 })
	s.unposted = append(s.unposted, refusal)
}

func (s *Summarizer) answerRefusals(now int64, served func(*QP) bool) {
	if len(s.unposted) == 0 {
		return
	}
	s.unposted = slices.DeleteFunc(s.unposted, func(refusal *Refusal) bool {
		if served(refusal.QP) && now >= refusal.Start {
			refusal.Posted = now
		}
		return refusal.Posted != 0
	})
}
