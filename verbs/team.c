//go:build linux && cgo

#define _GNU_SOURCE
#include "team.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { STACK_SIZE = 512 << 10 };

int64_t rt_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

struct rt_team *rt_team_create(struct rt_plan plan, uint32_t size)
{
	struct rt_team *team = calloc(1, sizeof(*team));

	if (!team)
		return NULL;
	pthread_mutex_init(&team->lock, NULL);
	pthread_cond_init(&team->released, NULL);
	team->plan = plan;
	team->workers = calloc(size, sizeof(*team->workers));
	while (team->workers && team->size < size) {
		struct rt_worker *worker = &team->workers[team->size++];

		worker->team = team;
		worker->buckets = calloc(RT_BUCKETS, sizeof(*worker->buckets));
		worker->ring.capacity = plan.ring_capacity;
		if (plan.ring_capacity)
			worker->ring.stamps = calloc(plan.ring_capacity, sizeof(struct rt_stamp));
		if (!worker->buckets || (plan.ring_capacity && !worker->ring.stamps))
			break;
		if (team->size == size)
			return team;
	}
	rt_team_destroy(team);
	return NULL;
}

void rt_team_destroy(struct rt_team *team)
{
	for (uint32_t i = 0; i < team->size; i++) {
		free(team->workers[i].buckets);
		free(team->workers[i].ring.stamps);
	}
	pthread_cond_destroy(&team->released);
	pthread_mutex_destroy(&team->lock);
	free(team->workers);
	free(team);
}

static void *work(void *argument)
{
	struct rt_worker *worker = argument;
	struct rt_failure failure;

	prctl(PR_SET_NAME, worker->team->plan.name);
	worker->tid = syscall(SYS_gettid);
	failure = worker->role == RT_ROUNDS ? rt_run_rounds(worker) : rt_run_flood(worker);
	if (failure.call)
		rt_team_abort(worker->team, failure);
	else
		__atomic_store_n(&worker->finished, true, __ATOMIC_RELEASE);
	return NULL;
}

// The threads inherit a full signal mask, so that no signal for Go interrupts a timed wait.
void rt_team_start(struct rt_team *team)
{
	pthread_attr_t attributes;
	sigset_t all, before;
	int error = 0;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	for (uint32_t i = 0; i < team->size && !error; i++) {
		error = pthread_create(&team->workers[i].thread, &attributes, work, &team->workers[i]);
		team->workers[i].started = !error;
	}
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pthread_attr_destroy(&attributes);
	if (error)
		rt_team_abort(team, RT_FAILED("pthread_create", error));
}

void rt_team_stop(struct rt_team *team)
{
	__atomic_store_n(&team->stopping, true, __ATOMIC_RELAXED);
}

// The flag is set before the queues are flushed. So a thread that sleeps without having seen it
// had posted before the flush, and is woken by it.
void rt_team_abort(struct rt_team *team, struct rt_failure failure)
{
	bool first;

	pthread_mutex_lock(&team->lock);
	first = !__atomic_exchange_n(&team->aborted, true, __ATOMIC_SEQ_CST);
	if (first)
		team->failure = failure;
	pthread_cond_broadcast(&team->released);
	pthread_mutex_unlock(&team->lock);

	for (uint32_t i = 0; first && i < team->size; i++) {
		if (!__atomic_load_n(&team->workers[i].finished, __ATOMIC_ACQUIRE))
			rt_conn_break(team->workers[i].conn);
	}
}

void rt_team_join(struct rt_team *team)
{
	for (uint32_t i = 0; i < team->size; i++) {
		if (team->workers[i].started)
			pthread_join(team->workers[i].thread, NULL);
	}
}

struct rt_progress rt_team_progress(struct rt_team *team)
{
	struct rt_progress sum = {0};

	for (uint32_t i = 0; i < team->size; i++) {
		sum.rounds += __atomic_load_n(&team->workers[i].rounds, __ATOMIC_RELAXED);
		sum.stalls += __atomic_load_n(&team->workers[i].stalls, __ATOMIC_RELAXED);
	}
	return sum;
}

enum rt_farewell rt_verdict(const struct rt_worker *worker, int64_t rounds, int64_t now)
{
	const struct rt_plan *plan = &worker->team->plan;

	if (__atomic_load_n(&worker->team->stopping, __ATOMIC_RELAXED))
		return RT_INTERRUPTED;
	if (plan->rounds && rounds + 1 >= plan->rounds)
		return RT_FINISHED;
	if (plan->duration && now - worker->began >= plan->duration)
		return RT_FINISHED;
	if (plan->max_stalls && rt_team_progress(worker->team).stalls >= plan->max_stalls)
		return RT_FINISHED;
	return RT_NOT_LAST;
}

enum rt_farewell rt_meet(struct rt_worker *worker, enum rt_farewell verdict)
{
	struct rt_team *team = worker->team;
	uint64_t meeting;

	if (team->size == 1)
		return verdict;
	pthread_mutex_lock(&team->lock);
	meeting = team->meetings;
	if (++team->arrived == team->size) {
		team->arrived = 0;
		team->meetings++;
		team->verdict = verdict;
		pthread_cond_broadcast(&team->released);
	}
	while (team->meetings == meeting && !team->aborted)
		pthread_cond_wait(&team->released, &team->lock);
	verdict = team->verdict;
	pthread_mutex_unlock(&team->lock);
	return verdict;
}

static uint32_t bucket_of(uint64_t duration)
{
	int shift;
	uint64_t bucket;

	if (duration < 2 << RT_BUCKET_BITS)
		return duration;
	shift = 63 - __builtin_clzll(duration) - RT_BUCKET_BITS;
	bucket = ((uint64_t)shift << RT_BUCKET_BITS) + (duration >> shift);
	return bucket < RT_BUCKETS ? bucket : RT_BUCKETS - 1;
}

int64_t rt_bucket_floor(uint32_t bucket)
{
	int shift = (int)(bucket >> RT_BUCKET_BITS) - 1;

	return shift <= 0 ? bucket : (int64_t)(bucket - (shift << RT_BUCKET_BITS)) << shift;
}

void rt_count(struct rt_worker *worker, int64_t duration)
{
	worker->buckets[bucket_of(duration)]++;
	if (duration > worker->longest)
		worker->longest = duration;
	if (duration >= worker->team->plan.stall)
		__atomic_store_n(&worker->stalls, worker->stalls + 1, __ATOMIC_RELAXED);
	__atomic_store_n(&worker->rounds, worker->rounds + 1, __ATOMIC_RELAXED);
}

void rt_stamp(struct rt_worker *worker, struct rt_stamp stamp)
{
	struct rt_ring *ring = &worker->ring;

	if (!ring->stamps)
		return;
	if (ring->written - __atomic_load_n(&ring->read, __ATOMIC_ACQUIRE) == ring->capacity) {
		__atomic_store_n(&ring->lost, ring->lost + 1, __ATOMIC_RELAXED);
		return;
	}
	ring->stamps[ring->written & (ring->capacity - 1)] = stamp;
	__atomic_store_n(&ring->written, ring->written + 1, __ATOMIC_RELEASE);
}
