//go:build linux && (amd64 || arm64)

package tracer

import (
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/decode"
)

const (
	// mostRegions is how many of a process's latest registrations are watched, and how many are taken in in one round.
	mostRegions = 256
	// unmappedPeriod is the least time between two checks of a process.
	unmappedPeriod = int64(500 * time.Millisecond)
)

// Bits of /proc/PID/pagemap and /proc/kpageflags.
const (
	pagePresent = 1 << 63
	pageFrame   = 1<<55 - 1

	frameMapped    = 1 << 11
	frameAnonymous = 1 << 12
	frameSwapCache = 1 << 13
)

// region is a registration, with the frame that held the page in its middle. A pinned page never moves.
type region struct {
	decode.Registration
	frame uint64
}

func (r region) middle() uint64 { return r.Address + r.Size/2 }

type processRegions struct {
	regions   []region
	nextCheck int64
}

// unmappedSource finds the registered buffers that a stalled process has unmapped. It needs no probe on munmap or on
// deregistration: a frame that is still in use, and that nobody has mapped, is held by its registration alone.
type unmappedSource struct {
	sourceDefaults
	tracer *Tracer
	// frames is /proc/kpageflags, which only root can open.
	frames    *os.File
	processes map[int64]*processRegions
	// stalled holds the processes to check, and whether to go on doing so.
	stalled sync.Map
}

func openUnmapped(t *Tracer) (source, error) {
	u := &unmappedSource{tracer: t, processes: map[int64]*processRegions{}}
	u.frames, _ = os.Open("/proc/kpageflags")
	t.notices.stuck.listen(func(thread stuckThread) { u.stalled.LoadOrStore(thread.pid, false) })
	t.notices.quiet.listen(func(process quietProcess) { u.stalled.Store(int64(process.pid), process.since != 0) })
	return u, nil
}

func (u *unmappedSource) close() { _ = u.frames.Close() }

func (u *unmappedSource) poll(round) time.Duration {
	decoder, at := u.tracer.decoder, now()
	fresh := decoder.Registrations
	if decoder.Registrations = nil; u.frames == nil {
		return idleTick
	}
	maps.DeleteFunc(u.processes, func(pid int64, _ *processRegions) bool { return !decoder.HasProcess(pid) })
	pagemaps := pagemaps{}
	defer pagemaps.close()
	for _, registered := range fresh[max(0, len(fresh)-mostRegions):] {
		u.watch(region{Registration: registered}, pagemaps)
	}
	for pid, quiet := range u.stalled.Range {
		process := u.processes[pid.(int64)]
		if process != nil && at < process.nextCheck {
			continue
		}
		if process == nil || !quiet.(bool) {
			u.stalled.Delete(pid)
		}
		if process != nil {
			process.nextCheck = at + unmappedPeriod
			process.regions = slices.DeleteFunc(process.regions, func(r region) bool { return !u.check(r, pagemaps, at) })
		}
	}
	return idleTick
}

func (u *unmappedSource) watch(r region, pagemaps pagemaps) {
	if r.frame = pagemaps.frameAt(r.PID, r.middle()); r.frame == 0 {
		return
	}
	process := u.processes[r.PID]
	if process == nil {
		process = &processRegions{}
		u.processes[r.PID] = process
	}
	process.regions = append(process.regions[max(0, len(process.regions)+1-mostRegions):], r)
}

// check reports whether a region is still mapped.
func (u *unmappedSource) check(r region, pagemaps pagemaps, at int64) bool {
	frame := pagemaps.frameAt(r.PID, r.middle())
	if frame == r.frame {
		return true
	}
	// A process that is exiting has unmapped everything, and then its address space cannot be read.
	_, alive := entryAt(pagemaps[r.PID], 0)
	if flags, _ := entryAt(u.frames, r.frame); alive && flags&(frameAnonymous|frameMapped|frameSwapCache) == frameAnonymous {
		unmapped := event.Unmapped{PID: r.PID, Bytes: int64(r.Size), RegisteredAge: at - r.Time}
		if frame != 0 || pagemaps.present(r.PID, r.Address) {
			unmapped.Replaced = 1
		}
		u.tracer.Emit(event.New(at, unmapped))
	}
	return false
}

// pagemaps holds those that one round has opened, by process.
type pagemaps map[int64]*os.File

func (p pagemaps) entry(pid int64, address uint64) uint64 {
	if p[pid] == nil {
		p[pid], _ = os.Open(fmt.Sprintf("/proc/%d/pagemap", pid))
	}
	entry, _ := entryAt(p[pid], address/uint64(os.Getpagesize()))
	return entry
}

func (p pagemaps) present(pid int64, address uint64) bool {
	return p.entry(pid, address)&pagePresent != 0
}

// frameAt gives 0 where no page is present.
func (p pagemaps) frameAt(pid int64, address uint64) uint64 {
	if entry := p.entry(pid, address); entry&pagePresent != 0 {
		return entry & pageFrame
	}
	return 0
}

func (p pagemaps) close() {
	for _, file := range p {
		_ = file.Close()
	}
}

// entryAt reads a table of 64-bit entries. The file may be nil.
func entryAt(table *os.File, index uint64) (entry uint64, read bool) {
	var raw [8]byte
	_, err := table.ReadAt(raw[:], int64(index*8))
	return binary.NativeEndian.Uint64(raw[:]), err == nil
}
