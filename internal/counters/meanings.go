// Package counters maps each driver's counter names to what they mean.
package counters

// Meaning is what a step of a counter tells.
type Meaning int

// The meanings. A counter with none is left out of the event stream.
const (
	None Meaning = iota
	// RNRReceived and NoReceivePosted are the sender's and the receiver's side of an RNR NAK.
	RNRReceived
	NoReceivePosted
	ACKTimeout
	// GapReported and GapSeen are the sender's and the receiver's side of a sequence NAK.
	GapReported
	GapSeen
	Duplicate
	AdaptiveResend
	RetryExceeded
	RNRExceeded
	// RequestFailed and ReceiveFailed count completions with an error status, flushes included.
	RequestFailed
	ReceiveFailed
	RequestFlushed
	ReceiveFlushed
	RemoteAccess
	RemoteInvalid
	LocalLength
	Congestion
	NumMeanings
)

var meanings = map[string]map[string]Meaning{
	"mlx5": {
		"rnr_nak_retry_err":              RNRReceived,
		"out_of_buffer":                  NoReceivePosted,
		"local_ack_timeout_err":          ACKTimeout,
		"packet_seq_err":                 GapReported,
		"implied_nak_seq_err":            GapReported,
		"out_of_sequence":                GapSeen,
		"duplicate_request":              Duplicate,
		"roce_adp_retrans":               AdaptiveResend,
		"req_transport_retries_exceeded": RetryExceeded,
		"req_rnr_retries_exceeded":       RNRExceeded,
		"req_cqe_error":                  RequestFailed,
		"resp_cqe_error":                 ReceiveFailed,
		"req_cqe_flush_error":            RequestFlushed,
		"resp_cqe_flush_error":           ReceiveFlushed,
		"req_remote_access_errors":       RemoteAccess,
		"req_remote_invalid_request":     RemoteInvalid,
		"resp_local_length_error":        LocalLength,
		"rp_cnp_handled":                 Congestion,
	},
	"hfi1": {
		"RnrNak":    RNRReceived,
		"RcTimeOut": ACKTimeout,
		"SeqNak":    GapReported,
		"RdmaSeq":   GapReported,
		"RcSeqNak":  GapSeen,
		"RcDupRew":  Duplicate,
	},
	"rxe": {
		"rcvd_rnr_err":           RNRReceived,
		"send_rnr_err":           NoReceivePosted,
		"completer_retry_err":    ACKTimeout,
		"rcvd_seq_err":           GapReported,
		"out_of_seq_request":     GapSeen,
		"duplicate_request":      Duplicate,
		"retry_exceeded_err":     RetryExceeded,
		"retry_rnr_exceeded_err": RNRExceeded,
	},
}

// Of gives the meaning of a driver's counter.
func Of(driver, name string) Meaning { return meanings[driver][name] }
