// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// mlx5: the interrupt drains an event queue and hands each CQ that it finds to a tasklet, which
// calls the handler. Posts, arming, completions and retries never enter the kernel.
#include "state.h"

// mlx5_add_cq_to_tasklet(core_cq, eqe), from the event queue's loop in the hard interrupt.
ON_ENTRY(mlx5_cq_found, 1)
{
	u64 uobject = PEEK(u64, arg1 - layout.mlx5_cq_core + layout.cq_uobject);
	struct cq *cq = find_cq(uobject) ?: adopt_cq(uobject);
	struct cpu *cpu = this_cpu();

	if (!cq || !cpu)
		return;
	cq->path = PATH_MLX5;
	cq->queued = bpf_ktime_get_ns();
	cq->irq = cpu->irq_time ? cpu->irq : 0;
	cq->irq_thread = 0;
	cq->origin_cpu = bpf_get_smp_processor_id();
	cq->origin = cpu->irq_time ?: cq->queued;
}

// mlx5_cq_tasklet_cb(tasklet)
ON_ENTRY(mlx5_tasklet, 1)
{
	struct cpu *cpu = any_enrolled ? this_cpu() : 0;

	if (cpu)
		cpu->tasklet_time = bpf_ktime_get_ns();
}
