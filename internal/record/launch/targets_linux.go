package launch

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/record/host"
)

// CheckTargets makes sure that each pid is a process that uses RDMA, or has a descendant that does.
// A thread's id stands for its process.
func CheckTargets(pids []int) ([]int, error) {
	var processes []int
	for _, pid := range pids {
		usage, err := host.Inspect(pid)
		if err != nil {
			return nil, fmt.Errorf("%w; 'rdma resource show qp' lists the processes that use RDMA", err)
		}
		if !usage.UsesRDMA && !descendantUsesRDMA(pid) {
			return nil, fmt.Errorf("pid %d uses no RDMA device, and nor do its descendants; "+
				"'rdma resource show qp' lists the processes that do, and -a catches those yet to start", pid)
		}
		processes = append(processes, processOf(pid))
	}
	return processes, nil
}

func descendantUsesRDMA(pid int) bool {
	return slices.ContainsFunc(host.Children(pid), func(child int) bool {
		usage, _ := host.Inspect(child)
		return usage.UsesRDMA || descendantUsesRDMA(child)
	})
}

func processOf(tid int) int {
	pid := tid
	// If the thread has just ended, its id will do.
	_, _ = fmt.Sscan(statusField(tid, "Tgid"), &pid)
	return pid
}

func statusField(pid int, name string) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := bytes.Cut(status, []byte("\n"+name+":\t"))
	value, _, _ := bytes.Cut(rest, []byte("\n"))
	return string(value)
}

// AllEnded is closed once every one of the processes has ended. With none, it never is.
func AllEnded(pids []int) <-chan struct{} {
	if len(pids) == 0 {
		return nil
	}
	running := func(pid int) bool {
		state := statusField(pid, "State")
		// A main thread that has left is a zombie while the others run on.
		return state != "" && (state[0] != 'Z' || statusField(pid, "Threads") != "1")
	}
	return whenOver(func() bool {
		first := slices.IndexFunc(pids, running)
		if first >= 0 {
			awaitExit(pids[first])
		}
		return first >= 0
	})
}

// awaitExit saves reading a process's status again and again. It may return early.
func awaitExit(pid int) {
	if fd, err := unix.PidfdOpen(pid, 0); err == nil {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1)
		_ = unix.Close(fd)
	}
}

// CheckCgroup gives a cgroup's folder. It need have no processes yet.
func CheckCgroup(name string) (string, error) { return host.FindCgroup(name) }

// Removed is closed once a cgroup's folder has gone, as it does when its job ends. With none, it never is.
func Removed(folder string) <-chan struct{} {
	if folder == "" {
		return nil
	}
	return whenOver(func() bool {
		_, err := os.Stat(folder)
		return !os.IsNotExist(err)
	})
}

func whenOver(lasts func() bool) <-chan struct{} {
	over := make(chan struct{})
	go func() {
		defer close(over)
		for lasts() {
			time.Sleep(100 * time.Millisecond)
		}
	}()
	return over
}
