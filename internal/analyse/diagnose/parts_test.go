package diagnose

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
)

// These tests read a recording in segments, in slices and through a window, and hold the result to that of the whole.

func load(t *testing.T, options model.Options, paths ...string) *Report {
	t.Helper()
	job, err := merge.Load(paths, options)
	if err != nil {
		t.Fatal(err)
	}
	return Diagnose(job)
}

func outline(f *Finding) string {
	line := fmt.Sprint(f.Cause, " ", f.Confidence, " ", f.Kind, " ", f.PID, "/", f.TID, " at ", f.Time().Format("15:04:05.000000"), " for ", f.Duration, " ", f.Ongoing)
	if f.CausedBy != nil {
		line += ", after " + outline(f.CausedBy)
	}
	return line
}

func wantSame(t *testing.T, got, want []*Finding) {
	t.Helper()
	surplus := map[string]int{}
	for _, f := range got {
		surplus[outline(f)]++
	}
	for _, f := range want {
		surplus[outline(f)]--
	}
	for line, n := range surplus {
		if n != 0 {
			t.Errorf("%+d of %s", n, line)
		}
	}
}

func eachRealRecording(t *testing.T, test func(t *testing.T, path string, whole *Report)) {
	paths, _ := filepath.Glob("testdata/corpus/*.rdt")
	for _, path := range paths {
		if tracetest.Load(t, path).Meta.Segment == nil {
			t.Run(filepath.Base(path), func(t *testing.T) {
				t.Parallel()
				test(t, path, load(t, model.Options{}, path))
			})
		}
	}
}

func remove(t *testing.T, paths ...string) {
	for _, path := range paths {
		if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
	}
}

func TestSegmentsAreOneRecording(t *testing.T) {
	eachRealRecording(t, func(t *testing.T, path string, whole *Report) {
		folder := t.TempDir()
		tracetest.Load(t, path).Segments(t, folder, 700*time.Millisecond)
		stitched := load(t, model.Options{}, folder)
		if len(stitched.Job.Hosts) != 1 || stitched.Verdict != whole.Verdict || stitched.Judged != whole.Judged {
			t.Errorf("%d hosts: %s; want %s", len(stitched.Job.Hosts), stitched.Verdict, whole.Verdict)
		}
		wantSame(t, stitched.Findings, whole.Findings)
	})
}

func TestSlicesGiveWhatTheWholeDoes(t *testing.T) {
	eachRealRecording(t, func(t *testing.T, path string, whole *Report) {
		sliced := load(t, model.Options{Budget: 16}, path)
		if !sliced.Job.Sliced() && whole.RunTime() > 30*time.Second {
			t.Error("it was judged in one part")
		}
		wantSame(t, sliced.Findings, whole.Findings)
	})
}

func TestWindowKeepsTheFindingsThatTouchIt(t *testing.T) {
	eachRealRecording(t, func(t *testing.T, path string, whole *Report) {
		host := whole.Job.Hosts[0]
		third := (host.End - host.Start) / 3
		span := model.Span{Start: host.Start + third, End: host.End - third}
		touches := func(f *Finding) bool { return f.stall.Touches(span) }
		want := slices.DeleteFunc(slices.Clone(whole.Findings), func(f *Finding) bool {
			return !touches(f) && !slices.ContainsFunc(whole.Findings, func(other *Finding) bool { return other.CausedBy == f && touches(other) })
		})
		narrow := load(t, model.Options{Window: model.Window{Since: host.WallTime(span.Start), Until: host.WallTime(span.End)}}, path)
		if wantSame(t, narrow.Findings, want); narrow.RunTime() != span.Duration() {
			t.Errorf("the run lasts %v, and the window %v", narrow.RunTime(), span.Duration())
		}
	})
}

