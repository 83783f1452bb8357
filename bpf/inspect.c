// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Programs that the recorder runs itself: to take stock of what existed before it attached, and
// to look at waits that are overdue. None is attached to a hook.
#include "state.h"

enum thread_status { THREAD_UNREMARKABLE, THREAD_GONE, THREAD_NEWLY_ASLEEP, THREAD_NEARLY_DUE, THREAD_OVERDUE };
EXPORT_TYPE(enum, thread_status);

enum { FILE_TYPE = 0170000, CHARACTER_DEVICE = 0020000 };

u8 peeked[4096];

// peek(address, size) copies kernel memory into peeked.
SEC("raw_tp")
int peek(u64 *args)
{
	u64 size = args[1];

	return size > sizeof(peeked) || bpf_probe_read_kernel(peeked, size, (void *)args[0]);
}

enum { GATHERED_SPANS = 64, GATHERED_SIZE = 16 };

struct {
	u64 address, size;
} gather_spans[GATHERED_SPANS];
u8 gathered[GATHERED_SPANS][GATHERED_SIZE];

// gather(count) copies many short spans of kernel memory, in order.
SEC("raw_tp")
int gather(u64 *args)
{
	u64 count = args[0];

	for (int i = 0; i < GATHERED_SPANS && i < count; i++) {
		u64 size = gather_spans[i].size;

		if (size > GATHERED_SIZE || bpf_probe_read_kernel(gathered[i], size, (void *)gather_spans[i].address))
			return 1;
	}
	return 0;
}

// own_pid gives the caller's pid as the probes see it.
SEC("raw_tp")
int own_pid(u64 *args)
{
	return bpf_get_current_pid_tgid() >> 32;
}

SEC("iter/task_file")
int list_device_files(struct bpf_iter__task_file *context)
{
	struct task_struct *task = context->task;
	struct file *file = context->file;
	struct device_file found;

	if (!task || !file || (BPF_CORE_READ(file, f_inode, i_mode) & FILE_TYPE) != CHARACTER_DEVICE)
		return 0;
	found.pid = task->tgid;
	found.rdev = BPF_CORE_READ(file, f_inode, i_rdev);
	found.private_data = (u64)BPF_CORE_READ(file, private_data);
	bpf_seq_write(context->meta->seq, &found, sizeof(found));
	return 0;
}

// adopt_threads takes in the threads that have not slept or woken since we attached.
SEC("iter/task")
int adopt_threads(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;
	struct thread *thread;
	u32 tid;

	if (!task || !uses_rdma(task->tgid))
		return 0;
	tid = task->pid;
	if (find_thread(tid))
		return 0;
	thread = adopt_thread((u64)task, tid);
	if (thread && task_state(task, true) & TASK_INTERRUPTIBLE) {
		thread->slept = bpf_ktime_get_ns();
		thread->switches = switches_of(task);
		thread->asleep = thread->slept_before_attach = true;
	}
	return 0;
}

// adopt_object(uobject, pid) takes in a CQ, a QP or DEVX memory. The first two are known by pointing back at their uobject.
SEC("raw_tp")
int adopt_object(u64 *args)
{
	u64 uobject = args[0], object = PEEK(u64, uobject + layout.uobject_object);

	if (PEEK(u64, object + layout.qp_uobject) == uobject)
		admit_qp(object, true);
	else
		admit_other(uobject, args[1]);
	return 0;
}

// sample_holder says who has had the CPU of a runnable thread since the last look.
static __always_inline void sample_holder(struct thread *thread, u32 tid, u64 now)
{
	struct task_struct *task = thread->task, *holder;
	u64 held = thread->held, since = held > thread->holder_seen ? held : thread->holder_seen;
	struct cfs_rq *queue;
	u32 reason = OFF_CPU_TAKEN;

	// Looks grow rarer as the delay grows, so a long one costs few records.
	if (!held || (s64)(now - since) < (s64)(NOTABLE_DELAY + (now - held) / 8))
		return;
	if (thread->stopped) {
		emit_off_cpu(tid, since, OFF_STOPPED, 0, 0);
		thread->holder_seen = now;
		return;
	}
	if (!bpf_core_field_exists(task->se.cfs_rq) || task_state(task, false) != TASK_RUNNING)
		return;
	queue = BPF_CORE_READ(task, se.cfs_rq);
	holder = BPF_CORE_READ(queue, rq, curr);
	if (bpf_core_field_exists(queue->throttle_count) && BPF_CORE_READ(queue, throttle_count))
		reason = OFF_THROTTLED;
	if (holder == task)
		return;
	emit_off_cpu(tid, since, reason, BPF_CORE_READ(queue, rq, cpu), holder);
	thread->holder_seen = now;
}

