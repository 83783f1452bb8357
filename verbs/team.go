//go:build linux && cgo

package verbs

// #include "team.h"
import "C"

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"
	"unsafe"

	hdrhistogram "github.com/HdrHistogram/hdrhistogram-go"
)

const (
	progressPeriod = 250 * time.Millisecond
	// stopGrace lets a cancelled leader finish a round that is in an RNR wait, and then its last.
	stopGrace = 2 * time.Second
)

// seat is the work of one thread.
type seat struct {
	conn *Conn
	role C.enum_rt_role
}

// team supervises the C threads of one run.
type team struct {
	Loop
	c       *C.struct_rt_team
	workers []C.struct_rt_worker
	// reason is why Go aborted the threads, if it did.
	reason error

	rounds     int64
	lastChange time.Time
}

func (l Loop) runTeam(ctx context.Context, conns []*Conn, seats []seat) (Timings, error) {
	t := &team{Loop: l, c: C.rt_team_create(l.plan(len(seats)), C.uint32_t(len(seats))), lastChange: time.Now()}
	if t.c == nil {
		return Timings{}, errors.New("out of memory for the threads' measurements: use fewer threads")
	}
	defer C.rt_team_destroy(t.c)
	t.workers = unsafe.Slice(t.c.workers, len(seats))
	for i, seat := range seats {
		t.workers[i].conn, t.workers[i].role = seat.conn.c, seat.role
	}

	var helpers sync.WaitGroup
	running, ended := context.WithCancel(context.Background())
	lost := make(chan error, len(conns))
	for _, conn := range conns {
		helpers.Go(func() { lost <- conn.awaitLoss(running) })
	}
	if l.Emit != nil {
		helpers.Go(func() { forwardStamps(running, t.workers, l.Emit) })
	}
	helpers.Go(func() {
		C.rt_team_start(t.c)
		C.rt_team_join(t.c)
		ended()
	})
	t.supervise(ctx, running, lost)
	helpers.Wait()
	return t.timings(), t.outcome(ctx)
}

func (l Loop) plan(threads int) C.struct_rt_plan {
	plan := C.struct_rt_plan{
		leads:      C.bool(l.Leads),
		rounds:     C.int64_t(l.Rounds),
		duration:   C.int64_t(l.Duration),
		stall:      C.int64_t(l.Stall),
		max_stalls: C.int64_t(l.MaxStalls),
	}
	if l.Stall <= 0 {
		plan.stall = math.MaxInt64
	}
	if l.Emit != nil {
		plan.ring_capacity = C.uint32_t(ringCapacity(threads))
	}
	for i := range min(len(l.Name), len(plan.name)-1) {
		plan.name[i] = C.char(l.Name[i])
	}
	for i, step := range l.Round {
		plan.steps[i] = C.uint8_t(step)
	}
	return plan
}

// awaitLoss says how the connection ended. A thread that waits for a message would never learn it.
func (c *Conn) awaitLoss(ctx context.Context) error {
	if err := c.Disconnected(ctx); err != nil {
		return err
	}
	return ErrDisconnected
}

func (t *team) supervise(ctx, running context.Context, lost <-chan error) {
	ticker := time.NewTicker(progressPeriod)
	defer ticker.Stop()
	cancelled := ctx.Done()
	var graceOver <-chan time.Time
	for running.Err() == nil {
		select {
		case <-running.Done():
		case err := <-lost:
			t.abort(err)
		case <-ticker.C:
			t.checkProgress()
		case <-cancelled:
			cancelled, graceOver = nil, time.After(stopGrace)
			C.rt_team_stop(t.c)
			if !t.Leads {
				t.abort(context.Cause(ctx))
			}
		case <-graceOver:
			t.abort(context.Cause(ctx))
		}
	}
}

func (t *team) checkProgress() {
	progress := C.rt_team_progress(t.c)
	if rounds := int64(progress.rounds); rounds != t.rounds {
		t.rounds, t.lastChange = rounds, time.Now()
	} else if time.Since(t.lastChange) > t.Timeout {
		t.abort(t.silenceError())
	}
	if t.Progress != nil {
		t.Progress(t.rounds, int64(progress.stalls))
	}
}

func (t *team) abort(reason error) {
	if t.reason == nil {
		t.reason = reason
	}
	C.rt_team_abort(t.c, C.struct_rt_failure{})
}

// outcome is nil if every thread finished, whatever became of the connections afterwards.
func (t *team) outcome(ctx context.Context) error {
	for i := range t.workers {
		switch {
		case bool(t.workers[i].finished):
		case t.c.failure.call != nil:
			return errorOf(t.c.failure)
		case t.Leads && ctx.Err() != nil:
			return nil
		default:
			return t.reason
		}
	}
	return nil
}

func (t *team) timings() Timings {
	histogram := hdrhistogram.New(1, int64(C.rt_bucket_floor(C.RT_BUCKETS)), 3)
	timings := Timings{Interrupted: t.Leads && bool(t.c.stopping)}
	var began, ended int64 = math.MaxInt64, 0
	for i := range t.workers {
		worker := &t.workers[i]
		timings.Interrupted = timings.Interrupted || worker.conn.farewell == C.RT_INTERRUPTED
		if worker.rounds == 0 {
			continue
		}
		timings.Rounds += int64(worker.rounds)
		timings.Stalls += int64(worker.stalls)
		timings.Max = max(timings.Max, time.Duration(worker.longest))
		began, ended = min(began, int64(worker.began)), max(ended, int64(worker.ended))
		for bucket, count := range unsafe.Slice(worker.buckets, C.RT_BUCKETS) {
			if count > 0 {
				// The histogram was made to hold every bucket.
				_ = histogram.RecordValues(int64(C.rt_bucket_floor(C.uint32_t(bucket))), int64(count))
			}
		}
	}
	percentile := func(p float64) time.Duration { return min(time.Duration(histogram.ValueAtPercentile(p)), timings.Max) }
	timings.Elapsed = time.Duration(max(ended-began, 0))
	timings.P50, timings.P99, timings.P999 = percentile(50), percentile(99), percentile(99.9)
	return timings
}