func TestRemovedSegmentsAreNeitherSilenceNorStalls(t *testing.T) {
	eachRealRecording(t, func(t *testing.T, path string, whole *Report) {
		recording, random := tracetest.Load(t, path), rand.New(rand.NewPCG(1, 1))
		for range 4 {
			folder := t.TempDir()
			segments := recording.Segments(t, folder, whole.RunTime()/time.Duration(8+random.IntN(30)))
			for i := 1 + random.IntN(3); i < len(segments)-1; i += 1 + random.IntN(6) {
				remove(t, segments[i])
			}
			holed := load(t, model.Options{}, folder)
			if holed.Judged || len(holed.Job.Gaps) != len(holed.Job.Hosts)-1 || holed.RunTime()+holed.Job.Unrecorded() != whole.RunTime() {
				t.Errorf("%v and gaps of %v, of %v: %s", holed.RunTime(), holed.Job.Unrecorded(), whole.RunTime(), holed.Verdict)
			}
			for _, f := range holed.Findings {
				// What a stretch ends in may turn out otherwise, as at the end of any recording.
				if f.Duration < shortestFault && !f.Cause.IsFailure() || f.Ongoing && f.Host.End < whole.Job.Hosts[0].End || f.CausedBy != nil {
					continue
				}
				known := counterparts(whole, f)
				borneOut := slices.ContainsFunc(known, func(k *Finding) bool {
					failedLater := k.Cause.IsFailure() && f.rule.OnTheWire && k.stall.End > f.Host.End
					return f.Cause == rules.Undetermined || failedLater || k.Cause == f.Cause && rankOf[k.Confidence] >= rankOf[f.Confidence]
				})
				if f.Cause == rules.PeerLate {
					borneOut = !slices.ContainsFunc(known, func(k *Finding) bool {
						return k.TID == f.TID && k.rule.Class >= rules.Fault && 2*k.stall.Overlap(f.stall.Span) > f.Duration
					})
				}
				if !borneOut {
					t.Errorf("the whole does not bear out %s, in a stretch from %v:\n%s", outline(f), f.Host.WallTime(f.Host.Start), inFull(f))
				}
			}
		}
	})
}

// watched gives a client's recording that has a sample every second for a minute.
func watched(t *testing.T, lines ...string) tracetest.Recording {
	client, _ := tracetest.Connect("rxe")
	for second := range 60 {
		lines = append(lines, fmt.Sprintf("%dms sample\n", 1000*second+999))
	}
	return tracetest.Record(t, client.Does(lines...))[0]
}

func TestHangAcrossAGapIsOneFinding(t *testing.T) {
	folder := t.TempDir()
	segments := watched(t, tracetest.Sleeps(5000, 55000)).Segments(t, folder, 10*time.Second)
	remove(t, segments[1], segments[3])
	r := load(t, model.Options{}, folder)
	if len(r.Findings) != 1 {
		t.Fatalf("%d findings", len(r.Findings))
	}
	if f := r.Findings[0]; f.Duration.Round(time.Second) != 50*time.Second || f.Ongoing || f.Cause != rules.Undetermined || len(rulings(f)) > 0 {
		t.Errorf("%s:\n%s", outline(f), inFull(f))
	}
}

func TestWaitThatBeganLongBeforeTheWindowIsNoFault(t *testing.T) {
	client, _ := tracetest.Connect("rxe")
	recording, folder := tracetest.Record(t, client.Does(tracetest.Sleeps(1000, 3600_000)))[0], t.TempDir()
	recording.Segments(t, folder, 5*time.Minute)
	r := load(t, model.Options{Window: model.Window{Since: time.Unix(0, recording.Meta.WallStart).Add(50 * time.Minute)}}, folder)
	if f := r.Worst(); len(r.Findings) != 1 || f.Cause != rules.PeerLate || f.Confidence != Likely || len(rulings(f)) > 0 || f.Duration < 59*time.Minute {
		t.Errorf("%s:\n%s", outline(f), inFull(f))
	}
}

// refused is a wait between two times in milliseconds, all of which an RNR NAK causes.
func refused(from, to int) string {
	return tracetest.Sleeps(from, to) + fmt.Sprintf("%dms transport step=rnr-nak-received psn=%d backoff_ns=655360us\n"+
		"%dms transport step=resent psn=%[2]d\n+10us transport step=recovered psn=%[2]d\n", from+1, from, to-1)
}

