// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What became of a completion event: it lies unread on its channel, or another thread has read it.
#include "state.h"

// The last read of a channel. Channels that share a place push each other out, which only hides a reader.
struct reading {
	u64 channel, time;
	u32 tid, events_read;
};

enum { READING_BITS = 12 };
TABLE(readings, MAP_ARRAY, 1 << READING_BITS, u32, struct reading);

static __always_inline struct reading *reading_of(u64 channel)
{
	u32 index = number(channel) * 0x9e3779b97f4a7c15 >> (64 - READING_BITS);

	return bpf_map_lookup_elem(&readings, &index);
}

static __always_inline void note_reading(struct thread *thread, u32 tid, u64 now)
{
	struct reading *last = reading_of(thread->channel);

	if (last)
		*last = (struct reading){ thread->channel, now, tid, ++thread->events_read };
}

// look_at_channel is for a thread that sleeps on the channel of the CQ with this uobject.
static __always_inline void look_at_channel(struct thread *thread, u32 tid, struct cq *cq, u64 uobject)
{
	struct channel_record record = { { bpf_ktime_get_ns(), RECORD_CHANNEL, tid }, .cq = uobject, .notified = cq->notified };
	// The list of a CQ's unread events comes just before the count of those read.
	u64 unread = uobject + layout.ucq_comp_reported - 2 * sizeof(u64), first = PEEK(u64, unread);
	bool slept_through = cq->notified && (cq->notified >= thread->start || cq->notified == thread->last_event);
	struct reading *last = reading_of(cq->channel);

	record.unread = first && first != unread;
	if (!record.unread && slept_through && last && last->channel == cq->channel && last->time >= cq->notified && last->tid != tid) {
		record.reader = last->tid;
		record.read = last->time;
		record.events_read = last->events_read;
	}
	if ((record.unread || record.reader) && thread->verb && thread->asleep)
		EMIT(record, thread->pid);
}
