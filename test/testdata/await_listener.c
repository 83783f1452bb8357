/*
 * Preloaded into clients that can connect before their server listens, and are then rejected.
 * perftest with -R connects a second time without waiting, and qperf's server names its port first.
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
