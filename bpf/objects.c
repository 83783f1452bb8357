// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The lives of threads, CQs and QPs, and their asynchronous events. An object is traced if its
// owner is: the task that happens to run an interrupt or a work item says nothing.
#include "state.h"

static __noinline bool introduce_thread(u32 tid, u32 pid, const char *comm)
{
	struct thread_record record = { { bpf_ktime_get_ns(), RECORD_THREAD, tid }, .pid = pid };

	bpf_probe_read_kernel_str(record.comm, sizeof(record.comm), comm);
	return EMIT(record);
}

static __noinline struct thread *adopt_thread(u64 address)
{
	struct task_struct *task = (void *)address;
	u32 tid = BPF_CORE_READ(task, pid);
	struct thread *thread = bpf_map_lookup_elem(&threads, &tid);

	if (!thread) {
		struct thread fresh = { .task = task };

		// Its exit hook may have run already, and nothing would remove it.
		if (BPF_CORE_READ(task, flags) & PF_EXITING)
			return 0;
		thread = insert(&threads, &tid, &fresh);
		if (!thread)
			return 0;
	}
	thread->introduced = introduce_thread(tid, BPF_CORE_READ(task, tgid), task->comm);
	return thread;
}

// current_thread gives the calling thread's state, if its process is traced.
static __always_inline struct thread *current_thread(u64 pid_tid)
{
	u32 tid = pid_tid;
	struct thread *thread;

	if (!enrol(pid_tid >> 32))
		return 0;
	thread = bpf_map_lookup_elem(&threads, &tid);
	return thread && thread->introduced ? thread : adopt_thread(bpf_get_current_task());
}

static __always_inline u32 pid_of(u64 task)
{
	return BPF_CORE_READ((struct task_struct *)task, tgid);
}

static __always_inline u32 device_index(u64 device)
{
	return PEEK(u32, device + layout.device_index);
}

// adopt_cq starts to trace the CQ of a uobject, unless it already is.
static __noinline struct cq *adopt_cq(u64 uobject)
{
	u64 ib_cq = PEEK(u64, uobject + layout.uobject_object);
	struct cq fresh = { .ib_cq = ib_cq, .pid = pid_of(PEEK(u64, ib_cq + layout.cq_res_task)) };
	struct cq_record record = { { 0, RECORD_CQ }, .cq = uobject, .pid = fresh.pid };
	struct cq *cq;

	if (!uobject || PEEK(u64, ib_cq + layout.cq_uobject) != uobject || !enrol(fresh.pid))
		return 0;
	fresh.channel = PEEK(u64, ib_cq + layout.cq_context);
	cq = bpf_map_lookup_elem(&cqs, &uobject);
	if (cq && cq->ib_cq == ib_cq && cq->pid == fresh.pid && cq->channel == fresh.channel)
		return cq;
	record.header.time = bpf_ktime_get_ns();
	record.channel = fresh.channel;
	record.handle = PEEK(u64, uobject + layout.uobject_handle);
	record.device = device_index(PEEK(u64, ib_cq + layout.cq_device));
	record.size = PEEK(u32, ib_cq + layout.cq_cqe);
	return EMIT(record) ? insert(&cqs, &uobject, &fresh) : 0;
}

static __always_inline u64 adopt_cq_of(u64 ib_qp, u32 member)
{
	u64 uobject = PEEK(u64, PEEK(u64, ib_qp + member) + layout.cq_uobject);

	return adopt_cq(uobject) ? uobject : 0;
}

// adopt_qp starts to trace a user QP and its CQs, unless it already is.
static __noinline struct qp *adopt_qp(u64 ib_qp, bool existing)
{
	u64 uobject = PEEK(u64, ib_qp + layout.qp_uobject);
	struct qp_record record = { { 0, RECORD_QP }, .qp = ib_qp, .existing = existing };
	struct qp fresh = { .existing = existing };
	struct qp *qp;

	record.pid = pid_of(PEEK(u64, ib_qp + layout.qp_res_task));
	if (!uobject || PEEK(u64, ib_qp + layout.qp_real_qp) != ib_qp || !enrol(record.pid))
		return 0;
	record.device = fresh.device = device_index(PEEK(u64, ib_qp + layout.qp_device));
	record.qpn = fresh.qpn = PEEK(u32, ib_qp + layout.qp_num);
	qp = bpf_map_lookup_elem(&qps, &ib_qp);
	if (qp && qp->device == fresh.device && qp->qpn == fresh.qpn)
		return qp;
	record.send_cq = adopt_cq_of(ib_qp, layout.qp_send_cq);
	record.recv_cq = adopt_cq_of(ib_qp, layout.qp_recv_cq);
	record.handle = PEEK(u64, uobject + layout.uobject_handle);
	record.type = PEEK(u32, ib_qp + layout.qp_type);
	record.srq = PEEK(u64, ib_qp + layout.qp_srq) != 0;
	record.header.time = bpf_ktime_get_ns();
	return EMIT(record) ? insert(&qps, &ib_qp, &fresh) : 0;
}

