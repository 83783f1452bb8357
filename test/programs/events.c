/* Events that nobody reads, that the wrong thread reads, or that never come. */
#include "cm.h"
#include "traffic.h"

#include <sched.h>

static int watch_edges(int descriptor)
{
	int epoll = epoll_create1(0);

	check(fcntl(descriptor, F_SETFL, O_NONBLOCK), "fcntl");
	check(epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &(struct epoll_event){ EPOLLIN | EPOLLET }), "epoll");
	return epoll;
}

static bool edge_comes(int epoll)
{
	return epoll_wait(epoll, &(struct epoll_event){}, 1, -1) > 0;
}

static void expect_no_edge(int epoll)
{
	hang_expected = true;
	set_alarm(options.hang);
	expect(!edge_comes(epoll), "epoll_wait returned, but should hang");
	set_alarm(0);
}

static bool take_event(struct endpoint *end)
{
	struct ibv_cq *cq;
	void *context;

	if (ibv_get_cq_event(end->channel, &cq, &context))
		return false;
	ibv_ack_cq_events(cq, 1);
	return true;
}

static void serve(struct endpoint *end)
{
	arm(end, false);
	drain(end);
}

/* Two CQs on one channel get a message each before the loop wakes. It reads so many events, and serves so many CQs. */
static void wake_once(int link, int events, int cqs)
{
	struct settings shared = default_settings;
	struct endpoint *ends[2] = { connect_endpoint(link, shared) };

	shared.channel = ends[0]->channel;
	ends[1] = connect_endpoint(link, shared);
	int epoll = watch_edges(shared.channel->fd);
	for (int i = 0; i < 2; i++)
		post_receive(ends[i]);
	meet(link);
	hear(link);
	sleep_ms(POLL_TIMEOUT_MS); /* an adapter may deliver the second event after the sender has its ACK */
	expect(edge_comes(epoll), "no edge came");
	for (int i = 0; i < events; i++)
		expect(take_event(ends[0]), "no event to read");
	for (int i = 0; i < cqs; i++)
		serve(ends[i]);
	expect_no_edge(epoll);
}

static void edge_healthy(int link)
{
	wake_once(link, 2, 2);
}

static void edge(int link)
{
	wake_once(link, 1, 1);
}

static void edge_stale(int link)
{
	wake_once(link, 1, 2);
}

static void send_on_two(int link)
{
	struct endpoint *ends[2] = { connect_endpoint(link, default_settings) };

	ends[1] = connect_endpoint(link, default_settings);
	meet(link);
	for (int i = 0; i < 2; i++) {
		post_send(ends[i]);
		await_sends(ends[i]);
	}
	tell(link, 0);
	outlive_peer(link);
}

static void cm_edge(int link)
{
	struct sockaddr_in own = { .sin_family = AF_INET, .sin_addr = device_address() };
	struct rdma_event_channel *channel = need(rdma_create_event_channel(), "rdma_create_event_channel");
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	/* Each call on an id with no channel returns once its event has come. The route's is then queued at once. */
	for (int i = 0; i < 2; i++) {
		id = cm_create_id();
		check(rdma_resolve_addr(id, (struct sockaddr *)&own, (struct sockaddr *)&own, RESOLVE_TIMEOUT_MS), "rdma_resolve_addr");
		check(rdma_migrate_id(id, channel), "rdma_migrate_id");
		check(rdma_resolve_route(id, RESOLVE_TIMEOUT_MS), "rdma_resolve_route");
	}
	sleep_ms(POLL_TIMEOUT_MS);
	int epoll = watch_edges(channel->fd);
	expect(edge_comes(epoll), "no edge came");
	check(rdma_get_cm_event(channel, &event), "rdma_get_cm_event");
	rdma_ack_cm_event(event);
	expect_no_edge(epoll);
}

static struct endpoint *connect_to_itself(bool srq)
{
	struct settings settings = default_settings;