func TestWatchesOfTwoHostsWithGapsOfTheirOwn(t *testing.T) {
	client, server := tracetest.Connect("rxe")
	for second := range 60 {
		sample := fmt.Sprintf("%dms sample", 1000*second+999)
		client, server = client.Does(sample), server.Does(sample)
	}
	for _, at := range []int{5000, 25000, 35000, 55000} {
		client, server = client.Does(refused(at, at+657)), server.Does(tracetest.Sleeps(at+2, at+656))
	}
	folders := []string{t.TempDir(), t.TempDir()}
	for i, recording := range tracetest.Record(t, client, server) {
		remove(t, recording.Segments(t, folders[i], 10*time.Second)[1+2*i])
	}
	r := load(t, model.Options{}, folders...)
	var got []string
	for _, f := range r.Findings {
		got = append(got, fmt.Sprint(f.Time().Second(), " ", f.Host.Name, " ", f.Cause, " ", f.CausedBy != nil))
	}
	want := []string{
		"5 host1 rnr-retry false", "5 host2 peer-late true", "25 host1 rnr-retry false", "25 host2 peer-late true",
		"35 host1 rnr-retry false", "55 host1 rnr-retry false", "55 host2 peer-late true",
	}
	if !slices.Equal(got, want) || len(r.Job.Gaps) != 2 || len(r.Job.Warnings) != 1 {
		t.Errorf("%q; %q", got, r.Job.Warnings)
	}
}

func TestLongStallAmongSlicesKeepsItsEvidenceOrSaysSo(t *testing.T) {
	client, server := tracetest.Loopback("rxe")
	for at := 1000; at < 300_000; at += 1000 {
		server = server.Does(fmt.Sprintf("%dms wait verb=ibv_reg_mr channel=0 duration_ns=20ms", at))
	}
	paths := tracetest.Files(t, client.Does(tracetest.Sleeps(10_000, 290_000)), server)
	for budget, kept := range map[int]bool{1 << 20: true, 200: true, 20: false} {
		r := load(t, model.Options{Budget: budget}, paths...)
		long := slices.DeleteFunc(slices.Clone(r.Findings), func(f *Finding) bool { return f.PID != 10 })
		if len(r.Findings) != 300 || len(long) != 1 || long[0].Cause.Accuses() && kept || (len(rulings(long[0])) > 0) != kept {
			t.Errorf("budget %d: %d findings, and:\n%s", budget, len(r.Findings), inFull(long[0]))
		}
	}
}

func TestRestartsAndReboots(t *testing.T) {
	folder := t.TempDir()
	// The first run is killed while its thread waits, and the others have the same pid, QP and times.
	killed := watched(t, tracetest.Hangs(58000, 59000)).Segments(t, folder, 20*time.Second)
	data, err := os.ReadFile(killed[2])
	if err != nil || os.WriteFile(killed[2], tracetest.CutShort(data), 0o600) != nil {
		t.Fatal(err)
	}
	restarted := watched(t, tracetest.Sleeps(1000, 1300))
	restarted.Meta.Start, restarted.Meta.WallStart = int64(time.Hour), restarted.Meta.WallStart+int64(time.Hour)
	for i := range restarted.Events {
		restarted.Events[i].Time += int64(time.Hour)
	}
	restarted.Segments(t, folder, 20*time.Second)
	rebooted := watched(t, tracetest.Sleeps(1000, 1400))
	rebooted.Meta.Host.BootID, rebooted.Meta.WallStart = "another", rebooted.Meta.WallStart+int64(2*time.Hour)
	rebooted.Segments(t, folder, 20*time.Second)

	r := load(t, model.Options{}, folder)
	var got []string
	for _, f := range r.Findings {
		got = append(got, fmt.Sprint(f.Host.Name, " ", f.Time().Format(time.TimeOnly), " ", f.Duration.Round(100*time.Millisecond)))
	}
	for _, gap := range r.Job.Gaps {
		got = append(got, fmt.Sprint(gap.Reason, " until ", gap.To.Format(time.TimeOnly)))
	}
	want := []string{"host1 00:00:58 2s", "host1 01:00:01 300ms", "host1 02:00:01 400ms", "restart until 01:00:00", "reboot until 02:00:00"}
	if !slices.Equal(got, want) || r.Judged || r.RunTime().Round(time.Second) != 3*time.Minute || len(r.Job.Warnings) != 1 {
		t.Errorf("%q in %v: %s; %q", got, r.RunTime(), r.Verdict, r.Job.Warnings)
	}

	start := r.Job.WallTime(0)
	last := load(t, model.Options{Window: model.Window{Since: start.Add(2 * time.Hour)}}, folder)
	if len(last.Findings) != 1 || !last.Judged {
		t.Errorf("since the reboot: %s", last.Verdict)
	}
	dead := load(t, model.Options{Window: model.Window{Since: start.Add(2*time.Hour + 30*time.Second), Until: start.Add(3 * time.Hour)}}, folder)
	if len(dead.Findings) != 0 || dead.Judged || !strings.Contains(dead.Verdict, "1 gap") {
		t.Errorf("a window that outlasts the watch: %s", dead.Verdict)
	}
	_, err = merge.Load([]string{folder}, model.Options{Window: model.Window{Since: start.Add(10 * time.Minute), Until: start.Add(20 * time.Minute)}})
	if err == nil || !strings.Contains(err.Error(), "nothing was recorded from 2026-01-01 00:10:00 UTC") {
		t.Errorf("a window within a gap: %v", err)
	}
}

