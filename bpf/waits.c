// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Waits on a completion channel, and the completion events that end them. The stages of a wait are
// joined here, so that each wait costs one record.
#include "state.h"

#define REJOIN_TIME (5 * MILLISECOND)

static __always_inline bool on_channel(u8 verb)
{
	return (verb >= VERB_GET_CQ_EVENT && verb <= VERB_EPOLL) || verb == VERB_URING;
}

static __always_inline void begin_wait(struct thread *thread, u8 verb, u64 start)
{
	thread->start = start;
	thread->notified = thread->woken = thread->ran = thread->held = thread->size = thread->cq = thread->returned = 0;
	thread->flags = thread->announced = 0;
	thread->verb = verb;
}

// last_waiting is the latest time at which a thread outside any probed call was known to be waiting.
static __always_inline u64 last_waiting(struct thread *thread)
{
	return thread->ran ?: thread->woken ?: thread->start;
}

// moved_on reports whether a thread that left poll with no event has stopped waiting. One that is
// back on its channel within the length of its last sleep, or within grace, never did.
static __always_inline bool moved_on(struct thread *thread, u64 now, s64 grace)
{
	s64 away = now - last_waiting(thread);

	return away > grace && away > (s64)(thread->woken - thread->slept);
}

static __always_inline void describe_wait(struct wait_record *record, struct thread *thread)
{
	record->start = thread->start;
	record->verb = thread->verb;
	record->flags |= thread->flags;
	record->size = thread->size;
	if (on_channel(thread->verb))
		record->channel = thread->channel;
}

static __noinline void end_wait(struct thread *thread, u32 tid, u64 end, u16 flags, u32 errno)
{
	struct wait_record *record = reserve(sizeof(*record));

	if (record) {
		*record = (struct wait_record){ { end, RECORD_WAIT, tid }, .flags = flags, .errno = errno };
		describe_wait(record, thread);
		if (thread->notified) {
			record->cq = thread->cq;
			record->notified = thread->notified;
			record->woken = thread->woken;
			// A thread that was woken just as it lay down never left its CPU.
			record->ran = thread->ran ?: thread->woken;
		}
		submit(record);
	} else {
		count_loss(LOSS_RING_FULL, thread->pid);
	}
	thread->verb = thread->in_call = thread->returned = 0;
}

// end_unthrottled_wait ends a wait that was kept open for a throttle which never came.
static __always_inline void end_unthrottled_wait(struct thread *thread, u32 tid)
{
	if (throttles_on_return() && thread->returned)
		end_wait(thread, tid, thread->returned, 0, 0);
}

static __always_inline void abandon_wait(struct thread *thread, u32 tid)
{
	end_wait(thread, tid, last_waiting(thread), WAIT_ABANDONED, 0);
}

// announce_wait reports a wait that has passed the threshold, once.
static __always_inline bool announce_wait(struct thread *thread, u32 tid, u64 now)
{
	struct waiting_record record = { { { now, RECORD_WAITING, tid } } };
	u64 registers;

	describe_wait(&record.wait, thread);
	if (!record.wait.verb || (s64)(now - record.wait.start) < (s64)settings.stall)
		return false;
	if (thread->announced)
		return true;
	registers = user_registers(thread->task);
	record.sp = PEEK(u64, registers + REG_SP * sizeof(u64));
	record.pc = PEEK(u64, registers + REG_PC * sizeof(u64));
	thread->announced = EMIT(record, thread->pid);
	return true;
}

// ib_uverbs_comp_event_read(file, ...)
ON_ENTRY(channel_read, 1)
{
	u64 pid_tid = bpf_get_current_pid_tgid();
	struct thread *thread = between_spells() ? 0 : current_thread(pid_tid);
	u64 now;

	if (!thread)
		return;
	take_over(thread, pid_tid);
	now = bpf_ktime_get_ns();
	end_unthrottled_wait(thread, pid_tid);
	// With in_call still set, the return probe was missed, and that wait's end is unknown.
	if (thread->in_call)
		thread->verb = 0;
	if (thread->verb && moved_on(thread, now, REJOIN_TIME))
		abandon_wait(thread, pid_tid);
	if (!thread->verb)
		begin_wait(thread, VERB_GET_CQ_EVENT, now);
	thread->channel = LOAD(u64, &((struct file *)arg1)->private_data) + layout.channel_file_queue;
	thread->in_call = true;
}