	settings.srq = srq;
	struct endpoint *end = open_endpoint(-1, settings);
	end->remote = end->local;
	make_ready(end);
	return end;
}

static void move_to(struct endpoint *end, enum ibv_qp_state state)
{
	check(ibv_modify_qp(end->qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE), "ibv_modify_qp");
}

/* The event that an SRQ's limit raises is announced by an edge, and the loop leaves it there. */
static void async_edge(int link)
{
	struct endpoint *end = connect_to_itself(true);
	int epoll = watch_edges(device()->async_fd);

	post_receive(end);
	post_receive(end);
	check(ibv_modify_srq(end->srq, &(struct ibv_srq_attr){ .srq_limit = 2 }, IBV_SRQ_LIMIT), "ibv_modify_srq");
	post_send(end);
	expect(edge_comes(epoll), "no edge came");
	expect_no_edge(epoll);
}

static void *await_async_event(void *unused)
{
	struct ibv_async_event event;

	expect(ibv_get_async_event(device(), &event), "an event came: %s", ibv_event_type_str(event.event_type));
	return NULL;
}

/* Only a QP with an SRQ raises IBV_EVENT_QP_LAST_WQE_REACHED. */
static void last_wqe(int link)
{
	move_to(connect_to_itself(false), IBV_QPS_ERR);
	hang_expected = true;
	set_alarm(options.hang);
	await_async_event(NULL);
}

static void async_idle(int link)
{
	struct endpoint *end = connect_to_itself(false);

	start_thread(await_async_event, NULL);
	move_to(end, IBV_QPS_ERR);
	sleep_ms(options.hang * 1000);
}

static bool thief_returns;
static _Atomic int thief_id;

/* With one CPU for both threads, the thief always runs first. */
static void *steal(void *end)
{
	name_thread("thief");
	check(pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){ 1 }), "SCHED_FIFO (needs root)");
	thief_id = proc_id();
	do {
		expect(poll(&(struct pollfd){ ((struct endpoint *)end)->channel->fd, POLLIN }, 1, -1) > 0 && take_event(end), "no event to take");
		serve(end);
	} while (thief_returns);
	for (;;)
		pause();
	return NULL;
}

static void stolen(int link)
{
	struct endpoint *end = connect_endpoint(link, default_settings);
	cpu_set_t first = {};
	sigset_t alarm;

	expect(options.wait == WAIT_POLL || options.wait == WAIT_EPOLL || options.wait == WAIT_READ, "use --wait read, poll or epoll");
	CPU_SET(0, &first);
	check(sched_setaffinity(0, sizeof(first), &first), "sched_setaffinity");
	ask_rounds(end, GOOD_ROUNDS);
	/* The last arming may have raised an event for a completion that was polled. */
	while (poll(&(struct pollfd){ end->channel->fd, POLLIN }, 1, POLL_TIMEOUT_MS) > 0)
		take_event(end);
	serve(end);
	post_receive(end);
	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	pthread_sigmask(SIG_BLOCK, &alarm, NULL);
	start_thread(steal, end);
	pthread_sigmask(SIG_UNBLOCK, &alarm, NULL);
	while (!thief_id)
		sleep_ms(1);
	await_state(thief_id, 'S');
	announce_wait(link);
	expect_hang(end, sleep_for_event);
}

static void pool(int link)
{
	thief_returns = true;
	stolen(link);
}

/* The message is sent from the client's CPU, so that the woken threads take turns on it. */
static void send_to_sleepers(int link)
{
	struct endpoint *end = connect_endpoint(link, default_settings);
	cpu_set_t first = {};

	CPU_SET(0, &first);
	check(sched_setaffinity(0, sizeof(first), &first), "sched_setaffinity");
	answer_rounds(end, GOOD_ROUNDS);
	await_waiter(link);
	post_send(end);
	await_sends(end);
	outlive_peer(link);
}

