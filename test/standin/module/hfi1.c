// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Delivers packets inside hfi1's receive interrupt, or inside its thread. The
 * receive context has no header queue, which keeps hfi1 away from the registers.
 */
#include "hfi.h"

#include "standin.h"

static struct hfi1_devdata adapter;
static struct hfi1_ctxtdata context;
static struct standin_irq irq;

/* The one packet on the wire. */
static DEFINE_MUTEX(wire_lock);
static struct rvt_qp *wire_sender;
static bool wire_needs_thread;

/* Takes the place of hfi1's packet loop. */
static int receive_packets(struct hfi1_ctxtdata *unused, int in_thread)
{
	if (wire_needs_thread && !in_thread)
		return RCV_PKT_LIMIT;
	rvt_ruc_loopback(wire_sender);
	return RCV_PKT_DONE;
}

void standin_hfi1_deliver(struct rvt_qp *sender, bool in_thread)
{
	mutex_lock(&wire_lock);
	wire_sender = sender;
	wire_needs_thread = in_thread;
	standin_irq_raise(&irq);
	mutex_unlock(&wire_lock);
}

int standin_hfi1_init(void)
{
	irq_handler_t handler = standin_symbol("receive_context_interrupt");
	irq_handler_t thread = standin_symbol("receive_context_thread");

	if (!handler || !thread)
		return -ENOENT;
	adapter.pcidev = &standin_pci_device;
	adapter.int_counter = alloc_percpu(u64);
	if (!adapter.int_counter)
		return -ENOMEM;
	context.dd = &adapter;
	context.ctxt = 2;
	context.do_interrupt = receive_packets;
	return standin_irq_request(&irq, "hfi1_0 kctxt2", handler, thread, &context);
}
