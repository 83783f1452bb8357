package event

import "github.com/rdmatrace/rdmatrace/trace"

// Process introduces a traced process. Its text is the command line.
type Process struct {
	PID int64 `json:"pid"`
	// Ranked is 1 if a launcher gave it a rank, which is then Rank.
	Ranked int64 `json:"ranked"`
	Rank   int64 `json:"rank"`
}

// Thread introduces or renames a thread. Its text is the thread's name.
type Thread struct {
	TID int64 `json:"tid"`
	PID int64 `json:"pid"`
}

// Exit is the end of a thread.
type Exit struct {
	TID int64 `json:"tid"`
	PID int64 `json:"pid"`
	// Signal is the signal that killed it, or 0.
	Signal int64 `json:"signal"`
	// Status is what it gave to exit.
	Status int64 `json:"status"`
}

// CQ introduces a completion queue. CQ and Channel are the recorder's own numbers, from 1, and a
// number may be used again after CQDestroy. Device is the netlink index, here and everywhere.
type CQ struct {
	CQ int64 `json:"cq"`
	// Channel is 0 for a CQ that can only be polled.
	Channel int64 `json:"channel"`
	Device  int64 `json:"device"`
	PID     int64 `json:"pid"`
	Size    int64 `json:"size"`
}

// CQDestroy is the end of a completion queue.
type CQDestroy struct {
	CQ int64 `json:"cq"`
}

// QP introduces a queue pair. Device and QPN identify it until QPDestroy.
type QP struct {
	Device int64  `json:"device"`
	QPN    int64  `json:"qpn"`
	PID    int64  `json:"pid"`
	Type   QPType `json:"type"`
	SendCQ int64  `json:"send_cq"`
	RecvCQ int64  `json:"recv_cq"`
	// SRQ is 1 if it takes its receives from a shared queue.
	SRQ int64 `json:"srq"`
	// Existing is 1 if its early life was not recorded.
	Existing int64 `json:"existing"`
	// SharedQueue is the recorder's number for that shared queue, from 1, or 0 if it is not known.
	SharedQueue int64 `json:"shared_queue"`
	// DEVX is 1 if the program made it by firmware command, and not through verbs.
	DEVX int64 `json:"devx"`
}

// QPAttr sets those attributes of a queue pair that Mask names. Its text is the destination GID,
// in IPv6 notation, if the path has one.
type QPAttr struct {
	Device int64 `json:"device"`
	QPN    int64 `json:"qpn"`
	// Observed is 1 if the recorder read these values, and 0 if the program set them.
	Observed     int64   `json:"observed"`
	Mask         int64   `json:"mask"`
	State        QPState `json:"state"`
	Port         int64   `json:"port"`
	DestQPN      int64   `json:"dest_qpn"`
	DestLID      int64   `json:"dest_lid"`
	GIDIndex     int64   `json:"gid_index"`
	ServiceLevel int64   `json:"service_level"`
	TrafficClass int64   `json:"traffic_class"`
	// MTU is in bytes.
	MTU         int64 `json:"mtu"`
	Timeout     int64 `json:"timeout"`
	RetryCount  int64 `json:"retry_cnt"`
	RNRRetry    int64 `json:"rnr_retry"`
	MinRNRTimer int64 `json:"min_rnr_timer"`
	SendPSN     int64 `json:"sq_psn"`
	RecvPSN     int64 `json:"rq_psn"`
}

// The bits of QPAttr.Mask, which are those of enum ibv_qp_attr_mask.
const (
	AttrState = 1 << 0
	AttrPort  = 1 << 5
	// AttrPath covers DestLID, GIDIndex, ServiceLevel, TrafficClass and the GID.
	AttrPath        = 1 << 7
	AttrMTU         = 1 << 8
	AttrTimeout     = 1 << 9
	AttrRetryCount  = 1 << 10
	AttrRNRRetry    = 1 << 11
	AttrRecvPSN     = 1 << 12
	AttrMinRNRTimer = 1 << 15
	AttrSendPSN     = 1 << 16
	AttrDestQPN     = 1 << 20
)

// QPDestroy is the end of a queue pair.
type QPDestroy struct {
	Device int64 `json:"device"`
	QPN    int64 `json:"qpn"`
}

func (Process) Kind() trace.Kind   { return KindProcess }
func (Thread) Kind() trace.Kind    { return KindThread }
func (Exit) Kind() trace.Kind      { return KindExit }
func (CQ) Kind() trace.Kind        { return KindCQ }
func (CQDestroy) Kind() trace.Kind { return KindCQDestroy }
func (QP) Kind() trace.Kind        { return KindQP }
func (QPAttr) Kind() trace.Kind    { return KindQPAttr }
func (QPDestroy) Kind() trace.Kind { return KindQPDestroy }
