//go:build linux && cgo

#include "conn.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

// An rnr_retry of 7 means no limit. A retry_cnt of 7 would mean that too on Soft-RoCE.
enum { RNR_RETRIES = 7, TRANSPORT_RETRIES = 6 };

// Calls a librdmacm function, all of which report failure through errno.
#define CM_CALL(name, ...) (rt.name(__VA_ARGS__) ? RT_FAILED(#name, errno) : RT_OK)

struct rt_failure rt_conn_open(struct rt_conn *conn, struct rdma_cm_id *request)
{
	conn->id = request;
	conn->events = rt.rdma_create_event_channel();
	if (!conn->events)
		return RT_FAILED("rdma_create_event_channel", errno);
	if (request)
		return CM_CALL(rdma_migrate_id, request, conn->events);
	return CM_CALL(rdma_create_id, conn->events, &conn->id, NULL, RDMA_PS_TCP);
}

struct rt_failure rt_conn_bind(struct rt_conn *conn, struct sockaddr_storage *address)
{
	return CM_CALL(rdma_bind_addr, conn->id, (struct sockaddr *)address);
}

struct rt_failure rt_conn_listen(struct rt_conn *conn, int backlog)
{
	return CM_CALL(rdma_listen, conn->id, backlog);
}

struct rt_failure rt_conn_resolve_address(struct rt_conn *conn, struct sockaddr_storage *from,
					  struct sockaddr_storage *to, int timeout_ms)
{
	return CM_CALL(rdma_resolve_addr, conn->id, (struct sockaddr *)from, (struct sockaddr *)to, timeout_ms);
}

struct rt_failure rt_conn_resolve_route(struct rt_conn *conn, int timeout_ms)
{
	return CM_CALL(rdma_resolve_route, conn->id, timeout_ms);
}

struct rt_failure rt_conn_next_event(struct rt_conn *conn, struct rt_cm_event *copy)
{
	struct rdma_cm_event *event;

	if (rt.rdma_get_cm_event(conn->events, &event))
		return RT_FAILED("rdma_get_cm_event", errno);
	*copy = (struct rt_cm_event){.type = event->event, .status = event->status, .id = event->id};
	if (event->param.conn.private_data) {
		copy->length = event->param.conn.private_data_len;
		memcpy(copy->data, event->param.conn.private_data, copy->length);
	}
	return CM_CALL(rdma_ack_cm_event, event);
}

struct rt_failure rt_conn_query(struct rt_conn *conn, struct ibv_device_attr *attributes)
{
	int error = rt.ibv_query_device(conn->id->verbs, attributes);

	return error ? RT_FAILED("ibv_query_device", error) : RT_OK;
}

int rt_conn_device_index(struct rt_conn *conn)
{
	return rt.ibv_get_device_index ? rt.ibv_get_device_index(conn->id->verbs->device) : -1;
}

static size_t memory_size(const struct rt_conn *conn)
{
	return (size_t)conn->queues.size * (conn->queues.recv_depth + 2);
}

static struct rt_failure register_memory(struct rt_conn *conn)
{
	const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
	void *memory = mmap(NULL, memory_size(conn), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		return RT_FAILED("mmap", errno);
	conn->memory = memory;
	rt_fill(conn->memory, conn->queues.size, 0);
	conn->mr = rt.ibv_reg_mr(conn->pd, memory, memory_size(conn), access);
	return conn->mr ? RT_OK : RT_FAILED("ibv_reg_mr", errno);
}

static struct rt_failure create_cq(struct rt_conn *conn)
{
	struct ibv_context *context = conn->id->verbs;
	int error;

