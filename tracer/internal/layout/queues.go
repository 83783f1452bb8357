//go:build linux && (amd64 || arm64)

package layout

import (
	"cmp"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Pinned is what an ib_umem says: user memory that the kernel holds for an adapter.
type Pinned struct {
	Device, Owner, Address, Length uint64
	// Foreign memory is a dma-buf or a GPU's, or is paged on demand. Its address is not one to read.
	Foreign bool
}

// PinnedSize is how much of an ib_umem Pinned needs. Flags follow its address.
func (l *Layout) PinnedSize() uint32 { return l.Probes.UmemAddress + pointerSize + 1 }

// Pinned decodes an ib_umem.
func (l *Layout) Pinned(umem []byte) Pinned {
	// The flags after this one are is_odp, is_dmabuf, and the vendor's is_peer.
	const writable = 1
	m, p := memory(umem), &l.Probes
	owner := m.at(p.UmemOwner, pointerSize)
	return Pinned{
		Device: m.at(p.UmemDevice, pointerSize), Owner: owner, Address: m.at(p.UmemAddress, pointerSize), Length: m.at(p.UmemLength, pointerSize),
		Foreign: owner == 0 || m.at(p.UmemAddress+pointerSize, 1)&^writable != 0,
	}
}

// Obstacle is what keeps a queue in this memory from being read.
func (p Pinned) Obstacle() event.Obstacle {
	if p.Foreign {
		return event.InDeviceMemory
	}
	return event.NoObstacle
}

// Mlx5 says where mlx5_ib keeps the addresses of user queues. An offset is 0 if no BTF gives it.
// Such members are found in the queues themselves, by what they point to.
type Mlx5 struct {
	CQ, QP, SRQ Mlx5Queue
	// PageMemory is the ib_umem of a page of doorbell records.
	PageMemory      uint32
	Arming, CQFlags uint32
	Sends, Receives uint32
	ReceiveShift    uint32
	SharedReceives  uint32
}

// Mlx5Queue is the pointers to a queue's ib_umem and to its page of doorbell records. The record's bus address follows that.
type Mlx5Queue struct{ Memory, RecordPage uint32 }

// Rxe is offsets from an ib_qp or an ib_srq. If Witness is not 0, Acknowledged and Messages hold only where that points to the rxe_qp.
type Rxe struct {
	SignalType, Sends, Receives, Shared uint32
	Acknowledged, Messages, Witness     uint32
}

// Rdmavt is offsets in an rvt_qp, an rvt_srq and an rvt_rq, and the sizes of a send request's parts.
type Rdmavt struct {
	Sends, SendCount, SendSegments, Head, Last, Flags, Acknowledged uint32
	Receives, Shared, Messages                                      uint32
	ReceiveRing, ReceiveCount, ReceiveSegments                      uint32
	RequestSize, SegmentSize                                        uint32
}

func (l *Layout) findQueues(r *resolver) {
	p := &l.Probes
	p.UmemDevice, p.UmemOwner = r.or("ib_umem.ibdev", 0), r.or("ib_umem.owning_mm", pointerSize)
	p.UmemLength, p.UmemAddress = r.or("ib_umem.length", 3*pointerSize), r.or("ib_umem.address", 4*pointerSize)
	l.Mlx5 = Mlx5{
		CQ:         Mlx5Queue{r.or("mlx5_ib_cq.buf.umem", 0), r.or("mlx5_ib_cq.db.u", 0)},
		QP:         Mlx5Queue{r.or("mlx5_ib_qp.trans_qp.base.ubuffer.umem", 0), r.or("mlx5_ib_qp.db.u", 0)},
		SRQ:        Mlx5Queue{r.or("mlx5_ib_srq.umem", 0), r.or("mlx5_ib_srq.db.u", 0)},
		PageMemory: r.or("mlx5_ib_user_db_page.umem", listHeadSize),
		Arming:     r.or("mlx5_ib_cq.mcq.arm_sn", 0), CQFlags: r.or("mlx5_ib_cq.create_flags", 0),
		Sends: r.or("mlx5_ib_qp.sq.wqe_cnt", 0), Receives: r.or("mlx5_ib_qp.rq.wqe_cnt", 0),
		ReceiveShift: r.or("mlx5_ib_qp.rq.wqe_shift", 0), SharedReceives: r.or("mlx5_ib_srq.msrq.max", 0),
	}
	l.findRxeQueues(r)
	l.findRdmavtQueues(r)
}

func (l *Layout) findRxeQueues(r *resolver) {
	if r.size("rxe_qp") != 0 {
		l.Rxe = Rxe{
			SignalType: r.or("rxe_qp.sq_sig_type", 0), Sends: r.or("rxe_qp.sq.queue", 0), Receives: r.or("rxe_qp.rq.queue", 0),
			Acknowledged: r.or("rxe_qp.comp.psn", 0), Messages: r.or("rxe_qp.resp.msn", 0), Shared: r.or("rxe_srq.rq.queue", 0),
		}
		for _, offset := range []*uint32{&l.Rxe.SignalType, &l.Rxe.Sends, &l.Rxe.Receives, &l.Rxe.Acknowledged, &l.Rxe.Messages} {
			*offset -= min(*offset, l.Probes.RxeQpIbqp)
		}
		return
	}
	if l.Probes.RxeCqQueue == 0 {
		return
	}
	// On 5.10 three flags and four pointers follow the attributes. Each queue has its sizes and locks before its ring.
	const addressVectorSize, requesterSize = 88, 40
	spinlock, x := r.size("spinlock"), &l.Rxe
	x.SignalType = r.size("ib_qp") + r.size("ib_qp_attr") + 16 + 4*pointerSize
	x.Sends = aligned(x.SignalType+4) + aligned(12+spinlock)
	x.Receives = x.Sends + pointerSize + aligned(8+2*spinlock)
	x.Shared = r.size("ib_srq") + rxePoolEntrySize + pointerSize + aligned(8+2*spinlock)
	// The completer follows the requester's task, which has changed within 5.10. Its argument shows whether it is this one.
	task := x.Receives + 3*pointerSize + 2*addressVectorSize + aligned(listHeadSize+spinlock) + 3*r.size("sk_buff_head") + requesterSize
	x.Witness = task + r.size("tasklet_struct") + aligned(4+spinlock)
	x.Acknowledged = x.Witness + 3*pointerSize
	// The completer has a task of the same size, and the responder's state comes before its count.
	const completerSize = 32
	x.Messages = x.Acknowledged + completerSize + (x.Acknowledged - task) + 4
}

// findRdmavtQueues falls back on 5.10's rvt_qp. Its parts begin on cache lines, which locks that are built for debugging outgrow.
func (l *Layout) findRdmavtQueues(r *resolver) {
	const line = 64
	if r.size("rvt_qp") == 0 && r.size("spinlock") != 4 {
		return
	}
	sends := r.size("ib_qp") + 2*r.size("rdma_ah_attr") + 2*pointerSize
	responder := (sends+64+line-1)&^(line-1) + 2*line
	requester := responder + 5*line
	l.Rdmavt = Rdmavt{
		Sends: r.or("rvt_qp.s_wq", sends), SendCount: r.or("rvt_qp.s_size", sends+40), SendSegments: r.or("rvt_qp.s_max_sge", sends+62),
		Receives: r.or("rvt_qp.r_rq", responder+2*line), Head: r.or("rvt_qp.s_head", responder+4*line+4),
		Flags: r.or("rvt_qp.s_flags", requester+4), Acknowledged: r.or("rvt_qp.s_last_psn", requester+88),
		Last: r.or("rvt_qp.s_last", requester+124), Messages: r.or("rvt_qp.r_msn", 0),
		Shared:      r.or("rvt_srq.rq", (r.size("ib_srq")+line-1)&^(line-1)),
		ReceiveRing: r.or("rvt_rq.wq", 0), ReceiveCount: r.or("rvt_rq.size", 16), ReceiveSegments: r.or("rvt_rq.max_sge", 20),
		RequestSize: cmp.Or(r.size("rvt_swqe"), 112), SegmentSize: cmp.Or(r.size("rvt_sge"), 32),
	}
}
