// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What programs make through mlx5's DEVX. A traced process's commands are copied out, for the recorder to
// decode. Any other QP is told of in the news, since netlink does not list it. An open DEVX context proves
// nothing: UCX has one whatever its transport.
#include "state.h"

// The command that will destroy an object. The kernel builds it when the object is made.
struct destroy_command {
	u32 size;
	__be16 opcode, uid;
	__be32 modifier, number;
};

// The start of mlx5's struct devx_obj, the same from 5.10 to 7.3. Its command repeats what its id says,
// so no other kind of object passes for one.
struct devx_object {
	u64 device;
	u32 number, opcode;
	struct destroy_command destroy;
};

// struct devx_umem. 5.10 has three more members before the command.
struct devx_memory {
	u64 adapter, umem;
	union {
		struct destroy_command destroy;
		struct {
			u32 pages[3];
			struct destroy_command older_destroy;
		};
	};
};

enum { CREATE_CQ = 0x400, CREATE_QP = 0x500, CREATE_DCT = 0x710, CREATE_RMP = 0x90c };
enum { CREATE_UMEM = 0xa08, DESTROY_UMEM = 0xa0a, RST2INIT_QP = 0x502, INIT2INIT_QP = 0x50e };
enum { DESTROY_COMMAND_SIZE = 16, QP_SERVICE_AT = 25, SERVICE_UD = 2, RESTRACK_CQ = 1 };

// A QP's CQs, by their keys. The recorder works those out, and where a CQ's ring is.
struct devx_qp {
	u64 send_cq, recv_cq;
	u32 pid;
};
OBJECT_TABLE(devx_qp, 15, 16)

// A DEVX object's key is odd, so that a late order about it cannot strike a verbs CQ at the same address.
#define DEVX_KEY(uobject) ((uobject) | 1)

// Set once a record has told of a DEVX object. Until then none needs to tell of an end.
u32 devx_recorded;

static __always_inline bool destroys(struct destroy_command *command, u16 opcode)
{
	return command->size == DESTROY_COMMAND_SIZE && __builtin_bswap16(command->opcode) == opcode;
}

// devx_queue_of reads a uobject's devx_obj. Its opcode is 0 unless it is a QP, a DCT, a CQ or a shared queue.
static __always_inline struct devx_object devx_queue_of(u64 uobject)
{
	struct devx_object object = PEEK(struct devx_object, PEEK(u64, uobject + layout.uobject_object));
	u32 opcode = object.opcode;

	if ((opcode != CREATE_QP && opcode != CREATE_DCT && opcode != CREATE_CQ && opcode != CREATE_RMP) ||
	    !destroys(&object.destroy, opcode + (opcode == CREATE_RMP ? 2 : 1)) || __builtin_bswap32(object.destroy.number) != object.number)
		object.opcode = 0;
	return object;
}

// memory_command gives 0 unless memory is a devx_umem.
static __always_inline struct destroy_command *memory_command(struct devx_memory *memory)
{
	if (destroys(&memory->destroy, DESTROY_UMEM))
		return &memory->destroy;
	return destroys(&memory->older_destroy, DESTROY_UMEM) ? &memory->older_destroy : 0;
}

static __always_inline struct devx_record *begin_devx_record(u32 type, u64 uobject, u32 pid, u64 data, u64 size)
{
	struct devx_record *record = reserve(sizeof(*record));

	if (!record) {
		count_loss(LOSS_OBJECT_RECORD, pid);
		return 0;
	}
	__builtin_memset(record, 0, sizeof(*record));
	record->header = (struct header){ bpf_ktime_get_ns(), type, bpf_get_current_pid_tgid() };
	record->uobject = DEVX_KEY(uobject);
	record->pid = pid;
	bpf_probe_read_kernel(record->data, size < sizeof(record->data) ? size : sizeof(record->data), (void *)data);
	devx_recorded = true;
	return record;
}

// admit_other takes in a verbs CQ or DEVX memory. A DEVX QP may name either, and nothing else would show them.
__noinline int admit_other(u64 uobject, u32 pid)
{
	u64 object = PEEK(u64, uobject + layout.uobject_object);
	struct devx_memory memory = PEEK(struct devx_memory, object);
	struct destroy_command *command = memory_command(&memory);
	struct devx_record *record;

	if (!command)
		return PEEK(u32, object + layout.cq_res_type) == RESTRACK_CQ && admit_cq(uobject);
	if (!enrol(pid) || !(record = begin_devx_record(RECORD_DEVX_MADE, uobject, pid, memory.umem, layout.umem_address + 16)))
		return false;
	record->device = device_index(PEEK(u64, memory.umem + layout.umem_device));
	record->opcode = CREATE_UMEM;
	record->uid = __builtin_bswap16(command->uid);
	record->number = __builtin_bswap32(command->number);
	submit(record);
	return true;
}

__noinline int tell_if_devx_qp(u64 uobject, u32 kind, u32 pid)
{
	struct devx_object object = devx_queue_of(uobject);
	struct news news = { .kind = kind, .pid = pid, .qpn = object.number };

	if (object.opcode != CREATE_QP && object.opcode != CREATE_DCT)
		return 0;
	news.device = device_index(object.device);
	tell(&news);
	return 0;
}