static __always_inline void emit_destroy(struct destroy_record *record, u64 uobject)
{
	u64 pid_tid = bpf_get_current_pid_tgid();

	record->header.time = bpf_ktime_get_ns();
	record->header.tid = pid_tid;
	record->pid = pid_tid >> 32;
	record->handle = PEEK(u64, uobject + layout.uobject_handle);
	record->async_events_read = PEEK(u32, uobject + layout.uevent_reported);
	EMIT(*record);
}

static __always_inline void forget_cq(u64 ib_cq)
{
	u64 uobject = PEEK(u64, ib_cq + layout.cq_uobject);
	struct destroy_record record = { { .type = RECORD_CQ_DESTROY }, .cq = uobject };

	// The kernel refuses to destroy a CQ that a QP still uses.
	if (PEEK(u32, ib_cq + layout.cq_usecnt) || bpf_map_delete_elem(&cqs, &uobject))
		return;
	record.completion_events_read = PEEK(u32, uobject + layout.ucq_comp_reported);
	emit_destroy(&record, uobject);
}

static __always_inline void forget_qp(u64 ib_qp)
{
	struct qp *qp = bpf_map_lookup_elem(&qps, &ib_qp);
	struct destroy_record record = { { .type = RECORD_QP_DESTROY } };

	if (!qp)
		return;
	record.device = qp->device;
	record.qpn = qp->qpn;
	bpf_map_delete_elem(&qps, &ib_qp);
	emit_destroy(&record, PEEK(u64, ib_qp + layout.qp_uobject));
}

// emit_step records a step of the transport protocol. After the first 32 of a run, it keeps one in 10 ms.
static __always_inline void emit_step(struct qp *qp, struct thinning *thinning, struct transport_record *record)
{
	u64 now = record->header.time;

	if (thinning && ++thinning->run > 32 && now - thinning->last < 10 * MILLISECOND) {
		thinning->skipped += record->step != STEP_RESENT;
		return;
	}
	record->count = 1;
	if (thinning && record->step != STEP_RESENT) {
		record->count += thinning->skipped;
		thinning->skipped = 0;
		thinning->last = now;
	}
	record->header.type = RECORD_TRANSPORT;
	record->device = qp->device;
	record->qpn = qp->qpn;
	EMIT(*record);
}

static __always_inline void emit_async(u64 event, struct async_record *record)
{
	record->header.time = bpf_ktime_get_ns();
	record->header.type = RECORD_ASYNC;
	record->code = PEEK(u32, event + layout.event_code);
	record->device = device_index(PEEK(u64, event + layout.event_device));
	EMIT(*record);
}

ON_ENTRY(cq_async_event, 1)
{
	u64 ib_cq = PEEK(u64, arg1 + layout.event_element);
	struct async_record record = { .cq = PEEK(u64, ib_cq + layout.cq_uobject) };

	if (adopt_cq(record.cq))
		emit_async(arg1, &record);
}

ON_ENTRY(qp_async_event, 1)
{
	u64 ib_qp = PEEK(u64, arg1 + layout.event_element);
	struct qp *qp = bpf_map_lookup_elem(&qps, &ib_qp);
	struct async_record record = {};

	if (!qp)
		return;
	record.qpn = qp->qpn;
	emit_async(arg1, &record);
}

// The kernel tracks an SRQ's owner only from 5.13.
ON_ENTRY(srq_async_event, 1)
{
	u64 ib_srq = PEEK(u64, arg1 + layout.event_element);
	struct async_record record = {};

	if (!layout.srq_res_task || enrol(pid_of(PEEK(u64, ib_srq + layout.srq_res_task))))
		emit_async(arg1, &record);
}

ON_ENTRY(port_async_event, 1)
{
	struct async_record record = { .port = PEEK(u8, arg1 + layout.event_element) };

	emit_async(arg1, &record);
}

SEC("tp_btf/sched_process_fork")
int process_fork(u64 *args)
{
	struct task_struct *parent = (void *)args[0], *child = (void *)args[1];
	u8 *from = traced_byte(parent->tgid), *to = traced_byte(child->tgid);

	// This also clears what an earlier owner of the pid left behind.
	if (from && to && child->pid == child->tgid)
		*to = *from & FOLLOWED;
	return 0;
}

SEC("tp_btf/task_rename")
int thread_rename(u64 *args)
{
	struct task_struct *task = (void *)args[0];
	u32 tid = task->pid;

	if (uses_rdma(task->tgid) && bpf_map_lookup_elem(&threads, &tid))
		introduce_thread(tid, task->tgid, (const char *)args[1]);
	return 0;
}
