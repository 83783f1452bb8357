package queues

import (
	"encoding/binary"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// rxeRing is a struct rxe_queue_buf.
type rxeRing struct {
	Ring
	*rig
	head, tail uint32
}

func (r *rig) newRxeRing(stride uint32) *rxeRing {
	const entries = 8
	return &rxeRing{rig: r, Ring: Ring{Address: r.allocate(rxeEntries + entries*int(stride)), Entries: entries, Stride: stride, InKernel: true}}
}

func (r *rig) put(address uint64, value uint32) {
	r.write(address, binary.NativeEndian.AppendUint32(nil, value))
}

func (q *rxeRing) slot(index uint32) uint64 {
	return q.Address + rxeEntries + uint64(index%q.Entries*q.Stride)
}

func (q *rxeRing) push() uint64 {
	q.head++
	q.put(q.Address+rxeProducer, q.head%q.Entries)
	return q.slot(q.head - 1)
}

func (q *rxeRing) pop() uint64 {
	q.tail++
	q.put(q.Address+rxeConsumer, q.tail%q.Entries)
	return q.slot(q.tail - 1)
}

type rxeQP struct {
	*rig
	QP
	sendRing, receiveRing, cq *rxeRing
}

func newRxe(t *testing.T, hidden bool) *rxeQP {
	r := newRig(t)
	r.HidesDrivers = hidden
	qp := &rxeQP{rig: r, sendRing: r.newRxeRing(256), receiveRing: r.newRxeRing(64), cq: r.newRxeRing(64)}
	counters := r.allocate(pageSize)
	qp.QP = QP{
		Place: r.place(Rxe), QPN: 17, Type: event.QPTypeRC, SendCQ: 1, RecvCQ: 1,
		Send: qp.sendRing.Ring, Receive: qp.receiveRing.Ring, Acknowledged: counters, Messages: counters + 64,
	}
	r.AddCQ(CQ{Place: r.place(Rxe), CQ: 1, Ring: qp.cq.Ring, Arming: counters + 128})
	r.AddQP(qp.QP)
	r.run(1)
	return qp
}

func (qp *rxeQP) post(signalled bool) {
	const send = 2
	at, layout := qp.sendRing.push(), requestLayouts[Rxe]
	qp.write(at, make([]byte, 208))
	qp.plant(at+208, 48)
	qp.put(at+layout.opcode, send)
	qp.put(at+layout.opcode+wordSize, uint32(flag(signalled))<<1)
	qp.put(at+layout.length, 48)
}

func (qp *rxeQP) enter(status event.Status, opcode uint32) {
	at := qp.cq.push()
	qp.plant(at, 64)
	qp.write(at+8, make([]byte, 12))
	qp.put(at+8, uint32(status))
	qp.put(at+12, opcode)
	qp.put(at+28, uint32(qp.QPN))
}

func (qp *rxeQP) finish(status event.Status) {
	at, layout := qp.sendRing.pop(), requestLayouts[Rxe]
	qp.put(at+layout.sequence, qp.sendRing.tail)
	qp.put(at+layout.processed, 3)
	qp.put(at+rxeRequestStatus, uint32(status))
	if qp.at(at + layout.opcode + wordSize)[0] != 0 {
		qp.enter(status, 0)
	}
}

func (qp *rxeQP) receive() {
	qp.receiveRing.push()
	qp.receiveRing.pop()
	qp.put(qp.Messages, qp.receiveRing.tail)
	qp.enter(0, 128)
}

func TestTheDriverShowsUnsignalledWorkUnlessItIsHidden(t *testing.T) {
	for hidden, works := range map[bool][2]event.Unsettled{false: {event.WorkStuck, event.WorkDone}, true: {event.WorkUnknown, event.WorkUnknown}} {
		qp := newRxe(t, hidden)
		qp.post(true)
		qp.finish(0)
		qp.post(false)
		qp.post(false)
		qp.run(3)
		want(t, last(qp.sends(qp.QPN)).is, event.SendQueue{
			Device: testDevice, QPN: qp.QPN, Motion: event.Still, Work: works[0],
			Outstanding: 2, Oldest: event.RequestSend, Messages: 2, Bytes: 96, Capacity: 7, Used: 1,
		})
		qp.finish(0)
		qp.finish(0)
		qp.run(3)
		want(t, last(qp.sends(qp.QPN)).is.Work, works[1])
		want(t, last(qp.sends(qp.QPN)).is.Outstanding, 2)
	}
}

func TestAcknowledgedPacketsMakeATransfer(t *testing.T) {
	for hidden, motion := range map[bool]event.Motion{false: event.Transferring, true: event.Still} {
		qp := newRxe(t, hidden)
		qp.post(true)
		qp.run(5, func() { qp.put(qp.Acknowledged, uint32(qp.now/1000)) })
		for _, state := range qp.sends(qp.QPN)[2:] {
			want(t, state.is.Motion, motion)
			want(t, state.is.Work, event.WorkPending)
		}
	}
}

func TestIndicesThatComeRoundAreNoStall(t *testing.T) {
	sender, receiver := newRxe(t, false), newRxe(t, false)
	sender.post(true)
	receiver.receive()
	for qp, step := range map[*rxeQP]func(){
		sender:   func() { sender.post(true); sender.finish(0) },
		receiver: receiver.receive,
	} {
		qp.run(3)
		qp.events = nil
		qp.run(10, func() {
			for range 8 {
				step()
				qp.cq.pop()
			}
		})
		want(t, len(qp.events), 2)
		want(t, last(qp.entries(1)).is.Motion, event.Moving)
	}
	want(t, last(sender.sends(sender.QPN)).is.Motion, event.Moving)
	want(t, last(receiver.receives(receiver.QPN)).is.Motion, event.Moving)
}

func TestAnErrorEntryOfRxeGetsItsRequestFromTheSendRing(t *testing.T) {
	qp := newRxe(t, true)
	qp.post(true)
	qp.finish(0)
	qp.post(true)
	qp.finish(event.StatusRNRExceeded)
	qp.enter(event.StatusFlushed, 0)
	qp.run(5)
	want(t, len(qp.errors()), 1)
	want(t, qp.errors()[0].is, event.ErrorEntry{CQ: 1, QPN: qp.QPN, Request: event.RequestSend, Status: event.StatusRNRExceeded, Earlier: 1, Flushed: 1})
	want(t, last(qp.entries(1)).is.Unpolled, 3)
}
