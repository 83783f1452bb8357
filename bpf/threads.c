// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Programs that the recorder runs on the threads of a process whose queues have gone quiet.
#include "state.h"

enum whereabouts { IS_GONE, IS_ON_CPU, IS_RUNNABLE, IS_THROTTLED, IS_STOPPED, IS_ASLEEP };
EXPORT_TYPE(enum, whereabouts);

enum { PF_FROZEN_BEFORE_6_1 = 0x10000, POLICY_FIFO = 1, POLICY_RR = 2, POLICY_DEADLINE = 6, DEEPEST_CGROUP = 16 };

struct thread_look {
	u64 time, cpu_time, sleeps, preemptions;
	// since is when it left its CPU or was woken, or 0 if that was not seen. It may be the time of attaching.
	u64 since;
	u32 before_attach, made_cq;
	// quota_level is how deep the cgroup lies whose quota has run out.
	u32 quota_level;
	u32 cpu, holder_tid, holder_pid, holder_policy, pad;
	u8 holder_comm[16];
	// registers is the start of struct pt_regs. It is stale while the thread is on a CPU.
	u64 registers[36];
} thread_look;

static __always_inline u32 throttled_level(struct task_struct *task)
{
	struct sched_entity *entity = __builtin_preserve_access_index(&task->se);

	for (int depth = 0; depth < DEEPEST_CGROUP && entity; depth++) {
		struct cfs_rq *queue = BPF_CORE_READ(entity, cfs_rq);

		if (BPF_CORE_READ_BITFIELD_PROBED(queue, throttled))
			return BPF_CORE_READ(queue, tg, css.cgroup, level);
		entity = BPF_CORE_READ(entity, parent);
	}
	return 0;
}

static __always_inline u32 look_at_run_queue(struct task_struct *task)
{
	u32 policy = BPF_CORE_READ(task, policy);
	struct task_struct *holder;
	struct cfs_rq *queue;

	if (!bpf_core_field_exists(task->se.cfs_rq))
		return IS_RUNNABLE;
	queue = BPF_CORE_READ(task, se.cfs_rq);
	thread_look.cpu = BPF_CORE_READ(queue, rq, cpu);
	if (bpf_core_field_exists(queue->throttle_count) && BPF_CORE_READ(queue, throttle_count) &&
	    policy != POLICY_FIFO && policy != POLICY_RR && policy != POLICY_DEADLINE) {
		thread_look.quota_level = throttled_level(task);
		return IS_THROTTLED;
	}
	holder = BPF_CORE_READ(queue, rq, curr);
	if (holder == task)
		return IS_ON_CPU;
	thread_look.holder_tid = BPF_CORE_READ(holder, pid);
	thread_look.holder_pid = BPF_CORE_READ(holder, tgid);
	thread_look.holder_policy = BPF_CORE_READ(holder, policy);
	bpf_probe_read_kernel_str(thread_look.holder_comm, sizeof(thread_look.holder_comm), holder->comm);
	return IS_RUNNABLE;
}

// The freezer of cgroup v2 leaves a task in an ordinary sleep, and so did that of v1 before 6.1.
static __always_inline bool is_stopped_or_frozen(struct task_struct *task, u32 state)
{
	return state & (TASK_STOPPED_OR_TRACED | TASK_FROZEN) || BPF_CORE_READ(task, flags) & PF_FROZEN_BEFORE_6_1 ||
	       (state & TASK_INTERRUPTIBLE && BPF_CORE_READ(task, jobctl) & JOBCTL_TRAP_FREEZE);
}

// look_at_thread(tid) fills in thread_look, and gives an enum whereabouts.
SEC("raw_tp")
int look_at_thread(u64 *args)
{
	u32 tid = args[0], state, size = bpf_core_type_size(struct pt_regs);
	struct thread *thread = find_thread(tid);
	struct task_struct *task;

	if (!thread)
		return IS_GONE;
	task = thread->task;
	if (BPF_CORE_READ(task, pid) != tid || BPF_CORE_READ(task, flags) & PF_EXITING)
		return IS_GONE;
	thread_look.cpu_time = BPF_CORE_READ(task, se.sum_exec_runtime);
	thread_look.sleeps = BPF_CORE_READ(task, nvcsw);
	thread_look.preemptions = BPF_CORE_READ(task, nivcsw);
	thread_look.since = thread->asleep ? thread->slept : thread->held;
	if (is_stale(thread_look.since))
		thread_look.since = 0;
	thread_look.before_attach = thread->asleep && thread->slept_before_attach;
	thread_look.made_cq = thread->made_cq;
	thread_look.holder_tid = thread_look.quota_level = 0;
	thread_look.time = bpf_ktime_get_ns();
	if (size > sizeof(thread_look.registers))
		size = sizeof(thread_look.registers);
	bpf_probe_read_kernel(thread_look.registers, size, (void *)user_registers(task));
	if (bpf_core_field_exists(task->on_cpu) && BPF_CORE_READ_BITFIELD_PROBED(task, on_cpu))
		return IS_ON_CPU;
	state = task_state(task, false);
	if (is_stopped_or_frozen(task, state))
		return IS_STOPPED;
	// A thread that was preempted on its way to sleep has the state of a sleeper.
	if (state != TASK_RUNNING && !thread->held)
		return IS_ASLEEP;
	return look_at_run_queue(task);
}

// These members begin struct ib_mr in every kernel. The last shows whether they do in a vendor's stack too.
struct region_head {
	u64 device, pd;
	u32 lkey, rkey;
	u64 iova, length;
	u32 page_size, type;
	u64 need_inval, uobject;
};

struct region {
	u64 next, start, length;
} region;

// read_region(link, uobject) gives the link after one in a device's list of objects, and what that one has registered.
SEC("raw_tp")
int read_region(u64 *args)
{
	u64 link = args[0], uobject = args[1];
	struct region_head head;

	bpf_probe_read_kernel(&head, sizeof(head), (void *)PEEK(u64, uobject + layout.uobject_object));
	region.next = PEEK(u64, link);
	region.start = head.iova;
	region.length = head.uobject == uobject ? head.length : 0;
	return 0;
}
