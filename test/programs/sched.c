/* The reply is delivered at once, but the client cannot run. */
#include "traffic.h"

#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/stat.h>

#define CGROUP_ROOT "/sys/fs/cgroup"

/* The kernel lets ordinary tasks in after 950 ms of real-time work, so HOLD_MS stays below. */
enum { HOLD_MS = 650, QUOTA_MS = 50, PERIOD_MS = 1000 };

static int client_cpu, server_cpu, client_id;
static atomic_bool stop_spinning;
static sem_t hog_running;

static void choose_cpus(void)
{
	cpu_set_t allowed;

	check(sched_getaffinity(0, sizeof(allowed), &allowed), "sched_getaffinity");
	expect(CPU_COUNT(&allowed) >= 2, "two CPUs are needed");
	while (!CPU_ISSET(server_cpu, &allowed))
		server_cpu++;
	client_cpu = CPU_SETSIZE - 1;
	while (!CPU_ISSET(client_cpu, &allowed))
		client_cpu--;
}

static void pin(int cpu)
{
	cpu_set_t only;

	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	check(sched_setaffinity(0, sizeof(only), &only), "sched_setaffinity");
}

static struct endpoint *start_client(int link)
{
	pin(client_cpu);
	fact("cpu", client_cpu);
	struct endpoint *end = connect_endpoint(link, default_settings);
	ask_rounds(end, GOOD_ROUNDS);
	post_receive(end);
	meet(link);
	return end;
}

static struct endpoint *start_server(int link)
{
	pin(server_cpu);
	struct endpoint *end = connect_endpoint(link, default_settings);
	answer_rounds(end, GOOD_ROUNDS);
	meet(link);
	return end;
}

static void deliver(struct endpoint *end)
{
	post_send(end);
	await_sends(end);
	tell(end->link, now_ms());
}

/* Returns the ms from the message's acknowledgement to the end of the wait. */
static int64_t await_delivery(struct endpoint *end)
{
	await_receive(end);
	int64_t woke = now_ms();
	return woke - hear(end->link);
}

/*
 * Since 6.12 a CPU owes ordinary tasks 50 ms in each second, and pays at the period's end even
 * under a real-time thread. Using that share up starts a new period.
 */
static void use_up_fair_share(void)
{
	int64_t until = now_ms() + 120;

	while (now_ms() < until)
		;
}

static void held_client(int link)
{
	struct endpoint *end = start_client(link);

	use_up_fair_share();
	announce_wait(link);
	expect_stall(await_delivery(end));
	close_endpoint(end);
}

static void *hog(void *unused)
{
	struct sched_param priority = { .sched_priority = 1 };

	name_thread("hog");
	fact("hog_tid", gettid());
	pin(client_cpu);
	check(sched_setscheduler(0, SCHED_FIFO, &priority), "SCHED_FIFO (needs root)");
	sem_post(&hog_running);
	while (!stop_spinning)
		;
	return NULL;
}

static pthread_t start_hog(void)
{
	sem_init(&hog_running, 0, 0);
	pthread_t thread = start_thread(hog, NULL);
	check(sem_wait(&hog_running), "sem_wait");
	return thread;
}

static void stop_spinner(pthread_t thread)
{
	stop_spinning = true;
	check(pthread_join(thread, NULL), "pthread_join");
}

static void hogging_server(int link)
{
	struct endpoint *end = start_server(link);

	await_waiter(link);
	pthread_t thread = start_hog();
	deliver(end);
	sleep_ms(HOLD_MS);
	stop_spinner(thread);
	close_endpoint(end);
}

static void patient_client(int link)
{
	struct endpoint *end = start_client(link);
	int64_t start = now_ms();

	announce_wait(link);
	await_delivery(end);
	expect_stall(now_ms() - start);
	close_endpoint(end);
}

static void late_server(int link)
{
	struct endpoint *end = start_server(link);

	await_waiter(link);
	pthread_t thread = start_hog();
	sleep_ms(HOLD_MS);
	stop_spinner(thread);
	deliver(end);
	close_endpoint(end);
}

static void stopping_server(int link)
{
	struct endpoint *end = start_server(link);
	int client = await_waiter(link);

	check(kill(first_process, SIGSTOP), "SIGSTOP");
	await_state(client, 'T');
	deliver(end);
	sleep_ms(HOLD_MS);
	check(kill(first_process, SIGCONT), "SIGCONT");
	close_endpoint(end);
}

static FILE *open_in(const char *cgroup, const char *name, const char *how)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", cgroup, name);
	return need(fopen(path, how), path);
}