ON_RETURN(channel_read_done, 4)
{
	u32 tid = bpf_get_current_pid_tgid();
	struct thread *thread = find_thread(tid);
	bool counted;
	u64 now;

	if (!thread || !thread->in_call || is_sampled(thread))
		return;
	now = bpf_ktime_get_ns();
	if (result > 0)
		note_reading(thread, tid, now);
	counted = thread->polled && !thread->woken;
	thread->in_call = thread->polled = false;
	// A signal or a stop ends the read, and it starts again; an empty read leaves a poll loop going.
	if (result == -ERESTARTSYS || (result == -EAGAIN && thread->verb != VERB_GET_CQ_EVENT))
		return;
	if (result == -EAGAIN || counted)
		thread->verb = 0;
	else if (throttles_on_return() && result >= 0 && throttle_is_due(bpf_get_current_task_btf()))
		thread->returned = now;
	else
		end_wait(thread, tid, now, result < 0 ? WAIT_ABANDONED : 0, result < 0 ? -result : 0);
}

// note_completion is for drivers that write completions in the kernel. It reports whether this one raises an event.
static __always_inline bool note_completion(struct cq *cq, u8 armed, bool solicited, u32 path)
{
	u64 now = bpf_ktime_get_ns();
	bool raises = armed == ARMED_NEXT || (armed == ARMED_SOLICITED && solicited);

	cq->completed = now;
	if (raises || !cq->path) {
		cq->path = path;
		cq->origin = raises ? now : 0;
		cq->irq = cq->irq_thread = cq->queued = cq->deferred = 0;
		cq->origin_cpu = bpf_get_smp_processor_id();
	}
	return raises;
}

// is_routine picks the completions that are only counted. Once a QP has had its FIRST_SUCCESSES running,
// one a millisecond is kept: so is any that follows a pause, which is the one that ends a stall.
static __always_inline bool is_routine(struct cq *cq, u32 qpn, u32 status)
{
	struct thinning *run = &cq->successes;
	u64 gap = cq->completed - run->last;

	if (status || qpn != cq->successful_qpn || gap >= settings.stall / 2)
		run->run = 0;
	if (run->run < FIRST_SUCCESSES) {
		run->run++;
	} else if (gap < MILLISECOND && gap < settings.stall / 8) {
		run->skipped++;
		return true;
	}
	cq->successful_qpn = qpn;
	run->last = cq->completed;
	return false;
}

// emit_completion records the completion that has just been noted.
static __always_inline void emit_completion(struct cq *cq, u64 uobject, u32 qpn, u32 status, u32 opcode, u32 bytes)
{
	struct completion_record *record = reserve(sizeof(*record));

	if (!record) {
		count_loss(LOSS_RING_FULL, cq->pid);
		return;
	}
	*record = (struct completion_record){ { cq->completed, RECORD_COMPLETION }, uobject, qpn, opcode, status, bytes,
					      cq->successes.skipped };
	cq->successes.skipped = 0;
	submit(record);
}

// ib_uverbs_comp_handler(cq, channel)
ON_ENTRY(completion_event, 1)
{
	struct notify_record record = { .cq = LOAD(u64, arg1 + layout.cq_uobject) };
	struct cq *cq = find_cq(record.cq) ?: adopt_cq(record.cq);
	struct cpu *cpu = this_cpu();

	if (!cq || !cpu || between_spells())
		return;
	if (is_stale(cq->origin))
		cq->origin = 0;
	record.header.time = bpf_ktime_get_ns();
	record.header.type = RECORD_NOTIFY;
	record.cpu = bpf_get_smp_processor_id();
	record.path = cq->path;
	if (cq->origin) {
		record.origin = cq->origin;
		record.origin_cpu = cq->origin_cpu;
		record.irq = cq->irq;
		record.irq_thread = cq->irq_thread;
		record.queued = cq->queued;
		record.deferred = cq->path == PATH_MLX5 ? cpu->tasklet_time : cq->deferred;
	} else if (cq->path) {
		// Either the CQ was armed between our look at it and the driver's, or this repeats an event
		// that was raised twice in a row, and whose delay the first call has shown.
		bool fresh = cq->path != PATH_MLX5 && cq->completed > cq->notified && !is_stale(cq->completed);

		record.origin = fresh ? cq->completed : record.header.time;
		record.origin_cpu = record.cpu;
		record.irq = cq->irq;
	}
	cq->origin = 0;
	cq->notified = cpu->notified = record.header.time;
	cpu->cq = record.cq;
	cpu->channel = cq->channel;
	cpu->notified_pid = cq->pid;
	EMIT(record, cq->pid);
}
