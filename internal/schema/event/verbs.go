package event

import "time"

// QPType is enum ibv_qp_type.
type QPType int64

// The types of QP that the rules tell apart.
const (
	QPTypeRC      QPType = 2
	QPTypeUC      QPType = 3
	QPTypeUD      QPType = 4
	QPTypeXRCSend QPType = 9
)

func (t QPType) String() string {
	if t == 0xff {
		return "driver"
	}
	return nameOf([]string{"SMI", "GSI", "RC", "UC", "UD", 8: "raw", "XRC send", "XRC receive"}, t)
}

// QPState is enum ibv_qp_state.
type QPState int64

// The states of a QP.
const (
	StateReset QPState = iota
	StateInit
	StateRTR
	StateRTS
	StateSQD
	StateSQE
	StateError
)

func (s QPState) String() string {
	return nameOf([]string{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"}, s)
}

// Opcode is enum ibv_wc_opcode.
type Opcode int64

// IsReceive reports whether the completion consumed a receive.
func (o Opcode) IsReceive() bool { return o&128 != 0 }

func (o Opcode) String() string {
	if o.IsReceive() {
		return "receive"
	}
	return nameOf([]string{"send", "RDMA write", "RDMA read", "compare and swap", "fetch and add", "bind",
		"invalidate"}, o)
}

// Status is enum ibv_wc_status.
type Status int64

// The statuses that the rules tell apart.
const (
	StatusSuccess          Status = 0
	StatusLocalLength      Status = 1
	StatusLocalQPOperation Status = 2
	StatusLocalProtection  Status = 4
	StatusFlushed          Status = 5
	StatusRemoteInvalid    Status = 9
	StatusRemoteAccess     Status = 10
	StatusRemoteOperation  Status = 11
	StatusRetryExceeded    Status = 12
	StatusRNRExceeded      Status = 13
)

func (s Status) String() string {
	return nameOf([]string{"success", "local length error", "local QP operation error",
		"local EE context operation error", "local protection error", "flushed", "memory window bind error",
		"bad response", "local access error", "remote invalid request", "remote access error",
		"remote operation error", "transport retry counter exceeded", "RNR retry counter exceeded",
		"local RDD violation", "remote invalid RD request", "aborted", "invalid EE context number",
		"invalid EE context state", "fatal error", "response timeout", "general error"}, s)
}

// AsyncCode is enum ibv_event_type.
type AsyncCode int64

// The asynchronous events that report a failure.
const (
	AsyncCQError      AsyncCode = 0
	AsyncQPFatal      AsyncCode = 1
	AsyncQPRequest    AsyncCode = 2
	AsyncQPAccess     AsyncCode = 3
	AsyncMigrateError AsyncCode = 7
	AsyncDeviceFatal  AsyncCode = 8
	AsyncPortActive   AsyncCode = 9
	AsyncPortError    AsyncCode = 10
	AsyncSRQError     AsyncCode = 14
	AsyncWQFatal      AsyncCode = 19
)

// Fatal reports whether the event is a failure rather than news.
func (c AsyncCode) Fatal() bool {
	switch c {
	case AsyncCQError, AsyncQPFatal, AsyncQPRequest, AsyncQPAccess, AsyncMigrateError, AsyncDeviceFatal,
		AsyncPortError, AsyncSRQError, AsyncWQFatal:
		return true
	}
	return false
}

// Urgent reports whether a program must act on the event: it is a failure, or an SRQ's limit.
func (c AsyncCode) Urgent() bool {
	const srqLimitReached = 15
	return c.Fatal() || c == srqLimitReached
}

func (c AsyncCode) String() string {
	return nameOf([]string{"IBV_EVENT_CQ_ERR", "IBV_EVENT_QP_FATAL", "IBV_EVENT_QP_REQ_ERR", "IBV_EVENT_QP_ACCESS_ERR",
		"IBV_EVENT_COMM_EST", "IBV_EVENT_SQ_DRAINED", "IBV_EVENT_PATH_MIG", "IBV_EVENT_PATH_MIG_ERR",
		"IBV_EVENT_DEVICE_FATAL", "IBV_EVENT_PORT_ACTIVE", "IBV_EVENT_PORT_ERR", "IBV_EVENT_LID_CHANGE",
		"IBV_EVENT_PKEY_CHANGE", "IBV_EVENT_SM_CHANGE", "IBV_EVENT_SRQ_ERR", "IBV_EVENT_SRQ_LIMIT_REACHED",
		"IBV_EVENT_QP_LAST_WQE_REACHED", "IBV_EVENT_CLIENT_REREGISTER", "IBV_EVENT_GID_CHANGE",
		"IBV_EVENT_WQ_FATAL"}, c)
}

// RNRTimer decodes min_rnr_timer. From code 2 on, the waits are 2 and 3 times a power of two, in
// units of 10 µs; code 0 stands for 32, the longest.
func RNRTimer(code int64) time.Duration {
	const unit = 10 * time.Microsecond
	switch code &= 31; code {
	case 0:
		code = 32
	case 1:
		return unit
	}
	return time.Duration(2+code%2) * unit << (code/2 - 1)
}

// ACKTimeout decodes a QP's timeout attribute. Code 0 means no timeout, and gives 0.
func ACKTimeout(code int64) time.Duration {
	if code&31 == 0 {
		return 0
	}
	return 4096 * time.Nanosecond << (code & 31)
}
