//go:build linux && (amd64 || arm64)

package tracer

import (
	"fmt"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/decode"
)

// postponedSource is for a host on which only the kernel's clients use RDMA. The probes on the way from an interrupt
// to a program's CQ would run for their every I/O, so those are detached until a program comes.
type postponedSource struct {
	sourceDefaults
	tracer              *Tracer
	hasClients, waiting bool
	// attaching is set while a goroutine is at it.
	attaching chan func() error
}

func openPostponed(t *Tracer) (source, error) {
	if !t.probes.TracesKernel() {
		return nil, nil
	}
	p := &postponedSource{tracer: t}
	t.notices.kernelQP.listen(func(decode.KernelQP) { p.hasClients = true })
	return p, nil
}

func (p *postponedSource) hasPrograms() bool { return len(p.tracer.decoder.Threads) > 0 }

func (p *postponedSource) begin() error {
	p.waiting = p.hasClients && !p.hasPrograms() && p.tracer.probes.Postpone()
	return nil
}

func (p *postponedSource) poll(r round) time.Duration {
	if len(p.attaching) > 0 {
		p.handOver()
	} else if p.waiting && p.hasPrograms() && !r.last {
		done := make(chan func() error, 1)
		p.waiting, p.attaching = false, done
		go func() { done <- p.tracer.probes.AttachPostponed() }()
	}
	return idleTick
}

func (p *postponedSource) finish(int64) { p.handOver() }

// handOver waits for the links, which are then detached with the rest.
func (p *postponedSource) handOver() {
	if p.attaching == nil {
		return
	}
	why := "until the first program had been found: before it, only the kernel's clients used RDMA"
	if err := (<-p.attaching)(); err != nil {
		why = fmt.Sprintf("(%v)", err)
	}
	p.tracer.Emit(event.NewText(now(), event.Note{}, "The way from interrupts to programs' CQs "+why))
	p.attaching = nil
}