/* These ids have no channel of the program's, so rdma_disconnect blocks until it is answered. */
static struct endpoint *play_rounds(int link, bool client)
{
	struct endpoint *end = (client ? cm_connect : cm_accept)(link, default_settings, device_address());

	(client ? ask_rounds : answer_rounds)(end, GOOD_ROUNDS);
	post_receive(end);
	meet(link);
	return end;
}

static struct rdma_cm_event *read_disconnect(struct endpoint *end)
{
	struct rdma_cm_event *event;

	check(rdma_get_cm_event(end->cm_id->channel, &event), "rdma_get_cm_event");
	expect(event->event == RDMA_CM_EVENT_DISCONNECTED, "got %s", rdma_event_str(event->event));
	return event;
}

static void disconnect(int link)
{
	struct endpoint *end = play_rounds(link, false);

	check(rdma_disconnect(end->cm_id), "rdma_disconnect");
	outlive_peer(link);
}

/* An id with a channel of the program's does not block. */
static void disconnect_and_destroy(struct endpoint *end)
{
	check(rdma_migrate_id(end->cm_id, need(rdma_create_event_channel(), "rdma_create_event_channel")), "rdma_migrate_id");
	check(rdma_disconnect(end->cm_id), "rdma_disconnect");
	destroy_endpoint(end);
}

static void answer_disconnect(int link)
{
	struct endpoint *end = play_rounds(link, true);

	rdma_ack_cm_event(read_disconnect(end));
	disconnect_and_destroy(end);
}

static void disconnect_and_idle(int link)
{
	disconnect_and_destroy(play_rounds(link, false));
	outlive_peer(link);
}

static void ignore_disconnect(int link)
{
	expect_hang(play_rounds(link, true), try_await_receive);
}

static void disconnect_in_vain(int link)
{
	struct endpoint *end = play_rounds(link, true);

	hang_expected = true;
	set_alarm(options.hang);
	expect(rdma_disconnect(end->cm_id) && errno == EINTR, "rdma_disconnect returned, but should hang");
	set_alarm(0);
	destroy_endpoint(end);
}

static void withhold_answer(int link)
{
	rdma_ack_cm_event(read_disconnect(play_rounds(link, false)));
	outlive_peer(link);
}

static void unacked_id(int link)
{
	struct endpoint *end = play_rounds(link, true);

	read_disconnect(end);
	start_thread(end_hang, &link);
	destroy_endpoint(end);
	die("rdma_destroy_id returned, but should hang");
}

static const struct mode modes[] = {
	{ "edge-healthy", "edge-triggered epoll reads both events, and idles", edge_healthy, send_on_two },
	{ "edge", "it reads one of two events, and serves that CQ", edge, send_on_two },
	{ "edge-stale", "it reads one, and serves both CQs", edge_stale, send_on_two },
	{ "cm-edge", "it reads one of two events of rdma_cm", cm_edge },
	{ "async-edge", "it does not read an asynchronous event", async_edge },
	{ "stolen", "another thread takes the event and the message", stolen, send_to_sleepers },
	{ "pool", "that thread then goes back to the channel", pool, send_to_sleepers },
	{ "disconnect", "the server disconnects, and the client answers", answer_disconnect, disconnect },
	{ "disconnect-unread", "the client does not read that event", ignore_disconnect, disconnect_and_idle },
	{ "no-answer", "the client disconnects, and the server only reads the event", disconnect_in_vain, withhold_answer },
	{ "unacked-id", "rdma_destroy_id with an event not acknowledged", unacked_id, disconnect_and_idle },
	{ "last-wqe", "a wait for an event that this QP never raises", last_wqe },
	{ "async-idle", "a thread idles on the asynchronous channel", async_idle },
	{ 0 },
};

int main(int argc, char **argv)
{
	return run_mode(parse_command_line(argc, argv, modes, NULL));
}
