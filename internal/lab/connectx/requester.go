package connectx

import (
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/lab/connectx/ifc"
)

// requester is the sending half of a QP.
type requester struct {
	// unfinished requests have been fetched, oldest first. sent of them are on the wire.
	unfinished []*request
	sent       int
	nextPSN    uint32 // for the next request fetched

	// timer awaits an acknowledgement or, if notReady, the end of an RNR wait.
	timer    timer
	notReady bool
	// crossing says that the timer awaits the next packet of a paced message, or the end of a pause.
	crossing bool
	// resends counts the timeouts since the last progress.
	resends int
}

type request struct {
	wqe
	index        uint16
	psn, packets uint32
	size         int
}

func (r *request) lastPSN() uint32 { return (r.psn + r.packets - 1) & mask24 }

func (q *queuePair) startSending() {
	q.requester.nextPSN = q.context.Get32("next_send_psn")
	q.context.Set("last_acked_psn", uint64(q.requester.nextPSN-1))
	q.refillRetries()
}

func (q *queuePair) oldestUnfinished() uint16 {
	if len(q.requester.unfinished) > 0 {
		return q.requester.unfinished[0].index
	}
	return q.sends.fetched
}

// transmit does all the send queue's work that can be done now.
func (q *queuePair) transmit() {
	if q.state() == stateError {
		q.flushSends()
	}
	for s := &q.requester; q.state() == stateRTS && !s.notReady && !s.crossing; {
		if s.sent == len(s.unfinished) && !q.fetch() || !q.start(s.unfinished[s.sent]) {
			break
		}
	}
	q.awaitAcknowledgement()
}

func (q *queuePair) fetch() bool {
	w, index, ok := q.sends.fetch()
	if ok {
		q.requester.unfinished = append(q.requester.unfinished, &request{wqe: w, index: index})
	}
	return ok
}

// start sends a request. One that ends in the adapter, or fails there, waits for those before it: then it gives false.
func (q *queuePair) start(r *request) bool {
	segments, known := r.data()
	if known && (q.service() == serviceRC || q.service() == serviceUC) {
		access := localRead
		if r.fetches() {
			access = localWrite
		}
		if local, allowed := q.adapter.resolve(segments, access); allowed {
			q.sendConnected(r, local)
			return true
		}
	}
	if q.requester.sent > 0 {
		return false
	}
	switch {
	case r.opcode() == opNop:
		q.finishOldest(success)
	case r.opcode() == opUMR:
		q.finishOldest(q.adapter.remap(r.wqe))
	case !known || q.service() == serviceSMI || q.service() == serviceXRC:
		q.adapter.refuse("opcode %#x on a QP of service type %#x", r.opcode(), q.service())
		q.finishOldest(localOperation)
	case q.service() == serviceUD || q.service() == serviceGSI:
		q.finishOldest(q.sendDatagram(r))
	default:
		q.finishOldest(localProtection)
	}
	return true
}

func (q *queuePair) sendConnected(r *request, local pieces) {
	s := &q.requester
	if r.packets == 0 {
		r.size = local.size()
		r.psn, r.packets = s.nextPSN, uint32(max(1, roundUp(r.size, q.mtu())/q.mtu()))
		s.nextPSN = (r.psn + r.packets) & mask24
		if faults := &q.adapter.faults; faults.pause.strikes(q) {
			q.adapter.port.beginPause(faults.pausePriority, faults.pauseTime)
		}
		if s.sent == 0 && r.packets > 1 && q.peer() != nil && q.adapter.faults.slow.strikes(q) {
			q.pace(r, 0, q.adapter.faults.packetTime)
			return
		}
	}
	if q.awaitPause() {
		return
	}
	s.sent++
	q.context.Set("next_send_psn", uint64(r.psn+r.packets))
	a := q.exchange(r, local)
	if q.service() == serviceUC {
		q.finishOldest(success)
	} else if a.kind != silence {
		q.takeAnswer(a, r, local)
	}
}

// pace shows a message's packets as sent and acknowledged one by one. Its data crosses with the last.
func (q *queuePair) pace(r *request, crossed uint32, packetTime time.Duration) {
	s := &q.requester
	if s.crossing = crossed < r.packets; !s.crossing {
		q.context.Set("last_acked_psn", uint64(r.psn-1)) // The responder has yet to accept it.
		q.transmit()
		return
	}
	q.context.SetAll(ifc.Values{"next_send_psn": uint64(r.psn + crossed + 1), "last_acked_psn": uint64(r.psn + crossed - 1)})
	s.timer.start(q.adapter, packetTime, func() { q.pace(r, crossed+1, packetTime) })
}

