//go:build cgo

/*
 * Starts a command in the state that this process was started in. Go cannot: before any Go code
 * runs, its runtime has replaced ignored signals with handlers, unblocked the fatal ones, raised the
 * open-file limit and opened /dev/null on closed standard streams.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spawn_linux.h"

/* What Economize changes. The second holds the flags of PR_SET_THP_DISABLE above its lowest bit. */
struct economy {
	unsigned long timer_slack, no_huge_pages;
};

static struct economy get_economy(void)
{
	return (struct economy){ prctl(PR_GET_TIMERSLACK, 0, 0, 0, 0), prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) };
}

static void set_economy(struct economy economy)
{
	prctl(PR_SET_TIMERSLACK, economy.timer_slack, 0, 0, 0);
	prctl(PR_SET_THP_DISABLE, economy.no_huge_pages & 1, economy.no_huge_pages & ~1UL, 0, 0);
}

static struct {
	struct economy economy;
	sigset_t ignored, blocked;
	struct rlimit files;
	bool closed[STDERR_FILENO + 1];
} original;

__attribute__((constructor)) static void remember_original(void)
{
	struct sigaction action;

	for (int number = 1; number < NSIG; number++)
		if (!sigaction(number, NULL, &action) && action.sa_handler == SIG_IGN)
			sigaddset(&original.ignored, number);
	sigprocmask(SIG_BLOCK, NULL, &original.blocked);
	getrlimit(RLIMIT_NOFILE, &original.files);
	original.economy = get_economy();
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		original.closed[fd] = fcntl(fd, F_GETFD) < 0;
}

static void restore_original(void)
{
	for (int number = 1; number < NSIG; number++) {
		struct sigaction action = { .sa_handler = sigismember(&original.ignored, number) == 1 ? SIG_IGN : SIG_DFL };

		sigaction(number, &action, NULL);
	}
	setrlimit(RLIMIT_NOFILE, &original.files);
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (original.closed[fd])
			close(fd);
	/* Last, so that no handler of Go's can run in the child. */
	sigprocmask(SIG_SETMASK, &original.blocked, NULL);
}

/* libc's wrappers would change the ids of the parent's threads too, whose list a vfork child shares. */
static bool become(const struct launch_user *user)
{
#ifdef SYS_setuid32
	enum { SETGROUPS = SYS_setgroups32, SETGID = SYS_setgid32, SETUID = SYS_setuid32 };
#else
	enum { SETGROUPS = SYS_setgroups, SETGID = SYS_setgid, SETUID = SYS_setuid };
#endif

	return !syscall(SETGROUPS, user->group_count, user->groups) && !syscall(SETGID, user->gid) &&
	       !syscall(SETUID, user->uid);
}

pid_t launch_spawn(const char *path, char *const *argv, char *const *envp, const struct launch_user *user)
{
	/* The child writes this, in the memory that it shares until its exec. */
	volatile int failure = 0;
	struct economy ours = get_economy();
	sigset_t all, before;
	pid_t pid;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	/* The child cannot do this: it shares our memory's setting, and would keep our slack as its default. */
	set_economy(original.economy);
	pid = vfork();
	if (pid == 0) {
		if (!user || become(user)) {
			restore_original();
			execve(path, argv, envp);
		}
		failure = errno;
		_exit(127);
	}
	if (pid < 0)
		failure = errno;
	else if (failure)
		waitpid(pid, NULL, 0);
	set_economy(ours);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return failure ? -failure : pid;
}
