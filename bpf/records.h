// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What the probes write to the ring buffers. bpf2go derives the Go twins. Records hold kernel
// addresses as keys; the decoder replaces those with small numbers before anything is stored.
// Enumerations have the values of their namesakes in internal/schema/event.
#pragma once

#include "kernel.h"
#include "losses.h"

// What is never thinned. The rules of diagnosis rely on these, in traces already written too.
enum always_kept { FIRST_MARKS = 8, FIRST_SUCCESSES = 256 };

enum record_type {
	RECORD_THREAD = 1,
	RECORD_EXIT,
	RECORD_CQ,
	RECORD_QP,
	RECORD_MODIFY,
	RECORD_CQ_DESTROY,
	RECORD_QP_DESTROY,
	RECORD_RESIZE,
	RECORD_REMAINS,
	RECORD_DEVX_MADE,
	RECORD_DEVX_MODIFIED,
	RECORD_DEVX_DESTROYED,
	RECORD_WAIT,
	RECORD_WAITING,
	RECORD_NOTIFY,
	RECORD_COMPLETION,
	RECORD_CQ_STATE,
	RECORD_OFF_CPU,
	RECORD_TRANSPORT,
	RECORD_MARK,
	RECORD_ASYNC,
	RECORD_CHANNEL,
	RECORD_REGISTRATION,
	RECORD_DATAGRAM,
	RECORD_CM_CALL,
	RECORD_CM,
	RECORD_KERNEL_QP,
	RECORD_KERNEL_ERROR,
};

enum verb {
	VERB_GET_CQ_EVENT = 1,
	VERB_POLL,
	VERB_EPOLL,
	VERB_GET_CM_EVENT,
	VERB_REG_MR,
	VERB_DEREG_MR,
	VERB_CREATE_CQ,
	VERB_DESTROY_CQ,
	VERB_CREATE_QP,
	VERB_MODIFY_QP,
	VERB_DESTROY_QP,
	VERB_CREATE_AH,
	VERB_URING,
	VERB_CREATE_SRQ,
};
enum wait_flag { WAIT_BEFORE_ATTACH = 1, WAIT_ABANDONED = 2, WAIT_SAMPLED = 8 };
enum delivery_path { PATH_RXE = 1, PATH_MLX5, PATH_HFI1, PATH_RDMAVT };
enum arming { NOT_ARMED, ARMED_SOLICITED, ARMED_NEXT };
enum off_reason { OFF_CPU_TAKEN = 1, OFF_THROTTLED, OFF_STOPPED };
enum stream { STREAM_REQUEST = 1, STREAM_ACK };
enum step {
	STEP_RNR_RECEIVED = 1,
	STEP_RESENT,
	STEP_TIMED_OUT,
	STEP_SEQ_NAK_RECEIVED,
	STEP_RECOVERED,
	STEP_RNR_SENT,
	STEP_SEQ_NAK_SENT,
	STEP_DUPLICATE,
	STEP_SENT,
};

struct header {
	u64 time;
	u32 type;
	u32 tid;
};

struct thread_record {
	struct header header;
	u32 pid;
	// ending is what wait(2) would give of a thread that exits.
	u32 ending;
	u8 comm[16];
};

struct cq_record {
	struct header header;
	u64 cq, ib_cq, channel, handle;
	// cqn means something only on mlx5.
	u32 device, pid, size, cqn;
};

struct qp_record {
	struct header header;
	u64 qp, send_cq, recv_cq, srq, handle;
	u32 device, qpn, pid, type, existing, pad;
};

enum poller { POLLED_BY_CLIENT, POLLED_BY_SOFTIRQ, POLLED_BY_WORK_QUEUE };

struct kernel_qp_record {
	struct header header;
	u64 qp, send_cq, recv_cq, srq;
	u32 device, qpn, existing, poller, send_cq_size, recv_cq_size;
	u8 owner[32];
};

// control is the end of an mlx5 CQE, as in a remnant.
struct kernel_error_record {
	struct header header;
	u64 cq;
	u8 control[20];
	u32 pad;
};

// attr is the start of a struct ib_qp_attr, which the decoder picks apart.
struct modify_record {
	struct header header;
	u32 device, qpn, mask, pad;
	u8 attr[256];
};

struct destroy_record {
	struct header header;
	u64 cq, handle;
	u32 device, qpn, pid, completion_events_read, async_events_read, pad;
};

// The end of an mlx5 CQE. It stands for a run of flushes of one queue, of which it is the oldest.
struct remnant {
	u8 control[20];
	u32 run;
};

// The remnants are newest first, and the record ends after count of them.
enum { MOST_REMNANTS = 128 };
struct remains_record {
	struct header header;
	u64 cq;
	u32 count, pad;
	struct remnant remnants[MOST_REMNANTS];
};

// opcode is that of the command which makes such an object. adapter is the mlx5_core_dev.
// data is the start of a firmware command, or for memory the start of its ib_umem.
struct devx_record {
	struct header header;
	u64 uobject, adapter;
	u32 device, pid, number;
	u16 opcode, uid;
	u8 data[272];
};

// How struct cq's devx_ring packs a ring's shape below its address.
enum devx_ring { DEVX_RING_LOG_SIZE = 31, DEVX_RING_WIDE = 32 };

