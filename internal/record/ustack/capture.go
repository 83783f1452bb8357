//go:build linux

package ustack

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/base/clock"
)

const (
	wordSize     = 8
	maxStackCopy = 256 << 10
)

// ErrNotAsleep means that the thread was running, or woke while its stack was being copied.
var ErrNotAsleep = errors.New("the thread is not asleep in a system call")

// Snapshot is a thread's stack and the code that it points into. It holds files open until Close.
type Snapshot struct {
	// Copied is when the copy was complete, on CLOCK_MONOTONIC.
	Copied int64

	pc, sp uint64
	// general is nil where only pc and sp are known.
	general []uint64
	// interrupted is set if pc is the next instruction to run, and does not follow a system call.
	interrupted bool
	// program is the path of the process's own executable.
	program string
	stack   []byte
	// truncated is set if the stack goes on beyond the copy.
	truncated bool
	code      []*mapping
}

// Capture copies the stack of a sleeping thread. It needs the right to ptrace, but does not use it to attach.
func Capture(pid, tid int) (*Snapshot, error) {
	task := taskFolder(pid, tid)
	before, err := readSleep(task)
	if err != nil {
		return nil, fmt.Errorf("stack of thread %d: %w", tid, err)
	}
	return capture(pid, tid, Registers{PC: before.pc, SP: before.sp}, func() bool {
		after, err := readSleep(task)
		return err == nil && after == before
	})
}

// CaptureAt copies the stack of a thread that is busy in the kernel or waiting for a CPU, given where
// it left user space. The copy is true only if the thread is still in that call afterwards.
func CaptureAt(pid, tid int, sp, pc uint64) (*Snapshot, error) {
	return capture(pid, tid, Registers{PC: pc, SP: sp}, func() bool { return true })
}

func capture(pid, tid int, registers Registers, unmoved func() bool) (s *Snapshot, err error) {
	space, err := ReadSpace(pid, tid)
	if err == nil {
		s, err = space.Copy(registers)
	}
	if err == nil && !unmoved() {
		err = ErrNotAsleep
	}
	if err != nil {
		return nil, fmt.Errorf("stack of thread %d: %w", tid, err)
	}
	space.OpenCode(s)
	return s, nil
}

func taskFolder(pid, tid int) string { return fmt.Sprintf("/proc/%d/task/%d/", pid, tid) }

// Close releases the files. It may be called more than once.
func (s *Snapshot) Close() {
	for _, m := range s.code {
		if m.file != nil {
			_ = m.file.Close()
			m.file = nil
		}
	}
}

// sleep identifies one sleep of a thread: the next has a higher count of switches.
type sleep struct {
	switches string
	sp, pc   uint64
}

func readSleep(task string) (sleep, error) {
	// In a system call the line holds its number, six arguments, the stack pointer and the program counter.
	line, err := os.ReadFile(task + "syscall")
	if err != nil {
		return sleep{}, err
	}
	fields := strings.Fields(string(line))
	if len(fields) < 9 {
		return sleep{}, ErrNotAsleep
	}
	var s sleep
	s.sp, _ = strconv.ParseUint(fields[len(fields)-2], 0, 64)
	s.pc, _ = strconv.ParseUint(fields[len(fields)-1], 0, 64)
	if s.sp == 0 { // It is exiting.
		return sleep{}, ErrNotAsleep
	}
	status, err := os.ReadFile(task + "status")
	for line := range strings.Lines(string(status)) {
		if strings.Contains(line, "voluntary_ctxt_switches:") {
			s.switches += line
		}
	}
	return s, err
}

func (s *Snapshot) copyStack(space *Space) error {
	stack := findMapping(space.mappings, s.sp)
	if stack == nil {
		return errors.New("its stack pointer is in no mapping")
	}
	s.truncated = stack.end-s.sp > maxStackCopy
	s.stack = make([]byte, min(stack.end-s.sp, maxStackCopy))
	if err := readMemory(space.task, s.stack, s.sp); err != nil {
		return err
	}
	s.Copied = clock.Now()
	return nil
}

func readMemory(task string, into []byte, address uint64) error {
	memory, err := os.Open(task + "mem")
	if err != nil {
		return err
	}
	defer memory.Close()
	_, err = memory.ReadAt(into, int64(address))
	return err
}

// OpenCode readies a snapshot for unwinding. It opens only the files that the stack could return into: a program may map hundreds.
func (space *Space) OpenCode(s *Snapshot) {
	s.program = space.program
	for _, m := range space.mappings {
		if m.executable {
			s.code = append(s.code, new(*m))
		}
	}
	wanted := map[*mapping]bool{findMapping(s.code, s.pc): true}
	for _, value := range s.general { // On arm64 a return address may be in a register.
		wanted[findMapping(s.code, value)] = true
	}
	for address := s.sp; ; address += wordSize {
		word, ok := s.word(address)
		if !ok {
			break
		}
		wanted[findMapping(s.code, word)] = true
	}
	for m := range wanted {
		if m != nil {
			m.open(space.tid)
		}
	}
}

func (s *Snapshot) word(address uint64) (uint64, bool) {
	at := address - s.sp
	if address < s.sp || at > uint64(len(s.stack)) || uint64(len(s.stack))-at < wordSize {
		return 0, false
	}
	return binary.NativeEndian.Uint64(s.stack[at:]), true
}
