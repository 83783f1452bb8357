/* Connections through rdma_cm, with its default timers and retry counts. */
#pragma once
#include "endpoint.h"

enum { RESOLVE_TIMEOUT_MS = 5000 };

static inline struct in_addr device_address(void)
{
	struct ibv_gid_entry entry = ipv4_gid(device());
	struct in_addr address;

	memcpy(&address, &entry.gid.raw[12], sizeof(address));
	return address;
}

/* An id with no event channel: each call on it blocks until it is done. */
static inline struct rdma_cm_id *cm_create_id(void)
{
	struct rdma_cm_id *id;

	check(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP), "rdma_create_id");
	return id;
}

/* Listens on a free port, names it over the link, and returns the first request. */
static inline struct rdma_cm_id *cm_take_request(int link, struct in_addr local)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr = local };
	struct rdma_cm_id *listener = cm_create_id(), *id;

	check(rdma_bind_addr(listener, (struct sockaddr *)&address), "rdma_bind_addr");
	check(rdma_listen(listener, 1), "rdma_listen");
	address.sin_port = rdma_get_src_port(listener);
	link_write(link, &address, sizeof(address));
	check(rdma_get_request(listener, &id), "rdma_get_request");
	return id;
}

/* Returns an id with a route to the other end's listener. */
static inline struct rdma_cm_id *cm_resolve(int link, struct in_addr local)
{
	struct sockaddr_in from = { .sin_family = AF_INET, .sin_addr = local }, to;
	struct rdma_cm_id *id = cm_create_id();

	link_read(link, &to, sizeof(to));
	check(rdma_resolve_addr(id, (struct sockaddr *)&from, (struct sockaddr *)&to,
				RESOLVE_TIMEOUT_MS), "rdma_resolve_addr");
	check(rdma_resolve_route(id, RESOLVE_TIMEOUT_MS), "rdma_resolve_route");
	return id;
}

static inline struct endpoint *cm_connect(int link, struct settings settings, struct in_addr local)
{
	struct endpoint *end = create_endpoint(link, settings, cm_resolve(link, local));

	check(rdma_connect(end->cm_id, NULL), "rdma_connect");
	exchange_addresses(end);
	return end;
}

static inline struct endpoint *cm_accept(int link, struct settings settings, struct in_addr local)
{
	struct endpoint *end = create_endpoint(link, settings, cm_take_request(link, local));

	check(rdma_accept(end->cm_id, NULL), "rdma_accept");
	exchange_addresses(end);
	return end;
}
