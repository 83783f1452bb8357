/* The two processes, and the socket (the link) that puts their steps in order. */
#pragma once
#include "options.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

static inline void link_write(int link, const void *data, size_t size)
{
	expect(send(link, data, size, MSG_NOSIGNAL) == (ssize_t)size, "the other end is gone");
}

static inline void link_read(int link, void *data, size_t size)
{
	expect(recv(link, data, size, MSG_WAITALL) == (ssize_t)size, "the other end is gone");
}

static inline void tell(int link, int64_t value)
{
	link_write(link, &value, sizeof(value));
}

static inline int64_t hear(int link)
{
	int64_t value;

	link_read(link, &value, sizeof(value));
	return value;
}

/* Returns once both ends have called it. */
static inline void meet(int link)
{
	tell(link, 0);
	hear(link);
}

/* Blocks, outside any RDMA call, until the other end has exited. */
static inline void outlive_peer(int link)
{
	char byte;

	while (read(link, &byte, 1) > 0)
		;
}

/* The caller's next sleep must be its wait for a completion. */
static inline void announce_wait(int link)
{
	tell(link, proc_id());
}

/* Returns the id of the other end's thread, once it is in the wait that it announced. */
static inline int await_waiter(int link)
{
	int id = hear(link);

	if (options.wait != WAIT_BUSY)
		await_state(id, 'S');
	return id;
}

static inline void become(const char *name)
{
	role = name;
	name_thread(name);
	fact("pid", getpid());
	set_alarm(options.limit);
}

/* Call before opening a device. Returns the link to the new process. */
static inline int start_peer(const char *name, void (*body)(int link))
{
	int link[2];

	check(socketpair(AF_UNIX, SOCK_STREAM, 0, link), "socketpair");
	pid_t child = fork();
	expect(child >= 0, "fork: %s", strerror(errno));
	if (child > 0) {
		close(link[1]);
		return link[0];
	}
	check(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
	close(link[0]);
	if (options.server_device)
		options.device = options.server_device;
	become(name);
	body(link[1]);
	exit(0);
}

static inline void finish_peer(int link)
{
	int status;

	close(link);
	/* A mode that kills its peer has already collected it. */
	if (wait(&status) > 0)
		expect(status == 0, "the other end failed with wait status %#x", status);
}

/* No signal ends the wait inside a destroy call, so this thread ends the process around it. */
static inline void *end_hang(void *link)
{
	name_thread("watchdog");
	sleep_ms(options.hang * 1000);
	fact("hung", 1);
	finish_peer(*(int *)link);
	_exit(0);
}

static inline void expect_peer_killed(void)
{
	int status;

	expect(wait(&status) > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL,
	       "the other end was not killed");
}

static inline void on_peer_failure(int signal)
{
	_exit(1);
}

/* The process that was started is the client. */
static inline int run_mode(const struct mode *mode)
{
	int link = -1;

	first_process = getpid();
	handle_signal(SIGUSR1, on_peer_failure);
	if (mode->server)
		link = start_peer(mode->server_name ? mode->server_name : "server", mode->server);
	become("client");
	mode->client(link);
	/* A poller that slept while its peer exits would be seen to have ended its hang. */
	if (mode->server && !(hang_over && options.wait == WAIT_BUSY))
		finish_peer(link);
	return 0;
}
