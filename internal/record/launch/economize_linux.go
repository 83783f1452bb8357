//go:build cgo

package launch

import (
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// timerSlack is how late the kernel may wake a thread. Go's timers are no more exact anyway.
const timerSlack = time.Millisecond

// Economize makes this process cheaper to have beside others. A command that it launches does not inherit that.
// What the kernel refuses is only a saving lost.
func Economize() {
	syscall.ForkLock.Lock()
	defer syscall.ForkLock.Unlock()
	// Where huge pages are on for all, khugepaged copies the heap on some program's CPU, and fills its holes.
	_ = unix.Prctl(unix.PR_SET_THP_DISABLE, 1, 0, 0, 0)
	// The runtime's monitor thread would wake every 20 µs of each round. Setting another thread's slack takes CAP_SYS_NICE.
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		_ = os.WriteFile("/proc/"+thread.Name()+"/timerslack_ns", strconv.AppendInt(nil, int64(timerSlack), 10), 0)
	}
}
