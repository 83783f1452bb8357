// Package tracer records what RDMA programs, the kernel and the adapter do, into a trace.
// It needs Linux 5.10 or later with BTF, and the capabilities to load eBPF programs.
package tracer

import (
	"time"

	"github.com/rdmatrace/rdmatrace/trace"
)

// Options says what to record.
type Options struct {
	// PIDs are processes to trace, with their threads and descendants. All traces every process.
	PIDs []int
	All  bool
	// OwnUserOnly stops following a process, and its descendants, once it runs a set-uid or set-gid program.
	// It is for a recorder that has more rights than the user whom it serves.
	OwnUserOnly bool
	// Cgroup traces the processes in a cgroup and beneath it, and those that join later.
	// It is a folder under /sys/fs/cgroup, or a path as /proc/PID/cgroup has it.
	Cgroup string
	// Stall is how long a wait lasts before it is looked into. 0 means 10 ms.
	Stall time.Duration
	// Calls also probes posts and arming in user space, and samples threads.
	Calls bool
	// CallsLimit is how many calls of one kind a second detach their probe. 0 means 100,000.
	CallsLimit int
	// StallsOnly keeps detail only around stalls, and histograms of the rest.
	StallsOnly bool
	// NoDriverProbes leaves the drivers alone, so that only counters show retries, as on mlx5.
	NoDriverProbes bool
	// QPCounters binds mlx5's per-QP counters to the traced QPs, until Close.
	QPCounters bool
	// MaxSize bounds the trace, in bytes. 0 is no limit.
	MaxSize int64
	// Version is that of the calling program, for the trace's header.
	Version string
	// Command is the command line that the header remembers. Nil means os.Args.
	Command []string
	// Warn, if set, is given a sentence as soon as the trace stops keeping everything: near MaxSize, at it,
	// and when a write fails. It must not block.
	Warn func(string)
	// Watch, if set, is given the trace's header. What it returns is shown each event that a
	// diagnosis may depend on, while recording. That must be quick, and must not keep the event.
	Watch func(trace.Header) func(*trace.Event)
}

// Store takes the events of a watch, in place of a file. Its methods are called one at a time, and must not wait for a disk.
type Store interface {
	// Begin comes first.
	Begin(trace.Header) error
	// Write must not keep the event. An error ends the writing for good.
	Write(*trace.Event) error
	// Flush comes a few times a second, whether or not there are new events.
	Flush() error
	Close() error
}

// Probe says whether one kernel probe attaches.
type Probe struct {
	Hook string `json:"hook"`
	// Group is what the probe helps to see.
	Group string `json:"group"`
	// Method is how it attached, or empty if it did not. Problem then says why.
	Method  string `json:"method,omitempty"`
	Problem string `json:"problem,omitempty"`
	// Unneeded marks a probe that is no loss, such as one for a driver that is not loaded.
	Unneeded bool `json:"unneeded,omitempty"`
}
