/*
 * Preloaded into perftest's client. With -R it connects twice, and nothing makes the second request
 * wait until the server listens again. A client that wins that race is rejected, and crashes.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
	__typeof__(rdma_connect) *next = dlsym(RTLD_NEXT, "rdma_connect");

	while (system("rdma resource show cm_id | grep -q LISTEN"))
		;
	return next(id, param);
}
