/* Work requests that fail. The server waits on the link, so the only long wait is the client's. */
#include "traffic.h"

enum { ACK_TIMEOUT_134_MS = 15, FLUSHED_RECEIVES = 8 };

static int linger_ms;

/* Five tries of 134 ms: retries run out after 671 ms. */
static struct settings impatient(void)
{
	struct settings settings = default_settings;

	settings.ack_timeout = ACK_TIMEOUT_134_MS;
	settings.retry_count = 4;
	return settings;
}

static void print_status(const struct endpoint *end)
{
	fact("status", end->status);
	text_fact("status_text", ibv_wc_status_str(end->status));
}

/* Posts one request with a receive behind it, which the failure flushes. */
static enum ibv_wc_status attempt(struct endpoint *end, enum ibv_wr_opcode opcode, uint32_t bytes)
{
	int64_t start = now_ms();

	fact("good_sends", end->count.sends_done);
	post_receive(end);
	post(end, opcode, bytes);
	try_await_sends(end);
	fact("wait_ms", now_ms() - start);
	print_status(end);
	sleep_ms(linger_ms);
	return end->status;
}

static void expect_retry_exceeded(struct endpoint *end)
{
	expect(attempt(end, IBV_WR_SEND, MESSAGE_BYTES) == IBV_WC_RETRY_EXC_ERR,
	       "retries should have run out");
}

static void server_without_receive(int link)
{
	close_endpoint(connect_endpoint(link, default_settings));
}

static struct endpoint *connect_with_receive(int link)
{
	struct endpoint *end = open_endpoint(link, default_settings);

	post_receive(end);
	exchange_addresses(end);
	make_ready(end);
	meet(link);
	return end;
}

static void ready_server(int link)
{
	close_endpoint(connect_with_receive(link));
}

static void rnr_exceeded(int link)
{
	struct settings settings = default_settings;

	settings.rnr_retry = 0;
	struct endpoint *end = connect_endpoint(link, settings);
	expect(attempt(end, IBV_WR_SEND, MESSAGE_BYTES) == IBV_WC_RNR_RETRY_EXC_ERR,
	       "RNR retries should have run out");
	close_endpoint(end);
}

static void leaving_server(int link)
{
	healthy_server(link);
	tell(link, 0);
	outlive_peer(link);
}

static void dying_server(int link)
{
	struct endpoint *end = connect_endpoint(link, default_settings);

	answer_rounds(end, GOOD_ROUNDS);
	meet(link);
	raise(SIGKILL);
}

static struct endpoint *finish_good_rounds(int link, struct settings settings)
{
	struct endpoint *end = connect_endpoint(link, settings);

	ask_rounds(end, GOOD_ROUNDS);
	meet(link);
	return end;
}

static void peer_gone(int link)
{
	struct endpoint *end = finish_good_rounds(link, impatient());

	hear(link);
	expect_retry_exceeded(end);
	destroy_endpoint(end);
}

/* A QP outlives its process while another, such as the recorder, reads that one's memory map. */
static void await_peer_qp_gone(const struct endpoint *end)
{
	char exists[128];

	snprintf(exists, sizeof(exists), "rdma resource show qp link %s/1 lqpn %u | grep -q lqpn",
		 ibv_get_device_name(end->qp->context->device), end->remote.qpn);
	while (system(exists) == 0)
		sleep_ms(10);
}

static void peer_killed(int link)
{
	struct endpoint *end = finish_good_rounds(link, impatient());

	expect_peer_killed();
	await_peer_qp_gone(end);
	expect_retry_exceeded(end);
	destroy_endpoint(end);
}

/* Soft-RoCE takes a retry count of 7 as no limit. */
static void endless_retry(int link)
{
	struct settings settings = impatient();

	settings.retry_count = 7;
	struct endpoint *end = finish_good_rounds(link, settings);
	hear(link);
	post_send(end);
	expect_hang(end, try_await_sends);
	expect(drain(end) == 0, "the send completed");
}

static void unready_server(int link)
{
	struct endpoint *end = open_endpoint(link, default_settings);

	post_receive(end);
	exchange_addresses(end);
	meet(link);
	close_endpoint(end);
}

/* spoil, if given, changes the QP's view of its peer before RTR. */
static void fail_first_send(int link, void (*spoil)(struct endpoint *))
{
	struct endpoint *end = open_endpoint(link, impatient());

	exchange_addresses(end);
	if (spoil)
		spoil(end);
	fact("dest_qpn", end->remote.qpn);
	make_ready(end);
	meet(link);
	expect_retry_exceeded(end);
	close_endpoint(end);
}

static void spoil_qpn(struct endpoint *end)
{
	end->remote.qpn += 5000;
}

static void spoil_psn(struct endpoint *end)
{
	end->settings.send_psn += 100;
}

