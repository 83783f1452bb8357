package threads

import (
	"slices"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/record/ustack"
)

func TestOperandsOfALoop(t *testing.T) {
	const pc, rax, rdx = 0x400000, 3, 0x7000
	for _, c := range []struct {
		name string
		code []byte
		// at is where in the code the thread was found.
		at   int
		want []uint64
	}{
		{"movzbl 0x113f(%rdx),%eax; test; je", []byte{0x0f, 0xb6, 0x82, 0x3f, 0x11, 0, 0, 0x84, 0xc0, 0x74, 0xf5}, 7, []uint64{rdx + 0x113f}},
		{"mov -0x100(%rip),%eax; test; je", []byte{0x8b, 0x05, 0, 0xff, 0xff, 0xff, 0x85, 0xc0, 0x74, 0xf6}, 0, []uint64{pc + 6 - 0x100}},
		{"cmpl $0,-8(%rdx,%rax,4); je", []byte{0x83, 0x7c, 0x82, 0xf8, 0, 0x74, 0xf9}, 0, []uint64{rdx + rax*4 - 8}},
		{"lea 8(%rdx),%rax; ret; mov (%rdx),%eax", []byte{0x48, 0x8d, 0x42, 8, 0xc3, 0x8b, 0x02}, 0, nil},
	} {
		code := make([]byte, 2*codeReach)
		copy(code[codeReach-c.at:], c.code)
		if got := operands(ustack.Registers{PC: pc, General: []uint64{rax, rdx, 15: 0}}, code); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %#x, want %#x", c.name, got, c.want)
		}
	}
}
