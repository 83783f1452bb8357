//go:build linux && (amd64 || arm64)

package tracer

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
	"github.com/rdmatrace/rdmatrace/tracer/internal/threads"
)

// quietBeats is enough periods for queues to be found still, however little CPU the recorder gets.
const quietBeats = 6

// threadSource says what the threads of a process are at, while its queues are quiet.
type threadSource struct {
	sourceDefaults
	sampler *threads.Sampler
	// beats counts the periods in which the loop has run, the last of them from beatAt.
	beats     atomic.Int64
	beatAt    int64
	closeOnce sync.Once
}

func openThreads(t *Tracer) (source, error) {
	s := &threadSource{sampler: threads.New(threads.Options{
		Probes: t.probes, Symbolizer: t.symbolizer, VerbsFiles: t.verbsFiles, Now: now, Emit: t.Emit,
	})}
	t.notices.quiet.listen(func(process quietProcess) {
		if process.since == 0 {
			s.sampler.Moving(process.pid)
		} else {
			s.sampler.Quiet(process.pid, process.polled)
		}
	})
	t.notices.hidden.listen(func(pid int) { s.hidden(t, pid) })
	t.notices.devx.listen(func(qp devxQP) {
		// Where a DEVX queue lies is seen only when it is made.
		if qp.alive && qp.earlier {
			s.hidden(t, qp.pid)
		}
	})
	return s, nil
}

func (s *threadSource) hidden(t *Tracer, pid int) {
	// Its threads are known to the probes only once it is enrolled.
	if t.probes.Follows(pid) && t.probes.Enrol(pid) == nil {
		s.sampler.Hidden(pid)
	}
}

// Settled reports whether every thread of each process whose queues stand still has been given a state and a stack.
func (t *Tracer) Settled() bool {
	return !slices.ContainsFunc(t.sources, func(each source) bool {
		s, samples := each.(*threadSource)
		return samples && (s.beats.Load() < quietBeats || !s.sampler.Settled())
	})
}

// verbsFiles gives none if they cannot be listed.
func (t *Tracer) verbsFiles() []bpfobj.ProbesDeviceFile {
	files, _ := t.probes.DeviceFiles()
	verbs := deviceNumbers("infiniband_verbs/uverbs*")
	return slices.DeleteFunc(files, func(file bpfobj.ProbesDeviceFile) bool { return !verbs[file.Rdev] })
}

func (s *threadSource) begin() error {
	s.sampler.Begin()
	return nil
}

func (s *threadSource) poll(r round) time.Duration {
	if r.began-s.beatAt >= int64(threads.Period) {
		s.beatAt = r.began
		s.beats.Add(1)
	}
	if r.last {
		s.close()
	}
	return idleTick
}

func (s *threadSource) close() { s.closeOnce.Do(s.sampler.Close) }
