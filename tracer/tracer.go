//go:build linux && (amd64 || arm64)

package tracer

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"sync"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/clock"
	"github.com/rdmatrace/rdmatrace/internal/record/host"
	"github.com/rdmatrace/rdmatrace/internal/record/ustack"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
	"github.com/rdmatrace/rdmatrace/trace"
	"github.com/rdmatrace/rdmatrace/tracer/internal/decode"
	"github.com/rdmatrace/rdmatrace/tracer/internal/locate"
	"github.com/rdmatrace/rdmatrace/tracer/internal/output"
	"github.com/rdmatrace/rdmatrace/tracer/internal/probes"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
	"github.com/rdmatrace/rdmatrace/tracer/internal/threads"
)

// Tracer is a recording in progress. Its methods may be called from any goroutine.
type Tracer struct {
	options Options
	// store is nil except in a watch.
	store Store
	meta  event.Meta
	// probes also know which processes are traced, so every source may need them.
	probes  *probes.Set
	queue   *output.Queue
	sources []source
	notices notices
	// onlyReading is true while the probes are silent, and no wait needs a look between two readings of the queues.
	onlyReading bool
	// device describes a device by its index, even one that came later, or gives nil. It works once the trace has its header.
	device func(index int64) *facts.Device
	// sendsRestedSince is the queue sampler's, for the sources after it.
	sendsRestedSince func(device, qpn, time int64) bool
	// symbolizer is shared, since it keeps the files that it has read.
	symbolizer *ustack.Symbolizer

	// These belong to the goroutine that runs the loop.
	rings   *rings
	decoder *decode.Decoder
	file    *output.File
	losses  lossCounts

	stop, stopped chan struct{}
	closeOnce     sync.Once
	err           error
}

// Start attaches the probes, takes stock of what the chosen processes have already, and records
// into out until Close.
func Start(out io.Writer, options Options) (*Tracer, error) { return start(out, nil, options) }

// StartWatch is Start for a recording that is left on. It has no probe on the data path, the scheduler or
// interrupts, except for a while after a queue has stopped. It keeps what StallsOnly does, and has no MaxSize.
func StartWatch(store Store, options Options) (*Tracer, error) {
	options.StallsOnly, options.MaxSize = true, 0
	return start(nil, store, options)
}

func start(out io.Writer, store Store, options Options) (_ *Tracer, err error) {
	options.Stall = cmp.Or(options.Stall, model.DefaultThreshold)
	if options.Stall < 0 || options.MaxSize < 0 || options.CallsLimit < 0 {
		return nil, errors.New("the stall threshold and the limits cannot be negative")
	}
	if options.Command == nil {
		options.Command = os.Args
	}
	t := &Tracer{options: options, store: store, symbolizer: ustack.NewSymbolizer(), stop: make(chan struct{}), stopped: make(chan struct{})}
	if t.probes, err = attach(options, store != nil); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			t.release()
		}
	}()
	if err := requireEssentials(t.probes.Outcomes); err != nil {
		return nil, err
	}
	if err := t.openSources(); err != nil {
		return nil, err
	}
	if err := t.open(out, options); err != nil {
		return nil, err
	}
	t.notices.opened.tell(struct{}{})
	if err := t.takeStock(options); err != nil {
		return nil, fmt.Errorf("take stock of the running processes: %w", err)
	}
	for _, each := range t.sources {
		if err := each.begin(); err != nil {
			return nil, err
		}
	}
	t.probes.DoneLoading()
	debug.FreeOSMemory()
	go t.loop()
	return t, nil
}

// Preflight says what this host or process lacks for recording, and the remedy. Start calls it too.
func Preflight() error { return host.Preflight() }

// Survey attaches every probe and detaches it again, and says how each fared.
func Survey() ([]Probe, error) {
	set, err := attach(Options{Stall: model.DefaultThreshold}, false)
	if err != nil {
		return nil, err
	}
	defer set.Close()
	outcomes := make([]Probe, len(set.Outcomes))
	for i, outcome := range set.Outcomes {
		outcomes[i] = Probe(outcome)
	}
	return outcomes, nil
}

