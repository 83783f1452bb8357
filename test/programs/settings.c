/* QPs whose settings cannot carry their work, and a registration that no longer fits its buffer. */
#include "traffic.h"

enum { ACK_TIMEOUT_134_MS = 15, GRH_BYTES = 40, SETTLE_MS = 200 };

static int retries = 7;

static struct settings with_big_mtu(void)
{
	struct settings settings = default_settings;

	settings.path_mtu = IBV_MTU_4096;
	settings.ack_timeout = ACK_TIMEOUT_134_MS;
	settings.retry_count = retries;
	expect(port_of(device()).active_mtu < settings.path_mtu, "the link carries 4096 bytes: lower its MTU");
	return settings;
}

static void expect_failure(struct endpoint *end)
{
	try_await_sends(end);
	expect(end->status != IBV_WC_SUCCESS, "the request should have failed");
	fact("status", end->status);
	sleep_ms(SETTLE_MS);
}

static void small_messages(int link)
{
	ask_rounds(connect_endpoint(link, with_big_mtu()), GOOD_ROUNDS);
}

static void big_message(int link)
{
	struct endpoint *end = connect_endpoint(link, with_big_mtu());

	ask_rounds(end, GOOD_ROUNDS);
	post(end, IBV_WR_SEND, BUFFER_BYTES);
	if (retries < 7)
		expect_failure(end);
	else
		expect_hang(end, try_await_sends);
}

static void receive_with_big_mtu(int link)
{
	struct endpoint *end = connect_endpoint(link, with_big_mtu());

	answer_rounds(end, GOOD_ROUNDS);
	post_receive_of(end, BUFFER_BYTES);
	outlive_peer(link);
}

static struct endpoint *post_read(int link, int read_depth)
{
	struct settings settings = default_settings;

	settings.read_depth = read_depth;
	struct endpoint *end = connect_endpoint(link, settings);
	post(end, IBV_WR_RDMA_READ, MESSAGE_BYTES);
	return end;
}

static void read_once(int link)
{
	await_sends(post_read(link, 1));
}

static void read_without_depth(int link)
{
	expect_hang(post_read(link, 0), try_await_sends);
}

static void read_and_fail(int link)
{
	expect_failure(post_read(link, 1));
}

static void allow_reads(int link)
{
	connect_endpoint(link, default_settings);
	outlive_peer(link);
}

static void allow_no_reads(int link)
{
	struct settings settings = default_settings;

	settings.responder_depth = 0;
	connect_endpoint(link, settings);
	outlive_peer(link);
}

static struct endpoint *open_datagrams(int link)
{
	struct settings settings = default_settings;

	settings.datagram = true;
	struct endpoint *end = open_endpoint(link, settings);
	exchange_addresses(end);
	check(ibv_modify_qp(end->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTR }, IBV_QP_STATE), "moving the QP to RTR");
	check(ibv_modify_qp(end->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS }, IBV_QP_STATE | IBV_QP_SQ_PSN), "moving the QP to RTS");
	post_receive_of(end, GRH_BYTES);
	meet(link);
	return end;
}

static void send_datagram(int link, uint32_t qkey)
{
	struct endpoint *end = open_datagrams(link);
	struct ibv_ah_attr path = path_to_peer(end);
	struct ibv_send_wr *bad, request = {
		.wr_id = SEND_ID,
		.opcode = IBV_WR_SEND,
		.wr.ud = { need(ibv_create_ah(end->pd, &path), "ibv_create_ah"), end->remote.qpn, qkey },
	};

	check(ibv_post_send(end->qp, &request, &bad), "ibv_post_send");
	end->count.post_send++;
	await_sends(end);
	expect_hang(end, try_await_receive);
}

static void right_qkey(int link)
{
	send_datagram(link, QKEY);
}

static void wrong_qkey(int link)
{
	send_datagram(link, QKEY + 1);
}

static void never_reply(int link)
{
	open_datagrams(link);
	outlive_peer(link);
}

