package event

import (
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// Meta is the JSON in a trace's header: the recording and its host, as they were at the start.
type Meta struct {
	// ID is random, and tells one recording from another.
	ID      string `json:"id"`
	Version string `json:"rdmatrace_version"`
	// Command is rdmatrace's own command line.
	Command []string `json:"command"`
	// Start and WallStart are one instant, on CLOCK_MONOTONIC and on CLOCK_REALTIME.
	Start     int64 `json:"start_ns"`
	WallStart int64 `json:"wall_start_ns"`
	// Stall is the threshold that the recorder used for stacks, CQ states and extra samples.
	Stall         int64 `json:"stall_ns"`
	CounterPeriod int64 `json:"counter_period_ns"`
	// LinkPeriod is how often pause, discard, link and PCIe counters were read. 0 is never.
	LinkPeriod int64 `json:"link_period_ns,omitempty"`
	// QueuePeriod is how often queues were read, and ThreadPeriod the threads of quiet processes. 0 is never.
	QueuePeriod    int64      `json:"queue_period_ns"`
	ThreadPeriod   int64      `json:"thread_period_ns"`
	StallsOnly     bool       `json:"stalls_only"`
	Calls          bool       `json:"calls"`
	NoDriverProbes bool       `json:"no_driver_probes"`
	AllProcesses   bool       `json:"all_processes,omitempty"`
	Redacted       bool       `json:"redacted,omitempty"`
	Probes         []Probe    `json:"probes"`
	Host           facts.Host `json:"host"`
	// Segment is set if a watch wrote the file.
	Segment *Segment `json:"segment,omitempty"`
}

// Probe is the outcome of one row of the probe table.
type Probe struct {
	Hook string `json:"hook"`
	// Group is what the probe helps to see: a Sees... constant.
	Group string `json:"group"`
	// Method is how it attached: fentry, kprobe, and so on. It is empty if it did not.
	Method string `json:"method,omitempty"`
	// Problem is why it did not attach.
	Problem string `json:"problem,omitempty"`
	// Unneeded marks a probe that is no loss: its module is not loaded, or this kernel has no such step.
	Unneeded bool `json:"unneeded,omitempty"`
}

// ChannelRead is the hook that sees a thread wait on a completion channel.
const ChannelRead = "ib_uverbs_comp_event_read"

// Essential reports whether a recording without this probe could see no wait at all, and so is refused.
func (p Probe) Essential() bool { return strings.HasPrefix(p.Hook, ChannelRead) }

// The groups of probes.
const (
	SeesWaits       = "waits"
	SeesScheduler   = "scheduler"
	SeesObjects     = "objects"
	SeesVerbs       = "verbs"
	SeesAsync       = "async"
	SeesConnections = "connections"
	SeesInterrupts  = "interrupts"
	SeesRxe         = "rxe"
	SeesMlx5        = "mlx5"
	SeesDEVX        = "devx"
	SeesHfi1        = "hfi1"
	SeesRdmavt      = "rdmavt"
)

// ProbeGroups lists every group.
var ProbeGroups = []string{
	SeesWaits, SeesScheduler, SeesObjects, SeesVerbs, SeesAsync, SeesConnections, SeesInterrupts,
	SeesRxe, SeesMlx5, SeesDEVX, SeesHfi1, SeesRdmavt,
}

// Sees reports whether a group of probes attached, with none of them missing.
func Sees(probes []Probe, group string) bool {
	attached := false
	for _, probe := range probes {
		if probe.Group != group || probe.Unneeded {
			continue
		}
		if probe.Method == "" {
			return false
		}
		attached = true
	}
	return attached
}
