// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The send engine. rdmavt's own loopback moves the data and handles RNR. */
#include <linux/slab.h>
#include <rdma/rdma_vt.h>
#include <rdma/rdmavt_qp.h>

#include "standin.h"

struct sender {
	struct work_struct work;
	struct rvt_qp *qp;
};

static bool has_packet_to_send(struct rvt_qp *qp)
{
	return qp->state == IB_QPS_RTS && qp->s_last != READ_ONCE(qp->s_head) &&
	       !(qp->s_flags & RVT_S_WAIT_RNR);
}

/*
 * A lost packet starts rdmavt's ACK timer. Later sends wait behind it, as on any
 * reliable connection, and the timer restarts the engine.
 */
static bool awaits_ack_timeout(struct rvt_qp *qp)
{
	unsigned long flags;
	bool waiting;

	spin_lock_irqsave(&qp->s_lock, flags);
	if (!(qp->s_flags & RVT_S_TIMER) && has_packet_to_send(qp)) {
		if (standin_take_drop())
			rvt_add_retry_timer(qp);
		else
			qp->s_retry = qp->s_retry_cnt;
	}
	waiting = qp->s_flags & RVT_S_TIMER;
	spin_unlock_irqrestore(&qp->s_lock, flags);
	return waiting;
}

/* The ACK timer calls this with both of the QP's locks held. */
static void count_retry(struct rvt_qp *qp, u32 psn, int wait)
{
	if (qp->s_retry) {
		qp->s_retry--;
		return;
	}
	rvt_send_complete(qp, rvt_get_swqe_ptr(qp, qp->s_last), IB_WC_RETRY_EXC_ERR);
	rvt_error_qp(qp, IB_WC_WR_FLUSH_ERR);
}

static void send_packets(struct work_struct *work)
{
	struct rvt_qp *qp = container_of(work, struct sender, work)->qp;
	enum standin_path path = standin_path();

	if (awaits_ack_timeout(qp))
		return;
	if (path == PATH_HFI1 || path == PATH_HFI1_THREAD)
		standin_hfi1_deliver(qp, path == PATH_HFI1_THREAD);
	else
		rvt_ruc_loopback(qp);
}

static bool schedule_send(struct rvt_qp *qp)
{
	struct sender *sender = qp->priv;

	return schedule_work(&sender->work);
}

/* Never sends inside the post call: an adapter works beside the program. */
static void send_soon(struct rvt_qp *qp)
{
	schedule_send(qp);
}

static void stop_sending(struct rvt_qp *qp)
{
	struct sender *sender = qp->priv;

	cancel_work_sync(&sender->work);
}

static void *create_sender(struct rvt_dev_info *device, struct rvt_qp *qp)
{
	struct sender *sender = kzalloc(sizeof(*sender), GFP_KERNEL);

	if (!sender)
		return ERR_PTR(-ENOMEM);
	sender->qp = qp;
	INIT_WORK(&sender->work, send_packets);
	return sender;
}

static void destroy_sender(struct rvt_dev_info *device, struct rvt_qp *qp)
{
	kfree(qp->priv);
}

/* Adopts the CQs before the QP can complete anything. */
static int init_qp(struct rvt_dev_info *device, struct rvt_qp *qp, struct ib_qp_init_attr *attr)
{
	return standin_cq_adopt(attr->send_cq) ?: standin_cq_adopt(attr->recv_cq);
}

static int path_mtu(struct rvt_dev_info *device, struct rvt_qp *qp, struct ib_qp_attr *attr)
{
	return attr->path_mtu;
}

static u32 mtu_to_bytes(struct rvt_dev_info *device, struct rvt_qp *qp, u32 mtu)
{
	return ib_mtu_enum_to_int(mtu);
}

static int bytes_to_mtu(u32 bytes)
{
	return ib_mtu_int_to_enum(bytes);
}

static unsigned int count_special_qps(struct rvt_dev_info *device)
{
	return 0;
}

static void nothing_to_do(struct rvt_qp *qp)
{
}

void standin_qp_set_callbacks(struct rvt_dev_info *device)
{
	struct rvt_driver_provided *driver = &device->driver_f;

	driver->qp_priv_alloc = create_sender;
	driver->qp_priv_init = init_qp;
	driver->qp_priv_free = destroy_sender;
	driver->schedule_send = schedule_send;
	driver->schedule_send_no_lock = schedule_send;
	driver->do_send = send_soon;
	driver->stop_send_queue = stop_sending;
	driver->notify_restart_rc = count_retry;
	driver->get_pmtu_from_attr = path_mtu;
	driver->mtu_from_qp = mtu_to_bytes;
	driver->mtu_to_path_mtu = bytes_to_mtu;
	driver->free_all_qps = count_special_qps;
	driver->notify_qp_reset = nothing_to_do;
	driver->notify_error_qp = nothing_to_do;
	driver->flush_qp_waiters = nothing_to_do;
	driver->quiesce_qp = nothing_to_do;
}

static void fail_qp(struct rvt_qp *qp)
{
	struct ib_event event = {
		.device = qp->ibqp.device,
		.element.qp = &qp->ibqp,
		.event = IB_EVENT_QP_FATAL,
	};

	qp->ibqp.event_handler(&event, qp->ibqp.qp_context);

	spin_lock_irq(&qp->r_lock);
	spin_lock(&qp->s_lock);
	rvt_error_qp(qp, IB_WC_WR_FLUSH_ERR);
	spin_unlock(&qp->s_lock);
	spin_unlock_irq(&qp->r_lock);
}

struct qp_search {
	u32 qpn;
	bool found;
};

static void fail_if_wanted(struct rvt_qp *qp, u64 argument)
{
	struct qp_search *search = (void *)argument;

	if (search->qpn && search->qpn != qp->ibqp.qp_num)
		return;
	search->found = true;
	fail_qp(qp);
}

/* Raises the QP-fatal event on one QP, or on all if qpn is 0, and flushes it. */
int standin_qp_fail(struct rvt_dev_info *device, u32 qpn)
{
	struct qp_search search = { .qpn = qpn };

	rvt_qp_iter(device, (u64)&search, fail_if_wanted);
	return search.found ? 0 : -ENOENT;
}
