package model

import (
	"bytes"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

const ms = int64(time.Millisecond)

// feed gives a summarizer the events of a client with this fixture.
func feed(t *testing.T, driver string, options Options, lines ...string) *Summarizer {
	t.Helper()
	client, _ := tracetest.Connect(driver)
	recording := tracetest.Record(t, client.Does(lines...))[0]
	s := NewSummarizer(recording.Meta, options)
	for i := range recording.Events {
		s.Add(&recording.Events[i])
	}
	return s
}

func TestWhatBecomesAStall(t *testing.T) {
	const overdue = "110ms waiting age_ns=10ms"
	for _, c := range []struct {
		name      string
		threshold time.Duration
		lines     []string
		// end is in milliseconds, and 0 where there is no stall.
		end     int64
		ongoing bool
	}{
		{"announced, then ended", 0, []string{overdue, "700ms wait duration_ns=600ms"}, 700, false},
		{"never announced", 0, []string{"112ms wait duration_ns=12ms"}, 112, false},
		{"announced after its end", 0, []string{"112ms wait duration_ns=12ms", "113ms waiting age_ns=13ms", "1s sample"}, 112, false},
		{"outlasts the recording", 0, []string{overdue, "1s sample"}, 1000, true},
		{"its thread is killed", 0, []string{overdue, "500ms exit signal=9", "1s sample"}, 500, true},
		{"given up for good", 0, []string{overdue, "500ms wait duration_ns=400ms flags=2", "9s exit"}, 500, false},
		{"the workload's clock and the kernel's", 0, []string{"700ms wait duration_ns=600ms", "701ms call op=await duration_ns=602ms"}, 700, false},
		{"the workload polls", 0, []string{"700ms call op=await duration_ns=600ms"}, 700, false},
		{"short", 0, []string{"109ms wait duration_ns=9ms"}, 0, false},
		{"under a higher threshold", time.Second, []string{overdue, "700ms wait duration_ns=600ms"}, 0, false},
		{"its end was lost", 0, []string{overdue, "500ms lost count=1", "900ms wait duration_ns=5us"}, 0, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			stalls := feed(t, "rxe", Options{Threshold: c.threshold}, c.lines...).Summary().Waits
			if len(stalls) != int(min(c.end, 1)) {
				t.Fatalf("got %d stalls", len(stalls))
			}
			for _, w := range stalls {
				if w.Span != (Span{100 * ms, c.end * ms}) || w.Ongoing != c.ongoing || w.PID != 10 || w.Comm != "client" || len(w.CQs) != 1 {
					t.Errorf("got %+v", w)
				}
			}
		})
	}
}

func TestAStackFindsItsStall(t *testing.T) {
	stalls := feed(t, "rxe", Options{}, tracetest.Sleeps(100, 200), tracetest.Sleeps(300, 400),
		`150ms stack frames=broken`, `350ms stack frames='[{"function":"main","file":"a.c","line":7}]'`).Summary().Waits
	if len(stalls[0].Stack) != 0 || len(stalls[1].Stack) != 1 || stalls[1].Stack[0].Line != 7 {
		t.Errorf("got %+v and %+v", stalls[0].Stack, stalls[1].Stack)
	}
}

func TestAStackCopiedLateGoesToNoOtherStall(t *testing.T) {
	stalls := feed(t, "rxe", Options{}, tracetest.Sleeps(100, 200), tracetest.Sleeps(300, 400), tracetest.Sleeps(500, 600),
		`350ms stack wait_age_ns=250ms frames='[{"line":1}]'`, `550ms stack wait_age_ns=50ms frames='[{"line":3}]'`).Summary().Waits
	if len(stalls[0].Stack)+len(stalls[1].Stack) != 0 || len(stalls[2].Stack) != 1 {
		t.Errorf("got %+v, %+v and %+v", stalls[0].Stack, stalls[1].Stack, stalls[2].Stack)
	}
}

const oneDelivery = `
	5ms  notify path=mlx5 origin_age_ns=70 queued_age_ns=30
	+100 wait duration_ns=200 notify_age_ns=100 wake_age_ns=90 run_age_ns=25`

