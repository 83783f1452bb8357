//go:build linux && (amd64 || arm64)

// Package probes loads and attaches the kernel probes, and runs the programs that inspect their tables.
package probes

import (
	"errors"
	"fmt"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/rlimit"
	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/record/host"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
	"github.com/rdmatrace/rdmatrace/tracer/internal/layout"
)

const (
	cpusPerRing = 4
	maxRings    = 32
	ringSize    = 2 << 20
)

// Options chooses what the probes see.
type Options struct {
	Stall          time.Duration
	NoDriverProbes bool
	// OwnUserOnly stops following a process that takes another identity.
	OwnUserOnly bool
	// InSpells leaves the detailed probes idle, except from BeginSpell to EndSpell.
	InSpells bool
	// KernelClients also traces the QPs of modules, once every process is followed.
	KernelClients bool
}

// Set is the probes of one recording. Nothing is pinned: if the process dies, the kernel detaches them.
type Set struct {
	Layout *layout.Layout
	// Outcomes has an entry for each row of the table that was tried.
	Outcomes []event.Probe
	Rings    []*ebpf.Map

	options  Options
	memlock  unix.Rlimit
	spec     *ebpf.CollectionSpec
	types    *btf.Cache
	tables   *ebpf.Collection
	traced   *ebpf.Memory
	all      atomic.Bool
	programs map[programKey]*ebpf.Program
	links    []link.Link
	// detailed are the probes that a spell attaches, and forPrograms those that can be postponed.
	detailed, forPrograms []loadedProbe
	inSpell               bool
	// skips is keyed by a program or a link.
	skips       map[any]*skipCounter
	preemptible bool
	// looking guards the variable that a look at a thread is left in.
	looking sync.Mutex
	// peeked is kept, since taking stock of thousands of queues would otherwise make a page of garbage for each word.
	peeked [4096]byte
}

// programKey tells loaded programs apart. Groups share none, so that each has its own count of skips.
type programKey struct {
	name, group string
	// attachTo replaces the program's target, if not empty.
	attachTo string
}

// Load creates the tables and the inspecting programs. Nothing is attached yet.
func Load(options Options) (_ *Set, err error) {
	s := &Set{
		options: options, types: btf.NewCache(), preemptible: kernelIsPreemptible(),
		programs: map[programKey]*ebpf.Program{}, skips: map[any]*skipCounter{},
	}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if err := checkDescriptors(); err != nil {
		return nil, err
	}
	// Before 5.11, tables count against the locked-memory limit. If it cannot be lifted, creating them says so.
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &s.memlock)
	_ = rlimit.RemoveMemlock()
	if s.Layout, err = layout.Load(s.types, host.Modules()); err != nil {
		return nil, err
	}
	if !options.KernelClients {
		s.Layout.Probes.PdOwner = 0
	}
	if s.spec, err = bpfobj.LoadProbes(); err != nil {
		return nil, fmt.Errorf("read the built-in probes: %w", err)
	}
	if err := s.createTables(); err != nil {
		return nil, explainTables(err)
	}
	if err := s.loadInspectors(); err != nil {
		return nil, err
	}
	return s, nil
}

// checkDescriptors comes first, since the library takes a lack of descriptors for a lack of features.
func checkDescriptors() error {
	const needed = 256
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil && limit.Cur < needed {
		return fmt.Errorf("the open-file limit (%d) is too low for the probes; raise it with 'ulimit -n 1024'", limit.Max)
	}
	return nil
}

func (s *Set) createTables() error {
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		return err
	}
	rings := min(1<<bits.Len(uint((cpus-1)/cpusPerRing)), maxRings)
	settings := bpfobj.ProbesSettings{Stall: uint64(s.options.Stall), RingMask: uint64(rings - 1)}
	if s.options.InSpells {
		settings.InSpells = 1
	}
	if s.options.OwnUserOnly {
		settings.Confined, settings.Uid = 1, uint32(unix.Getuid())
	}
	err = errors.Join(s.spec.Variables["settings"].Set(settings), s.spec.Variables["layout"].Set(s.Layout.Probes))
	if err != nil {
		return err
	}
	ringSpec := s.spec.Maps[bpfobj.ProbesMapRings].InnerMap
	ringSpec.MaxEntries = ringSize
	s.tables, err = ebpf.NewCollection(&ebpf.CollectionSpec{Maps: s.spec.Maps, Variables: s.spec.Variables, ByteOrder: s.spec.ByteOrder})
	if err != nil {
		return err
	}
	for range rings {
		ring, err := ebpf.NewMap(ringSpec)
		if err != nil {
			return err
		}
		s.Rings = append(s.Rings, ring)
	}
	if err := s.installRings(); err != nil {
		return err
	}
	s.traced, err = s.Traced().Memory()
	return err
}

// installRings puts the rings in their table all at once, since each update waits for an RCU grace period.
func (s *Set) installRings() error {
	errs := make([]error, len(s.Rings))
	var updates sync.WaitGroup
	for i, ring := range s.Rings {
		updates.Go(func() { errs[i] = s.tables.Maps[bpfobj.ProbesMapRings].Put(uint32(i), ring) })
	}
	updates.Wait()
	return errors.Join(errs...)
}

// load verifies one program against the shared tables.
func (s *Set) load(key programKey) (*ebpf.Program, error) {
	name := key.name
	if loaded := s.programs[key]; loaded != nil {
		return loaded, nil
	}
	program := s.spec.Programs[name].Copy()
	if key.attachTo != "" {
		program.AttachTo = key.attachTo
	}
	for i := range program.Instructions {
		if instruction := &program.Instructions[i]; instruction.IsLoadFromMap() {
			if err := instruction.AssociateMap(s.tables.Maps[instruction.Reference()]); err != nil {
				return nil, err
			}
		}
	}
	// The relocations are all of core types; left to itself, the library would search every module.
	kernel, err := s.types.Kernel()
	if err != nil {
		return nil, err
	}
	loaded, err := ebpf.NewCollectionWithOptions(
		&ebpf.CollectionSpec{Programs: map[string]*ebpf.ProgramSpec{name: program}},
		ebpf.CollectionOptions{Cache: s.types, Programs: ebpf.ProgramOptions{KernelTypes: kernel}})
	if err != nil {
		return nil, err
	}
	s.programs[key] = loaded.Programs[name]
	return loaded.Programs[name], nil
}

// DoneLoading frees the kernel's types, which are most of the recorder's memory, and puts the
// locked-memory limit back, since a traced command would inherit it. Lowering a limit cannot fail.
func (s *Set) DoneLoading() {
	s.spec, s.types = nil, nil
	_ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &s.memlock)
}

// Detach stops the probes. What they have recorded can still be read.
func (s *Set) Detach() {
	closeAll(s.links)
	s.links = nil
}

func closeAll(links []link.Link) {
	// Each waits for a grace period, so they wait together.
	var closing sync.WaitGroup
	for _, attached := range links {
		closing.Go(func() { _ = attached.Close() })
	}
	closing.Wait()
}

// Close releases everything.
func (s *Set) Close() {
	s.Detach()
	for _, program := range s.programs {
		_ = program.Close()
	}
	for _, ring := range s.Rings {
		_ = ring.Close()
	}
	if s.tables != nil {
		s.tables.Close()
	}
}
