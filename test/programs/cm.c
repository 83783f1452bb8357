/* Connections through rdma_cm that are slow, or fail. No data is sent. */
#include "cm.h"

#include <arpa/inet.h>

enum { MAX_CLIENTS = 64, REJECT_NO_LISTENER = 8, REJECT_BY_PROGRAM = 28, ABSENT_TIMEOUT_MS = 600 };

static int clients = 1, backlog = 16, late_ms, port = 18700;
static const char *server_address;
static bool use_events;

static struct sockaddr_in address_of_server(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = device_address() };

	if (server_address)
		expect(inet_pton(AF_INET, server_address, &address.sin_addr) == 1, "--to needs an IPv4 address");
	return address;
}

static void add_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1 } };

	check(rdma_create_qp(id, NULL, &attr), "rdma_create_qp");
}

/* Returns the event's id. */
static struct rdma_cm_id *await_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	check(rdma_get_cm_event(channel, &event), "rdma_get_cm_event");
	expect(event->event == type, "got %s, not %s", rdma_event_str(event->event), rdma_event_str(type));
	struct rdma_cm_id *id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static struct rdma_cm_id *resolved_id(void)
{
	struct sockaddr_in to = address_of_server();
	struct rdma_cm_id *id = cm_create_id();

	check(rdma_resolve_addr(id, NULL, (struct sockaddr *)&to, RESOLVE_TIMEOUT_MS), "rdma_resolve_addr");
	check(rdma_resolve_route(id, RESOLVE_TIMEOUT_MS), "rdma_resolve_route");
	add_qp(id);
	return id;
}

/* One client blocks in rdma_connect. Several, or --events, wait in rdma_get_cm_event. */
static void connect_all(void)
{
	struct rdma_event_channel *channel = NULL;
	struct rdma_cm_id *ids[MAX_CLIENTS];

	expect(clients >= 1 && clients <= MAX_CLIENTS, "--clients must be from 1 to %d", MAX_CLIENTS);
	if (use_events || clients > 1)
		channel = need(rdma_create_event_channel(), "rdma_create_event_channel");
	for (int i = 0; i < clients; i++) {
		ids[i] = resolved_id();
		if (channel)
			check(rdma_migrate_id(ids[i], channel), "rdma_migrate_id");
	}
	int64_t start = now_ms();
	for (int i = 0; i < clients; i++)
		check(rdma_connect(ids[i], NULL), "rdma_connect");
	for (int i = 0; channel && i < clients; i++)
		await_event(channel, RDMA_CM_EVENT_ESTABLISHED);
	fact("connect_ms", now_ms() - start);
}

/* On every address, since that makes the kernel pass requests through a second listener. */
static struct rdma_event_channel *start_listening(void)
{
	struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = htons(port) };
	struct rdma_event_channel *channel = need(rdma_create_event_channel(), "rdma_create_event_channel");
	struct rdma_cm_id *listener;

	check(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP), "rdma_create_id");
	check(rdma_bind_addr(listener, (struct sockaddr *)&any), "rdma_bind_addr");
	check(rdma_listen(listener, backlog), "rdma_listen");
	fact("listening", 1);
	return channel;
}

/* The delay begins with the first request, which stays in the backlog meanwhile. */
static void accept_all(struct rdma_event_channel *channel)
{
	struct pollfd requests = { .fd = channel->fd, .events = POLLIN };

	expect(poll(&requests, 1, -1) == 1, "poll: %s", strerror(errno));
	sleep_ms(late_ms);
	for (int established = 0; established < clients;) {
		struct rdma_cm_event *event;

		check(rdma_get_cm_event(channel, &event), "rdma_get_cm_event");
		if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
			add_qp(event->id);
			check(rdma_accept(event->id, NULL), "rdma_accept");
		}
		established += event->event == RDMA_CM_EVENT_ESTABLISHED;
		rdma_ack_cm_event(event);
	}
}

static void patient_client(int link)
{
	meet(link);
	connect_all();
	meet(link);
}

static void accepting_server(int link)
{
	struct rdma_event_channel *channel = start_listening();

	meet(link);
	accept_all(channel);
	meet(link);
}

static void expect_reject(int reason)
{
	struct rdma_cm_id *id = resolved_id();

	expect(rdma_connect(id, NULL) && id->event && id->event->event == RDMA_CM_EVENT_REJECTED, "the request was not rejected");
	expect(id->event->status == reason, "the reject's reason is %d, not %d", id->event->status, reason);
}

static void refused_client(int link)
{
	meet(link);
	expect_reject(REJECT_BY_PROGRAM);
}

static void refusing_server(int link)
{
	struct rdma_event_channel *channel = start_listening();

	meet(link);
	check(rdma_reject(await_event(channel, RDMA_CM_EVENT_CONNECT_REQUEST), NULL, 0), "rdma_reject");
	outlive_peer(link);
}

static void lonely_client(int link)
{
	expect_reject(REJECT_NO_LISTENER);
}

static void misdirected_client(int link)
{
	struct sockaddr_in to = address_of_server();

	to.sin_addr.s_addr += htonl(200);
	expect(rdma_resolve_addr(cm_create_id(), NULL, (struct sockaddr *)&to, ABSENT_TIMEOUT_MS), "the address resolved");
	fact("errno", errno);
}

/* If it left at once, its disconnect could overtake the last message of the handshake. */
static void only_client(int link)
{
	connect_all();
	sleep_ms(STALL_MS);
}

static void only_server(int link)
{
	name_thread(role = "server");
	accept_all(start_listening());
}

static const struct mode modes[] = {
	{ "pair", "connect and accept, as the options say", patient_client, accepting_server },
	{ "client", "only the client of pair", only_client },
	{ "server", "only the server of pair", only_server },
	{ "refused", "the server calls rdma_reject", refused_client, refusing_server },
	{ "no-listener", "nobody listens on the port", lonely_client },
	{ "absent", "nobody has the address; needs ARP on the link", misdirected_client },
	{ 0 },
};

static const struct flag flags[] = {
	{ "clients", "connections made at once (1)", .number = &clients },
	{ "backlog", "the listener's backlog (16)", .number = &backlog },
	{ "late-ms", "how long the server ignores its first requests (0)", .number = &late_ms },
	{ "events", "wait in rdma_get_cm_event, not in rdma_connect", .on = &use_events },
	{ "to", "the server's address (the device's own)", .text = &server_address },
	{ "port", "the server's port (18700)", .number = &port },
	{ 0 },
};

int main(int argc, char **argv)
{
	return run_mode(parse_command_line(argc, argv, modes, flags));
}
