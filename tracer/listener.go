//go:build linux && (amd64 || arm64)

package tracer

import (
	"bytes"
	"fmt"
	"os"

	"github.com/rdmatrace/rdmatrace/internal/record/ranks"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/decode"
	"github.com/rdmatrace/rdmatrace/tracer/internal/locate"
)

// longestCommand bounds a command line in the trace.
const longestCommand = 1024

// listener answers the decoder's questions, and passes what it finds on to the sources.
type listener struct {
	*Tracer
	locator *locate.Locator
}

func (l listener) ProcessFound(pid int64) (event.Process, string) {
	l.notices.process.tell(int(pid))
	// A process that has gone already is known by its name alone.
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	command = bytes.TrimRight(command[:min(len(command), longestCommand)], "\x00")
	process := event.Process{PID: pid}
	// Of its environment, nothing but this number is kept.
	environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	if rank, ranked := ranks.RankIn(string(environment)); ranked {
		process.Ranked, process.Rank = 1, int64(rank)
	}
	return process, string(bytes.ReplaceAll(command, []byte{0}, []byte{' '}))
}

func (l listener) ExistingAttributes(index int64, ibQP uint64) (event.QPAttr, string) {
	device := l.device(index)
	if device == nil || l.meta.NoDriverProbes {
		return event.QPAttr{}, ""
	}
	layout, known := l.probes.Layout.Existing[device.Driver]
	if !known {
		return event.QPAttr{}, ""
	}
	raw, err := l.probes.Peek(ibQP+uint64(layout.Start), layout.Size)
	if err != nil {
		return event.QPAttr{}, ""
	}
	// The state is left to netlink, since a driver may keep it elsewhere.
	return layout.Attributes.Decode(raw, ^int64(event.AttrState))
}

func (l listener) Created(object decode.Object)      { l.notices.created.tell(object) }
func (l listener) Destroyed(object decode.Destroyed) { l.notices.destroyed.tell(object) }

func (l listener) KernelQPCreated(qp decode.KernelQP) { l.notices.kernelQP.tell(qp) }

func (l listener) Relieved() {
	l.notices.relieved.tell(struct{}{})
	l.notices.stallEdge.tell(struct{}{})
}

func (l listener) Overdue(thread *decode.Thread) {
	l.notices.stuck.tell(stuckThread{pid: thread.PID, tid: thread.TID, since: thread.Overdue.Start, sp: thread.Overdue.SP, pc: thread.Overdue.PC})
	if thread.Overdue.Verb.OnChannel() {
		l.notices.stallEdge.tell(struct{}{})
	}
}
