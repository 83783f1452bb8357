// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Wake-ups, context switches and exits of the traced threads. These hooks run for every task on
// the host, so each begins with the cheapest test there is.
#include "state.h"

// Shorter spells off the CPU are ordinary, and are left to the wakeup-to-run histogram.
#define NOTABLE_DELAY MILLISECOND

static __noinline u8 how_thread_waits(struct thread *thread, u64 channel)
{
	return how_task_waits((u64)thread->task, channel, 4);
}

static __always_inline u32 owner_of_thread(u32 tid)
{
	struct thread *thread = find_thread(tid);

	return thread ? thread->pid : ANYONE;
}

static __noinline void emit_off_cpu(u32 tid, u64 since, u32 reason, u32 cpu, struct task_struct *holder)
{
	struct off_cpu_record record = { { bpf_ktime_get_ns(), RECORD_OFF_CPU, tid }, since, reason, cpu };

	if (reason == OFF_CPU_TAKEN) {
		record.holder_tid = BPF_CORE_READ(holder, pid);
		record.holder_policy = BPF_CORE_READ(holder, policy);
		bpf_probe_read_kernel_str(record.holder_comm, sizeof(record.holder_comm), holder->comm);
	}
	EMIT(record, owner_of_thread(tid));
}

// woken_by_event reports whether the completion event that this CPU is delivering is what wakes
// the thread. If the thread slept in poll or epoll unnoticed, its wait is begun now, in hindsight.
static __always_inline bool woken_by_event(struct thread *thread, struct cpu *cpu, u32 pid, u64 now)
{
	u8 how;

	if (!cpu->channel || cpu->notified <= thread->woken)
		return false;
	if (thread->in_call)
		return on_channel(thread->verb) && cpu->channel == thread->channel && cpu->notified >= thread->start;
	if (cpu->notified_pid != pid || cpu->notified <= thread->slept)
		return false;
	// io_uring takes its request off the wait queue before it wakes the thread.
	how = thread->verb == VERB_URING && thread->channel == cpu->channel ? VERB_URING : how_thread_waits(thread, cpu->channel);
	if (!how)
		return false;
	if (!thread->verb) {
		begin_wait(thread, how, thread->asleep ? thread->slept : cpu->notified);
		thread->flags = thread->slept_before_attach ? WAIT_BEFORE_ATTACH : 0;
	}
	thread->channel = cpu->channel;
	thread->polls |= how != VERB_GET_CQ_EVENT;
	return true;
}

SEC("tp_btf/sched_waking")
int thread_waking(u64 *args)
{
	struct task_struct *task = (void *)args[0];
	struct thread *thread;
	struct cpu *cpu;
	bool by_event;
	u32 tid;
	u64 now;

	if (!any_enrolled || !uses_rdma(task->tgid) || between_spells())
		return 0;
	tid = task->pid;
	thread = find_thread(tid);
	cpu = this_cpu();
	if (!thread || !cpu)
		return 0;
	take_over(thread, tid);
	now = bpf_ktime_get_ns();
	by_event = !thread->stopped && woken_by_event(thread, cpu, task->tgid, now);
	if (thread->stopped && thread->verb)
		emit_off_cpu(tid, thread->held, OFF_STOPPED, 0, 0);
	thread->notified = by_event ? cpu->notified : 0;
	if (by_event)
		thread->last_event = cpu->notified;
	thread->cq = cpu->cq;
	thread->ran = 0;
	thread->woken = thread->held = now;
	thread->asleep = thread->stopped = thread->slept_before_attach = false;
	return 0;
}

// follow_poller keeps a wait in poll or epoll going across timeouts and signals, for as long as
// the thread goes straight back to sleep on its channel.
static __always_inline void follow_poller(struct thread *thread, u32 tid, u64 now)
{
	u8 how = how_thread_waits(thread, thread->channel);

	if (thread->verb && (!how || moved_on(thread, now, REJOIN_TIME)))
		abandon_wait(thread, tid);
	if (how && !thread->verb)
		begin_wait(thread, how, now);
}

// A task that cgroup v2 freezes is in an ordinary sleep, and only its job control tells.
static __always_inline bool is_stopped(struct task_struct *task, struct thread *thread, u32 state)
{
	return state & (TASK_STOPPED_OR_TRACED | TASK_FROZEN) ||
	       (state & TASK_INTERRUPTIBLE && !thread->in_call && task->jobctl & JOBCTL_TRAP_FREEZE);
}

