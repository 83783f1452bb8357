package event

import "github.com/rdmatrace/rdmatrace/trace"

// The kinds that tell of events which nobody read, or the wrong thread did.
const (
	KindChannelLook trace.Kind = 80
	KindUnread      trace.Kind = 81
)

// ChannelLook is what had become of a CQ's last event, while a thread was overdue on its channel. It is recorded if the
// event lay unread at two looks running, or if it came while the thread slept and another read it.
type ChannelLook struct {
	CQ     int64 `json:"cq"`
	TID    int64 `json:"tid"`
	Unread int64 `json:"unread"`
	// NotifyAge is from that event, or 0 if it came before the recording.
	NotifyAge int64 `json:"notify_age_ns"`
	// Reader is the other thread, or 0. It read the channel ReadAge ago, and had by then read ReaderEvents events in all.
	Reader       int64 `json:"reader"`
	ReadAge      int64 `json:"read_age_ns"`
	ReaderEvents int64 `json:"reader_events"`
}

// Unread says that an event has lain first in an asynchronous or rdma_cm channel for Age or more.
// It is told again if a sleeper is found, and when it is over.
type Unread struct {
	PID int64 `json:"pid"`
	// Number is the recorder's own for this event, from 1.
	Number int64 `json:"number"`
	// CM is 1 if Code is a CMEventCode, and 0 if an AsyncCode.
	CM   int64 `json:"cm"`
	Code int64 `json:"code"`
	Age  int64 `json:"age_ns"`
	// Sleeper is a thread that slept on that very channel, in the call Verb, at two looks running. Else it is 0.
	Sleeper int64 `json:"sleeper"`
	Verb    Verb  `json:"verb"`
	// Over is 1 once it has been read, or its channel has gone.
	Over int64 `json:"over"`
}

func (ChannelLook) Kind() trace.Kind { return KindChannelLook }
func (Unread) Kind() trace.Kind      { return KindUnread }

// Name is the event's, as its library's header has it.
func (u Unread) Name() string {
	if u.CM != 0 {
		return CMEventCode(u.Code).String()
	}
	return AsyncCode(u.Code).String()
}

// CMEventCode is enum rdma_cm_event_type.
type CMEventCode int64

// CMEventDisconnected is the one that the rules tell apart.
const CMEventDisconnected CMEventCode = 10

func (c CMEventCode) String() string {
	return "RDMA_CM_EVENT_" + nameOf([]string{"ADDR_RESOLVED", "ADDR_ERROR", "ROUTE_RESOLVED", "ROUTE_ERROR", "CONNECT_REQUEST",
		"CONNECT_RESPONSE", "CONNECT_ERROR", "UNREACHABLE", "REJECTED", "ESTABLISHED", "DISCONNECTED", "DEVICE_REMOVAL",
		"MULTICAST_JOIN", "MULTICAST_ERROR", "ADDR_CHANGE", "TIMEWAIT_EXIT"}, c)
}
