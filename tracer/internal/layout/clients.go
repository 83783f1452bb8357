//go:build linux && (amd64 || arm64)

package layout

import "github.com/cilium/ebpf/btf"

// This file is for clients inside the kernel. Nothing in it is guessed: without BTF they are not traced.

// Mlx5Kernel says where mlx5_ib keeps the rings and doorbell records of the kernel's own queues.
type Mlx5Kernel struct {
	CQRecord, QPRecord uint32
	// CQRing and SendRing are each a struct mlx5_frag_buf_ctrl, and the rest is its members.
	CQRing, SendRing                    uint32
	Pages, FirstEntry, Shift, PageShift Field
}

func (l *Layout) findKernelClients(types Types) {
	r, p := &resolver{Types: types}, &l.Probes
	p.QpPd, p.CqPollContext, p.CqEntries = r.required("ib_qp.pd"), r.required("ib_cq.poll_ctx"), r.required("ib_cq.wc")
	if owner := r.required("ib_pd.res.kern_name"); !r.incomplete {
		p.PdOwner = owner
	}
	p.CmIdOwner, p.CmIdQp = r.or("rdma_id_private.res.kern_name", 0), r.or("rdma_cm_id.qp", 0)
	p.Mlx5CqPages, p.Mlx5CqPageShift = r.or("mlx5_ib_cq.buf.fbc.frags", 0), r.or("mlx5_ib_cq.buf.fbc.log_frag_strides", 0)
	p.Mlx5CqStride, p.Mlx5CqConsumer = r.or("mlx5_ib_cq.cqe_size", 0), r.or("mlx5_ib_cq.mcq.cons_index", 0)
	const ring = "mlx5_frag_buf_ctrl."
	l.Mlx5Kernel = Mlx5Kernel{
		CQRecord: r.or("mlx5_ib_cq.db.db", 0), QPRecord: r.or("mlx5_ib_qp.db.db", 0),
		CQRing: r.or("mlx5_ib_cq.buf.fbc", 0), SendRing: r.or("mlx5_ib_qp.sq.fbc", 0),
		Pages: r.field(ring + "frags"), FirstEntry: r.field(ring + "strides_offset"),
		Shift: r.field(ring + "log_stride"), PageShift: r.field(ring + "log_frag_strides"),
	}
}

// Storage leads from a QP to the commands that wait on it. A part is nil unless its module is loaded and described.
type Storage struct {
	NVMe *NVMe
	NFS  *NFS
}

// NVMe is offsets in the structures of nvme_rdma and of the block layer.
type NVMe struct {
	QPQueue                                    uint32
	QueueQP, QueueController, QueueSize        uint32
	Queues, Instance, AdminTags, IOTags        uint32
	TagCount, TagRequests                      uint32
	RequestState, RequestDeadline, RequestDisk uint32
	// A namespace's head has the disk that users know, where there are several paths to it.
	Disk, Namespace, NamespaceHead, HeadDisk, DiskName uint32
}

// NFS is offsets in the structures of rpcrdma's client and of sunrpc.
type NFS struct {
	SendCQ, CQTransport, Endpoint, EndpointID, IDQP uint32
	Addresses, Pending, PendingCount                uint32
	TaskLink, TaskStart                             uint32
}

// LoadStorage reads the types of the storage clients that are loaded now.
func LoadStorage(cache *btf.Cache) (s Storage) {
	if r := resolverOf(cache, "nvme_rdma"); r != nil {
		n := &NVMe{
			QPQueue: r.required("ib_qp.qp_context"), QueueSize: r.size("nvme_rdma_queue"),
			QueueQP: r.required("nvme_rdma_queue.qp"), QueueController: r.required("nvme_rdma_queue.ctrl"),
			Queues: r.required("nvme_rdma_ctrl.queues"), Instance: r.required("nvme_rdma_ctrl.ctrl.instance"),
			AdminTags: r.required("nvme_rdma_ctrl.admin_tag_set.tags"), IOTags: r.required("nvme_rdma_ctrl.tag_set.tags"),
			TagCount: r.required("blk_mq_tags.nr_tags"), TagRequests: r.required("blk_mq_tags.rqs"),
			RequestState: r.required("request.state"), RequestDeadline: r.required("request.deadline"), RequestDisk: r.required("request.q"),
			Disk: r.or("request_queue.disk", 0), Namespace: r.required("request_queue.queuedata"),
			NamespaceHead: r.or("nvme_ns.head", 0), HeadDisk: r.or("nvme_ns_head.disk", 0), DiskName: r.required("gendisk.disk_name"),
		}
		if !r.incomplete {
			s.NVMe = n
		}
	}
	if r := resolverOf(cache, "rpcrdma"); r != nil {
		n := &NFS{
			SendCQ: r.required("ib_qp.send_cq"), CQTransport: r.required("ib_cq.cq_context"),
			Endpoint: r.required("rpcrdma_xprt.rx_ep"), EndpointID: r.required("rpcrdma_ep.re_id"), IDQP: r.required("rdma_cm_id.qp"),
			Addresses: r.required("rpcrdma_xprt.rx_xprt.address_strings"),
			Pending:   r.required("rpcrdma_xprt.rx_xprt.pending.tasks"), PendingCount: r.required("rpcrdma_xprt.rx_xprt.pending.qlen"),
			TaskLink: r.required("rpc_task.u.tk_wait.list"), TaskStart: r.required("rpc_task.tk_start"),
		}
		if !r.incomplete {
			s.NFS = n
		}
	}
	return s
}

func resolverOf(cache *btf.Cache, name string) *resolver {
	module, err := cache.Module(name)
	if err != nil {
		return nil
	}
	kernel, err := cache.Kernel()
	if err != nil {
		return nil
	}
	return &resolver{Types: Types{module, kernel}}
}
