package queues

import (
	"slices"

	"golang.org/x/sys/unix"
)

// mostSpans is the kernel's UIO_MAXIOV.
const mostSpans = 1024

// processMemory reads a process as it runs.
type processMemory struct {
	pid    int
	remote []unix.RemoteIovec
}

// OfProcess gives a process's memory.
func OfProcess(pid int64) Memory { return &processMemory{pid: int(pid)} }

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
		copied, err := unix.ProcessVMReadv(m.pid, []unix.Iovec{local}, m.remote, 0)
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
