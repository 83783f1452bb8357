//go:build linux && (amd64 || arm64)

// Package layout works out where the RDMA stack keeps what the probes read.
//
// A module's own BTF comes first. Kernel 5.10 has none, but its vmlinux describes the core verbs types, and the
// drivers' offsets follow from their sizes. That holds only for modules built with the kernel: a vendor's that
// come without BTF are measured, on objects that the recorder creates for the purpose.
package layout

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/cilium/ebpf/btf"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
)

// rxePoolEntrySize is struct rxe_pool_entry on 5.10, which comes before the ib_qp and after the ib_cq.
const rxePoolEntrySize = 64

// Layout is everything that depends on how the kernel was built.
type Layout struct {
	// Probes is what the BPF programs need.
	Probes bpfobj.ProbesLayout
	// FileObjects is the list of objects in an ib_uverbs_file, and ObjectLink their place in it.
	FileObjects, ObjectLink uint32
	// Channels is where events wait to be read.
	Channels Channels
	// Modify decodes a struct ib_qp_attr.
	Modify Attributes
	// Existing decodes a driver's own QP, by the driver's name, where its layout is known.
	Existing map[string]DriverQP
	// These lead from an object to its rings.
	Mlx5   Mlx5
	Rxe    Rxe
	Rdmavt Rdmavt
	// Mlx5Kernel and Storage are for clients inside the kernel.
	Mlx5Kernel Mlx5Kernel
	Storage    Storage
	// RxeHasWorkers is true where Soft-RoCE runs its protocol in work items, and not in tasklets.
	RxeHasWorkers bool
	// Unverified says, for a group of probes, why the offsets that it needs cannot be trusted.
	Unverified map[string]string
	// Unknown says why no offset at all can be, or is empty.
	Unknown string
}

// Load reads the running kernel's types, and measures what they do not describe.
func Load(cache *btf.Cache, modules []facts.Module) (*Layout, error) {
	kernel, err := cache.Kernel()
	if err != nil {
		return nil, fmt.Errorf("read the kernel's BTF: %w", err)
	}
	var types Types
	for _, name := range []string{"ib_core", "ib_uverbs", "rdma_rxe", "rdmavt", "mlx5_ib", "rdma_cm"} {
		if module, err := cache.Module(name); err == nil {
			types = append(types, module)
		}
	}
	types = append(types, kernel)
	l, complete := describedBy(types)
	undescribed := func(names ...string) bool {
		return !complete || slices.ContainsFunc(modules, func(m facts.Module) bool {
			return m.Types == facts.TypesNone && slices.Contains(names, m.Name)
		})
	}
	if undescribed("ib_core", "rdma_rxe") {
		l.Unverified[event.SeesRxe] = "no BTF describes rdma_rxe's own structures"
		delete(l.Existing, "rxe")
	}
	if undescribed("ib_core", "rdmavt") {
		l.Unverified[event.SeesRdmavt] = "no BTF describes rdmavt's own structures"
		delete(l.Existing, "hfi1")
		delete(l.Existing, "qib")
	}
	if undescribed("ib_core", "ib_uverbs", "rdma_cm", "mlx5_ib") {
		l.measure(cache, types)
	} else if _, err := cache.Module("ib_core"); err == nil {
		l.findKernelClients(types)
		l.Storage = LoadStorage(cache)
	}
	if _, err := os.Stat("/sys/module/mlx5_ib"); err == nil {
		l.Probes.Mlx5CqMemory = cmp.Or(l.Mlx5.CQ.Memory, l.Probes.Mlx5CqCore)
	}
	return l, nil
}

// describedBy works the layout out from types. It is not complete if they lack a core structure.
func describedBy(types Types) (_ *Layout, complete bool) {
	r := &resolver{Types: types}
	l := &Layout{Modify: r.qpAttr("ib_qp_attr"), Existing: map[string]DriverQP{}, Unverified: map[string]string{}}
	l.findVerbs(r)
	l.findUverbs(r)
	l.findRxe(r)
	l.findAdapters(r)
	l.findQueues(r)
	l.findConnections(r)
	l.findChannels(r)
	return l, !r.incomplete
}

