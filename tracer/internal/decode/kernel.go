//go:build linux && (amd64 || arm64)

package decode

import (
	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

// KernelQP is a QP of a client inside the kernel.
type KernelQP struct {
	QPKey
	// Address is its ib_qp's.
	Address uint64
	Module  string
}

func (d *Decoder) createKernelQP(r *bpfobj.ProbesKernelQpRecord) {
	d.adoptKernelCQ(r, r.SendCq, r.SendCqSize)
	d.adoptKernelCQ(r, r.RecvCq, r.RecvCqSize)
	d.announceQP(&bpfobj.ProbesQpRecord{
		Header: r.Header, Qp: r.Qp, SendCq: r.SendCq, RecvCq: r.RecvCq, Srq: r.Srq, Handle: r.Qp,
		Device: r.Device, Qpn: r.Qpn, Type: uint32(event.QPTypeRC), Existing: r.Existing,
	})
	qp := KernelQP{QPKey{int64(r.Device), int64(r.Qpn)}, r.Qp, unix.ByteSliceToString(r.Owner[:])}
	putText(d, &r.Header, event.KernelQP{Device: qp.Device, QPN: qp.QPN, Poller: event.Poller(r.Poller)}, qp.Module)
	d.listener.KernelQPCreated(qp)
}

// adoptKernelCQ takes every CQ for an old one, since clients share a pool of them.
func (d *Decoder) adoptKernelCQ(r *bpfobj.ProbesKernelQpRecord, address uint64, size uint32) {
	if d.cqs.Get(address) != nil {
		return
	}
	cq := &CQ{Address: address, Device: int64(r.Device), number: d.cqNumbers.take()}
	d.cqs.Set(address, cq)
	put(d, &r.Header, event.CQ{CQ: cq.number, Device: cq.Device, Size: int64(size)})
	cq.place = queues.CQ{Place: d.place(&r.Header, 0, r.Device), CQ: cq.number}
	cq.place.Existing = true
	d.listener.LocateCQ(&cq.place, address)
	d.listener.CQPlaced(cq.place)
}

func (d *Decoder) kernelError(r *bpfobj.ProbesKernelErrorRecord) {
	if cq := d.cqs.Get(r.Cq); cq != nil && cq.place.Format == queues.MLX5 {
		d.listener.Remains(queues.Remains{Time: int64(r.Header.Time), CQ: cq.number, Entries: []queues.Control{r.Control}})
	}
}
