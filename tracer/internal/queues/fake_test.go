package queues

import (
	"encoding/binary"
	"syscall"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

const (
	testPID, testDevice = 100, 1
	memoryBase          = 0x10000
	// secret fills every byte that a program could have put its data in.
	secret = 0xa5
)

var be = binary.BigEndian

// A rig is a sampler, with a clock and a memory for it.
type rig struct {
	*Sampler
	t      *testing.T
	now    int64
	memory []byte
	// private marks the bytes that hold payloads.
	private   []bool
	strict    bool
	failure   error
	reads     int
	onRead    func()
	standing  int
	notes     []string
	events    []trace.Event
	edges     int
	quiet     []int64
	polled    map[int64]uint64
	questions []int64
	// firmware answers for a QP. It is nil if there is none.
	firmware func(qpn int64) Context
	records  uint64
	numbers  int64
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, now: int64(time.Hour), strict: true}
	r.Sampler = NewSampler(Host{
		Now: func() int64 { r.now += 100; return r.now }, Process: func(int64) Memory { return r }, Kernel: r,
		Ask: func(_, qpn int64) bool { r.questions = append(r.questions, qpn); return true },
		Emit: func(events ...trace.Event) {
			if events[0].Kind == event.KindNote {
				r.notes = append(r.notes, events[0].Text)
			} else {
				r.events = append(r.events, events...)
			}
		},
		Stands: func(*trace.Event) { r.standing++ },
		Edge:   func() { r.edges++ },
		Quiet: func(_, since int64, polled map[int64]uint64) {
			r.quiet, r.polled = append(r.quiet, since), polled
		},
	})
	return r
}

func (r *rig) Read(into []byte, spans []Span) error {
	r.reads++
	for _, span := range spans {
		if hook := r.onRead; hook != nil {
			r.onRead = nil
			hook()
			r.onRead = hook
		}
		at := int(span.Address) - memoryBase
		if r.failure != nil {
			return r.failure
		} else if at < 0 || at+span.Size > len(r.memory) {
			return syscall.EFAULT
		}
		for i := at; i < at+span.Size && r.strict; i++ {
			if r.private[i] {
				r.t.Fatalf("a payload was read at %#x", memoryBase+i)
			}
		}
		into = into[copy(into, r.memory[at:at+span.Size]):]
	}
	return nil
}

func (r *rig) allocate(size int) uint64 {
	size = (size + pageSize - 1) &^ (pageSize - 1)
	r.memory, r.private = append(r.memory, make([]byte, size)...), append(r.private, make([]bool, size)...)
	return uint64(memoryBase + len(r.memory) - size)
}

func (r *rig) at(address uint64) []byte { return r.memory[address-memoryBase:] }

func (r *rig) write(address uint64, data []byte) {
	copy(r.at(address), data)
	clear(r.private[address-memoryBase:][:len(data)])
}

func (r *rig) plant(address uint64, size int) {
	for i := range uint64(size) {
		r.memory[address+i-memoryBase], r.private[address+i-memoryBase] = secret, true
	}
}

// record packs doorbell records as libmlx5 does.
func (r *rig) record() uint64 {
	if r.records%pageSize == 0 {
		r.records = r.allocate(pageSize)
	}
	r.records += cacheLine
	return r.records - cacheLine
}

func (r *rig) place(format Format) Place {
	return Place{Time: r.Now(), PID: testPID, Device: testDevice, Format: format}
}

// run polls for so many periods, with some work before each poll.
func (r *rig) run(periods int, work ...func()) { r.runFor(time.Duration(periods)*Period, work...) }

func (r *rig) runFor(length time.Duration, work ...func()) {
	for end := r.now + int64(length); r.now < end; {
		for _, each := range work {
			each()
		}
		for _, qpn := range r.questions {
			context := Context{Unavailable: true}
			if r.firmware != nil {
				context = r.firmware(qpn)
			}
			context.Device, context.QPN, context.Time = testDevice, qpn, r.Now()
			r.Answer(context)
		}
		r.questions = nil
		r.now += int64(min(r.Poll(), 25*time.Millisecond))
	}
}

func (r *rig) nextRound() {
	r.now = max(r.now, r.due)
	r.Poll()
}

// dated is an event's body, with its ages turned into times.
type dated[T any] struct {
	is                T
	at, since, before int64
}