func attach(options Options, inSpells bool) (*probes.Set, error) {
	if err := host.Preflight(); err != nil {
		return nil, err
	}
	set, err := probes.Load(probes.Options{
		Stall: options.Stall, NoDriverProbes: options.NoDriverProbes, OwnUserOnly: options.OwnUserOnly,
		InSpells: inSpells, KernelClients: options.All,
	})
	if err != nil {
		return nil, err
	}
	set.Attach()
	return set, nil
}

// requireEssentials refuses to make a recording that could see no wait at all.
func requireEssentials(outcomes []event.Probe) error {
	for _, outcome := range outcomes {
		if outcome.Essential() && outcome.Method == "" {
			return fmt.Errorf("cannot probe %s: %s; 'rdmatrace doctor' says more", outcome.Hook, outcome.Problem)
		}
	}
	return nil
}

func (t *Tracer) openSources() error {
	for _, open := range sources {
		opened, err := open(t)
		if err != nil {
			return err
		}
		if opened != nil {
			t.sources = append(t.sources, opened)
		}
	}
	return nil
}

// open writes the header, and connects the rings to the file.
func (t *Tracer) open(out io.Writer, options Options) (err error) {
	t.meta = event.Meta{
		ID: rand.Text(), Version: options.Version, Command: options.Command,
		Stall: int64(options.Stall), CounterPeriod: int64(host.DefaultPeriod), Probes: t.probes.Outcomes,
		QueuePeriod: int64(queues.Period), ThreadPeriod: int64(threads.Period), LinkPeriod: linkPeriod,
		StallsOnly: options.StallsOnly, Calls: options.Calls, NoDriverProbes: options.NoDriverProbes,
		AllProcesses: options.All && !options.OwnUserOnly,
	}
	if t.meta.Host, err = host.Facts(); err != nil {
		return err
	}
	t.meta.Start, t.meta.WallStart = now(), time.Now().UnixNano()
	if t.store != nil {
		t.meta.Segment = &event.Segment{Run: t.meta.ID, Spells: true}
		t.file, err = output.NewStream(t.store, t.meta, options.Watch)
	} else {
		t.file, err = output.NewFile(out, t.meta, options.MaxSize, options.Watch)
	}
	if err != nil {
		return err
	}
	t.file.Warn = options.Warn
	t.queue = output.NewQueue(t.file)
	t.decoder = decode.New(t.queue, listener{t, locate.New(t.probes, t.probes.Layout)}, t.probes.Layout.Modify, t.meta.Stall)
	t.losses = lossCounts{ledger: t.probes.Losses(now), skipsChecked: t.meta.Start}
	t.rings, err = openRings(t.probes.Rings)
	return err
}

// Follow also traces a process that has not used RDMA yet, and those that it starts from now on.
func (t *Tracer) Follow(pid int) error {
	t.notices.process.tell(pid)
	return t.probes.Follow(pid)
}

// Emit adds the caller's own events to the trace. They should come within 100 ms of their times.
func (t *Tracer) Emit(events ...trace.Event) { t.queue.Add(events...) }

func (t *Tracer) emitOne(e trace.Event) { t.queue.Add(e) }

// fail keeps the first error that the loop meets, for Close. The recording goes on.
func (t *Tracer) fail(err error) {
	if t.err == nil {
		t.err = err
	}
}

// Close ends the trace and detaches everything. It does not close the output.
func (t *Tracer) Close() error {
	t.closeOnce.Do(func() {
		close(t.stop)
		<-t.stopped
		t.finish()
		t.release()
	})
	return t.err
}

// finish writes the end of the trace, once the loop has stopped.
func (t *Tracer) finish() {
	t.poll(round{began: now(), last: true})
	t.notices.ending.tell(struct{}{})
	end := now()
	for _, each := range t.sources {
		each.finish(end)
	}
	t.noteLeftOut(end)
	closing, err := json.Marshal(host.Closing(t.meta.Start))
	t.queue.Add(event.NewText(end, event.Facts{}, string(closing)))
	t.queue.Release(end)
	t.err = errors.Join(err, t.err, t.file.Close(end))
	t.file = nil
}

func (t *Tracer) release() {
	for _, each := range t.sources {
		each.close()
	}
	if t.file != nil {
		// Start has failed, and its error is the one to report.
		_ = t.file.Close(now())
	}
	t.rings.close()
	t.probes.Close()
}

// now reads the clock that the probes read.
func now() int64 { return clock.Now() }
