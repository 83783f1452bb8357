//go:build linux && (amd64 || arm64)

package tracer

import (
	"cmp"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/record/host"
	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
	"github.com/rdmatrace/rdmatrace/tracer/internal/decode"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

// auditSource runs an auditor in the background.
type auditSource struct {
	sourceDefaults
	tracer  *Tracer
	auditor *auditor
	running bool
}

func openAuditor(t *Tracer) (source, error) {
	a := &auditSource{tracer: t}
	a.auditor = newAuditor(t.probes.Follows, a.emit)
	t.notices.process.listen(a.auditor.watch)
	t.notices.created.listen(a.sawObject)
	t.notices.devx.listen(func(qp devxQP) {
		switch {
		case !qp.alive || !t.probes.Follows(qp.pid):
		case qp.earlier:
			a.auditor.learn(qp.pid, func(e *exposure) { e.bypass = viaEarlierDEVX })
		default:
			a.auditor.learn(qp.pid, func(e *exposure) { e.bypass = cmp.Or(e.bypass, viaDEVX) })
		}
	})
	t.notices.locatedQP.listen(a.sawDEVX)
	t.notices.devxUnknown.listen(func(pid int) {
		if t.probes.Follows(pid) {
			a.auditor.learn(pid, func(e *exposure) { e.unsure = true })
		}
	})
	return a, nil
}

func (a *auditSource) sawObject(object decode.Object) {
	device := a.tracer.device(object.Device)
	switch {
	case object.CQ != 0 || object.Type == event.QPTypeUD:
	case object.Type == host.QPTypeDriver && device != nil && driver.Named(device.Driver).DEVX:
		a.auditor.learn(int(object.PID), func(e *exposure) { e.bypass = cmp.Or(e.bypass, viaDC) })
	default:
		a.auditor.learn(int(object.PID), func(e *exposure) { e.connected = true })
	}
}

func (a *auditSource) sawDEVX(qp queues.QP) {
	if !qp.DEVX {
		return
	}
	var known bool
	a.auditor.learn(int(qp.PID), func(e *exposure) {
		known, e.followed = e.followed, true
		switch qp.Obstacle {
		case event.NoObstacle:
			e.connected = e.connected || qp.Type != event.QPTypeUD
		case event.InDeviceMemory:
			e.bypass = cmp.Or(e.bypass, viaGPU)
		default:
			e.bypass = cmp.Or(e.bypass, viaDEVX)
		}
	})
	if !known {
		// Whether or not its queues can be read, it posts without libibverbs.
		a.tracer.notices.bypassing.tell(int(qp.PID))
	}
}

// emit also tells the other sources of a process that bypasses verbs.
func (a *auditSource) emit(events ...trace.Event) {
	a.tracer.Emit(events...)
	for i := range events {
		if events[i].Kind != event.KindNote {
			continue
		}
		if note := event.As[event.Note](&events[i]); note.Topic == event.TopicDataPathHidden {
			a.tracer.notices.bypassing.tell(int(note.PID))
			a.tracer.notices.hidden.tell(int(note.PID))
		}
	}
}

func (a *auditSource) begin() error {
	a.running = true
	go a.auditor.run()
	return nil
}

func (a *auditSource) poll(r round) time.Duration {
	if r.last {
		// Closing inspects every process once more.
		a.close()
	}
	return idleTick
}

func (a *auditSource) close() {
	if a.running {
		a.auditor.close()
	}
}
