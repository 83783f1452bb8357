/* A ping-pong over pipes: a bystander that sleeps and wakes as fast as it can, with no RDMA. */
#include "pair.h"

static int iters = 10000;
static int requests[2], replies[2];

static void put(int fd)
{
	expect(write(fd, "x", 1) == 1, "the other end is gone");
}

static void take(int fd)
{
	char byte;

	expect(read(fd, &byte, 1) == 1, "the other end is gone");
}

static void client(int link)
{
	close(replies[1]);
	meet(link);
	int64_t start = now_ns();
	for (int i = 0; i < iters; i++) {
		put(requests[1]);
		take(replies[0]);
	}
	fact("ns_per_round", (now_ns() - start) / iters);
	fact("rounds", iters);
}

static void server(int link)
{
	close(requests[1]);
	meet(link);
	for (int i = 0; i < iters; i++) {
		take(requests[0]);
		put(replies[1]);
	}
}

static const struct mode modes[] = {
	{ "healthy", "one byte each way a round", client, server },
	{ 0 },
};

static const struct flag flags[] = {
	{ "iters", "rounds (10000)", .number = &iters },
	{ 0 },
};

int main(int argc, char **argv)
{
	options.limit = 0;
	const struct mode *mode = parse_command_line(argc, argv, modes, flags);

	if (iters == 0)
		bad_usage("at least 1 must follow", "--iters");
	check(pipe(requests), "pipe");
	check(pipe(replies), "pipe");
	return run_mode(mode);
}
