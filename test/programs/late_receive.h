/* Orders a send before its receive, so that the sender is certain to get an RNR NAK. */
#pragma once
#include "traffic.h"

/* Timer code 0. */
enum { LONGEST_RNR_WAIT_MS = 655 };

enum { SHORT_DELAY_MS = 100 };

/* Half a period short, so that the last resend finds the receive even if timers run late. */
static inline int delay_for_rnr_waits(int waits)
{
	return waits * LONGEST_RNR_WAIT_MS - LONGEST_RNR_WAIT_MS / 2;
}

static inline void before_early_send(int link)
{
	meet(link);
}

static inline void after_early_send(int link)
{
	tell(link, 0);
}

/*
 * Returns delay_ms after the other end's post. Soft-RoCE on 5.10 resends inside the post call
 * until there is a receive, so word of the post may come only after the receive.
 */
static inline void before_late_receive(int link, int delay_ms)
{
	struct pollfd posted = { .fd = link, .events = POLLIN };

	meet(link);
	if (poll(&posted, 1, 1000) > 0)
		sleep_ms(delay_ms);
}

static inline void after_late_receive(int link)
{
	hear(link);
}

/* One round, with answer_late at the other end. Returns how long the send took, in ms. */
static inline int64_t ask_early(struct endpoint *end)
{
	post_receive(end);
	before_early_send(end->link);
	int64_t start = now_ms();
	post_send(end);
	after_early_send(end->link);
	await_sends(end);
	int64_t took = now_ms() - start;
	await_receive(end);
	return took;
}

/* The RNR NAKs that the port has sent, by mlx5's counter or Soft-RoCE's, or -1. */
static inline long refusals(struct endpoint *end)
{
	static const char *const names[] = { "out_of_buffer", "send_rnr_err" };
	char path[IBV_SYSFS_PATH_MAX + 64];
	long count = -1;

	for (int i = 0; i < 2 && count < 0; i++) {
		snprintf(path, sizeof(path), "%s/ports/1/hw_counters/%s", end->pd->context->device->ibdev_path, names[i]);
		FILE *file = fopen(path, "r");
		if (file && fscanf(file, "%ld", &count) != 1)
			count = -1;
		if (file)
			fclose(file);
	}
	return count;
}

/* An emulated device may take longer over a post than a short delay lasts, so that also waits for the NAK. */
static inline void answer_late(struct endpoint *end, int delay_ms)
{
	long earlier = delay_ms < SHORT_DELAY_MS ? refusals(end) : -1;

	before_late_receive(end->link, delay_ms);
	while (earlier >= 0 && refusals(end) == earlier)
		sleep_ms(1);
	post_receive(end);
	after_late_receive(end->link);
	answer(end, false);
}
