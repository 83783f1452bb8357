/*
 * Lays out verbs objects as a provider would, with no device, and prints their addresses.
 * As on mlx5, wr_complete is a stub until the QP reaches RTS, which a line of input brings about.
 */
#include <infiniband/verbs.h>
#include <stdio.h>

#define FUNCTION(name) static int name(void) { return puts(#name); }
FUNCTION(poll_cq)
FUNCTION(start_poll)
FUNCTION(arm)
FUNCTION(post_send)
FUNCTION(post_recv)
FUNCTION(post_srq_recv)
FUNCTION(wr_start)
FUNCTION(wr_stub)
FUNCTION(wr_complete)
FUNCTION(wr_abort)

static struct ibv_context context = {
	.ops = {
		.poll_cq = (void *)poll_cq,
		.req_notify_cq = (void *)arm,
		.post_send = (void *)post_send,
		.post_recv = (void *)post_recv,
		.post_srq_recv = (void *)post_srq_recv,
	},
	.abi_compat = __VERBS_ABI_IS_EXTENDED,
};
static struct ibv_cq_ex cq = { .context = &context, .start_poll = (void *)start_poll };
static struct ibv_qp_ex plain = { .qp_base = { .context = &context, .state = IBV_QPS_RTS } };
static struct ibv_qp_ex extended = {
	.qp_base = { .context = &context, .state = IBV_QPS_RTR },
	.wr_start = (void *)wr_start,
	.wr_complete = (void *)wr_stub,
	.wr_abort = (void *)wr_abort,
};
static struct ibv_qp unfilled;

#define SHOW(name) printf("%s %p\n", #name, (void *)&name)

int main(void)
{
	setlinebuf(stdout);
	SHOW(cq), SHOW(plain), SHOW(extended), SHOW(unfilled);
	SHOW(poll_cq), SHOW(start_poll), SHOW(arm), SHOW(wr_complete);
	SHOW(post_send), SHOW(post_recv), SHOW(post_srq_recv);
	puts("ready");
	getchar();
	extended.wr_complete = (void *)wr_complete;
	extended.qp_base.state = IBV_QPS_RTS;
	puts("ready");
	getchar();
	return 0;
}
