//go:build linux

package ustack

import (
	"bytes"
	"encoding/binary"
	"maps"

	"github.com/go-delve/delve/pkg/dwarf/frame"
)

const (
	maxFunctionBytes = 64 << 10
	maxPrologueBytes = 64
	// Compilers grow a frame larger than this a page at a time, to guard against stack clashes.
	probeInterval = 4096
)

// stepWithoutRBP unwinds an x86-64 function that keeps a frame pointer, as all do at -O0, when no
// function that it called has saved rbp.
//
// Its frame ends with the caller's rbp and the return address. Uninitialised variables may hold
// old pairs that look just the same, so the search starts above the frame's fixed part. If the
// frame has no other part, the pair must be right there. Otherwise only a pair that returns from a
// direct call of this very function will do, and only if there is no second one.
func (u *unwinder) stepWithoutRBP(current state, at place) (state, outcome) {
	function, rules := at.rules()
	entry := current.pc - 1 - (at.address - function.Begin())
	size, fixed := frameSize(u.read(entry, min(function.End()-function.Begin(), maxFunctionBytes)), rules)

	try := func(rbp uint64) (state, outcome) {
		guess := state{pc: current.pc, sp: current.sp, known: maps.Clone(current.known)}
		guess.known[amd64RBP] = rbp
		return u.step(guess, at)
	}
	lowest := current.sp + size
	if fixed {
		if caller, result := try(lowest); result == stepped && u.mayCall(caller.pc, entry) && u.unwindsWhole(caller) {
			return caller, stepped
		}
	}
	var found []state
	for rbp := lowest; len(found) < 2; rbp += wordSize {
		pc, copied := u.word(rbp + wordSize)
		if !copied {
			break
		}
		if target, direct := u.directCall(pc); !direct || target != entry {
			continue
		}
		if caller, result := try(rbp); result == stepped && u.unwindsWhole(caller) {
			found = append(found, caller)
		}
	}
	if len(found) != 1 {
		return state{}, failed
	}
	return found[0], stepped
}

// frameSize gives the least distance from rsp up to rbp in a function's body, and whether that is
// all of it. It matches bytes without decoding, so what it leads to must still be checked.
func frameSize(code []byte, rules *frame.FrameContext) (size uint64, fixed bool) {
	for _, rule := range rules.Regs {
		if below := -rule.Offset - rules.CFA.Offset; rule.Rule == frame.RuleOffset && below > 0 {
			size = max(size, uint64(below))
		}
	}
	locals := firstAllocation(code[:min(len(code), maxPrologueBytes)])
	return size + locals, locals != probeInterval && len(code) < maxFunctionBytes && !movesStack(code)
}

func firstAllocation(prologue []byte) uint64 {
	for ; len(prologue) >= 7; prologue = prologue[1:] {
		switch {
		case bytes.HasPrefix(prologue, []byte{0x48, 0x83, 0xec}): // sub rsp, imm8
			return uint64(prologue[3])
		case bytes.HasPrefix(prologue, []byte{0x48, 0x81, 0xec}): // sub rsp, imm32
			return uint64(binary.LittleEndian.Uint32(prologue[3:]))
		case bytes.HasPrefix(prologue, []byte{0x48, 0x83, 0xc4, 0x80}): // add rsp, -128
			return 128
		}
	}
	return 0
}

// movesStack looks for what alloca, variable-length arrays and over-aligned variables compile to.
func movesStack(code []byte) bool {
	for ; len(code) >= 3; code = code[1:] {
		wide, intoRSP := code[0] == 0x48 || code[0] == 0x4c, code[2]&0xc7 == 0xc4
		subtractsOrMoves := code[1] == 0x29 || code[1] == 0x89
		aligns := (code[1] == 0x83 || code[1] == 0x81) && code[2] == 0xe4
		if wide && intoRSP && (subtractsOrMoves || aligns) {
			return true
		}
	}
	return false
}

// read gives the code at an address of the thread, or less of it.
func (u *unwinder) read(address, size uint64) []byte {
	m := findMapping(u.code, address)
	if m == nil || m.file == nil {
		return nil
	}
	code := make([]byte, size)
	n, _ := m.file.ReadAt(code, int64(address-m.start+m.offset))
	return code[:n]
}

// directCall gives the target of the call that returns to pc, if that is a call with a fixed target.
func (u *unwinder) directCall(pc uint64) (target uint64, direct bool) {
	const size, opcode = 5, 0xe8
	code := u.read(pc-size, size)
	if len(code) < size || code[0] != opcode {
		return 0, false
	}
	return pc + uint64(int32(binary.LittleEndian.Uint32(code[1:]))), true
}

// mayCall reports whether pc follows a call that can have led to entry: directly, from another
// file through its PLT, or through a pointer.
func (u *unwinder) mayCall(pc, entry uint64) bool {
	if target, direct := u.directCall(pc); direct && findMapping(u.code, target) != nil {
		return target == entry || u.isPLTEntry(target)
	}
	const longest = 7
	code := u.read(pc-longest, longest)
	for i := 0; i+1 < len(code); i++ {
		if code[i] == 0xff && code[i+1]&0x38 == 0x10 { // call r/m64
			return true
		}
	}
	return false
}

func (u *unwinder) isPLTEntry(address uint64) bool {
	code := bytes.TrimPrefix(u.read(address, 8), []byte{0xf3, 0x0f, 0x1e, 0xfa}) // endbr64
	code = bytes.TrimPrefix(code, []byte{0xf2})                                  // bnd
	return bytes.HasPrefix(code, []byte{0xff, 0x25})                             // jmp [rip+disp32]
}

// unwindsWhole reports whether every frame from here outwards can be unwound.
func (u *unwinder) unwindsWhole(current state) bool {
	for range maxFrames {
		at, mapped := u.callBefore(current.pc)
		if !mapped {
			return false
		}
		var result outcome
		if current, result = u.step(current, at); result != stepped {
			return result == finished || result == cutShort
		}
	}
	return true
}
