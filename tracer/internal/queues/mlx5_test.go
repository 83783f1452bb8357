package queues

import (
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

func TestABusyQueueCostsNoEvents(t *testing.T) {
	r := newRig(t)
	qp := r.newCQ(16).newQP()
	r.run(3, qp.busy)
	told := len(r.events)
	r.run(50, qp.busy)
	want(t, len(r.events), told)
	want(t, last(r.sends(qp.QPN)).is.Motion, event.Moving)
	want(t, last(r.receives(qp.QPN)).is.Motion, event.Moving)
	want(t, last(r.entries(qp.cq.number())).is.Motion, event.Moving)
	want(t, len(r.quiet)+r.edges+len(r.questions), 0)
}

func TestAStuckSendIsDatedAtBothEnds(t *testing.T) {
	for _, stride := range []uint32{entrySize, 2 * entrySize} {
		r := newRig(t)
		cq := r.unknownCQ(16, stride)
		r.AddCQ(cq.CQ)
		qp := cq.newQP()
		r.run(3, qp.busy)
		began := r.Now()
		qp.post(false, 200)
		qp.post(true, 100)
		qp.post(true, 8)
		r.runFor(2*Period + time.Millisecond)

		stuck, wanted := last(r.sends(qp.QPN)), qp.still(event.WorkPending)
		wanted.Outstanding, wanted.Signalled, wanted.Oldest, wanted.Messages, wanted.Bytes = 3, 2, event.RequestSend, 2, 300
		want(t, stuck.is, wanted)
		want(t, stuck.before < began && began < stuck.since && stuck.since-stuck.before <= period+int64(soon), true)
		want(t, r.edges, 1)

		r.run(5)
		ended := r.Now()
		qp.complete()
		qp.complete()
		r.run(3)
		all := r.sends(qp.QPN)
		moved := all[len(all)-2]
		want(t, moved.is.Motion, event.Moving)
		want(t, moved.before < ended && ended < moved.since && moved.since < last(all).since, true)
		want(t, last(all).is, qp.still(event.WorkDone))
		want(t, r.edges, 2)
	}
}

func TestPostsBehindAStuckSendKeepItsDates(t *testing.T) {
	r := newRig(t)
	qp := r.newCQ(16).newQP()
	qp.exchange(3)
	r.run(2)
	r.events = nil
	r.run(10, func() { qp.post(true, 8) })
	r.run(1)
	stills := r.sends(qp.QPN)[1:]
	for _, state := range stills {
		want(t, state.is.Work, event.WorkPending)
		want(t, state.since, stills[0].since)
	}
	want(t, last(stills).is.Outstanding, int64(len(qp.unfinished)))
}

func TestUnsignalledSendsProveNothing(t *testing.T) {
	r := newRig(t)
	qp := r.newCQ(16).newQP()
	r.run(2)
	r.run(8, func() { qp.post(false, 8) })
	want(t, last(r.sends(qp.QPN)).is.Motion, event.Moving)
	r.run(5)
	want(t, last(r.sends(qp.QPN)).is.Motion, event.Still)
	want(t, last(r.sends(qp.QPN)).is.Work, event.WorkUnknown)
	qp.wantNeverPending()
}

func TestFirmwareSettlesWhatMemoryCannot(t *testing.T) {
	r := newRig(t)
	qp := r.newCQ(16).newQP()
	var acknowledged uint32
	finished := false
	r.firmware = func(int64) Context {
		return Context{NextPSN: acknowledged + 1, AcknowledgedPSN: acknowledged, Posted: qp.posted, Reached: qp.posted * uint16(flag(finished))}
	}
	r.run(2)
	qp.post(false, 8)
	r.run(5, func() { acknowledged++ })
	want(t, last(r.sends(qp.QPN)).is.Motion, event.Transferring)
	want(t, last(r.quiet), 0)

	stopped := r.Now()
	r.run(5, func() { qp.post(false, 8) })
	stuck := last(r.sends(qp.QPN))
	want(t, stuck.is.Motion, event.Still)
	want(t, stuck.is.Work, event.WorkStuckByFirmware)
	want(t, stuck.since > stopped-period && stuck.since < stopped+2*period, true)

	finished = true
	r.run(4)
	done := last(r.sends(qp.QPN))
	want(t, done.is.Work, event.WorkDone)
	want(t, done.is.ByFirmware, 1)
	r.firmware = func(int64) Context { t.Error("a settled queue was asked about"); return Context{} }
	r.run(30)
}

func TestABusyNeighbourLeavesAStillQueueUnknown(t *testing.T) {
	r := newRig(t)
	cq := r.newCQ(16)
	quiet, finished, busy := cq.newQP(), cq.newQP(), cq.newQP()
	finished.exchange(1)
	r.run(3)
	quiet.offer()
	quiet.post(true, 8)
	r.run(3)
	want(t, last(r.sends(quiet.QPN)).is.Work, event.WorkPending)
	want(t, last(r.receives(quiet.QPN)).is.Posted, 1)

	quiet.complete()
	r.run(5, busy.busy)
	want(t, last(r.sends(quiet.QPN)).is.Motion, event.Still)
	want(t, last(r.sends(quiet.QPN)).is.Work, event.WorkUnknown)
	want(t, last(r.receives(quiet.QPN)).is.Posted, event.Unknown)
	want(t, last(r.sends(finished.QPN)).is.Work, event.WorkDone)

	// What is posted once the neighbour has slowed down can be followed again.
	r.run(2)
	quiet.post(true, 8)
	r.run(4, func() { busy.exchange(1) })
	want(t, last(r.sends(quiet.QPN)).is.Work, event.WorkPending)
}

func TestAStuckSendIsFoundBehindASlowNeighbour(t *testing.T) {
	r := newRig(t)
	cq := r.newCQ(1024)
	stuck, busy := cq.newQP(), cq.newQP()
	stuck.exchange(2)
	stuck.post(true, 8)
	r.run(30, busy.busy)
	all := r.sends(stuck.QPN)
	want(t, len(all), 1)
	want(t, all[0].is.Work, event.WorkPending)
}

func TestCountersThatComeRoundAreNoStall(t *testing.T) {
	for _, ignoresOverruns := range []bool{false, true} {
		r := newRig(t)
		cq := r.unknownCQ(16, entrySize)
		cq.IgnoresOverruns = ignoresOverruns
		r.AddCQ(cq.CQ)
		qp := cq.newQP()
		qp.post(true, 8)
		r.run(1)
		qp.exchange(1)
		r.nextRound()
		r.release(false)
		r.events = nil
		for range 3 {
			qp.exchange(1 << 16)
			r.nextRound()
		}
		for _, state := range r.sends(qp.QPN) {
			want(t, state.is.Motion, event.Moving)
		}
		for _, state := range r.entries(cq.number()) {
			want(t, state.is.Motion, event.Moving)
		}
	}
}

func TestAnAbsenceBreaksEveryState(t *testing.T) {
	r := newRig(t)
	qp := r.newCQ(16).newQP()
	qp.post(true, 8)
	r.run(3)
	left := r.now
	r.now += 5 * int64(time.Second)
	r.run(1)
	after := last(r.sends(qp.QPN))
	want(t, after.is.Work, event.WorkPending)
	want(t, after.before < left && after.since > left+5*int64(time.Second), true)
}

// The program runs between any two spans that the sampler reads. Each send finishes before the next period.
func TestTornReadingsClaimNothingFalse(t *testing.T) {
	for seed := range uint64(450) {
		random := rand.New(rand.NewPCG(seed, 0))
		r := newRig(t)
		r.strict = false
		cq := r.unknownCQ(4<<random.IntN(5), entrySize)
		cq.IgnoresOverruns, cq.Presumed = seed%3 != 2, seed%3 == 1
		r.AddCQ(cq.CQ)
		qps := []*fakeQP{cq.newQP(), cq.newQP()}
		step := func() {
			qp := qps[random.IntN(2)]
			for range random.IntN(1 << random.IntN(7)) {
				if len(qp.unfinished) > 0 {
					qp.complete()
					cq.drain()
				}
				qp.post(false, random.IntN(200))
				qp.post(true, random.IntN(200))
			}
		}
		finishAll := func() {
			for _, qp := range qps {
				for len(qp.unfinished) > 0 {
					qp.complete()
					cq.drain()
				}
			}
		}
		r.onRead = func() {
			if random.IntN(1+int(seed%10)) == 0 {
				step()
			}
		}
		r.run(10, finishAll)
		r.onRead = nil
		r.run(4, finishAll)
		for _, qp := range qps {
			all := r.sends(qp.QPN)
			for i, state := range all {
				lasted := i+1 == len(all) || all[i+1].before-state.since > period/2 && all[i+1].since != state.since
				if state.is.Motion == event.Unreadable || state.is.Work >= event.WorkPending && (lasted || state.at-state.since > period/2) {
					t.Fatalf("seed %d: false state %+v", seed, all[i:min(i+2, len(all))])
				}
			}
		}
		want(t, len(r.errors()), 0)
	}
}

func TestAHalfWrittenEntryIsNoError(t *testing.T) {
	r := newRig(t)
	cq := r.newCQ(4)
	failed, healthy := cq.newQP(), cq.newQP()
	failed.post(true, 8)
	failed.finish(kindSendError, 0x15)
	for range 3 {
		healthy.post(true, 8)
		healthy.complete()
	}
	// The oldest entry is overwritten while it is read: its body is new when its last byte is still old.
	body, reads := control(kindSend, 0, healthy.QPN, 3), 0
	copy(r.at(cq.slot(0)+44), body[:19])
	r.onRead = func() {
		if reads++; reads == 12 {
			cq.drain()
			cq.add(body)
		}
	}
	r.run(3)
	for _, e := range r.errors() {
		t.Errorf("false error %+v", e)
	}
}

func TestUnpolledEntriesAndArming(t *testing.T) {
	r := newRig(t)
	cq := r.newCQ(16)
	sender, receiver := cq.newQP(), cq.newQP()
	r.run(2)
	want(t, last(r.entries(cq.number())).is.Armed, event.ArmedUnknown)

	sender.exchange(1)
	sender.post(true, 8)
	sender.complete()
	receiver.offer()
	receiver.offer()
	receiver.receive()
	for _, c := range []struct {
		word, events uint32
		armed        event.Arming
	}{{2, 0, event.ArmedNext}, {2, 1, event.NotArmed}, {1<<28 | 1<<24 | 2, 5, event.ArmedSolicited}} {
		be.PutUint32(r.at(cq.Record+wordSize), c.word)
		r.at(cq.Arming)[0] = byte(c.events)
		r.run(3)
		want(t, last(r.entries(cq.number())).is,
			event.CompletionQueue{CQ: cq.number(), Motion: event.Still, Unpolled: 2, Receives: 1, QPN: receiver.QPN, Armed: c.armed})
	}
	want(t, last(r.receives(receiver.QPN)).is, event.ReceiveQueue{
		Device: testDevice, QPN: receiver.QPN, Motion: event.Still, Posted: 1, Capacity: 16, Taken: 1, Wrap: 1 << 16,
	})
	want(t, r.polled[cq.number()], cq.slot(2)+60)
}

func TestACQThatIgnoresOverrunsHasNoDepth(t *testing.T) {
	for _, presumed := range []bool{false, true} {
		r := newRig(t)
		cq := r.unknownCQ(64, entrySize)
		cq.IgnoresOverruns, cq.Presumed, cq.hidesIndex = true, presumed, true
		r.AddCQ(cq.CQ)
		qp := cq.newQP()
		r.run(4, qp.busy)
		qp.post(true, 8)
		r.run(3)
		want(t, last(r.entries(cq.number())).is.Unpolled, event.Unknown)
		want(t, last(r.sends(qp.QPN)).is.Outstanding, 1)
		want(t, r.polled[cq.number()], cq.slot(cq.produced)+60)
	}
}

// The first collection may come before the first reading or after it, and any number of laps may follow it unseen.
func TestACQWithoutFlagsHasADepthFromItsFirstCollection(t *testing.T) {
	for _, readFirst := range []bool{false, true} {
		for collected := 1; collected < 70; collected++ {
			r := newRig(t)
			cq := r.unknownCQ(16, entrySize)
			cq.IgnoresOverruns, cq.Presumed = true, true
			r.AddCQ(cq.CQ)
			qp := cq.newQP()
			if readFirst {
				qp.post(true, 8)
				qp.complete()
				r.run(3)
				want(t, last(r.entries(cq.number())).is.Unpolled, event.Unknown)
			}
			for range 2 {
				qp.exchange(collected)
				for range 2 {
					qp.post(true, 8)
					qp.complete()
				}
				r.run(3)
				want(t, last(r.entries(cq.number())).is.Unpolled, 2)
				want(t, r.polled[cq.number()], cq.slot(cq.consumed)+60)
			}
			cq.drain()
			r.run(3)
			want(t, last(r.entries(cq.number())).is.Unpolled, 0)
		}
	}
}

func TestAnErrorIsFoundThoughItWasPolledAndItsCQMoves(t *testing.T) {
	r := newRig(t)
	cq := r.newCQ(1024)
	failed, busy := cq.newQP(), cq.newQP()
	failed.exchange(1)
	r.run(3, busy.busy)
	failed.offer()
	failed.post(true, 8)
	failed.post(true, 8)
	written := r.Now()
	failed.flushReceive()
	failed.finish(kindSendError, 0x15)
	failed.finish(kindSendError, 0x05)
	r.run(10, busy.busy)
	found := r.errors()
	want(t, len(found), 1)
	want(t, found[0].is, event.ErrorEntry{
		CQ: cq.number(), QPN: failed.QPN, Request: event.RequestSend, Status: event.StatusRetryExceeded, Vendor: 0x81, Earlier: 1, Flushed: 2,
	})
	want(t, found[0].since < written && written < found[0].at, true)
}

func TestRemainsGiveTheErrorOfAProgramThatExitsAtOnce(t *testing.T) {
	for _, obstacle := range []event.Obstacle{event.NoObstacle, event.Unlocated} {
		r := newRig(t)
		cq := r.unknownCQ(16, entrySize)
		qp := cq.unknownQP(64)
		cq.Obstacle, qp.Obstacle = obstacle, obstacle
		r.AddCQ(cq.CQ)
		r.AddQP(qp.QP)
		remains := Remains{Time: r.Now(), CQ: cq.number(), Entries: []Control{
			control(kindSendError, 0x16, qp.QPN, 0), control(kindReceiveError, 0x05, qp.QPN, 0), control(kindSendError, 0x13, 999, 0),
		}}
		r.AddRemains(remains)
		r.AddRemains(remains)
		r.Remove(Gone{Time: remains.Time, Device: testDevice, QPN: qp.QPN})
		r.Remove(Gone{Time: r.Now(), CQ: cq.number()})
		r.run(2)
		want(t, len(r.events), 1)
		want(t, r.errors()[0].is, event.ErrorEntry{
			CQ: cq.number(), QPN: qp.QPN, Request: event.RequestSend, Status: event.StatusRNRExceeded, Vendor: 0x81, Flushed: 1,
		})
		want(t, r.errors()[0].at < remains.Time, true)
	}
}

func TestRemainsEndAStall(t *testing.T) {
	r := newRig(t)
	qp := r.newCQ(16).newQP()
	qp.post(true, 8)
	r.run(3)
	r.AddRemains(Remains{Time: r.Now(), CQ: qp.cq.number(), Entries: []Control{control(kindSend, 0, qp.QPN, 0)}})
	qp.remove()
	want(t, last(r.sends(qp.QPN)).is.Motion, event.Moving)
}

func TestMemoryThatIsReadAfterItsQueueEndedSaysNothing(t *testing.T) {
	r := newRig(t)
	qp := r.newCQ(16).newQP()
	r.run(3)
	r.now, r.events = r.due, nil
	ended := r.Now()
	// Another owner's use of the memory looks like a failure.
	qp.post(true, 8)
	qp.finish(kindSendError, 0x15)
	r.Poll()
	r.Remove(Gone{Time: ended, Device: testDevice, QPN: qp.QPN})
	r.Remove(Gone{Time: ended, CQ: qp.cq.number()})
	r.run(3)
	want(t, len(r.events), 0)
}

func TestAResetQPLeavesItsPastBehind(t *testing.T) {
	r := newRig(t)
	qp := r.newCQ(64).newQP()
	qp.exchange(5)
	r.run(2)
	qp.post(true, 8)
	qp.finish(kindSendError, 0x15)
	qp.cq.drain()
	r.run(2)
	want(t, len(r.errors()), 1)

	for range 2 {
		qp.Time = r.Now()
		r.AddQP(qp.QP)
		r.run(1)
		qp.clear()
	}
	qp.exchange(2)
	r.run(3)
	r.AddRemains(Remains{Time: r.Now(), CQ: qp.cq.number(), Entries: []Control{control(kindSendError, 0x15, qp.QPN, 5)}})
	qp.wantNeverPending()
	want(t, last(r.sends(qp.QPN)).is, qp.still(event.WorkDone))
	want(t, len(r.errors()), 1)

	qp.post(true, 8)
	r.run(3)
	want(t, last(r.sends(qp.QPN)).is.Work, event.WorkPending)
	qp.finish(kindSendError, 0x16)
	r.run(2)
	want(t, last(r.errors()).is.Status, event.StatusRNRExceeded)
}

func TestANumberThatIsUsedAgainAtOnceInheritsNothing(t *testing.T) {
	r := newRig(t)
	qp := r.newCQ(64).newQP()
	r.run(2)
	qp.post(true, 8)
	qp.finish(kindSendError, 0x15)
	qp.remove()
	qp.clear()
	qp.Time = r.Now()
	r.AddQP(qp.QP)
	qp.exchange(3)
	r.run(4)
	qp.wantNeverPending()
	for _, e := range r.errors() {
		want(t, e.at < qp.Time, true)
	}
}

func TestAResizedCQIsFollowed(t *testing.T) {
	r := newRig(t)
	cq := r.newCQ(16)
	qp := cq.newQP()
	qp.exchange(21)
	r.run(3)
	qp.post(true, 8)
	qp.complete()
	cq.drain()

	// The old ring is freed, and read once more before the news arrives.
	old, resized := cq.Ring, r.Now()
	cq.newRing(64, entrySize)
	cq.produced++
	cq.drain()
	r.write(old.Address, slices.Repeat([]byte{0x80}, 16*entrySize))
	r.nextRound()
	cq.Time, cq.Existing = resized, true
	r.AddCQ(cq.CQ)
	r.run(4)
	qp.wantNeverPending()
	want(t, last(r.entries(cq.number())).is.Motion, event.Still)

	qp.exchange(1)
	qp.post(true, 8)
	r.run(3)
	want(t, last(r.sends(qp.QPN)).is.Outstanding, 1)
	want(t, len(r.errors()), 0)
}

func TestAttachingLate(t *testing.T) {
	r := newRig(t)
	cq := r.unknownCQ(64, entrySize)
	forgotten, stuck, failed, revived, unused := cq.unknownQP(64), cq.unknownQP(64), cq.unknownQP(64), cq.unknownQP(64), cq.unknownQP(64)
	forgotten.exchange(1)
	stuck.exchange(100)
	stuck.post(true, 8)
	for _, qp := range []*fakeQP{failed, revived} {
		qp.post(true, 8)
		qp.finish(kindSendError, 0x15)
	}
	revived.clear()
	cq.Existing = true
	r.AddCQ(cq.CQ)
	for _, qp := range []*fakeQP{forgotten, stuck, failed, revived, unused} {
		qp.Existing = true
		r.AddQP(qp.QP)
	}
	r.Poll()
	want(t, last(r.sends(stuck.QPN)).is.Work, event.WorkPending)
	want(t, last(r.sends(stuck.QPN)).before, 0)
	want(t, last(r.sends(forgotten.QPN)).is.Work, event.WorkUnknown)
	want(t, last(r.sends(unused.QPN)).is.Work, event.WorkDone)
	revived.wantNeverPending()
	want(t, len(r.errors()), 1)
	want(t, r.errors()[0].is.QPN, failed.QPN)
	want(t, r.errors()[0].is.Existing, 1)
}

func TestWhatCannotBeReadIsSaid(t *testing.T) {
	for obstacle, spoil := range map[event.Obstacle]func(*rig, *fakeQP){
		event.Denied:         func(r *rig, _ *fakeQP) { r.failure = syscall.EPERM },
		event.InDeviceMemory: func(r *rig, _ *fakeQP) { r.failure = syscall.EFAULT },
		event.Compressed:     func(_ *rig, qp *fakeQP) { qp.cq.add(Control{19: 3 << 2}) },
		event.NotAQueue:      func(r *rig, qp *fakeQP) { r.write(qp.Send.Address, []byte("not a request")) },
	} {
		r := newRig(t)
		qp := r.newCQ(16).newQP()
		r.strict = false
		qp.post(true, 8)
		spoil(r, qp)
		r.run(3)
		all := r.sends(qp.QPN)
		want(t, len(all), 1)
		want(t, all[0].is, event.SendQueue{Device: testDevice, QPN: qp.QPN, Motion: event.Unreadable, Why: obstacle})
	}
}

func TestAFullQueueIsKnownByTheProvidersLimit(t *testing.T) {
	r := newRig(t)
	qp := r.newCQ(16).unknownQP(64)
	qp.Handle = r.allocate(pageSize)
	r.AddQP(qp.QP)
	for range 18 {
		qp.post(false, 8)
	}
	for i, value := range []byte{64, 18, 18, 0, 18, 1, 1, 6} {
		r.at(qp.Handle + 600)[i*wordSize] = value
	}
	r.run(2)
	want(t, last(r.sends(qp.QPN)).is.Capacity, 18)
	want(t, last(r.sends(qp.QPN)).is.Full, 1)
}

func TestASharedQueuesDepthNeedsEveryEntry(t *testing.T) {
	r := newRig(t)
	cq := r.newCQ(16)
	qp := cq.unknownQP(64)
	srq := SRQ{Place: r.place(MLX5), Shared: 1, Ring: Ring{Entries: 64}}
	srq.Record, qp.Shared, qp.Receive = r.record(), 1, Ring{}
	r.AddSRQ(srq)
	r.AddQP(qp.QP)
	be.PutUint32(r.at(srq.Record), 50)
	r.run(2)
	qp.receive()
	qp.receive()
	r.run(3)
	want(t, last(r.receives(0)).is, event.ReceiveQueue{Device: testDevice, Shared: 1, Motion: event.Still, Posted: 48, Capacity: 63})
	for range 40 {
		qp.receive()
		cq.drain()
	}
	r.run(3)
	want(t, last(r.receives(0)).is.Posted, event.Unknown)
}

func TestATransferIsNotVouchedForByFirmwareThatHasStoppedAnswering(t *testing.T) {
	r := newRig(t)
	qp := r.newCQ(16).newQP()
	r.firmware = func(int64) Context { return Context{AcknowledgedPSN: uint32(r.now / 1000), Posted: 1} }
	qp.post(true, 8)
	r.run(5)
	want(t, last(r.sends(qp.QPN)).is.Motion, event.Transferring)
	r.run(15, func() { r.questions = nil })
	want(t, last(r.sends(qp.QPN)).is.Motion, event.Still)
	want(t, last(r.sends(qp.QPN)).is.Work, event.WorkPending)
}
