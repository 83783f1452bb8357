//go:build linux && (amd64 || arm64)

package tracer

import (
	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/layout"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

// format gives 0 for a device whose queues cannot be read.
func (l listener) format(index int64) queues.Format {
	device := l.device(index)
	if device == nil {
		return 0
	}
	switch known := driver.Named(device.Driver); {
	case known.DeliveryProbes == event.SeesMlx5:
		return queues.MLX5
	case known.TransportProbes == event.SeesRxe:
		return queues.Rxe
	case known.TransportProbes == event.SeesRdmavt:
		return queues.Rdmavt
	}
	return 0
}

func (l listener) LocateCQ(cq *queues.CQ, ibCQ uint64) {
	cq.Format = l.format(cq.Device)
	l.locator.CQ(cq, ibCQ)
}

func (l listener) LocateQP(qp *queues.QP, ibQP uint64) {
	qp.Format = l.format(qp.Device)
	l.locator.QP(qp, ibQP)
}

func (l listener) LocateSRQ(srq *queues.SRQ, ibSRQ uint64) {
	srq.Format = l.format(srq.Device)
	l.locator.SRQ(srq, ibSRQ)
}

func (l listener) CQPlaced(cq queues.CQ)        { l.notices.locatedCQ.tell(cq) }
func (l listener) QPPlaced(qp queues.QP)        { l.notices.locatedQP.tell(qp) }
func (l listener) SRQPlaced(srq queues.SRQ)     { l.notices.locatedSRQ.tell(srq) }
func (l listener) QueueGone(gone queues.Gone)   { l.notices.queueGone.tell(gone) }
func (l listener) Remains(found queues.Remains) { l.notices.remains.tell(found) }

func (l listener) Pinned(umem []byte) layout.Pinned { return l.probes.Layout.Pinned(umem) }

func (l listener) WatchCQ(key uint64, cq queues.CQ) {
	l.fail(l.probes.WatchDEVXCQ(key, cq.PID, cq.Ring))
}

func (l listener) WatchQP(key uint64, pid int64, sendCQ, recvCQ uint64) {
	l.fail(l.probes.WatchDEVXQP(key, pid, sendCQ, recvCQ))
}

func (l listener) Unwatch(key uint64) { l.fail(l.probes.ForgetDEVX(key)) }
