//go:build linux && (amd64 || arm64)

package decode

import (
	"slices"
	"unsafe"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

// QueueListener finds queues' memory, and hears of it.
type QueueListener interface {
	// These fill in what the kernel's object at that address says.
	LocateCQ(cq *queues.CQ, ibCQ uint64)
	LocateQP(qp *queues.QP, ibQP uint64)
	LocateSRQ(srq *queues.SRQ, ibSRQ uint64)

	CQPlaced(queues.CQ)
	QPPlaced(queues.QP)
	SRQPlaced(queues.SRQ)
	Remains(queues.Remains)
	QueueGone(queues.Gone)
}

// srq is a shared receive queue, which is known for as long as a traced QP uses it.
type srq struct {
	srqKey
	users int
	place queues.SRQ
	told  bool
}

// srqKey is an ib_srq, or else what a DEVX QP calls its queue.
type srqKey struct {
	ibSRQ       uint64
	devx        devxName
	matchesTags bool
}

func (d *Decoder) placeCQ(cq *CQ, r *bpfobj.ProbesCqRecord) {
	cq.ibCQ = r.IbCq
	cq.place = queues.CQ{Place: d.place(&r.Header, r.Pid, r.Device), CQ: cq.number}
	cq.place.Handle = r.Handle
	d.listener.LocateCQ(&cq.place, cq.ibCQ)
	d.listener.CQPlaced(cq.place)
}

func (d *Decoder) place(header *bpfobj.ProbesHeader, pid, device uint32) queues.Place {
	return queues.Place{Time: int64(header.Time), PID: int64(pid), Device: int64(device), Existing: d.TakingStock}
}

func (d *Decoder) newQP(r *bpfobj.ProbesQpRecord) *qp {
	created := &qp{place: queues.QP{
		Place: d.place(&r.Header, r.Pid, r.Device), QPN: int64(r.Qpn), Type: event.QPType(r.Type),
		SendCQ: d.cqNumber(r.SendCq), RecvCQ: d.cqNumber(r.RecvCq),
	}}
	created.place.Existing, created.place.Handle = r.Existing != 0, r.Handle
	d.qps[QPKey{created.place.Device, created.place.QPN}] = created
	if r.Srq != 0 {
		d.share(created, srqKey{ibSRQ: r.Srq})
	}
	return created
}

func (d *Decoder) share(user *qp, key srqKey) {
	if user.shared = d.srqs[key]; user.shared == nil {
		user.shared = &srq{srqKey: key, place: queues.SRQ{Place: user.place.Place, Shared: d.srqNumbers.take()}}
		d.srqs[key] = user.shared
	}
	user.shared.users++
	user.place.Shared = user.shared.place.Shared
}

func (d *Decoder) placeQP(created *qp, ibQP uint64) {
	if shared := created.shared; shared != nil && !shared.told {
		shared.told = true
		d.listener.LocateSRQ(&shared.place, shared.ibSRQ)
		d.listener.SRQPlaced(shared.place)
	}
	d.listener.LocateQP(&created.place, ibQP)
	d.listener.QPPlaced(created.place)
}

// noteState tells of a QP anew when it is reset. The provider clears its queues some time after that call,
// and so it is told once more at the next.
func (d *Decoder) noteState(modified *qp, time int64) {
	reset := modified.state == event.StateReset
	if reset || modified.wasReset {
		modified.place.Time, modified.place.Existing = time, false
		d.listener.QPPlaced(modified.place)
	}
	modified.wasReset = reset
}

func (d *Decoder) forgetQP(time int64, key QPKey) {
	gone := d.qps[key]
	if gone == nil {
		return
	}
	delete(d.qps, key)
	d.listener.QueueGone(queues.Gone{Time: time, Device: key.Device, QPN: key.QPN})
	shared := gone.shared
	if shared == nil {
		return
	}
	if shared.users--; shared.users == 0 {
		delete(d.srqs, shared.srqKey)
		d.srqNumbers.release(shared.place.Shared)
		d.listener.QueueGone(queues.Gone{Time: time, Shared: shared.place.Shared})
	}
}

func (d *Decoder) resize(r *bpfobj.ProbesThreadRecord) {
	d.resized[int64(r.Pid)] = int64(r.Header.Time)
}

// FollowResizes looks again at the CQs and SRQs of the processes that have resized one since the last call.
func (d *Decoder) FollowResizes() {
	if len(d.resized) == 0 {
		return
	}
	for cq := range d.cqs.Values() {
		if time, found := d.resized[cq.place.PID], cq.place; time != 0 && cq.ibCQ != 0 {
			if d.listener.LocateCQ(&found, cq.ibCQ); found != cq.place {
				found.Time, found.Existing = time, true
				cq.place = found
				d.listener.CQPlaced(found)
			}
		}
	}
	for _, shared := range d.srqs {
		if time, found := d.resized[shared.place.PID], shared.place; time != 0 && shared.ibSRQ != 0 {
			if d.listener.LocateSRQ(&found, shared.ibSRQ); found != shared.place {
				found.Time, found.Existing = time, true
				shared.place = found
				d.listener.SRQPlaced(found)
			}
		}
	}
	clear(d.resized)
}

// remains takes a record that ends with its last remnant.
func (d *Decoder) remains(record []byte) {
	var r bpfobj.ProbesRemainsRecord
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&r)), unsafe.Sizeof(r)), record)
	cq := d.cqs.Get(r.Cq)
	if cq == nil || cq.place.Format != queues.MLX5 {
		return
	}
	found := queues.Remains{Time: int64(r.Header.Time), CQ: cq.number}
	for _, remnant := range slices.Backward(r.Remnants[:r.Count]) {
		found.Entries = append(found.Entries, slices.Repeat([]queues.Control{remnant.Control}, int(remnant.Run))...)
	}
	d.listener.Remains(found)
}
