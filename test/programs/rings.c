/* What the recorder must make of queue memory: payloads in it, long transfers, shared CQs, and many idle queues. */
#include "traffic.h"

#include <stddef.h>

enum { STILL_MS = 1500, POST_GAP_MS = 30, INLINE_BYTES = 200, SCATTERED_BYTES = 32, LARGE_CQ = 1024 };

/* Other endpoints than the lender have no buffer. */
enum { SHARED_PART = offsetof(struct endpoint, buffer) };

static int qps = 10000, cqs = 1, rounds = 20000, polls = 0, kib = 256, rest_ms = STILL_MS;
static bool deaf;
static const char *planted = "PLANTED!";

/* A pair is two QPs of this process that are connected to each other. */
struct pair {
	struct endpoint *near, *far;
};

struct shape {
	struct ibv_cq *cq; /* or NULL for one of its own */
	int depth, inline_bytes;
};

static struct endpoint *open_shaped(struct endpoint *first, struct shape shape)
{
	struct endpoint *end = need(malloc(SHARED_PART), "malloc");
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = PORT, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE };

	memcpy(end, first, SHARED_PART);
	end->cq = shape.cq ? shape.cq : need(ibv_create_cq(device(), 2 * shape.depth, NULL, NULL, 0), "ibv_create_cq");
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_RC,
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.cap = { shape.depth, shape.depth, 1, 1, shape.inline_bytes },
	};
	end->qp = need(ibv_create_qp(end->pd, &init), "ibv_create_qp");
	end->local.qpn = end->qp->qp_num;
	check(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS), "moving the QP to INIT");
	return end;
}

/* Every QP uses this endpoint's protection domain and buffer. Its own QP stays unused. */
static struct endpoint *lender(void)
{
	static struct endpoint *end;
	struct settings settings = default_settings;

	settings.quiet = true;
	settings.rnr_timer = 24;
	options.wait = WAIT_BUSY;
	return end = end ? end : open_endpoint(-1, settings);
}

static struct pair connect_pair(struct shape near, struct shape far)
{
	struct pair pair = { open_shaped(lender(), near), open_shaped(lender(), far) };

	pair.near->remote = pair.far->local;
	pair.far->remote = pair.near->local;
	make_ready(pair.near);
	make_ready(pair.far);
	return pair;
}

static struct pair named_pair(struct shape near)
{
	struct pair pair = connect_pair(near, (struct shape){ .depth = near.depth });

	fact("qpn", pair.near->local.qpn);
	fact("far_qpn", pair.far->local.qpn);
	return pair;
}

static void offer(struct endpoint *end)
{
	struct ibv_sge sge = { (uintptr_t)lender()->buffer.in, BUFFER_BYTES, end->mr->lkey };
	struct ibv_recv_wr request = { .wr_id = RECEIVE_ID, .sg_list = &sge, .num_sge = 1 }, *bad;

	check(ibv_post_recv(end->qp, &request, &bad), "ibv_post_recv");
}

static void send_with(struct endpoint *end, uint32_t bytes, unsigned flags)
{
	struct ibv_sge sge = { (uintptr_t)lender()->buffer.out, bytes, end->mr->lkey };
	struct ibv_send_wr *bad, request = { .wr_id = SEND_ID, .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND_WITH_IMM, .send_flags = flags };

	memcpy(&request.imm_data, planted, sizeof(request.imm_data));
	check(ibv_post_send(end->qp, &request, &bad), "ibv_post_send");
}

static void collect(struct endpoint *end, int count)
{
	while (count)
		count -= poll_one(end);
	expect_success(end);
}

static void exchange(struct endpoint *from, struct endpoint *to)
{
	offer(to);
	send_with(from, MESSAGE_BYTES, IBV_SEND_SIGNALED);
	collect(from, 1);
	collect(to, 1);
}

/* Leaves payloads in uncollected entries and in a stuck send ring, and then fails so that the CQ is copied at its end. */
static void payloads(int link)
{
	struct pair pair = named_pair((struct shape){ .depth = QUEUE_DEPTH, .inline_bytes = INLINE_BYTES });
	struct ibv_qp_attr broken = { .qp_state = IBV_QPS_ERR };

	for (size_t i = 0; i < BUFFER_BYTES; i++)
		lender()->buffer.out[i] = planted[i % strlen(planted)];
	for (int i = 0; i < 4; i++) {
		offer(pair.far);
		send_with(pair.near, SCATTERED_BYTES, IBV_SEND_SIGNALED | IBV_SEND_INLINE);
	}
	collect(pair.near, 4);
	if (deaf)
		check(ibv_modify_qp(pair.far->qp, &broken, IBV_QP_STATE), "moving the QP to ERR");
	for (int i = 0; i < 3; i++)
		send_with(pair.near, INLINE_BYTES, IBV_SEND_INLINE | (i == 2 ? IBV_SEND_SIGNALED : 0));
	sleep_ms(STILL_MS);
	check(ibv_modify_qp(pair.near->qp, &broken, IBV_QP_STATE), "moving the QP to ERR");
	check(ibv_destroy_qp(pair.near->qp), "ibv_destroy_qp");
	check(ibv_destroy_qp(pair.far->qp), "ibv_destroy_qp");
}

