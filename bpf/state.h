// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The tables that the probes share, and the way out to user space.
#pragma once

#include "kernel.h"
#include "layout.h"
#include "records.h"
#include "table.h"

#define MILLISECOND 1000000ULL

struct settings {
	u64 stall;
	u64 ring_mask;
	// If confined is set, a process is followed only while it runs as uid, and with no borrowed group.
	u32 confined, uid;
	// in_spells is set for a watch: see spells.c.
	u64 in_spells;
};

const volatile struct settings settings;

// Set only once every probe is attached, so that no object is seen by half of them.
u32 trace_all;

// any_enrolled stays 0 on a host with only kernel clients, whose I/O the scheduler's and interrupts' hooks then leave at once.
u32 any_enrolled;

// spell_began is when a watch's detailed probes were all attached, or 0 from before the first is detached.
u64 spell_began;

static __always_inline bool between_spells(void)
{
	return settings.in_spells && !spell_began;
}

// is_stale reports whether a time that the detailed probes noted is from outside the present spell.
static __always_inline bool is_stale(u64 time)
{
	return settings.in_spells && (!spell_began || time < spell_began);
}

// A thread of a process that uses RDMA, and the wait that it is in.
struct thread {
	struct task_struct *task;
	u32 pid;
	// verb is 0 outside a wait. in_call is set while a probed function runs; a wait without it is
	// a sleep in poll or epoll, or a read that a signal interrupted or that began before we attached.
	u8 verb, in_call, flags;
	u8 asleep, stopped, introduced, announced;
	// polls: it has slept in poll or epoll on channel. polled: the wait for its next read is already counted.
	u8 polls, polled, slept_before_attach;
	u8 made_cq;
	u64 start, size;
	u64 channel, cq;
	u64 slept, notified, woken, ran;
	// last_event is the time of the last event that woke it, and events_read counts those that it has read.
	u64 last_event;
	u32 events_read;
	// argument is the user address that its call was given. cm_channel is set during a command to rdma_cm.
	u64 argument, cm_channel;
	// held is since when it has been kept from running, or 0.
	u64 held;
	// What ibv_modify_qp is doing, for news.c. size holds the QP's number.
	u32 modified_device, next_qp_state;
	// Its last firmware command on behalf of user space, for devx.c.
	u64 adapter, command, command_size;
	// returned is when its wait ended in the kernel, while a throttle may yet keep it from user space. Else 0.
	u64 returned;
	// The watchdog's own notes: the last sleep that it looked into, and when it last saw who has the CPU.
	u64 examined, holder_seen;
	// For a watch: the spell in which the probes last kept its state, the last look at it, and its context switches by then.
	u64 spell, seen, switches;
};

static __always_inline bool is_sampled(struct thread *thread)
{
	return is_stale(thread->spell);
}

static __always_inline u64 switches_of(struct task_struct *task)
{
	return BPF_CORE_READ(task, nvcsw) + BPF_CORE_READ(task, nivcsw);
}

static __always_inline void take_over(struct thread *thread, u32 tid);

// thinning keeps a long run of like events from filling the trace.
struct thinning {
	u64 last;
	u32 run, skipped;
};

// A user CQ, and how far its next event has come.
struct cq {
	// A CQ that was made through DEVX has only devx_ring and pid.
	u64 ib_cq, channel, devx_ring;
	u64 completed, notified;
	u64 origin, irq_thread, queued, deferred;
	u32 irq, origin_cpu;
	u32 path, pid;
	// The run of successful completions that one QP is in.
	struct thinning successes;
	u32 successful_qpn;
};

struct qp {
	u32 device, qpn, pid;
	u64 sent;
	// spell is the one that a watch last saw its packets in.
	u64 spell;
	// addressee is the QP number and the Q_Key of the last datagram that was recorded.
	u32 addressee;
	union {
		u32 qkey;
		// first_entry is how far a kernel QP's mlx5 send CQ had been polled when the QP was first seen.
		u32 first_entry;
	};
	u32 highest_psn, last_psn, retry_psn, acked_psn;
	// rnr_expiry is where Soft-RoCE's RNR timer stood at the last look.
	u32 rnr_expiry;
	u8 existing, has_sent, has_acked, retrying, nak_pending;
	u8 requests_marked, acks_sent_marked, acks_received_marked;
	struct thinning sender, receiver;
};

// What this CPU is in the middle of. Hooks that nest on one CPU are joined through it.
struct cpu {
	u64 notified, cq, channel;
	u64 irq_time, tasklet_time;
	u32 irq, in_hfi1_irq;
	u32 notified_pid;
};

