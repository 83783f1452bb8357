// Package event is the vocabulary of a trace: each kind of event, as a struct of 64-bit fields
// that lies over trace.Event.Args.
//
// Released traces depend on it. Never renumber a kind or a constant, and only append fields.
// A field named ...Age is the time from that step to the event's own time, in nanoseconds.
package event

import "github.com/rdmatrace/rdmatrace/trace"

// The kinds of event. Numbers from 40 belong to connections, from 50 to sampled calls, from 60 to queues, from 70 to threads,
// from 80 to channels and settings, and from 100 to kernel clients.
const (
	KindProcess       trace.Kind = 1
	KindThread        trace.Kind = 2
	KindExit          trace.Kind = 3
	KindCQ            trace.Kind = 4
	KindCQDestroy     trace.Kind = 5
	KindQP            trace.Kind = 6
	KindQPAttr        trace.Kind = 7
	KindQPDestroy     trace.Kind = 8
	KindWait          trace.Kind = 10
	KindWaiting       trace.Kind = 11
	KindNotify        trace.Kind = 12
	KindCompletion    trace.Kind = 13
	KindCQState       trace.Kind = 14
	KindOffCPU        trace.Kind = 15
	KindStack         trace.Kind = 16
	KindCall          trace.Kind = 17
	KindTransport     trace.Kind = 20
	KindMark          trace.Kind = 21
	KindAsync         trace.Kind = 22
	KindUnacked       trace.Kind = 23
	KindCounter       trace.Kind = 24
	KindSample        trace.Kind = 25
	KindLost          trace.Kind = 30
	KindNote          trace.Kind = 31
	KindHistogram     trace.Kind = 32
	KindFacts         trace.Kind = 33
	KindAbsence       trace.Kind = 34
	KindDeviceRemoved trace.Kind = 35
	KindDeviceAdded   trace.Kind = 36
)

var kinds = []kindInfo{
	describe[Process]("process", "command"),
	describe[Thread]("thread", "comm"),
	describe[Exit]("exit", ""),
	describe[CQ]("cq", ""),
	describe[CQDestroy]("cq_destroy", ""),
	describe[QP]("qp", ""),
	describe[QPAttr]("qp_attr", "dest_gid"),
	describe[QPDestroy]("qp_destroy", ""),
	describe[Wait]("wait", ""),
	describe[Waiting]("waiting", ""),
	describe[Notify]("notify", ""),
	describe[Completion]("completion", ""),
	describe[CQState]("cq_state", ""),
	describe[OffCPU]("off_cpu", "holder_comm"),
	describe[Stack]("stack", "frames"),
	describe[Call]("call", ""),
	describe[Transport]("transport", ""),
	describe[Mark]("mark", ""),
	describe[Async]("async", ""),
	describe[Unacked]("unacked", ""),
	describe[Counter]("counter", "name"),
	describe[Sample]("sample", ""),
	describe[Lost]("lost", "probes"),
	describe[Absence]("absence", ""),
	describe[DeviceRemoved]("device_removed", ""),
	describe[DeviceAdded]("device_added", "description"),
	describe[Restated]("restated", ""),
	describe[Detail]("detail", ""),
	describe[Note]("note", "note"),
	describe[Histogram]("histogram", "histogram"),
	describe[Facts]("facts", "facts"),
	describe[Connection]("connection", "comm"),
	describe[CMAddress]("cm_address", "address"),
	describe[CM]("cm", ""),
	describe[ChannelLook]("channel_look", ""),
	describe[Unread]("unread", ""),
	describe[QPLimits]("qp_limits", ""),
	describe[Datagram]("datagram", ""),
	describe[MemoryLimit]("memory_limit", ""),
	describe[Unmapped]("unmapped", ""),
	describe[LinkCounter]("link_counter", "name"),
	describe[LinkReading]("link_reading", ""),
	describe[Poster]("poster", ""),
	describe[CPUUse]("cpu_use", ""),
	describe[LockWait]("lock_wait", ""),
	describe[SendQueue]("send_queue", ""),
	describe[ReceiveQueue]("receive_queue", ""),
	describe[CompletionQueue]("completion_queue", ""),
	describe[ErrorEntry]("error_entry", ""),
	describe[Activity]("activity", "detail"),
	describe[KernelQP]("kernel_qp", "module"),
	describe[Serves]("serves", "names"),
	describe[Commands]("commands", "disks"),
}

// DescribesObject reports whether a kind makes, changes or ends something that other events refer to.
// The loss of such an event is marked with SeesObjects, since it misleads long afterwards.
func DescribesObject(kind trace.Kind) bool {
	return kind <= KindQPDestroy || kind == KindConnection || kind == KindCMAddress || kind == KindQPLimits || kind == KindKernelQP || kind == KindServes
}
