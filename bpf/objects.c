// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The lives of threads, CQs and QPs, and their asynchronous events. An object is traced if its
// owner is: the task that happens to run an interrupt or a work item says nothing.
#include "state.h"

static __noinline bool introduce_thread(u32 tid, u32 pid, const char *comm)
{
	struct thread_record record = { { bpf_ktime_get_ns(), RECORD_THREAD, tid }, .pid = pid };

	bpf_probe_read_kernel_str(record.comm, sizeof(record.comm), comm);
	return EMIT_OBJECT(record, pid);
}

// The admit functions are global, so that the verifier goes through each once and not at every call.
// Such a function takes and gives only numbers.
__noinline int admit_thread(u64 address)
{
	struct task_struct *task = (void *)address;
	u32 tid = BPF_CORE_READ(task, pid), pid = BPF_CORE_READ(task, tgid);
	struct thread *thread = find_thread(tid);

	if (!thread) {
		struct thread fresh = { .task = task, .pid = pid };

		// Its exit hook may have run already, and nothing would remove it.
		if (BPF_CORE_READ(task, flags) & PF_EXITING)
			return false;
		thread = insert_thread(tid, &fresh);
		if (!thread)
			return false;
	}
	thread->introduced = introduce_thread(tid, pid, task->comm);
	return true;
}

static __always_inline struct thread *adopt_thread(u64 task, u32 tid)
{
	return admit_thread(number(task)) ? find_thread(tid) : 0;
}

// current_thread gives the calling thread's state, if its process is traced.
static __always_inline struct thread *current_thread(u64 pid_tid)
{
	u32 tid = pid_tid;
	struct thread *thread;

	if (!enrol(pid_tid >> 32))
		return 0;
	thread = find_thread(tid);
	return thread && thread->introduced ? thread : adopt_thread(bpf_get_current_task(), tid);
}

static __always_inline u32 pid_of(u64 task)
{
	return BPF_CORE_READ((struct task_struct *)task, tgid);
}

static __always_inline u32 device_index(u64 device)
{
	return PEEK(u32, device + layout.device_index);
}

// admit_cq starts to trace the CQ of a uobject, unless it already is. It reports whether the CQ is traced.
__noinline int admit_cq(u64 uobject)
{
	u64 ib_cq = PEEK(u64, uobject + layout.uobject_object);
	struct cq fresh = { .ib_cq = ib_cq, .pid = pid_of(PEEK(u64, ib_cq + layout.cq_res_task)) };
	struct cq_record record = { { 0, RECORD_CQ }, .cq = uobject, .ib_cq = ib_cq, .pid = fresh.pid };
	struct cq *cq;

	if (!uobject || PEEK(u64, ib_cq + layout.cq_uobject) != uobject || !enrol(fresh.pid))
		return false;
	fresh.channel = PEEK(u64, ib_cq + layout.cq_context);
	cq = find_cq(uobject);
	if (cq && cq->ib_cq == ib_cq && cq->pid == fresh.pid && cq->channel == fresh.channel)
		return true;
	record.header.time = bpf_ktime_get_ns();
	note_cq_maker(PEEK(u64, ib_cq + layout.cq_res_task));
	record.channel = fresh.channel;
	record.handle = PEEK(u64, uobject + layout.uobject_handle);
	record.device = device_index(PEEK(u64, ib_cq + layout.cq_device));
	record.size = PEEK(u32, ib_cq + layout.cq_cqe);
	record.cqn = PEEK(u32, ib_cq + layout.mlx5_cq_core);
	if (!insert_cq(uobject, &fresh))
		return false;
	if (EMIT_OBJECT(record, record.pid))
		return true;
	// The next hook will try again.
	remove_cq(uobject);
	return false;
}

static __always_inline struct cq *adopt_cq(u64 uobject)
{
	return admit_cq(number(uobject)) ? find_cq(uobject) : 0;
}

static __always_inline u64 adopt_cq_of(u64 ib_qp, u32 member)
{
	u64 uobject = PEEK(u64, PEEK(u64, ib_qp + member) + layout.cq_uobject);

	return admit_cq(uobject) ? uobject : 0;
}

// admit_qp is the same for a user QP and its CQs.
__noinline int admit_qp(u64 ib_qp, int existing)
{
	u64 uobject = PEEK(u64, ib_qp + layout.qp_uobject);
	struct qp_record record = { { 0, RECORD_QP }, .qp = ib_qp, .existing = existing };
	struct qp fresh = { .existing = existing };
	struct qp *qp;

	record.pid = fresh.pid = pid_of(PEEK(u64, ib_qp + layout.qp_res_task));
	if (!uobject || PEEK(u64, ib_qp + layout.qp_real_qp) != ib_qp || !enrol(record.pid))
		return false;
	record.device = fresh.device = device_index(PEEK(u64, ib_qp + layout.qp_device));
	record.qpn = fresh.qpn = PEEK(u32, ib_qp + layout.qp_num);
	qp = find_qp(ib_qp);
	if (qp && qp->device == fresh.device && qp->qpn == fresh.qpn)
		return true;
	record.send_cq = adopt_cq_of(ib_qp, layout.qp_send_cq);
	record.recv_cq = adopt_cq_of(ib_qp, layout.qp_recv_cq);
	record.handle = PEEK(u64, uobject + layout.uobject_handle);
	record.type = PEEK(u32, ib_qp + layout.qp_type);
	record.srq = PEEK(u64, ib_qp + layout.qp_srq);
	record.header.time = bpf_ktime_get_ns();
	if (!insert_qp(ib_qp, &fresh))
		return false;
	if (EMIT_OBJECT(record, record.pid))
		return true;
	remove_qp(ib_qp);
	return false;
}

