package queues

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

func TestKeepAlivesDoNotEndAQuiet(t *testing.T) {
	r := newRig(t)
	connected, datagrams := r.newCQ(16).newQP(), r.newCQ(16).unknownQP(64)
	datagrams.Type = event.QPTypeUD
	r.AddQP(datagrams.QP)
	r.run(3, connected.busy, datagrams.busy)
	want(t, len(r.quiet), 0)

	stopped := r.Now()
	r.run(10, datagrams.busy)
	for _, since := range r.quiet {
		want(t, since, r.quiet[0])
	}
	want(t, r.quiet[0] > stopped-period && r.quiet[0] < stopped+period+int64(soon), true)
	want(t, len(r.polled), 2)

	r.run(2, connected.busy)
	want(t, last(r.quiet), 0)
}

func TestADatagramsKeyIsToldWhenItChanges(t *testing.T) {
	r := newRig(t)
	datagrams := r.newCQ(16).unknownQP(64)
	datagrams.Type = event.QPTypeUD
	r.AddQP(datagrams.QP)
	// The last asks for the QP's own key, and so says nothing.
	for _, datagrams.qkey = range []uint32{7, 8, 1 << 31} {
		r.run(3, datagrams.busy)
	}
	var keys []int64
	for _, e := range r.events {
		if e.Kind == event.KindDatagram {
			want(t, event.As[event.Datagram](&e).DestQPN, fakeAddressee)
			keys = append(keys, event.As[event.Datagram](&e).QKey)
		}
	}
	want(t, slices.Equal(keys, []int64{7, 8}), true)
}

func TestANeglectedCQMakesABusyProcessQuiet(t *testing.T) {
	r := newRig(t)
	neglected, busy := r.newCQ(16).newQP(), r.newCQ(16).newQP()
	neglected.offer()
	r.run(2, busy.busy)
	neglected.receive()
	r.run(4, busy.busy)
	want(t, last(r.quiet) != 0, true)
	neglected.cq.drain()
	r.run(2, busy.busy)
	want(t, last(r.quiet), 0)
}

func TestASleepersShortStallGetsAState(t *testing.T) {
	r := newRig(t)
	qp := r.newCQ(16).newQP()
	r.run(3, qp.busy)
	r.nextRound()
	qp.post(true, 8)
	r.Stalled(testPID)
	r.runFor(10 * time.Millisecond)
	want(t, last(r.sends(qp.QPN)).is.Work, event.WorkPending)
	qp.complete()
	r.Relieved()
	r.Poll()
	want(t, last(r.sends(qp.QPN)).is.Motion, event.Moving)
	want(t, r.now < r.due, true)
}

func TestStallsCannotBuyEndlessReadings(t *testing.T) {
	r := newRig(t)
	r.newCQ(16).newQP()
	r.run(1)
	r.reads = 0
	r.run(100, func() { r.Stalled(testPID) })
	want(t, r.reads < 100+11*40+10, true)
}

func manyIdleQPs(t *testing.T) (r *rig, qps []*fakeQP) {
	r = newRig(t)
	for range 3000 {
		qp := r.newCQ(2).unknownQP(1)
		qp.offer()
		r.AddQP(qp.QP)
		qps = append(qps, qp)
	}
	r.run(30)
	want(t, len(r.events), 3*len(qps))
	return r, qps
}

func TestIdleQueuesTakeTurns(t *testing.T) {
	r, qps := manyIdleQPs(t)
	r.reads = 0
	r.run(10)
	want(t, r.reads <= 2*11, true)

	written, qp := r.Now(), last(qps)
	qp.receive()
	r.run(len(qps)/coldQueues + 3)
	found := last(r.entries(qp.cq.number()))
	want(t, found.is.Unpolled, 1)
	want(t, found.before < written && written < found.since, true)
}

func TestTurnsAreOwnedUpTo(t *testing.T) {
	few := newRig(t)
	for range coldQueues / dormantWeight {
		few.newCQ(2).newQP()
	}
	few.run(int(2 * dormantTime / period))
	want(t, len(few.notes), 0)

	many, _ := manyIdleQPs(t)
	many.run(int(warmTime / period))
	want(t, strings.HasSuffix(last(many.notes), "about 2.4s apart"), true)
	many.run(int(2 * dormantTime / period))
	want(t, many.notedTurn > 7500*time.Millisecond && len(many.notes) < 10, true)
}