// mlx5_cmd_do(adapter, command, size, ...), or mlx5_cmd_exec where there is none. A command lives until
// its call has committed the object. Only those of user space have a uid.
ON_ENTRY(firmware_command, 3)
{
	struct thread *thread = PEEK(u16, number(arg2) + 2) ? current_thread(bpf_get_current_pid_tgid()) : 0;

	if (!thread)
		return;
	thread->adapter = number(arg1);
	thread->command = number(arg2);
	thread->command_size = (u32)arg3;
}

// take_command gives the opcode of the thread's last command, if that has not been taken yet.
static __always_inline u16 take_command(struct thread *thread, u64 *command)
{
	*command = thread->command;
	thread->command = 0;
	return __builtin_bswap16(PEEK(u16, *command));
}

// record_devx_queue reports whether the recorder will follow a new object. It cannot follow DC or XRC.
__noinline int record_devx_queue(u64 uobject)
{
	u64 pid_tid = bpf_get_current_pid_tgid(), command;
	struct thread *thread = uses_rdma(pid_tid >> 32) ? find_thread((u32)pid_tid) : 0;
	struct devx_object object = devx_queue_of(uobject);
	struct devx_record *record;

	if (!thread || take_command(thread, &command) != object.opcode || !object.opcode || object.opcode == CREATE_DCT ||
	    (object.opcode == CREATE_QP && PEEK(u8, command + QP_SERVICE_AT) > SERVICE_UD))
		return false;
	record = begin_devx_record(RECORD_DEVX_MADE, uobject, pid_tid >> 32, command, thread->command_size);
	if (!record)
		return false;
	record->adapter = thread->adapter;
	record->device = device_index(object.device);
	record->opcode = object.opcode;
	record->uid = __builtin_bswap16(object.destroy.uid);
	record->number = object.number;
	submit(record);
	return true;
}

// alloc_commit_idr_uobject(uobject) and destroy_hw_idr_uobject(uobject) are called through pointers,
// so no build inlines them.
ON_ENTRY(object_made, 1)
{
	u32 pid = bpf_get_current_pid_tgid() >> 32;

	if (!record_devx_queue(number(arg1)) && !admit_other(number(arg1), pid))
		tell_if_devx_qp(number(arg1), NEWS_DEVX_QP, pid);
}

ON_RETURN(object_modified, 1)
{
	u64 pid_tid = bpf_get_current_pid_tgid(), command;
	struct thread *thread = uses_rdma(pid_tid >> 32) ? find_thread((u32)pid_tid) : 0;
	struct devx_record *record;
	u16 opcode;

	if (!thread || (opcode = take_command(thread, &command)) < RST2INIT_QP || opcode > INIT2INIT_QP || result)
		return;
	record = begin_devx_record(RECORD_DEVX_MODIFIED, 0, pid_tid >> 32, command, thread->command_size);
	if (!record)
		return;
	record->adapter = thread->adapter;
	submit(record);
}

ON_ENTRY(object_destroyed, 1)
{
	u64 uobject = number(arg1);
	struct devx_memory memory = PEEK(struct devx_memory, PEEK(u64, uobject + layout.uobject_object));
	struct devx_object object = devx_queue_of(uobject);
	struct destroy_record record = { { 0, RECORD_DEVX_DESTROYED }, .cq = DEVX_KEY(uobject) };
	struct devx_qp *qp;

	tell_if_devx_qp(uobject, NEWS_DEVX_QP_GONE, 0);
	if (!devx_recorded || (!object.opcode && !memory_command(&memory)))
		return;
	if ((qp = find_devx_qp(DEVX_KEY(uobject))))
		save_qp_entries(qp->send_cq, qp->recv_cq, object.number);
	remove_cq(DEVX_KEY(uobject));
	record.header.time = bpf_ktime_get_ns();
	EMIT_OBJECT(record, bpf_get_current_pid_tgid() >> 32);
}

// watch_devx(key, pid, ring or send CQ, receive CQ) says what save_entries needs of a DEVX CQ or QP. A pid of 0 undoes that.
SEC("raw_tp")
int watch_devx(u64 *args)
{
	struct devx_qp qp = { .pid = args[1], .send_cq = args[2], .recv_cq = args[3] };
	struct cq cq = { .pid = qp.pid, .devx_ring = qp.send_cq };

	if (!qp.pid) {
		remove_cq(args[0]);
		remove_devx_qp(args[0]);
	} else if (qp.recv_cq) {
		insert_devx_qp(args[0], &qp);
	} else {
		insert_cq(args[0], &cq);
		note_cq_maker(bpf_get_current_task());
	}
	return 0;
}

// A search of one open device's list of objects. link is the last entry that has been looked at.
struct devx_search {
	u64 head, link;
	u32 link_offset, pid;
} devx_search;

enum search_status { SEARCH_GOES_ON, SEARCH_DONE, SEARCH_DERAILED };
EXPORT_TYPE(enum, search_status);

// search_devx takes the search some way further, and gives an enum search_status. The list's lock cannot
// be taken from here, and an entry that has just been removed points at itself.
SEC("raw_tp")
int search_devx(u64 *args)
{
	for (int i = 0; i < 64; i++) {
		u64 next = PEEK(u64, devx_search.link);

		if (next == devx_search.head)
			return SEARCH_DONE;
		if (!next || next == devx_search.link)
			return SEARCH_DERAILED;
		devx_search.link = next;
		tell_if_devx_qp(next - devx_search.link_offset, NEWS_DEVX_QP, devx_search.pid);
	}
	return SEARCH_GOES_ON;
}
