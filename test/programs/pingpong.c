/* A correct ping-pong that counts its own calls, on one host or across two. */
#include "cm.h"
#include "late_receive.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>

enum { CONNECT_TRIES = 600, CONNECT_PAUSE_MS = 100 };

/* The client's plan holds for both ends. */
static struct {
	int iters, late_waits;
} plan = { .iters = 1000 };

static struct settings settings;
static const char *listen_at, *connect_to, *start_file;
static int tcp_port = 18600, pause_ms;
static bool use_cm;

static struct in_addr local_address(int link)
{
	struct sockaddr_in address;
	socklen_t size = sizeof(address);

	if (!listen_at && !connect_to)
		return device_address();
	check(getsockname(link, (struct sockaddr *)&address, &size), "getsockname");
	return address.sin_addr;
}

/*
 * The last arming may or may not have raised an event. One more completion makes sure that it
 * does, so that armings, events raised and events read are all equal.
 */
static void spend_last_arming(struct endpoint *end)
{
	if (options.wait == WAIT_BUSY)
		return;
	post(end, IBV_WR_RDMA_WRITE, MESSAGE_BYTES);
	sleep_for_event(end);
	while (!poll_one(end))
		sleep_ms(1);
	expect_success(end);
}

static void finish(struct endpoint *end)
{
	spend_last_arming(end);
	expect(end->count.receives_done == plan.iters, "%ld messages came, not %d",
	       end->count.receives_done, plan.iters);
	close_endpoint(end);
}

/* By now each end has armed its CQ, and the server has posted one receive. */
static void await_start_file(void)
{
	if (!start_file)
		return;
	fact("connected", 1);
	while (access(start_file, F_OK))
		sleep_ms(10);
}

static void ask_with_pauses(struct endpoint *end, int rounds)
{
	meet(end->link);
	await_start_file();
	for (int i = 0; i < rounds; i++) {
		if (pause_ms)
			sleep_ms(pause_ms);
		ask(end);
	}
}

/* The late round, if any, is in the middle. */
static int rounds_before_late(void)
{
	return plan.late_waits ? plan.iters / 2 : plan.iters;
}

static void client(int link)
{
	link_write(link, &plan, sizeof(plan));
	struct endpoint *end = use_cm ? cm_connect(link, settings, local_address(link)) :
					connect_endpoint(link, settings);
	int64_t start = now_ns();

	ask_with_pauses(end, rounds_before_late());
	if (plan.late_waits) {
		expect_stall(ask_early(end));
		ask_with_pauses(end, plan.iters - rounds_before_late() - 1);
	}
	fact("ns_per_round", (now_ns() - start) / plan.iters);
	fact("rounds", plan.iters);
	finish(end);
}

static void server(int link)
{
	link_read(link, &plan, sizeof(plan));
	struct endpoint *end = use_cm ? cm_accept(link, settings, local_address(link)) :
					connect_endpoint(link, settings);

	answer_rounds(end, rounds_before_late());
	if (plan.late_waits) {
		answer_late(end, delay_for_rnr_waits(plan.late_waits));
		answer_rounds(end, plan.iters - rounds_before_late() - 1);
	}
	finish(end);
}

static struct sockaddr_in tcp_address(const char *text)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(tcp_port) };

	if (inet_pton(AF_INET, text, &address.sin_addr) != 1)
		bad_usage("not an IPv4 address:", text);
	return address;
}

static int tcp_socket(void)
{
	int on = 1, fd = socket(AF_INET, SOCK_STREAM, 0);

	check(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)), "SO_REUSEADDR");
	check(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)), "TCP_NODELAY");
	return fd;
}

static int accept_link(struct sockaddr_in address)
{
	int listener = tcp_socket();

	check(bind(listener, (struct sockaddr *)&address, sizeof(address)), "bind");
	check(listen(listener, 1), "listen");
	fact("listening", tcp_port);
	int link = accept(listener, NULL, NULL);
	expect(link >= 0, "accept: %s", strerror(errno));
	close(listener);
	return link;
}

/* Either host may start first. */
static int connect_link(struct sockaddr_in address)
{
	for (int i = 0; i < CONNECT_TRIES; i++) {
		int link = tcp_socket();

		if (connect(link, (struct sockaddr *)&address, sizeof(address)) == 0)
			return link;
		expect(errno == ECONNREFUSED, "connect: %s", strerror(errno));
		close(link);
		sleep_ms(CONNECT_PAUSE_MS);
	}
	die("nobody listens at %s: start the other end with --listen", connect_to);
}

static const struct mode modes[] = {
	{ "healthy", "every receive is posted in time, unless --late is given", client, server },
	{ 0 },
};

static const struct flag flags[] = {
	{ "iters", "rounds (1000)", .number = &plan.iters },
	{ "pause-ms", "the client's sleep before each round (0)", .number = &pause_ms },
	{ "start-file", "once connected, the client waits until this file exists", .text = &start_file },
	{ "late", "hold one receive back for this many RNR waits (0)", .number = &plan.late_waits },
	{ "srq", "receive through a shared receive queue", .on = &settings.srq },
	{ "wr-api", "post with ibv_wr_*", .on = &settings.wr_api },
	{ "cm", "connect with rdma_cm on one host too", .on = &use_cm },
	{ "listen", "be the server alone, at this IPv4 address", .text = &listen_at },
	{ "connect", "be the client alone, of this IPv4 address", .text = &connect_to },
	{ "port", "TCP port that keeps two hosts in step (18600)", .number = &tcp_port },
	{ 0 },
};

int main(int argc, char **argv)
{
	settings = default_settings;
	options.limit = 0;
	const struct mode *mode = parse_command_line(argc, argv, modes, flags);

	if (plan.iters == 0)
		bad_usage("at least 1 must follow", "--iters");
	if (listen_at && connect_to)
		bad_usage("--listen excludes", "--connect");
	if (!listen_at && !connect_to)
		return run_mode(mode);
	use_cm = true;
	become(listen_at ? "server" : "client");
	if (listen_at)
		server(accept_link(tcp_address(listen_at)));
	else
		client(connect_link(tcp_address(connect_to)));
	return 0;
}
