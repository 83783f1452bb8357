/* Control verbs that the kernel refuses, and what a program does next. The fault strikes the server. */
#include "cm.h"
#include "traffic.h"

#include <sys/resource.h>

enum { MEMORY_LIMIT = 1 << 20, LARGE_BYTES = 4 << 20, NOBODY = 65534, RETRY_MS = 50, EMPTY_GID_OFFSET = 8 };

static bool registers(struct endpoint *end, size_t bytes)
{
	static char memory[LARGE_BYTES];
	struct ibv_mr *mr = ibv_reg_mr(end->pd, memory, bytes, IBV_ACCESS_LOCAL_WRITE);

	expect(mr || errno == ENOMEM, "ibv_reg_mr: %s", strerror(errno));
	return mr;
}

/* Root is not held to the limit. */
static struct endpoint *connect_under_limit(int link)
{
	check(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ MEMORY_LIMIT, MEMORY_LIMIT }), "setrlimit");
	check(setuid(NOBODY), "setuid (needs root)");
	return connect_endpoint(link, default_settings);
}

static void ask_in_vain(int link)
{
	struct endpoint *end = connect_endpoint(link, default_settings);

	ask_rounds(end, GOOD_ROUNDS);
	meet(link);
	post_receive(end);
	post_send(end);
	await_sends(end);
	expect_hang(end, try_await_receive);
}

static void take_last_request(struct endpoint *end)
{
	answer_rounds(end, GOOD_ROUNDS);
	post_receive(end);
	meet(end->link);
	await_receive(end);
}

static void retry_registration(int link)
{
	struct endpoint *end = connect_under_limit(link);

	take_last_request(end);
	do
		expect(!registers(end, LARGE_BYTES), "the registration should have failed");
	while (!poll(&(struct pollfd){ link, POLLIN }, 1, RETRY_MS));
}

static void drop_request(int link)
{
	struct endpoint *end = connect_under_limit(link);

	take_last_request(end);
	expect(!registers(end, LARGE_BYTES), "the registration should have failed");
	outlive_peer(link);
}

/* As a library does: it halves the size until that works, and tries once more for a feature that it can do without. */
static void probe_limits(int link)
{
	struct endpoint *end = connect_under_limit(link);

	for (size_t bytes = LARGE_BYTES; !registers(end, bytes); bytes /= 2)
		fact("refused_bytes", bytes);
	expect(!registers(end, LARGE_BYTES), "the registration should have failed");
	take_last_request(end);
	outlive_peer(link);
}

static void expect_server_error(int link)
{
	int status;

	expect(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == 1, "the server should have exited with 1");
}

static _Noreturn void exit_on(int error)
{
	expect(error, "the verb should have failed");
	fact("errno", error);
	exit(1);
}

static void use_empty_gid(int link)
{
	struct endpoint *end = open_endpoint(link, default_settings);

	end->remote = end->local;
	end->settings.gid_offset = EMPTY_GID_OFFSET;
	int error = move_to_rtr(end);
	destroy_endpoint(end);
	exit_on(error);
}

static void create_oversized_qp(int link)
{
	struct endpoint *end = open_endpoint(link, default_settings);
	struct ibv_qp_init_attr attr = { .send_cq = end->cq, .recv_cq = end->cq, .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1 } };
	struct ibv_device_attr limits;

	check(ibv_query_device(device(), &limits), "ibv_query_device");
	attr.cap.max_send_sge = limits.max_sge + 1;
	exit_on(ibv_create_qp(end->pd, &attr) ? 0 : errno);
}

static void bind_taken_port(int link)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr = device_address() };
	struct rdma_cm_id *first = cm_create_id();

	check(rdma_bind_addr(first, (struct sockaddr *)&address), "rdma_bind_addr");
	address.sin_port = rdma_get_src_port(first);
	exit_on(rdma_bind_addr(cm_create_id(), (struct sockaddr *)&address) ? errno : 0);
}

static void outlive_daemon(int link)
{
	struct endpoint *end = connect_endpoint(link, default_settings);

	ask_rounds(end, GOOD_ROUNDS);
	post_receive(end);
	meet(link);
	outlive_peer(link);
}

/* Soft-RoCE refuses the child's doorbell. On mlx5 the child writes to a copy of the queue, which the adapter never reads. */
static void daemonise(int link)
{
	struct endpoint *end = connect_endpoint(link, default_settings);
	struct ibv_send_wr *bad, request = { .wr_id = SEND_ID, .opcode = IBV_WR_SEND };

	answer_rounds(end, GOOD_ROUNDS);
	meet(link);
	if (fork())
		_exit(0);
	become("daemon");
	fact("errno", ibv_post_send(end->qp, &request, &bad));
	end->count.post_send++;
	expect_hang(end, try_await_sends);
}

static const struct mode modes[] = {
	{ "probe", "registrations fail on purpose, and later the server idles", ask_in_vain, probe_limits },
	{ "memlock", "a registration is over the limit, and is tried again for ever", ask_in_vain, retry_registration },
	{ "memlock-once", "it is tried once, and the request is dropped", ask_in_vain, drop_request },
	{ "gone-gid", "RTR with a GID index that is empty, then exit 1", expect_server_error, use_empty_gid },
	{ "bad-size", "a QP with too long a scatter list, then exit 1", expect_server_error, create_oversized_qp },
	{ "port-taken", "rdma_bind_addr on a port in use, then exit 1", expect_server_error, bind_taken_port },
	{ "daemon", "the queues are used after a fork", outlive_daemon, daemonise },
	{ 0 },
};

int main(int argc, char **argv)
{
	return run_mode(parse_command_line(argc, argv, modes, NULL));
}
