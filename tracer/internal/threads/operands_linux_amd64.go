package threads

import (
	"golang.org/x/arch/x86/x86asm"

	"github.com/rdmatrace/rdmatrace/internal/record/ustack"
)

// mostInstructions is the longest loop that is followed.
const mostInstructions = 16

// dwarfNumbers is in the decoder's order, from RAX.
var dwarfNumbers = [...]int{0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15}

// operands gives the addresses that the next instructions touch, if their registers stay as they are. A flag is
// often at an offset from a register, or from the code. code holds codeReach bytes on either side of the pc.
func operands(r ustack.Registers, code []byte) (addresses []uint64) {
	value := func(register x86asm.Reg) uint64 {
		if register < x86asm.RAX || register > x86asm.R15 {
			return 0
		}
		return r.General[dwarfNumbers[register-x86asm.RAX]]
	}
	for at, count := codeReach, 0; count < mostInstructions && at >= 0 && at < len(code); count++ {
		instruction, err := x86asm.Decode(code[at:], 64)
		if err != nil || instruction.Op == x86asm.RET || instruction.Op == x86asm.CALL {
			break
		}
		at += instruction.Len
		for _, argument := range instruction.Args {
			switch argument := argument.(type) {
			case x86asm.Mem:
				base := value(argument.Base)
				if argument.Base == x86asm.RIP {
					base = r.PC - codeReach + uint64(at)
				}
				if instruction.Op != x86asm.LEA && instruction.Op != x86asm.NOP {
					addresses = append(addresses, base+value(argument.Index)*uint64(argument.Scale)+uint64(int32(argument.Disp)))
				}
			case x86asm.Rel:
				// A loop takes its backward branches, and mostly not its forward ones.
				if argument < 0 || instruction.Op == x86asm.JMP {
					at += int(argument)
				}
			}
		}
		if at == codeReach {
			break
		}
	}
	return addresses
}
