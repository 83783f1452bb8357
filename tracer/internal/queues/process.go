package queues

import (
	"maps"
	"slices"
	"unique"
)

// A process is the owner of queues.
type process struct {
	sampler *Sampler
	pid     int64
	view    view
	queues  map[*queue]struct{}
	cqs     map[int64]*completionQueue
	pages   map[uint64]*watch
	// awake may also hold queues that have since come to rest.
	awake []*queue
	// hurried is how many readings are wanted between rounds.
	hurried int
	// providerOffset is where libmlx5 keeps the indices of a send queue in its QP, once that has been found.
	providerOffset, providerSearches int

	// connected counts the queues that are. movedAt is the last reading that found one of them changed.
	connected int
	movedAt   int64
	// neglected are the CQs that stand still with receives in them.
	neglected map[*queue]struct{}
	// polled is as Host.Quiet was last told, or nil. stirred says that it may be out of date.
	polled     map[int64]uint64
	stirred    bool
	quietSince int64
}

func (s *Sampler) process(pid int64) *process {
	p := s.processes[pid]
	if p == nil {
		p = &process{
			sampler: s, pid: pid, view: view{Memory: s.Process(pid), sampler: s, pid: pid}, movedAt: s.Now(),
			queues: map[*queue]struct{}{}, cqs: map[int64]*completionQueue{}, pages: map[uint64]*watch{},
			neglected: map[*queue]struct{}{},
		}
		if s.processes[pid] = p; pid == 0 {
			p.view.Memory = s.Kernel
		}
	}
	return p
}

func (p *process) memoryOf(ring Ring) *view {
	if ring.InKernel {
		return &p.sampler.kernel
	}
	return &p.view
}

func (p *process) newQueue(name name, place Place, connected bool) *queue {
	q := &queue{name: name, process: p, connected: connected, obstacle: place.Obstacle, fresh: true, toldDepths: unique.Make(depths{})}
	p.queues[q] = struct{}{}
	if connected {
		p.connected++
	}
	q.wake()
	return q
}

// end stops reading a queue. What was read of it from that time on is dropped.
func (q *queue) end(at int64) {
	p, s := q.process, q.process.sampler
	q.unwatch()
	s.edge = s.edge || q.isHeldUp()
	q.goneAt, q.awake = at, false
	delete(p.queues, q)
	delete(p.neglected, q)
	if q.connected {
		p.connected--
	}
	if len(p.queues) == 0 {
		p.endQuiet()
		delete(s.processes, p.pid)
	}
}

func (p *process) enlistAwake() {
	p.awake = slices.DeleteFunc(p.awake, func(q *queue) bool {
		q.listed = q.awake
		return !q.listed
	})
	for _, q := range p.awake {
		p.sampler.enlist(q)
	}
}

// moved notes progress. Datagrams count only in a process that has nothing else.
func (p *process) moved(q *queue) {
	if q.connected || p.connected == 0 && q.sort != completions {
		if p.movedAt = q.readAt; len(p.neglected) == 0 {
			p.endQuiet()
		}
	}
}

func (p *process) endQuiet() {
	if p.polled != nil {
		p.polled = nil
		p.sampler.Quiet(p.pid, 0, nil)
	}
}

// endRound tells of a process in which the round found nothing to have moved, or which neglects a CQ.
func (p *process) endRound() {
	if p.pid == 0 {
		return // The kernel has no threads to sample.
	}
	since := p.movedAt
	for q := range p.neglected {
		since = min(since, q.since)
	}
	if since > p.sampler.began-period/2 {
		p.endQuiet()
		return
	}
	if p.polled == nil {
		p.quietSince = since
	} else if !p.stirred {
		return
	}
	polled := make(map[int64]uint64, len(p.cqs))
	for number, cq := range p.cqs {
		polled[number] = cq.polledAddress()
	}
	if p.stirred = false; p.polled == nil || !maps.Equal(polled, p.polled) {
		p.polled = polled
		p.sampler.Quiet(p.pid, p.quietSince, polled)
	}
}
