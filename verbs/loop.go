//go:build linux && cgo

package verbs

// #include "team.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// probePeriod is how often a follower with nothing to do checks that its leader is alive.
const probePeriod = time.Second

// Run runs the loop once on established connections, after one round that is not timed.
//
// Cancelling ctx makes a leader end the run in good order, and is an error for a follower.
// With an error, the Timings hold the rounds up to then.
func (l Loop) Run(ctx context.Context, conns []*Conn) (Timings, error) {
	if err := l.check(conns); err != nil {
		return Timings{}, err
	}
	if len(l.Round) == 0 {
		return l.idle(ctx, conns)
	}
	seats := make([]seat, len(conns))
	for i, conn := range conns {
		seats[i] = seat{conn, C.RT_ROUNDS}
	}
	return l.runTeam(ctx, conns, seats)
}

// Flood leads a run in which threads post without waiting for replies, and times each post call.
// The round is one PostSend or PostWrite, and the threads are dealt out over the connections.
// With funnel, they hand their requests to one more thread, which posts them all on conns[0].
func (l Loop) Flood(ctx context.Context, conns []*Conn, threads int, funnel bool) (Timings, error) {
	l.Leads = true
	if err := l.check(conns); err != nil {
		return Timings{}, err
	}
	if threads < len(conns) || !slices.Equal(l.Round, []Step{PostSend}) && !slices.Equal(l.Round, []Step{PostWrite}) {
		return Timings{}, errors.New("a flood needs a thread for each connection, and a round of one send or write")
	}
	var seats []seat
	if funnel {
		seats = slices.Repeat([]seat{{conns[0], C.RT_FUNNEL_FEED}}, threads)
		seats = append(seats, seat{conns[0], C.RT_FUNNEL_POST})
		conns[0].c.posters = 1
		return l.runTeam(ctx, conns, seats)
	}
	for i := range threads {
		conn := conns[i%len(conns)]
		conn.c.posters++
		seats = append(seats, seat{conn, C.RT_FLOOD})
	}
	return l.runTeam(ctx, conns, seats)
}

// check keeps from C what C would crash on.
func (l Loop) check(conns []*Conn) error {
	unknown := func(step Step) bool { return step < PostSend || step > AwaitBoth }
	unprepared := func(conn *Conn) bool { return conn.c == nil || conn.c.mr == nil || conn.c.id.qp == nil }
	switch {
	case len(l.Round) >= C.RT_MAX_STEPS || slices.ContainsFunc(l.Round, unknown) || l.Leads && len(l.Round) == 0:
		return fmt.Errorf("cannot run the round %v", l.Round)
	case len(conns) == 0 || slices.ContainsFunc(conns, unprepared):
		return errors.New("a loop needs open connections that have memory")
	case l.Timeout <= 0:
		return errors.New("a loop needs a timeout")
	}
	return nil
}

func (l Loop) silenceError() error {
	return fmt.Errorf("the peer stopped answering: nothing came for %v", l.Timeout)
}

// idle is the target of one-sided operations. It sleeps on no completion channel, where the whole
// run would look like one stall.
func (l Loop) idle(ctx context.Context, conns []*Conn) (Timings, error) {
	for _, conn := range conns {
		if err := l.awaitLeaving(ctx, conn); err != nil {
			return Timings{}, err
		}
	}
	return Timings{Interrupted: conns[0].c.farewell == C.RT_INTERRUPTED}, nil
}

func (l Loop) awaitLeaving(ctx context.Context, conn *Conn) error {
	lastHeard := time.Now()
	for {
		period, cancel := context.WithTimeout(ctx, probePeriod)
		err := conn.Disconnected(period)
		cancel()
		if err != nil && (ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded)) {
			return err
		}
		var completions C.uint32_t
		failure := errorOf(C.rt_reap(conn.c, &completions))
		switch left := err == nil; {
		case conn.c.farewell != C.RT_NOT_LAST:
			return nil
		case left:
			return ErrDisconnected
		case failure != nil:
			return failure
		case conn.c.in_flight == 0:
			lastHeard = time.Now()
			if err := errorOf(C.rt_probe(conn.c)); err != nil {
				return err
			}
		case time.Since(lastHeard) > l.Timeout:
			return l.silenceError()
		}
	}
}