// inspect_thread(tid) reports a wait that is overdue, and gives an enum thread_status.
SEC("raw_tp")
int inspect_thread(u64 *args)
{
	u32 tid = args[0];
	struct thread *thread = find_thread(tid);
	u64 now = bpf_ktime_get_ns();

	if (!thread)
		return THREAD_GONE;
	if (is_sampled(thread))
		sample_thread(tid);
	thread->seen = now;
	if (!thread->verb) {
		if (!thread->asleep || thread->examined == thread->slept)
			return THREAD_UNREMARKABLE;
		thread->examined = thread->slept;
		return THREAD_NEWLY_ASLEEP;
	}
	if (!thread->in_call && !thread->asleep && !thread->held) {
		struct task_struct *task = thread->task;

		if (thread->returned)
			return THREAD_UNREMARKABLE;
		// It has left poll, and is busy with something else unless it is on its way back or out.
		if (thread->announced && moved_on(thread, now, 20 * REJOIN_TIME) &&
		    !(BPF_CORE_READ(task, flags) & PF_EXITING))
			abandon_wait(thread, tid);
		return thread->announced ? THREAD_OVERDUE : THREAD_UNREMARKABLE;
	}
	if (!announce_wait(thread, tid, now))
		return (s64)(now - thread->start) > (s64)(settings.stall / 4) ? THREAD_NEARLY_DUE : THREAD_UNREMARKABLE;
	sample_holder(thread, tid, now);
	return THREAD_OVERDUE;
}

// match_channel(tid, channel, other) reports whether a thread sleeps on that channel, and begins its wait if it has none.
// If other is set, it is no completion channel: that begins nothing, and gives the call that the thread sleeps in.
SEC("raw_tp")
int match_channel(u64 *args)
{
	u32 tid = args[0];
	struct thread *thread = find_thread(tid);
	u8 how;

	if (!thread)
		return false;
	how = how_task_waits((u64)thread->task, args[1], 32);
	if (!how || !thread->asleep)
		return false;
	if (args[2])
		return how;
	if (thread->verb)
		return true;
	thread->channel = args[1];
	thread->polls |= how != VERB_GET_CQ_EVENT;
	begin_wait(thread, how, thread->slept);
	thread->flags = (thread->slept_before_attach ? WAIT_BEFORE_ATTACH : 0) | (is_stale(thread->slept) ? WAIT_SAMPLED : 0);
	return true;
}

// inspect_cq(tid, cq, path) reports what a CQ holds while that thread sleeps on its channel.
SEC("raw_tp")
int inspect_cq(u64 *args)
{
	struct cq_state_record record = { { 0, RECORD_CQ_STATE, args[0] }, .cq = args[1] };
	struct cq *cq = find_cq(record.cq);
	struct thread *thread = find_thread(record.header.tid);
	u64 path = args[2];

	if (!cq || !thread)
		return 0;
	if (is_stale(cq->origin))
		cq->origin = 0;
	if (is_stale(cq->notified))
		cq->notified = 0;
	look_at_channel(thread, record.header.tid, cq, record.cq);
	record.header.time = bpf_ktime_get_ns();
	if (path == PATH_RXE && layout.rxe_cq_queue)
		describe_rxe_cq(&record, cq->ib_cq);
	else if (path == PATH_RDMAVT)
		describe_rdmavt_cq(&record, cq->ib_cq);
	else if (!cq->origin)
		return 0;
	record.undelivered = cq->origin && !record.armed;
	record.completed = cq->path == PATH_MLX5 && record.undelivered ? cq->origin : cq->completed;
	record.notified = cq->notified;
	if (thread->verb && thread->asleep)
		EMIT(record, thread->pid);
	return 0;
}
