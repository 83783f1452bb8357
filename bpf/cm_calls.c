// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The commands that librdmacm writes to the kernel: waits for an event, channels, teardown, and failures.
#include "state.h"

// These are user ABI. A command begins with its number, and its arguments follow 8 bytes in.
struct destroy_id_command {
	u64 header, response;
	u32 handle;
};

#define PEEK_USER(type, address)                                                  \
	({                                                                        \
		type value_;                                                      \
		bpf_probe_read_user(&value_, sizeof(value_), (void *)(address));  \
		value_;                                                           \
	})

// ucma_write(file, command, length, position)
ON_ENTRY(cm_command, 2)
{
	struct thread *thread = current_thread(bpf_get_current_pid_tgid());

	if (!thread)
		return;
	thread->argument = arg2;
	thread->cm_channel = PEEK(u64, &((struct file *)arg1)->private_data);
	if (PEEK_USER(u32, arg2) == UCM_GET_EVENT)
		enter_verb(VERB_GET_CM_EVENT);
}

ON_RETURN(cm_command_done, 4)
{
	struct cm_call_record record = { { 0, RECORD_CM_CALL, bpf_get_current_pid_tgid() }, .result = result };
	struct thread *thread = find_thread(record.header.tid);

	if (!thread || !thread->cm_channel)
		return;
	record.channel = thread->cm_channel;
	thread->cm_channel = 0;
	record.command = PEEK_USER(u32, thread->argument);
	if (record.command == UCM_GET_EVENT) {
		leave_verb(result);
		return;
	}
	if (record.command == UCM_DESTROY_ID && result >= 0) {
		struct destroy_id_command command = PEEK_USER(struct destroy_id_command, thread->argument);

		record.handle = command.handle;
		record.events_read = PEEK_USER(u32, command.response);
	} else if (record.command != UCM_CREATE_ID && record.command != UCM_MIGRATE_ID && record.command != UCM_BIND &&
		   record.command != UCM_BIND_IP && record.command != UCM_LISTEN && record.command != UCM_ACCEPT && result >= 0) {
		return;
	}
	record.header.time = bpf_ktime_get_ns();
	EMIT(record, thread->pid);
}
