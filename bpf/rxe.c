// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Soft-RoCE: completions, and retries as the packets show them. Its timers are not probed, since
// they also fire on healthy QPs; a request that goes out a second time is the proof of a retry.
#include "state.h"

// Reliable-connection opcodes, and the syndromes of an acknowledgement.
enum { OP_FIRST_RESPONSE = 0x0d, OP_ACKNOWLEDGE = 0x11, OP_LAST_RESPONSE = 0x12, OP_END_OF_RC = 0x20 };
enum { OP_DATAGRAM = 0x64, OP_DATAGRAM_WITH_IMMEDIATE, BTH_QPN = 4, DETH_QKEY = 12 };
enum { AETH_OFFSET = 12, AETH_TYPE = 0xe0, AETH_ACK = 0, AETH_RNR_NAK = 0x20, AETH_SEQ_NAK = 0x60, AETH_CODE = 0x1f };
enum { RXE_NOTIFY_SOLICITED = 1, RXE_NOTIFY_NEXT = 2, PSN_MASK = 0xffffff };

// These two are user ABI: the start of struct ib_uverbs_wc, and places in struct rxe_queue_buf.
struct user_completion {
	u64 wr_id;
	u32 status, opcode, vendor_err, byte_len;
	u64 immediate_and_qpn;
};
enum { RING_INDEX_MASK = 4, RING_PRODUCER = 128, RING_CONSUMER = 256 };

static __always_inline u8 rxe_arming(u64 ib_cq, bool typed)
{
	u8 notify = layout.rxe_cq_notify ? LOAD(u8, ib_cq + layout.rxe_cq_notify) : 0;

	return notify & RXE_NOTIFY_NEXT ? ARMED_NEXT : notify & RXE_NOTIFY_SOLICITED ? ARMED_SOLICITED : NOT_ARMED;
}

static __always_inline void describe_rxe_cq(struct cq_state_record *state, u64 ib_cq)
{
	u64 ring = PEEK(u64, PEEK(u64, ib_cq + layout.rxe_cq_queue) + layout.rxe_queue_buf);

	state->consumer = PEEK(u32, ring + RING_CONSUMER);
	state->queued = (PEEK(u32, ring + RING_PRODUCER) - state->consumer) & PEEK(u32, ring + RING_INDEX_MASK);
	state->armed = rxe_arming(ib_cq, false);
}

// rxe_cq_post(cq, cqe, solicited)
ON_ENTRY(rxe_completion, 3)
{
	struct user_completion *entry = (void *)arg2;
	u64 uobject = LOAD(u64, arg1 + layout.cq_uobject);
	struct cq *cq;
	u32 qpn, status;

	if (!uobject) {
		if (LOAD(u32, &entry->status) && traces_kernel())
			emit_kernel_failure(number(arg1), number(arg2));
		return;
	}
	cq = find_cq(uobject);
	if (!cq)
		return;
	note_completion(cq, rxe_arming(arg1, typed), (u32)arg3, PATH_RXE);
	// The kernel's own form of the entry has a pointer there, which the verifier lets us read only whole.
	qpn = number(LOAD(u64, &entry->immediate_and_qpn)) >> 32;
	status = LOAD(u32, &entry->status);
	if (!is_routine(cq, qpn, status))
		emit_completion(cq, uobject, qpn, status, LOAD(u32, &entry->opcode), LOAD(u32, &entry->byte_len));
}

static __always_inline bool psn_after(u32 psn, u32 other)
{
	return (s32)((psn - other) << 8) > 0;
}

// marked picks the packets that align clocks: a QP's first few, then one PSN in 64. The hash
// makes both ends choose alike, whatever the stride of acknowledged PSNs.
static __always_inline bool marked(u8 *so_far, u32 psn)
{
	if (*so_far >= FIRST_MARKS)
		return (psn * 0x9e3779b1) >> 26 == 0;
	++*so_far;
	return true;
}

static __noinline void emit_mark(struct qp *qp, u32 psn, u16 stream, u16 arrived)
{
	struct mark_record record = { { bpf_ktime_get_ns(), RECORD_MARK }, qp->device, qp->qpn, psn, stream, arrived };

	EMIT(record, qp->pid);
}

