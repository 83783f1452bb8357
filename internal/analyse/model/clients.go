package model

import (
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// KernelComm names the process, of PID 0, that stands for all of a host's kernel clients.
const KernelComm = "kernel"

// Client is what is known of a QP's owner inside the kernel. The QP's Comm is its module.
type Client struct {
	Poller event.Poller
	// Service is 0 if the QP is not known to be an NVMe or NFS client's. Names are its controller, or its mounts.
	Service  event.Service
	Names    []string
	Commands History[Commands]
}

// Commands is what a reading found to be waiting on a QP.
type Commands struct {
	event.Commands
	Disks []string
}

// AwaitAnswers reports whether commands have stayed unanswered from one reading to the next.
func AwaitAnswers(commands *Commands) bool { return commands.Motion == event.Still }

// OfKernel is false for a process's QP, and for none.
func (q *QP) OfKernel() bool { return q != nil && q.Client != nil }

// GivenUp reports whether a kernel client has destroyed the QP. That ends its retries, where a program's count as unfinished.
func (q *QP) GivenUp() bool { return q.OfKernel() && q.Destroyed != 0 }

func (s *Summarizer) addClientEvent(e *trace.Event) {
	lines := strings.FieldsFunc(e.Text, func(c rune) bool { return c == '\n' })
	switch e.Kind {
	case event.KindKernelQP:
		owned := event.As[event.KernelQP](e)
		if qp := s.qps[qpKey{owned.Device, owned.QPN}]; qp != nil && qp.PID == 0 {
			qp.Comm, qp.Client, s.process(0).Comm = e.Text, &Client{Poller: owned.Poller}, KernelComm
		}
	case event.KindServes:
		serves := event.As[event.Serves](e)
		if qp := s.qps[qpKey{serves.Device, serves.QPN}]; qp.OfKernel() {
			qp.Client.Service, qp.Client.Names = serves.Service, lines
		}
	case event.KindCommands:
		commands := event.As[event.Commands](e)
		if qp := s.qps[qpKey{commands.Device, commands.QPN}]; qp.OfKernel() {
			qp.Client.Commands.add(e.Time, commands.SinceAge, commands.BeforeAge, Commands{*commands, lines})
		}
	}
}

// commands is empty for a process's QP.
func (q *QP) commands() *History[Commands] {
	if q.Client == nil {
		return new(History[Commands])
	}
	return &q.Client.Commands
}
