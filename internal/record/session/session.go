// Package session is the life cycle of a recording: it makes or replaces the trace's file, runs the
// tracer, tells of stalls while they last, and shares one recorder among the ranks of a host.
package session

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/base/safefile"
	"github.com/rdmatrace/rdmatrace/internal/present/text"
	"github.com/rdmatrace/rdmatrace/internal/record/launch"
	"github.com/rdmatrace/rdmatrace/tracer"
)

// Options says what to record, and where.
type Options struct {
	Tracer tracer.Options
	// Path names the trace. If it is empty, a name is made from the time.
	Path string
	// Force replaces a file at Path. The old one is safe until Commit.
	Force bool
	// Live tells of stalls while they last.
	Live bool
	// Messages takes news and warnings for the user, a line to each write, from any goroutine.
	Messages io.Writer
}

// Session is a recording in progress. End it with Close, Abandon or Discard.
type Session struct {
	*tracer.Tracer
	path        string
	file        *os.File
	replacement safefile.Replacement
	messages    io.Writer
	// stopNews is nil unless stalls are being told of.
	stopNews func()
	warning  sync.WaitGroup
	heap     heapTuner
}

// Start attaches the probes. If that fails, it leaves the folder as it was.
func Start(options Options) (*Session, error) {
	launch.Economize()
	return start(options)
}

func start(options Options) (*Session, error) {
	if err := tracer.Preflight(); err != nil {
		return nil, err
	}
	s, err := create(options)
	if err != nil {
		return nil, err
	}
	if err := s.record(options); err != nil {
		s.Discard()
		return nil, err
	}
	return s, nil
}

// StartOnSelf records this very process. Its work may wait long before it is known to have started,
// so the trace gets its name at once, and the file that it replaces is kept aside until Commit.
func StartOnSelf(options Options) (*Session, error) {
	s, err := start(options)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(s.Follow(os.Getpid()), s.replacement.Try()); err != nil {
		s.Discard()
		return nil, err
	}
	return s, nil
}

func create(options Options) (s *Session, err error) {
	s = &Session{path: cmp.Or(options.Path, freshName("")), messages: options.Messages}
	s.file, s.replacement, err = safefile.Create(s.path, options.Force)
	return s, err
}

func freshName(suffix string) string {
	stem := time.Now().Format("rdmatrace-20060102-150405") + suffix
	name := stem + ".rdt"
	for n := 2; ; n++ {
		if _, err := os.Lstat(name); err != nil {
			return name
		}
		name = fmt.Sprintf("%s-%d.rdt", stem, n)
	}
}

// record starts the tracer on the open file.
func (s *Session) record(options Options) (err error) {
	options.Tracer.Warn = func(sentence string) { s.warning.Go(func() { tell(s.messages, "warning: "+sentence) }) }
	s.heap.start()
	var news newsTeller
	if options.Live {
		options.Tracer.Watch = news.watch
	}
	if s.Tracer, err = tracer.Start(s.file, options.Tracer); err != nil {
		return err
	}
	if options.Live {
		s.stopNews = news.start(s.messages)
	}
	return nil
}

// Path is where the trace is.
func (s *Session) Path() string { return s.path }

// Commit gives up the old file, if there is one. The recording goes on whether or not it can.
func (s *Session) Commit() {
	if !commitOrWarn(s.replacement, s.messages) {
		s.path = s.replacement.Temp
	}
}

func commitOrWarn(r safefile.Replacement, messages io.Writer) (committed bool) {
	err := r.Commit()
	if err != nil {
		tell(messages, fmt.Sprintf("warning: %v; recording to %s", err, r.Temp))
	}
	return err == nil
}

// tell ignores a failure to write, which must not cost the recording anything.
func tell(messages io.Writer, line string) {
	_, _ = io.WriteString(messages, "rdmatrace: "+text.Safe(line)+"\n")
}

// Close ends the recording. It reports whether the output is a file that can be read back, as it
// can even after an error.
func (s *Session) Close() (readable bool, err error) {
	// The trace is completed first, since a message may be stuck on its way to the user.
	if s.Tracer != nil {
		err = s.Tracer.Close()
	}
	if s.stopNews != nil {
		s.stopNews()
	}
	s.warning.Wait()
	s.heap.stop()
	_, handedOver := safefile.Descriptor(s.path)
	info, statErr := s.file.Stat()
	if err = cmp.Or(err, s.file.Close()); err != nil {
		err = fmt.Errorf("%s: %w", s.path, err)
	}
	return statErr == nil && info.Mode().IsRegular() && !handedOver, err
}

// Abandon ends a recording that never got going. Its trace stays, but not in an older one's place.
// It reports whether there was an older one, and that is back.
func (s *Session) Abandon() (restored bool) {
	_, _ = s.Close()
	return s.replacement.Cancel()
}

// Discard is Abandon for a trace that nobody wants: it removes the file.
func (s *Session) Discard() {
	if readable, _ := s.Close(); s.replacement.Temp != "" {
		s.replacement.Cancel()
	} else if readable {
		_ = os.Remove(s.path)
	}
}
