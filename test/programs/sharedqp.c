/* Threads that post RDMA writes, to one QP or to one each, until each has spent --ms on a CPU. */
#include "traffic.h"

#include <stdatomic.h>

enum { MAX_THREADS = 16, IN_FLIGHT = QUEUE_DEPTH / 2 };

/* A lane is allocated right after its QP, so that its lock may lie close to the provider's. */
struct lane {
	pthread_spinlock_t lock;
	struct endpoint *end;
	atomic_int in_flight;
};

static int threads = 2, run_ms = 2000, build_us = 500;
static bool legacy, own_lock;
static pthread_barrier_t all_posted;

static void work_for_us(int us)
{
	for (int64_t until = now_ns() + us * 1000LL; now_ns() < until;)
		;
}

/* The provider holds its send lock from ibv_wr_start on, so the building happens under it. */
static void post_write(struct endpoint *end)
{
	struct ibv_sge sge = { (uintptr_t)end->buffer.out, MESSAGE_BYTES, end->mr->lkey };
	struct ibv_send_wr *bad, request = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { end->remote.buffer, end->remote.rkey },
	};

	if (legacy) {
		check(ibv_post_send(end->qp, &request, &bad), "ibv_post_send");
		return;
	}
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(end->qp);

	ibv_wr_start(qp);
	work_for_us(build_us);
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_write(qp, end->remote.rkey, end->remote.buffer);
	ibv_wr_set_sge_list(qp, 1, &sge);
	check(ibv_wr_complete(qp), "ibv_wr_complete");
}

static void reap(struct lane *lane, int leave)
{
	struct ibv_wc completion;

	while (lane->in_flight > leave) {
		if (ibv_poll_cq(lane->end->cq, 1, &completion) < 1)
			continue;
		expect(completion.status == IBV_WC_SUCCESS, "a write failed: %s",
		       ibv_wc_status_str(completion.status));
		lane->in_flight--;
	}
}

static void post_in_turn(struct lane *lane)
{
	reap(lane, IN_FLIGHT);
	if (own_lock)
		pthread_spin_lock(&lane->lock);
	post_write(lane->end);
	lane->in_flight++;
	if (own_lock)
		pthread_spin_unlock(&lane->lock);
}

static int64_t cpu_time_ms(void)
{
	struct timespec used;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	return used.tv_sec * 1000LL + used.tv_nsec / 1000000;
}

/* Counts CPU time, so that a busy host does not leave a sampler with too few samples. */
static void *poster(void *lane)
{
	name_thread("poster");
	post_in_turn(lane);
	pthread_barrier_wait(&all_posted);
	while (cpu_time_ms() < run_ms)
		post_in_turn(lane);
	return NULL;
}

static struct endpoint *connect_lane(int link, int index)
{
	struct settings settings = default_settings;

	settings.wr_api = !legacy;
	settings.quiet = index > 0;
	return connect_endpoint(link, settings);
}

static void run_posters(int link, int count)
{
	struct lane *lanes[MAX_THREADS];
	pthread_t posters[MAX_THREADS];

	tell(link, count);
	for (int i = 0; i < count; i++) {
		struct endpoint *end = connect_lane(link, i);

		lanes[i] = need(calloc(1, sizeof(struct lane)), "calloc");
		lanes[i]->end = end;
		check(pthread_spin_init(&lanes[i]->lock, 0), "pthread_spin_init");
	}
	check(pthread_barrier_init(&all_posted, NULL, threads), "pthread_barrier_init");
	for (int i = 0; i < threads; i++)
		posters[i] = start_thread(poster, lanes[i % count]);
	for (int i = 0; i < threads; i++)
		check(pthread_join(posters[i], NULL), "pthread_join");
	for (int i = 0; i < count; i++) {
		reap(lanes[i], 0);
		destroy_endpoint(lanes[i]->end);
	}
}

static void shared(int link)
{
	run_posters(link, 1);
}

static void private(int link)
{
	run_posters(link, threads);
}

static void locked(int link)
{
	own_lock = true;
	run_posters(link, 1);
}

static void server(int link)
{
	for (int i = 0, count = hear(link); i < count; i++)
		connect_lane(link, i);
	outlive_peer(link);
}

static const struct mode modes[] = {
	{ "private", "twin: each thread has its own QP", private, server },
	{ "shared", "the threads queue for the provider's lock on one QP", shared, server },
	{ "own-lock", "look-alike: they share a QP, and queue for a lock of their own", locked, server },
	{ 0 },
};

static const struct flag flags[] = {
	{ "threads", "posting threads (2)", .number = &threads },
	{ "ms", "CPU time that each thread spends (2000)", .number = &run_ms },
	{ "build-us", "time spent between ibv_wr_start and ibv_wr_complete (500)", .number = &build_us },
	{ "legacy", "post with ibv_post_send, which holds the lock only briefly", .on = &legacy },
	{ 0 },
};

int main(int argc, char **argv)
{
	const struct mode *mode = parse_command_line(argc, argv, modes, flags);

	if (threads < 1 || threads > MAX_THREADS)
		bad_usage("1 to 16 must follow", "--threads");
	options.wait = WAIT_BUSY;
	return run_mode(mode);
}
