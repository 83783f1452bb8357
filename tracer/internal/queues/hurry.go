package queues

import (
	"math"
	"slices"
	"time"
)

const (
	// hurryGap is between the two readings that a stall asks for.
	hurryGap = 3 * int64(time.Millisecond)
	// A hurried reading is charged at least this much work, so there are at most forty a second.
	leastHurryCost = 100
	// Credit for them is earned at this rate, and can be saved up for a second.
	hurryRest, hurrySavings = int64(250 * time.Microsecond), int64(time.Second)
	// mostHurried is the largest process whose queues are all read. Of a larger one, only those that moved lately are.
	mostHurried = 512
)

// hurry is the readings between rounds, which give a state to stalls that are shorter than two periods.
type hurry struct {
	// wanted processes are read at next. stalled ones have been, and are read again when a stall ends.
	wanted, stalled []*process
	next            int64
	// spent is the time up to which credit has been used.
	spent int64
}

func (h *hurry) due() int64 {
	if len(h.wanted) == 0 {
		return math.MaxInt64
	}
	return h.next
}

func (h *hurry) want(p *process, readings int) {
	if p.hurried == 0 {
		h.wanted = append(h.wanted, p)
	}
	p.hurried = max(p.hurried, readings)
}

// Stalled has a process's queues read at once, and again a little later.
func (s *Sampler) Stalled(pid int64) {
	if p := s.processes[pid]; p != nil {
		s.hurry.want(p, 2)
		if !slices.Contains(s.hurry.stalled, p) {
			s.hurry.stalled = append(s.hurry.stalled, p)
		}
	}
}

// Relieved dates the end of a stall in any process that Stalled has named.
func (s *Sampler) Relieved() {
	for _, p := range s.hurry.stalled {
		s.hurry.want(p, 1)
	}
	s.hurry.stalled = nil
}

func (s *Sampler) beginHurried(at int64) {
	h := &s.hurry
	if at < h.due() {
		return
	}
	s.round++
	h.next, h.spent = at+hurryGap, max(h.spent, at-hurrySavings)
	h.wanted = slices.DeleteFunc(h.wanted, func(p *process) bool {
		if h.spent >= at {
			p.hurried = 0
			return true
		}
		start := s.work
		p.enlistAwake()
		s.readWatches(p.urgentWatches())
		s.readQueues(workPerPoll)
		h.spent += int64(max(s.work-start, leastHurryCost)) * hurryRest
		p.hurried--
		return p.hurried == 0
	})
}

func (p *process) urgentWatches() (watches []*watch) {
	if len(p.queues) > mostHurried {
		return slices.DeleteFunc(slices.Clone(p.sampler.warm), func(w *watch) bool { return w.process != p })
	}
	for q := range p.queues {
		for _, each := range q.words {
			if each == each.watch.words[0] {
				watches = append(watches, each.watch)
			}
		}
	}
	return watches
}