OBJECT_TABLE(thread, 15, 8)
// CQs are keyed by their ib_uobject, and QPs by their ib_qp.
enum { CQ_TABLE_BITS = 16 };
OBJECT_TABLE(cq, CQ_TABLE_BITS, 12)
OBJECT_TABLE(qp, 17, 8)
TABLE(cpus, MAP_PERCPU_ARRAY, 1, u32, struct cpu);

// traced has a byte for every possible pid: the scheduler's hooks run for all processes, and this
// is the cheapest test there is. User space maps it, since a map system call would make kprobes miss.
enum { FOLLOWED = 1, USES_RDMA = 2, PIDS_PER_PAGE = 4096 };
struct {
	__uint(type, MAP_ARRAY);
	__uint(map_flags, MAP_MMAPABLE);
	__uint(max_entries, 1024);
	__uint(key_size, sizeof(u32));
	__uint(value_size, PIDS_PER_PAGE);
} traced SEC(".maps");

// A ring buffer's lock is contended beyond a few producers, so large hosts get several rings.
struct ring {
	__uint(type, MAP_RINGBUF);
	__uint(max_entries, 4096);
};
struct {
	__uint(type, MAP_ARRAY_OF_MAPS);
	__uint(max_entries, 32);
	__type(key, u32);
	__array(values, struct ring);
} rings SEC(".maps");

static __always_inline u8 *traced_byte(u32 pid)
{
	u32 page = pid / PIDS_PER_PAGE;
	u8 *bytes = bpf_map_lookup_elem(&traced, &page);

	return bytes ? bytes + pid % PIDS_PER_PAGE : 0;
}

static __always_inline bool uses_rdma(u32 pid)
{
	u8 *state = traced_byte(pid);

	return state && *state & USES_RDMA;
}

// The cgroup of --cgroup, if it is of version 2.
TABLE(traced_cgroup, MAP_CGROUP_ARRAY, 1, u32, u32);

static __always_inline bool in_traced_cgroup(u32 pid)
{
	return bpf_current_task_under_cgroup(&traced_cgroup, 0) == 1 && bpf_get_current_pid_tgid() >> 32 == pid;
}

// enrol is for a process that has just used RDMA. It reports whether that process is traced.
static __always_inline bool enrol(u32 pid)
{
	u8 *state = traced_byte(pid);

	if (!state || !pid || !(*state || trace_all || in_traced_cgroup(pid)))
		return false;
	if (!(*state & USES_RDMA)) {
		any_enrolled = true;
		*state = FOLLOWED | USES_RDMA;
	}
	return true;
}

// note_cq_maker marks a thread as one that drives the queues. Libraries' helpers make QPs, but not CQs.
static __always_inline void note_cq_maker(u64 task)
{
	struct thread *thread = find_thread(BPF_CORE_READ((struct task_struct *)task, pid));

	if (thread)
		thread->made_cq = true;
}

static __always_inline struct cpu *this_cpu(void)
{
	u32 zero = 0;

	return bpf_map_lookup_elem(&cpus, &zero);
}

static __always_inline void *this_ring(void)
{
	u32 shard = settings.ring_mask ? bpf_get_smp_processor_id() & settings.ring_mask : 0;

	return bpf_map_lookup_elem(&rings, &shard);
}

// emit_bytes is for a record whose size varies. It reports whether there was room.
static __always_inline bool emit_bytes(void *record, u64 size)
{
	void *ring = this_ring();

	return ring && !bpf_ringbuf_output(ring, record, size, RING_NO_WAKEUP);
}

// reserve makes room for a record, which submit hands over. The caller counts the loss if there is none.
static __always_inline void *reserve(u64 size)
{
	void *ring = this_ring();

	return ring ? bpf_ringbuf_reserve(ring, size, 0) : 0;
}

// submit never wakes the reader, which comes by on a timer.
static __always_inline void submit(void *record)
{
	bpf_ringbuf_submit(record, RING_NO_WAKEUP);
}

// EMIT copies a record out, and reports whether there was room. That is cheaper than bpf_ringbuf_output.
// owner is the one process that the record is about, or ANYONE. It is worked out only for a loss.
#define EMIT(record, owner) EMIT_OR_COUNT(record, LOSS_RING_FULL, owner)
#define EMIT_OBJECT(record, owner) EMIT_OR_COUNT(record, LOSS_OBJECT_RECORD, owner)
#define EMIT_OR_COUNT(record, loss, owner)                          \
	({                                                          \
		typeof(record) *room_ = reserve(sizeof(record));    \
		if (room_) {                                        \
			*room_ = (record);                          \
			submit(room_);                              \
		} else {                                            \
			count_loss(loss, owner);                    \
		}                                                   \
		room_ != 0;                                         \
	})
