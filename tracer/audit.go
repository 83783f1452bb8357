//go:build linux && (amd64 || arm64)

package tracer

import (
	"sync"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/base/clock"
	"github.com/rdmatrace/rdmatrace/internal/record/host"
	"github.com/rdmatrace/rdmatrace/trace"
)

const auditPeriod = 250 * time.Millisecond

// auditor checks what the probes can see against what the kernel says elsewhere: whether a process
// bypasses the verbs data path.
type auditor struct {
	follows func(pid int) bool
	inspect func(pid int) (host.Usage, error)
	emit    func(...trace.Event)

	mutex sync.Mutex
	// ages holds the processes to inspect, in periods.
	ages      map[int]int
	exposures map[int]*exposure

	stop, stopped chan struct{}
	closeOnce     sync.Once
}

func newAuditor(follows func(int) bool, emit func(...trace.Event)) *auditor {
	return &auditor{
		follows: follows, inspect: host.Inspect, emit: emit,
		ages: map[int]int{}, exposures: map[int]*exposure{},
		stop: make(chan struct{}), stopped: make(chan struct{}),
	}
}

func (a *auditor) run() {
	defer close(a.stopped)
	timer := time.NewTimer(auditPeriod)
	defer timer.Stop()
	for {
		select {
		case <-a.stop:
			a.inspectProcesses(true)
			return
		case <-timer.C:
			a.audit()
			timer.Reset(clock.UntilBeat(auditPeriod))
		}
	}
}

func (a *auditor) close() {
	a.closeOnce.Do(func() { close(a.stop) })
	<-a.stopped
}

func (a *auditor) watch(pid int) { a.learn(pid, func(*exposure) {}) }

// learn adds to what is known of a traced process.
func (a *auditor) learn(pid int, add func(*exposure)) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if a.exposures[pid] == nil {
		a.ages[pid], a.exposures[pid] = 0, &exposure{}
	}
	add(a.exposures[pid])
}

// noteExposures forgets the processes that have ended, once it has said what there is to say of them.
func (a *auditor) noteExposures(ended map[int]bool, last bool) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	for pid, known := range a.exposures {
		if note, due := known.note(pid, last || ended[pid]); due {
			a.emit(note)
		}
		if ended[pid] {
			delete(a.ages, pid)
			delete(a.exposures, pid)
		}
	}
}

func (a *auditor) audit() { a.inspectProcesses(false) }

// inspectProcesses looks at each process when its age doubles.
func (a *auditor) inspectProcesses(all bool) {
	var due []int
	a.mutex.Lock()
	for pid, age := range a.ages {
		if a.ages[pid]++; all || age&(age+1) == 0 {
			due = append(due, pid)
		}
	}
	a.mutex.Unlock()
	ended := map[int]bool{}
	for _, pid := range due {
		usage, err := a.inspect(pid)
		ended[pid] = err != nil
		if usage.Hidden != "" {
			a.learn(pid, func(e *exposure) { e.bypass, e.settled = usage.Hidden, true })
		}
		// A process that bypasses verbs may never reach a probe, so the family is searched for it.
		for _, child := range host.Children(pid) {
			if a.follows(child) {
				a.watch(child)
			}
		}
	}
	a.noteExposures(ended, all)
}
