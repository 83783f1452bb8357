package threads

import (
	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/record/ustack"
)

// sampledRegisters asks perf for ax to ip, and r8 to r15.
const sampledRegisters = 0xff01ff

// fromSample takes registers in perf's order: ax, bx, cx, dx, si, di, bp, sp, ip, r8 and so on.
func fromSample(r []uint64) ustack.Registers {
	general := append([]uint64{r[0], r[3], r[2], r[1], r[4], r[5], r[6], r[7]}, r[9:]...)
	return ustack.Registers{PC: r[8], SP: r[7], General: general}
}

// fromKernel takes a struct pt_regs.
func fromKernel(r *[36]uint64) (ustack.Registers, call) {
	const r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, number, ip, sp = 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 19
	made := call{number: int64(r[number]), first: r[di], second: r[si]}
	return ustack.Registers{PC: r[ip], SP: r[sp], Interrupted: made.number < 0, General: []uint64{
		r[ax], r[dx], r[cx], r[bx], r[si], r[di], r[bp], r[sp], r[r8], r[r9], r[r10], r[r11], r[r12], r[r13], r[r14], r[r15],
	}}, made
}

// olderCalls are those that arm64 never had.
var olderCalls = map[int64]string{
	unix.SYS_POLL: "poll", unix.SYS_SELECT: "select", unix.SYS_EPOLL_WAIT: "epoll_wait", unix.SYS_PAUSE: "pause",
	unix.SYS_OPEN: "open", unix.SYS_CREAT: "creat", unix.SYS_STAT: "stat", unix.SYS_LSTAT: "lstat", unix.SYS_ACCESS: "access",
	unix.SYS_MKDIR: "mkdir", unix.SYS_RENAME: "rename", unix.SYS_UNLINK: "unlink", unix.SYS_VFORK: "vfork",
}