static void write_in(const char *cgroup, const char *name, const char *text)
{
	FILE *file = open_in(cgroup, name, "w");

	fputs(text, file);
	check(fclose(file), name);
}

static long number_in(const char *cgroup, const char *name, const char *wanted)
{
	FILE *file = open_in(cgroup, name, "r");
	char key[64];
	long value;

	while (fscanf(file, "%63s %ld", key, &value) == 2) {
		if (!strcmp(key, wanted)) {
			fclose(file);
			return value;
		}
	}
	die("%s has no %s", name, wanted);
}

/* Rises as a throttled period ends. */
static long throttled_periods(const char *cgroup)
{
	return number_in(cgroup, "cpu.stat", "nr_throttled");
}

/* Returns at the start of a period, with the whole quota to spend. */
static void enter_quota(const char *cgroup)
{
	char limit[32];

	snprintf(limit, sizeof(limit), "%d %d", QUOTA_MS * 1000, PERIOD_MS * 1000);
	write_in(CGROUP_ROOT, "cgroup.subtree_control", "+cpu");
	check(mkdir(cgroup, 0755), cgroup);
	write_in(cgroup, "cpu.max", limit);
	write_in(cgroup, "cgroup.procs", "0");
	while (throttled_periods(cgroup) == 0)
		;
}

static void *spend_quota(void *unused)
{
	name_thread("spinner");
	/* A poller spends the quota by itself. */
	if (options.wait == WAIT_BUSY)
		return NULL;
	await_state(client_id, 'S');
	while (!stop_spinning)
		;
	return NULL;
}

static void throttled_client(int link)
{
	struct endpoint *end = start_client(link);
	char cgroup[64];

	snprintf(cgroup, sizeof(cgroup), CGROUP_ROOT "/quota-%d", getpid());
	text_fact("cgroup", cgroup);
	client_id = proc_id();
	enter_quota(cgroup);
	pthread_t spinner = start_thread(spend_quota, NULL);
	announce_wait(link);
	int64_t held = await_delivery(end);
	fact("nr_throttled", throttled_periods(cgroup));
	/* An exiting thread is not moved, and would keep the cgroup busy. */
	write_in(CGROUP_ROOT, "cgroup.procs", "0");
	stop_spinner(spinner);
	check(rmdir(cgroup), cgroup);
	expect_stall(held);
	close_endpoint(end);
}

static void server_of_throttled(int link)
{
	struct endpoint *end = start_server(link);

	/* The client cannot say when it is asleep: its quota may be spent by then. */
	await_waiter(link);
	sleep_ms(3 * QUOTA_MS);
	deliver(end);
	close_endpoint(end);
}

static void freezing_server(int link)
{
	struct endpoint *end = start_server(link);
	char cgroup[64], client[16];

	snprintf(cgroup, sizeof(cgroup), CGROUP_ROOT "/frozen-%d", getpid());
	snprintf(client, sizeof(client), "%d", first_process);
	check(mkdir(cgroup, 0755), cgroup);
	write_in(cgroup, "cgroup.procs", client);
	await_waiter(link);
	write_in(cgroup, "cgroup.freeze", "1");
	while (!number_in(cgroup, "cgroup.events", "frozen"))
		sleep_ms(1);
	deliver(end);
	sleep_ms(HOLD_MS);
	write_in(cgroup, "cgroup.freeze", "0");
	write_in(CGROUP_ROOT, "cgroup.procs", client);
	check(rmdir(cgroup), cgroup);
	close_endpoint(end);
}

static void prompt_client(int link)
{
	struct endpoint *end = start_client(link);

	announce_wait(link);
	await_delivery(end);
	close_endpoint(end);
}

static void prompt_server(int link)
{
	struct endpoint *end = start_server(link);

	await_waiter(link);
	deliver(end);
	close_endpoint(end);
}

static const struct mode modes[] = {
	{ "healthy", "the client's CPU is free", prompt_client, prompt_server },
	{ "hog", "a SCHED_FIFO thread holds the client's CPU", held_client, hogging_server },
	{ "quota", "a sibling spends the cgroup's cpu.max", throttled_client, server_of_throttled },
	{ "stop", "the client is stopped while the message arrives", held_client, stopping_server },
	{ "freeze", "its cgroup is frozen while the message arrives", held_client, freezing_server },
	{ "late-peer", "the hog is gone before a late message", patient_client, late_server },
	{ 0 },
};

int main(int argc, char **argv)
{
	const struct mode *mode = parse_command_line(argc, argv, modes, NULL);

	choose_cpus();
	return run_mode(mode);
}
