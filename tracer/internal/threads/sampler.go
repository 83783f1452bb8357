//go:build linux && (amd64 || arm64)

// Package threads finds out what the threads of a process are at, while its queues are quiet. The
// scheduler tells of those that do not run. Those that do are watched for a moment through perf:
// a watchpoint shows a poll, whatever code makes it. No thread is stopped, signalled or written to.
package threads

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/record/ustack"
	"github.com/rdmatrace/rdmatrace/trace"
	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
	"github.com/rdmatrace/rdmatrace/tracer/internal/probes"
)

// Period is how often a thread is looked at, until its state has lasted.
const Period = 100 * time.Millisecond

const (
	period = int64(Period)
	// tick is the pace while a trap is set.
	tick  = period / 4
	never = int64(math.MaxInt64)
	// mostTraps bounds the descriptors and the locked memory in use. Further threads wait their turn.
	mostTraps = 128
	// After a round the sampler rests for each thing that it did, several times as long as that takes.
	// So it is not kept busy by many threads that change at once, and its pace does not depend on the host's load.
	restPerLook  = int64(10 * time.Microsecond)
	restPerTrap  = int64(500 * time.Microsecond)
	restPerStack = int64(2 * time.Millisecond)
	// A process's threads are listed once a second, or less often if they are thousands.
	soonestListing   = 10 * period
	listingPerThread = int64(2 * time.Millisecond)
	// With fewer than manyThreads, they are also listed whenever it goes quiet.
	manyThreads = 256
)

// Options is what a Sampler works with.
type Options struct {
	Probes     *probes.Set
	Symbolizer *ustack.Symbolizer
	// VerbsFiles lists the RDMA devices that any process has open.
	VerbsFiles func() []bpfobj.ProbesDeviceFile
	Now        func() int64
	Emit       func(...trace.Event)
}

// Sampler samples on a goroutine of its own. Its methods may be called from any.
type Sampler struct {
	Options

	mutex sync.Mutex
	news  map[int]news
	wake  chan struct{}
	// settled is as of the last round.
	settled atomic.Bool

	stop             chan struct{}
	toCopy, toUnwind chan stackJob
	running          sync.WaitGroup

	// These belong to the goroutine that samples.
	self      int
	processes map[int]*process
	traps     int
	rest      int64
	files     kept[[]bpfobj.ProbesDeviceFile]
	// unknown is set when a thread has turned up that the probes have not met.
	unknown bool
	// ending is set for the last round.
	ending bool
}

// news is the latest word on a process.
type news struct {
	// told is set if quiet and polled are news, and hidden if it has queues that are not read.
	told, quiet, hidden bool
	polled              map[int64]uint64
}

type process struct {
	pid           int
	quiet, hidden bool
	polled        map[int64]uint64
	queues        queues
	regions       kept[regions]
	threads       map[int]*thread
	// unmet holds the threads that the probes did not know at the last listing, such as a first thread that has exited.
	unmet       map[int]bool
	nextListing int64
}

// New makes a Sampler, which takes news at once but does not sample until Begin.
func New(options Options) *Sampler {
	return &Sampler{
		Options: options, news: map[int]news{}, wake: make(chan struct{}, 1), stop: make(chan struct{}),
		toCopy: make(chan stackJob, stackBacklog), toUnwind: make(chan stackJob, stackBacklog),
		self: os.Getpid(), processes: map[int]*process{},
	}
}

// Quiet begins to sample a process. polled has the word that a poller of each CQ reads, or 0 where that is not known.
func (s *Sampler) Quiet(pid int, polled map[int64]uint64) {
	s.update(pid, func(n *news) { n.told, n.quiet, n.polled = true, true, polled })
}

// Moving ends that.
func (s *Sampler) Moving(pid int) {
	s.update(pid, func(n *news) { n.told, n.quiet, n.polled = true, false, nil })
}

// Hidden says that a process has queues which nobody reads. It is sampled from then on.
func (s *Sampler) Hidden(pid int) { s.update(pid, func(n *news) { n.hidden = true }) }

func (s *Sampler) update(pid int, change func(*news)) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	latest := s.news[pid]
	change(&latest)
	s.news[pid] = latest
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Begin starts to sample.
func (s *Sampler) Begin() {
	s.running.Go(s.run)
	s.running.Go(s.copyStacks)
	s.running.Go(s.unwind)
}

// Settled reports whether every thread that is being sampled has had a state told, and its stack taken.
func (s *Sampler) Settled() bool { return s.settled.Load() }

// Close takes a last look, and waits for the stacks. It may be called only once.
func (s *Sampler) Close() {
	close(s.stop)
	s.running.Wait()
}

func (s *Sampler) run() {
	defer close(s.toCopy)
	var anchor anchor
	defer anchor.close()
	for {
		s.rest = 0
		due := s.round()
		due = min(due, anchor.follow(s.traps > 0, s.Now()))
		if !s.await(s.rest, nil) || !s.await(due-s.Now(), s.wake) {
			break
		}
	}
	s.ending = true
	s.round()
	for _, p := range s.processes {
		for _, t := range p.threads {
			s.disarm(t)
		}
	}
}

