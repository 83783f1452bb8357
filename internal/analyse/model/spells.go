package model

import (
	"math"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file keeps the spells in which a watch had its detailed probes attached.

func (s *Summarizer) addDetail(time int64, e *event.Detail) {
	spells, attached := s.summary.Spells, s.summary.openSpell() != nil
	switch {
	case e.Attached != 0 && !attached:
		s.summary.Spells = append(spells, Span{time, math.MaxInt64})
	case e.Attached == 0 && attached:
		spells[len(spells)-1].End = time
		for _, qp := range s.qps {
			qp.dropUnfinishedRetries(time, s.pause())
		}
	}
}

// dropUnfinishedRetries leaves a stall whose end the probes will miss to the readings, which see the whole of it.
func (q *QP) dropUnfinishedRetries(time, pause int64) {
	q.extendOpenEpisode(time)
	if episode := q.openEpisode(); episode != nil && episode.Ongoing {
		q.Episodes = q.Episodes[:len(q.Episodes)-1]
	}
	q.closeEpisode(pause)
	q.Refusals = slices.DeleteFunc(q.Refusals, func(r *Refusal) bool { return r.End >= time })
}

// joinedLate reports whether a watch's probes have missed the start of what a QP is doing. They may then take
// a resend for a first transmission, or an RNR wait for a timeout.
func (s *Summarizer) joinedLate(qp *QP) bool {
	if !s.summary.Meta.HasSpells() {
		return false
	}
	spell, sends := s.summary.openSpell(), qp.Sends.Last()
	return spell == nil || sends != nil && sends.Since < spell.Start && (HasWork(&sends.Is) || s.lostUntil > sends.told)
}

func (s *Summary) openSpell() *Span {
	if n := len(s.Spells); n > 0 && s.Spells[n-1].End == math.MaxInt64 {
		return &s.Spells[n-1]
	}
	return nil
}

// InSpell reports whether a watch had its detailed probes attached throughout a span.
func (s *Summary) InSpell(span Span) bool {
	return slices.ContainsFunc(During(s.Spells, span), func(spell Span) bool { return spell.Start <= span.Start && span.End <= spell.End })
}

// SpellShowsRetries reports whether a QP's retries during a span would be among its episodes, so that no counter
// has more to say. A stop of its sends may reach beyond the spell, and then has no episode.
func (s *Summary) SpellShowsRetries(qp *QP, span Span) bool {
	return s.InSpell(span) && s.decodes(qp.Driver.TransportProbes) && qp.Sends.Chief(span, HasWork) == nil &&
		s.lossDuring(QueueSubject(qp), origins[Resends], span) == nil
}

// sightInSpells is the capability for a signal that nothing but a driver's probes shows.
func (s *Summary) sightInSpells(signal Signal, span Span) Sight {
	switch {
	case !s.InSpell(span):
		return Sight{Gap: GapDetailOff}
	case signal == DeliveryPath:
		return Sight{Level: Exact}
	}
	return Sight{Gap: GapThinned}
}
