// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Interrupt lines raised by software. Their handlers run in real hard-IRQ context. */
#include <linux/irq.h>
#include <linux/irqdesc.h>

#include "standin.h"

static void dispatch(struct irq_work *work)
{
	struct standin_irq *irq = container_of(work, struct standin_irq, work);

	atomic_inc(&standin_counts.interrupts);
	generic_handle_irq(irq->number);
}

int standin_irq_request(struct standin_irq *irq, const char *name, irq_handler_t handler,
			irq_handler_t thread, void *data)
{
	irq->number = irq_alloc_desc(NUMA_NO_NODE);
	if (irq->number < 0)
		return irq->number;
	init_irq_work(&irq->work, dispatch);
	irq_set_chip_and_handler(irq->number, &dummy_irq_chip, handle_simple_irq);
	irq_clear_status_flags(irq->number, IRQ_NOREQUEST);
	return request_threaded_irq(irq->number, handler, thread, 0, name, data);
}

/*
 * Interrupts this CPU, and returns once the handler and its thread have run.
 * Callers must take turns: the kernel drops an interrupt whose line is busy.
 */
void standin_irq_raise(struct standin_irq *irq)
{
	irq_work_queue(&irq->work);
	irq_work_sync(&irq->work);
	synchronize_irq(irq->number);
}