static __always_inline void switch_out(struct task_struct *task, bool preempted)
{
	u32 tid = task->pid, state = preempted ? TASK_RUNNING : task_state(task, true);
	struct thread *thread = find_thread(tid) ?: adopt_thread((u64)task, tid);
	bool stopped;
	u64 now;

	if (!thread || task->flags & PF_EXITING)
		return;
	take_over(thread, tid);
	if (settings.in_spells)
		thread->switches = task->nvcsw + task->nivcsw;
	now = bpf_ktime_get_ns();
	if (throttles_on_return() && thread->returned) {
		if (task->throttled)
			thread->ran = 0;
		else if (state != TASK_RUNNING || !throttle_is_due(task))
			end_unthrottled_wait(thread, tid);
	}
	stopped = is_stopped(task, thread, state);
	if (stopped || !(state & (TASK_INTERRUPTIBLE | TASK_UNINTERRUPTIBLE))) {
		thread->stopped = stopped;
		thread->held = now;
		return;
	}
	thread->held = 0;
	if (!(state & TASK_INTERRUPTIBLE))
		return;
	if (!thread->in_call && (thread->verb || thread->polls))
		follow_poller(thread, tid, now);
	thread->slept = now;
	thread->asleep = true;
}

static __always_inline void switch_in(struct task_struct *task, struct task_struct *previous)
{
	u32 tid = task->pid;
	struct thread *thread = find_thread(tid);
	u64 now, held;

	if (!thread)
		return;
	take_over(thread, tid);
	held = thread->held;
	thread->held = 0;
	thread->asleep = thread->stopped = false;
	if (!thread->verb)
		return;
	now = bpf_ktime_get_ns();
	if (held && now - held >= NOTABLE_DELAY)
		emit_off_cpu(tid, held > thread->holder_seen ? held : thread->holder_seen, OFF_CPU_TAKEN,
			     bpf_get_smp_processor_id(), previous);
	if (!thread->ran)
		thread->ran = now;
	else if (held && !thread->notified)
		thread->ran += now - held; // Time that it was kept off its CPU is no time away from the channel.
	// No probe sees poll return, so getting the CPU back ends the wait.
	if (thread->in_call || !(thread->notified || thread->returned))
		return;
	if (!thread->returned)
		thread->polled = thread->verb != VERB_GET_CQ_EVENT;
	if (throttle_is_due(task))
		thread->returned = now;
	else
		end_wait(thread, tid, now, 0, 0);
}

SEC("tp_btf/sched_switch")
int thread_switch(u64 *args)
{
	struct task_struct *previous = (void *)args[1], *next = (void *)args[2];

	if (!any_enrolled || between_spells())
		return 0;
	if (uses_rdma(previous->tgid))
		switch_out(previous, (u8)args[0]);
	if (uses_rdma(next->tgid))
		switch_in(next, previous);
	return 0;
}

static __always_inline int note_exit(bool typed, struct task_struct *task)
{
	struct thread_record record = { { 0, RECORD_EXIT, LOAD(int, &task->pid) }, .pid = LOAD(int, &task->tgid) };
	struct thread *thread;

	if (!uses_rdma(record.pid))
		return 0;
	record.header.time = bpf_ktime_get_ns();
	record.ending = LOAD(int, &task->exit_code);
	thread = find_thread(record.header.tid);
	if (thread)
		end_unthrottled_wait(thread, record.header.tid);
	if (thread && (s64)(last_waiting(thread) - thread->start) >= (s64)settings.stall)
		announce_wait(thread, record.header.tid, record.header.time);
	remove_thread(record.header.tid);
	EMIT_OBJECT(record, record.pid);
	return 0;
}

SEC("tp_btf/sched_process_exit")
int thread_exit(u64 *args)
{
	return note_exit(true, (void *)args[0]);
}

// taskstats_exit(task, last) stands in where that tracepoint can be preempted, and so skipped.
SEC("kprobe/taskstats_exit")
int kprobe_thread_exit(u64 *regs)
{
	return note_exit(false, (void *)regs[REG_ARG1]);
}