static void release(struct pair pair, int sent, int signalled)
{
	for (int i = 0; i < sent; i++)
		offer(pair.far);
	collect(pair.far, sent);
	collect(pair.near, signalled);
}

static void post_behind(bool signalled)
{
	struct pair pair = named_pair((struct shape){ .depth = QUEUE_DEPTH });
	int count = STILL_MS / POST_GAP_MS;

	exchange(pair.near, pair.far);
	for (int i = 0; i < count; i++) {
		send_with(pair.near, MESSAGE_BYTES, signalled ? IBV_SEND_SIGNALED : 0);
		sleep_ms(POST_GAP_MS);
	}
	release(pair, count, signalled ? count : 0);
}

static void behind(int link)
{
	post_behind(true);
}

static void unsignalled(int link)
{
	post_behind(false);
}

/* The stuck QP's entries are overwritten many times by its neighbour's. */
static void neighbour(int link)
{
	struct ibv_cq *shared = need(ibv_create_cq(device(), 3, NULL, NULL, 0), "ibv_create_cq");
	struct pair stuck = named_pair((struct shape){ shared, QUEUE_DEPTH });
	struct pair busy = connect_pair((struct shape){ shared, QUEUE_DEPTH }, (struct shape){ .depth = QUEUE_DEPTH });

	fact("busy_qpn", busy.near->local.qpn);
	exchange(stuck.near, stuck.far);
	send_with(stuck.near, MESSAGE_BYTES, IBV_SEND_SIGNALED);
	/* Paced, since under a flood Soft-RoCE's softirq enters a probe that is running, and the kernel skips it. */
	for (int64_t until = now_ms() + STILL_MS; now_ms() < until; sleep_ms(5))
		exchange(busy.near, busy.far);
	release(stuck, 1, 1);
}

static void long_write(int link)
{
	struct pair pair = named_pair((struct shape){ .depth = QUEUE_DEPTH });
	size_t size = (size_t)kib << 10;
	char *memory = need(calloc(size, 1), "calloc");
	struct ibv_mr *mr = need(ibv_reg_mr(pair.near->pd, memory, size, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE), "ibv_reg_mr");
	struct ibv_sge sge = { (uintptr_t)memory, size, mr->lkey };
	struct ibv_send_wr *bad, request = {
		.wr_id = SEND_ID,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { (uintptr_t)memory, mr->rkey },
	};
	int64_t start = now_ms();

	check(ibv_post_send(pair.near->qp, &request, &bad), "ibv_post_send");
	collect(pair.near, 1);
	fact("transfer_ms", now_ms() - start);
}

/* Empty polls stand for the time on the wire. */
static void spin(int link)
{
	struct pair pair = named_pair((struct shape){ .depth = QUEUE_DEPTH });
	int64_t start = now_ns();

	for (int i = 0; i < rounds; i++) {
		exchange(pair.near, pair.far);
		exchange(pair.far, pair.near);
		for (int poll = 0; poll < polls; poll++)
			poll_one(pair.near);
	}
	fact("ns_per_round", (now_ns() - start) / rounds);
}

static void idle(int link)
{
	struct ibv_cq **each = need(calloc(cqs, sizeof(*each)), "calloc");

	for (int i = 0; i < cqs; i++)
		each[i] = need(ibv_create_cq(device(), cqs == 1 ? LARGE_CQ : 1, NULL, NULL, 0), "ibv_create_cq");
	for (int i = 0; i + 1 < qps; i += 2) {
		struct pair pair = connect_pair((struct shape){ each[i % cqs], 1 }, (struct shape){ each[(i + 1) % cqs], 1 });

		offer(pair.near);
		offer(pair.far);
	}
	fact("ready", 1);
	sleep_ms(rest_ms);
}

static const struct mode modes[] = {
	{ "spin", "a busy ping-pong between two QPs of one thread", spin },
	{ "payloads", "--text lies inline in a stuck send ring, and in uncollected entries", payloads },
	{ "behind", "more sends are posted behind one that has no receive", behind },
	{ "unsignalled", "the same, with none signalled", unsignalled },
	{ "neighbour", "a send has no receive, and its small CQ is shared with a busy QP", neighbour },
	{ "long", "one long RDMA write", long_write },
	{ "idle", "many connected QPs, each with a receive posted", idle },
	{ 0 },
};

static const struct flag flags[] = {
	{ "text", "the payload, repeated (PLANTED!)", .text = &planted },
	{ "deaf", "the stuck payloads are dropped, and not refused", .on = &deaf },
	{ "iters", "rounds of spin (20000)", .number = &rounds },
	{ "polls", "empty polls in each of them (0)", .number = &polls },
	{ "kib", "the size of the long write (256)", .number = &kib },
	{ "qps", "idle QPs (10000)", .number = &qps },
	{ "cqs", "the CQs that they share (1)", .number = &cqs },
	{ "rest-ms", "how long they stay (1500)", .number = &rest_ms },
	{ 0 },
};

int main(int argc, char **argv)
{
	return run_mode(parse_command_line(argc, argv, modes, flags));
}
