// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The QPs of clients inside the kernel, which are traced when every process is. Their CQs are known by their own addresses.
#include "state.h"

enum { QP_TYPE_RC = 2, NO_QPN = -1 };

// Set while the recorder has netlink list the QPs that are older than it.
u32 seeking_kernel_qps;

static __always_inline bool traces_kernel(void)
{
	return layout.pd_owner && trace_all;
}

// A CQ that the client polls by itself has no array of entries from ib_alloc_cq.
static __always_inline u32 poller_of(u64 ib_cq)
{
	enum { POLL_SOFTIRQ, POLL_WORKQUEUE, POLL_UNBOUND_WORKQUEUE };
	u32 context = PEEK(u32, ib_cq + layout.cq_poll_context);

	if (!PEEK(u64, ib_cq + layout.cq_entries) || context > POLL_UNBOUND_WORKQUEUE)
		return POLLED_BY_CLIENT;
	return context == POLL_SOFTIRQ ? POLLED_BY_SOFTIRQ : POLLED_BY_WORK_QUEUE;
}

// admit_kernel_qp takes only RC QPs, which leaves out those for management and the drivers' own.
// The QP's own name is that of rdma_cm, so the owner is taken from its protection domain.
__noinline int admit_kernel_qp(u64 ib_qp, int existing)
{
	struct kernel_qp_record record = { { 0, RECORD_KERNEL_QP }, .qp = ib_qp, .existing = existing };
	struct qp fresh = { .existing = existing };
	struct qp *qp;

	if (!traces_kernel() || PEEK(u64, ib_qp + layout.qp_uobject) || PEEK(u32, ib_qp + layout.qp_type) != QP_TYPE_RC)
		return false;
	record.device = fresh.device = device_index(PEEK(u64, ib_qp + layout.qp_device));
	record.qpn = fresh.qpn = PEEK(u32, ib_qp + layout.qp_num);
	qp = find_qp(ib_qp);
	if (qp && (existing || (qp->device == fresh.device && qp->qpn == fresh.qpn)))
		return true;
	if (bpf_probe_read_kernel_str(record.owner, sizeof(record.owner), PEEK(char *, PEEK(u64, ib_qp + layout.qp_pd) + layout.pd_owner)) < 0)
		return false;
	record.send_cq = PEEK(u64, ib_qp + layout.qp_send_cq);
	record.recv_cq = PEEK(u64, ib_qp + layout.qp_recv_cq);
	record.srq = PEEK(u64, ib_qp + layout.qp_srq);
	record.send_cq_size = PEEK(u32, record.send_cq + layout.cq_cqe);
	record.recv_cq_size = PEEK(u32, record.recv_cq + layout.cq_cqe);
	record.poller = poller_of(record.recv_cq);
	fresh.first_entry = PEEK(u32, record.send_cq + layout.mlx5_cq_consumer);
	record.header.time = bpf_ktime_get_ns();
	if (!insert_qp(ib_qp, &fresh))
		return false;
	if (EMIT_OBJECT(record, ANYONE))
		return true;
	remove_qp(ib_qp);
	return false;
}

// ib_query_qp(qp, ...) is called for each QP that netlink lists.
ON_ENTRY(qp_listed, 1)
{
	if (seeking_kernel_qps)
		admit_kernel_qp(number(arg1), true);
}

// Netlink goes on listing a QP while it is being destroyed. This keeps it from being taken in again.
static __noinline void bury_kernel_qp(u64 ib_qp)
{
	struct qp grave = { .qpn = NO_QPN };

	if (seeking_kernel_qps && !PEEK(u64, ib_qp + layout.qp_uobject))
		insert_qp(ib_qp, &grave);
}

static __always_inline void forget_kernel_cq(u64 ib_cq)
{
	struct destroy_record record = { { bpf_ktime_get_ns(), RECORD_CQ_DESTROY }, .cq = ib_cq };

	if (traces_kernel() && !PEEK(u64, ib_cq + layout.cq_uobject) && !PEEK(u32, ib_cq + layout.cq_usecnt))
		EMIT_OBJECT(record, ANYONE);
}

ON_ENTRY(free_cq, 1)
{
	forget_kernel_cq(arg1);
}

// save_kernel_error copies the entry of a send that failed on mlx5. The client has polled it, and may free the CQ before the next reading.
__noinline int save_kernel_error(u64 ib_qp, u32 qpn, u32 first_entry)
{
	enum { MOST_ENTRIES = 256, SYNDROME = 11, QPN = 12, KIND = 19, KIND_SEND = 0, KIND_SEND_ERROR = 13, FLUSHED = 5 };
	u64 cq = PEEK(u64, ib_qp + layout.qp_send_cq), pages = PEEK(u64, cq + layout.mlx5_cq_pages);
	u32 polled = PEEK(u32, cq + layout.mlx5_cq_consumer), last = PEEK(u32, cq + layout.cq_cqe), size = PEEK(u32, cq + layout.mlx5_cq_stride);
	u32 page_shift = PEEK(u8, cq + layout.mlx5_cq_page_shift) & 31;
	struct kernel_error_record record = { { bpf_ktime_get_ns(), RECORD_KERNEL_ERROR }, cq };
	u8 *control = record.control;

	// The decoder drops the record of another driver's CQ.
	for (u32 back = 1; layout.mlx5_cq_pages && back <= MOST_ENTRIES; back++) {
		u32 index = (polled - back) & last;
		u64 page = PEEK(u64, pages + (index >> page_shift) * 2 * sizeof(u64));
		u64 end = page + ((index & ((1 << page_shift) - 1)) + 1) * size;

		if (bpf_probe_read_kernel(control, sizeof(record.control), (void *)(end - sizeof(record.control))))
			break;
		if (polled - back + 1 == first_entry)
			break;
		if ((__builtin_bswap32(*(u32 *)(control + QPN)) & 0xffffff) != qpn)
			continue;
		if (control[KIND] >> 4 == KIND_SEND)
			break;
		if (control[KIND] >> 4 == KIND_SEND_ERROR && control[SYNDROME] != FLUSHED)
			return EMIT(record, ANYONE);
	}
	return false;
}

// emit_kernel_failure takes a struct ib_wc that Soft-RoCE is about to write.
static __noinline void emit_kernel_failure(u64 ib_cq, u64 entry)
{
	struct qp *qp = find_qp(PEEK(u64, entry + layout.wc_qp));
	struct completion_record record = { { bpf_ktime_get_ns(), RECORD_COMPLETION }, ib_cq, .status = PEEK(u32, entry + layout.wc_status) };

	if (!qp)
		return;
	record.qpn = qp->qpn;
	record.worked = qp->acks_received_marked != 0;
	EMIT(record, ANYONE);
}