// exchange carries a request over the fabric, and brings back its answer.
func (q *queuePair) exchange(r *request, local pieces) answer {
	m := message{request: r, mtu: q.mtu()}
	if !r.fetches() {
		m.payload = local.read()
	}
	q.adapter.countTraffic("transmitted", r.packets, len(m.payload))
	faults, peer := &q.adapter.faults, q.peer()
	if peer == nil || peer.service() != q.service() || !peer.listens() || faults.message.strikes(q) {
		return answer{}
	}
	m.broken = faults.packet.strikes(q)
	peer.adapter.countTraffic("received", r.packets, len(m.payload))
	a := peer.respond(m)
	// The answer follows the peer's own path, which need not lead back here.
	if peer.peer() != q || a.kind == acknowledged && faults.ack.strikes(q) {
		return answer{}
	}
	return a
}

// peer is the QP that this one's path leads to, or nil.
func (q *queuePair) peer() *queuePair {
	path, far := q.path(), q.adapter
	if !path.Is("fl") { // Forced loopback needs no address.
		far = q.adapter.route(destination{path.Get32("rlid"), path.From("rmac_47_32")[:6], path.From("rgid_rip")[:16]})
	}
	if far == nil {
		return nil
	}
	return far.qps.items[q.context.Get32("remote_qpn")]
}

// takeAnswer acts on the answer to r, which also acknowledges every packet before its PSN.
func (q *queuePair) takeAnswer(a answer, r *request, local pieces) {
	s := &q.requester
	// The QP may have been its own peer, and have failed. An answer about a PSN that is not outstanding is dropped.
	if q.state() != stateRTS || distance24(s.unfinished[0].psn, a.psn) < 0 || distance24(a.psn, s.nextPSN) < 0 {
		return
	}
	for len(s.unfinished) > 0 && s.unfinished[0].packets > 0 && distance24(s.unfinished[0].lastPSN(), a.psn) > 0 {
		if oldest := s.unfinished[0]; oldest.fetches() && oldest != r {
			q.count("implied_nak_seq_err") // Its data was lost.
			q.resendAfterGap()
			return
		} else if oldest.fetches() {
			local.write(a.data)
		}
		q.context.Set("last_acked_psn", uint64(s.unfinished[0].lastPSN()))
		q.finishOldest(success)
	}
	switch a.kind {
	case receiverNotReady:
		q.awaitReceiver(a.rnrTimer)
	case sequenceError:
		q.count("packet_seq_err")
		q.resendAfterGap()
	case rejected:
		q.finishOldest(a.syndrome)
	}
}

// requestCounters has the counter, beside req_cqe_error, that a request's failure steps.
var requestCounters = map[syndrome]string{
	localOperation:     "local_operation_error",
	localProtection:    "req_local_protection",
	remoteInvalid:      "req_remote_invalid_request",
	remoteAccess:       "req_remote_access_errors",
	remoteOperation:    "req_remote_operation_errors",
	retriesExceeded:    "req_transport_retries_exceeded",
	rnrRetriesExceeded: "req_rnr_retries_exceeded",
}

func (q *queuePair) finishOldest(outcome syndrome) {
	s := &q.requester
	if len(s.unfinished) == 0 { // It was its own peer, and has been flushed.
		return
	}
	r := s.unfinished[0]
	s.unfinished, s.sent = slices.Delete(s.unfinished, 0, 1), max(0, s.sent-1)
	s.timer.stop()
	if name, counted := requestCounters[outcome]; counted {
		q.count(name)
	}
	if outcome != success || r.signalled() {
		q.completeSend(completion{kind: cqeRequest, syndrome: outcome, wqe: r.index, opcode: r.opcode(), size: r.size})
	}
	if outcome == success {
		q.refillRetries()
	} else {
		q.fail()
	}
}

func (q *queuePair) flushSends() {
	for len(q.requester.unfinished) > 0 || !q.context.Is("no_sq") && q.fetch() {
		q.finishOldest(flushed)
	}
}

// goBack has every unfinished request sent again.
func (q *queuePair) goBack() {
	q.requester.sent = 0
	q.requester.timer.stop()
	q.context.Set("next_send_psn", uint64(q.requester.unfinished[0].psn))
}
