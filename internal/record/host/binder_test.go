//go:build linux

package host

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

const (
	rnrNAKs = "rnr_nak_retry_err"
)

// create makes a traced QP, and tells of its move to INIT once it has reached a state.
func (r *rig) create(kernel *fakeKernel, qpn int64, reached event.QPState) {
	qp := rcQP(qpn, 50, 7)
	qp.State = int64(reached)
	kernel.qps = append(kernel.qps, qp)
	r.change(qpn, event.StateInit, monotonic())
}

func (r *rig) change(qpn int64, state event.QPState, at int64) {
	r.QPChanged(QPChange{Time: at, Device: fakeIndex, QPN: qpn, PID: 50, State: state})
}

func (r *rig) readWholePort() { r.samplePort(r.slowLink, r.devices()[0], r.devices()[0].ports[0]) }

// wantReason requires one note on unbound QPs.
func (r *rig) wantReason(pid int64, words string) {
	r.t.Helper()
	var notes []string
	for _, e := range r.take() {
		if note := event.As[event.Note](&e); e.Kind == event.KindNote && note.Topic == event.TopicQPCountersUnbound && note.PID == pid {
			notes = append(notes, e.Text)
		}
	}
	if len(notes) != 1 || !strings.Contains(notes[0], words) {
		r.t.Errorf("got %q, want one note that says %q", notes, words)
	}
}

func boundRig(t *testing.T, qpns ...int64) (*rig, *fakeKernel) {
	t.Helper()
	kernel := mlx5Kernel()
	r := newRig(t, kernel, true)
	for _, qpn := range qpns {
		r.create(kernel, qpn, event.StateRTS)
	}
	r.take()
	return r, kernel
}

func TestANewQPIsBoundAtOnceAndCountsFromRTS(t *testing.T) {
	r, kernel := boundRig(t)
	r.create(kernel, 300, event.StateInit)
	wantEqual(t, kernel.boundQPs(), []int64{300})
	r.change(300, event.StateRTR, monotonic())
	r.want()
	r.change(300, event.StateRTS, monotonic())
	r.want("qp 300 is bound")
	r.Close()
	wantEqual(t, len(kernel.sets), 0)
}

func TestQPCountersSayWhyNot(t *testing.T) {
	r, kernel := boundRig(t)
	r.create(kernel, 300, event.StateRTS)
	r.wantReason(50, "were running before")

	r, kernel = boundRig(t)
	before := monotonic()
	r.create(kernel, 300, event.StateRTR)
	r.change(300, event.StateRTS, before)
	r.wantReason(50, "were running before")

	r, kernel = boundRig(t)
	r.create(kernel, 300, event.StateRTR)
	r.Close()
	r.wantReason(50, "not seen to reach RTS")

	r, kernel = boundRig(t)
	kernel.qps = append(kernel.qps, rcQP(300, 60, 7))
	r.change(300, event.StateInit, monotonic())
	r.wantReason(50, "had gone")
	wantEqual(t, len(kernel.sets), 0)

	for refusal, words := range map[error]string{unix.EPERM: "CAP_NET_ADMIN", unix.EINVAL: "by itself", unix.ENOMEM: "firmware"} {
		kernel = mlx5Kernel(rcQP(300, 50, 7))
		kernel.bindError = refusal
		newRig(t, kernel, true).wantReason(50, words)
	}

	kernel = mlx5Kernel(rcQP(300, 50, 7))
	_, _ = kernel.Bind(fakeIndex, 1, 300)
	r = newRig(t, kernel, true)
	r.Close()
	r.wantReason(50, "another's counters")
	wantEqual(t, kernel.boundQPs(), []int64{300})

	kernel = &fakeKernel{name: "hfi1_0"}
	kernel.qps = append(kernel.qps, rcQP(300, 50, 7))
	newRig(t, kernel, true).wantReason(0, "only mlx5")
}

func TestAQPBeyondTheLimitWaitsForRoom(t *testing.T) {
	r, kernel := boundRig(t)
	for qpn := range int64(maxBoundQPs + 1) {
		r.create(kernel, 500+qpn, event.StateInit)
	}
	r.wantReason(50, "only 16")
	kernel.destroy(500)
	r.sample()
	r.checkQPs()
	wantEqual(t, len(kernel.sets), maxBoundQPs)
	wantEqual(t, kernel.boundQPs()[maxBoundQPs-1], int64(500+maxBoundQPs))
}

