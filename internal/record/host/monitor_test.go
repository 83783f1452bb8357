//go:build linux

package host

import (
	"encoding/hex"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/rdmatrace/rdmatrace/internal/record/host/nldev"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// Process 50, with its thread 51, is traced. Process 60 is not.
const threads = `
	proc/50/status: Tgid:	50\nUid:	1000	1000
	proc/51/status: Tgid:	50
	proc/60/status: Tgid:	60
`

func rcQP(qpn, tid, dest int64) nldev.QP {
	return nldev.QP{Port: 1, QPN: qpn, TID: tid, DestQPN: dest, Type: int64(event.QPTypeRC), State: int64(event.StateRTS)}
}

func mlx5Kernel(qps ...nldev.QP) *fakeKernel {
	return &fakeKernel{name: "mlx5_0", qps: qps, sets: map[int64]*fakeSet{}, history: map[string]uint64{},
		counters: map[string]uint64{"rnr_nak_retry_err": 10, "req_cqe_error": 0, "rx_write_requests": 5}}
}

// rig is a Monitor whose goroutines have not been started.
type rig struct {
	*Monitor
	t      *testing.T
	files  fstest.MapFS
	events chan trace.Event
}

// newRig has taken the baseline, whose events it drops, and the first check.
func newRig(t *testing.T, kernel *fakeKernel, qpCounters bool, files ...string) *rig {
	t.Helper()
	r := newUncheckedRig(t, kernel, qpCounters, files...)
	r.take()
	r.checks.run(r.checkQPs)
	r.samples.run(r.sample)
	return r
}

func newUncheckedRig(t *testing.T, kernel *fakeKernel, qpCounters bool, files ...string) *rig {
	t.Helper()
	r := &rig{t: t, files: tree(append(files, baseTree, mlx5Tree, hfi1Tree, threads)...), events: make(chan trace.Event, 1000)}
	if kernel.ledgers == nil {
		kernel.ledgers = []string{t.TempDir()}
	}
	host := mustFacts(t, kernel.on(r.files))
	var err error
	r.Monitor, err = kernel.on(r.files).newMonitor(MonitorOptions{
		Host: &host, QPCounters: qpCounters,
		Traced: func(pid int) bool { return pid == 50 },
		Emit:   func(e trace.Event) { r.events <- e },
	})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *rig) start() {
	r.startSampling()
	r.running.Go(r.checkLoop)
}

func (r *rig) take() (events []trace.Event) {
	for len(r.events) > 0 {
		events = append(events, <-r.events)
	}
	return events
}

func (r *rig) want(lines ...string) {
	r.t.Helper()
	var got []string
	for _, e := range r.take() {
		got = append(got, describe(&e))
	}
	wantEqual(r.t, got, lines)
}

func describe(e *trace.Event) string {
	switch e.Kind {
	case event.KindCounter:
		c := event.As[event.Counter](e)
		return fmt.Sprintf("%s +%d qp %d", e.Text, c.Delta, c.QPN)
	case event.KindSample:
		switch s := event.As[event.Sample](e); {
		case s.BoundQPN != 0:
			return fmt.Sprintf("qp %d is bound", s.BoundQPN)
		case s.UnboundQPN != 0:
			return fmt.Sprintf("qp %d is unbound", s.UnboundQPN)
		case s.OwnOnly != 0:
			return "own sample"
		}
		return fmt.Sprintf("sample, %d others", event.As[event.Sample](e).OtherQPs)
	case event.KindDeviceRemoved:
		return fmt.Sprint("removed ", event.As[event.DeviceRemoved](e).Device)
	case event.KindDeviceAdded:
		return fmt.Sprint("added ", event.As[event.DeviceAdded](e).Device)
	case event.KindQPAttr:
		a := event.As[event.QPAttr](e)
		return fmt.Sprintf("qp %d %v to %d", a.QPN, a.State, a.DestQPN)
	default:
		words := strings.Fields(e.Text)
		return fmt.Sprintf("%v: %s", event.As[event.Note](e).Topic, strings.Join(words[:4], " "))
	}
}

func TestOnlyStepsWithAMeaningAreEmitted(t *testing.T) {
	kernel := mlx5Kernel()
	r := newRig(t, kernel, false)
	baseline := r.take()
	kernel.counters["rnr_nak_retry_err"] += 2
	kernel.counters["rx_write_requests"] += 100
	r.sample()
	events := r.take()
	if len(baseline) != 1 || len(events) != 2 || describe(&events[0]) != "rnr_nak_retry_err +2 qp 0" {
		t.Fatalf("got %v, then %v", baseline, events)
	}
	step := event.As[event.Counter](&events[0])
	if events[0].Time-step.PreviousAge > baseline[0].Time || step.Value != 12 || step.Device != fakeIndex || step.Port != 1 {
		t.Errorf("%+v does not reach back to the baseline", step)
	}
	r.sample()
	r.want("sample, 0 others")
}

func TestBaselineDoesNotWaitForTheQPs(t *testing.T) {
	newUncheckedRig(t, mlx5Kernel(rcQP(300, 50, 7)), true).want("sample, -1 others")
}

func TestSwitchdevIsReadFromTheDevice(t *testing.T) {
	const folder = "sys/class/infiniband/mlx5_0/hw_counters/"
	elsewhere := rcQP(400, 60, 1)
	elsewhere.Port = 2
	for name, c := range map[string]struct {
		port   map[string]uint64
		writes string
		read   bool
	}{
		"ports without counters":                  {nil, "0", true},
		"ports for functions":                     {map[string]uint64{"vport_out_of_buffer": 0}, "9", true},
		"the same, and no sign that QPs step any": {map[string]uint64{"vport_out_of_buffer": 0}, "0", false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, &fakeKernel{name: "mlx5_0", counters: c.port, qps: []nldev.QP{elsewhere}}, false,
				folder+"out_of_buffer: 0", folder+"rp_cnp_handled: 7", folder+"rx_write_requests: "+c.writes)
			r.take()
			r.files[folder+"out_of_buffer"].Data = []byte("2\n")
			if r.sample(); c.read {
				r.want("out_of_buffer +2 qp 0", "sample, 1 others")
			}
			r.want()
		})
	}
}