func TestDormantQueuesWaitLongerForTheirTurn(t *testing.T) {
	r, qps := manyIdleQPs(t)
	r.run(int(dormantTime / period))
	want(t, len(r.others.take(coldQueues, r.Now(), nil)), coldQueues/dormantWeight)

	qp := last(qps)
	qp.receive()
	r.run(dormantWeight*len(qps)/coldQueues + 3)
	want(t, last(r.entries(qp.cq.number())).is.Unpolled, 1)
}

func TestAnIdleRoundMakesNoGarbage(t *testing.T) {
	r, _ := manyIdleQPs(t)
	r.run(30)
	want(t, testing.AllocsPerRun(50, r.nextRound), 0)
}

func TestAnAbsenceShorterThanTheirTurnLeavesIdleQueuesAlone(t *testing.T) {
	r, qps := manyIdleQPs(t)
	busy := r.newCQ(16).newQP()
	r.run(3, busy.busy)
	r.run(3)
	told, sends := len(r.events), len(r.sends(busy.QPN))
	r.now += 2 * longestGap
	r.run(30)
	want(t, len(r.sends(busy.QPN)), sends+1)
	// Those that share its page of records begin anew with it.
	want(t, len(r.events)-told < 2*pageSize/cacheLine, true)

	told = len(r.events)
	r.now += 3 * longestGap
	r.run(30)
	want(t, len(r.events)-told, 3*len(qps)+3)
}

func TestARecordThatReturnsToAnEarlierValueIsNoticed(t *testing.T) {
	r := newRig(t)
	qp := r.newCQ(16).newQP()
	r.newCQ(16).newQP()
	r.run(5)
	empty := slices.Clone(r.at(qp.Record)[:wordSize])
	qp.offer()
	r.run(3)
	want(t, last(r.receives(qp.QPN)).is.Posted, 1)
	r.write(qp.Record, empty)
	r.run(3)
	want(t, last(r.receives(qp.QPN)).is.Posted, 0)
}

func TestTheLastReadingMissesNoError(t *testing.T) {
	r := newRig(t)
	qp := r.newCQ(16).newQP()
	qp.offer()
	r.run(2)
	qp.flushReceive()
	r.ReadAll()
	r.Release()
	want(t, r.errors()[0].is.Status, event.StatusFlushed)
	want(t, r.errors()[0].is.Request, event.RequestReceive)
}

func TestDataBesideARecordIsNotRead(t *testing.T) {
	r := newRig(t)
	cq, page := r.newCQ(16), r.allocate(pageSize)
	r.plant(page, pageSize)
	for _, offset := range []uint64{0, 24, 1024} {
		qp := cq.unknownQP(64)
		qp.Record = page + offset
		qp.clear()
		r.AddQP(qp.QP)
	}
	r.run(5)
	want(t, len(r.events), 7)
}

func TestNothingIsKeptOfQueuesThatHaveEnded(t *testing.T) {
	r := newRig(t)
	cq := r.newCQ(16)
	for range 2000 {
		qp := cq.unknownQP(1)
		r.AddQP(qp.QP)
		qp.exchange(1)
		r.runFor(time.Millisecond)
		qp.remove()
	}
	r.run(2)
	want(t, r.cqs[cq.number()].mlx5.trails.len() < 300, true)
	r.Remove(Gone{Time: r.Now(), CQ: cq.number()})
	r.runFor(2 * time.Duration(warmTime))
	want(t, len(r.processes)+len(r.qps)+len(r.warm)+len(r.pages.watches)+len(r.others.watches), 0)
}

func TestAQueuesLastReadingDoesNotStandAfterItsEnd(t *testing.T) {
	for ended, standing := range map[bool]int{false: 1, true: 0} {
		r := newRig(t)
		cq := r.newCQ(16)
		r.nextRound()
		if ended {
			r.Remove(Gone{Time: r.Now(), CQ: cq.number()})
		}
		want(t, len(r.entries(cq.number())), 1)
		want(t, r.standing, standing)
	}
}

func TestAnExitIsNoObstacle(t *testing.T) {
	r := newRig(t)
	r.newCQ(16).newQP().post(true, 8)
	r.run(3)
	r.events, r.failure = nil, syscall.ESRCH
	r.run(1)
	r.reads, r.failure = 0, nil
	r.run(10)
	want(t, len(r.events)+r.reads, 0)
}