static __noinline void rxe_step(struct qp *qp, struct thinning *thinning, u32 step, u32 psn, s32 rnr_code)
{
	struct transport_record record = { { bpf_ktime_get_ns() }, qp->sent, .step = step, .psn = psn, .rnr_code = rnr_code };

	emit_step(qp, thinning, &record);
}

static __always_inline void note_retry(struct qp *qp, u32 psn)
{
	qp->retrying = true;
	qp->retry_psn = psn;
}

// rnr_timer_was_set reports whether the driver has acted on an RNR NAK since the last look. The kernel
// may skip the probe that sees the NAK arrive, and that must not make the resend a timeout's.
static __always_inline bool rnr_timer_was_set(struct qp *qp, u64 rxe_qp)
{
	u32 before = qp->rnr_expiry;

	if (layout.rxe_qp_rnr_expiry)
		qp->rnr_expiry = PEEK(u32, rxe_qp + layout.rxe_qp_rnr_expiry);
	return qp->rnr_expiry != before;
}

static __always_inline void request_sent(struct qp *qp, u64 rxe_qp, u32 psn)
{
	u64 now = bpf_ktime_get_ns();

	if (!qp->has_sent || psn_after(psn, qp->highest_psn)) {
		if (now - qp->sent >= settings.stall / 2)
			rxe_step(qp, 0, STEP_SENT, psn, -1);
		// Only a QP that was seen from its start can be sure that this is a first transmission.
		if ((qp->has_sent || !qp->existing) && marked(&qp->requests_marked, psn))
			emit_mark(qp, psn, STREAM_REQUEST, false);
		if (!qp->has_sent)
			rnr_timer_was_set(qp, rxe_qp);
		qp->highest_psn = psn;
		qp->has_sent = true;
	} else if (!psn_after(psn, qp->last_psn)) {
		bool asked_for = rnr_timer_was_set(qp, rxe_qp) || qp->nak_pending;

		rxe_step(qp, &qp->sender, asked_for ? STEP_RESENT : STEP_TIMED_OUT, psn, -1);
		note_retry(qp, psn);
		qp->nak_pending = false;
	}
	qp->last_psn = psn;
	qp->sent = now;
}

static __always_inline void answer_sent(struct qp *qp, u32 psn, u8 syndrome)
{
	if ((syndrome & AETH_TYPE) == AETH_RNR_NAK) {
		rxe_step(qp, &qp->receiver, STEP_RNR_SENT, psn, syndrome & AETH_CODE);
	} else if (syndrome == AETH_SEQ_NAK) {
		rxe_step(qp, &qp->receiver, STEP_SEQ_NAK_SENT, psn, -1);
	} else if ((syndrome & AETH_TYPE) != AETH_ACK) {
		return;
	} else if (qp->has_acked && psn == qp->acked_psn) {
		rxe_step(qp, &qp->receiver, STEP_DUPLICATE, psn, -1);
	} else {
		if ((qp->has_acked || !qp->existing) && marked(&qp->acks_sent_marked, psn)) {
			emit_mark(qp, psn, STREAM_REQUEST, true);
			emit_mark(qp, psn, STREAM_ACK, false);
		}
		qp->acked_psn = psn;
		qp->has_acked = true;
		qp->receiver.run = 0;
	}
}

static __always_inline void answer_received(struct qp *qp, u64 rxe_qp, u32 psn, u8 opcode, u8 syndrome)
{
	bool not_ready = (syndrome & AETH_TYPE) == AETH_RNR_NAK;

	if (not_ready || syndrome == AETH_SEQ_NAK) {
		rxe_step(qp, &qp->sender, not_ready ? STEP_RNR_RECEIVED : STEP_SEQ_NAK_RECEIVED, psn,
			 not_ready ? syndrome & AETH_CODE : -1);
		note_retry(qp, psn);
		qp->nak_pending = true;
		return;
	}
	if ((syndrome & AETH_TYPE) != AETH_ACK)
		return;
	if (qp->retrying && !psn_after(qp->retry_psn, psn)) {
		rxe_step(qp, 0, STEP_RECOVERED, psn, -1);
		qp->retrying = qp->nak_pending = false;
		qp->sender.run = 0;
		rnr_timer_was_set(qp, rxe_qp);
	}
	if (opcode == OP_ACKNOWLEDGE && marked(&qp->acks_received_marked, psn))
		emit_mark(qp, psn, STREAM_ACK, true);
}

