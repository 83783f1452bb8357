// Package verbs connects queue pairs with rdma_cm, and runs timed loops on them in C threads, away
// from Go's scheduler and collector.
//
// libibverbs and librdmacm are loaded on first use, so a program starts without them. Off Linux,
// or without cgo, every function returns an error.
package verbs

import (
	"errors"
	"net/netip"
	"time"

	"github.com/rdmatrace/rdmatrace/trace"
)

var (
	// ErrNoListener is the answer to a request for a port that nobody listens on.
	ErrNoListener = errors.New("nobody is listening")
	// ErrDisconnected means that the peer closed its end, or died, before the run was over.
	ErrDisconnected = errors.New("the peer disconnected in the middle of the run")
)

// Device is an RDMA device.
type Device struct {
	Name string
	// Driver is the kernel driver of the adapter. It is empty for a software device.
	Driver string
	// Addr is an address by which rdma_cm reaches the device. Without one, the limits are 0 too.
	Addr netip.Addr
	// MaxQPs limits the number of queue pairs, and MaxDepth the length of each queue.
	MaxQPs, MaxDepth int
}

// Queues describes the queue pair of a connection.
type Queues struct {
	// Size is the bytes in a message. If it is 0, no memory is registered and no loop can run.
	Size                 int
	SendDepth, RecvDepth int
	// Posted is how many receives are posted before the connection is made.
	Posted int
	// BusyPoll spins on the completion queue, instead of sleeping in ibv_get_cq_event.
	BusyPoll bool
	// MinRNRTimer is the timer code of this end's RNR NAKs. Code 0 is rdma_cm's own, 655.36 ms.
	MinRNRTimer int
}

// Step is one action in a round of a Loop.
type Step uint8

// The steps. To await is to get an event, acknowledge it, arm the CQ again and poll it, until the
// work is complete.
const (
	// PostSend sends a leader's message, or echoes the one that a follower has received.
	PostSend Step = iota + 1
	PostRecv
	PostWrite
	PostRead
	// AwaitSend waits for every send, write and read that was posted.
	AwaitSend
	// AwaitRecv waits for this round's message.
	AwaitRecv
	AwaitBoth
)

// Loop repeats a round of steps on connections, with a thread for each.
type Loop struct {
	// Name is the name of the threads.
	Name string
	// Round has at most seven steps. A follower with none only waits for its leader to leave.
	Round []Step
	// Leads is true at the end that begins each round, checks the data and ends the run.
	// Its threads begin each round together.
	Leads bool
	// A leader stops after this many Rounds a thread, this Duration, or MaxStalls in all. Each may be 0.
	Rounds, MaxStalls int64
	Duration          time.Duration
	// Stall is how long a round must take to count as a stall.
	Stall time.Duration
	// Timeout is how long the peer may be silent.
	Timeout time.Duration
	// Emit, if set, gets an event for every post, wait and poll. It must not keep the slice.
	Emit func(...trace.Event)
	// Progress, if set, is called a few times a second.
	Progress func(rounds, stalls int64)
}

// Timings is what a Loop measured, over all its threads. Percentiles have three significant digits.
type Timings struct {
	Rounds, Stalls      int64
	Elapsed             time.Duration
	P50, P99, P999, Max time.Duration
	// Interrupted is true if the leader stopped early because its context was cancelled.
	Interrupted bool
}
