/* Posting, the seven ways of waiting, and request-reply rounds. */
#pragma once
#include "endpoint.h"
#include "uring.h"

/* A failed completion has no valid opcode, so wr_id tells the queues apart. */
enum { SEND_ID = 1, RECEIVE_ID };

enum { GOOD_ROUNDS = 10, POLL_TIMEOUT_MS = 50 };

static inline void post_receive_of(struct endpoint *end, uint32_t bytes)
{
	struct ibv_sge sge = { (uintptr_t)end->buffer.in, bytes, end->mr->lkey };
	struct ibv_recv_wr request = { .wr_id = RECEIVE_ID, .sg_list = &sge, .num_sge = 1 }, *bad;

	if (end->srq) {
		check(ibv_post_srq_recv(end->srq, &request, &bad), "ibv_post_srq_recv");
		end->count.post_srq_recv++;
	} else {
		check(ibv_post_recv(end->qp, &request, &bad), "ibv_post_recv");
		end->count.post_recv++;
	}
}

static inline void post_with_wr_api(struct endpoint *end, enum ibv_wr_opcode opcode, uint32_t bytes)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(end->qp);

	ibv_wr_start(qp);
	qp->wr_id = SEND_ID;
	qp->wr_flags = IBV_SEND_SIGNALED;
	if (opcode == IBV_WR_SEND)
		ibv_wr_send(qp);
	else
		ibv_wr_rdma_write(qp, end->remote.rkey, end->remote.buffer);
	ibv_wr_set_sge(qp, end->mr->lkey, (uintptr_t)end->buffer.out, bytes);
	check(ibv_wr_complete(qp), "ibv_wr_complete");
	end->count.wr_complete++;
}

/* opcode is IBV_WR_SEND, IBV_WR_RDMA_WRITE or, without wr_api, IBV_WR_RDMA_READ. */
static inline void post(struct endpoint *end, enum ibv_wr_opcode opcode, uint32_t bytes)
{
	struct ibv_sge sge = { (uintptr_t)end->buffer.out, bytes, end->mr->lkey };
	struct ibv_send_wr *bad, request = {
		.wr_id = SEND_ID,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { end->remote.buffer, end->remote.rkey },
	};

	if (end->settings.wr_api) {
		post_with_wr_api(end, opcode, bytes);
		return;
	}
	check(ibv_post_send(end->qp, &request, &bad), "ibv_post_send");
	end->count.post_send++;
}

static inline void post_receive(struct endpoint *end)
{
	post_receive_of(end, MESSAGE_BYTES);
}

static inline void post_send(struct endpoint *end)
{
	post(end, IBV_WR_SEND, MESSAGE_BYTES);
}

/* Takes one completion, if there is one. */
static inline bool poll_one(struct endpoint *end)
{
	struct ibv_wc completion;
	int found = ibv_poll_cq(end->cq, 1, &completion);

	expect(found >= 0, "ibv_poll_cq failed");
	if (!found)
		return false;
	if (completion.wr_id == SEND_ID)
		end->count.sends_done++;
	else
		end->count.receives_done++;
	if (completion.status == IBV_WC_WR_FLUSH_ERR)
		end->count.flushed++;
	if (end->status == IBV_WC_SUCCESS)
		end->status = completion.status;
	return true;
}

static inline int drain(struct endpoint *end)
{
	int found = 0;

	while (poll_one(end))
		found++;
	return found;
}

/* False after a timeout or a signal. */
static inline bool channel_ready(struct endpoint *end)
{
	struct pollfd channel = { options.wait == WAIT_NESTED ? end->epoll : end->channel->fd, POLLIN };
	struct epoll_event event;
	int ready;

	if (options.wait == WAIT_EPOLL)
		ready = epoll_wait(end->epoll, &event, 1, -1);
	else if (options.wait == WAIT_URING)
		ready = poll_by_uring(end->channel->fd);
	else
		ready = poll(&channel, 1, options.wait == WAIT_POLL_TIMEOUT ? POLL_TIMEOUT_MS : -1);
	expect(ready >= 0 || errno == EINTR, "waiting on the channel: %s", strerror(errno));
	return ready > 0;
}

/* Takes one event, without arming or polling. False when an expected hang is over. */
static inline bool sleep_for_event(struct endpoint *end)
{
	struct ibv_cq *cq;
	void *context;

	while (!hang_over) {
		if (options.wait != WAIT_READ && !channel_ready(end))
			continue;
		if (ibv_get_cq_event(end->channel, &cq, &context)) {
			expect(errno == EINTR, "ibv_get_cq_event: %s", strerror(errno));
			continue;
		}
		end->count.events++;
		if (!end->withhold_acks)
			ibv_ack_cq_events(cq, 1);
		return true;
	}
	return false;
}

/* Event, arm, drain, until *done reaches target. False when an expected hang is over. */
static inline bool await_count(struct endpoint *end, const long *done, long target)
{
	while (*done < target) {
		if (options.wait != WAIT_BUSY && sleep_for_event(end))
			arm(end, false);
		if (hang_over)
			return false;
		drain(end);
	}
	return true;
}

static inline bool try_await_sends(struct endpoint *end)
{
	return await_count(end, &end->count.sends_done,
			   end->count.post_send + end->count.wr_complete);
}

static inline bool try_await_receive(struct endpoint *end)
{
	return await_count(end, &end->count.receives_done, ++end->receives_awaited);
}

static inline void expect_success(const struct endpoint *end)
{
	expect(end->status == IBV_WC_SUCCESS, "a request failed: %s",
	       ibv_wc_status_str(end->status));
}

static inline void await_sends(struct endpoint *end)
{
	try_await_sends(end);
	expect_success(end);
}

static inline void await_receive(struct endpoint *end)
{
	try_await_receive(end);
	expect_success(end);
}

/* Runs a wait that must still be blocked after --hang seconds. */
static inline void expect_hang(struct endpoint *end, bool (*wait)(struct endpoint *))
{
	hang_expected = true;
	set_alarm(options.hang);
	expect(!wait(end), "the wait ended (%s), but should hang", ibv_wc_status_str(end->status));
	set_alarm(0);
	fact("hung", 1);
}

/* The client's half of a round. */
static inline void ask(struct endpoint *end)
{
	post_receive(end);
	post_send(end);
	await_sends(end);
	await_receive(end);
}

/* The server's half. The next receive is posted before the reply that invites its message. */
static inline void answer(struct endpoint *end, bool more_to_come)
{
	await_receive(end);
	if (more_to_come)
		post_receive(end);
	post_send(end);
	await_sends(end);
}

/* With answer_rounds at the other end. Neither leaves a receive posted. */
static inline void ask_rounds(struct endpoint *end, int rounds)
{
	meet(end->link);
	for (int i = 0; i < rounds; i++)
		ask(end);
}

static inline void answer_rounds(struct endpoint *end, int rounds)
{
	if (rounds > 0)
		post_receive(end);
	meet(end->link);
	for (int i = 0; i < rounds; i++)
		answer(end, i + 1 < rounds);
}

static inline void healthy_client(int link)
{
	struct endpoint *end = connect_endpoint(link, default_settings);

	ask_rounds(end, GOOD_ROUNDS);
	close_endpoint(end);
}

static inline void healthy_server(int link)
{
	struct endpoint *end = connect_endpoint(link, default_settings);

	answer_rounds(end, GOOD_ROUNDS);
	close_endpoint(end);
}