// await gives false if the sampler is to stop.
func (s *Sampler) await(nanoseconds int64, wake <-chan struct{}) bool {
	select {
	case <-s.stop:
		return false
	case <-wake:
	case <-time.After(time.Duration(nanoseconds)):
	}
	return true
}

// round visits the threads that are due, and says when the next is. Those nearly due come along, to save a wake-up.
func (s *Sampler) round() int64 {
	s.takeNews()
	horizon := s.Now() + tick/2
	for pid, p := range s.processes {
		if horizon >= p.nextListing && !s.list(p) {
			for _, t := range p.threads {
				s.disarm(t)
			}
			delete(s.processes, pid)
		}
	}
	// Traps take time. What the scheduler can tell comes first, and then the threads that drive the queues.
	isDue := func(t *thread) bool { return horizon >= t.due || s.ending && t.due != never }
	s.visitAll(true, func(t *thread) bool { return isDue(t) && !s.ending })
	s.visitAll(false, func(t *thread) bool { return isDue(t) && t.driver() })
	s.visitAll(false, func(t *thread) bool { return isDue(t) && !t.driver() })
	due, settled := never, true
	for _, p := range s.processes {
		due = min(due, p.nextListing)
		for _, t := range p.threads {
			due, settled = min(due, t.due), settled && (!p.quiet || t.described())
		}
	}
	s.settled.Store(settled && !s.unknown)
	if s.unknown {
		// If this fails, those threads go unsampled.
		_ = s.Probes.AdoptThreads()
		s.unknown, due = false, 0
	}
	// Rounds on a common beat let many threads share one wake-up.
	return (min(due, never-tick) + tick/2) / tick * tick
}

// visitAll stops after a period, so that a slow host still gets its glances. The order is random, and so all have a turn.
func (s *Sampler) visitAll(glance bool, wanted func(*thread) bool) {
	deadline := s.Now() + period
	for _, p := range s.processes {
		for tid, t := range p.threads {
			if !wanted(t) {
				continue
			}
			if !glance && !s.ending && s.Now() > deadline {
				return
			}
			if s.rest += restPerLook; !s.visit(t, glance) {
				s.disarm(t)
				delete(p.threads, tid)
			}
		}
	}
}

func (s *Sampler) takeNews() {
	s.mutex.Lock()
	arrived := s.news
	s.news = map[int]news{}
	s.mutex.Unlock()
	for pid, latest := range arrived {
		p := s.processes[pid]
		if p == nil {
			p = &process{pid: pid, threads: map[int]*thread{}}
			p.queues.read = func(address uint64, size int) []byte { return readMemory(pid, address, size) }
			p.queues.registered = func(address uint64) bool {
				return p.regions.get(s.Now, func() regions { return s.findRegions(pid) }).hold(address)
			}
			s.processes[pid] = p
		}
		wasQuiet := p.quiet
		if p.hidden = p.hidden || latest.hidden; latest.told && (latest.quiet || !p.hidden) {
			p.quiet, p.polled = latest.quiet, latest.polled
		}
		p.quiet = p.quiet || p.hidden
		p.findWords()
		if p.quiet && !wasQuiet && len(p.threads) < manyThreads {
			p.nextListing = 0
		}
		for _, t := range p.threads {
			if t.watch != nil && !slices.Equal(t.watch.planned, t.sweep.plan(&p.queues)) {
				s.endWatch(t) // Its words are no longer the ones that a poller reads.
				t.nextWatch = 0
			}
			if p.quiet != wasQuiet {
				t.due = 0
			}
			if t.stack.shotAt != 0 { // A queue has moved, so it may have gone on to another call.
				t.stack.due = min(t.stack.due, t.stack.shotAt+soonestStack)
			}
		}
	}
}

func (p *process) findWords() {
	q := &p.queues
	q.words, q.blind = q.words[:0], p.hidden
	for cq, address := range p.polled {
		if address == 0 {
			q.blind = true
		} else {
			q.words = append(q.words, polledWord{cq, address &^ (wordBytes - 1)})
		}
	}
	slices.SortFunc(q.words, func(a, b polledWord) int { return cmp.Compare(a.cq, b.cq) })
}

// list finds a quiet process's new threads. It gives false if the process has gone.
func (s *Sampler) list(p *process) bool {
	folder, err := os.Open(fmt.Sprintf("/proc/%d/task", p.pid))
	p.nextListing = s.Now() + max(soonestListing, int64(len(p.threads))*listingPerThread)
	if err != nil {
		return !os.IsNotExist(err)
	}
	defer folder.Close()
	if !p.quiet {
		return true
	}
	names, _ := folder.Readdirnames(0) // A process that exits cuts the list short.
	unmet := map[int]bool{}
	for _, name := range names {
		tid, _ := strconv.Atoi(name)
		if p.threads[tid] != nil {
			continue
		}
		if first := s.look(tid); !first.gone() {
			p.threads[tid] = &thread{tid: tid, process: p}
		} else if unmet[tid] = true; !p.unmet[tid] {
			s.unknown, p.nextListing = true, 0
		}
	}
	p.unmet = unmet
	return true
}

// look takes a thread that cannot be looked at for gone.
func (s *Sampler) look(tid int) (l look) {
	var err error
	if l.where, l.ProbesThreadLook, err = s.Probes.LookAtThread(tid); err != nil {
		return look{}
	}
	return l
}
