package threads

import "github.com/rdmatrace/rdmatrace/internal/record/ustack"

// sampledRegisters asks perf for x0 to x30, sp and pc.
const sampledRegisters = 1<<33 - 1

// fromSample takes registers in perf's order, which is DWARF's.
func fromSample(r []uint64) ustack.Registers {
	const sp, pc = 31, 32
	return ustack.Registers{PC: r[pc], SP: r[sp], General: r[:pc]}
}

// fromKernel takes a struct pt_regs, which begins as a sample does.
func fromKernel(r *[36]uint64) (ustack.Registers, call) {
	const firstArgument, number = 34, 35
	made := call{number: int64(int32(r[number])), first: r[firstArgument], second: r[1]}
	registers := fromSample(r[:])
	registers.Interrupted = made.number < 0
	return registers, made
}

var olderCalls map[int64]string

// operands decodes nothing here, so only a register that points into registered memory shows a spin on it.
func operands(ustack.Registers, []byte) []uint64 { return nil }
