/*
 * A ring of ranks that a launcher numbers through RANK. In each step a rank sends to the next and receives from the last.
 * With --wait busy a proxy thread posts as NCCL is known to: the receiver posts one receive and writes a clear-to-send,
 * the sender answers with an RDMA write with immediate, and few of either are signalled. Otherwise it is like Gloo:
 * a thread sleeps on the channel for good, and the main thread waits for that one.
 */
#include "traffic.h"

#include <sched.h>
#include <semaphore.h>

enum { RANKS = 4, LATE_RANK = 2, TO_NEXT = 100, FROM_LAST, SIGNAL_EVERY = 16, LATE_MS = 2000 };

static int rank;
static struct endpoint *to_next, *from_last;
static sem_t begun, received;

static void post_write(struct endpoint *end, enum ibv_wr_opcode opcode, uint64_t step)
{
	struct ibv_sge sge = { (uintptr_t)end->buffer.out, sizeof(step), end->mr->lkey };
	struct ibv_send_wr *bad, request = {
		.wr_id = SEND_ID,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = step % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED,
		.wr.rdma = { end->remote.buffer, end->remote.rkey },
	};

	memcpy(end->buffer.out, &step, sizeof(step));
	check(ibv_post_send(end->qp, &request, &bad), "ibv_post_send");
}

static void *proxy(void *unused)
{
	volatile uint64_t *cleared = (uint64_t *)to_next->buffer.in;

	for (uint64_t step = 1;; step++) {
		bool sent = false;

		sem_wait(&begun);
		post_receive(from_last);
		post_write(from_last, IBV_WR_RDMA_WRITE, step);
		while (!sent || from_last->count.receives_done < step) {
			if (!sent && *cleared >= step) {
				post_write(to_next, IBV_WR_RDMA_WRITE_WITH_IMM, step);
				sent = true;
			}
			drain(to_next);
			drain(from_last);
			sched_yield();
		}
		expect_success(from_last);
		sem_post(&received);
	}
	return NULL;
}

static void *event_loop(void *unused)
{
	for (;;) {
		await_receive(from_last);
		post_receive(from_last);
		sem_post(&received);
	}
	return NULL;
}

static __attribute__((noinline)) void all_reduce(int steps)
{
	for (int i = 0; i < steps; i++) {
		if (options.wait == WAIT_BUSY) {
			sem_post(&begun);
		} else {
			drain(to_next);
			post_send(to_next);
		}
		while (sem_wait(&received))
			;
	}
}

static void join_ring(void)
{
	struct settings settings = default_settings;

	settings.quiet = settings.signals_by_choice = true;
	to_next = open_endpoint(TO_NEXT, settings);
	from_last = open_endpoint(FROM_LAST, settings);
	struct endpoint *ends[] = { to_next, from_last };

	for (size_t i = 0; i < COUNT(ends); i++)
		link_write(ends[i]->link, &ends[i]->local, sizeof(struct address));
	for (size_t i = 0; i < COUNT(ends); i++) {
		link_read(ends[i]->link, &ends[i]->remote, sizeof(struct address));
		make_ready(ends[i]);
	}
	for (int i = 0; options.wait != WAIT_BUSY && i < 2 * RANKS; i++)
		post_receive(from_last);
	sem_init(&begun, 0, 0);
	sem_init(&received, 0, 0);
	/* No rank goes on until word has gone round from every other. */
	for (int i = 0; i < RANKS; i++) {
		tell(TO_NEXT, 0);
		hear(FROM_LAST);
	}
	start_thread(options.wait == WAIT_BUSY ? proxy : event_loop, NULL);
	all_reduce(GOOD_ROUNDS);
}

static __attribute__((noinline)) void load_batch(void)
{
	sleep_ms(LATE_MS);
	fact("loaded", 1);
}

static void leave_ring(void)
{
	all_reduce(GOOD_ROUNDS);
	for (int i = 0; i < RANKS; i++) {
		tell(TO_NEXT, 0);
		hear(FROM_LAST);
	}
}

static void healthy(int unused)
{
	join_ring();
	load_batch();
	leave_ring();
}

static void late(int unused)
{
	join_ring();
	if (rank == LATE_RANK)
		load_batch();
	leave_ring();
}

static const struct mode modes[] = {
	{ "healthy", "every rank sleeps between two steps", healthy },
	{ "late", "only rank 2 does", late },
	{ 0 },
};

static int launch(char **argv)
{
	int links[RANKS][2], status, failed = 0;

	for (int i = 0; i < RANKS; i++)
		check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, links[i]), "socketpair");
	for (int i = 0; i < RANKS; i++) {
		if (fork())
			continue;
		dup2(links[i][0], TO_NEXT);
		dup2(links[(i + RANKS - 1) % RANKS][1], FROM_LAST);
		setenv("RANK", (char[]){ '0' + i, 0 }, true);
		setenv("WORLD_SIZE", (char[]){ '0' + RANKS, 0 }, true);
		execvp(argv[0], argv);
		die("exec: %s", strerror(errno));
	}
	while (wait(&status) > 0)
		failed |= status != 0;
	return failed;
}

int main(int argc, char **argv)
{
	const struct mode *mode = parse_command_line(argc, argv, modes, NULL);
	static char name[16];

	if (!getenv("RANK"))
		return launch(argv);
	rank = atoi(getenv("RANK"));
	snprintf(name, sizeof(name), "rank%d", rank);
	role = name;
	fact("pid", getpid());
	set_alarm(options.limit);
	mode->client(-1);
	return 0;
}