func told[T event.Body](r *rig, ages func(*T) (mine bool, since, before *int64)) (all []dated[T]) {
	r.release(false)
	var body T
	for _, e := range r.events {
		if e.Kind != body.Kind() {
			continue
		}
		if mine, since, before := ages(event.As[T](&e)); mine {
			d := dated[T]{at: e.Time, since: e.Time - *since}
			if *before != 0 {
				d.before = e.Time - *before
			}
			*since, *before = 0, 0
			d.is = *event.As[T](&e)
			all = append(all, d)
		}
	}
	return all
}

func (r *rig) sends(qpn int64) []dated[event.SendQueue] {
	return told(r, func(e *event.SendQueue) (bool, *int64, *int64) { return e.QPN == qpn, &e.SinceAge, &e.BeforeAge })
}

func (r *rig) receives(qpn int64) []dated[event.ReceiveQueue] {
	return told(r, func(e *event.ReceiveQueue) (bool, *int64, *int64) { return e.QPN == qpn, &e.SinceAge, &e.BeforeAge })
}

func (r *rig) entries(cq int64) []dated[event.CompletionQueue] {
	return told(r, func(e *event.CompletionQueue) (bool, *int64, *int64) { return e.CQ == cq, &e.SinceAge, &e.BeforeAge })
}

func (r *rig) errors() []dated[event.ErrorEntry] {
	return told(r, func(e *event.ErrorEntry) (bool, *int64, *int64) { return true, &e.Window, new(int64) })
}

func last[T any](all []T) T { return all[len(all)-1] }

func want[T comparable](t *testing.T, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("got  %+v\nwant %+v", got, wanted)
	}
}

// fakeCQ is an mlx5 CQ, as both the adapter and libmlx5 keep it.
type fakeCQ struct {
	CQ
	*rig
	produced, consumed uint32
	// hidesIndex is for a program like UCX on a driver that does not tell.
	hidesIndex bool
}

func (r *rig) unknownCQ(entries, stride uint32) *fakeCQ {
	r.numbers++
	cq := &fakeCQ{rig: r, CQ: CQ{Place: r.place(MLX5), CQ: r.numbers, Arming: r.allocate(wordSize)}}
	cq.Record = r.record()
	cq.newRing(entries, stride)
	return cq
}

func (r *rig) newCQ(entries uint32) *fakeCQ {
	cq := r.unknownCQ(entries, entrySize)
	r.AddCQ(cq.CQ)
	return cq
}

func (cq *fakeCQ) number() int64 { return cq.CQ.CQ }

func (cq *fakeCQ) newRing(entries, stride uint32) {
	cq.Ring = Ring{Address: cq.allocate(int(entries * stride)), Entries: entries, Stride: stride}
	for i := range entries {
		cq.at(cq.slot(i))[stride-1] = kindUnused << 4
	}
}

func (cq *fakeCQ) slot(position uint32) uint64 {
	return cq.Ring.Address + uint64(position%cq.Ring.Entries*cq.Ring.Stride)
}

func control(kind, syndrome byte, qpn int64, counter uint16) (c Control) {
	c[11], c[19] = syndrome, kind<<4
	be.PutUint32(c[12:], 0x0a<<24|uint32(qpn))
	be.PutUint16(c[16:], counter)
	if syndrome != 0 {
		c[10] = 0x81
	}
	return c
}

func (cq *fakeCQ) add(c Control) {
	if !c.failed() {
		be.PutUint64(c[4:], uint64(cq.Now()))
	}
	c[19] |= byte(cq.produced / cq.Ring.Entries & 1)
	payload := int(cq.Ring.Stride) - len(c)
	cq.plant(cq.slot(cq.produced), payload)
	cq.write(cq.slot(cq.produced)+uint64(payload), c[:])
	cq.produced++
}

func (cq *fakeCQ) drain() {
	if cq.consumed = cq.produced; (cq.Presumed || !cq.IgnoresOverruns) && !cq.hidesIndex {
		be.PutUint32(cq.at(cq.Record), cq.consumed&mask24)
	}
}

// fakeQP is an mlx5 QP.
const fakeAddressee = 99

type fakeQP struct {
	qkey uint32
	QP
	*rig
	cq                       *fakeCQ
	posted, offered, arrived uint16
	// unfinished has the first block of each signalled request.
	unfinished []uint16
}

