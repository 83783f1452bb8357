package queues

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// mostSpans is the kernel's UIO_MAXIOV.
const mostSpans = 1024

// processMemory reads a process as it runs.
type processMemory struct {
	// thread is the one that it is read through.
	pid, thread int
	remote      []unix.RemoteIovec
}

// OfProcess gives a process's memory.
func OfProcess(pid int64) Memory { return &processMemory{pid: int(pid), thread: int(pid)} }

func (m *processMemory) Read(into []byte, spans []Span) error {
	for batch := range slices.Chunk(spans, mostSpans) {
		size := 0
		m.remote = m.remote[:0]
		for _, span := range batch {
			m.remote = append(m.remote, unix.RemoteIovec{Base: uintptr(span.Address), Len: span.Size})
			size += span.Size
		}
		local := unix.Iovec{Base: &into[0]}
		local.SetLen(size)
		copied, err := unix.ProcessVMReadv(m.thread, []unix.Iovec{local}, m.remote, 0)
		if errors.Is(err, unix.ESRCH) {
			copied, err = m.readByAnotherThread(local)
		}
		if err != nil {
			return err
		}
		if copied < size {
			return unix.EFAULT
		}
		into = into[size:]
	}
	return nil
}

// readByAnotherThread is for a process that has outlived its first thread.
func (m *processMemory) readByAnotherThread(local unix.Iovec) (int, error) {
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", m.pid))
	for _, entry := range threads {
		thread, _ := strconv.Atoi(entry.Name())
		if copied, err := unix.ProcessVMReadv(thread, []unix.Iovec{local}, m.remote, 0); !errors.Is(err, unix.ESRCH) {
			m.thread = thread
			return copied, err
		}
	}
	return 0, unix.ESRCH
}
