// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// rdma_cm's calls and events, and the connection manager's messages. These probes keep no state:
// handshakes are rare, so the decoder joins the records, and discards those of other processes.
#include "state.h"

enum { CM_EVENT_CONNECT_REQUEST = 4, ENOMEM = 12 };

// Offsets in a message, which the InfiniBand specification fixes.
enum {
	MAD_CLASS = 1,
	MAD_TRANSACTION = 8,
	MAD_ATTRIBUTE = 16,
	MAD_DATA = 24,
	RECEIPT_FOR = MAD_DATA + 8,
	REQUEST_SERVICE = MAD_DATA + 8,
	REQUEST_QPN = MAD_DATA + 32,
	REQUEST_IP_HEADER = MAD_DATA + 140,
	IP_HEADER_UP_TO_SOURCE = 20,
};
enum { MAD_VERSION_IB = 1, MAD_VERSION_OMNI_PATH = 0x80 };
enum { MAD_CLASS_CM = 7, ATTRIBUTE_REQUEST = 0x10, ATTRIBUTE_RECEIPT = 0x11 };

#define CM_RECORD(which, cm_id) \
	{ { bpf_ktime_get_ns(), RECORD_CM, bpf_get_current_pid_tgid() }, .hook = which, .id = cm_id }

// A handshake's record bears on both its ends, and the decoder alone knows who they are.
static __always_inline void emit_cm(struct cm_record *record)
{
	EMIT_OBJECT(*record, ANYONE);
}

static __always_inline void read_addresses(struct cm_record *record)
{
	bpf_probe_read_kernel(record->local, sizeof(record->local), (void *)(record->id + layout.cm_id_source));
	bpf_probe_read_kernel(record->peer, sizeof(record->peer), (void *)(record->id + layout.cm_id_destination));
}

// note_kernel_client reports whether the id belongs to a module. The task that runs it is then a bystander.
static __always_inline bool note_kernel_client(struct cm_record *record)
{
	char *owner = layout.cm_id_owner ? PEEK(char *, record->id + layout.cm_id_owner) : 0;
	u64 qp;

	if (!owner)
		return false;
	record->kernel = true;
	record->traced = traces_kernel();
	bpf_probe_read_kernel_str(record->comm, sizeof(record->comm), owner);
	qp = PEEK(u64, record->id + layout.cm_id_qp);
	record->device = device_index(PEEK(u64, qp + layout.qp_device));
	record->qpn = PEEK(u32, qp + layout.qp_num);
	return true;
}

// note_caller reports whether the calling process, or module, is traced.
static __always_inline bool note_caller(struct cm_record *record)
{
	u64 pid_tid = bpf_get_current_pid_tgid();

	if (note_kernel_client(record))
		return record->traced;
	record->pid = pid_tid >> 32;
	record->traced = current_thread(pid_tid) != 0;
	bpf_get_current_comm(record->comm, sizeof(record->comm));
	return record->traced;
}

static __always_inline void note_qp(struct cm_record *record, u64 parameters)
{
	record->device = device_index(PEEK(u64, record->id + layout.cm_id_device));
	record->qpn = PEEK(u32, parameters + layout.cm_parameters_qpn);
}

// rdma_resolve_addr(id, source, destination, timeout)
ON_ENTRY(cm_resolve_address, 3)
{
	struct cm_record record = CM_RECORD(CM_RESOLVE_ADDRESS, arg1);

	if (!note_caller(&record))
		return;
	bpf_probe_read_kernel(record.peer, sizeof(record.peer), (void *)arg3);
	emit_cm(&record);
}

ON_ENTRY(cm_resolve_route, 1)
{
	struct cm_record record = CM_RECORD(CM_RESOLVE_ROUTE, arg1);

	if (!note_caller(&record))
		return;
	read_addresses(&record);
	emit_cm(&record);
}

// rdma_connect_ece(id, parameters, ece)
ON_ENTRY(cm_connect, 2)
{
	struct cm_record record = CM_RECORD(CM_CONNECT, arg1);

	if (!note_caller(&record))
		return;
	read_addresses(&record);
	note_qp(&record, arg2);
	emit_cm(&record);
}

// rdma_connect_locked(id, parameters) and rdma_accept(id, parameters), which programs reach through the calls above and below.
static __always_inline void enter_kernel_call(u32 hook, u64 id)
{
	struct cm_record record = CM_RECORD(hook, id);

	if (!note_kernel_client(&record) || !record.traced)
		return;
	read_addresses(&record);
	emit_cm(&record);
}

ON_ENTRY(cm_kernel_connect, 1)
{
	enter_kernel_call(CM_CONNECT, arg1);
}

ON_ENTRY(cm_kernel_accept, 1)
{
	enter_kernel_call(CM_ACCEPT, arg1);
}

// A call that fails at once raises no event, and would else look unanswered for ever.
static __always_inline void leave_cm_call(int result)
{
	struct cm_record record = CM_RECORD(CM_CALL_FAILED, 0);

	record.status = result;
	if (result < 0 && (trace_all || uses_rdma(bpf_get_current_pid_tgid() >> 32)))
		emit_cm(&record);
}

ON_RETURN(cm_call_of_2_done, 2)
{
	leave_cm_call(result);
}

ON_RETURN(cm_call_of_3_done, 3)
{
	leave_cm_call(result);
}

ON_RETURN(cm_call_of_4_done, 4)
{
	leave_cm_call(result);
}

