// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Plays the adapter's side of an mlx5 event queue: writes an entry and raises the
 * interrupt. The shipped handler, EQ loop, tasklet and CQ callback do the rest.
 */
#include <linux/version.h>
#include <rdma/ib_verbs.h>

#include "lib/eq.h"

#include "standin.h"

#define EQ_LOG_ENTRIES 6
#define EQ_ENTRIES BIT(EQ_LOG_ENTRIES)
#define ETHERNET_CQN 0x10
/* A hardware CQN is not the resource id, and a tracer must not confuse them. */
#define FIRST_RDMA_CQN 0x400

#if LINUX_VERSION_CODE < KERNEL_VERSION(5, 13, 0)
#define IRQ_HANDLER "mlx5_irq_int_handler"
#else
#define IRQ_HANDLER "irq_int_handler"
#endif

/*
 * Begins as struct mlx5_ib_cq does. rdmavt's own fields follow the real ib_cq,
 * so mlx5 gets a copy: the same owner and ids at another address.
 */
struct standin_mlx5_cq {
	struct ib_cq ibcq;
	struct mlx5_core_cq core;
};

static struct {
	irq_handler_t irq_handler;
	notifier_fn_t eq_comp_int;
	void (*add_cq_to_tasklet)(struct mlx5_core_cq *cq, struct mlx5_eqe *entry);
	void (*cq_tasklet_cb)(struct tasklet_struct *tasklet);
	void (*ib_cq_comp)(struct mlx5_core_cq *cq, struct mlx5_eqe *entry);
} shipped;

/* Guards the ring, the table of CQs and the interrupt line. */
static DEFINE_MUTEX(eq_lock);
static struct mlx5_eq_comp eq;
static struct mlx5_eqe ring[EQ_ENTRIES];
static struct mlx5_buf_list ring_page = { .buf = ring };
static u32 entries_written;
static __be32 doorbell[4];

static struct standin_irq irq;
static ATOMIC_NOTIFIER_HEAD(irq_listeners);
static struct mlx5_core_cq ethernet_cq;

static void interrupt_for(struct mlx5_core_cq *cq)
{
	struct mlx5_eqe *entry;

	mutex_lock(&eq_lock);
	entry = &ring[entries_written % EQ_ENTRIES];
	entry->data.comp.cqn = cpu_to_be32(cq->cqn);
	/* The owner bit flips on each lap of the ring. */
	entry->owner = entries_written / EQ_ENTRIES % 2;
	entries_written++;
	standin_irq_raise(&irq);
	mutex_unlock(&eq_lock);
}

void standin_mlx5_cq_interrupt(struct standin_mlx5_cq *cq)
{
	interrupt_for(&cq->core);
}

void standin_mlx5_ethernet_interrupt(void)
{
	interrupt_for(&ethernet_cq);
}

/* An Ethernet queue would schedule NAPI here. It never joins the tasklet's list. */
static void ethernet_completion(struct mlx5_core_cq *cq, struct mlx5_eqe *entry)
{
}

/* Holding delivery back: the CQs stay on the tasklet's list until a timer ends the hold. */
static enum { FLOWING, HELD, RELEASED } hold_state;
static struct timer_list hold_timer;

static void end_hold(struct timer_list *timer)
{
	WRITE_ONCE(hold_state, RELEASED);
	tasklet_schedule(&eq.tasklet_ctx.task);
}

static bool begin_hold(void)
{
	unsigned int hold_ms = list_empty(&eq.tasklet_ctx.list) ? 0 : standin_take_hold_ms();

	if (!hold_ms)
		return false;
	WRITE_ONCE(hold_state, HELD);
	mod_timer(&hold_timer, jiffies + msecs_to_jiffies(hold_ms) + 1);
	return true;
}

static void run_tasklet(struct tasklet_struct *tasklet)
{
	switch (READ_ONCE(hold_state)) {
	case HELD:
		return;
	case FLOWING:
		if (begin_hold())
			return;
		break;
	case RELEASED:
		WRITE_ONCE(hold_state, FLOWING);
		break;
	}
	shipped.cq_tasklet_cb(tasklet);
}

