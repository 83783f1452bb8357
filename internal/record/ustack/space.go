//go:build linux

package ustack

import (
	"os"
	"strings"
)

// Space is what a process had mapped at one time. Reading it is slow, so threads may share it.
type Space struct {
	tid           int
	task, program string
	mappings      []*mapping
}

// Registers are a thread's in user space.
type Registers struct {
	PC, SP uint64
	// General is in the order of DWARF's numbers.
	General []uint64
	// Interrupted is false if the thread left user space by a system call.
	Interrupted bool
}

// ReadSpace reads it through one thread, since a process's first may have exited.
func ReadSpace(pid, tid int) (space *Space, err error) {
	space = &Space{tid: tid, task: taskFolder(pid, tid)}
	if space.mappings, err = readMappings(space.task + "maps"); err != nil {
		return nil, err
	}
	program, _ := os.Readlink(space.task + "exe") // Without it, no frame is known to be the program's.
	space.program = strings.TrimSuffix(program, " (deleted)")
	return space, nil
}

// Copy copies the stack of a thread that is off its CPU. The copy is true only if it has not run meanwhile.
func (space *Space) Copy(registers Registers) (*Snapshot, error) {
	s := registers.snapshot()
	return s, s.copyStack(space)
}

// FromSample takes the copy that the kernel made of a running thread's stack, from its stack pointer up.
func FromSample(registers Registers, stack []byte) *Snapshot {
	s := registers.snapshot()
	s.stack, s.truncated = stack, true
	return s
}

func (r Registers) snapshot() *Snapshot {
	return &Snapshot{pc: r.PC, sp: r.SP, general: r.General, interrupted: r.Interrupted}
}
