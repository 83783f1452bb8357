//go:build linux

package ustack

import (
	"debug/elf"
	"maps"

	"github.com/go-delve/delve/pkg/dwarf/frame"
)

// DWARF's numbers for registers.
const (
	amd64RBP = 6
	amd64RSP = 7
	arm64SP  = 31
)

// place is an instruction in a thread's code.
type place struct {
	mapping *mapping
	// offset is in the file, and address is what the object's tables call it. object may be nil.
	offset, address uint64
	object          *object
	saved           savedAddress
}

// state is a frame's registers. Where the kernel tells only sp and pc, the others become known as the
// unwinding passes functions that saved them.
type state struct {
	pc, sp uint64
	known  map[uint64]uint64
	// from is where on the stack pc was found, or 0.
	from uint64
}

// outcome is how a step of unwinding ended.
type outcome int

const (
	stepped outcome = iota
	// finished is the thread's first function, and cutShort the end of a truncated copy.
	finished
	cutShort
	needsRBP
	failed
)

type unwinder struct {
	*Snapshot
	load func(*mapping) *object
}

// places gives the frames, and whether they reach the thread's first function.
func (u *unwinder) places() (places []place, whole bool) {
	current := state{pc: u.pc, sp: u.sp, known: map[uint64]uint64{}}
	for register, value := range u.general {
		current.known[uint64(register)] = value
	}
	if u.interrupted {
		current.pc++ // Every frame is looked up at the byte before its pc.
	}
	for range maxFrames {
		at, mapped := u.callBefore(current.pc)
		if !mapped {
			break
		}
		at.saved = savedAddress{current.from, current.pc}
		places = append(places, at)
		caller, result := u.step(current, at)
		if result == needsRBP {
			caller, result = u.stepWithoutRBP(current, at)
		}
		if result == failed && u.interrupted && len(places) == 1 {
			caller, result = u.stepFromPLT(current, at)
		}
		if result != stepped {
			return places, result == finished
		}
		current = caller
	}
	return places, false
}

// callBefore finds the last byte of the call, or system call, that returns to pc. What follows a
// call may belong to the next line, or to the next function.
func (u *unwinder) callBefore(pc uint64) (place, bool) {
	m := findMapping(u.code, pc-1)
	if m == nil {
		return place{}, false
	}
	at := place{mapping: m, offset: pc - 1 - m.start + m.offset}
	if o := u.load(m); o != nil {
		if address, ok := o.addressOf(at.offset); ok {
			at.object, at.address = o, address
		}
	}
	return at, true
}

// rules gives the function around a place and how to unwind it from there, or nil.
func (p place) rules() (function *frame.FrameDescriptionEntry, rules *frame.FrameContext) {
	if p.object == nil {
		return nil, nil
	}
	function, err := p.object.functions.FDEForPC(p.address)
	if err != nil {
		return nil, nil
	}
	tolerate(func() {
		if established, err := function.EstablishFrame(p.address); err == nil {
			rules = established
		}
	})
	return function, rules
}

// step gives the caller's registers. It does not evaluate expressions, so it fails at a signal handler's frame.
func (u *unwinder) step(current state, at place) (state, outcome) {
	_, rules := at.rules()
	if rules == nil {
		return state{}, failed
	}
	if rule, stated := rules.Regs[rules.RetAddrReg]; stated && rule.Rule == frame.RuleUndefined {
		return state{}, finished
	}
	cfa, result := current.frameAddress(rules.CFA, at.object.machine)
	if result != stepped {
		return state{}, result
	}
	if u.truncated && cfa > u.sp+uint64(len(u.stack)) {
		return state{}, cutShort
	}
	caller := state{sp: cfa, known: u.restore(current, rules, cfa)}
	pc, ok := caller.known[rules.RetAddrReg]
	if !ok || cfa < current.sp {
		return state{}, failed
	}
	caller.pc = pc
	if rule := rules.Regs[rules.RetAddrReg]; rule.Rule == frame.RuleOffset {
		caller.from = cfa + uint64(rule.Offset)
	}
	delete(caller.known, rules.RetAddrReg)
	return caller, stepped
}

// stepFromPLT unwinds x86-64's jump into another library, whose table is an expression. Nothing has been pushed yet.
func (u *unwinder) stepFromPLT(current state, at place) (state, outcome) {
	pc, copied := u.word(current.sp)
	if !copied || at.object == nil || at.object.machine != elf.EM_X86_64 || !u.isPLTEntry(u.pc) {
		return state{}, failed
	}
	return state{pc: pc, sp: current.sp + wordSize, known: current.known, from: current.sp}, stepped
}

// frameAddress gives the stack pointer as it was before the call of this frame's function.
func (s state) frameAddress(rule frame.DWRule, machine elf.Machine) (uint64, outcome) {
	base, known := s.known[rule.Reg]
	switch {
	case rule.Rule != frame.RuleCFA:
		return 0, failed
	case machine == elf.EM_X86_64 && rule.Reg == amd64RSP, machine == elf.EM_AARCH64 && rule.Reg == arm64SP:
		base = s.sp
	case known:
	case machine == elf.EM_X86_64 && rule.Reg == amd64RBP:
		return 0, needsRBP
	default:
		return 0, failed
	}
	return base + uint64(rule.Offset), stepped
}

func (u *unwinder) restore(current state, rules *frame.FrameContext, cfa uint64) map[uint64]uint64 {
	known := maps.Clone(current.known)
	for register, rule := range rules.Regs {
		value, ok := uint64(0), false
		switch rule.Rule {
		case frame.RuleUndefined, frame.RuleSameVal: // The parser says undefined of a register that was restored.
			continue
		case frame.RuleOffset:
			value, ok = u.word(cfa + uint64(rule.Offset))
		case frame.RuleRegister:
			value, ok = current.known[rule.Reg]
		default:
		}
		if known[register] = value; !ok {
			delete(known, register)
		}
	}
	return known
}
