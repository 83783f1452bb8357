package main

import (
	"io"
	"io/fs"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// readerPatience is how long a reader may take before it counts as stuck.
	readerPatience = time.Second
	// mostSpooled bounds the memory that a stuck reader costs. Later messages are dropped.
	mostSpooled = 4 << 20
)

// interrupted is set once a signal has asked the program to end.
var interrupted atomic.Bool

// spool keeps a pipe that nobody reads from holding up a recording, or its end.
type spool struct {
	out io.Writer

	mutex   sync.Mutex
	waiting []byte
	// drained is nil unless a write is under way, and is closed when none is left.
	drained chan struct{}
}

// standardError gives the writer for messages, and what to call before exiting.
func standardError() (messages io.Writer, flush func()) {
	if info, err := os.Stderr.Stat(); err != nil || info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) == 0 {
		return os.Stderr, func() {}
	}
	s := &spool{out: os.Stderr}
	return s, func() {
		// Nothing is left to tidy up, so a signal may end the wait for a slow reader.
		signal.Reset(os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		s.flush(interrupted.Load())
	}
}

// Write waits for a reader that keeps up, so that messages keep their place among other output. It never fails.
func (s *spool) Write(message []byte) (int, error) {
	s.mutex.Lock()
	if len(s.waiting) < mostSpooled {
		s.waiting = append(s.waiting, message...)
	}
	idle := s.drained == nil
	if idle {
		s.drained = make(chan struct{})
		go s.drain()
	}
	s.mutex.Unlock()
	if idle {
		s.flush(true)
	}
	return len(message), nil
}

func (s *spool) drain() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for len(s.waiting) > 0 {
		batch := s.waiting
		s.waiting = nil
		s.mutex.Unlock()
		_, _ = s.out.Write(batch)
		s.mutex.Lock()
	}
	close(s.drained)
	s.drained = nil
}

// flush waits until all is written or, in a hurry, until the reader counts as stuck.
func (s *spool) flush(hurry bool) {
	s.mutex.Lock()
	drained := s.drained
	s.mutex.Unlock()
	if drained == nil {
		return
	}
	var stuck <-chan time.Time
	if hurry {
		stuck = time.After(readerPatience)
	}
	select {
	case <-drained:
	case <-stuck:
	}
}
