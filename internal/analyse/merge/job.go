// Package merge makes one job of many traces: it pairs their QPs and aligns their clocks.
package merge

import (
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/input"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
)

// Job is a set of traces on one clock. That clock is the first host's CLOCK_MONOTONIC.
type Job struct {
	Hosts []*Host
	// Warnings are sentences about the set: a trace given twice, traces that share no traffic.
	Warnings []string
	// Unread are those of the warnings that tell of traces which could not be read.
	Unread []string
	// AskedThreshold is the shortest stall that the user asked for, or 0. Some hosts may have a longer one.
	AskedThreshold time.Duration
	// Window is the time that the user asked about, and Gaps are what watches lack of it.
	Window model.Window
	Gaps   []Gap
	// InMemory is true of a job that cannot be read again.
	InMemory bool

	peers     map[*model.QP]End
	vacancies map[*model.QP]*Host
}

// Host is one trace of a job, or one unbroken stretch of a watch's segments.
type Host struct {
	*model.Summary
	// Name is unique to a machine: traces from one boot share it, and namesakes get a suffix.
	Name  string
	Clock Clock
	// Source is where the trace can be read again.
	Source input.Trace
	// Previous is the stretch of the same watch that came before a gap, or nil.
	Previous *Host

	machine *machine
	// recorded is on the job's clock, and is set for a review.
	recorded model.Span
}

func (h *Host) onJobClock(span model.Span) model.Span {
	return model.Span{Start: h.Clock.ToJob(span.Start), End: h.Clock.ToJob(span.End)}
}

// End is one end of a connection.
type End struct {
	Host *Host
	QP   *model.QP
}

// Peer finds the QP that qp points at, if that was traced and points back.
func (j *Job) Peer(qp *model.QP) (End, bool) {
	end, ok := j.peers[qp]
	return end, ok
}

// SeveralMachines reports whether the traces come from more than one machine.
func (j *Job) SeveralMachines() bool {
	return slices.ContainsFunc(j.Hosts, func(host *Host) bool { return host.Name != j.Hosts[0].Name })
}

// Span covers what every recording has of the window, on the job's clock.
func (j *Job) Span() model.Span {
	span := j.Hosts[0].Shown()
	for _, host := range j.Hosts {
		shown := host.onJobClock(host.Shown())
		span.Start, span.End = min(span.Start, shown.Start), max(span.End, shown.End)
	}
	return span
}

// WallTime is what the first host's wall clock read at a time on the job's clock.
func (j *Job) WallTime(at int64) time.Time { return j.Hosts[0].WallTime(at) }

// Dated reports whether its reader will think in times of day, as of a watch or a window.
func (j *Job) Dated() bool {
	return !j.Window.Open() || slices.ContainsFunc(j.Hosts, func(host *Host) bool { return host.Watched() })
}

// ErrorBetween bounds the error in the time between an event of a and an event of b. It is 0 on one
// machine, and small between hosts that shared traffic even if both are far from the job's clock.
func ErrorBetween(a, b *Host) time.Duration {
	sum := a.Clock.Error + b.Clock.Error
	for x, y := a.machine, b.machine; x != nil && y != nil; {
		switch {
		case x == y:
			return sum - 2*x.clock.Error
		case x.depth > y.depth:
			x = x.parent
		default:
			y = y.parent
		}
	}
	return sum
}

// Clock converts a host's times to the job's.
type Clock struct {
	// Offset holds at the host's time Anchor, and changes by Drift for each nanosecond from there.
	Offset, Anchor int64
	Drift          float64
	// Error bounds the conversion anywhere in the recording. It is 0 on the job's own clock.
	Error time.Duration
	// WallClock is true where no traffic was shared, and so Error is only an assumption.
	WallClock bool
}

// ToJob converts one of the host's times.
func (c Clock) ToJob(time int64) int64 {
	return time + c.Offset + int64(c.Drift*float64(time-c.Anchor))
}

// FromJob is the inverse of ToJob.
func (c Clock) FromJob(time int64) int64 {
	time -= c.Offset
	return time - int64(c.Drift/(1+c.Drift)*float64(time-c.Anchor))
}

// Before gives the job's time of what happened age, on the host's clock, before a time of the job's.
func (c Clock) Before(time, age int64) int64 { return time - age - int64(c.Drift*float64(age)) }
