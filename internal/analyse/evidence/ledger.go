package evidence

import (
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// ledger holds the retries that are in a finding already, so that none is reported twice.
type ledger struct {
	episodes map[*model.Episode]time.Duration
	stuck    map[*Stuck]time.Duration
	refusals map[*model.Refusal]bool
	steps    map[*model.CounterStep]bool
	// spans holds when a counter's steps were part of some finding, whether or not that names them.
	spans map[counterKey][]model.Span
}

// counterKey is the counters of one reason: the port's if qpn is 0, and else that QP's own.
type counterKey struct {
	port   *model.Port
	qpn    int64
	reason Reason
}

func newLedger() ledger {
	return ledger{
		map[*model.Episode]time.Duration{}, map[*Stuck]time.Duration{}, map[*model.Refusal]bool{}, map[*model.CounterStep]bool{}, map[counterKey][]model.Span{},
	}
}

func (l ledger) addSpan(end merge.End, reason Reason, span model.Span) {
	if port := end.Host.PortOf(end.QP); port != nil && !end.Host.ProbesTransport(end.QP.Device) {
		for _, key := range []counterKey{{port, 0, reason}, {port, end.QP.QPN, reason}} {
			l.spans[key] = append(l.spans[key], span)
		}
	}
}

// Spend records that a retry is the cause of a stall.
func (j *Job) Spend(retry *Retry, on *Stall) {
	for _, episode := range retry.episodes {
		j.ledger.episodes[episode] += on.Overlap(episode.Span)
	}
	for _, stuck := range retry.stops {
		j.ledger.stuck[stuck] += on.Overlap(stuck.Span)
	}
	for _, step := range retry.Steps {
		j.ledger.steps[step] = true
	}
	j.ledger.refusals[retry.Refusal] = true
	j.ledger.addSpan(retry.End, retry.Reason, on.Span)
}

// Spent reports whether a retry's episode or stop is the cause of some stall already.
func (j *Job) Spent(retry *Retry) bool {
	return j.ledger.episodes[retry.Episode] > 0 || j.ledger.stuck[retry.Stuck] > 0
}

// spendOnFailure takes the retries that led up to a failure.
func (j *Job) spendOnFailure(s *Stall) {
	f := s.Failure
	if f.Episode != nil {
		j.ledger.episodes[f.Episode] += f.Episode.Duration()
	}
	if f.Stuck != nil {
		j.ledger.stuck[f.Stuck] += f.Stuck.Duration()
	}
	// The last retry and the failure may fall on either side of a reading.
	span := s.Widen(2 * time.Duration(s.Host.Meta.CounterPeriod))
	switch f.Status {
	case event.StatusRetryExceeded:
		j.ledger.addSpan(f.End, Lost, span)
	case event.StatusRNRExceeded:
		j.ledger.addSpan(f.End, NotReady, span)
	}
	if f.LastRefusal != nil {
		j.ledger.addSpan(f.End, NotReady, model.Span{Start: min(s.Start, f.LastRefusal.Start), End: f.Time})
	}
}
