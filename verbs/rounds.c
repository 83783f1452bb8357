//go:build linux && cgo

// The ping-pong: a list of steps, repeated. Round 0 warms both ends up, and is not timed.

#include <errno.h>
#include <string.h>

#include "team.h"

enum {
	// Which messages are marked for aligning clocks.
	MARK_FIRST = 8,
	MARK_EVERY = 16,
	// How often the result of an RDMA write is read back.
	READ_BACK_EVERY = 1024,
};

static int64_t begin_call(const struct rt_worker *worker)
{
	return worker->ring.stamps ? rt_now() : 0;
}

static void end_call(struct rt_worker *worker, enum rt_stamp_kind kind, int64_t began, uint32_t completions)
{
	int64_t now;

	if (!worker->ring.stamps)
		return;
	now = rt_now();
	rt_stamp(worker, (struct rt_stamp){.time = now, .value = now - began, .kind = kind, .completions = completions});
}

static void mark(struct rt_worker *worker, enum rt_stamp_kind kind, uint64_t message)
{
	if (worker->ring.stamps && (message < MARK_FIRST || message % MARK_EVERY == 0))
		rt_stamp(worker, (struct rt_stamp){.time = rt_now(), .value = message, .kind = kind});
}

static struct rt_failure post(struct rt_worker *worker, enum ibv_wr_opcode opcode, char *data, enum rt_farewell farewell)
{
	int64_t began = begin_call(worker);
	int error = rt_post(worker->conn, opcode, data, farewell);

	end_call(worker, RT_STAMP_POST_SEND, began, 0);
	worker->conn->in_flight++;
	return error ? RT_FAILED("ibv_post_send", error) : RT_OK;
}

static struct rt_failure post_receive(struct rt_worker *worker)
{
	int64_t began = begin_call(worker);
	int error = rt_post_receive(worker->conn);

	end_call(worker, RT_STAMP_POST_RECV, began, 0);
	return error ? RT_FAILED("ibv_post_recv", error) : RT_OK;
}

static struct rt_failure sleep_and_rearm(struct rt_worker *worker)
{
	struct ibv_cq *cq;
	void *context;
	int64_t began;
	int error;

	if (rt.ibv_get_cq_event(worker->conn->channel, &cq, &context))
		return errno == EINTR ? RT_OK : RT_FAILED("ibv_get_cq_event", errno);
	rt.ibv_ack_cq_events(cq, 1);
	began = begin_call(worker);
	error = ibv_req_notify_cq(cq, 0);
	end_call(worker, RT_STAMP_ARM, began, 0);
	return error ? RT_FAILED("ibv_req_notify_cq", error) : RT_OK;
}

static struct rt_failure poll_cq(struct rt_worker *worker)
{
	struct rt_conn *conn = worker->conn;
	uint64_t message = conn->received;
	int64_t began = begin_call(worker);
	uint32_t completions = 0;
	struct rt_failure failure = rt_reap(conn, &completions);

	if (completions || conn->channel)
		end_call(worker, RT_STAMP_POLL, began, completions);
	for (; message < conn->received; message++)
		mark(worker, RT_STAMP_ARRIVED, message);
	return failure;
}

static bool satisfied(const struct rt_conn *conn, enum rt_step step, uint64_t round)
{
	return (step == RT_AWAIT_RECV || !conn->in_flight) && (step == RT_AWAIT_SEND || conn->received > round);
}

// The CQ is emptied after every arming, so no completion can be slept on.
static struct rt_failure await(struct rt_worker *worker, enum rt_step step, uint64_t round)
{
	struct rt_failure failure = RT_OK;
	int64_t began;

	if (satisfied(worker->conn, step, round))
		return RT_OK;
	began = begin_call(worker);
	do {
		bool aborted = rt_aborted(worker);

		if (worker->conn->channel && !aborted)
			failure = sleep_and_rearm(worker);
		if (!failure.call)
			failure = poll_cq(worker);
		if (!failure.call && aborted && !satisfied(worker->conn, step, round))
			failure = RT_ABORTED;
	} while (!failure.call && !satisfied(worker->conn, step, round));
	end_call(worker, RT_STAMP_AWAIT, began, 0);
	return failure;
}

