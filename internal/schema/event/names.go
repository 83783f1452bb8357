package event

// Verb is a call that blocks in the kernel.
type Verb int64

// The blocking calls. rdma_cm's, from VerbCreateID on, are not timed.
const (
	VerbGetCQEvent Verb = iota + 1
	VerbPoll
	VerbEpoll
	VerbGetCMEvent
	VerbRegMR
	VerbDeregMR
	VerbCreateCQ
	VerbDestroyCQ
	VerbCreateQP
	VerbModifyQP
	VerbDestroyQP
	VerbCreateAH
	VerbURing
	VerbCreateSRQ
	// VerbGetAsyncEvent is recorded only where the thread had asked for an event. Its size is that QP's number.
	VerbGetAsyncEvent
	VerbDestroyID
	VerbCreateID
	VerbBindAddress
	VerbListen
	VerbAccept
	// VerbOtherCM is any other command to rdma_cm, and is recorded only if the kernel refused the caller.
	VerbOtherCM
)

func (v Verb) String() string {
	return nameOf([]string{"", "ibv_get_cq_event", "poll", "epoll_wait", "rdma_get_cm_event", "ibv_reg_mr",
		"ibv_dereg_mr", "ibv_create_cq", "ibv_destroy_cq", "ibv_create_qp", "ibv_modify_qp", "ibv_destroy_qp", "ibv_create_ah",
		"io_uring_enter", "ibv_create_srq", "ibv_get_async_event", "rdma_destroy_id", "rdma_create_id", "rdma_bind_addr",
		"rdma_listen", "rdma_accept", "a call of rdma_cm"}, v)
}

// OnChannel reports whether the call waits for a completion event.
func (v Verb) OnChannel() bool { return v >= VerbGetCQEvent && v <= VerbEpoll || v == VerbURing }

// ForEvent reports whether the call waits for an event of any kind, and does no work of its own.
func (v Verb) ForEvent() bool { return v.OnChannel() || v == VerbGetCMEvent || v == VerbGetAsyncEvent }

// Op is a data-path call in user space.
type Op int64

// The data-path calls. OpAwait is the workload's whole wait for one completion, however it waits.
const (
	OpPostSend Op = iota + 1
	OpPostRecv
	OpPostSRQRecv
	OpWRComplete
	OpArm
	OpPollCQ
	OpAwait
)

func (o Op) String() string {
	return nameOf([]string{"", "ibv_post_send", "ibv_post_recv", "ibv_post_srq_recv", "ibv_wr_complete",
		"ibv_req_notify_cq", "ibv_poll_cq", "await"}, o)
}

// Path is the driver code that delivered a completion event.
type Path int64

// The delivery paths. PathUnseen means that no driver probe fired.
const (
	PathUnseen Path = iota
	PathRxe
	PathMlx5
	PathHfi1
	PathRdmavt
)

func (p Path) String() string { return nameOf([]string{"unseen", "rxe", "mlx5", "hfi1", "rdmavt"}, p) }

// Stage is a part of a wait that has its own histogram.
type Stage int64

// The stages, in the order that reports list them.
const (
	StageWait Stage = iota
	StageIRQToHandler
	StageIRQToQueued
	StageQueuedToHandler
	StageHandlerToWakeup
	StageWakeupToRun
	StageRunToReturn
	NumStages
)

func (s Stage) String() string {
	return nameOf([]string{"wait", "irq-to-handler", "irq-to-queued", "queued-to-handler", "handler-to-wakeup",
		"wakeup-to-run", "run-to-return"}, s)
}

// Arming is which completions a CQ raises an event for.
type Arming int64

// The ways that a CQ can be armed.
const (
	NotArmed Arming = iota
	ArmedSolicited
	ArmedNext
	// ArmedUnknown is for a reading that fits a CQ that is armed as well as one that is not.
	ArmedUnknown
)

func (a Arming) String() string { return nameOf([]string{"no", "solicited", "next", "unknown"}, a) }

// OffReason is why a thread could not run.
type OffReason int64

// The reasons for not running.
const (
	OffCPUTaken OffReason = iota + 1
	OffThrottled
	OffStopped
)

func (r OffReason) String() string {
	return nameOf([]string{"", "cpu-taken", "throttled", "stopped"}, r)
}

// Step is what a Transport event records.
type Step int64

// The sender's steps, then the receiver's.
const (
	// StepRNRReceived begins a back-off, and StepResent ends it or answers a sequence NAK.
	StepRNRReceived Step = iota + 1
	StepResent
	// StepTimedOut is a resend because no acknowledgement came.
	StepTimedOut
	StepSeqNAKReceived
	// StepRecovered is the first progress after any of the steps above.
	StepRecovered
	StepRNRSent
	StepSeqNAKSent
	// StepDuplicate is a second acknowledgement of a request that had arrived before.
	StepDuplicate
	// StepSent is no fault: it is a QP's first new request after a pause of half the stall threshold.
	StepSent
)

func (s Step) String() string {
	return nameOf([]string{"", "rnr-nak-received", "resent", "ack-timeout", "seq-nak-received", "recovered",
		"rnr-nak-sent", "seq-nak-sent", "duplicate-request", "sent-after-pause"}, s)
}

// Stream is a sequence of messages that both ends number alike.
type Stream int64

// The streams of Mark events.
const (
	// StreamRequest and StreamAck are numbered by PSN, which wraps at 2^24.
	StreamRequest Stream = iota + 1
	StreamAck
	// StreamWorkload is numbered by the workload's round.
	StreamWorkload
	// StreamHandshake is rdma_cm's request (1), reply (2) and ready-to-use (3).
	StreamHandshake
)

func (s Stream) String() string {
	return nameOf([]string{"", "request", "ack", "workload", "handshake"}, s)
}

// LossReason is why events are missing.
type LossReason int64

// The reasons for a loss.
const (
	LostRingFull LossReason = iota + 1
	LostTableFull
	LostProbeSkipped
	LostNotWritten
	LostDamaged
	// LostMisread is a kernel structure that did not have the layout that was assumed of it.
	LostMisread
)

func (r LossReason) String() string {
	return nameOf([]string{"", "ring buffer full", "table full", "probe skipped", "not written", "damaged frame", "layout unknown"}, r)
}

// Topic is what a Note is about.
type Topic int64

// The topics of notes.
const (
	TopicGeneral Topic = iota
	// TopicDataPathHidden is a process that bypasses the verbs data path: PSM2, OPX, DEVX.
	TopicDataPathHidden
	// TopicLayoutMismatch means that the driver probes decoded nonsense, and must not be believed.
	TopicLayoutMismatch
	// TopicCallsSeen and TopicCallsUnseen bound the time when --calls saw a process's every post and arming.
	TopicCallsSeen
	TopicCallsUnseen
	// TopicSizeLimit is a recording falling back on stalls only, and TopicSizeLimitReached one that stopped.
	TopicSizeLimit
	TopicDeviceRemoved
	TopicSizeLimitReached
	// TopicSomeQPsHidden is a process that has QPs outside verbs, through DEVX or a GPU, beside those that are seen.
	TopicSomeQPsHidden
	// TopicQPCountersUnbound says why a QP got no counters of its own, or got them late.
	TopicQPCountersUnbound
	// TopicQueuesTookTurns says how seldom idle queues were read. Each such note outdates the last.
	TopicQueuesTookTurns
)

func (t Topic) String() string {
	return nameOf([]string{"general", "data-path-hidden", "layout-mismatch", "calls-seen", "calls-unseen",
		"size-limit", "device-removed", "size-limit-reached", "some-qps-hidden", "qp-counters-unbound", "queues-took-turns"}, t)
}
