// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * standin0: a one-port, LID-routed rdmavt device. It has hfi1's driver id, so the
 * stock hfi1verbs provider opens it. It has no MAD layer, and so no rdma_cm.
 */
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/version.h>
#include <rdma/rdma_vt.h>
#include <rdma/rdmavt_qp.h>

#include "standin.h"

#define PORT_LID 42
#define PORT_GUID cpu_to_be64(0x0200000000000001ULL)
#define LINK_LOCAL_PREFIX cpu_to_be64(0xfe80000000000000ULL)

#if LINUX_VERSION_CODE < KERNEL_VERSION(5, 13, 0)
typedef u8 port_number;
#else
typedef u32 port_number;
#endif

/* The drivers use this only to label their messages. */
struct pci_dev standin_pci_device = { .dev.init_name = "standin" };

static struct rvt_ibport port;
static u16 pkeys[] = { IB_DEFAULT_PKEY_FULL };

#define OPERATION(request) { .length = sizeof(struct request), .qpt_support = BIT(IB_QPT_RC) }

static const struct rvt_operation_params operations[RVT_OPERATION_MAX] = {
	[IB_WR_SEND] = OPERATION(ib_send_wr),
	[IB_WR_SEND_WITH_IMM] = OPERATION(ib_send_wr),
	[IB_WR_RDMA_WRITE] = OPERATION(ib_rdma_wr),
	[IB_WR_RDMA_WRITE_WITH_IMM] = OPERATION(ib_rdma_wr),
	[IB_WR_RDMA_READ] = OPERATION(ib_rdma_wr),
};

static const enum ib_wc_opcode completion_opcodes[RVT_OPERATION_MAX] = {
	[IB_WR_SEND] = IB_WC_SEND,
	[IB_WR_SEND_WITH_IMM] = IB_WC_SEND,
	[IB_WR_RDMA_WRITE] = IB_WC_RDMA_WRITE,
	[IB_WR_RDMA_WRITE_WITH_IMM] = IB_WC_RDMA_WRITE,
	[IB_WR_RDMA_READ] = IB_WC_RDMA_READ,
};

static const struct rvt_driver_params parameters = {
	.core_cap_flags = RDMA_CORE_CAP_PROT_IB,
	.nports = 1,
	.npkeys = ARRAY_SIZE(pkeys),
	.lkey_table_size = 12, /* in bits */
	.qp_table_size = 256,
	.qpn_inc = 1,
	/* rdmavt insists on a reserved range of QPNs. This one is out of the way. */
	.qpn_res_start = 0x800000,
	.qpn_res_end = 0x800001,
	.psn_mask = 0xffffff,
	.psn_modify_mask = 0xffffff,
	.psn_shift = 8,
	.max_rdma_atomic = 16,
	.props = {
		.max_pd = 1024,
		.max_ah = 1024,
		.max_cq = 1024,
		.max_cqe = 65535,
		.max_qp = 1024,
		.max_qp_wr = 16383,
		.max_qp_rd_atom = 16,
		.max_qp_init_rd_atom = 16,
		.max_srq = 1024,
		.max_srq_wr = 16383,
		.max_srq_sge = 16,
		.max_send_sge = 16,
		.max_recv_sge = 16,
		.max_sge_rd = 16,
		.max_mr_size = U64_MAX,
		.max_pkeys = ARRAY_SIZE(pkeys),
	},
};

static int query_port(struct rvt_dev_info *device, port_number number, struct ib_port_attr *attr)
{
	attr->lid = PORT_LID;
	attr->state = IB_PORT_ACTIVE;
	attr->phys_state = IB_PORT_PHYS_STATE_LINK_UP;
	attr->gid_tbl_len = 1;
	attr->max_mtu = IB_MTU_4096;
	attr->active_mtu = IB_MTU_4096;
	attr->active_width = IB_WIDTH_4X;
	attr->active_speed = IB_SPEED_EDR;
	attr->max_vl_num = 1;
	return 0;
}

static int get_guid(struct rvt_dev_info *device, struct rvt_ibport *unused, int index, __be64 *guid)
{
	*guid = PORT_GUID;
	return 0;
}

static struct pci_dev *get_pci_device(struct rvt_dev_info *device)
{
	return &standin_pci_device;
}

/* rdmavt refuses a driver that lacks any of the following. */

static int shut_down_port(struct rvt_dev_info *device, port_number number)
{
	return -EOPNOTSUPP;
}

static void capabilities_changed(struct rvt_dev_info *device, port_number number)
{
}

static int modify_device(struct ib_device *device, int mask, struct ib_device_modify *change)
{
	return -EOPNOTSUPP;
}

#if LINUX_VERSION_CODE < KERNEL_VERSION(5, 14, 0)
static int add_port_files(struct ib_device *device, port_number number, struct kobject *dir)
{
	return 0;
}
#else
static const struct attribute_group *port_files[] = { NULL };
#endif

static const struct ib_device_ops device_ops = {
	.owner = THIS_MODULE,
	.driver_id = RDMA_DRIVER_HFI1,
	.modify_device = modify_device,
#if LINUX_VERSION_CODE < KERNEL_VERSION(5, 14, 0)
	.init_port = add_port_files,
#else
	.port_groups = port_files,
#endif
};

static void describe(struct rvt_dev_info *device)
{
	ib_set_device_ops(&device->ibdev, &device_ops);
	rvt_set_ibdev_name(device, "%s%d", "standin", 0);
	device->ibdev.phys_port_cnt = 1;
	device->ibdev.node_guid = PORT_GUID;

	device->dparms = parameters;
	device->post_parms = operations;
	device->wc_opcode = completion_opcodes;

	device->driver_f.query_port_state = query_port;
	device->driver_f.get_guid_be = get_guid;
	device->driver_f.get_pci_dev = get_pci_device;
	device->driver_f.shut_down_port = shut_down_port;
	device->driver_f.cap_mask_chg = capabilities_changed;
	standin_qp_set_callbacks(device);

	spin_lock_init(&port.lock);
	port.gid_prefix = LINK_LOCAL_PREFIX;
	rvt_init_port(device, &port, 0, pkeys);
}

struct rvt_dev_info *standin_device_register(void)
{
	struct device *parent = root_device_register("standin");
	struct rvt_dev_info *device;
	int err;

	if (IS_ERR(parent))
		return ERR_CAST(parent);
	device = rvt_alloc_device(sizeof(*device), 1);
	if (!device)
		return ERR_PTR(-ENOMEM);
	device->ibdev.dev.parent = parent;
	describe(device);
	err = rvt_register_device(device);
	return err ? ERR_PTR(err) : device;
}
