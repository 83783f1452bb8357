//go:build linux && (amd64 || arm64)

package locate

import "github.com/rdmatrace/rdmatrace/tracer/internal/queues"

// Soft-RoCE and rdmavt keep their rings in the kernel's memory, and map them into the process.

// rxeRing takes a struct rxe_queue. Its buffer begins with the log of an entry's size, and the mask of an index.
func (l *Locator) rxeRing(queue uint64) (ring queues.Ring, found bool) {
	const largestStride = 16
	buffer := l.pointer(queue + uint64(l.layout.Probes.RxeQueueBuf))
	shape := l.read(buffer, 8)
	shift, entries := shape.number(0), shape.number(4)+1
	if shift == 0 || shift > largestStride || !powerOfTwo(entries) {
		return ring, false
	}
	return queues.Ring{Address: buffer, Entries: entries, Stride: 1 << shift, InKernel: true}, true
}

func (l *Locator) rxeCQ(cq *queues.CQ, address uint64) (found bool) {
	p := &l.layout.Probes
	cq.Arming = address + uint64(p.RxeCqNotify)
	cq.Ring, found = l.rxeRing(l.pointer(address + uint64(p.RxeCqQueue)))
	return found
}

func (l *Locator) rxeQP(qp *queues.QP, address uint64) (found bool) {
	const signalAll = 0
	at := &l.layout.Rxe
	object := l.read(address, max(at.Receives, at.Witness)+pointerSize)
	qp.SignalsAll = object.number(at.SignalType) == signalAll
	if at.Acknowledged != 0 && (at.Witness == 0 || object.word(at.Witness) == address-uint64(l.layout.Probes.RxeQpIbqp)) {
		qp.Acknowledged, qp.Messages = address+uint64(at.Acknowledged), address+uint64(at.Messages)
	}
	if qp.Send, found = l.rxeRing(object.word(at.Sends)); found && qp.Shared == 0 {
		qp.Receive, found = l.rxeRing(object.word(at.Receives))
	}
	return found
}

// sharedRing is a struct rvt_cq_wc or rvt_rwq, which are user ABI: the head, the tail, and then the entries.
func sharedRing(address uint64, entries, stride uint32) queues.Ring {
	return queues.Ring{Head: address, Tail: address + 4, Address: address + 8, Entries: entries, Stride: stride, InKernel: true}
}

func (l *Locator) holdsIndices(ring queues.Ring) bool {
	head, tail := l.read(ring.Head, 4), l.read(ring.Tail, 4)
	return inKernel(ring.Address) && head != nil && tail != nil && head.number(0) < ring.Entries && tail.number(0) < ring.Entries
}

func (l *Locator) rdmavtCQ(cq *queues.CQ, address uint64) bool {
	// This is the size of struct ib_uverbs_wc.
	const completionSize = 48
	p := &l.layout.Probes
	object := l.read(address, p.RvtCqQueue+pointerSize)
	cq.Arming = address + uint64(p.RvtCqNotify)
	cq.Ring = sharedRing(object.word(p.RvtCqQueue), object.number(p.CqCqe)+1, completionSize)
	return l.holdsIndices(cq.Ring)
}

// rdmavtReceives takes a struct rvt_rq.
func (l *Locator) rdmavtReceives(address uint64) (queues.Ring, bool) {
	// A request's head and each of its segments are user ABI.
	const partSize = 16
	at := &l.layout.Rdmavt
	queue := l.read(address, at.ReceiveSegments+4)
	segments := queue.number(at.ReceiveSegments) & 0xff
	ring := sharedRing(queue.word(at.ReceiveRing), queue.number(at.ReceiveCount), (1+segments)*partSize)
	return ring, l.holdsIndices(ring)
}

func (l *Locator) rdmavtQP(qp *queues.QP, address uint64) (found bool) {
	const signalsOnRequest = 1
	at := &l.layout.Rdmavt
	object := l.read(address, at.Flags+4)
	qp.SignalsAll = object.number(at.Flags)&signalsOnRequest == 0
	qp.Acknowledged = address + uint64(at.Acknowledged)
	if at.Messages != 0 {
		qp.Messages = address + uint64(at.Messages)
	}
	qp.Send = queues.Ring{
		Address: object.word(at.Sends), Entries: object.number(at.SendCount),
		Stride: at.RequestSize + object.number(at.SendSegments)&0xff*at.SegmentSize,
		Head:   address + uint64(at.Head), Tail: address + uint64(at.Last), InKernel: true,
	}
	if found = l.holdsIndices(qp.Send); found && qp.Shared == 0 {
		qp.Receive, found = l.rdmavtReceives(address + uint64(at.Receives))
	}
	return found
}
