package lab

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func flock(file *os.File) error {
	for {
		if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

func tryFlock(file *os.File) bool {
	return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil
}

// dieWithParent kills the child when the thread that started it ends.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// stopWakeupPreemption sets the scheduling that the calling thread's children inherit. A guest's CPU
// wakes its sibling while it holds a spin lock; a sibling that took its core would spin there for a
// whole time slice. The short slice, on hosts that know of it, bounds the waits for an IPI's answer.
func stopWakeupPreemption() {
	// A host that refuses only runs its guests more slowly.
	_ = unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_BATCH, Runtime: uint64(300 * time.Microsecond)}, 0)
}
