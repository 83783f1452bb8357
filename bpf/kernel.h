// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The few core kernel types that the probes read, relocated by CO-RE, and how probes are declared.
// RDMA's own types are in layout.h.
#pragma once

typedef unsigned char __u8, u8;
typedef unsigned short __u16, __be16, u16;
typedef unsigned int __u32, __be32, __wsum, u32;
typedef unsigned long long __u64, u64;
typedef int __s32, s32;
typedef long long __s64, s64;
typedef _Bool bool;
enum { false, true };

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

enum { MAP_HASH = 1, MAP_ARRAY = 2, MAP_PERCPU_ARRAY = 6, MAP_CGROUP_ARRAY = 8, MAP_LRU_HASH = 9, MAP_ARRAY_OF_MAPS = 12, MAP_RINGBUF = 27 };
enum { UPDATE_ANY = 0, UPDATE_NOEXIST = 1, MAP_MMAPABLE = 1 << 10, RING_NO_WAKEUP = 1 };
enum { TASK_RUNNING = 0, TASK_INTERRUPTIBLE = 1, TASK_UNINTERRUPTIBLE = 2, TASK_STOPPED_OR_TRACED = 4 | 8, TASK_FROZEN = 0x8000 };
enum { PF_EXITING = 4, JOBCTL_TRAP_FREEZE = 1 << 23 };
enum bpf_func_id { BPF_FUNC_task_pt_regs = 175 };
enum { EAGAIN = 11, ERESTARTSYS = 512 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct list_head {
	struct list_head *next;
};
struct wait_queue_head {
	struct list_head head;
};
struct wait_queue_entry {
	void *private;
	struct list_head entry;
};
struct pt_regs {};
struct rq {
	struct task_struct *curr;
	int cpu;
};
struct cgroup {
	int level;
};
struct cgroup_subsys_state {
	struct cgroup *cgroup;
};
struct task_group {
	struct cgroup_subsys_state css;
};
struct cfs_rq {
	struct rq *rq;
	struct task_group *tg;
	int throttled, throttle_count;
};
struct sched_entity {
	u64 sum_exec_runtime;
	struct sched_entity *parent;
	struct cfs_rq *cfs_rq;
};
struct callback_head {
	struct callback_head *next;
};
struct rlimit {
	unsigned long rlim_cur, rlim_max;
};
struct signal_struct {
	struct rlimit rlim[16];
};
typedef struct {
	s64 counter;
} atomic64_t;
struct mm_struct {
	atomic64_t pinned_vm;
};
typedef struct {
	u32 val;
} kuid_t;
typedef struct {
	u32 val;
} kgid_t;
struct cred {
	kuid_t uid, euid;
	kgid_t gid, egid;
};
struct task_struct {
	const struct cred *cred;
	struct signal_struct *signal;
	unsigned int __state;
	void *stack;
	unsigned int flags;
	struct sched_entity se;
	struct callback_head sched_throttle_work;
	bool throttled;
	unsigned int policy;
	struct mm_struct *mm;
	int exit_code;
	unsigned long jobctl, nvcsw, nivcsw;
	int on_cpu;
	int pid;
	int tgid;
	char comm[16];
};
struct task_struct___before_5_14 {
	long state;
};
struct poll_wqueues {
	struct task_struct *polling_task;
};
struct io_uring_task {
	struct task_struct *task;
};
struct io_kiocb {
	struct io_uring_task *tctx;
};
struct io_kiocb___before_6_13 {
	struct task_struct *task;
};
struct eventpoll {
	struct wait_queue_head wq, poll_wait;
};
struct epitem {
	struct eventpoll *ep;
};
struct eppoll_entry {
	struct epitem *base;
	struct wait_queue_entry wait;
};
struct inode {
	unsigned short i_mode;
	u32 i_rdev;
};
struct file {
	struct inode *f_inode;
	void *private_data;
};
struct sk_buff {
	char cb[48];
};
struct bpf_iter_meta {
	struct seq_file *seq;
};
struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
};
struct bpf_iter__task_file {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
	struct file *file;
};
#pragma clang attribute pop

#define OFFSET(type, member) __builtin_preserve_field_info(((type *)0)->member, BPF_FIELD_BYTE_OFFSET)

// PEEK reads kernel memory, and gives 0 where it cannot.
#define PEEK(type, address)                                                         \
	({                                                                          \
		type value_;                                                        \
		bpf_probe_read_kernel(&value_, sizeof(value_), (void *)(address));  \
		value_;                                                             \
	})