	if (!conn->queues.poll) {
		conn->channel = rt.ibv_create_comp_channel(context);
		if (!conn->channel)
			return RT_FAILED("ibv_create_comp_channel", errno);
	}
	conn->cq = rt.ibv_create_cq(context, conn->queues.send_depth + conn->queues.recv_depth, NULL, conn->channel, 0);
	if (!conn->cq)
		return RT_FAILED("ibv_create_cq", errno);
	error = conn->channel ? ibv_req_notify_cq(conn->cq, 0) : 0;
	return error ? RT_FAILED("ibv_req_notify_cq", error) : RT_OK;
}

static struct rt_failure create_qp(struct rt_conn *conn)
{
	struct ibv_qp_init_attr attributes = {
		.qp_type = IBV_QPT_RC,
		.send_cq = conn->cq,
		.recv_cq = conn->cq,
		.cap = {.max_send_wr = conn->queues.send_depth, .max_send_sge = 1,
			.max_recv_wr = conn->queues.recv_depth, .max_recv_sge = 1},
	};
	struct rt_failure failure = CM_CALL(rdma_create_qp, conn->id, conn->pd, &attributes);

	conn->can_inline = attributes.cap.max_inline_data >= conn->queues.size;
	return failure;
}

struct rt_failure rt_conn_prepare(struct rt_conn *conn, struct rt_queues queues)
{
	struct rt_failure failure = RT_OK;

	conn->queues = queues;
	conn->pd = rt.ibv_alloc_pd(conn->id->verbs);
	if (!conn->pd)
		return RT_FAILED("ibv_alloc_pd", errno);
	if (queues.size)
		failure = register_memory(conn);
	if (!failure.call)
		failure = create_cq(conn);
	if (!failure.call)
		failure = create_qp(conn);
	while (!failure.call && conn->receives_posted < queues.posted) {
		int error = rt_post_receive(conn);

		if (error)
			failure = RT_FAILED("ibv_post_recv", error);
	}
	return failure;
}

static struct rdma_conn_param parameters(const void *data, uint8_t length)
{
	return (struct rdma_conn_param){
		.private_data = data,
		.private_data_len = length,
		.responder_resources = 1,
		.initiator_depth = 1,
		.retry_count = TRANSPORT_RETRIES,
		.rnr_retry_count = RNR_RETRIES,
	};
}

struct rt_failure rt_conn_connect(struct rt_conn *conn, const void *data, uint8_t length)
{
	struct rdma_conn_param chosen = parameters(data, length);

	return CM_CALL(rdma_connect, conn->id, &chosen);
}

struct rt_failure rt_conn_accept(struct rt_conn *conn, const void *data, uint8_t length)
{
	struct rdma_conn_param chosen = parameters(data, length);

	return CM_CALL(rdma_accept, conn->id, &chosen);
}

struct rt_failure rt_conn_reject(struct rt_conn *conn, const void *data, uint8_t length)
{
	return CM_CALL(rdma_reject, conn->id, data, length);
}

struct rt_failure rt_conn_set_rnr_timer(struct rt_conn *conn, uint8_t code)
{
	struct ibv_qp_attr attributes = {.min_rnr_timer = code};
	int error = rt.ibv_modify_qp(conn->id->qp, &attributes, IBV_QP_MIN_RNR_TIMER);

	return error ? RT_FAILED("ibv_modify_qp", error) : RT_OK;
}

void rt_conn_break(struct rt_conn *conn)
{
	struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};

	// This fails only if the device is gone, and then its waits fail by themselves.
	rt.ibv_modify_qp(conn->id->qp, &attributes, IBV_QP_STATE);
}

// Destroying the identifier disconnects. rdma_disconnect would also flush the unused receives,
// and put failed completions in the trace of a healthy run.
void rt_conn_close(struct rt_conn *conn)
{
	if (conn->id && conn->id->qp)
		rt.rdma_destroy_qp(conn->id);
	if (conn->cq)
		rt.ibv_destroy_cq(conn->cq);
	if (conn->channel)
		rt.ibv_destroy_comp_channel(conn->channel);
	if (conn->mr)
		rt.ibv_dereg_mr(conn->mr);
	if (conn->memory)
		munmap(conn->memory, memory_size(conn));
	if (conn->pd)
		rt.ibv_dealloc_pd(conn->pd);
	if (conn->id)
		rt.rdma_destroy_id(conn->id);
	if (conn->events)
		rt.rdma_destroy_event_channel(conn->events);
}
