/* Long waits in which RDMA is not at fault: the other end has not sent yet. */
#include "traffic.h"

enum { IDLE_REQUESTS = 3 };

/* As long as an RNR wait under rdma_cm's default timer. */
static int late_ms = 655;

static struct endpoint *connect_and_ask(int link)
{
	struct endpoint *end = connect_endpoint(link, default_settings);

	ask_rounds(end, GOOD_ROUNDS);
	return end;
}

static struct endpoint *connect_and_answer(int link)
{
	struct endpoint *end = connect_endpoint(link, default_settings);

	answer_rounds(end, GOOD_ROUNDS);
	return end;
}

/* Returns with the request acknowledged and the wait for its reply announced. */
static void send_request(struct endpoint *end)
{
	post_receive(end);
	post_send(end);
	await_sends(end);
	announce_wait(end->link);
}

/* Returns once the other end waits for the reply. */
static void take_request(struct endpoint *end)
{
	await_receive(end);
	await_waiter(end->link);
}

static void expect_request(struct endpoint *end)
{
	post_receive(end);
	meet(end->link);
}

static void reply(struct endpoint *end)
{
	post_send(end);
	await_sends(end);
}

static void timed_request(struct endpoint *end)
{
	int64_t start = now_ms();

	send_request(end);
	await_receive(end);
	expect_stall(now_ms() - start);
}

static void late_client(int link)
{
	struct endpoint *end = connect_and_ask(link);

	meet(link);
	timed_request(end);
	close_endpoint(end);
}

static void late_server(int link)
{
	struct endpoint *end = connect_and_answer(link);

	expect_request(end);
	take_request(end);
	sleep_ms(late_ms);
	reply(end);
	close_endpoint(end);
}

/* The far end is set up first, so that no end waits on its channel while another starts. */
static void relay(int link)
{
	int far_link = start_peer("server", late_server);
	struct settings quiet = default_settings;

	quiet.quiet = true;
	struct endpoint *far = connect_endpoint(far_link, quiet);
	fact("far_qpn", far->qp->qp_num);
	ask_rounds(far, GOOD_ROUNDS);
	struct endpoint *near = connect_and_answer(link);

	expect_request(near);
	meet(far_link);
	take_request(near);
	timed_request(far);
	reply(near);
	close_endpoint(near);
	close_endpoint(far);
	finish_peer(far_link);
}

static void occasional_client(int link)
{
	struct endpoint *end = connect_and_ask(link);

	for (int i = 0; i < IDLE_REQUESTS; i++) {
		await_waiter(link);
		sleep_ms(late_ms);
		ask(end);
	}
	close_endpoint(end);
}

static void idle_server(int link)
{
	struct endpoint *end = connect_and_answer(link);
	int64_t start = now_ms();

	for (int i = 0; i < IDLE_REQUESTS; i++) {
		post_receive(end);
		announce_wait(link);
		answer(end, false);
	}
	fact("idle_waits", IDLE_REQUESTS);
	expect_stall((now_ms() - start) / IDLE_REQUESTS);
	close_endpoint(end);
}

static void bereft_client(int link)
{
	struct endpoint *end = connect_and_ask(link);

	meet(link);
	send_request(end);
	expect_hang(end, try_await_receive);
	expect(drain(end) == 0, "a completion arrived from a dead peer");
	expect_peer_killed();
}

static void dying_server(int link)
{
	struct endpoint *end = connect_and_answer(link);

	expect_request(end);
	take_request(end);
	raise(SIGKILL);
}

static void sleeping_client(int link)
{
	struct endpoint *end = connect_and_ask(link);

	set_alarm(0);
	hang_expected = true;
	handle_signal(SIGTERM, on_alarm);
	meet(link);
	send_request(end);
	expect(!try_await_receive(end), "the wait ended, but should hang");
	fact("hung", 1);
}

static void silent_server(int link)
{
	struct endpoint *end = connect_and_answer(link);

	set_alarm(0);
	signal(SIGTERM, SIG_IGN); /* it ends with the client */
	expect_request(end);
	take_request(end);
	fact("client_waiting", 1);
	outlive_peer(link);
}

/* Each end has spent its one credit, and waits for the other to return it. */
static void out_of_credits(int link)
{
	struct endpoint *end = connect_endpoint(link, default_settings);

	post_receive(end);
	post_receive(end);
	meet(link);
	post_send(end);
	await_sends(end);
	await_receive(end);
	expect_hang(end, try_await_receive);
	meet(link);
}

static const struct mode modes[] = {
	{ "healthy", "every reply is prompt", healthy_client, healthy_server },
	{ "late", "the server sleeps before one reply", late_client, late_server },
	{ "chain", "the same, behind a relay", late_client, relay, "relay" },
	{ "idle", "the server waits between requests", occasional_client, idle_server },
	{ "peer-dies", "the server is killed before it replies", bereft_client, dying_server },
	{ "credits", "both ends wait for each other", out_of_credits, out_of_credits },
	{ "sleeper", "the client waits until SIGTERM", sleeping_client, silent_server },
	{ 0 },
};

static const struct flag flags[] = {
	{ "late-ms", "the delay, at least 500 (655)", .number = &late_ms },
	{ 0 },
};

int main(int argc, char **argv)
{
	return run_mode(parse_command_line(argc, argv, modes, flags));
}