func TestWindowReadsOnlyItsSegments(t *testing.T) {
	client, _ := tracetest.Connect("rxe")
	recording, folder := tracetest.Record(t, client.Does(tracetest.Sleeps(1000, 2000), tracetest.Sleeps(3600_000, 3601_000), "7200s sample"))[0], t.TempDir()
	recording.Segments(t, folder, 5*time.Minute)
	since := time.Unix(0, recording.Meta.WallStart).Add(59 * time.Minute)
	r := load(t, model.Options{Window: model.Window{Since: since, Until: since.Add(2 * time.Minute)}}, folder)
	if parts := len(r.Job.Hosts[0].Source.Parts()); parts != 2 || len(r.Findings) != 1 || r.Latency[0].Histogram.TotalCount() != 1 {
		t.Errorf("%d segments: %s", parts, r.Verdict)
	}
}

func TestRepeatsAreFolded(t *testing.T) {
	const repeats = 2*MostRepeats + 500
	client, server := tracetest.Connect("rxe")
	var total time.Duration
	for i := range repeats {
		at, length := 100+1000*i, 700+i*37%200
		total += time.Duration(length)*time.Millisecond + 50*time.Microsecond
		client = client.Does(refused(at, at+length))
		server = server.Does(tracetest.Sleeps(at+2, at+length-1))
	}
	// The shortest stall of all has a cause of its own.
	paths := tracetest.Files(t, client.Does(tracetest.Sleeps(1000_020, 1000_050)), server)
	for _, budget := range []int{1 << 20, 200} {
		r := load(t, model.Options{Budget: budget}, paths...)
		var got []string
		for _, g := range r.Groups {
			got = append(got, fmt.Sprint(g.Cause, " ", g.Consequence, " ", g.Count))
		}
		if want := []string{"rnr-retry false 2500", "peer-late false 1", "peer-late true 2500"}; !slices.Equal(got, want) || r.Groups[0].Total != total {
			t.Fatalf("budget %d: %q in %v, want %v", budget, got, r.Groups[0].Total, total)
		}
		if len(r.Findings)+r.Folded != 2*repeats+1 || len(r.Findings) > 2*MostRepeats+50 || r.PairRanking[0].Stalls != 2*repeats+1 ||
			r.Worst().Duration < 899*time.Millisecond || !strings.Contains(fmt.Sprint(r.Job.Warnings), "folded") || r.Job.Sliced() != (budget == 200) {
			t.Errorf("budget %d: %d listed, %d folded; %v; %q", budget, len(r.Findings), r.Folded, r.PairRanking, r.Job.Warnings)
		}
		for _, f := range r.Findings {
			for _, other := range append(slices.Clone(f.WaitsOn), f.CausedBy) {
				if other != nil && (other.ID == 0 || r.Findings[other.ID-1] != other) {
					t.Fatalf("budget %d: finding %d points outside the report", budget, f.ID)
				}
			}
			if f.Summary == "" || !slices.ContainsFunc(f.Host.Waits, func(w *model.Wait) bool { return w.Touches(f.stall.Span) }) {
				t.Fatalf("budget %d: finding %d lacks its words or its wait", budget, f.ID)
			}
		}
	}
}