static struct rt_failure take_step(struct rt_worker *worker, enum rt_step step, uint64_t round, enum rt_farewell farewell)
{
	struct rt_conn *conn = worker->conn;

	switch (step) {
	case RT_POST_SEND:
		mark(worker, RT_STAMP_DEPARTED, round);
		return post(worker, IBV_WR_SEND, worker->team->plan.leads ? conn->memory : rt_receive_slot(conn, round), farewell);
	case RT_POST_WRITE:
		return post(worker, IBV_WR_RDMA_WRITE, conn->memory, RT_NOT_LAST);
	case RT_POST_READ:
		return post(worker, IBV_WR_RDMA_READ, rt_receive_slot(conn, round), RT_NOT_LAST);
	case RT_POST_RECV:
		return conn->farewell ? RT_OK : post_receive(worker);
	case RT_AWAIT_SEND:
		// The leader's farewell ends the run, and it may leave without acknowledging the echo.
		return conn->farewell ? RT_OK : await(worker, step, round);
	default:
		return await(worker, step, round);
	}
}

static struct rt_failure take_steps(struct rt_worker *worker, const uint8_t *steps, uint64_t round, enum rt_farewell farewell)
{
	struct rt_failure failure = RT_OK;

	for (; *steps && !failure.call; steps++)
		failure = take_step(worker, *steps, round, farewell);
	return failure;
}

static bool has_step(const struct rt_plan *plan, enum rt_step step)
{
	return memchr(plan->steps, step, sizeof(plan->steps));
}

// A send comes back as an echo, a write is read back, and a read finds what the window began with.
static struct rt_failure check(struct rt_worker *worker, uint64_t round, bool last)
{
	static const uint8_t read_back[] = {RT_POST_READ, RT_AWAIT_SEND, 0};
	const struct rt_plan *plan = &worker->team->plan;
	char *slot = rt_receive_slot(worker->conn, round);
	uint32_t size = worker->conn->queues.size;
	bool reads = has_step(plan, RT_POST_READ);

	if (has_step(plan, RT_POST_WRITE)) {
		struct rt_failure failure;

		if (!last && round % READ_BACK_EVERY)
			return RT_OK;
		failure = take_steps(worker, read_back, round, RT_NOT_LAST);
		if (failure.call)
			return failure;
	}
	if (!rt_matches(slot, size, reads ? 0 : round + 1))
		return RT_FAILED("checking the data that came back", EBADMSG);
	if (reads)
		memset(slot, 0, size);
	return RT_OK;
}

static void end_round(struct rt_worker *worker, uint64_t round, int64_t began)
{
	worker->ended = rt_now();
	if (round == 0)
		worker->began = worker->ended;
	else
		rt_count(worker, worker->ended - began);
}

static struct rt_failure lead(struct rt_worker *worker)
{
	static const uint8_t say_farewell[] = {RT_POST_SEND, RT_AWAIT_SEND, 0};
	const struct rt_plan *plan = &worker->team->plan;
	enum rt_farewell farewell = RT_NOT_LAST;

	for (uint64_t round = 0; !farewell; round++) {
		struct rt_failure failure;
		int64_t began;

		rt_fill(worker->conn->memory, worker->conn->queues.size, round + 1);
		farewell = rt_meet(worker, round ? rt_verdict(worker, worker->rounds, worker->ended) : RT_NOT_LAST);
		if (rt_aborted(worker))
			return RT_ABORTED;
		began = rt_now();
		failure = take_steps(worker, plan->steps, round, farewell);
		if (failure.call)
			return failure;
		end_round(worker, round, began);
		failure = check(worker, round, farewell);
		if (failure.call)
			return failure;
	}
	return has_step(plan, RT_POST_SEND) ? RT_OK : take_steps(worker, say_farewell, 0, farewell);
}

static struct rt_failure follow(struct rt_worker *worker)
{
	const struct rt_conn *conn = worker->conn;

	for (uint64_t round = 0; !conn->farewell || round < conn->received; round++) {
		struct rt_failure failure = take_steps(worker, worker->team->plan.steps, round, RT_NOT_LAST);

		if (failure.call)
			return failure;
		end_round(worker, round, worker->ended);
	}
	return RT_OK;
}

struct rt_failure rt_run_rounds(struct rt_worker *worker)
{
	return worker->team->plan.leads ? lead(worker) : follow(worker);
}
