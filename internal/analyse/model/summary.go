// Package model reads one trace in one pass, and keeps what diagnosis needs: the long waits, the queues and
// connections, a histogram of every stage, and what the recording could not see. Times are on the trace's own clock.
package model

import (
	"time"

	hdrhistogram "github.com/HdrHistogram/hdrhistogram-go"

	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// Summary is what one trace comes to.
type Summary struct {
	Meta event.Meta
	// Closing is nil if the trace was cut short.
	Closing *facts.Closing
	// Start and End bound the recording.
	Start, End int64
	// Window is the time that was asked about. Stalls outside it are summarised too, but not counted in Latency.
	Window Span
	// Cuts are the times at which the stalls so far were dropped, to stay within the budget. A Replay then has them.
	Cuts       []int64
	Events     int64
	LostEvents int64
	Complete   bool
	// Warnings are sentences about the file itself: cut short, damaged.
	Warnings []string

	// QPs has one entry for each life of a QP number, in order of creation.
	QPs       []*QP
	Latency   []*Latency
	Threshold time.Duration
	// Waits are those that reached Threshold.
	Waits    []*Wait
	Failures []*Failure
	Ports    []*Port
	// BoundCounters is true if any QP got counters of its own.
	BoundCounters bool
	Losses        []Loss
	// Absences are the times at which the recorder itself did not run.
	Absences []Span
	// LongestTurn is the longest time in which a queue changed unread, while idle queues took turns.
	LongestTurn time.Duration
	// Spells are the times at which a watch had its detailed probes attached. The last may end at math.MaxInt64.
	Spells []Span
	Notes  []Note
	// Connections are the ends of rdma_cm connections, in the order that they began.
	Connections []*Connection
	// Processes holds those that used RDMA.
	Processes map[int64]*Process

	// shedBefore is the time before which evidence was dropped, or 0.
	shedBefore int64
	budget     int
	notes      noteIndex
	links      map[portKey]*link
	losses     map[lossScope]*lossList
}

// Process is a traced process.
type Process struct {
	PID           int64
	Comm, Command string
	// Exited is when its main thread ended, or 0. Signal is what killed it.
	Exited, Signal int64
	// Status is what it gave to exit.
	Status      int64
	FailedVerbs []*FailedVerb
	Unread      []*Unread
	Unmapped    []Unmapped
	// OnCPU is its CPU time as --calls sampled it, and Polling the part spent polling CQs.
	OnCPU, Polling time.Duration
	// SRQPosts are the posts to all of its shared receive queues.
	SRQPosts Posts
	// Rank is the number that its launcher gave it, or nil.
	Rank *int64
	// Threads are those that were sampled.
	Threads []*Thread

	firstSeen int64
}

// Latency is the histogram of one stage on one driver, in nanoseconds.
type Latency struct {
	Stage, Driver string
	Histogram     *hdrhistogram.Histogram
	// Max is exact, where the histogram has two significant digits.
	Max int64
}

// QP is one life of a queue pair: until it is destroyed, or reset and used again.
type QP struct {
	event.QP
	DeviceName string
	Driver     *driver.Driver
	// Comm names the thread that uses it, or else its process.
	Comm string
	// Attr holds the last value of each attribute in Attr.Mask.
	Attr    event.QPAttr
	Limits  event.QPLimits
	DestGID string
	// Datagrams are the latest that it sent to each addressee.
	Datagrams []Datagram
	// Created is when it was first seen. Destroyed is 0 if it outlived the recording.
	Created, Destroyed int64
	// Marks are in time order. A long run is thinned by sequence number, so that both ends keep the same ones.
	Marks []Mark
	// Send and Recv are its CQs, or nil where they were not seen.
	Send, Recv *CQ
	// States are the changes of its state, the first few and the last.
	States []StateChange
	// Episodes and Refusals are its retries as a sender and as a receiver.
	Episodes []*Episode
	Refusals []*Refusal
	// Duplicates and Gaps are when it received a request twice, and out of sequence.
	Duplicates, Gaps []int64
	// Strays are when it resent or recovered with no episode under way, as it does if the episode's start was lost.
	Strays []int64
	// Resumed is when it first transmitted after each pause.
	Resumed []int64
	// SendPosts and RecvPosts keep the posts on either side of each pause.
	SendPosts, RecvPosts Posts
	// Messages are the SendPosts known to complete a receive at the other end.
	Messages Posts
	// Client is nil unless it belongs to the kernel.
	Client *Client
	// Failure is its first, or nil.
	Failure *Failure
	Sharing
	Work
	Readings
	reuse

	// ownCounters is when it had counters of its own.
	ownCounters Span
	markLevel   uint
}

// StateChange is a QP entering a state.
type StateChange struct {
	Time  int64
	State event.QPState
}

// Has reports whether the attribute with this mask bit is known.
func (q *QP) Has(attr int64) bool { return q.Attr.Mask&attr != 0 }

// AliveDuring reports whether the QP existed at any time in span.
func (q *QP) AliveDuring(span Span) bool {
	return (q.Existing != 0 || q.Created <= span.End) && (q.Destroyed == 0 || q.Destroyed >= span.Start)
}

// Retries reports whether the QP is of a kind that retries, and got far enough to.
func (q *QP) Retries() bool {
	return (q.Type == event.QPTypeRC || q.Type == event.QPTypeXRCSend) && (q.Existing != 0 || q.Has(event.AttrDestQPN))
}

// ACKTimeout is how long the QP waits for an acknowledgement on its device, or 0 for no limit or one that was not seen.
func (q *QP) ACKTimeout() time.Duration { return q.Driver.ACKTimeout(q.Attr.Timeout) }

// StateAt gives the QP's state at a time, if that is known.
func (q *QP) StateAt(time int64) (state event.QPState, known bool) {
	known = q.Existing == 0
	for _, change := range q.States {
		if change.Time <= time {
			state, known = change.State, true
		}
	}
	return state, known
}

// Polled reports whether no thread was seen to wait on a channel for the QP's completions.
func (q *QP) Polled() bool { return !q.Send.awaited() && !q.Recv.awaited() }

// CQ is one life of a completion queue.
type CQ struct {
	event.CQ
	// Created is when it was first seen.
	Created int64
	// QPs are those that complete into it.
	QPs     []*QP
	Entries History[Entries]
	lastQP  *QP

	channel        *channel
	stages         *stageSet
	lastCompletion int64
	// sendsRunning counts the latest completions, back to the last that may have been a receive.
	sendsRunning int64
	// resumed is the first completion after the latest pause, which is what ends a stall.
	resumed       Completion
	lastNotify    int64
	lastArm       int64
	solicitedOnly bool
	overran       bool
}

// ID is the recorder's number for the CQ.
func (c *CQ) ID() int64 { return c.CQ.CQ }

func (c *CQ) awaited() bool { return c != nil && c.channel != nil && c.channel.awaited }

// LastEvent is when the CQ last raised an event, or 0.
func (c *CQ) LastEvent() int64 { return c.lastNotify }

// Mark is an event.Mark with its time.
type Mark struct {
	Time    int64
	Stream  event.Stream
	Seq     int64
	Arrived bool
}
