/* The receiver posts its receive late, so the sender waits out the RNR timer. */
#include "cm.h"
#include "late_receive.h"

#include <rdma/rdma_verbs.h>

/* Shorter than the RNR wait, and longer than any pause that emulation causes. */
enum { ACK_TIMEOUT_268_MS = 16 };

static struct settings settings;
static int late_ms, good_rounds = GOOD_ROUNDS, late_rounds = 1;

static void late_client(int link)
{
	struct endpoint *end = connect_endpoint(link, settings);

	ask_rounds(end, good_rounds);
	for (int i = 0; i < late_rounds; i++)
		expect_stall(ask_early(end));
	close_endpoint(end);
}

static void late_server(int link)
{
	struct endpoint *end = connect_endpoint(link, settings);

	fact("min_rnr_timer", settings.rnr_timer);
	answer_rounds(end, good_rounds);
	for (int i = 0; i < late_rounds; i++)
		answer_late(end, late_ms);
	close_endpoint(end);
}

/* No round comes first: Soft-RoCE leaves its ACK timer running, to fire at any point of the next send. */
static void short_ack_client(int link)
{
	good_rounds = 0;
	settings.ack_timeout = ACK_TIMEOUT_268_MS;
	settings.retry_count = 7;
	late_client(link);
}

static void short_ack_server(int link)
{
	good_rounds = 0;
	late_server(link);
}

static void timely_client(int link)
{
	struct endpoint *end = connect_endpoint(link, settings);

	ask_rounds(end, GOOD_ROUNDS);
	close_endpoint(end);
}

static void timely_server(int link)
{
	struct endpoint *end = connect_endpoint(link, settings);

	answer_rounds(end, GOOD_ROUNDS);
	close_endpoint(end);
}

/* Lets librdmacm make the CQs and channels, as rdma_get_send_comp requires. */
static struct ibv_mr *prepare_cm_id(struct rdma_cm_id *id)
{
	static char message[MESSAGE_BYTES];
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.cap = { QUEUE_DEPTH, QUEUE_DEPTH, .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_all = true,
	};

	check(rdma_create_qp(id, NULL, &attr), "rdma_create_qp");
	fact("qpn", id->qp->qp_num);
	return need(rdma_reg_msgs(id, message, sizeof(message)), "rdma_reg_msgs");
}

static void close_cm_id(int link, struct rdma_cm_id *id, struct ibv_mr *mr)
{
	meet(link);
	check(rdma_disconnect(id), "rdma_disconnect");
	check(rdma_dereg_mr(mr), "rdma_dereg_mr");
	rdma_destroy_ep(id);
}

static void expect_completed(int found, const struct ibv_wc *completion)
{
	expect(found == 1, "waiting for a completion: %s", strerror(errno));
	expect(completion->status == IBV_WC_SUCCESS, "a request failed: %s",
	       ibv_wc_status_str(completion->status));
}

static int64_t cm_send(int link)
{
	struct rdma_cm_id *id = cm_resolve(link, device_address());
	struct ibv_mr *mr = prepare_cm_id(id);
	struct ibv_wc completion;

	check(rdma_connect(id, NULL), "rdma_connect");
	before_early_send(link);
	int64_t start = now_ms();
	check(rdma_post_send(id, NULL, mr->addr, mr->length, mr, 0), "rdma_post_send");
	after_early_send(link);
	expect_completed(rdma_get_send_comp(id, &completion), &completion);
	int64_t took = now_ms() - start;
	close_cm_id(link, id, mr);
	return took;
}

static void cm_receive(int link, bool late)
{
	struct rdma_cm_id *id = cm_take_request(link, device_address());
	struct ibv_mr *mr = prepare_cm_id(id);
	struct ibv_wc completion;

	check(rdma_accept(id, NULL), "rdma_accept");
	if (late)
		before_late_receive(link, late_ms);
	check(rdma_post_recv(id, NULL, mr->addr, mr->length, mr), "rdma_post_recv");
	if (!late)
		meet(link);
	after_late_receive(link);
	expect_completed(rdma_get_recv_comp(id, &completion), &completion);
	close_cm_id(link, id, mr);
}

static void cm_late_client(int link)
{
	expect_stall(cm_send(link));
}

static void cm_late_server(int link)
{
	cm_receive(link, true);
}

static void cm_timely_client(int link)
{
	cm_send(link);
}

static void cm_timely_server(int link)
{
	cm_receive(link, false);
}

static const struct mode modes[] = {
	{ "healthy", "every receive is posted in time", timely_client, timely_server },
	{ "late", "one receive is posted late", late_client, late_server },
	{ "short-ack", "late, with an ACK timeout of 268 ms", short_ack_client, short_ack_server },
	{ "cm", "late, with rdma_cm and rdma_get_send_comp", cm_late_client, cm_late_server },
	{ "cm-healthy", "cm, with the receive in time", cm_timely_client, cm_timely_server },
	{ 0 },
};

static const struct flag flags[] = {
	{ "timer", "min_rnr_timer code, 0 to 31 (0)", .number = &settings.rnr_timer },
	{ "late-ms", "delay of the receive (328 with timer 0, else 700)", .number = &late_ms },
	{ "times", "how many receives in a row are late (1)", .number = &late_rounds },
	{ "srq", "receive through a shared receive queue", .on = &settings.srq },
	{ 0 },
};

int main(int argc, char **argv)
{
	settings = default_settings;
	const struct mode *mode = parse_command_line(argc, argv, modes, flags);
	bool uses_cm = mode->client == cm_late_client || mode->client == cm_timely_client;

	if (settings.rnr_timer > 31)
		bad_usage("a code from 0 to 31 must follow", "--timer");
	if (uses_cm && (settings.rnr_timer || settings.srq || options.wait != WAIT_READ))
		bad_usage("--timer, --srq and --wait do not apply to", mode->name);
	if (!late_ms)
		late_ms = settings.rnr_timer ? 700 : delay_for_rnr_waits(1);
	return run_mode(mode);
}
