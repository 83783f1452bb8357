/* job PHASE...: an MPI job of three ranks or more, which passes through some faults in turn. */
#include <fcntl.h>
#include <mpi.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline))

enum { VALUES = 256, GOOD_STEPS = 10, SLOW_STEPS = 2, COMPUTE_STEPS = 2 };
enum { COMPUTE_MS = 2000, LATE_MS = 2000, STOP_SECONDS = 3, HANG_SECONDS = 4 };

static int rank, size;
static double ours[VALUES], theirs[VALUES];

static int64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

static APART void step(void)
{
	MPI_Sendrecv(ours, VALUES, MPI_DOUBLE, (rank + 1) % size, 0, theirs, VALUES, MPI_DOUBLE,
		     (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	MPI_Allreduce(ours, theirs, VALUES, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

static void good_steps(void)
{
	for (int i = 0; i < GOOD_STEPS; i++)
		step();
}

/* By the clock, so that ranks which share a CPU end together. */
static APART void solve(void)
{
	for (int64_t end = now_ms() + COMPUTE_MS; now_ms() < end;)
		for (volatile int i = 0; i < 100000; i++)
			;
}

static APART void write_log(void)
{
	if (usleep(LATE_MS * 1000))
		MPI_Abort(MPI_COMM_WORLD, 1);
}

static APART void load_checkpoint(int fd)
{
	uint64_t value;

	if (read(fd, &value, sizeof(value)) < 0)
		MPI_Abort(MPI_COMM_WORLD, 1);
	close(fd);
}

static void compute(void)
{
	for (int i = 0; i < COMPUTE_STEPS; i++) {
		solve();
		step();
	}
}

static void slow(void)
{
	for (int i = 0; i < SLOW_STEPS; i++) {
		if (rank == 1)
			write_log();
		good_steps();
	}
}

static void stuck(void)
{
	struct itimerspec once = { .it_value.tv_sec = HANG_SECONDS };

	if (rank == 2) {
		int timer = timerfd_create(CLOCK_MONOTONIC, 0);

		timerfd_settime(timer, 0, &once, NULL);
		load_checkpoint(timer);
	}
}

static void hang(void)
{
	if (rank == 2)
		load_checkpoint(open(getenv("CHECKPOINT"), O_RDWR));
}

static void stop(void)
{
	struct sigevent resume = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT };
	struct itimerspec once = { .it_value.tv_sec = STOP_SECONDS };
	timer_t timer;

	if (rank == 1 && !timer_create(CLOCK_MONOTONIC, &resume, &timer) && !timer_settime(timer, 0, &once, NULL))
		raise(SIGSTOP);
}

static void die(void)
{
	if (rank == 1)
		raise(SIGKILL);
	alarm(HANG_SECONDS);
}

static void deadlock(void)
{
	alarm(HANG_SECONDS);
	if (rank < 2)
		MPI_Recv(theirs, VALUES, MPI_DOUBLE, 1 - rank, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static const struct phase {
	const char *name;
	void (*run)(void);
} phases[] = {
	{ "compute", compute }, /* healthy: all ranks compute for long */
	{ "slow", slow }, /* rank 1 sleeps in each of some steps */
	{ "stuck", stuck }, /* rank 2 blocks in read for a while */
	{ "hang", hang }, /* the same, until something is written to the FIFO $CHECKPOINT */
	{ "stop", stop }, /* rank 1 is stopped */
	{ "die", die }, /* rank 1 is killed, and an alarm ends the others */
	{ "deadlock", deadlock }, /* ranks 0 and 1 each receive from the other, until an alarm ends all */
	{ 0 },
};

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	dprintf(STDOUT_FILENO, "rank%d.pid=%d\n", rank, getpid());
	good_steps();
	for (int i = 1; i < argc; i++) {
		const struct phase *phase = phases;

		while (phase->name && strcmp(phase->name, argv[i]))
			phase++;
		if (!phase->name) {
			fprintf(stderr, "job: %s is no phase\n", argv[i]);
			MPI_Abort(MPI_COMM_WORLD, 2);
		}
		dprintf(STDOUT_FILENO, "rank%d.%s_ms=%lld\n", rank, phase->name, (long long)now_ms());
		phase->run();
		good_steps();
	}
	MPI_Finalize();
	return 0;
}