func TestWrapIsAStepAndResetIsNot(t *testing.T) {
	wantEqual(t, increase(math.MaxUint32-1, 3), uint64(5))
	wantEqual(t, increase(900, 3), uint64(0))
}

func TestSysfsServesWhereNetlinkCannot(t *testing.T) {
	r := newRig(t, &fakeKernel{name: "hfi1_0"}, false)
	r.want("sample, 0 others")
	r.files["sys/class/infiniband/hfi1_0/ports/1/hw_counters/RnrNak"].Data = []byte("5\n")
	r.sample()
	step := r.take()[0]
	if describe(&step) != "RnrNak +1 qp 0" || event.As[event.Counter](&step).PreviousAge < int64(12*time.Millisecond) {
		t.Errorf("got %+v, want a step whose window allows for the cache", step)
	}
}

func TestQPsAreReportedWhenNewOrChanged(t *testing.T) {
	orphan, storage, idle := rcQP(302, 0, 9), rcQP(400, 0, 1), rcQP(402, 60, 0)
	orphan.PD, storage.Module, idle.State = 8, "nvme_rdma", int64(event.StateInit)
	kernel := mlx5Kernel(rcQP(300, 51, 7), orphan, storage, rcQP(401, 60, 2), idle)
	kernel.pdCreators = map[int64]int64{8: 50}
	r := newRig(t, kernel, false)
	r.want("qp 300 RTS to 7", "qp 302 RTS to 9", "sample, 2 others")
	r.checkQPs()
	r.want()
	kernel.qps[0].State, kernel.qps[0].TID = int64(event.StateError), 0
	r.checkQPs()
	r.want("qp 300 ERR to 7")
	wantEqual(t, kernel.rawAsked, 1)
}

func TestFailedReadingsAreNoSamples(t *testing.T) {
	kernel := mlx5Kernel()
	r := newRig(t, kernel, false)
	r.take()
	kernel.failing = true
	r.sample()
	r.sample()
	r.checkQPs()
	r.want("general: some readings of mlx5_0's", "general: the state of mlx5_0's")
	kernel.failing = false
	r.sample()
	r.want("sample, -1 others")
	kernel.removed = true
	r.sample()
	r.Close()
	r.want("removed 3", "device-removed: mlx5_0 was removed during")
}

