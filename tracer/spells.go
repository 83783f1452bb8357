//go:build linux && (amd64 || arm64)

package tracer

import (
	"fmt"
	"sync"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/probes"
	"github.com/rdmatrace/rdmatrace/tracer/internal/spells"
)

// retryAttaching is the rest after the detailed probes could not be attached.
const retryAttaching = int64(time.Minute)

// spellSource attaches a watch's detailed probes for a while after a queue stops. The kernel takes
// grace periods over that, so goroutines wait for it while the queues go on being read.
type spellSource struct {
	sourceDefaults
	tracer  *Tracer
	planner *spells.Planner
	// spell is set while the probes are at work, and attaching while a goroutine is about to give the next.
	spell     *probes.Spell
	attaching chan attachment
	detaching sync.WaitGroup
	notBefore int64
}

type attachment struct {
	spell *probes.Spell
	err   error
}

func openSpells(t *Tracer) (source, error) {
	if t.store == nil {
		return nil, nil
	}
	s := &spellSource{tracer: t, planner: spells.NewPlanner(int64(t.options.Stall))}
	t.notices.queueRead.listen(s.planner.Add)
	t.notices.queueGone.listen(s.planner.Remove)
	return s, nil
}

func (s *spellSource) poll(r round) time.Duration {
	switch wanted := s.planner.Wanted(r.began); {
	case r.last:
	case len(s.attaching) > 0:
		s.begun(<-s.attaching)
	case !wanted && s.spell != nil:
		s.end()
	case wanted && s.spell == nil && s.attaching == nil && r.began >= s.notBefore:
		done := make(chan attachment, 1)
		s.attaching = done
		go func() {
			s.detaching.Wait()
			spell, err := s.tracer.probes.AttachSpell()
			done <- attachment{spell, err}
		}()
	}
	if s.attaching != nil {
		return longestTick
	}
	return idleTick
}

func (s *spellSource) begun(a attachment) {
	t, at := s.tracer, now()
	if s.spell, s.attaching = a.spell, nil; a.err == nil {
		t.fail(t.probes.BeginSpell(s.spell, at))
		t.Emit(event.New(at, event.Detail{Attached: 1}))
		return
	}
	s.notBefore = at + retryAttaching
	sentence := fmt.Sprintf("The detailed probes could not be attached (%v).", a.err)
	t.Emit(event.NewText(at, event.Note{}, sentence))
	if t.options.Warn != nil {
		t.options.Warn(sentence)
	}
}

func (s *spellSource) end() {
	t := s.tracer
	t.Emit(event.New(now(), event.Detail{}))
	t.countSkips()
	t.fail(t.probes.EndSpell(s.spell))
	s.detaching.Go(s.spell.Detach)
	s.spell = nil
}

func (s *spellSource) close() {
	if s.attaching != nil {
		s.spell = (<-s.attaching).spell
	}
	if s.spell != nil {
		s.spell.Detach()
	}
	s.detaching.Wait()
}