// Times in the records below are absolute, and 0 where the step was not seen.
struct wait_record {
	struct header header;
	u64 start, notified, woken, ran;
	u64 channel, cq, size;
	u16 verb, flags;
	u32 errno;
};

// sp and pc say where the thread left user space.
struct waiting_record {
	struct wait_record wait;
	u64 sp, pc;
};

struct notify_record {
	struct header header;
	u64 cq;
	u64 origin, irq_thread, queued, deferred;
	u32 irq;
	u16 path, pad;
	u32 cpu, origin_cpu;
};

struct completion_record {
	struct header header;
	u64 cq;
	// worked is for a kernel client, whose successes are not recorded.
	u32 qpn, opcode, status, bytes, skipped, worked;
};

// consumer is the place in the CQ's ring that the program polls next.
struct cq_state_record {
	struct header header;
	u64 cq, completed, notified;
	u32 queued, consumer, armed, undelivered;
};

// A CQ's last event, if that is unread or went to another thread than the one that sleeps for it.
struct channel_record {
	struct header header;
	u64 cq, notified, read;
	u32 unread, reader, events_read, pad;
};

// The end of ibv_reg_mr. limit and pinned are the process's, in bytes and in pages.
struct registration_record {
	struct header header;
	u64 address, size, limit, pinned;
	s32 result, pad;
};

struct datagram_record {
	struct header header;
	u32 device, qpn, dest_qpn, qkey;
};

// The commands of <rdma/rdma_user_cm.h>.
enum ucm_command {
	UCM_CREATE_ID,
	UCM_DESTROY_ID,
	UCM_BIND_IP,
	UCM_LISTEN = 7,
	UCM_ACCEPT,
	UCM_GET_EVENT = 12,
	UCM_MIGRATE_ID = 18,
	UCM_BIND = 20,
};

// channel is a struct ucma_file. handle and events_read are those of an id that was destroyed.
struct cm_call_record {
	struct header header;
	u64 channel;
	u32 command, handle, events_read;
	s32 result;
};

struct off_cpu_record {
	struct header header;
	u64 since;
	u32 reason, cpu, holder_tid, holder_policy;
	u8 holder_comm[16];
};

// An RNR step carries the timer's code from rxe, and its length from rdmavt.
struct transport_record {
	struct header header;
	u64 sent;
	u32 device, qpn, step, count;
	s32 psn, rnr_code;
	u64 backoff_us;
};

struct mark_record {
	struct header header;
	u32 device, qpn, psn;
	u16 stream, arrived;
};

struct async_record {
	struct header header;
	u64 cq;
	u32 code, device, port, qpn;
};

enum cm_hook {
	CM_RESOLVE_ADDRESS = 1,
	CM_RESOLVE_ROUTE,
	CM_CONNECT,
	CM_CALL_FAILED,
	CM_LISTEN,
	CM_LISTENER_FOUND,
	CM_EVENT,
	CM_DROPPED,
	CM_ACCEPT,
	CM_REJECT,
	CM_DESTROY,
	CM_MESSAGE_SENT,
	CM_MESSAGE_ARRIVED,
	CM_DISCONNECT,
};

// value is a backlog, an event's code or a message's attribute. The addresses are the start of a
// sockaddr, except that a request brings the start of rdma_cm's own header as peer.
struct cm_record {
	struct header header;
	u64 id, exchange;
	// kernel marks a client inside the kernel, whose module is in comm.
	u32 hook, pid;
	u16 traced, kernel;
	s32 value, status;
	u32 device, qpn, timeout_ms;
	u8 local[24], peer[24], comm[16];
};

// What the iterator over open files writes.
struct device_file {
	u64 private_data;
	u32 pid, rdev;
};

// bpf2go sees only the types that a global refers to.
#define EXPORT_TYPE(kind, name) const kind name *const exported_##name __attribute__((unused))
EXPORT_TYPE(enum, always_kept);
EXPORT_TYPE(enum, loss);
EXPORT_TYPE(enum, record_type);
EXPORT_TYPE(struct, header);
EXPORT_TYPE(struct, thread_record);
EXPORT_TYPE(struct, cq_record);
EXPORT_TYPE(struct, qp_record);
EXPORT_TYPE(struct, kernel_qp_record);
EXPORT_TYPE(struct, kernel_error_record);
EXPORT_TYPE(struct, modify_record);
EXPORT_TYPE(struct, destroy_record);
EXPORT_TYPE(struct, remains_record);
EXPORT_TYPE(struct, devx_record);
EXPORT_TYPE(enum, devx_ring);
EXPORT_TYPE(struct, wait_record);
EXPORT_TYPE(struct, waiting_record);
EXPORT_TYPE(struct, notify_record);
EXPORT_TYPE(struct, completion_record);
EXPORT_TYPE(struct, cq_state_record);
EXPORT_TYPE(struct, channel_record);
EXPORT_TYPE(struct, registration_record);
EXPORT_TYPE(struct, datagram_record);
EXPORT_TYPE(enum, ucm_command);
EXPORT_TYPE(struct, cm_call_record);
EXPORT_TYPE(struct, off_cpu_record);
EXPORT_TYPE(struct, transport_record);
EXPORT_TYPE(struct, mark_record);
EXPORT_TYPE(struct, async_record);
EXPORT_TYPE(enum, cm_hook);
EXPORT_TYPE(struct, cm_record);
EXPORT_TYPE(struct, device_file);
