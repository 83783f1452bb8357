package driver

import (
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

var drivers = map[string]*Driver{
	"mlx5": &mlx5, "hfi1": &hfi1, "qib": &qib, "rxe": &rxe, "bnxt_re": &bnxt, "irdma": &irdma, "efa": &efa, "mana": &mana,
	"siw": &iwarp, "cxgb4": &iwarp, "i40iw": &iwarp, "erdma": &iwarp, "qedr": &iwarp,
}

var mlx5 = Driver{
	DeliveryProbes: event.SeesMlx5, ReadableQueues: true, CountsPauses: true,
	// As published for ConnectX-5 and -6 on RoCE, with the firmware's defaults.
	Timers: Timers{LowestACKCode: 16, ACKFactor: 2, FirstAdaptiveResend: 70 * time.Millisecond},
	Quirks: Quirks{
		FirstFlushIsError: true, DirectDoorbells: true, ArmingRaisesEvent: true,
		CountersPerQP: true, DEVX: true, DropsCountAsNoReceive: true, Switchdev: true,
	},
	Counters: map[string]Meaning{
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
}

var hfi1 = Driver{
	TransportProbes: event.SeesRdmavt, DeliveryProbes: event.SeesRdmavt, Path: event.PathRdmavt, ReadableQueues: true, QueueModule: "rdmavt",
	Counters: map[string]Meaning{
		"RnrNak":    RNRReceived,
		"RcTimeOut": ACKTimeout,
		"SeqNak":    GapReported,
		"RdmaSeq":   GapReported,
		"RcSeqNak":  GapSeen,
		"RcDupRew":  Duplicate,
	},
}

var qib = Driver{
	TransportProbes: event.SeesRdmavt, DeliveryProbes: event.SeesRdmavt, Path: event.PathRdmavt, ReadableQueues: true, QueueModule: "rdmavt",
}

var rxe = Driver{
	TransportProbes: event.SeesRxe, DeliveryProbes: event.SeesRxe, Path: event.PathRxe, ReadableQueues: true, QueueModule: "rdma_rxe",
	Quirks: Quirks{FreeRunningACKTimer: true, ResendsCountAsTimeouts: true, EndlessRetries: true, ShowsDuplicates: true, NeedsReadDepth: true, FailsOversizedPackets: true},
	Counters: map[string]Meaning{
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

var bnxt = Driver{
	Quirks: Quirks{DropsCountAsNoReceive: true},
	Counters: map[string]Meaning{
		"rnr_naks_rcvd":          RNRReceived,
		"rx_out_of_buffer":       NoReceivePosted,
		"to_retransmits":         ACKTimeout,
		"seq_err_naks_rcvd":      GapReported,
		"missing_resp":           GapReported,
		"oos_drop_count":         GapSeen,
		"dup_req":                Duplicate,
		"max_retry_exceeded":     RetryExceeded,
		"bad_resp_err":           RequestFailed,
		"local_qp_op_err":        RequestFailed,
		"local_protection_err":   RequestFailed,
		"mem_mgmt_op_err":        RequestFailed,
		"remote_op_err":          RequestFailed,
		"remote_access_err":      RemoteAccess,
		"remote_invalid_req_err": RemoteInvalid,
		"res_exceeds_wqe":        LocalLength,
		"rx_cnp_pkts":            Congestion,

		// Linux 6.18 has mlx5's names for some. Its req_cqe_error is left out, since it only sums the errors above.
		"rnr_nak_retry_err":          RNRReceived,
		"out_of_buffer":              NoReceivePosted,
		"local_ack_timeout_err":      ACKTimeout,
		"packet_seq_err":             GapReported,
		"implied_nak_seq_err":        GapReported,
		"out_of_sequence":            GapSeen,
		"duplicate_request":          Duplicate,
		"req_remote_access_errors":   RemoteAccess,
		"req_remote_invalid_request": RemoteInvalid,
		"rp_cnp_handled":             Congestion,
	},
}

// irdma's resends are those of iWARP's TCP, under two names. Only its third generation counts NAKs and timeouts.
var irdma = Driver{
	Quirks: iwarp.Quirks,
	Counters: map[string]Meaning{
		"tcpRetransSegs": AdaptiveResend,
		"RetransSegs":    AdaptiveResend,
		"cnpHandled":     Congestion,

		"RNR received":               RNRReceived,
		"RNR sent":                   NoReceivePosted,
		"RTO":                        ACKTimeout,
		"Nak Sequence Error":         GapReported,
		"Nak Sequence Error Implied": GapReported,
		"Rcvd Out of order packets":  GapSeen,
	},
}

// efa resends on timers of its own: a QP has no ACK timeout. Its rx_drops does not say why a packet was dropped.
var efa = Driver{
	Counters: map[string]Meaning{
		"retrans_pkts":           AdaptiveResend,
		"retrans_timeout_events": AdaptiveResend,
		"rdma_read_wr_err":       RequestFailed,
		"rdma_write_wr_err":      RequestFailed,
	},
}

// mana's nak_ counters do not say whether the NAK was sent or received, so they have no meaning here.
var mana = Driver{
	Counters: map[string]Meaning{
		"requester_rnr_nak":                  RNRReceived,
		"responder_rnr_nak":                  NoReceivePosted,
		"requester_timeout":                  ACKTimeout,
		"requester_oos_nak":                  GapReported,
		"requester_implicit_nak":             GapReported,
		"responder_oos":                      GapSeen,
		"responder_dup_request":              Duplicate,
		"requester_retries_exceeded":         RetryExceeded,
		"requester_rnr_nak_retries_exceeded": RNRExceeded,
		"responder_local_len_error":          LocalLength,
		"received_cnps":                      Congestion,
	},
}

var iwarp = Driver{Quirks: Quirks{ClosesIntoError: true, IWARP: true}}
