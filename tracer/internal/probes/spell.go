//go:build linux && (amd64 || arm64)

package probes

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/cilium/ebpf/link"
)

// Spell is one attachment of the detailed probes. They do nothing outside BeginSpell and EndSpell.
type Spell struct{ links []link.Link }

// AttachSpell attaches all of them, or none. It waits for the kernel, and may be called from any goroutine.
func (s *Set) AttachSpell() (*Spell, error) {
	links, errs := make([]link.Link, len(s.detailed)), make([]error, len(s.detailed))
	// The order does not matter while they are idle, so they share what grace periods they can.
	var attaching sync.WaitGroup
	for i, p := range s.detailed {
		attaching.Go(func() {
			if attached, err := p.attach(p.program); err != nil {
				errs[i] = fmt.Errorf("%s: %s", p.row.hook, explainProbe(p.row, err))
			} else {
				links[i] = attached
			}
		})
	}
	attaching.Wait()
	if err := cmp.Or(errs...); err != nil {
		closeAll(slices.DeleteFunc(links, func(attached link.Link) bool { return attached == nil }))
		return nil, err
	}
	return &Spell{links}, nil
}

// BeginSpell sets the probes to work.
func (s *Set) BeginSpell(spell *Spell, at int64) error {
	for i, p := range s.detailed {
		s.countSkipsOf(p.row, p.program, spell.links[i])
	}
	s.inSpell = true
	return s.tables.Variables["spell_began"].Set(uint64(at))
}

// EndSpell makes them idle. Their skips must have been counted.
func (s *Set) EndSpell(spell *Spell) error {
	for _, attached := range spell.links {
		delete(s.skips, attached)
	}
	s.inSpell = false
	return s.tables.Variables["spell_began"].Set(uint64(0))
}

// BetweenSpells reports whether this is a watch whose detailed probes are idle.
func (s *Set) BetweenSpells() bool { return s.options.InSpells && !s.inSpell }

// Detach waits for the kernel, and may be called from any goroutine.
func (s *Spell) Detach() { closeAll(s.links) }
