//go:build linux && (amd64 || arm64)

// Package decode turns the probes' records into events. It replaces every kernel address with a
// small number, and keeps the list of live threads, channels and CQs that the watchdog looks at.
package decode

import (
	"unsafe"

	"github.com/rdmatrace/rdmatrace/internal/base/lookup"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
	"github.com/rdmatrace/rdmatrace/tracer/internal/layout"
)

// Listener hears of what needs more than an event.
type Listener interface {
	QueueListener
	DEVXListener
	// ProcessFound describes a process that has begun to use RDMA.
	ProcessFound(pid int64) (process event.Process, command string)
	// ExistingAttributes reads what it can of a QP that was connected before the recording.
	ExistingAttributes(device int64, ibQP uint64) (attr event.QPAttr, gid string)
	Created(Object)
	KernelQPCreated(KernelQP)
	Destroyed(Destroyed)
	// Overdue and Relieved are the start and the end of a stall.
	Overdue(*Thread)
	Relieved()
}

// Slots gives the place that each event is written in.
type Slots interface{ Next() *trace.Event }

// Decoder decodes records in time order.
type Decoder struct {
	Threads map[int64]*Thread
	// NewChannels holds each process's channels since the caller last cleared it.
	NewChannels map[int64][]*Channel
	// TakingStock is set while objects that are older than the recording are being adopted.
	TakingStock bool
	Leads

	slots      Slots
	listener   Listener
	attributes layout.Attributes
	stall      int64
	// latest is the time of the last record.
	latest int64

	processes             map[int64]bool
	cqs                   lookup.Map[uint64, CQ]
	channels              lookup.Map[uint64, Channel]
	channelsOf            map[int64][]*Channel
	qps                   map[QPKey]*qp
	srqs                  map[srqKey]*srq
	cqNumbers, srqNumbers numbers
	// resized holds when each process last resized a queue, until FollowResizes.
	resized     map[int64]int64
	devx        devxObjects
	lastChannel int64
	cm          connections
}

// New makes a Decoder.
func New(slots Slots, listener Listener, attributes layout.Attributes, stall int64) *Decoder {
	return &Decoder{
		Threads: map[int64]*Thread{}, NewChannels: map[int64][]*Channel{},
		slots: slots, listener: listener, attributes: attributes, stall: stall,
		processes: map[int64]bool{}, channelsOf: map[int64][]*Channel{}, qps: map[QPKey]*qp{}, srqs: map[srqKey]*srq{},
		resized: map[int64]int64{}, devx: newDEVXObjects(), cm: newConnections(),
	}
}

// Time gives a record's time.
func Time(record []byte) uint64 { return view[bpfobj.ProbesHeader](record).Time }

// Decode takes one record, which must be aligned to 8 bytes.
func (d *Decoder) Decode(record []byte) {
	d.latest = int64(Time(record))
	switch bpfobj.ProbesRecordType(view[bpfobj.ProbesHeader](record).Type) {
	case bpfobj.ProbesRecordTypeRECORD_WAIT:
		d.wait(view[bpfobj.ProbesWaitRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_NOTIFY:
		d.notify(view[bpfobj.ProbesNotifyRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_COMPLETION:
		d.completion(view[bpfobj.ProbesCompletionRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_MARK:
		d.mark(view[bpfobj.ProbesMarkRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_TRANSPORT:
		d.transport(view[bpfobj.ProbesTransportRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_WAITING:
		d.waiting(view[bpfobj.ProbesWaitingRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_CQ_STATE:
		d.cqState(view[bpfobj.ProbesCqStateRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_CHANNEL:
		d.channelLook(view[bpfobj.ProbesChannelRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_REGISTRATION:
		d.registration(view[bpfobj.ProbesRegistrationRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_DATAGRAM:
		d.datagram(view[bpfobj.ProbesDatagramRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_CM_CALL:
		d.cmCall(view[bpfobj.ProbesCmCallRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_OFF_CPU:
		d.offCPU(view[bpfobj.ProbesOffCpuRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_ASYNC:
		d.async(view[bpfobj.ProbesAsyncRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_CM:
		d.connectionRecord(view[bpfobj.ProbesCmRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_THREAD:
		d.thread(view[bpfobj.ProbesThreadRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_EXIT:
		d.exit(view[bpfobj.ProbesThreadRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_CQ:
		d.createCQ(view[bpfobj.ProbesCqRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_QP:
		d.createQP(view[bpfobj.ProbesQpRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_KERNEL_QP:
		d.createKernelQP(view[bpfobj.ProbesKernelQpRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_KERNEL_ERROR:
		d.kernelError(view[bpfobj.ProbesKernelErrorRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_MODIFY:
		d.modify(view[bpfobj.ProbesModifyRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_CQ_DESTROY, bpfobj.ProbesRecordTypeRECORD_QP_DESTROY:
		d.destroy(view[bpfobj.ProbesDestroyRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_REMAINS:
		d.remains(record)
	case bpfobj.ProbesRecordTypeRECORD_DEVX_MADE:
		d.devxMade(view[bpfobj.ProbesDevxRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_DEVX_MODIFIED:
		d.devxModified(view[bpfobj.ProbesDevxRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_DEVX_DESTROYED:
		d.devxDestroyed(view[bpfobj.ProbesDestroyRecord](record))
	case bpfobj.ProbesRecordTypeRECORD_RESIZE:
		d.resize(view[bpfobj.ProbesThreadRecord](record))
	}
}

// view reads a record in place. The probes are built with this program, so a short one is a bug, and panics.
func view[T any](record []byte) *T {
	var size T
	return (*T)(unsafe.Pointer(unsafe.SliceData(record[:unsafe.Sizeof(size):len(record)])))
}

// begin starts an event, and returns it for its fields to be filled in.
func (d *Decoder) begin(header *bpfobj.ProbesHeader, kind trace.Kind) *trace.Event {
	e := d.slots.Next()
	*e = trace.Event{Time: int64(header.Time), Kind: kind}
	return e
}

func put[T event.Body](d *Decoder, header *bpfobj.ProbesHeader, body T) {
	putText(d, header, body, "")
}

func putText[T event.Body](d *Decoder, header *bpfobj.ProbesHeader, body T, text string) {
	e := d.begin(header, body.Kind())
	*event.As[T](e), e.Text = body, text
}

// age is the time from a step to its record. It is 0 only for a step that was not seen.
func age(header *bpfobj.ProbesHeader, step uint64) int64 {
	if step == 0 {
		return 0
	}
	return max(int64(header.Time-step), 1)
}
