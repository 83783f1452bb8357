/* Facts, failure, time and threads. Include this, or a header that does, before any other. */
#pragma once
#define _GNU_SOURCE

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Emulation causes shorter stalls by itself, so a fault must last at least this long. */
enum { STALL_MS = 500 };

static const char *role = "client";
static pid_t first_process;
static volatile sig_atomic_t hang_expected, hang_over;

/* Ends every process: the first one exits on SIGUSR1, and the others die with their parent. */
static inline _Noreturn void fail(void)
{
	if (first_process && first_process != getpid())
		kill(first_process, SIGUSR1);
	_exit(1);
}

__attribute__((format(printf, 1, 2))) static inline _Noreturn void die(const char *format, ...)
{
	char text[256];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	dprintf(STDERR_FILENO, "%s: %s: %s\n", program_invocation_short_name, role, text);
	fail();
}

#define expect(condition, ...) ((condition) ? (void)0 : die(__VA_ARGS__))

/* For calls that return 0, an errno, or -1 with errno set. */
static inline void check(int result, const char *what)
{
	expect(result == 0, "%s: %s", what, strerror(result > 0 ? result : errno));
}

/* For calls that return NULL with errno set. */
static inline void *need(void *pointer, const char *what)
{
	expect(pointer, "%s: %s", what, strerror(errno));
	return pointer;
}

/* One unbuffered write a line, so that the lines of two processes never mix. */
static inline void fact(const char *key, long long value)
{
	dprintf(STDOUT_FILENO, "%s.%s=%lld\n", role, key, value);
}

static inline void text_fact(const char *key, const char *value)
{
	dprintf(STDOUT_FILENO, "%s.%s=%s\n", role, key, value);
}

static inline int64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static inline int64_t now_ms(void)
{
	return now_ns() / 1000000;
}

static inline void sleep_ms(int ms)
{
	struct timespec left = { ms / 1000, ms % 1000 * 1000000L };

	while (nanosleep(&left, &left) && errno == EINTR)
		;
}

static inline void expect_stall(int64_t ms)
{
	fact("stall_ms", ms);
	expect(ms >= STALL_MS, "the stall lasted %lld ms, less than %d", (long long)ms, STALL_MS);
}

static inline void name_thread(const char *name)
{
	check(prctl(PR_SET_NAME, name), "naming the thread");
}

static inline pthread_t start_thread(void *(*body)(void *), void *argument)
{
	pthread_t thread;

	check(pthread_create(&thread, NULL, body, argument), "pthread_create");
	return thread;
}

/* The calling thread's id in /proc, which in a pid namespace need not be gettid(). */
static inline int proc_id(void)
{
	char link[64] = "";

	expect(readlink("/proc/thread-self", link, sizeof(link) - 1) > 0, "/proc is not mounted");
	return atoi(strrchr(link, '/') + 1);
}

static inline char thread_state(int id)
{
	char path[64], state = 0;

	snprintf(path, sizeof(path), "/proc/%d/stat", id);
	FILE *file = need(fopen(path, "r"), path);
	expect(fscanf(file, "%*d (%*[^)]) %c", &state) == 1, "cannot parse %s", path);
	fclose(file);
	return state;
}

/* 'S' is asleep and 'T' stopped. */
static inline void await_state(int id, char state)
{
	while (thread_state(id) != state)
		sleep_ms(1);
}

static inline void on_alarm(int signal)
{
	static const char message[] = "still running after --limit seconds\n";

	if (hang_expected) {
		hang_over = true;
		return;
	}
	(void)!write(STDERR_FILENO, message, sizeof(message) - 1);
	fail();
}

/* Without SA_RESTART, so that the signal ends a blocking read. */
static inline void handle_signal(int signal, void (*handler)(int))
{
	struct sigaction action = { .sa_handler = handler };

	check(sigaction(signal, &action, NULL), "sigaction");
}

/* 0 cancels. The alarm repeats, in case the first one lands just before a blocking call. */
static inline void set_alarm(int seconds)
{
	struct itimerval timer = { .it_value.tv_sec = seconds, .it_interval.tv_usec = 100000 };

	handle_signal(SIGALRM, on_alarm);
	check(setitimer(ITIMER_REAL, &timer, NULL), "setitimer");
}
