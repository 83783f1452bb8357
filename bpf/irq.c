// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The hard interrupt that each CPU is in. Nothing is recorded here: Ethernet shares mlx5's
// interrupts, so one counts as RDMA work only when a traced CQ turns up inside it.
#include "state.h"

SEC("raw_tp/irq_handler_entry")
int irq_entry(u64 *args)
{
	struct cpu *cpu = any_enrolled ? this_cpu() : 0;

	if (cpu) {
		cpu->irq = args[0];
		cpu->irq_time = bpf_ktime_get_ns();
	}
	return 0;
}

SEC("raw_tp/irq_handler_exit")
int irq_exit(u64 *args)
{
	struct cpu *cpu = any_enrolled ? this_cpu() : 0;

	if (cpu)
		cpu->irq_time = cpu->in_hfi1_irq = 0;
	return 0;
}