func TestAStepIsReportedOnce(t *testing.T) {
	r, kernel := boundRig(t, 300)
	kernel.step(300, rnrNAKs, 2)
	kernel.step(401, rnrNAKs, 3)
	r.sample()
	r.want(rnrNAKs+" +2 qp 300", "own sample")
	r.readWholePort()
	r.want(rnrNAKs+" +3 qp 0", "sample, 0 others")

	kernel.step(300, rnrNAKs, 1)
	kernel.destroy(300)
	r.sample()
	r.want("qp 300 is unbound", "own sample", rnrNAKs+" +1 qp 0", "sample, 0 others")
}

func TestAStepDuringAPortsReadingHidesNoOtherForGood(t *testing.T) {
	r, kernel := boundRig(t, 300)
	kernel.step(401, rnrNAKs, 1)
	stepped := monotonic()
	kernel.duringPortRead = func() { kernel.step(300, rnrNAKs, 5) }
	r.readWholePort()
	r.want(rnrNAKs+" +5 qp 300", "sample, 0 others")
	kernel.duringPortRead = nil
	r.readWholePort()
	if step := r.take()[0]; describe(&step) != rnrNAKs+" +1 qp 0" || step.Time-event.As[event.Counter](&step).PreviousAge > stepped {
		t.Errorf("got %+v, want the stranger's step, in a window that holds it", step)
	}
}

func TestASetCountedTwiceAsItGoesIsNoStep(t *testing.T) {
	r, kernel := boundRig(t, 300)
	kernel.step(300, rnrNAKs, 4)
	r.sample()
	r.take()
	kernel.history[rnrNAKs] = 4
	kernel.duringPortRead = func() { clear(kernel.sets) }
	r.readWholePort()
	r.readWholePort()
	r.want("qp 300 is unbound", "sample, 0 others", "sample, 0 others")
}

func TestASetThatIsNoLongerTheQPsAloneIsGivenUp(t *testing.T) {
	r, kernel := boundRig(t, 300, 301)
	kernel.sets[kernel.setOf(301)].qpns = []int64{301, 402}
	kernel.destroy(300)
	_, _ = kernel.Bind(fakeIndex, 1, 401)
	kernel.step(401, rnrNAKs, 1)
	r.sample()
	r.want("qp 300 is unbound", "qp 301 is unbound", "own sample", rnrNAKs+" +1 qp 0", "sample, 0 others")
	r.checkQPs()
	r.Close()
	wantEqual(t, kernel.boundQPs(), []int64{401, 402})
}

func TestClosingDoesNotTurnAQPsStepsIntoThePorts(t *testing.T) {
	r, kernel := boundRig(t, 300, 301)
	kernel.step(300, rnrNAKs, 1)
	kernel.duringPortRead = func() {
		wantEqual(t, kernel.boundQPs(), []int64{300})
		kernel.step(300, rnrNAKs, 2)
	}
	r.Close()
	r.want(rnrNAKs+" +1 qp 300", "qp 300 RTS to 7", "qp 301 RTS to 7", rnrNAKs+" +2 qp 300", "sample, 0 others")
	wantEqual(t, len(kernel.sets), 0)
}

func TestSlowSetsMayTakeHalfTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := boundRig(t)
		for _, c := range [][2]time.Duration{{2, 8}, {40, 60}, {300, 300}} {
			r.samples = pacer{}
			for range 2 {
				r.samples.run(func() { time.Sleep(c[0] * time.Millisecond) })
			}
			wantEqual(t, r.sampleRest(), c[1]*time.Millisecond)
		}
	})
}

func TestASlowReadingWaitsForARunOfBindingsToEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, kernel := boundRig(t, 300)
		kernel.portReads = 0
		r.startSampling()
		defer r.Close()
		readsAfter := func(periods int, binding bool) int {
			for range 2 * periods {
				if time.Sleep(DefaultPeriod / 2); binding {
					r.binder.bindings.Add(1)
				}
			}
			kernel.Lock()
			defer kernel.Unlock()
			return min(kernel.portReads, 1)
		}
		wantEqual(t, []int{readsAfter(longestBurst/2, true), readsAfter(3, false)}, []int{0, 1})
	})
}

func TestASlowPortDoesNotStarveTheSets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const periods = 100
		r, kernel := boundRig(t, 300)
		kernel.duringPortRead = func() { time.Sleep(10 * DefaultPeriod) }
		kernel.portReads = 0
		r.startSampling()
		time.Sleep(periods * DefaultPeriod)
		synctest.Wait()
		own := 0
		for _, e := range r.take() {
			if describe(&e) == "own sample" {
				own++
			}
		}
		wantEqual(t, []int{own, kernel.portReads}, []int{periods, 2})
		r.Close()
	})
}