func wantStages(t *testing.T, summary *Summary) {
	t.Helper()
	want := map[string]int64{
		"wait": 200, "irq-to-handler": 70, "irq-to-queued": 40, "queued-to-handler": 30,
		"handler-to-wakeup": 10, "wakeup-to-run": 65, "run-to-return": 25,
	}
	if len(summary.Latency) != len(want) {
		t.Errorf("got %d stages, want %d", len(summary.Latency), len(want))
	}
	for _, l := range summary.Latency {
		if l.Driver != "mlx5" || l.Histogram.TotalCount() != 1 || l.Max != want[l.Stage] || l.Percentile(50) != want[l.Stage] {
			t.Errorf("%s on %s: count %d, median %d, max %d", l.Stage, l.Driver, l.Histogram.TotalCount(), l.Percentile(50), l.Max)
		}
	}
}

func TestAWaitIsSplitIntoStages(t *testing.T) {
	wantStages(t, feed(t, "mlx5", Options{}, oneDelivery, "6ms wait duration_ns=500 flags=2").Summary())
}

func TestHistogramsStandForTheirEvents(t *testing.T) {
	recorder := feed(t, "mlx5", Options{}, oneDelivery)
	histograms, err := recorder.TakeHistograms(Span{0, 6 * ms})
	if err != nil || len(recorder.Summary().Latency) != 0 {
		t.Fatalf("error %v, and %d stages are left", err, len(recorder.Summary().Latency))
	}
	reader := feed(t, "mlx5", Options{}, "1ms histogram histogram=broken")
	for i := range histograms {
		reader.Add(&histograms[i])
	}
	wantStages(t, reader.Summary())
	if warnings := reader.Summary().Warnings; len(warnings) != 1 {
		t.Errorf("a damaged histogram gave %q", warnings)
	}
}

func TestAQPNumberHasSeveralLives(t *testing.T) {
	qps := feed(t, "rxe", Options{}, `
		10ms completion status=12
		11ms qp_destroy
		20ms qp type=RC
		21ms qp_attr state=RTS dest_qpn=40
		22ms qp_attr observed=1 state=INIT dest_qpn=18 port=2`).Summary().QPs
	if len(qps) != 2 || qps[0].Failure == nil || qps[0].Destroyed != 11*ms || qps[1].Failure != nil {
		t.Fatalf("got %+v", qps)
	}
	if attr := qps[1].Attr; attr.State != event.StateRTS || attr.DestQPN != 40 || attr.Port != 2 {
		t.Errorf("a stale reading must only fill in what is unknown: got %+v", attr)
	}
}

func TestPostsAreKeptAroundPauses(t *testing.T) {
	var posts Posts
	for _, at := range []int64{100, 101, 102, 103, 200, 201, 202} {
		posts.add(Post{Time: at, TID: 1}, 5)
	}
	before, _ := posts.Before(150)
	after, _ := posts.After(150)
	_, early := posts.Before(99)
	_, late := posts.After(202)
	if before.Time != 103 || after.Time != 200 || early || late || len(posts.kept) != 3 {
		t.Errorf("got %v, %v, %t, %t from %v", before, after, early, late, posts.kept)
	}
}

func TestForgetKeepsOnlyWhatIsStillGoingOn(t *testing.T) {
	s := feed(t, "rxe", Options{}, tracetest.Sleeps(100, 756), tracetest.Counts(112, "rcvd_rnr_err"), `
		101ms transport step=rnr-nak-received psn=1000 backoff_ns=655ms
		755ms transport step=recovered psn=1000
		800ms qp qpn=30 type=RC
		801ms completion qpn=30 status=10
		802ms qp_destroy qpn=30
		803ms lost count=1
		910ms waiting age_ns=10ms`)
	s.Forget(5000 * ms)
	got := s.Summary()
	if len(got.Waits) != 1 || !got.Waits[0].Ongoing || len(got.QPs) != 1 || len(got.QPs[0].Send.QPs) != 1 ||
		len(got.QPs[0].Episodes)+len(got.Ports[0].Steps)+len(got.Failures)+len(got.Losses) != 0 {
		t.Errorf("got %+v", got)
	}
}

func TestATraceCutShortIsIncomplete(t *testing.T) {
	whole := tracetest.Bytes(t, tracetest.Meta(1), "700ms wait tid=10 verb=poll duration_ns=600ms")
	for complete, data := range map[bool][]byte{true: whole, false: tracetest.CutShort(whole)} {
		r, err := trace.NewReader(bytes.NewReader(data))
		if err != nil {
			t.Fatal(err)
		}
		got, err := Summarize(r, Options{})
		if err != nil || got.Complete != complete || (len(got.Warnings) == 0) != complete || len(got.Waits) != 1 {
			t.Errorf("got %+v, %v", got, err)
		}
	}
}
