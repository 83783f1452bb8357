/* Many threads, many QPs and many short connections. Each QP has its own CQ and channel. */
#include "traffic.h"

#include <stdatomic.h>

enum { BLOCKED_MS = 700 };

struct worker {
	pthread_t thread;
	int index;
	atomic_int proc_id;
	int64_t waited_ms;
};

/* 0 stands for the mode's default. */
static int threads, qps, rounds = 5, connections = 100;
static struct endpoint **ends;
static struct counts total;

static struct endpoint *connect_quietly(int link)
{
	struct settings settings = default_settings;

	settings.quiet = true;
	return connect_endpoint(link, settings);
}

static void count_and_close(struct endpoint *end)
{
	total.post_send += end->count.post_send;
	total.post_recv += end->count.post_recv;
	total.req_notify += end->count.req_notify;
	total.events += end->count.events;
	total.sends_done += end->count.sends_done;
	total.receives_done += end->count.receives_done;
	close_endpoint(end);
}

static void connect_all(int link)
{
	ends = need(calloc(qps, sizeof(*ends)), "calloc");
	for (int i = 0; i < qps; i++)
		ends[i] = connect_quietly(link);
	fact("qps", qps);
}

static void post_all_receives(void)
{
	for (int i = 0; i < qps; i++)
		post_receive(ends[i]);
}

static void close_all(void)
{
	for (int i = 0; i < qps; i++)
		count_and_close(ends[i]);
	free(ends);
	print_counts(&total);
}

static struct worker *start_workers(void *(*body)(void *))
{
	struct worker *workers = need(calloc(threads, sizeof(*workers)), "calloc");

	fact("threads", threads);
	for (int i = 0; i < threads; i++) {
		workers[i].index = i;
		workers[i].thread = start_thread(body, &workers[i]);
	}
	return workers;
}

static void join_workers(struct worker *workers)
{
	for (int i = 0; i < threads; i++)
		check(pthread_join(workers[i].thread, NULL), "pthread_join");
}

static void name_worker(const struct worker *worker)
{
	char name[32];

	snprintf(name, sizeof(name), "%s-%d", role, worker->index);
	name_thread(name);
}

static void *await_release(void *argument)
{
	struct worker *worker = argument;
	int64_t start = now_ms();

	name_worker(worker);
	worker->proc_id = proc_id();
	await_receive(ends[worker->index]);
	worker->waited_ms = now_ms() - start;
	return NULL;
}

static void blocked_client(int link)
{
	int64_t shortest = INT64_MAX;

	connect_all(link);
	post_all_receives();
	struct worker *workers = start_workers(await_release);
	for (int i = 0; i < threads; i++) {
		while (!workers[i].proc_id)
			sleep_ms(1);
		await_state(workers[i].proc_id, 'S');
	}
	fact("blocked", threads);
	tell(link, 0);
	join_workers(workers);
	for (int i = 0; i < threads; i++)
		if (workers[i].waited_ms < shortest)
			shortest = workers[i].waited_ms;
	free(workers);
	expect_stall(shortest);
	close_all();
}

static void releasing_server(int link)
{
	connect_all(link);
	hear(link);
	sleep_ms(BLOCKED_MS);
	for (int i = 0; i < qps; i++) {
		post_send(ends[i]);
		await_sends(ends[i]);
	}
	close_all();
}

/* A thread and its twin at the other end visit the same QPs in the same order. */
static void *ask_own_qps(void *argument)
{
	struct worker *worker = argument;

	name_worker(worker);
	for (int round = 0; round < rounds; round++)
		for (int i = worker->index; i < qps; i += threads)
			ask(ends[i]);
	return NULL;
}

static void *answer_own_qps(void *argument)
{
	struct worker *worker = argument;

	name_worker(worker);
	for (int round = 0; round < rounds; round++)
		for (int i = worker->index; i < qps; i += threads)
			answer(ends[i], round + 1 < rounds);
	return NULL;
}

static void run_wide(int link, void *(*body)(void *))
{
	meet(link);
	struct worker *workers = start_workers(body);
	join_workers(workers);
	free(workers);
	close_all();
}

static void wide_client(int link)
{
	connect_all(link);
	run_wide(link, ask_own_qps);
}

static void wide_server(int link)
{
	connect_all(link);
	post_all_receives();
	run_wide(link, answer_own_qps);
}

static void churn(int link, void (*exchange)(struct endpoint *, int))
{
	for (int i = 0; i < connections; i++) {
		struct endpoint *end = connect_quietly(link);

		exchange(end, rounds);
		count_and_close(end);
	}
	fact("connections", connections);
	print_counts(&total);
}

static void churning_client(int link)
{
	churn(link, ask_rounds);
}

static void churning_server(int link)
{
	churn(link, answer_rounds);
}

static const struct mode modes[] = {
	{ "blocked", "threads all asleep at once, then released", blocked_client, releasing_server },
	{ "wide", "many QPs shared out among threads", wide_client, wide_server },
	{ "churn", "connections made, used and destroyed", churning_client, churning_server },
	{ 0 },
};

static const struct flag flags[] = {
	{ "threads", "threads an end (blocked: 64, wide: 16)", .number = &threads },
	{ "qps", "QPs an end in wide (200)", .number = &qps },
	{ "iters", "rounds a QP in wide and churn (5)", .number = &rounds },
	{ "connections", "connections in churn (100)", .number = &connections },
	{ 0 },
};

int main(int argc, char **argv)
{
	options.limit = 0;
	const struct mode *mode = parse_command_line(argc, argv, modes, flags);

	if (mode->client == blocked_client) {
		refuse_busy_polling();
		threads = threads ? threads : 64;
		qps = threads;
	} else {
		threads = threads ? threads : 16;
		qps = qps ? qps : 200;
	}
	return run_mode(mode);
}
