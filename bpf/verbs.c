// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Control verbs, timed as waits, and the attributes that they give a QP.
#include "state.h"

static __noinline struct thread *enter_verb(u8 verb)
{
	u64 pid_tid = bpf_get_current_pid_tgid();
	struct thread *thread = current_thread(pid_tid);

	if (!thread)
		return 0;
	take_over(thread, pid_tid);
	end_unthrottled_wait(thread, pid_tid);
	if (thread->verb && !thread->in_call)
		abandon_wait(thread, pid_tid);
	begin_wait(thread, verb, bpf_ktime_get_ns());
	thread->in_call = true;
	return thread;
}

// A process's objects are torn down by whoever last lets go of its memory, which may be the recorder that was reading it.
static __always_inline void enter_teardown(u8 verb)
{
	if (uses_rdma(bpf_get_current_pid_tgid() >> 32))
		enter_verb(verb);
}

static __always_inline struct thread *thread_in_verb(u32 tid)
{
	struct thread *thread = find_thread(tid);

	return thread && thread->in_call && !on_channel(thread->verb) ? thread : 0;
}

static __noinline void emit_registration(struct thread *thread, u32 tid, int result)
{
	enum { RLIMIT_MEMLOCK = 8 };
	struct registration_record record = { { bpf_ktime_get_ns(), RECORD_REGISTRATION, tid }, thread->argument, thread->size, .result = result };
	struct task_struct *task = thread->task;

	if (result < 0) {
		record.limit = BPF_CORE_READ(task, signal, rlim[RLIMIT_MEMLOCK].rlim_cur);
		record.pinned = BPF_CORE_READ(task, mm, pinned_vm.counter);
	}
	EMIT(record, thread->pid);
}

static __always_inline void leave_verb(int result)
{
	u32 tid = bpf_get_current_pid_tgid();
	struct thread *thread = thread_in_verb(tid);

	if (!thread)
		return;
	tell_qp_state(thread, result);
	if (thread->verb == VERB_REG_MR)
		emit_registration(thread, tid, result);
	end_wait(thread, tid, bpf_ktime_get_ns(), 0, result < 0 ? -result : 0);
}

ON_RETURN(verb_of_1_done, 1)
{
	leave_verb(result);
}

ON_RETURN(verb_of_2_done, 2)
{
	leave_verb(result);
}

ON_RETURN(verb_of_4_done, 4)
{
	leave_verb(result);
}

ON_ENTRY(reg_mr, 1)
{
	enter_verb(VERB_REG_MR);
}

// ib_umem_get(device, address, size, access), and those like it.
ON_ENTRY(pin_memory, 3)
{
	struct thread *thread = thread_in_verb(bpf_get_current_pid_tgid());

	if (thread && thread->verb == VERB_REG_MR) {
		thread->argument = arg2;
		thread->size = arg3;
	}
}

ON_ENTRY(dereg_mr, 2)
{
	// Kernel users have no udata, and their task is a bystander.
	if (arg2)
		enter_teardown(VERB_DEREG_MR);
}

ON_ENTRY(create_cq, 1)
{
	enter_verb(VERB_CREATE_CQ);
}

ON_ENTRY(create_qp, 1)
{
	enter_verb(VERB_CREATE_QP);
}

ON_ENTRY(create_srq, 1)
{
	enter_verb(VERB_CREATE_SRQ);
}

ON_ENTRY(create_ah, 1)
{
	enter_verb(VERB_CREATE_AH);
}

ON_ENTRY(destroy_cq, 2)
{
	if (arg2)
		enter_teardown(VERB_DESTROY_CQ);
	forget_cq(arg1);
	forget_kernel_cq(arg1);
}

ON_ENTRY(destroy_qp, 2)
{
	if (arg2)
		enter_teardown(VERB_DESTROY_QP);
	save_verbs_entries(arg1);
	forget_qp(arg1);
	bury_kernel_qp(arg1);
}

// A record is too large for the stack once admit_qp has had its share, so it is built apart.
static __noinline void emit_modify(struct qp *qp, u64 attr, u32 mask)
{
	struct modify_record record = { { bpf_ktime_get_ns(), RECORD_MODIFY, bpf_get_current_pid_tgid() } };

	record.device = qp->device;
	record.qpn = qp->qpn;
	record.mask = mask;
	bpf_probe_read_kernel(record.attr, layout.qp_attr_size, (void *)attr);
	EMIT_OBJECT(record, qp->pid);
}

// _ib_modify_qp(qp, attr, mask, udata). No QP works before it has been through here.
ON_ENTRY(modify_qp, 3)
{
	const u32 attr_state = 1, attr_send_psn = 1 << 16, state_reset = 0, state_error = 6;
	struct thread *thread = PEEK(u64, arg1 + layout.qp_uobject) ? enter_verb(VERB_MODIFY_QP) : 0;
	struct qp *qp = admit_qp(number(arg1), false) || admit_kernel_qp(number(arg1), false) ? find_qp(arg1) : 0;

	if (!qp)
		return;
	if (thread) {
		thread->size = qp->qpn;
		expect_qp_state(thread, qp->device, arg1, arg2, arg3);
	}
	// A QP that is reset and connected again starts a new sequence.
	if (arg3 & attr_send_psn)
		qp->has_sent = qp->retrying = qp->nak_pending = false;
	if (arg3 & attr_state && PEEK(u32, arg2 + layout.qp_attr_state) == state_reset)
		save_verbs_entries(arg1);
	if (!qp->pid && arg3 & attr_state && PEEK(u32, arg2 + layout.qp_attr_state) == state_error)
		save_kernel_error(number(arg1), qp->qpn, qp->first_entry);
	emit_modify(qp, arg2, arg3);
}
