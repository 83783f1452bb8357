// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A watch attaches the scheduler's and the data path's probes only in spells. Between those, the recorder's
// looks at a thread keep its state, and so its long sleeps on a channel are still seen, to within a look.
#include "state.h"

// A change lies halfway between two looks, unless the recorder was late for the second.
static __always_inline u64 half_the_gap(struct thread *thread, u64 now)
{
	u64 seen = thread->seen, half = seen && seen < now ? (now - seen) / 2 : 0;

	return half < 50 * MILLISECOND ? half : 50 * MILLISECOND;
}

// sample_thread brings a thread's state up to date from its task. A wait on a channel ends with its sleep.
__noinline int sample_thread(u32 tid)
{
	struct thread *thread = find_thread(tid);
	u64 now = bpf_ktime_get_ns(), switches, half;
	struct task_struct *task;
	bool sleeps, woke;

	if (!thread)
		return 0;
	task = thread->task;
	switches = switches_of(task);
	sleeps = task_state(task, false) & TASK_INTERRUPTIBLE && !(BPF_CORE_READ(task, jobctl) & JOBCTL_TRAP_FREEZE);
	woke = !sleeps || switches != thread->switches;
	half = half_the_gap(thread, now);
	if (on_channel(thread->verb)) {
		thread->flags |= WAIT_SAMPLED;
		thread->in_call = false;
		thread->notified = thread->woken = thread->ran = thread->returned = 0;
		if (woke && (thread->asleep || thread->announced) && thread->seen + half >= thread->start + settings.stall)
			end_wait(thread, tid, thread->seen + half, 0, 0);
		else if (woke)
			thread->verb = 0;
	}
	if (woke) {
		thread->slept = now - half;
		thread->slept_before_attach = false;
	}
	// It takes two looks to find a sleep, so the brief ones of a busy thread are never looked into.
	thread->asleep = !woke;
	thread->held = thread->stopped = thread->polled = 0;
	thread->switches = switches;
	thread->seen = now;
	return 0;
}

// take_over is for a probe that is about to change a thread's state, which may not have been kept up.
static __always_inline void take_over(struct thread *thread, u32 tid)
{
	if (is_sampled(thread)) {
		sample_thread(tid);
		thread->spell = spell_began;
	}
}
