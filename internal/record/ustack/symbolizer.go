//go:build linux

package ustack

import (
	"sync"
	"syscall"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

const (
	maxFrames = 64
	// The cache is bounded in files, and in the bytes of the sections that were read from them.
	maxCachedObjects = 128
	maxCachedBytes   = 128 << 20
)

// Symbolizer unwinds and names stacks. It remembers the files that it has read, and is safe for concurrent use.
type Symbolizer struct {
	mu      sync.Mutex
	objects map[fileID]*object
	bytes   uint64
}

type fileID struct {
	device, inode  uint64
	size, modified int64
}

// NewSymbolizer makes a Symbolizer with an empty cache.
func NewSymbolizer() *Symbolizer { return &Symbolizer{objects: map[fileID]*object{}} }

// Stack is a snapshot, unwound.
type Stack struct {
	// Frames are innermost first. Where the next is in doubt they end: they hold no guesses.
	Frames []event.Frame
	// Whole is set if they reach the thread's first function, and InProgram if one is in the process's own executable.
	Whole, InProgram bool
	Trail            Trail
}

// Unwind gives the stack, and closes the snapshot.
func (s *Symbolizer) Unwind(snapshot *Snapshot) Stack {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer snapshot.Close()
	places, whole := (&unwinder{Snapshot: snapshot, load: s.load}).places()
	stack := Stack{Whole: whole}
	for _, at := range places {
		named := []event.Frame{{}}
		if at.object != nil {
			named = at.object.name(at.address)
		}
		for _, frame := range named {
			frame.Object, frame.Offset = at.mapping.path, at.offset
			stack.Frames = append(stack.Frames, frame)
		}
		stack.InProgram = stack.InProgram || snapshot.program != "" && at.mapping.path == snapshot.program
		if at.saved.at != 0 {
			stack.Trail = append(stack.Trail, at.saved)
		}
	}
	stack.Frames = stack.Frames[:min(len(stack.Frames), maxFrames)]
	return stack
}

// load gives nil for a mapping whose file is missing or is no ELF file.
func (s *Symbolizer) load(m *mapping) *object {
	if m.path == vdsoPath {
		return vdso()
	}
	var stat syscall.Stat_t
	if m.file == nil || syscall.Fstat(int(m.file.Fd()), &stat) != nil {
		return nil
	}
	id := fileID{stat.Dev, stat.Ino, stat.Size, stat.Mtim.Nano()}
	if o, known := s.objects[id]; known {
		return o
	}
	// A recording sees the same few files again and again, so starting afresh is rare.
	if len(s.objects) >= maxCachedObjects || s.bytes >= maxCachedBytes {
		clear(s.objects)
		s.bytes = 0
	}
	o := readObject(m.file)
	s.objects[id] = o
	if o != nil {
		s.bytes += o.bytes
	}
	return o
}
