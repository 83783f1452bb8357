package event

import "github.com/rdmatrace/rdmatrace/trace"

// The kinds that come from reading the memory which a program shares with its adapter.
//
// The first three each begin a state, which lasts until the next such event for that queue, or the queue's end.
// A state is told once successive readings agree on it, so its event comes late, and two ages date it:
// SinceAge is from the first reading that showed it, and BeforeAge from the last that showed something else.
// The change lies between the two. BeforeAge is 0 if there was no earlier reading.
const (
	KindSendQueue       trace.Kind = 60
	KindReceiveQueue    trace.Kind = 61
	KindCompletionQueue trace.Kind = 62
	KindErrorEntry      trace.Kind = 63
)

// Unknown stands for a depth or a count that could not be read.
const Unknown = -1

// SendQueue is the state of a QP's send queue. It is Still while its oldest unfinished request stays the same,
// or while it has none and nothing is posted. Requests that join a still queue give a new event with the same
// dates, which replaces the depths. The depths mean nothing while it is Moving or Unreadable.
type SendQueue struct {
	Device    int64     `json:"device"`
	QPN       int64     `json:"qpn"`
	Motion    Motion    `json:"motion"`
	Why       Obstacle  `json:"why"`
	SinceAge  int64     `json:"since_age_ns"`
	BeforeAge int64     `json:"before_age_ns"`
	Work      Unsettled `json:"work"`
	// Outstanding is the requests that no completion has covered yet, and Signalled those of them that ask for one.
	Outstanding int64 `json:"outstanding"`
	Signalled   int64 `json:"signalled"`
	// Oldest is the first of them that is not known to be finished.
	Oldest          Request `json:"oldest"`
	OldestSignalled int64   `json:"oldest_signalled"`
	// Messages is how many of them, up to the first signalled one, need a receive at the other end. Bytes is what those carry.
	Messages int64 `json:"messages"`
	Bytes    int64 `json:"bytes"`
	// Capacity is the requests that the queue holds. Full is 1 if one more post would fail.
	Capacity int64 `json:"capacity"`
	Full     int64 `json:"full"`
	// Used is 1 if anything was ever posted.
	Used int64 `json:"used"`
	// ByFirmware is 1 if memory alone would have left Work unknown, or shown no transfer.
	ByFirmware int64 `json:"by_firmware"`
}

// ReceiveQueue is the state of a QP's receive queue, or of a shared one if QPN is 0.
// It is Still while no receive is posted or consumed.
type ReceiveQueue struct {
	Device int64 `json:"device"`
	QPN    int64 `json:"qpn"`
	// Shared is the recorder's number for a shared queue, as QP.SharedQueue has it.
	Shared    int64    `json:"shared"`
	Motion    Motion   `json:"motion"`
	Why       Obstacle `json:"why"`
	SinceAge  int64    `json:"since_age_ns"`
	BeforeAge int64    `json:"before_age_ns"`
	// Posted is the receives that wait for a message.
	Posted   int64 `json:"posted"`
	Capacity int64 `json:"capacity"`
	// Taken is the receives that a QP's own queue has given up since it was made or reset, modulo Wrap.
	// That is a power of two, or 0 if Taken is not known.
	Taken int64 `json:"taken"`
	Wrap  int64 `json:"wrap"`
}

// CompletionQueue is the state of a CQ. It is Still while no entry is collected, and it stays empty or stays not so.
// More entries, or another arming, give a new event with the same dates. Where the program does not say what it
// has collected, Unpolled is Unknown, and the CQ is Still while no entry is written.
type CompletionQueue struct {
	CQ        int64    `json:"cq"`
	Motion    Motion   `json:"motion"`
	Why       Obstacle `json:"why"`
	SinceAge  int64    `json:"since_age_ns"`
	BeforeAge int64    `json:"before_age_ns"`
	// Unpolled is the entries that have not been collected, Receives those of them that are receives, and
	// Solicited those that raise an event when the CQ is armed for solicited completions alone.
	Unpolled  int64 `json:"unpolled"`
	Receives  int64 `json:"receives"`
	Solicited int64 `json:"solicited"`
	// QPN owns the oldest receive among them, or else the oldest entry.
	QPN   int64  `json:"qpn"`
	Armed Arming `json:"armed"`
}

