// sudden verbs|devx exit|destroy|reset [now]: a QP that is connected to itself completes one write, fails the next
// with a wrong key, and is gone at once. It says "ready" when it is connected, and then waits for SIGUSR1 unless told "now".
#include <endian.h>
#include <infiniband/mlx5dv.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NEED(expression)                         \
	({                                       \
		__auto_type value = expression;  \
		if (!value) {                    \
			perror(#expression);     \
			exit(1);                 \
		}                                \
		value;                           \
	})

enum { GID_INDEX = 3, PSN = 77, LOG_DEPTH = 4, DEPTH = 1 << LOG_DEPTH, PAGE = 4096 };

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static union ibv_gid gid;
static char data[64];
static bool waits;

static void announce(uint32_t qpn)
{
	sigset_t go;
	int signal;

	sigemptyset(&go);
	sigaddset(&go, SIGUSR1);
	sigprocmask(SIG_BLOCK, &go, NULL);
	printf("pid=%d\nqpn=%u\nready\n", getpid(), qpn);
	fflush(stdout);
	if (waits)
		sigwait(&go, &signal);
}

static void through_verbs(const char *ending)
{
	struct ibv_cq *cq = NEED(ibv_create_cq(context, DEPTH, NULL, NULL, 0));
	struct ibv_qp_init_attr shape = { .send_cq = cq, .recv_cq = cq, .cap = { 4, 4, 1, 1 }, .qp_type = IBV_QPT_RC, .sq_sig_all = 1 };
	struct ibv_qp *qp = NEED(ibv_create_qp(pd, &shape));
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num, .timeout = 14, .retry_cnt = 7,
		.ah_attr = { .is_global = 1, .port_num = 1, .grh = { .dgid = gid, .sgid_index = GID_INDEX, .hop_limit = 1 } },
	};
	struct ibv_sge sge = { (uintptr_t)data, sizeof(data), mr->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = { sge.addr, mr->rkey } }, *bad;
	struct ibv_wc wc;

	NEED(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	NEED(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
					       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	NEED(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
					       IBV_QP_MAX_QP_RD_ATOMIC));
	announce(qp->qp_num);
	for (int i = 0; i < 2; i++, sge.lkey++) {
		NEED(!ibv_post_send(qp, &wr, &bad));
		while (!ibv_poll_cq(cq, 1, &wc))
			;
		NEED(wc.status == (i ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS));
	}
	attr.qp_state = IBV_QPS_RESET;
	if (!strcmp(ending, "reset"))
		NEED(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
	if (strcmp(ending, "exit")) {
		struct mlx5dv_cq ring = { 0 };
		struct mlx5dv_obj object = { .cq = { cq, &ring } };

		if (!strcmp(ending, "destroy"))
			NEED(!ibv_destroy_qp(qp));
		// Later work would overwrite the entry. Nothing is left for the process's exit to find.
		NEED(!mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ));
		memset(ring.buf, 0xf0, ring.cqe_cnt * ring.cqe_size);
	}
}

// A firmware command. Its fields are given by the offsets and widths, in bits, of the kernel's mlx5_ifc.h.
static uint32_t command[68], answer[4];

static void set(int offset, int width, uint32_t value)
{
	command[offset / 32] |= htobe32(value << (32 - offset % 32 - width));
}

static void begin(int opcode, uint32_t number)
{
	memset(command, 0, sizeof(command));
	set(0, 16, opcode);
	set(0x48, 24, number);
}

static struct mlx5dv_devx_obj *create(uint32_t *number)
{
	struct mlx5dv_devx_obj *object = NEED(mlx5dv_devx_obj_create(context, command, sizeof(command), answer, sizeof(answer)));

	*number = be32toh(answer[2]) & 0xffffff;
	return object;
}

static void modify(struct mlx5dv_devx_obj *qp, int size)
{
	NEED(!mlx5dv_devx_obj_modify(qp, command, size, answer, sizeof(answer)));
}

// As in UCX's release builds, the CQ ignores overruns and its consumer index is never written. One umem holds everything.
static void through_devx(const char *ending)
{
	enum { CQ_RING = PAGE, QP_RING = 2 * PAGE, CQ_RECORD = 64, QP_RECORD = 128, SENDS = QP_RING + DEPTH * 16 };
	enum { CQC = 0x80, QPC = 0xc0, PATH = QPC + 0xc0 };
	char *memory = memset(NEED(aligned_alloc(PAGE, 3 * PAGE)), 0, 3 * PAGE);
	struct mlx5dv_devx_umem *umem = NEED(mlx5dv_devx_umem_reg(context, memory, 3 * PAGE, IBV_ACCESS_LOCAL_WRITE));
	struct mlx5dv_devx_uar *uar = NEED(mlx5dv_devx_alloc_uar(context, MLX5DV_UAR_ALLOC_TYPE_NC));
	volatile struct mlx5_cqe64 *entries = memset(memory + CQ_RING, 0xf1, DEPTH * 64);
	struct mlx5dv_pd pdn = { 0 };
	struct mlx5dv_obj object = { .pd = { pd, &pdn } };
	struct mlx5dv_devx_obj *qp;
	union ibv_gid local;
	uint32_t eqn, cqn, qpn;

	NEED(!mlx5dv_init_obj(&object, MLX5DV_OBJ_PD) && !mlx5dv_devx_query_eqn(context, 0, &eqn));
	begin(0x400, 0);
	set(CQC + 0xe, 1, 1);
	set(CQC + 0x20, 32, umem->umem_id);
	set(CQC + 0x63, 5, LOG_DEPTH);
	set(CQC + 0x68, 24, uar->page_id);
	set(CQC + 0xa0, 32, eqn);
	set(CQC + 0x1e0, 32, CQ_RECORD);
	set(0x2a0, 32, CQ_RING);
	set(0x2c0, 32, umem->umem_id);
	create(&cqn);

	begin(0x500, 0);
	set(QPC + 0x28, 24, pdn.pdn);
	set(QPC + 0x49, 4, LOG_DEPTH);
	set(QPC + 0x51, 4, LOG_DEPTH);
	set(QPC + 0x68, 24, uar->page_id);
	set(QPC + 0x3e8, 24, cqn);
	set(QPC + 0x4e8, 24, cqn);
	set(QPC + 0x520, 32, QP_RECORD);
	set(QPC + 0x720, 32, umem->umem_id);
	set(0x820, 32, QP_RING);
	set(0x840, 32, umem->umem_id);
	qp = create(&qpn);

	begin(0x502, qpn);
	set(PATH + 0x128, 8, 1);
	set(QPC + 0x491, 1, 1);
	modify(qp, sizeof(command));
	begin(0x503, qpn);
	set(QPC + 0x40, 3, IBV_MTU_1024);
	set(QPC + 0xa8, 24, qpn);
	set(QPC + 0x4a8, 24, PSN);
	set(PATH + 0x48, 8, GID_INDEX);
	set(QPC + 0x43, 5, 30);
	// The first GID is made of the port's MAC address.
	NEED(!ibv_query_gid(context, 1, 0, &local));
	set(PATH + 0x130, 16, (local.raw[8] ^ 2) << 8 | local.raw[9]);
	set(PATH + 0x140, 32, (uint32_t)local.raw[10] << 24 | local.raw[13] << 16 | local.raw[14] << 8 | local.raw[15]);
	memcpy((char *)command + (PATH + 0x80) / 8, &gid, sizeof(gid));
	modify(qp, sizeof(command));
	begin(0x504, qpn);
	set(QPC + 0x38d, 3, 5);
	set(QPC + 0x3c8, 24, PSN);
	set(PATH + 0x40, 5, 17);
	modify(qp, sizeof(command));

	announce(qpn);
	for (int i = 0; i < 2; i++) {
		struct mlx5_wqe_ctrl_seg *control = (void *)(memory + SENDS + 64 * i);
		struct mlx5_wqe_raddr_seg *remote = (void *)(control + 1);

		mlx5dv_set_ctrl_seg(control, i, MLX5_OPCODE_RDMA_WRITE, 0, qpn, MLX5_WQE_CTRL_CQ_UPDATE, 3, 0, 0);
		*remote = (struct mlx5_wqe_raddr_seg){ htobe64((uintptr_t)data), htobe32(mr->rkey) };
		mlx5dv_set_data_seg((void *)(remote + 1), sizeof(data), mr->lkey + i, (uintptr_t)data);
		__sync_synchronize();
		*(volatile uint32_t *)(memory + QP_RECORD + 4) = htobe32(i + 1);
		__sync_synchronize();
		*(volatile uint64_t *)uar->reg_addr = *(uint64_t *)control;
		while (entries[i].op_own >> 4 == MLX5_CQE_INVALID)
			;
		NEED(entries[i].op_own >> 4 == (i ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ));
	}
	if (!strcmp(ending, "destroy")) {
		NEED(!mlx5dv_devx_obj_destroy(qp));
		memset(memory + CQ_RING, 0xf1, DEPTH * 64);
	}
}

int main(int argc, char **argv)
{
	struct mlx5dv_context_attr with_devx = { .flags = MLX5DV_CONTEXT_FLAGS_DEVX };

	NEED(argc > 2);
	waits = argc == 3;
	context = NEED(mlx5dv_open_device(ibv_get_device_list(NULL)[0], &with_devx));
	pd = NEED(ibv_alloc_pd(context));
	mr = NEED(ibv_reg_mr(pd, data, sizeof(data), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
	NEED(!ibv_query_gid(context, 1, GID_INDEX, &gid));
	(strcmp(argv[1], "devx") ? through_verbs : through_devx)(argv[2]);
	_exit(0);
}