static __always_inline void emit_destroy(struct destroy_record *record, u64 uobject, u32 owner)
{
	u64 pid_tid = bpf_get_current_pid_tgid();

	record->header.time = bpf_ktime_get_ns();
	record->header.tid = pid_tid;
	record->pid = pid_tid >> 32;
	record->handle = PEEK(u64, uobject + layout.uobject_handle);
	record->async_events_read = PEEK(u32, uobject + layout.uevent_reported);
	EMIT_OBJECT(*record, owner);
}

static __always_inline void forget_cq(u64 ib_cq)
{
	u64 uobject = PEEK(u64, ib_cq + layout.cq_uobject);
	struct destroy_record record = { { .type = RECORD_CQ_DESTROY }, .cq = uobject };
	struct cq *cq = find_cq(uobject);
	u32 owner;

	// The kernel refuses to destroy a CQ that a QP still uses.
	if (PEEK(u32, ib_cq + layout.cq_usecnt) || !cq)
		return;
	owner = cq->pid;
	remove_cq(uobject);
	record.completion_events_read = PEEK(u32, uobject + layout.ucq_comp_reported);
	emit_destroy(&record, uobject, owner);
}

static __always_inline void forget_qp(u64 ib_qp)
{
	struct qp *qp = find_qp(ib_qp);
	struct destroy_record record = { { .type = RECORD_QP_DESTROY } };
	u32 owner;

	if (!qp)
		return;
	owner = qp->pid;
	record.device = qp->device;
	record.qpn = qp->qpn;
	remove_qp(ib_qp);
	emit_destroy(&record, PEEK(u64, ib_qp + layout.qp_uobject), owner);
}

// A CQ or an SRQ may have been given another ring. The recorder looks which.
ON_RETURN(queue_resized, 1)
{
	struct thread_record record = { { bpf_ktime_get_ns(), RECORD_RESIZE }, .pid = bpf_get_current_pid_tgid() >> 32 };

	if (!result && uses_rdma(record.pid))
		EMIT_OBJECT(record, record.pid);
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
	EMIT(*record, qp->pid);
}

static __always_inline void emit_async(u64 event, struct async_record *record, u32 owner)
{
	record->header.time = bpf_ktime_get_ns();
	record->header.type = RECORD_ASYNC;
	record->code = PEEK(u32, event + layout.event_code);
	record->device = device_index(PEEK(u64, event + layout.event_device));
	EMIT(*record, owner);
}

// object_of_event gives the CQ, QP or SRQ of an ib_event. Each begins with its device, which the event names too.
static __always_inline u64 object_of_event(u64 event)
{
	u64 object = PEEK(u64, event + layout.event_element), device = PEEK(u64, event + layout.event_device);

	if (!layout.measured || (device && PEEK(u64, object) == device))
		return object;
	count_loss(LOSS_EVENT_MISREAD, ANYONE);
	return 0;
}

ON_ENTRY(cq_async_event, 1)
{
	u64 ib_cq = object_of_event(arg1);
	struct async_record record = { .cq = PEEK(u64, ib_cq + layout.cq_uobject) };
	struct cq *cq = adopt_cq(record.cq);

	if (cq)
		emit_async(arg1, &record, cq->pid);
}

ON_ENTRY(qp_async_event, 1)
{
	u64 ib_qp = object_of_event(arg1);
	struct qp *qp = find_qp(ib_qp);
	struct async_record record = {};

	if (!qp)
		return;
	record.qpn = qp->qpn;
	emit_async(arg1, &record, qp->pid);
}

// The kernel tracks an SRQ's owner only from 5.13.
ON_ENTRY(srq_async_event, 1)
{
	u64 ib_srq = object_of_event(arg1);
	struct async_record record = {};

	if (ib_srq && (!layout.srq_res_task || enrol(pid_of(PEEK(u64, ib_srq + layout.srq_res_task)))))
		emit_async(arg1, &record, ANYONE);
}

ON_ENTRY(port_async_event, 1)
{
	struct async_record record = { .port = PEEK(u8, arg1 + layout.event_element) };

	emit_async(arg1, &record, ANYONE);
}

// How many processes a confined recorder has stopped following.
u32 left_out;

static __always_inline bool is_out_of_bounds(struct task_struct *task)
{
	const struct cred *cred = task->cred;

	return settings.confined && (cred->uid.val != settings.uid || cred->euid.val != settings.uid || cred->egid.val != cred->gid.val);
}

// An ordinary user's process can change its identity only by running a set-uid or set-gid program.
SEC("tp_btf/sched_process_exec")
int process_exec(u64 *args)
{
	struct task_struct *task = (void *)args[0];
	u8 *state = traced_byte(task->tgid);

	if (state && *state && is_out_of_bounds(task)) {
		*state = 0;
		__sync_fetch_and_add(&left_out, 1);
	}
	return 0;
}

SEC("tp_btf/sched_process_fork")
int process_fork(u64 *args)
{
	struct task_struct *parent = (void *)args[0], *child = (void *)args[1];
	u8 *from = traced_byte(parent->tgid), *to = traced_byte(child->tgid);

	// This also clears what an earlier owner of the pid left behind.
	if (from && to && child->pid == child->tgid)
		*to = is_out_of_bounds(child) ? 0 : *from & FOLLOWED;
	return 0;
}

SEC("tp_btf/task_rename")
int thread_rename(u64 *args)
{
	struct task_struct *task = (void *)args[0];
	u32 tid = task->pid;

	if (uses_rdma(task->tgid) && find_thread(tid))
		introduce_thread(tid, task->tgid, (const char *)args[1]);
	return 0;
}
