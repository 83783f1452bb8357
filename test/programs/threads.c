/* Threads in every state, in a process whose queues stand still. Each is named after what it does. */
#include "traffic.h"

#include <sched.h>

/* More than a thread has debug registers. */
enum { CQS = 6, NAP_MS = 20 };

static struct endpoint *end;
static struct ibv_cq *cqs[CQS];
static int silent_pipe[2], sleepers;

#define OWN_FRAME __attribute__((noinline))

static void poll_empty(struct ibv_cq *cq)
{
	struct ibv_wc completion;

	expect(ibv_poll_cq(cq, 1, &completion) == 0, "a completion came from nowhere");
}

static OWN_FRAME void polls(void)
{
	for (;;)
		poll_empty(cqs[CQS - 1]);
}

static OWN_FRAME void yields(void)
{
	for (;; sched_yield())
		poll_empty(cqs[0]);
}

static OWN_FRAME void naps(void)
{
	for (;; sleep_ms(NAP_MS))
		poll_empty(cqs[1]);
}

static OWN_FRAME void spins(void)
{
	volatile char *flag = &end->buffer.in[63];

	while (!*flag)
		;
}

static OWN_FRAME void spins_counting(void)
{
	volatile int *flag = (int *)end->buffer.in;
	volatile long turns = 0;

	while (!*flag)
		turns++;
}

static OWN_FRAME void spins_elsewhere(void)
{
	static volatile bool unregistered;

	while (!unregistered)
		;
}

static OWN_FRAME void computes(void)
{
	for (uint64_t x = 1; x; x ^= x << 13, x ^= x >> 7, x ^= x << 17)
		;
}

static OWN_FRAME void fills_buffer(void)
{
	volatile char *buffer = end->buffer.out;

	for (unsigned i = 0;; i++)
		buffer[i % BUFFER_BYTES] += i;
}

static OWN_FRAME void reads(void)
{
	char byte;

	expect(read(silent_pipe[0], &byte, 1) < 0, "the pipe was written to");
}

static OWN_FRAME void dozes(void)
{
	for (;;)
		sleep_ms(NAP_MS);
}

static OWN_FRAME void awaits_event(void)
{
	struct ibv_async_event event;

	while (!ibv_get_async_event(device(), &event))
		ibv_ack_async_event(&event);
}

struct task {
	const char *name;
	void (*body)(void);
};

static void *perform(void *argument)
{
	struct task *task = argument;

	name_thread(task->name);
	task->body();
	die("%s has ended", task->name);
}

#define START(body) start_thread(perform, &(struct task){ #body, body })

/* The QP is connected to itself, and has carried one message. */
static void fall_quiet(void)
{
	set_alarm(0);
	options.wait = WAIT_BUSY;
	end = open_endpoint(-1, default_settings);
	end->remote = end->local;
	make_ready(end);
	ask(end);
	check(pipe(silent_pipe), "pipe");
}

static void gallery(int link)
{
	struct settings quiet = default_settings;

	fall_quiet();
	quiet.quiet = true;
	for (int i = 0; i < CQS; i++)
		cqs[i] = open_endpoint(-1, quiet)->cq;
	START(polls);
	START(yields);
	START(naps);
	START(spins);
	START(spins_counting);
	START(spins_elsewhere);
	START(computes);
	START(fills_buffer);
	START(dozes);
	START(awaits_event);
	fact("ready", 1);
	reads();
}

static void poller(int link)
{
	fall_quiet();
	cqs[CQS - 1] = end->cq;
	fact("ready", 1);
	polls();
}

static void idle(int link)
{
	struct task sleeper = { "reads", reads };

	fall_quiet();
	for (int i = 0; i < sleepers; i++)
		start_thread(perform, &sleeper);
	fact("ready", 1);
	reads();
}

static const struct mode modes[] = {
	{ "gallery", "threads poll, spin, compute and sleep, each in its own way", gallery },
	{ "poller", "one thread polls", poller },
	{ "idle", "every thread sleeps", idle },
	{ 0 },
};

static const struct flag flags[] = {
	{ "sleepers", "further threads in idle (0)", .number = &sleepers },
	{ 0 },
};

int main(int argc, char **argv)
{
	return run_mode(parse_command_line(argc, argv, modes, flags));
}
