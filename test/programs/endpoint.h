/* One reliable-connected QP with its CQ, channel and buffer: creation, connection, teardown. */
#pragma once
#include "pair.h"

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <rdma/rdma_cma.h>
#include <sys/epoll.h>

enum { PORT = 1, QUEUE_DEPTH = 64, MESSAGE_BYTES = 64, BUFFER_BYTES = 4096, FIRST_PSN = 1000, QKEY = 0x1234 };

struct address {
	union ibv_gid gid;
	uint64_t buffer;
	uint32_t qpn, rkey;
	uint16_t lid;
};

struct settings {
	int ack_timeout, retry_count, rnr_retry, rnr_timer, send_psn, cq_size;
	int path_mtu, read_depth, responder_depth, gid_offset;
	struct ibv_comp_channel *channel; /* one to share, in place of a new one */
	bool srq, wr_api, datagram;
	bool unarmed; /* leave the first arming to the caller */
	bool signals_by_choice; /* only the requests that ask get a completion */
	bool quiet; /* print no facts */
};

/* The ACK timeout is 4.3 s, so that a slow emulator causes no resend. */
static const struct settings default_settings = {
	.ack_timeout = 20,
	.retry_count = 6,
	.rnr_retry = 7,
	.send_psn = FIRST_PSN,
	.path_mtu = IBV_MTU_1024,
	.read_depth = 1,
	.responder_depth = 1,
	.cq_size = 2 * QUEUE_DEPTH,
};

struct counts {
	long post_send, post_recv, post_srq_recv, wr_complete, req_notify, events;
	long sends_done, receives_done, flushed;
};

struct endpoint {
	struct settings settings;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct rdma_cm_id *cm_id;
	int link, epoll;
	struct address local, remote;
	struct counts count;
	long receives_awaited;
	enum ibv_wc_status status; /* of the first completion that failed */
	bool withhold_acks;
	struct {
		char out[BUFFER_BYTES], in[BUFFER_BYTES];
	} buffer;
};

/* A process opens its device once. */
static inline struct ibv_context *device(void)
{
	static struct ibv_context *context;

	if (context)
		return context;
	struct ibv_device **list = need(ibv_get_device_list(NULL), "listing RDMA devices");
	for (struct ibv_device **each = list; *each && !context; each++)
		if (!options.device || !strcmp(ibv_get_device_name(*each), options.device))
			context = need(ibv_open_device(*each), "ibv_open_device");
	ibv_free_device_list(list);
	expect(context, "no such RDMA device: see `rdma link`");
	text_fact("device", ibv_get_device_name(context->device));
	return context;
}

static inline struct ibv_port_attr port_of(struct ibv_context *context)
{
	struct ibv_port_attr port;

	check(ibv_query_port(context, PORT, &port), "ibv_query_port");
	return port;
}

static inline bool routes_by_lid(struct ibv_context *context)
{
	return port_of(context).link_layer != IBV_LINK_LAYER_ETHERNET;
}

static inline struct ibv_gid_entry ipv4_gid(struct ibv_context *context)
{
	static const uint8_t ipv4_prefix[12] = { [10] = 0xff, 0xff };
	int size = port_of(context).gid_tbl_len;
	struct ibv_gid_entry entry;

	for (int i = 0; i < size; i++) {
		if (ibv_query_gid_ex(context, PORT, i, &entry, 0))
			continue;
		if (entry.gid_type == IBV_GID_TYPE_ROCE_V2 &&
		    !memcmp(entry.gid.raw, ipv4_prefix, sizeof(ipv4_prefix)))
			return entry;
	}
	die("%s has no IPv4 GID: use a RoCE device whose link has an address",
	    ibv_get_device_name(context->device));
}

static inline void arm(struct endpoint *end, bool solicited_only)
{
	check(ibv_req_notify_cq(end->cq, solicited_only), "ibv_req_notify_cq");
	end->count.req_notify++;
}

static inline void create_cq(struct endpoint *end, struct ibv_context *context)
{
	struct epoll_event readable = { .events = EPOLLIN };

	if (options.wait != WAIT_BUSY)
		end->channel = need(end->settings.channel ?: ibv_create_comp_channel(context), "ibv_create_comp_channel");
	end->cq = need(ibv_create_cq(context, end->settings.cq_size, NULL, end->channel, 0),
		       "ibv_create_cq");
	if (options.wait == WAIT_BUSY)
		return;
	if (options.wait != WAIT_READ)
		check(fcntl(end->channel->fd, F_SETFL, O_NONBLOCK), "fcntl");
	if (options.wait == WAIT_EPOLL || options.wait == WAIT_NESTED) {
		end->epoll = epoll_create1(0);
		check(epoll_ctl(end->epoll, EPOLL_CTL_ADD, end->channel->fd, &readable), "epoll");
	}
	if (!end->settings.unarmed)
		arm(end, false);
}

static inline void create_qp(struct endpoint *end)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = end->settings.datagram ? IBV_QPT_UD : IBV_QPT_RC,
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.srq = end->srq,
		.cap = { QUEUE_DEPTH, QUEUE_DEPTH, .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_all = !end->settings.signals_by_choice,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = end->pd,
	};

	if (end->settings.wr_api) {
		attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		attr.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE;
	}
	if (end->cm_id) {
		check(rdma_create_qp_ex(end->cm_id, &attr), "rdma_create_qp_ex");
		end->qp = end->cm_id->qp;
	} else {
		end->qp = need(ibv_create_qp_ex(end->pd->context, &attr), "ibv_create_qp_ex");
	}
}