// ErrorEntry is the first entry of a QP that tells of an error. A flush counts only if it has no other.
// It was written in the window that ends at this event.
type ErrorEntry struct {
	CQ     int64 `json:"cq"`
	QPN    int64 `json:"qpn"`
	Window int64 `json:"window_ns"`
	// Request is what failed: RequestReceive for a receive.
	Request Request `json:"request"`
	Status  Status  `json:"status"`
	// Vendor is ibv_wc's vendor_err.
	Vendor int64 `json:"vendor_syndrome"`
	// Earlier is 1 if the QP had completed work before, 0 if not, or Unknown.
	Earlier int64 `json:"earlier"`
	// Flushed counts the QP's flushed entries that were found with it.
	Flushed int64 `json:"flushed"`
	// Existing is 1 if it lay in the ring when the recorder attached. It may then be older than the window.
	Existing int64 `json:"existing"`
}

func (SendQueue) Kind() trace.Kind       { return KindSendQueue }
func (ReceiveQueue) Kind() trace.Kind    { return KindReceiveQueue }
func (CompletionQueue) Kind() trace.Kind { return KindCompletionQueue }
func (ErrorEntry) Kind() trace.Kind      { return KindErrorEntry }

// Motion is what a queue is doing.
type Motion int64

// The motions.
const (
	// Moving is a queue that differs from one reading to the next.
	Moving Motion = iota + 1
	Still
	// Transferring is a send queue whose oldest request stays, while its packets are being acknowledged.
	Transferring
	Unreadable
)

func (m Motion) String() string {
	return nameOf([]string{"", "moving", "still", "transferring", "unreadable"}, m)
}

// Unsettled is what is known of whether a still send queue has work left to do.
type Unsettled int64

// What a send queue may have left.
const (
	// WorkUnknown is for unsignalled requests alone, which finish without a sign, or a last entry that was overwritten.
	WorkUnknown Unsettled = iota
	WorkDone
	// WorkPending is shown by a signalled request with no entry, or by the driver. A long transfer may be under way.
	WorkPending
	// WorkStuck adds that no packet is being acknowledged, by the driver's sequence numbers.
	WorkStuck
	// WorkStuckByFirmware is the same by the QP's context in firmware, whose fields are known only by their names.
	WorkStuckByFirmware
)

func (u Unsettled) String() string {
	return nameOf([]string{"unknown", "done", "pending", "stuck", "stuck-by-firmware"}, u)
}

// Request is a sort of work request.
type Request int64

// The sorts of request.
const (
	RequestUnknown Request = iota
	RequestSend
	RequestWrite
	RequestWriteImmediate
	RequestRead
	RequestAtomic
	// RequestLocal never leaves the adapter: a registration, a binding or an invalidation.
	RequestLocal
	RequestReceive
)

func (r Request) String() string {
	return nameOf([]string{"request", "send", "RDMA write", "RDMA write with immediate", "RDMA read", "atomic operation",
		"local request", "receive"}, r)
}

// Obstacle is why a queue is Unreadable.
type Obstacle int64

// The obstacles.
const (
	NoObstacle Obstacle = iota
	// InDeviceMemory is a ring or a doorbell record that lies in a GPU's memory, or in another dma-buf.
	InDeviceMemory
	Compressed
	// NotAQueue is memory that did not pass for a queue, as under a provider with other layouts.
	NotAQueue
	// Unlocated is a queue whose addresses the driver's structures did not give.
	Unlocated
	// Denied is a process whose memory could not be read.
	Denied
	// OtherLayout is a type of queue that has no decoder.
	OtherLayout
)

func (o Obstacle) String() string {
	return nameOf([]string{"none", "device-memory", "compressed", "not-a-queue", "unlocated", "denied", "other-layout"}, o)
}