func TestRemovalIsNotedWhileTheDeviceStillAnswers(t *testing.T) {
	kernel := mlx5Kernel()
	r := newRig(t, kernel, false)
	r.take()
	kernel.leaving = true
	left := monotonic()
	r.Close()
	events := r.take()
	if len(events) != 2 || describe(&events[0]) != "removed 3" || events[0].Time-event.As[event.DeviceRemoved](&events[0]).Window > left {
		t.Errorf("got %v", events)
	}
}

func TestDevicesAreListedLessOftenOnlyWhileAllIsCalm(t *testing.T) {
	r := newRig(t, mlx5Kernel(), false)
	r.options.Period = time.Minute
	for _, c := range []struct {
		calm, stalled bool
		periods       int64
		want          bool
	}{{false, false, 1, true}, {true, true, 1, true}, {true, false, calmListing - 1, false}, {true, false, calmListing, true}} {
		r.SetCalm(c.calm)
		r.listedAt.Store(monotonic() - c.periods*int64(r.options.Period))
		if got := r.listingDue(c.stalled); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestADeviceThatComesLaterIsWatched(t *testing.T) {
	for name, learn := range map[string]func(*rig){
		"by an object on it": func(r *rig) { r.Device(fakeIndex) },
		"by the list": func(r *rig) {
			for range 3 {
				r.noteArrivals(r.noteRemovals(r.counterLink))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			kernel := mlx5Kernel()
			r := newRig(t, kernel, false)
			r.take()
			r.watched.Store(new([]*watchedDevice))
			learn(r)
			kernel.counters["rnr_nak_retry_err"]++
			r.sample()
			r.want("added 3", "sample, -1 others", "rnr_nak_retry_err +1 qp 0", "sample, -1 others")
			if r.Device(fakeIndex).Driver != "mlx5" || r.Device(fakeIndex+1) != nil {
				t.Error("the devices are mixed up")
			}
		})
	}
}

func TestASlowEndBringsAnotherSample(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, mlx5Kernel(), false)
		defer r.Close()
		r.Stop()
		r.take()
		r.SampleIfStale()
		r.want()
		time.Sleep(DefaultPeriod)
		r.SampleIfStale()
		r.want("sample, 0 others")
	})
}

func TestAFailureInTheLastSampleBringsAnotherCheck(t *testing.T) {
	kernel := mlx5Kernel(rcQP(300, 50, 7))
	r := newRig(t, kernel, false)
	r.take()
	kernel.counters["req_cqe_error"]++
	kernel.duringPortRead = func() { kernel.qps[0].State = int64(event.StateError) }
	r.Close()
	r.want("req_cqe_error +1 qp 0", "sample, 0 others", "qp 300 ERR to 7")
}

func TestSchedule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kernel := mlx5Kernel(rcQP(300, 50, 7))
		r := newRig(t, kernel, false)
		r.take()
		r.start()
		after := func(d time.Duration) {
			time.Sleep(d)
			synctest.Wait()
		}
		for range 1000 {
			r.SampleSoon()
		}
		after(DefaultPeriod - 1)
		r.want("sample, 0 others")

		kernel.Lock()
		kernel.counters["req_cqe_error"]++
		kernel.qps[0].State = int64(event.StateError)
		kernel.Unlock()
		after(1)
		if events := r.take(); len(events) != 3 || !slices.ContainsFunc(events, func(e trace.Event) bool { return describe(&e) == "qp 300 ERR to 7" }) {
			t.Errorf("a failure counter's step did not bring a check at once: %v", events)
		}

		kernel.Lock()
		kernel.counters["rnr_nak_retry_err"]++
		kernel.qps = append(kernel.qps, rcQP(301, 50, 8))
		kernel.Unlock()
		r.Close()
		r.Close()
		r.want("qp 301 RTS to 8", "rnr_nak_retry_err +1 qp 0", "sample, 0 others")
	})
}

