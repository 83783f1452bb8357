// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Who sleeps on a completion channel. No RDMA function runs when a thread enters epoll_wait: only the
// wait queues show it. They are read without their locks, which at worst misses a sleeper.
#include "state.h"

enum { EPOLL_SLEEPERS = 4, SYS_IO_URING_ENTER = 426 };

// EACH_WAITER goes through the first entries of the wait queue at address.
#define EACH_WAITER(waiter, address, limit)                                                                         \
	for (u64 head = (address) + OFFSET(struct wait_queue_head, head), link = PEEK(u64, head), seen = 0, waiter; \
	     waiter = link - OFFSET(struct wait_queue_entry, entry), seen < (limit) && link && link != head;        \
	     seen++, link = PEEK(u64, link))

// owner_of gives a task for a read, a poll_wqueues for poll or select, a request of io_uring, and 0 for an epoll instance.
static __always_inline u64 owner_of(u64 waiter)
{
	return (u64)BPF_CORE_READ((struct wait_queue_entry *)waiter, private);
}

static __always_inline bool is_poll_of(u64 task, u64 owner)
{
	return owner && (u64)BPF_CORE_READ((struct poll_wqueues *)owner, polling_task) == task;
}

static __always_inline u64 epoll_of(u64 waiter)
{
	struct eppoll_entry *hook = (void *)(waiter - OFFSET(struct eppoll_entry, wait));

	return (u64)BPF_CORE_READ(hook, base, ep);
}

// These are global, so that the verifier goes through each once.
__noinline int is_uring_of(u64 task, u64 owner)
{
	// The lowest bit marks a request that is on two wait queues.
	struct io_kiocb *request = (void *)(owner & ~1ULL);
	struct io_kiocb___before_6_13 *old = (void *)request;
	u64 submitter = 0;

	if (bpf_core_field_exists(old->task))
		submitter = (u64)BPF_CORE_READ(old, task);
	else if (bpf_core_field_exists(request->tctx))
		submitter = (u64)BPF_CORE_READ(request, tctx, task);
	// The request stays on the queue whatever its thread goes on to do.
	return submitter == task && PEEK(u32, user_registers((void *)task) + REG_CALL * sizeof(u64)) == SYS_IO_URING_ENTER;
}

__noinline int sleeps_in_epoll(u64 task, u64 epoll)
{
	EACH_WAITER(waiter, epoll + OFFSET(struct eventpoll, wq), EPOLL_SLEEPERS) {
		if (owner_of(waiter) == task)
			return true;
	}
	return false;
}

// Libraries hand out an epoll instance as their one descriptor, and the program then waits on that.
__noinline int how_task_awaits_epoll(u64 task, u64 epoll)
{
	if (sleeps_in_epoll(task, epoll))
		return VERB_EPOLL;
	EACH_WAITER(waiter, epoll + OFFSET(struct eventpoll, poll_wait), EPOLL_SLEEPERS) {
		u64 owner = owner_of(waiter);

		if (is_poll_of(task, owner))
			return VERB_POLL;
		if (!owner && sleeps_in_epoll(task, epoll_of(waiter)))
			return VERB_EPOLL;
		if (owner && is_uring_of(task, owner))
			return VERB_URING;
	}
	return 0;
}

// how_task_waits looks for task among the first sleepers of a channel, and gives the call that it sleeps in, or 0.
static __always_inline u8 how_task_waits(u64 task, u64 channel, u64 limit)
{
	EACH_WAITER(waiter, channel + layout.queue_poll_wait, limit) {
		u64 owner = owner_of(waiter);
		u8 how;

		if (owner == task)
			return VERB_GET_CQ_EVENT;
		if (is_poll_of(task, owner))
			return VERB_POLL;
		if (owner && is_uring_of(task, owner))
			return VERB_URING;
		how = owner ? 0 : how_task_awaits_epoll(task, epoll_of(waiter));
		if (how)
			return how;
	}
	return 0;
}
