package session

import (
	"sync"

	"github.com/rdmatrace/rdmatrace/internal/base/safefile"
	"github.com/rdmatrace/rdmatrace/internal/record/launch"
	"github.com/rdmatrace/rdmatrace/internal/record/ranks"
	"github.com/rdmatrace/rdmatrace/tracer"
)

// Handover is what the rank that starts a shared recorder must tell it.
type Handover struct {
	// Ranks is how many ranks the host has, or 0 if that is not known.
	Ranks int
	// Names are the trace's. The recorder only passes them on, and opens no file by name.
	Names safefile.Replacement
}

// Shared is a recording for the ranks of a host, in a process of its own.
type Shared struct {
	session *Session
	server  *ranks.Server

	mutex sync.Mutex
	ended bool
}

// Serve starts to record, in the process that Join started, and admits ranks from then on.
// Its news and warnings reach the user through one of them.
func Serve(options tracer.Options, handover Handover) (*Shared, error) {
	listener, file, err := ranks.Inherit()
	if err != nil {
		return nil, err
	}
	launch.Economize()
	server := ranks.NewServer(listener, handover.Ranks)
	server.Replacement = handover.Names
	s := &Shared{server: server, session: &Session{path: handover.Names.Path, file: file, messages: server}}
	if err := s.session.record(Options{Tracer: options, Live: true}); err != nil {
		return nil, err
	}
	server.Admit(s.follow)
	return s, nil
}

// follow lets a rank that arrives after the recording has ended run untraced.
func (s *Shared) follow(pid int) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.ended {
		return nil
	}
	return s.session.Follow(pid)
}

// Empty is closed when the last rank has left or died.
func (s *Shared) Empty() <-chan struct{} { return s.server.Empty() }

// Close ends the recording. It then waits for the last rank to leave, and gives it the trace's name.
func (s *Shared) Close() {
	s.mutex.Lock()
	s.ended = true
	s.mutex.Unlock()

	readable, err := s.session.Close()
	if err != nil {
		tell(s.server, err.Error())
	}
	name := ""
	if readable {
		name = s.session.path
	}
	s.server.Close(name)
}