// LOAD is PEEK for a member of a hook's own argument. Under fentry the verifier knows the
// argument's type and allows a plain load, which costs a fortieth as much.
#define LOAD(type, address) (typed ? *(type *)(address) : PEEK(type, address))

// number turns a pointer that the verifier tracks into a plain number, which may be multiplied or
// shifted. Negation is the one operation that it allows on both.
static __always_inline u64 number(u64 pointer)
{
	asm("%0 = -%0; %0 = -%0" : "+r"(pointer));
	return pointer;
}

// Where struct pt_regs keeps each register, in words.
#if defined(__TARGET_ARCH_x86)
enum { REG_ARG1 = 14, REG_ARG2 = 13, REG_ARG3 = 12, REG_RESULT = 10, REG_CALL = 15, REG_PC = 16, REG_SP = 19 };
#elif defined(__TARGET_ARCH_arm64)
enum { REG_ARG1 = 0, REG_ARG2 = 1, REG_ARG3 = 2, REG_RESULT = 0, REG_SP = 31, REG_PC = 32, REG_CALL = 35 };
#endif

// ON_ENTRY defines one handler, as the programs fentry_NAME and kprobe_NAME. The probe table says
// which functions they attach to. ARGUMENTS is how many of the first three the handler uses.
#define ON_ENTRY(name, arguments)                                                                    \
	static __always_inline void on_##name(bool typed, u64 arg1, u64 arg2, u64 arg3);             \
	SEC("fentry/" #name) int fentry_##name(u64 *args)                                            \
	{                                                                                            \
		on_##name(true, args[0], arguments > 1 ? args[1] : 0, arguments > 2 ? args[2] : 0);  \
		return 0;                                                                            \
	}                                                                                            \
	SEC("kprobe/" #name) int kprobe_##name(u64 *regs)                                            \
	{                                                                                            \
		on_##name(false, regs[REG_ARG1], regs[REG_ARG2], regs[REG_ARG3]);                    \
		return 0;                                                                            \
	}                                                                                            \
	static __always_inline void on_##name(bool typed, u64 arg1, u64 arg2, u64 arg3)

// ON_RETURN is the same for the return of a function that takes exactly ARGUMENTS arguments.
#define ON_RETURN(name, arguments)                           \
	static __always_inline void on_##name(int result);   \
	SEC("fexit/" #name) int fexit_##name(u64 *args)      \
	{                                                    \
		on_##name(args[arguments]);                  \
		return 0;                                    \
	}                                                    \
	SEC("kretprobe/" #name) int kretprobe_##name(u64 *regs) \
	{                                                    \
		on_##name(regs[REG_RESULT]);                 \
		return 0;                                    \
	}                                                    \
	static __always_inline void on_##name(int result)

static __always_inline u32 task_state(struct task_struct *task, bool typed)
{
	struct task_struct___before_5_14 *old = (void *)task;

	if (bpf_core_field_exists(task->__state))
		return LOAD(u32, &task->__state);
	return LOAD(long, &old->state);
}

// Newer kernels let a task whose CPU quota is spent finish its system call, and throttle it on the way out.
static __always_inline bool throttles_on_return(void)
{
	return bpf_core_field_exists(((struct task_struct *)0)->sched_throttle_work);
}

// throttle_is_due reports whether that is about to happen. The work points at itself unless it is queued,
// and does nothing if the quota has been refilled since.
static __always_inline bool throttle_is_due(struct task_struct *task)
{
	return throttles_on_return() && task->sched_throttle_work.next != &task->sched_throttle_work &&
	       task->se.cfs_rq->throttle_count;
}

// user_registers finds the struct pt_regs of a task that is in the kernel. It lies at the same
// place in every kernel stack: the current task shows where, or before 5.15 the usual size does.
static __always_inline u64 user_registers(struct task_struct *task)
{
	u64 place = 16384 - bpf_core_type_size(struct pt_regs);

	if (bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_task_pt_regs)) {
		struct task_struct *current = bpf_get_current_task_btf();
		u64 own = bpf_task_pt_regs(current);

		// Reading the pointer back turns it into a number for the verifier.
		place = PEEK(u64, &own) - (u64)BPF_CORE_READ(current, stack);
	}
	return (u64)BPF_CORE_READ(task, stack) + place;
}