func (cq *fakeCQ) unknownQP(blocks uint32) *fakeQP {
	r := cq.rig
	r.numbers++
	qp := &fakeQP{rig: r, cq: cq, QP: QP{
		Place: r.place(MLX5), QPN: r.numbers, Type: event.QPTypeRC, SendCQ: cq.number(), RecvCQ: cq.number(),
		Send: Ring{Address: r.allocate(int(blocks) * blockSize), Entries: blocks, Stride: blockSize}, Receive: Ring{Entries: 16},
	}}
	qp.Record = r.record()
	return qp
}

func (cq *fakeCQ) newQP() *fakeQP {
	qp := cq.unknownQP(64)
	cq.AddQP(qp.QP)
	return qp
}

// post sends so many bytes inline.
func (qp *fakeQP) post(signalled bool, bytes int) {
	const addressSegments = 3
	data := 1
	if qp.Type == event.QPTypeUD {
		data += addressSegments
	}
	segments := data + (bytes+4+segmentSize-1)/segmentSize
	head := be.AppendUint32(be.AppendUint32(nil, uint32(qp.posted)<<8|0x0a), uint32(qp.QPN)<<8|uint32(segments))
	ring := sendRing{ring: qp.Send}
	for offset := 0; offset < segments*segmentSize; offset += segmentSize {
		qp.plant(ring.address(qp.posted, offset), segmentSize)
	}
	qp.write(ring.address(qp.posted, 0), append(head, 0, 0, 0, byte(flag(signalled)<<3)))
	if qp.Type == event.QPTypeUD {
		// The high bit of the destination says that the address is of the long form.
		qp.write(ring.address(qp.posted, segmentSize), be.AppendUint32(be.AppendUint64(nil, uint64(qp.qkey)<<32), 1<<31|fakeAddressee))
	}
	qp.write(ring.address(qp.posted, data*segmentSize), be.AppendUint32(nil, 1<<31|uint32(bytes)))
	if signalled {
		qp.unfinished = append(qp.unfinished, qp.posted)
	}
	qp.posted += uint16((segments + 3) / 4)
	be.PutUint32(qp.at(qp.Record+wordSize), uint32(qp.posted))
}

func (qp *fakeQP) finish(kind, syndrome byte) {
	qp.cq.add(control(kind, syndrome, qp.QPN, qp.unfinished[0]))
	qp.unfinished = qp.unfinished[1:]
}

func (qp *fakeQP) complete() { qp.finish(kindSend, 0) }

func (qp *fakeQP) offer() {
	qp.offered++
	be.PutUint32(qp.at(qp.Record), uint32(qp.offered))
}

func (qp *fakeQP) receive() {
	qp.cq.add(control(2, 0, qp.QPN, qp.arrived))
	qp.arrived++
}

func (qp *fakeQP) flushReceive() {
	qp.cq.add(control(kindReceiveError, 0x05, qp.QPN, qp.arrived))
	qp.arrived++
}

// exchange is so many whole rounds.
func (qp *fakeQP) exchange(rounds int) {
	for range rounds {
		qp.offer()
		qp.post(true, 8)
		qp.complete()
		qp.receive()
		qp.cq.drain()
	}
}

func (qp *fakeQP) busy() { qp.exchange(37) }

func (qp *fakeQP) clear() {
	qp.posted, qp.offered, qp.arrived, qp.unfinished = 0, 0, 0, nil
	qp.write(qp.Record, make([]byte, 2*wordSize))
}

func (qp *fakeQP) remove() { qp.Remove(Gone{Time: qp.Now(), Device: testDevice, QPN: qp.QPN}) }

// still is the event of a send queue that has stopped, without its requests.
func (qp *fakeQP) still(work event.Unsettled) event.SendQueue {
	return event.SendQueue{Device: testDevice, QPN: qp.QPN, Motion: event.Still, Work: work, Capacity: event.Unknown, Used: 1}
}

func (qp *fakeQP) wantNeverPending() {
	qp.t.Helper()
	for _, state := range qp.sends(qp.QPN) {
		if state.is.Work >= event.WorkPending || state.is.Motion == event.Unreadable {
			qp.t.Fatalf("false state %+v", state)
		}
	}
}