static char *map_buffer(void *at)
{
	char *buffer = mmap(at, BUFFER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE | (at ? MAP_FIXED : 0), -1, 0);

	expect(buffer != MAP_FAILED, "mmap: %s", strerror(errno));
	return buffer;
}

/* The client spins until the server's write shows in a buffer that it has mapped anew. */
static void await_write(int link, bool registers_again)
{
	struct endpoint *end = open_endpoint(link, default_settings);
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
	volatile char *buffer = map_buffer(NULL);
	struct ibv_mr *mr = need(ibv_reg_mr(end->pd, (void *)buffer, BUFFER_BYTES, access), "ibv_reg_mr");

	sleep_ms(SETTLE_MS);
	if (registers_again)
		check(ibv_dereg_mr(mr), "ibv_dereg_mr");
	map_buffer((void *)buffer);
	if (registers_again)
		mr = need(ibv_reg_mr(end->pd, (void *)buffer, BUFFER_BYTES, access), "ibv_reg_mr");
	end->local.buffer = (uintptr_t)buffer;
	end->local.rkey = mr->rkey;
	exchange_addresses(end);
	make_ready(end);
	meet(link);
	hang_expected = true;
	set_alarm(options.hang);
	while (!*buffer && !hang_over)
		;
	set_alarm(0);
	expect(*buffer == registers_again, "the write %s", registers_again ? "did not show" : "showed");
	hear(link);
}

static void remapped(int link)
{
	await_write(link, true);
}

static void unmapped(int link)
{
	await_write(link, false);
}

static void write_flag(int link)
{
	struct endpoint *end = connect_endpoint(link, default_settings);

	end->buffer.out[0] = 1;
	post(end, IBV_WR_RDMA_WRITE, 1);
	await_sends(end);
	tell(link, 0);
	outlive_peer(link);
}

/* mlx5 lists an address's RoCE v1 GID just before its RoCE v2 one. The caller gives the subnet a route. */
static void send_to_other_subnet(int link, int gid_offset)
{
	static const uint8_t far_away[] = { 198, 51, 100, 7 };
	struct settings settings = default_settings;

	settings.gid_offset = gid_offset;
	struct endpoint *end = open_endpoint(link, settings);
	end->remote = end->local;
	memcpy(&end->remote.gid.raw[12], far_away, sizeof(far_away));
	make_ready(end);
	post(end, IBV_WR_SEND, MESSAGE_BYTES);
	fact("posted", 1);
	expect_hang(end, try_await_sends);
}

static void by_roce_v1(int link)
{
	send_to_other_subnet(link, -1);
}

static void by_roce_v2(int link)
{
	send_to_other_subnet(link, 0);
}

static const struct mode modes[] = {
	{ "small-messages", "the path MTU is above the link's, and no message is", small_messages, receive_with_big_mtu },
	{ "big-mtu", "one message is", big_message, receive_with_big_mtu },
	{ "v1-far", "a send to another subnet, from a RoCE v1 GID", by_roce_v1 },
	{ "v2-far", "the same from a RoCE v2 GID, to a host that is not there", by_roce_v2 },
	{ "read", "an RDMA read", read_once, allow_reads },
	{ "no-read-depth", "the same with max_rd_atomic 0", read_without_depth, allow_reads },
	{ "no-responder-depth", "the same with max_dest_rd_atomic 0 at the server", read_and_fail, allow_no_reads },
	{ "right-qkey", "a datagram that gets no reply", right_qkey, never_reply },
	{ "wrong-qkey", "the same with another Q_Key than the server's", wrong_qkey, never_reply },
	{ "remapped", "a buffer is mapped anew, and registered again", remapped, write_flag },
	{ "unmapped", "it is not, and a write lands in the old page", unmapped, write_flag },
	{ 0 },
};

static const struct flag flags[] = {
	{ "retries", "retry_cnt in big-mtu, which hangs at 7 and else fails (7)", .number = &retries },
	{ 0 },
};

int main(int argc, char **argv)
{
	return run_mode(parse_command_line(argc, argv, modes, flags));
}
