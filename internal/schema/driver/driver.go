// Package driver holds one value for each RDMA driver: what its probes show, what its counters mean,
// how long its timers run, and where it departs from the standard. Analysis never asks for a driver's name.
package driver

import (
	"cmp"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// Driver is all that is known of one driver. The zero value is a driver of which nothing is.
type Driver struct {
	// TransportProbes is the group of probes that sees its completions and retries, and Path the code that they sit on.
	// They are unset where the adapter does that work.
	TransportProbes string
	Path            event.Path
	// DeliveryProbes is the group that follows a completion event on its way to ib_uverbs_comp_handler.
	DeliveryProbes string
	// ReadableQueues is true if the recorder can decode the memory of its queues.
	ReadableQueues bool
	// CountsPauses is true if its Ethernet ports have the ethtool statistics of LinkCounters, and sort QPs as facts.Port.ClassOf does.
	CountsPauses bool
	// QueueModule is the module whose private structures lead to those queues. Unlike the core's, they cannot be measured.
	QueueModule string
	Counters    map[string]Meaning
	Timers
	Quirks
}

// Timers says how a driver's timers differ from their nominal lengths.
type Timers struct {
	// LowestACKCode takes the place of a QP's timeout where that is lower. The length is then multiplied by ACKFactor.
	LowestACKCode, ACKFactor int64
	// FirstAdaptiveResend is the longest that the adapter waits before it first resends on a timer of its own.
	FirstAdaptiveResend time.Duration
}

// Quirks are the ways in which a driver departs from what the rules would assume.
type Quirks struct {
	// FirstFlushIsError: the first flushed request of each queue is counted as an error, and not as a flush.
	FirstFlushIsError bool
	// DirectDoorbells: a program may post and arm without calling libibverbs.
	DirectDoorbells bool
	// ArmingRaisesEvent: arming a CQ that holds entries raises an event, so an armed one with entries has an event due.
	ArmingRaisesEvent bool
	// CountersPerQP: a QP can be given counters of its own.
	CountersPerQP bool
	// FreeRunningACKTimer: the timer is not restarted for each send, and runs on during an RNR wait.
	FreeRunningACKTimer bool
	// ResendsCountAsTimeouts: the resend after an RNR wait or a sequence NAK steps the timeout counter too.
	ResendsCountAsTimeouts bool
	// EndlessRetries: a retry_cnt of 7 means no limit.
	EndlessRetries bool
	// ShowsDuplicates: its probes see every request that arrives twice.
	ShowsDuplicates bool
	// NeedsReadDepth never sends a read or an atomic operation while max_rd_atomic is 0. mlx5 takes 0 as 1.
	NeedsReadDepth bool
	// FailsOversizedPackets may fail a QP at once, and only flush its work, if the link refuses a packet for its length.
	FailsOversizedPackets bool
	// ClosesIntoError: a connection that closes in order leaves its QP in the error state, as on iWARP.
	ClosesIntoError bool
	// IWARP: a device that is not set to RoCE connects through TCP. See ConnectsOverTCP.
	IWARP bool
	// DEVX: a program may make QPs by firmware command, which the kernel does not list.
	DEVX bool
	// DropsCountAsNoReceive: a message that a UD, UC or raw QP drops for want of a receive steps NoReceivePosted.
	DropsCountAsNoReceive bool
	// Switchdev: the ports may stand for virtual functions, and the QPs' counters are then the whole device's.
	Switchdev bool
}

var unknown Driver

// Named gives a driver by its short name, such as mlx5. It is never nil.
func Named(name string) *Driver { return cmp.Or(drivers[name], &unknown) }

// CompletionPath names the probed code that writes the driver's completions and makes its retries.
// It is PathUnseen where the adapter does that, or where the probes are not attached.
func (d *Driver) CompletionPath(probes []event.Probe) event.Path {
	if d.TransportProbes == "" || !event.Sees(probes, d.TransportProbes) {
		return event.PathUnseen
	}
	return d.Path
}

// QueuesUndescribed reports whether the BTF that leads to the driver's queues is missing.
func (d *Driver) QueuesUndescribed(modules []facts.Module) bool {
	return d.QueueModule != "" && slices.ContainsFunc(modules, func(m facts.Module) bool {
		return m.Types == facts.TypesNone && (m.Name == "ib_core" || m.Name == d.QueueModule)
	})
}

// ConnectsOverTCP reports whether rdma_cm uses TCP on the device. It then sends no MAD that could be resent.
func (d *Driver) ConnectsOverTCP(device *facts.Device) bool {
	return d.IWARP && !slices.ContainsFunc(device.Ports, func(port facts.Port) bool {
		return slices.ContainsFunc(port.GIDs, func(gid facts.GID) bool { return gid.Type == "RoCE v2" })
	})
}

// ACKTimeout is how long a QP with this timeout attribute waits for an acknowledgement. It is 0 for no limit.
func (t Timers) ACKTimeout(code int64) time.Duration {
	if code&31 == 0 {
		return 0
	}
	return time.Duration(max(t.ACKFactor, 1)) * event.ACKTimeout(max(code&31, t.LowestACKCode))
}

// TimeToGiveUp is how long a QP retries before it fails. Adaptive resends use up the first timeout's turn.
func (t Timers) TimeToGiveUp(timeout, retryCount int64) time.Duration {
	tries := retryCount&7 + 1
	if t.FirstAdaptiveResend > 0 {
		tries = max(tries-1, 1)
	}
	return time.Duration(tries) * t.ACKTimeout(timeout)
}
