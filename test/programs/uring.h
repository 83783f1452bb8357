/* poll(2) on one descriptor by way of io_uring, without liburing. For one thread of a process. */
#pragma once
#include "process.h"

#include <linux/io_uring.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/syscall.h>

/* Returns 1, or -1 with errno set. A request that a signal interrupted stays, and the next call waits for it. */
static inline int poll_by_uring(int descriptor)
{
	static struct io_uring_params ring;
	static struct io_uring_sqe *request;
	static char *indexes;
	static int uring;

	if (!indexes) {
		uring = syscall(SYS_io_uring_setup, 1, &ring);
		expect(uring >= 0, "io_uring_setup: %s", strerror(errno));
		indexes = mmap(NULL, ring.sq_off.array + sizeof(unsigned), PROT_READ | PROT_WRITE, MAP_SHARED, uring, IORING_OFF_SQ_RING);
		request = mmap(NULL, sizeof(*request), PROT_READ | PROT_WRITE, MAP_SHARED, uring, IORING_OFF_SQES);
		expect(indexes != MAP_FAILED && request != MAP_FAILED, "mapping the ring: %s", strerror(errno));
	}
	_Atomic unsigned *submitted = (void *)(indexes + ring.sq_off.tail);
	_Atomic unsigned *completed = (void *)(indexes + ring.cq_off.tail), *taken = (void *)(indexes + ring.cq_off.head);
	bool submits = *submitted == *taken;

	if (submits) {
		*request = (struct io_uring_sqe){ .opcode = IORING_OP_POLL_ADD, .fd = descriptor, .poll32_events = POLLIN };
		++*submitted;
	}
	if (syscall(SYS_io_uring_enter, uring, submits, 1, IORING_ENTER_GETEVENTS, NULL, 0) < 0)
		return -1;
	if (*completed == *taken) {
		errno = EINTR;
		return -1;
	}
	++*taken;
	return 1;
}
