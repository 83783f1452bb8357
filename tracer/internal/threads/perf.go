//go:build linux && (amd64 || arm64)

package threads

import (
	"encoding/binary"
	"math/bits"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/record/ustack"
)

const (
	// wordBytes is what a watchpoint covers.
	wordBytes = 4
	// sampledStack is as much of a stack as fits in one of perf's records.
	sampledStack = 60 << 10
	// smallRing holds the samples of a watch, and stackRing one that has a stack.
	smallRing = 16 << 10
	stackRing = 64 << 10
)

// sample is a thread's registers when a timer ran out, or when it had touched a watched word.
type sample struct {
	// word is 0 for the timer.
	word      uint64
	registers ustack.Registers
	stack     []byte
}

// trap is some perf events on one thread, which write to one ring. Each fires a few times and then
// disarms itself, so the thread is never slowed for long, even if the recorder is stopped.
type trap struct {
	tid       int
	withStack bool
	events    []int
	ring      []byte
}

// addTimer fires after each period of the thread's own CPU time.
func (t *trap) addTimer(period time.Duration, times int) error {
	return t.add(unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_CPU_CLOCK, Sample: uint64(period)}, times)
}

// addWatchpoint takes one of the thread's debug registers. It fires on writes too: x86 cannot watch reads alone.
func (t *trap) addWatchpoint(word uint64, times int) error {
	const readOrWrite = 3
	return t.add(unix.PerfEventAttr{
		Type: unix.PERF_TYPE_BREAKPOINT, Bp_type: readOrWrite, Ext1: word, Ext2: wordBytes, Sample: 1,
		Bits: unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv,
	}, times)
}

func (t *trap) add(attr unix.PerfEventAttr, times int) error {
	attr.Size, attr.Bits = uint32(unsafe.Sizeof(attr)), attr.Bits|unix.PerfBitDisabled
	attr.Sample_type, attr.Sample_regs_user = unix.PERF_SAMPLE_ADDR|unix.PERF_SAMPLE_REGS_USER, sampledRegisters
	size := smallRing
	if t.withStack {
		attr.Sample_type, attr.Sample_stack_user, size = attr.Sample_type|unix.PERF_SAMPLE_STACK_USER, sampledStack, stackRing
	}
	event, err := unix.PerfEventOpen(&attr, t.tid, -1, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return err
	}
	if page := os.Getpagesize(); t.ring == nil {
		t.ring, err = unix.Mmap(event, 0, page+max(size, page), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	} else {
		err = unix.IoctlSetInt(event, unix.PERF_EVENT_IOC_SET_OUTPUT, t.events[0])
	}
	if err == nil {
		err = unix.IoctlSetInt(event, unix.PERF_EVENT_IOC_REFRESH, times)
	}
	t.events = append(t.events, event)
	return err
}

// samples gives all so far, in order. Nothing is consumed, so the ring never wraps.
func (t *trap) samples() (all []sample) {
	const headerSize = 8
	head := atomic.LoadUint64(&(*unix.PerfEventMmapPage)(unsafe.Pointer(&t.ring[0])).Data_head)
	for data := t.ring[os.Getpagesize():][:head]; len(data) >= headerSize; {
		kind, misc, size := binary.NativeEndian.Uint32(data), binary.NativeEndian.Uint16(data[4:]), binary.NativeEndian.Uint16(data[6:])
		if kind == unix.PERF_RECORD_SAMPLE {
			inKernel := misc&unix.PERF_RECORD_MISC_CPUMODE_MASK == unix.PERF_RECORD_MISC_KERNEL
			if parsed, ok := parseSample(data[headerSize:size], inKernel); ok {
				all = append(all, parsed)
			}
		}
		data = data[size:]
	}
	return all
}

func parseSample(body []byte, inKernel bool) (s sample, ok bool) {
	next := func() uint64 {
		value := binary.NativeEndian.Uint64(body)
		body = body[8:]
		return value
	}
	s.word = next()
	if next() != unix.PERF_SAMPLE_REGS_ABI_64 {
		return s, false
	}
	values := make([]uint64, bits.OnesCount64(sampledRegisters))
	for i := range values {
		values[i] = next()
	}
	s.registers = fromSample(values)
	s.registers.Interrupted = true
	if inKernel {
		s.registers.General[0] = 0 // A system call's result is there at the end of the call, and not before.
	}
	if len(body) > 0 {
		room := next()
		stack := body[:room]
		if body = body[room:]; room > 0 {
			s.stack = append(s.stack, stack[:next()]...)
		}
	}
	return s, true
}

func (t *trap) close() {
	if t.ring != nil {
		_ = unix.Munmap(t.ring)
	}
	for _, event := range t.events {
		_ = unix.Close(event)
	}
	*t = trap{}
}

// An anchor is an idle event that bridges the pauses between traps. The kernel patches its own code when the first
// of a host's per-thread events opens, and a second after the last closes. In between, every context switch costs more.
type anchor struct {
	trap
	until int64
}

// follow opens or closes it, and says when to call again.
func (a *anchor) follow(trapping bool, now int64) int64 {
	switch {
	case trapping:
		if a.until = now + longestPause; a.events == nil {
			_ = a.add(unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY, Sample: 1}, 1)
		}
	case now >= a.until:
		a.close()
		return never
	}
	return a.until
}
