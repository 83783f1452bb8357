// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Event delivery. When an armed CQ gains an entry, rdmavt queues the CQ's work
 * item. That item is redirected here, to go on through rdmavt or through mlx5.
 */
#include <linux/delay.h>
#include <linux/slab.h>
#include <linux/tracepoint.h>
#include <linux/xarray.h>
#include <rdma/rdma_vt.h>
#include <rdma/rdmavt_cq.h>

#include "standin.h"

/* Each adopted CQ's mlx5 twin, by resource id. */
static DEFINE_XARRAY(twins);
static DEFINE_MUTEX(adoption_lock);

/* The shipped functions that this file stands in front of. */
static work_func_t rdmavt_send_complete;
static ib_comp_handler uverbs_comp_handler;
static int (*rdmavt_destroy_cq)(struct ib_cq *cq, struct ib_udata *udata);

static void count_completion(void *unused, struct rvt_cq *cq, struct ib_wc *entry, u32 index)
{
	atomic_inc(&standin_counts.completions);
}

static void count_event(struct ib_cq *cq, void *channel)
{
	atomic_inc(&standin_counts.events);
	uverbs_comp_handler(cq, channel);
}

static void deliver_event(struct work_struct *work)
{
	struct rvt_cq *cq = container_of(work, struct rvt_cq, comptask);
	unsigned int hold_ms;

	if (standin_path() == PATH_MLX5) {
		standin_mlx5_cq_interrupt(xa_load(&twins, cq->ibcq.res.id));
		return;
	}
	hold_ms = standin_take_hold_ms();
	if (hold_ms)
		msleep(hold_ms);
	rdmavt_send_complete(work);
}

static int adopt(struct rvt_cq *cq)
{
	int err = xa_reserve(&twins, cq->ibcq.res.id, GFP_KERNEL);
	struct standin_mlx5_cq *twin;

	if (err)
		return err;
	cq->ibcq.comp_handler = count_event;
	twin = standin_mlx5_cq_create(&cq->ibcq);
	if (!twin)
		return -ENOMEM;
	xa_store(&twins, cq->ibcq.res.id, twin, GFP_KERNEL);

	rdmavt_send_complete = cq->comptask.func;
	cq->comptask.func = deliver_event;
	return 0;
}

/* Call this before the CQ's first completion. A second call does nothing. */
int standin_cq_adopt(struct ib_cq *cq)
{
	int err = 0;

	if (!cq || !cq->uobject)
		return -EOPNOTSUPP;
	mutex_lock(&adoption_lock);
	if (!xa_load(&twins, cq->res.id))
		err = adopt(ibcq_to_rvtcq(cq));
	mutex_unlock(&adoption_lock);
	return err;
}

static int destroy_cq(struct ib_cq *cq, struct ib_udata *udata)
{
	/* First, because this waits for the work item, which uses the twin. */
	int err = rdmavt_destroy_cq(cq, udata);
	struct standin_mlx5_cq *twin = xa_erase(&twins, cq->res.id);

	if (twin)
		standin_mlx5_cq_destroy(twin);
	return err;
}

int standin_cq_init(struct rvt_dev_info *device)
{
	struct tracepoint *entry_written = standin_symbol("__tracepoint_rvt_cq_enter");

	uverbs_comp_handler = standin_symbol("ib_uverbs_comp_handler");
	if (!entry_written || !uverbs_comp_handler)
		return -ENOENT;
	rdmavt_destroy_cq = device->ibdev.ops.destroy_cq;
	device->ibdev.ops.destroy_cq = destroy_cq;
	return tracepoint_probe_register(entry_written, count_completion, NULL);
}
