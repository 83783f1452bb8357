package queues

import (
	"encoding/binary"
	"errors"
	"slices"
	"syscall"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Span is a range of addresses.
type Span struct {
	Address uint64
	Size    int
}

// Memory is a process's or the kernel's.
type Memory interface {
	// Read copies the spans in order, one after another, or fails.
	Read(into []byte, spans []Span) error
}

// A view reads one memory. After a failure it gives zeros, so that a decoder need check only at its end.
type view struct {
	Memory
	sampler *Sampler
	// pid is 0 for the kernel.
	pid int64
	// exited is set once its process has gone. That pid may be another's next.
	exited bool
}

func (v *view) read(spans ...Span) []byte {
	size := 0
	for _, span := range spans {
		size += span.Size
	}
	return v.fill(make([]byte, size), spans)
}

// peek is read without the garbage. What it gives is valid until the next reading of any kind.
func (v *view) peek(spans ...Span) []byte {
	s, size := v.sampler, 0
	for _, span := range spans {
		size += span.Size
	}
	s.peeked = slices.Grow(s.peeked[:0], size)
	return v.fill(s.peeked[:size], spans)
}

func (v *view) fill(into []byte, spans []Span) []byte {
	s := v.sampler
	if s.failure == nil {
		// The copy keeps the caller's list off the heap.
		s.asked = append(s.asked[:0], spans...)
		s.failure = v.readInto(into, s.asked)
	}
	if s.failure != nil {
		clear(into)
	}
	return into
}

func (v *view) readInto(into []byte, spans []Span) error {
	if v.exited {
		return syscall.ESRCH
	}
	v.sampler.work += callCost + len(spans) + len(into)/bytesPerUnit
	err := v.Read(into, spans)
	v.exited = errors.Is(err, syscall.ESRCH)
	return err
}

func (v *view) bigEndian(address uint64) uint32 {
	return binary.BigEndian.Uint32(v.peek(Span{address, 4}))
}

func (v *view) native(address uint64) uint32 {
	return binary.NativeEndian.Uint32(v.peek(Span{address, 4}))
}

// aside reads another queue's memory, whose failure must not count against the one that is being read.
func (s *Sampler) aside(read func()) {
	before := s.failure
	read()
	s.failure = before
}

// obstacleOf explains a failed read. The kernel refuses to read a device's mapping as it does an unmapped address.
func obstacleOf(err error) event.Obstacle {
	switch {
	case err == nil:
		return event.NoObstacle
	case errors.Is(err, syscall.EFAULT):
		return event.InDeviceMemory
	}
	return event.Denied
}