// A listener matters even if it is not traced: a traced client may be waiting for it.
ON_ENTRY(cm_listen, 2)
{
	struct cm_record record = CM_RECORD(CM_LISTEN, arg1);

	note_caller(&record);
	read_addresses(&record);
	record.value = arg2;
	emit_cm(&record);
}

// rdma_accept_ece(id, parameters, ece). A client confirms the reply through it too.
ON_ENTRY(cm_accept, 2)
{
	struct cm_record record = CM_RECORD(CM_ACCEPT, arg1);

	note_caller(&record);
	note_qp(&record, arg2);
	emit_cm(&record);
}

// A listener that is older than the recording can be described only where the module has BTF.
SEC("raw_tp/cm_req_handler")
int cm_request_for_listener(u64 *args)
{
	struct cm_record record = CM_RECORD(CM_LISTENER_FOUND, args[0]);
	struct task_struct *owner;

	if (!layout.cm_id_task)
		return 0;
	owner = PEEK(struct task_struct *, record.id + layout.cm_id_task);
	if (!note_kernel_client(&record) && owner) {
		record.header.tid = BPF_CORE_READ(owner, pid);
		record.pid = BPF_CORE_READ(owner, tgid);
		record.traced = enrol(record.pid);
		bpf_probe_read_kernel_str(record.comm, sizeof(record.comm), owner->comm);
	}
	record.value = PEEK(s32, record.id + layout.cm_id_backlog);
	read_addresses(&record);
	emit_cm(&record);
	return 0;
}

SEC("raw_tp/cm_event_handler")
int cm_event(u64 *args)
{
	struct cm_record record = CM_RECORD(CM_EVENT, args[0]);

	record.value = PEEK(s32, args[1] + layout.cm_event_code);
	record.status = PEEK(s32, args[1] + layout.cm_event_status);
	note_kernel_client(&record);
	read_addresses(&record);
	emit_cm(&record);
	return 0;
}

// ENOMEM is how ucma says that the backlog is full, and the one refusal that sends no reject.
SEC("raw_tp/cm_event_done")
int cm_event_handled(u64 *args)
{
	struct cm_record record = CM_RECORD(CM_DROPPED, args[0]);

	if ((int)args[2] == -ENOMEM && PEEK(s32, args[1] + layout.cm_event_code) == CM_EVENT_CONNECT_REQUEST)
		emit_cm(&record);
	return 0;
}

SEC("raw_tp/cm_send_rej")
int cm_reject(u64 *args)
{
	struct cm_record record = CM_RECORD(CM_REJECT, args[0]);

	emit_cm(&record);
	return 0;
}

SEC("raw_tp/cm_id_destroy")
int cm_destroy(u64 *args)
{
	struct cm_record record = CM_RECORD(CM_DESTROY, args[0]);

	emit_cm(&record);
	return 0;
}

SEC("raw_tp/cm_disconnect")
int cm_disconnect(u64 *args)
{
	struct cm_record record = CM_RECORD(CM_DISCONNECT, args[0]);

	note_caller(&record);
	read_addresses(&record);
	emit_cm(&record);
	return 0;
}

// read_message reports whether a management datagram is the connection manager's.
static __always_inline bool read_message(struct cm_record *record, u64 mad)
{
	u8 version = layout.measured ? PEEK(u8, mad) : MAD_VERSION_IB;

	if (version != MAD_VERSION_IB && version != MAD_VERSION_OMNI_PATH) {
		count_loss(LOSS_DATAGRAM_MISREAD, ANYONE);
		return false;
	}
	if (PEEK(u8, mad + MAD_CLASS) != MAD_CLASS_CM)
		return false;
	record->exchange = __builtin_bswap64(PEEK(u64, mad + MAD_TRANSACTION));
	record->value = __builtin_bswap16(PEEK(u16, mad + MAD_ATTRIBUTE));
	if (record->value == ATTRIBUTE_REQUEST)
		record->qpn = __builtin_bswap32(PEEK(u32, mad + REQUEST_QPN)) >> 8;
	if (record->value == ATTRIBUTE_RECEIPT)
		record->status = PEEK(u8, mad + RECEIPT_FOR) >> 6;
	return true;
}

// Resends have no tracepoint in the connection manager: the layer below repeats the datagram.
SEC("raw_tp/ib_mad_ib_send_mad")
int cm_message_sent(u64 *args)
{
	struct cm_record record = CM_RECORD(CM_MESSAGE_SENT, 0);
	u64 agent;

	if (!read_message(&record, PEEK(u64, args[0] + layout.mad_send_data)))
		return 0;
	agent = PEEK(u64, args[0] + layout.mad_send_agent);
	record.device = device_index(PEEK(u64, agent + layout.mad_agent_device));
	record.timeout_ms = PEEK(u32, args[0] + layout.mad_send_timeout);
	emit_cm(&record);
	return 0;
}

// rdma_cm begins a request's private data with the client's address, which ties the message to the
// event that follows. Other services have no such header, and their data is left alone.
SEC("raw_tp/ib_mad_recv_done_handler")
int cm_message_arrived(u64 *args)
{
	const u64 ip_service_prefix = 1;
	struct cm_record record = CM_RECORD(CM_MESSAGE_ARRIVED, 0);
	u64 mad = args[2];

	if (!read_message(&record, mad))
		return 0;
	if (record.value == ATTRIBUTE_REQUEST && __builtin_bswap64(PEEK(u64, mad + REQUEST_SERVICE)) >> 24 == ip_service_prefix)
		bpf_probe_read_kernel(record.peer, IP_HEADER_UP_TO_SOURCE, (void *)(mad + REQUEST_IP_HEADER));
	emit_cm(&record);
	return 0;
}