func TestStatesArePolledWhereNothingElseShowsAFailure(t *testing.T) {
	rdmavt := []event.Probe{{Group: event.SeesRdmavt, Method: "fentry"}}
	for name, c := range map[string]struct {
		kernel *fakeKernel
		probes []event.Probe
		polled bool
	}{
		"no error counter, no probes": {&fakeKernel{name: "hfi1_0"}, nil, true},
		"probes show completions":     {&fakeKernel{name: "hfi1_0"}, rdmavt, false},
		"an error counter":            {mlx5Kernel(), nil, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			c.kernel.qps = []nldev.QP{rcQP(300, 50, 7)}
			r := newRig(t, c.kernel, false)
			r.options.Probes, c.kernel.qps[0].State = c.probes, int64(event.StateError)
			r.start()
			defer r.Close()
			time.Sleep(2 * pollGap)
			synctest.Wait()
			if found := slices.ContainsFunc(r.take(), func(e trace.Event) bool { return describe(&e) == "qp 300 ERR to 7" }); found != c.polled {
				t.Errorf("%s: found the failed QP: %t", name, found)
			}
		})
	}
}

func TestCostlyJobsRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p pacer
		slow := func() { time.Sleep(time.Second) }
		p.run(slow)
		p.run(slow)
		wantEqual(t, p.wait(time.Millisecond), restFactor*time.Second)
		p.run(func() {})
		p.run(slow)
		wantEqual(t, p.wait(time.Millisecond), time.Millisecond)
	})
}

func mlx5Dump(t *testing.T) []byte {
	t.Helper()
	text, err := os.ReadFile("testdata/mlx5-qp-dump.hex")
	if err != nil {
		t.Fatal(err)
	}
	dump, err := hex.DecodeString(strings.ReplaceAll(string(text), "\n", ""))
	if err != nil {
		t.Fatal(err)
	}
	return dump
}

func TestMlx5Context(t *testing.T) {
	kernel := mlx5Kernel(rcQP(300, 50, 0x12345))
	kernel.raw = mlx5Dump(t)
	got := newRig(t, kernel, false).take()[0]
	want := event.QPAttr{
		Device: fakeIndex, QPN: 300, Observed: 1, State: event.StateRTS, Port: 1, DestQPN: 0x12345,
		GIDIndex: 3, ServiceLevel: 4, TrafficClass: 106, MTU: 2048, Timeout: 19, RetryCount: 5, RNRRetry: 6, MinRNRTimer: 12,
		Mask: event.AttrState | event.AttrPort | event.AttrDestQPN | event.AttrPath | event.AttrMTU |
			event.AttrTimeout | event.AttrRetryCount | event.AttrRNRRetry | event.AttrMinRNRTimer,
	}
	wantEqual(t, *event.As[event.QPAttr](&got), want)
	wantEqual(t, got.Text, "::ffff:192.0.2.7")

	findMlx5Context(kernel.raw, 300, 0x12345).addTo(&want, true)
	wantEqual(t, []int64{want.DestLID, want.ServiceLevel}, []int64{0xabc, 9})

	if findMlx5Context(kernel.raw, 301, 0x12345) != nil || findMlx5Context(kernel.raw, 300, 0x12346) != nil {
		t.Error("took the context of another QP")
	}
}

func TestDamagedMlx5DumpIsRefusedOrStillAgrees(t *testing.T) {
	whole := mlx5Dump(t)
	rapid.Check(t, func(t *rapid.T) {
		dump := slices.Clone(whole)
		dump[rapid.IntRange(0, len(dump)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "value")
		if context := findMlx5Context(dump[:len(dump)-rapid.IntRange(0, len(dump)).Draw(t, "cut")], 300, 0x12345); context != nil {
			var attr event.QPAttr
			if context.addTo(&attr, true); attr.MTU < 256 || attr.MTU > 4096 {
				t.Fatalf("got %+v", attr)
			}
		}
	})
}

func TestManyContextsAreReadInTurnsWithoutListingAgain(t *testing.T) {
	var qps []nldev.QP
	for qpn := range int64(2*maxRawPerCheck + 10) {
		qps = append(qps, rcQP(300+qpn, 50, 0x12345))
	}
	kernel := mlx5Kernel(qps...)
	kernel.raw = mlx5Dump(t)
	rig := newRig(t, kernel, false)
	wantEqual(t, kernel.rawAsked, maxRawPerCheck)
	kernel.failing = true
	for rig.wantContexts.pending() {
		rig.wantContexts.clear()
		rig.readContexts()
	}
	wantEqual(t, kernel.rawAsked, len(qps))
}