// datagram_sent records a change of Q_Key, and one change of addressee a millisecond.
static __noinline void datagram_sent(struct qp *qp, u64 headers)
{
	struct datagram_record record = { { 0, RECORD_DATAGRAM }, qp->device, qp->qpn };

	record.dest_qpn = __builtin_bswap32(PEEK(u32, headers + BTH_QPN)) & PSN_MASK;
	record.qkey = __builtin_bswap32(PEEK(u32, headers + DETH_QKEY));
	if (record.qkey == qp->qkey && record.dest_qpn == qp->addressee)
		return;
	record.header.time = bpf_ktime_get_ns();
	if (record.qkey == qp->qkey && record.header.time - qp->sent < MILLISECOND)
		return;
	qp->sent = record.header.time;
	qp->addressee = record.dest_qpn;
	qp->qkey = record.qkey;
	EMIT(record, qp->pid);
}

static __always_inline struct qp *find_rxe_qp(u64 rxe_qp)
{
	struct qp *qp = between_spells() ? 0 : find_qp(rxe_qp + layout.rxe_qp_ibqp);

	// Its sequence numbers have moved on unseen, as those of a QP that is older than the recording have.
	if (qp && is_stale(qp->spell)) {
		qp->spell = spell_began;
		qp->existing = true;
		qp->has_sent = qp->has_acked = qp->retrying = qp->nak_pending = false;
	}
	return qp;
}

static __always_inline void packet_sent(bool typed, u64 rxe_qp, u64 packet)
{
	struct qp *qp = find_rxe_qp(rxe_qp);
	u8 opcode;
	u32 psn;

	if (!qp)
		return;
	opcode = LOAD(u8, packet + layout.rxe_pkt_opcode);
	psn = LOAD(u32, packet + layout.rxe_pkt_psn) & PSN_MASK;
	if (opcode == OP_ACKNOWLEDGE)
		answer_sent(qp, psn, PEEK(u8, LOAD(u64, packet + layout.rxe_pkt_hdr) + AETH_OFFSET));
	else if (opcode < OP_FIRST_RESPONSE || (opcode > OP_LAST_RESPONSE && opcode < OP_END_OF_RC))
		request_sent(qp, rxe_qp, psn);
	else if (opcode == OP_DATAGRAM || opcode == OP_DATAGRAM_WITH_IMMEDIATE)
		datagram_sent(qp, LOAD(u64, packet + layout.rxe_pkt_hdr));
}

// rxe_xmit_packet(qp, packet, skb)
ON_ENTRY(rxe_transmit, 2)
{
	packet_sent(typed, arg1, arg2);
}

// rxe_prepare(packet, skb, crc) stands in on 5.10, where rxe_xmit_packet is inlined.
ON_ENTRY(rxe_prepare, 1)
{
	packet_sent(typed, LOAD(u64, arg1 + layout.rxe_pkt_qp), arg1);
}

// rxe_comp_queue_pkt(qp, skb). The packet's description lies in the skb's control block.
ON_ENTRY(rxe_answer, 2)
{
	struct qp *qp = find_rxe_qp(arg1);
	u64 packet = arg2 + OFFSET(struct sk_buff, cb);
	u8 opcode, syndrome = AETH_ACK;

	if (!qp)
		return;
	opcode = LOAD(u8, packet + layout.rxe_pkt_opcode);
	if (opcode == OP_ACKNOWLEDGE)
		syndrome = PEEK(u8, LOAD(u64, packet + layout.rxe_pkt_hdr) + AETH_OFFSET);
	answer_received(qp, arg1, LOAD(u32, packet + layout.rxe_pkt_psn) & PSN_MASK, opcode, syndrome);
}