/* cm_id is NULL for a QP that the caller connects. */
static inline struct endpoint *create_endpoint(int link, struct settings settings,
					       struct rdma_cm_id *cm_id)
{
	struct ibv_context *context = cm_id ? cm_id->verbs : device();
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = QUEUE_DEPTH, .max_sge = 1 } };
	struct endpoint *end = need(malloc(sizeof(*end)), "malloc");
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

	*end = (struct endpoint){ .settings = settings, .link = link, .cm_id = cm_id, .epoll = -1 };
	end->pd = need(ibv_alloc_pd(context), "ibv_alloc_pd");
	end->mr = need(ibv_reg_mr(end->pd, &end->buffer, sizeof(end->buffer), access), "ibv_reg_mr");
	if (settings.srq)
		end->srq = need(ibv_create_srq(end->pd, &srq), "ibv_create_srq");
	create_cq(end, context);
	create_qp(end);
	end->local.qpn = end->qp->qp_num;
	end->local.rkey = end->mr->rkey;
	end->local.buffer = (uintptr_t)end->buffer.in;
	if (!settings.quiet)
		fact("qpn", end->qp->qp_num);
	return end;
}

/* Returns an endpoint in INIT. */
static inline struct endpoint *open_endpoint(int link, struct settings settings)
{
	struct endpoint *end = create_endpoint(link, settings, NULL);
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = PORT,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
		.qkey = QKEY,
	};
	int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (settings.datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);

	check(ibv_modify_qp(end->qp, &attr, mask), "moving the QP to INIT");
	if (routes_by_lid(device()))
		end->local.lid = port_of(device()).lid;
	else
		end->local.gid = ipv4_gid(device()).gid;
	return end;
}

static inline void exchange_addresses(struct endpoint *end)
{
	link_write(end->link, &end->local, sizeof(end->local));
	link_read(end->link, &end->remote, sizeof(end->remote));
}

/* Aims at a neighbour on the same subnet that a test guest does not have. */
static inline void aim_at_absent_host(struct endpoint *end)
{
	if (end->remote.lid)
		end->remote.lid += 200;
	else
		end->remote.gid.raw[15] += 200;
}

static inline struct ibv_ah_attr path_to_peer(struct endpoint *end)
{
	struct ibv_ah_attr path = { .dlid = end->remote.lid, .port_num = PORT };

	if (!routes_by_lid(device())) {
		path.is_global = true;
		path.grh.dgid = end->remote.gid;
		path.grh.sgid_index = ipv4_gid(device()).gid_index + end->settings.gid_offset;
		path.grh.hop_limit = 1;
		path.grh.traffic_class = options.traffic_class;
	}
	return path;
}

/* Returns 0 or an errno. */
static inline int move_to_rtr(struct endpoint *end)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = end->settings.path_mtu,
		.dest_qp_num = end->remote.qpn,
		.rq_psn = FIRST_PSN,
		.max_dest_rd_atomic = end->settings.responder_depth,
		.min_rnr_timer = end->settings.rnr_timer,
		.ah_attr = path_to_peer(end),
	};

	return ibv_modify_qp(end->qp, &attr,
			     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
}

static inline void make_ready(struct endpoint *end)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTS,
		.timeout = end->settings.ack_timeout,
		.retry_cnt = end->settings.retry_count,
		.rnr_retry = end->settings.rnr_retry,
		.sq_psn = end->settings.send_psn,
		.max_rd_atomic = end->settings.read_depth,
	};
	int mask = IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		   IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;

	check(move_to_rtr(end), "moving the QP to RTR");
	check(ibv_modify_qp(end->qp, &attr, mask), "moving the QP to RTS");
}

/* Returns once both ends are in RTS. */
static inline struct endpoint *connect_endpoint(int link, struct settings settings)
{
	struct endpoint *end = open_endpoint(link, settings);

	exchange_addresses(end);
	make_ready(end);
	meet(link);
	return end;
}

static inline void destroy_endpoint(struct endpoint *end)
{
	if (end->cm_id)
		rdma_destroy_qp(end->cm_id);
	else
		check(ibv_destroy_qp(end->qp), "ibv_destroy_qp");
	if (end->srq)
		check(ibv_destroy_srq(end->srq), "ibv_destroy_srq");
	check(ibv_destroy_cq(end->cq), "ibv_destroy_cq");
	if (end->epoll >= 0)
		close(end->epoll);
	if (end->channel)
		check(ibv_destroy_comp_channel(end->channel), "ibv_destroy_comp_channel");
	check(ibv_dereg_mr(end->mr), "ibv_dereg_mr");
	check(ibv_dealloc_pd(end->pd), "ibv_dealloc_pd");
	if (end->cm_id)
		check(rdma_destroy_id(end->cm_id), "rdma_destroy_id");
	free(end);
}

static inline void print_counts(const struct counts *count)
{
	fact("post_send", count->post_send);
	fact("post_recv", count->post_recv);
	fact("post_srq_recv", count->post_srq_recv);
	fact("wr_complete", count->wr_complete);
	fact("req_notify", count->req_notify);
	fact("events", count->events);
	fact("completions", count->sends_done + count->receives_done);
}

/* Both ends call it, so that neither QP goes while the other still needs an ACK. */
static inline void close_endpoint(struct endpoint *end)
{
	meet(end->link);
	if (!end->settings.quiet)
		print_counts(&end->count);
	if (end->cm_id)
		check(rdma_disconnect(end->cm_id), "rdma_disconnect");
	destroy_endpoint(end);
}
