/* The command line: PROGRAM [MODE] [options]. */
#pragma once
#include "process.h"

#include <getopt.h>
#include <limits.h>

/* Exactly one of number, text and on is set. A table ends with an empty entry. */
struct flag {
	const char *name, *help;
	int *number;
	const char **text;
	bool *on;
};

/* Each end gets its socket to the other. A mode with no server is one process. */
struct mode {
	const char *name, *help;
	void (*client)(int link);
	void (*server)(int link);
	const char *server_name;
};

enum wait_style { WAIT_READ, WAIT_POLL, WAIT_POLL_TIMEOUT, WAIT_EPOLL, WAIT_NESTED, WAIT_URING, WAIT_BUSY };

static struct {
	const char *device, *server_device, *wait_name;
	enum wait_style wait;
	int hang, limit, traffic_class;
} options = { .wait_name = "read", .hang = 1, .limit = 120 };

static const struct flag common_flags[] = {
	{ "device", "RDMA device, also -d (the first)", .text = &options.device },
	{ "server-device", "the server's device (the same)", .text = &options.server_device },
	{ "wait", "read, poll, poll-timeout, epoll, nested, uring or busy (read)", .text = &options.wait_name },
	{ "hang", "seconds after which a hang ends (1)", .number = &options.hang },
	{ "limit", "seconds after which the run fails, 0 for never", .number = &options.limit },
	{ "traffic-class", "on RoCE, 4 times the DSCP (0)", .number = &options.traffic_class },
	{ 0 },
};

static inline _Noreturn void bad_usage(const char *problem, const char *word)
{
	fprintf(stderr, "%s: %s %s: see --help\n", program_invocation_short_name, problem, word);
	exit(2);
}

static inline void print_flags(const struct flag *flag)
{
	for (; flag && flag->name; flag++)
		printf("  --%-16s %s\n", flag->name, flag->help);
}

static inline _Noreturn void print_help(const struct mode *mode, const struct flag *own)
{
	printf("usage: %s [MODE] [options]\n\nmodes:\n", program_invocation_short_name);
	for (; mode->name; mode++)
		printf("  %-18s %s\n", mode->name, mode->help);
	printf("\noptions:\n");
	print_flags(own);
	print_flags(common_flags);
	exit(0);
}

static inline void set_flag(const struct flag *flag, const char *value)
{
	if (flag->on) {
		*flag->on = true;
	} else if (flag->text) {
		*flag->text = value;
	} else {
		char *end;
		long number = strtol(value, &end, 10);

		if (end == value || *end || number < 0 || number > INT_MAX)
			bad_usage("a whole number must follow", flag->name);
		*flag->number = number;
	}
}

static inline void parse_flags(int argc, char **argv, const struct mode *modes,
			       const struct flag *own)
{
	enum { MAX_FLAGS = 32 };
	const struct flag *tables[] = { own, common_flags }, *flags[MAX_FLAGS];
	struct option known[MAX_FLAGS] = { { "help", no_argument, NULL, 'h' } };
	int count = 1, letter, index;

	for (size_t i = 0; i < COUNT(tables); i++) {
		for (const struct flag *flag = tables[i]; flag && flag->name; flag++) {
			flags[count] = flag;
			known[count].name = flag->name;
			known[count++].has_arg = flag->on ? no_argument : required_argument;
		}
	}
	while ((letter = getopt_long(argc, argv, "d:h", known, &index)) != -1) {
		if (letter == 0)
			set_flag(flags[index], optarg);
		else if (letter == 'd')
			options.device = optarg;
		else if (letter == 'h')
			print_help(modes, own);
		else
			exit(2);
	}
}

static inline enum wait_style wait_style_named(const char *name)
{
	static const char *const names[] = { "read", "poll", "poll-timeout", "epoll", "nested", "uring", "busy" };

	for (size_t i = 0; i < COUNT(names); i++)
		if (!strcmp(name, names[i]))
			return i;
	bad_usage("unknown --wait", name);
}

/* With no MODE, the first one runs. */
static inline const struct mode *parse_command_line(int argc, char **argv,
						    const struct mode *modes,
						    const struct flag *own)
{
	parse_flags(argc, argv, modes, own);
	options.wait = wait_style_named(options.wait_name);
	if (options.hang == 0)
		bad_usage("at least 1 must follow", "--hang");
	if (optind == argc)
		return modes;
	if (optind + 1 < argc)
		bad_usage("unexpected argument", argv[optind + 1]);
	for (const struct mode *mode = modes; mode->name; mode++)
		if (!strcmp(mode->name, argv[optind]))
			return mode;
	bad_usage("unknown mode", argv[optind]);
}

static inline void refuse_busy_polling(void)
{
	if (options.wait == WAIT_BUSY)
		bad_usage("a sleeping waiter is needed, not --wait", "busy");
}
