//go:build linux && cgo

// Threads that post as fast as their send queues drain. Only the post call is timed.

#include <errno.h>
#include <sched.h>

#include "team.h"

// How far a thread that feeds a funnel may run ahead of the thread that posts.
enum { FUNNEL_DEPTH = 64 };

// Waits until at most limit sends are in flight. It yields, since threads may outnumber CPUs.
static struct rt_failure drain(struct rt_worker *worker, uint32_t limit)
{
	while (__atomic_load_n(&worker->conn->in_flight, __ATOMIC_ACQUIRE) > limit) {
		uint32_t completions = 0;
		struct rt_failure failure = rt_reap(worker->conn, &completions);

		if (failure.call)
			return failure;
		if (rt_aborted(worker))
			return RT_ABORTED;
		if (!completions)
			sched_yield();
	}
	return RT_OK;
}

// Claims a place in the send queue, so that the post cannot find it full.
static struct rt_failure reserve(struct rt_worker *worker)
{
	struct rt_conn *conn = worker->conn;

	for (;;) {
		struct rt_failure failure = drain(worker, conn->queues.send_depth - 1);
		uint32_t seen = __atomic_load_n(&conn->in_flight, __ATOMIC_ACQUIRE);

		if (failure.call)
			return failure;
		if (seen < conn->queues.send_depth &&
		    __atomic_compare_exchange_n(&conn->in_flight, &seen, seen + 1, false, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED))
			return RT_OK;
	}
}

static struct rt_failure timed_post(struct rt_worker *worker)
{
	enum ibv_wr_opcode opcode = worker->team->plan.steps[0] == RT_POST_WRITE ? IBV_WR_RDMA_WRITE : IBV_WR_SEND;
	struct rt_failure failure = reserve(worker);
	int64_t began;
	int error;

	if (failure.call)
		return failure;
	began = rt_now();
	error = rt_post(worker->conn, opcode, worker->conn->memory, RT_NOT_LAST);
	worker->ended = rt_now();
	if (error)
		return RT_FAILED("ibv_post_send", error);
	rt_count(worker, worker->ended - began);
	rt_stamp(worker, (struct rt_stamp){.time = worker->ended, .value = worker->ended - began, .kind = RT_STAMP_POST_SEND});
	return RT_OK;
}

// The last thread to leave a QP says farewell on it, and waits for all that is in flight.
static struct rt_failure leave(struct rt_worker *worker)
{
	struct rt_conn *conn = worker->conn;
	bool stopping = __atomic_load_n(&worker->team->stopping, __ATOMIC_RELAXED);
	struct rt_failure failure;
	int error;

	if (__atomic_sub_fetch(&conn->posters, 1, __ATOMIC_ACQ_REL))
		return RT_OK;
	failure = reserve(worker);
	if (failure.call)
		return failure;
	error = rt_post(conn, IBV_WR_SEND, conn->memory, stopping ? RT_INTERRUPTED : RT_FINISHED);
	return error ? RT_FAILED("ibv_post_send", error) : drain(worker, 0);
}

static struct rt_failure flood(struct rt_worker *worker)
{
	for (bool last = false; !last;) {
		struct rt_failure failure;

		last = rt_verdict(worker, worker->rounds, worker->ended);
		failure = timed_post(worker);
		if (failure.call)
			return failure;
	}
	return leave(worker);
}

// Every request is the same message, so a pair of counters is the whole queue.
static struct rt_failure feed(struct rt_worker *worker)
{
	for (bool last = false; !last;) {
		if (rt_aborted(worker))
			return RT_ABORTED;
		if (worker->handed - __atomic_load_n(&worker->taken, __ATOMIC_ACQUIRE) == FUNNEL_DEPTH) {
			sched_yield();
			continue;
		}
		last = rt_verdict(worker, worker->handed, rt_now());
		__atomic_store_n(&worker->handed, worker->handed + 1, __ATOMIC_RELEASE);
	}
	return RT_OK;
}

static struct rt_failure post_for(struct rt_worker *poster, struct rt_worker *feeder)
{
	uint64_t handed = __atomic_load_n(&feeder->handed, __ATOMIC_ACQUIRE);

	for (uint64_t taken = feeder->taken; taken < handed; taken++) {
		struct rt_failure failure = timed_post(poster);

		if (failure.call)
			return failure;
	}
	__atomic_store_n(&feeder->taken, handed, __ATOMIC_RELEASE);
	return RT_OK;
}

// The poster is the team's last worker, and the others feed it.
static struct rt_failure post_for_all(struct rt_worker *poster)
{
	for (bool fed = true; fed;) {
		int64_t before = poster->rounds;

		fed = false;
		for (struct rt_worker *feeder = poster->team->workers; feeder != poster; feeder++) {
			struct rt_failure failure;

			fed |= !__atomic_load_n(&feeder->finished, __ATOMIC_ACQUIRE);
			failure = post_for(poster, feeder);
			if (failure.call)
				return failure;
		}
		if (rt_aborted(poster))
			return RT_ABORTED;
		if (poster->rounds == before)
			sched_yield();
	}
	return leave(poster);
}

struct rt_failure rt_run_flood(struct rt_worker *worker)
{
	rt_meet(worker, RT_NOT_LAST);
	worker->began = worker->ended = rt_now();
	if (worker->role == RT_FUNNEL_FEED)
		return feed(worker);
	return worker->role == RT_FUNNEL_POST ? post_for_all(worker) : flood(worker);
}
