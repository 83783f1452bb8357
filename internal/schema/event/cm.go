package event

import "github.com/rdmatrace/rdmatrace/trace"

// The kinds of event that follow rdma_cm.
const (
	KindConnection trace.Kind = 40
	KindCMAddress  trace.Kind = 41
	KindCM         trace.Kind = 42
)

// Connection introduces one end of an rdma_cm connection. Its text is the name of its thread.
// Conn is the recorder's own number, from 1, and is never used again.
type Connection struct {
	Conn int64 `json:"conn"`
	// PID and TID made the connection, or listened for it. They are 0 if the listener is older than
	// the recording, and this kernel does not say whose it is.
	PID int64 `json:"pid"`
	TID int64 `json:"tid"`
	// Passive is 1 at the end that listened.
	Passive int64 `json:"passive"`
	// Backlog is the listener's, or 0 if that is not known.
	Backlog int64 `json:"backlog"`
	// Bystander is 1 for a listener that is not known to be traced, and is recorded only as evidence.
	Bystander int64 `json:"bystander"`
	// Listener is the same for all requests to one listener, and 0 at the active end.
	Listener int64 `json:"listener"`
	// Kernel is 1 for a client inside the kernel. The text is then its module.
	Kernel int64 `json:"kernel"`
}

// CMAddress is an address of a connection. Its text is the IP address, or a GID in that notation.
type CMAddress struct {
	Conn int64 `json:"conn"`
	// Remote is 1 for the peer's address, and 0 for this end's.
	Remote int64 `json:"remote"`
	Port   int64 `json:"port"`
}

// CM is a step in setting up a connection, or in ending it.
type CM struct {
	Conn int64  `json:"conn"`
	Step CMStep `json:"step"`
	// PID and TID are set where the step is a call. Device and QPN are set by a connect or an accept.
	PID    int64 `json:"pid"`
	TID    int64 `json:"tid"`
	Device int64 `json:"device"`
	QPN    int64 `json:"qpn"`
	// Exchange is the transaction number of a message, which is the same at both ends.
	Exchange int64 `json:"exchange"`
	// Status is a negative errno, or the reason in a reject.
	Status int64 `json:"status"`
	// Timeout is how long the sender of a message waits before it sends it again.
	Timeout int64 `json:"timeout_ns"`
}

// CMStep is what a CM event records.
type CMStep int64

// The steps of a connection. A message that is sent again repeats its step. iWARP has no messages.
const (
	CMResolveAddress CMStep = iota + 1
	CMAddressResolved
	CMResolveRoute
	CMRouteResolved
	CMConnect
	CMRequestSent
	CMRequestArrived
	// CMRequestQueued puts the request in the listener's backlog. CMRequestDropped follows at once
	// if that was full.
	CMRequestQueued
	CMRequestDropped
	CMAccept
	CMReplySent
	CMReplyArrived
	CMReadySent
	CMReadyArrived
	CMEstablished
	// A receipt (MRA) answers a repeated message: the kernel has it, and the program has yet to act.
	CMReceiptSent
	CMReceiptArrived
	CMReject
	CMRejected
	CMTimedOut
	// CMFailed ends the phase that was going on, with an error.
	CMFailed
	CMClosed
	// CMDisconnect is the call of rdma_disconnect. CMDisconnected is the event that the peer's request or answer
	// raises, or with a Status the lack of an answer.
	CMDisconnect
	CMDisconnected
)

func (s CMStep) String() string {
	return nameOf([]string{"", "resolve-address", "address-resolved", "resolve-route", "route-resolved", "connect",
		"request-sent", "request-arrived", "request-queued", "request-dropped", "accept", "reply-sent",
		"reply-arrived", "ready-sent", "ready-arrived", "established", "receipt-sent", "receipt-arrived",
		"reject", "rejected", "timed-out", "failed", "closed", "disconnect", "disconnected"}, s)
}

// The reasons for a reject that have a remedy of their own.
const (
	RejectTimeout    = 4
	RejectNoListener = 8
	RejectStale      = 10
	RejectInvalidGID = 12
	RejectInvalidMTU = 26
	RejectByProgram  = 28
)

// RejectReason puts the status of a reject into words. iWARP gives a negative errno instead.
func RejectReason(status int64) string {
	if status < 0 {
		return ErrnoText(-status)
	}
	return nameOf([]string{"", "no QP was available", "no EE context was available", "the peer had no resources",
		"the peer gave up waiting", "the request is not supported", "invalid communication ID",
		"invalid communication instance", "nobody is listening on that port", "invalid transport type",
		"stale connection", "no such reliable datagram channel", "invalid GID", "invalid LID",
		"invalid service level", "invalid traffic class", "invalid hop limit", "invalid packet rate",
		"invalid alternate GID", "invalid alternate LID", "invalid alternate service level",
		"invalid alternate traffic class", "invalid alternate hop limit", "invalid alternate packet rate",
		"redirected to another port and connection manager", "redirected to another port", "invalid path MTU",
		"too few responder resources", "the program at the other end refused", "invalid RNR retry count",
		"duplicate communication ID", "unsupported class version", "invalid flow label",
		"invalid alternate flow label", 35: "a vendor's option is not supported"}, status)
}

func (Connection) Kind() trace.Kind { return KindConnection }
func (CMAddress) Kind() trace.Kind  { return KindCMAddress }
func (CM) Kind() trace.Kind         { return KindCM }