static void peer_not_ready(int link)
{
	fail_first_send(link, NULL);
}

static void wrong_qpn(int link)
{
	fail_first_send(link, spoil_qpn);
}

static void wrong_gid(int link)
{
	fail_first_send(link, aim_at_absent_host);
}

static void wrong_psn(int link)
{
	fail_first_send(link, spoil_psn);
}

static void bad_rkey(int link)
{
	struct endpoint *end = connect_endpoint(link, impatient());

	end->remote.rkey ^= 1;
	enum ibv_wc_status status = attempt(end, IBV_WR_RDMA_WRITE, MESSAGE_BYTES);
	/* Soft-RoCE on 5.10 sends no NAK. */
	expect(status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_RETRY_EXC_ERR,
	       "the write should have been refused");
	close_endpoint(end);
}

static void oversized_send(int link)
{
	struct endpoint *end = connect_endpoint(link, default_settings);
	enum ibv_wc_status status = attempt(end, IBV_WR_SEND, BUFFER_BYTES);

	/* The standard asks for the first, and Soft-RoCE gives the second. */
	expect(status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_OP_ERR,
	       "the send should have been refused");
	close_endpoint(end);
}

static void overflowed_server(int link)
{
	struct endpoint *end = connect_with_receive(link);

	try_await_receive(end);
	print_status(end);
	expect(end->status == IBV_WC_LOC_LEN_ERR || end->status == IBV_WC_LOC_QP_OP_ERR,
	       "the receive should have failed");
	close_endpoint(end);
}

static void await_cq_error(void)
{
	struct ibv_async_event event;

	do {
		check(ibv_get_async_event(device(), &event), "ibv_get_async_event");
		ibv_ack_async_event(&event);
	} while (event.event_type != IBV_EVENT_CQ_ERR);
	text_fact("async_event", ibv_event_type_str(event.event_type));
}

static void cq_overrun(int link)
{
	struct settings settings = default_settings;

	settings.cq_size = 4;
	struct endpoint *end = connect_endpoint(link, settings);
	/* Drivers round the size up, and report what they gave. */
	fact("cq_size", end->cq->cqe);
	for (int i = 0; i < end->cq->cqe + 2; i++)
		post(end, IBV_WR_RDMA_WRITE, MESSAGE_BYTES);
	await_cq_error();
	close_endpoint(end);
}

/* The usual way to get posted buffers back before destroying a QP. */
static void flush_and_close(struct endpoint *end)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	meet(end->link);
	for (int i = 0; i < FLUSHED_RECEIVES; i++)
		post_receive(end);
	check(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE), "moving the QP to ERR");
	await_count(end, &end->count.receives_done, end->count.post_recv);
	fact("flushed", end->count.flushed);
	expect(end->count.flushed == FLUSHED_RECEIVES, "every receive should have been flushed");
	close_endpoint(end);
}

static void flushing_client(int link)
{
	struct endpoint *end = connect_endpoint(link, default_settings);

	ask_rounds(end, GOOD_ROUNDS);
	flush_and_close(end);
}

static void flushing_server(int link)
{
	struct endpoint *end = connect_endpoint(link, default_settings);

	answer_rounds(end, GOOD_ROUNDS);
	flush_and_close(end);
}

static const struct mode modes[] = {
	{ "healthy", "good rounds, then ERR and a flush", flushing_client, flushing_server },
	{ "rnr-exceeded", "no receive, and rnr_retry 0", rnr_exceeded, server_without_receive },
	{ "peer-gone", "the server destroys its QP after good rounds", peer_gone, leaving_server },
	{ "peer-killed", "the server is killed after good rounds", peer_killed, dying_server },
	{ "peer-not-ready", "the server's QP stays in INIT", peer_not_ready, unready_server },
	{ "wrong-qpn", "the client aims at an absent QP", wrong_qpn, ready_server },
	{ "wrong-gid", "the client aims at an absent GID or LID", wrong_gid, ready_server },
	{ "wrong-psn", "the client's first PSN is 100 too high", wrong_psn, ready_server },
	{ "endless-retry", "peer-gone with retry_cnt 7", endless_retry, leaving_server },
	{ "bad-rkey", "a write with a wrong key", bad_rkey, ready_server },
	{ "small-receive", "4096 bytes into a receive of 64", oversized_send, overflowed_server },
	{ "cq-overrun", "more completions than the CQ holds", cq_overrun, ready_server },
	{ 0 },
};

static const struct flag flags[] = {
	{ "linger-ms", "keep a failed QP this long before destroying it (0)", .number = &linger_ms },
	{ 0 },
};

int main(int argc, char **argv)
{
	return run_mode(parse_command_line(argc, argv, modes, flags));
}
