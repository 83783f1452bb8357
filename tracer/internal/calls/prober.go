//go:build linux && (amd64 || arm64)

package calls

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"

	"github.com/rdmatrace/rdmatrace/internal/base/clock"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
	"github.com/rdmatrace/rdmatrace/tracer/internal/losses"
)

// DefaultLimit lets a ping-pong of 10 µs a round through, and stops a message-rate benchmark.
const DefaultLimit = 100_000

// Options connects a Prober to the tracer.
type Options struct {
	// Traced has a byte for each process id, in pages of 4096, that is set if the process is traced.
	Traced *ebpf.Map
	// Emit receives the events, which are only roughly in time order.
	Emit func(trace.Event)
	// Limit is how many calls of one kind the traced processes may make in a second before their
	// probe is detached. 0 means DefaultLimit.
	Limit int
}

// Prober owns the probes and the sampler. Only Bypassed may be called concurrently.
type Prober struct {
	emit      func(trace.Event)
	bpf       bpfObjects
	ring      *ringbuf.Reader
	record    ringbuf.Record
	probes    *probeSet
	sampler   *sampler
	catalogue *catalogue

	processes map[int]*process
	tallies   map[uint32]*tally
	// unexamined are the objects whose pointers have yet to be read, and ended those to forget.
	unexamined, ended []*object
	// unscouted is why the host's providers could not be probed beforehand, and unsampled why there is no sampler.
	unscouted, unsampled error
	// bypassing comes from another goroutine.
	bypassing struct {
		sync.Mutex
		pids []int
	}
	// held is true if record has been read, and was too new to handle.
	held bool

	windowStart int64
	// losses is nil until recording has begun.
	losses *losses.Ledger
}

// Start attaches to the host's providers. It runs a child process that creates a few queues, so
// call it before other probes could take that child for a target.
func Start(options Options) (*Prober, error) {
	p := &Prober{
		emit: options.Emit, catalogue: newCatalogue(), processes: map[int]*process{}, tallies: map[uint32]*tally{},
	}
	if err := p.load(options.Traced); err != nil {
		return nil, fmt.Errorf("loading the probes of --calls: %w", err)
	}
	p.probes = newProbeSet(&p.bpf, uint64(cmp.Or(options.Limit, DefaultLimit)))
	p.unscouted = p.attachToHostProviders()
	p.sampler, p.unsampled = startSampler(p.bpf.OnTick)
	return p, nil
}

// Begin starts to record. By now the processes are marked as traced, and their objects discovered.
func (p *Prober) Begin() error {
	if err := p.probes.openGates(); err != nil {
		return fmt.Errorf("starting the probes of --calls: %w", err)
	}
	start := now()
	p.windowStart, p.losses = start, losses.NewLedger(p.bpf.TotalLosses, p.bpf.LossAccounts, now)
	if p.unscouted == nil {
		p.note(start, event.TopicCallsSeen, 0, seenText)
	} else {
		p.note(start, event.TopicCallsUnseen, 0,
			"Posts and arming are seen only from a moment after a process creates its queues: %v.", p.unscouted)
	}
	if p.unsampled != nil {
		p.note(start, event.TopicGeneral, 0, "Threads were not sampled, so qp-contention cannot be found: %v.", p.unsampled)
	} else if runtime.GOARCH != "amd64" {
		p.note(start, event.TopicGeneral, 0, "Waits for a QP's lock are recognised only on x86-64, so qp-contention cannot be found.")
	}
	for _, o := range p.unexamined {
		o.unusedAt = start + 1
	}
	p.examineObjects(len(p.unexamined))
	return nil
}

func (p *Prober) load(traced *ebpf.Map) error {
	spec, err := loadBpf()
	if err != nil {
		return err
	}
	spec.Maps[bpfMapTraced].MaxEntries = traced.MaxEntries()
	options := ebpf.CollectionOptions{MapReplacements: map[string]*ebpf.Map{bpfMapTraced: traced}}
	if err := spec.LoadAndAssign(&p.bpf, &options); err != nil {
		return err
	}
	if p.ring, err = ringbuf.NewReader(p.bpf.Records); err != nil {
		return errors.Join(err, p.bpf.Close())
	}
	// A deadline in the past makes reads return once the ring is empty.
	p.ring.SetDeadline(time.Unix(1, 0))
	return nil
}

// Drain emits what happened before until, a time on CLOCK_MONOTONIC. Every object created before
// then must have been passed to Discover.
func (p *Prober) Drain(until int64) {
	if p.losses == nil {
		return
	}
	p.enforceLimit()
	p.noteBypasses(until)
	p.examineObjects(examinedPerDrain)
	p.readRecords(until)
	// The counts are mapped into memory, so reading them cannot fail.
	_ = p.losses.Report(p.emit)
	if until-p.windowStart >= int64(time.Second) {
		p.closeWindow(until)
		p.dropEnded(until)
	}
}

// Finish emits what is left of a recording.
func (p *Prober) Finish(end int64) {
	p.readRecords(end)
	p.noteBypasses(end)
	for _, owner := range p.processes {
		p.abandonArmings(owner, end)
	}
	p.emitSamples(end)
}

// Close detaches everything. The descriptors are gone whatever closing them returns.
func (p *Prober) Close() {
	p.probes.close()
	_ = errors.Join(p.sampler.close(), p.catalogue.close(), p.ring.Close(), p.bpf.Close())
}

func (p *Prober) note(time int64, topic event.Topic, pid int, format string, args ...any) {
	p.emit(event.NewText(time, event.Note{Topic: topic, PID: int64(pid)}, fmt.Sprintf(format, args...)))
}

func now() int64 { return clock.Now() }
