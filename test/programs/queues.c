/* Queues that stand still because of the program itself, and those that do so in health. */
#include "traffic.h"

enum { STILL_MS = 900 };

static struct endpoint *start_client(int link, bool signals_by_choice)
{
	struct settings settings = default_settings;

	settings.signals_by_choice = signals_by_choice;
	struct endpoint *end = connect_endpoint(link, settings);
	ask_rounds(end, GOOD_ROUNDS);
	post_receive(end);
	meet(link);
	return end;
}

static struct endpoint *start_server(int link)
{
	struct endpoint *end = connect_endpoint(link, default_settings);

	answer_rounds(end, GOOD_ROUNDS);
	post_receive(end);
	meet(link);
	return end;
}

static void waiting_client(int link)
{
	struct endpoint *end = start_client(link, false);
	int64_t start = now_ms();

	post_send(end);
	await_sends(end);
	await_receive(end);
	expect_stall(now_ms() - start);
	close_endpoint(end);
}

/* It collects the reply only after the server has had time to collect the request. */
static void overlapping_client(int link)
{
	struct endpoint *end = start_client(link, false);

	post_send(end);
	hear(link);
	await_sends(end);
	await_receive(end);
	close_endpoint(end);
}

static void absent_server(int link)
{
	struct endpoint *end = start_server(link);

	sleep_ms(STILL_MS);
	answer(end, false);
	close_endpoint(end);
}

static void overlapping_server(int link)
{
	struct endpoint *end = start_server(link);

	sleep_ms(STILL_MS);
	tell(link, 0);
	answer(end, false);
	close_endpoint(end);
}

/* Returns 0, or the error of a post that failed. */
static int try_write(struct endpoint *end, bool signalled)
{
	struct ibv_sge sge = { (uintptr_t)end->buffer.out, MESSAGE_BYTES, end->mr->lkey };
	struct ibv_send_wr *bad, request = {
		.wr_id = SEND_ID,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = signalled ? IBV_SEND_SIGNALED : 0,
		.wr.rdma = { end->remote.buffer, end->remote.rkey },
	};
	int error = ibv_post_send(end->qp, &request, &bad);

	end->count.post_send += signalled && !error;
	return error;
}

/* Fills the send queue, and then tries in vain to post. */
static void write_against_full_queue(struct endpoint *end, bool signalled)
{
	for (int posted = 0; !try_write(end, signalled); posted++)
		expect(posted < 2 * QUEUE_DEPTH, "the send queue drains by itself");
	for (int64_t until = now_ms() + STILL_MS; now_ms() < until;)
		expect(try_write(end, signalled) == ENOMEM, "a post to the full queue did not fail");
}

static void unsignalled_client(int link)
{
	struct endpoint *end = start_client(link, true);

	write_against_full_queue(end, false);
	close_endpoint(end);
}

static void uncollecting_client(int link)
{
	struct endpoint *end = start_client(link, true);

	write_against_full_queue(end, true);
	await_sends(end);
	post_send(end);
	await_sends(end);
	await_receive(end);
	close_endpoint(end);
}

static void waiting_server(int link)
{
	struct endpoint *end = start_server(link);

	answer(end, false);
	close_endpoint(end);
}

/* Rests with completions left to gather, and unsignalled writes after the last of them. */
static void resting_client(int link)
{
	struct endpoint *end = start_client(link, true);

	for (int i = 1; i < QUEUE_DEPTH / 2; i++)
		check(try_write(end, i % 8 == 0), "ibv_post_send");
	sleep_ms(STILL_MS);
	close_endpoint(end);
}

static void passive_server(int link)
{
	close_endpoint(start_server(link));
}

static const struct mode modes[] = {
	{ "resting", "unsignalled writes and their completions are left lying", resting_client, passive_server },
	{ "not-polling", "the server leaves a request in its CQ", waiting_client, absent_server },
	{ "overlap", "the same, while the client does other work", overlapping_client, overlapping_server },
	{ "unsignalled", "the send queue fills, with nothing signalled", unsignalled_client, passive_server },
	{ "uncollected", "the send queue fills, and its CQ is not polled", uncollecting_client, waiting_server },
	{ 0 },
};

int main(int argc, char **argv)
{
	return run_mode(parse_command_line(argc, argv, modes, NULL));
}
