// One rdma_cm identifier, with the queues and memory of its connection.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "library.h"

// The most private data that any connection message carries.
#define RT_MAX_PRIVATE_DATA 256

// The immediate data of a leader's last message.
enum rt_farewell { RT_NOT_LAST, RT_FINISHED, RT_INTERRUPTED };

// What went wrong. All is well if call is NULL.
struct rt_failure {
	const char *call;
	int error;
	// The status of a failed completion, or 0.
	int status;
};

struct rt_queues {
	uint32_t size, send_depth, recv_depth, posted;
	bool poll;
};

// The memory that the peer may read and write.
struct rt_window {
	uint64_t address;
	uint32_t key;
};

struct rt_conn {
	struct rdma_event_channel *events;
	struct rdma_cm_id *id;
	struct ibv_pd *pd;
	// NULL if the CQ is busy-polled.
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	struct rt_queues queues;
	struct rt_window remote;
	// The outgoing message, which is also the window, and then recv_depth + 1 receive slots.
	char *memory;
	bool can_inline;

	uint64_t receives_posted, received;
	// Sends posted and not yet completed, and threads that post them. Both are atomic in a flood.
	uint32_t in_flight, posters;
	enum rt_farewell farewell;
};

struct rt_cm_event {
	int type, status;
	// The new identifier of a connection request.
	struct rdma_cm_id *id;
	uint8_t length;
	uint8_t data[RT_MAX_PRIVATE_DATA];
};

// rt_conn_open adopts the identifier of a request, or else creates one.
struct rt_failure rt_conn_open(struct rt_conn *conn, struct rdma_cm_id *request);
struct rt_failure rt_conn_bind(struct rt_conn *conn, struct sockaddr_storage *address);
struct rt_failure rt_conn_listen(struct rt_conn *conn, int backlog);
struct rt_failure rt_conn_resolve_address(struct rt_conn *conn, struct sockaddr_storage *from,
					  struct sockaddr_storage *to, int timeout_ms);
struct rt_failure rt_conn_resolve_route(struct rt_conn *conn, int timeout_ms);
struct rt_failure rt_conn_next_event(struct rt_conn *conn, struct rt_cm_event *event);
struct rt_failure rt_conn_query(struct rt_conn *conn, struct ibv_device_attr *attributes);
int rt_conn_device_index(struct rt_conn *conn);
struct rt_failure rt_conn_prepare(struct rt_conn *conn, struct rt_queues queues);
struct rt_failure rt_conn_connect(struct rt_conn *conn, const void *data, uint8_t length);
struct rt_failure rt_conn_accept(struct rt_conn *conn, const void *data, uint8_t length);
struct rt_failure rt_conn_reject(struct rt_conn *conn, const void *data, uint8_t length);
struct rt_failure rt_conn_set_rnr_timer(struct rt_conn *conn, uint8_t code);
// rt_conn_break flushes the queues, which wakes a thread that waits for them.
void rt_conn_break(struct rt_conn *conn);
void rt_conn_close(struct rt_conn *conn);

// The data path is in transfer.c. The posts return an errno value.
char *rt_receive_slot(const struct rt_conn *conn, uint64_t message);
int rt_post_receive(struct rt_conn *conn);
int rt_post(struct rt_conn *conn, enum ibv_wr_opcode opcode, char *data, enum rt_farewell farewell);
// rt_reap takes every completion off the CQ, and adds their number to *count.
struct rt_failure rt_reap(struct rt_conn *conn, uint32_t *count);
// rt_probe posts an empty write, which only a live peer acknowledges.
struct rt_failure rt_probe(struct rt_conn *conn);
void rt_fill(char *data, uint32_t size, uint64_t seed);
bool rt_matches(const char *data, uint32_t size, uint64_t seed);

#define RT_OK ((struct rt_failure){0})
#define RT_FAILED(name, code) ((struct rt_failure){.call = (name), .error = (code)})