func (l *Layout) findVerbs(r *resolver) {
	p := &l.Probes
	for path, offset := range map[string]*uint32{
		"ib_cq.device": &p.CqDevice, "ib_cq.uobject": &p.CqUobject, "ib_cq.cq_context": &p.CqContext,
		"ib_cq.cqe": &p.CqCqe, "ib_cq.usecnt": &p.CqUsecnt, "ib_cq.res.task": &p.CqResTask, "ib_cq.res.type": &p.CqResType,
		"ib_qp.device": &p.QpDevice, "ib_qp.send_cq": &p.QpSendCq, "ib_qp.recv_cq": &p.QpRecvCq, "ib_qp.srq": &p.QpSrq,
		"ib_qp.real_qp": &p.QpRealQp, "ib_qp.uobject": &p.QpUobject, "ib_qp.qp_num": &p.QpNum,
		"ib_qp.qp_type": &p.QpType, "ib_qp.res.task": &p.QpResTask,
		"ib_uobject.user_handle": &p.UobjectHandle, "ib_uobject.object": &p.UobjectObject, "ib_uobject.list": &l.ObjectLink,
		"ib_device.index": &p.DeviceIndex,
		"ib_wc.qp":        &p.WcQp, "ib_wc.status": &p.WcStatus, "ib_wc.opcode": &p.WcOpcode, "ib_wc.byte_len": &p.WcByteLen,
	} {
		*offset = r.required(path)
	}
	p.QpAttrState = r.required("ib_qp_attr.qp_state")
	p.EventDevice, p.EventElement = r.or("ib_event.device", 0), r.or("ib_event.element", pointerSize)
	p.EventCode = r.or("ib_event.event", 2*pointerSize)
	p.SrqResTask = r.or("ib_srq.res.task", 0)
	p.QpAttrSize = min(r.size("ib_qp_attr"), uint32(len(bpfobj.ProbesModifyRecord{}.Attr)))
}

func (l *Layout) findUverbs(r *resolver) {
	p := &l.Probes
	uobject, spinlock := r.size("ib_uobject"), r.size("spinlock")
	p.ChannelFileQueue = r.or("ib_uverbs_completion_event_file.ev_queue", uobject)
	p.QueuePollWait = r.or("ib_uverbs_event_queue.poll_wait", aligned(spinlock+4))
	p.UeventReported = r.or("ib_uevent_object.events_reported", uobject+pointerSize+listHeadSize)
	p.UcqCompReported = r.or("ib_ucq_object.comp_events_reported", aligned(p.UeventReported+4)+listHeadSize)
	// A kref, the device, a mutex, two pointers, a list, a semaphore and a lock come first.
	l.FileObjects = r.or("ib_uverbs_file.uobjects",
		4*pointerSize+r.size("mutex")+listHeadSize+r.size("rw_semaphore")+aligned(spinlock))
}

func (l *Layout) findRxe(r *resolver) {
	p := &l.Probes
	p.RxePktQp = r.or("rxe_pkt_info.qp", 8)
	p.RxePktHdr = r.or("rxe_pkt_info.hdr", 24)
	p.RxePktPsn = r.or("rxe_pkt_info.psn", 36)
	p.RxePktOpcode = r.or("rxe_pkt_info.opcode", 45)
	p.RxeQueueBuf = r.or("rxe_queue.buf", pointerSize)
	switch {
	case r.size("rxe_qp") != 0:
		p.RxeQpIbqp = r.or("rxe_qp.ibqp", 0)
		l.RxeHasWorkers = r.field("rxe_task.work").Size != 0
		p.RxeQpRnrExpiry = r.or("rxe_qp.rnr_nak_timer.expires", 0)
		p.RxeCqQueue, p.RxeCqNotify = r.or("rxe_cq.queue", 0), r.or("rxe_cq.notify", 0)
		attributes := r.qpAttr("rxe_qp.attr")
		attributes.Path = Path{GID: r.field("rxe_qp.pri_av.grh.dgid"), GIDIndex: r.field("rxe_qp.pri_av.grh.sgid_index")}
		l.Existing["rxe"] = DriverQP{-int64(p.RxeQpIbqp), r.size("rxe_qp"), attributes}
	case r.field("ib_device_ops.size_ib_qp").Size == 0:
		// The core began to allocate QPs in 5.15. Until then rxe put its pool entry first.
		p.RxeQpIbqp = rxePoolEntrySize
		p.RxeCqQueue = r.size("ib_cq") + rxePoolEntrySize
		p.RxeCqNotify = p.RxeCqQueue + pointerSize + r.size("spinlock")
		attributes := l.Modify
		attributes.Path = Path{}
		l.Existing["rxe"] = DriverQP{Start: int64(r.size("ib_qp")), Size: r.size("ib_qp_attr"), Attributes: attributes}
	}
}

func (l *Layout) findAdapters(r *resolver) {
	p := &l.Probes
	cq := r.size("ib_cq")
	p.Mlx5CqCore = r.or("mlx5_ib_cq.mcq", cq)
	p.RvtCqWork = r.or("rvt_cq.comptask", cq)
	p.RvtCqNotify = r.or("rvt_cq.notify", cq+r.size("work_struct")+r.size("spinlock"))
	// Three flags, a CPU number and the device lie between.
	p.RvtCqQueue = r.or("rvt_cq.queue", aligned(p.RvtCqNotify+8)+pointerSize)
	if size := r.size("rvt_qp"); size != 0 {
		l.Existing["hfi1"] = DriverQP{Size: size, Attributes: r.rdmavtQP()}
		l.Existing["qib"] = l.Existing["hfi1"]
	}
}

func aligned(offset uint32) uint32 { return (offset + pointerSize - 1) &^ (pointerSize - 1) }