static int add_cq(struct mlx5_core_cq *cq, u32 cqn)
{
	int err;

	cq->cqn = cqn;
	cq->eq = &eq;
	cq->irqn = irq.number;
	refcount_set(&cq->refcount, 1);
	init_completion(&cq->free);

	mutex_lock(&eq_lock);
	err = radix_tree_insert(&eq.core.cq_table.tree, cqn, cq);
	mutex_unlock(&eq_lock);
	return err;
}

struct standin_mlx5_cq *standin_mlx5_cq_create(const struct ib_cq *original)
{
	struct standin_mlx5_cq *cq = kzalloc(sizeof(*cq), GFP_KERNEL);

	if (!cq)
		return NULL;
	cq->ibcq = *original;
	cq->core.comp = shipped.add_cq_to_tasklet;
	cq->core.tasklet_ctx.comp = shipped.ib_cq_comp;
	cq->core.tasklet_ctx.priv = &eq.tasklet_ctx;
	INIT_LIST_HEAD(&cq->core.tasklet_ctx.list);
	if (add_cq(&cq->core, FIRST_RDMA_CQN + original->res.id)) {
		kfree(cq);
		return NULL;
	}
	return cq;
}

void standin_mlx5_cq_destroy(struct standin_mlx5_cq *cq)
{
	mutex_lock(&eq_lock);
	radix_tree_delete(&eq.core.cq_table.tree, cq->core.cqn);
	mutex_unlock(&eq_lock);

	/* The tasklet's list may still hold a reference. */
	mlx5_cq_put(&cq->core);
	wait_for_completion(&cq->core.free);
	kfree(cq);
}

static bool find_shipped_code(void)
{
	shipped.irq_handler = standin_symbol(IRQ_HANDLER);
	shipped.eq_comp_int = standin_symbol("mlx5_eq_comp_int");
	shipped.add_cq_to_tasklet = standin_symbol("mlx5_add_cq_to_tasklet");
	shipped.cq_tasklet_cb = standin_symbol("mlx5_cq_tasklet_cb");
	shipped.ib_cq_comp = standin_symbol("mlx5_ib_cq_comp");
	return shipped.irq_handler && shipped.eq_comp_int && shipped.add_cq_to_tasklet &&
	       shipped.cq_tasklet_cb && shipped.ib_cq_comp;
}

static void init_event_queue(void)
{
	int i;

	/* As if left from the lap before the first, so that the driver sees none. */
	for (i = 0; i < EQ_ENTRIES; i++)
		ring[i].owner = 1;
#if LINUX_VERSION_CODE < KERNEL_VERSION(5, 13, 0)
	eq.core.buf.frags = &ring_page;
	eq.core.nent = EQ_ENTRIES;
#else
	mlx5_init_fbc(&ring_page, ilog2(sizeof(ring[0])), EQ_LOG_ENTRIES, &eq.core.fbc);
#endif
	eq.core.doorbell = (__be32 __iomem *)doorbell;
	INIT_RADIX_TREE(&eq.core.cq_table.tree, GFP_KERNEL);

	INIT_LIST_HEAD(&eq.tasklet_ctx.list);
	INIT_LIST_HEAD(&eq.tasklet_ctx.process_list);
	spin_lock_init(&eq.tasklet_ctx.lock);
	tasklet_setup(&eq.tasklet_ctx.task, run_tasklet);
	timer_setup(&hold_timer, end_hold, TIMER_PINNED);

	eq.irq_nb.notifier_call = shipped.eq_comp_int;
	atomic_notifier_chain_register(&irq_listeners, &eq.irq_nb);
}

int standin_mlx5_init(void)
{
	int err;

	if (!find_shipped_code())
		return -ENOENT;
	init_event_queue();
	/* The handler's argument is the driver's IRQ structure, which begins with this list. */
	err = standin_irq_request(&irq, "mlx5_comp0@pci:standin", shipped.irq_handler, NULL, &irq_listeners);
	if (err)
		return err;
	eq.core.irqn = irq.number;
	ethernet_cq.comp = ethernet_completion;
	return add_cq(&ethernet_cq, ETHERNET_CQN);
}
