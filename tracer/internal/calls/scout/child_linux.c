//go:build cgo

/* The scout's side: one QP for each provider, held until standard input closes. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

enum { MAX_PROVIDERS = 32 };

/* Loaded by hand, so that rdmatrace starts on a host that has no libibverbs. */
static struct {
	struct ibv_device **(*get_device_list)(int *);
	struct ibv_context *(*open_device)(struct ibv_device *);
	struct ibv_pd *(*alloc_pd)(struct ibv_context *);
	struct ibv_cq *(*create_cq)(struct ibv_context *, int, void *, struct ibv_comp_channel *, int);
	struct ibv_qp *(*create_qp)(struct ibv_pd *, struct ibv_qp_init_attr *);
	int (*modify_qp)(struct ibv_qp *, struct ibv_qp_attr *, int);
} verbs;

#define LOAD(library, name) (verbs.name = dlvsym(library, "ibv_" #name, "IBVERBS_1.1"))

static bool load_verbs(void)
{
	void *library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_GLOBAL);

	return library && LOAD(library, get_device_list) && LOAD(library, open_device) &&
	       LOAD(library, alloc_pd) && LOAD(library, create_cq) && LOAD(library, create_qp) &&
	       LOAD(library, modify_qp);
}

static struct ibv_qp *create_extended_qp(struct ibv_pd *pd, struct ibv_cq *cq, enum ibv_qp_type type)
{
	struct verbs_context *extended = verbs_get_ctx_op(pd->context, create_qp_ex);
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { 1, 1, 1, 1 },
		.qp_type = type,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND,
	};

	return extended ? extended->create_qp_ex(pd->context, &attr) : NULL;
}

/* A datagram QP reaches RTS with no address, no peer and no link. */
static void make_ready(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = 1 };

	verbs.modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
	attr.qp_state = IBV_QPS_RTR;
	verbs.modify_qp(qp, &attr, IBV_QP_STATE);
	attr.qp_state = IBV_QPS_RTS;
	verbs.modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

static struct ibv_qp *create_qp(struct ibv_context *context)
{
	struct ibv_pd *pd = verbs.alloc_pd(context);
	struct ibv_cq *cq = verbs.create_cq(context, 2, NULL, NULL, 0);
	struct ibv_qp_init_attr plain = { .send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1 } };
	struct ibv_qp *qp;

	if (!pd || !cq)
		return NULL;
	if ((qp = create_extended_qp(pd, cq, IBV_QPT_UD))) {
		make_ready(qp);
		return qp;
	}
	/* A connected QP stays in RESET, which tells the parent to wait for the target's own. */
	if ((qp = create_extended_qp(pd, cq, IBV_QPT_RC)))
		return qp;
	plain.qp_type = IBV_QPT_UD;
	if ((qp = verbs.create_qp(pd, &plain))) {
		make_ready(qp);
		return qp;
	}
	plain.qp_type = IBV_QPT_RC;
	return verbs.create_qp(pd, &plain);
}

/* Returns NULL, or why no provider was found. */
static const char *report_providers(void)
{
	struct ibv_context *known[MAX_PROVIDERS];
	struct ibv_device **device;
	int count = 0;

	if (!load_verbs())
		return "libibverbs.so.1 is not installed";
	for (device = verbs.get_device_list(NULL); device && *device && count < MAX_PROVIDERS; device++) {
		struct ibv_context *context = verbs.open_device(*device);
		struct ibv_qp *qp;
		int i = 0;

		if (!context)
			continue;
		while (i < count && memcmp(&known[i]->ops, &context->ops, sizeof(context->ops)))
			i++;
		if (i == count && (qp = create_qp(context))) {
			known[count++] = context;
			dprintf(STDOUT_FILENO, "\nscout-qp %p\n", (void *)qp);
		}
	}
	return count ? NULL : "no RDMA device could be opened beforehand";
}

/* This runs before the Go runtime starts, so the child runs nothing of the program around it. */
__attribute__((constructor)) static void scout(void)
{
	const char *problem;
	char byte;

	if (strcmp(program_invocation_name, "rdmatrace-scout"))
		return;
	/* libibverbs loads whatever its variables name, which must not get this file's capabilities. */
	if (getauxval(AT_SECURE) && getuid() != 0)
		problem = "a copy with file capabilities loads no provider";
	else
		problem = report_providers();
	if (problem)
		dprintf(STDOUT_FILENO, "\nscout-failed %s\n", problem);
	else
		dprintf(STDOUT_FILENO, "\nscout-done\n");
	while (read(STDIN_FILENO, &byte, 1) < 0 && errno == EINTR)
		;
	_exit(0);
}
