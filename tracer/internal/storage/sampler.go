//go:build linux && (amd64 || arm64)

// Package storage reads which NVMe commands and RPCs await an answer on a kernel client's QP.
// A QP's own queues cannot show that: a command that the target has taken leaves nothing in them.
package storage

import (
	"maps"
	"slices"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
	"github.com/rdmatrace/rdmatrace/tracer/internal/layout"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

// A command is known by where it lies, and by a stamp that differs at each use of that place.
type command struct{ address, stamp uint64 }

// A client is one QP's user.
type client interface {
	serves() (event.Service, []string)
	// commands gives some that await an answer, the oldest among them, and how many more there are.
	commands() (listed []command, more int64)
	// disk gives "" for a command that has none.
	disk(command) string
}

// QP is the device and number of one.
type QP struct{ Device, QPN int64 }

// Sampler emits the states of commands. Its methods must not be called concurrently.
type Sampler struct {
	Kernel queues.Memory
	Layout layout.Storage
	// Stall is how long a command must have waited.
	Stall int64
	// Rested reports whether nothing has been posted on a QP since a time.
	Rested func(device, qpn, time int64) bool
	Emit   func(...trace.Event)

	qps map[QP]*watched
}

// sighting is the first reading that showed a command, and the one before that, or 0.
type sighting struct{ since, before int64 }

type watched struct {
	QP
	address uint64
	module  string
	// client is nil until the QP's user has been recognised.
	client client
	tries  int

	seen   map[command]sighting
	readAt int64
	// told is the state of the last event, which began at its sighting.
	told struct {
		event.Commands
		sighting
		disks string
	}
	// held are events that wait until it is known that the QP still existed, and so that the memory was its client's.
	held []trace.Event
}

// Add begins to watch a QP, if it is that of a module whose commands can be read, and reports whether it is.
func (s *Sampler) Add(qp QP, address uint64, module string) bool {
	if module != nvmeModule && module != nfsModule {
		return false
	}
	if s.qps == nil {
		s.qps = map[QP]*watched{}
	}
	s.qps[qp] = &watched{QP: qp, address: address, module: module}
	return true
}

// Remove stops watching a QP that ended at a time.
func (s *Sampler) Remove(qp QP, at int64) {
	if w := s.qps[qp]; w != nil {
		s.Emit(slices.DeleteFunc(w.held, func(e trace.Event) bool { return e.Time >= at })...)
		delete(s.qps, qp)
	}
}

// Idle reports whether there is no QP to watch.
func (s *Sampler) Idle() bool { return len(s.qps) == 0 }

// Knows reports whether the layout describes a module.
func (s *Sampler) Knows(module string) bool {
	return module == nvmeModule && s.Layout.NVMe != nil || module == nfsModule && s.Layout.NFS != nil
}

// Release emits what the last reading found. The sampler must have been told of every QP that ended before that.
func (s *Sampler) Release() {
	for _, w := range s.qps {
		if len(w.held) > 0 {
			s.Emit(w.held...)
			w.held = nil
		}
	}
}

// Read takes a reading of every QP that may have commands, and reports whether there is anything to release.
func (s *Sampler) Read(now func() int64) (changed bool) {
	for _, w := range s.qps {
		switch {
		case w.client == nil && !s.recognise(w, now()):
		case w.readAt != 0 && len(w.seen) == 0 && s.Rested(w.Device, w.QPN, w.readAt):
			w.readAt = now()
		default:
			listed, more := w.client.commands()
			w.note(listed, more, now(), s.Stall)
		}
		changed = changed || len(w.held) > 0
	}
	return changed
}

// recognise tries a few times, since a QP is told of before its client has finished setting it up.
// It never succeeds for the QPs of an NFS server, whose module is the client's too.
func (s *Sampler) recognise(w *watched, at int64) bool {
	const mostTries = 20
	if !s.Knows(w.module) || w.tries == mostTries {
		return false
	}
	w.tries++
	if w.module == nvmeModule {
		w.client = findNVMe(memory{s.Kernel}, s.Layout.NVMe, w.address)
	} else {
		w.client = findNFS(memory{s.Kernel}, s.Layout.NFS, w.address)
	}
	if w.client != nil {
		w.nameService(at)
	}
	return w.client != nil
}

func (w *watched) nameService(at int64) {
	service, names := w.client.serves()
	w.held = append(w.held, event.NewText(at, event.Serves{Device: w.Device, QPN: w.QPN, Service: service}, strings.Join(names, "\n")))
}

func (w *watched) note(listed []command, more, at, stall int64) {
	seen, oldest, disks := make(map[command]sighting, len(listed)), sighting{since: at}, map[string]bool{}
	var waiting int64
	for _, c := range listed {
		first, again := w.seen[c]
		if !again {
			first = sighting{at, w.readAt}
		} else if at-first.since >= stall {
			if waiting++; first.since < oldest.since {
				oldest = first
			}
		}
		seen[c] = first
	}
	before := w.readAt
	w.seen, w.readAt = seen, at
	switch told := &w.told; {
	case waiting == 0 && told.Motion != event.Moving:
		told.Commands, told.sighting, told.disks = event.Commands{Motion: event.Moving}, sighting{at - 1, before}, ""
	case waiting == 0, told.Motion == event.Still && waiting+more <= told.Waiting:
		return
	default:
		if told.Motion != event.Still {
			// A filesystem may have been mounted since the connection was made.
			w.nameService(at)
			told.sighting = oldest
		}
		for c, first := range seen {
			if first.since < at {
				disks[w.client.disk(c)] = true
			}
		}
		delete(disks, "")
		told.Commands, told.disks = event.Commands{Motion: event.Still, Waiting: waiting + more}, strings.Join(slices.Sorted(maps.Keys(disks)), "\n")
	}
	body := w.told.Commands
	body.Device, body.QPN, body.SinceAge = w.Device, w.QPN, at-w.told.since
	if w.told.before != 0 {
		body.BeforeAge = at - w.told.before
	}
	w.held = append(w.held, event.NewText(at, body, w.told.disks))
}
