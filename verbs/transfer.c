//go:build linux && cgo

// Posting, polling and the contents of messages.

#include <arpa/inet.h>
#include <endian.h>
#include <errno.h>
#include <string.h>

#include "conn.h"

enum { POLL_BATCH = 16 };

// There is one slot more than the queue is deep, so that a message can be echoed from where it
// landed while the queue is full again.
char *rt_receive_slot(const struct rt_conn *conn, uint64_t message)
{
	return conn->memory + (1 + message % (conn->queues.recv_depth + 1)) * conn->queues.size;
}

int rt_post_receive(struct rt_conn *conn)
{
	struct ibv_sge slot = {
		.addr = (uintptr_t)rt_receive_slot(conn, conn->receives_posted++),
		.length = conn->queues.size,
		.lkey = conn->mr->lkey,
	};
	struct ibv_recv_wr request = {.sg_list = &slot, .num_sge = 1}, *refused;

	return ibv_post_recv(conn->id->qp, &request, &refused);
}

int rt_post(struct rt_conn *conn, enum ibv_wr_opcode opcode, char *data, enum rt_farewell farewell)
{
	struct ibv_sge message = {.addr = (uintptr_t)data, .length = conn->queues.size, .lkey = conn->mr->lkey};
	struct ibv_send_wr *refused, request = {
		.opcode = farewell ? IBV_WR_SEND_WITH_IMM : opcode,
		.imm_data = htonl(farewell),
		.sg_list = &message,
		.num_sge = data ? 1 : 0,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = {.remote_addr = conn->remote.address, .rkey = conn->remote.key},
	};

	if (conn->can_inline && opcode != IBV_WR_RDMA_READ)
		request.send_flags |= IBV_SEND_INLINE;
	return ibv_post_send(conn->id->qp, &request, &refused);
}

static struct rt_failure account(struct rt_conn *conn, const struct ibv_wc *completion)
{
	// The peer may leave as soon as it has said farewell, and what fails then does not matter.
	if (completion->status != IBV_WC_SUCCESS)
		return conn->farewell ? RT_OK : (struct rt_failure){.call = "work request", .status = completion->status};
	if (!(completion->opcode & IBV_WC_RECV)) {
		__atomic_fetch_sub(&conn->in_flight, 1, __ATOMIC_RELEASE);
		return RT_OK;
	}
	if (completion->byte_len != conn->queues.size)
		return RT_FAILED("checking the length of a message", EBADMSG);
	conn->received++;
	if (completion->wc_flags & IBV_WC_WITH_IMM)
		conn->farewell = ntohl(completion->imm_data) == RT_FINISHED ? RT_FINISHED : RT_INTERRUPTED;
	return RT_OK;
}

struct rt_failure rt_reap(struct rt_conn *conn, uint32_t *count)
{
	struct ibv_wc completions[POLL_BATCH];
	int polled;

	do {
		polled = ibv_poll_cq(conn->cq, POLL_BATCH, completions);
		if (polled < 0)
			return RT_FAILED("ibv_poll_cq", EIO);
		*count += polled;
		for (int i = 0; i < polled; i++) {
			struct rt_failure failure = account(conn, &completions[i]);

			if (failure.call)
				return failure;
		}
	} while (polled == POLL_BATCH);
	return RT_OK;
}

struct rt_failure rt_probe(struct rt_conn *conn)
{
	int error = rt_post(conn, IBV_WR_RDMA_WRITE, NULL, RT_NOT_LAST);

	conn->in_flight++;
	return error ? RT_FAILED("ibv_post_send", error) : RT_OK;
}

// Every word differs from its neighbours, and from the same word of the message before.
static uint64_t pattern(uint64_t seed, uint32_t offset)
{
	return htole64((seed + 1 + offset / sizeof(uint64_t)) * 0x9e3779b97f4a7c15);
}

void rt_fill(char *data, uint32_t size, uint64_t seed)
{
	uint32_t offset = 0;
	uint64_t word;

	for (; size - offset >= sizeof(word); offset += sizeof(word)) {
		word = pattern(seed, offset);
		memcpy(data + offset, &word, sizeof(word));
	}
	word = pattern(seed, offset);
	memcpy(data + offset, &word, size - offset);
}

bool rt_matches(const char *data, uint32_t size, uint64_t seed)
{
	uint32_t offset = 0;
	uint64_t word;

	for (; size - offset >= sizeof(word); offset += sizeof(word)) {
		word = pattern(seed, offset);
		if (memcmp(data + offset, &word, sizeof(word)))
			return false;
	}
	word = pattern(seed, offset);
	return !memcmp(data + offset, &word, size - offset);
}
