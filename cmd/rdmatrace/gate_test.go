package main

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
)

func traceOf(t *testing.T, driver string, lines ...string) []byte {
	client, _ := tracetest.Connect(driver)
	recording := tracetest.Record(t, client.Does("1s wait duration_ns=80us", "5s sample").Does(lines...))[0]
	return tracetest.Encode(t, recording.Meta, recording.Events)
}

func TestAGatePassesOnlyWhatItCouldJudge(t *testing.T) {
	const lost = "2s lost count=37000 reason='ring buffer full' window_ns=100ms "
	refused := tracetest.Sleeps(100, 756) + tracetest.Counts(112, "rnr_nak_retry_err")
	unused := tracetest.Bytes(t, tracetest.Meta(1), "1s sample")
	for _, c := range []struct {
		name            string
		trace           []byte
		causes          string
		status          int
		judged          bool
		verdict, stderr string
	}{
		{"healthy", traceOf(t, "mlx5"), "any", 0, true, "No stalls", ""},
		{"cut", tracetest.CutShort(traceOf(t, "mlx5")), "any", exitFailed, false, "cut short", "full disk"},
		{"cut before RDMA was used", tracetest.CutShort(unused), "any", exitFailed, false, "cut short", "cannot be judged"},
		{"cut after a match", tracetest.CutShort(traceOf(t, "mlx5", refused)), "any", exitMatched, false, "(likely); the trace was cut short", "matched"},
		{"at its size limit", traceOf(t, "mlx5", "5s note topic=size-limit-reached"), "any", exitFailed, false, "cut short by --max-size", "larger"},
		{"thinned near its size limit", traceOf(t, "mlx5", "4s note topic=size-limit"), "any", 0, true, "No stalls", ""},
		{"lost events", traceOf(t, "mlx5", lost), "rnr-retry", exitFailed, false, "events are missing", "ring buffer full"},
		{"lost events of another cause", traceOf(t, "mlx5", lost+"probes=connections"), "rnr-retry", 0, false, "events are missing", ""},
		{"lost events of that cause", traceOf(t, "mlx5", lost+"probes=connections"), "cm-retry", exitFailed, false, "events are missing", "37"},
		{"lost events of an unused driver", traceOf(t, "mlx5", lost+"probes=rxe"), "any", 0, true, "No stalls", ""},
		{"a stopped recorder", traceOf(t, "rxe", "4s absence window_ns=2s"), "missed-wakeup", exitFailed, false, "did not run for 2.00 s", "CPU"},
		{"a recorder that was late", traceOf(t, "rxe", "4s absence window_ns=200ms"), "any", 0, true, "No stalls", ""},
		{"no RDMA", unused, "any", 0, true, "No traced process used RDMA", "warning: --fail-on had nothing to judge"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			check(t, os.WriteFile("t.rdt", c.trace, 0o600))
			status, stdout, stderr := runForOutput("report --json --html page.html t.rdt --fail-on " + c.causes)
			var report struct {
				Verdict string
				Judged  bool
			}
			check(t, json.Unmarshal([]byte(stdout), &report))
			if status != c.status || report.Judged != c.judged || !strings.Contains(report.Verdict, c.verdict) ||
				!strings.Contains(stderr, c.stderr) || c.stderr == "" && stderr != "" {
				t.Errorf("status %d, %+v and %q", status, report, stderr)
			}
			page, err := os.ReadFile("page.html")
			check(t, err)
			if !strings.Contains(string(page), "<h1>"+report.Verdict) {
				t.Error("the page has another headline")
			}
			if _, stdout, _ = runForOutput("report t.rdt"); !strings.HasPrefix(strings.ReplaceAll(stdout, "\n", " "), report.Verdict) {
				t.Errorf("the text begins otherwise: %s", stdout)
			}
			if _, stdout, _ = runForOutput("timeline t.rdt"); !c.judged && !strings.Contains(stdout, strings.TrimPrefix(c.verdict, "(likely); the")) {
				t.Errorf("the timeline has no caveat: %s", stdout)
			}
		})
	}
}

func TestAGateFailsOnAFolderWithAnUnreadableTrace(t *testing.T) {
	t.Chdir(t.TempDir())
	check(t, os.WriteFile("a.rdt", traceOf(t, "mlx5"), 0o600))
	check(t, os.WriteFile("b.rdt", nil, 0o600))
	if status, stdout, stderr := runForOutput("report --fail-on any ."); status != exitFailed ||
		!strings.Contains(stdout, "could not be read") || !strings.Contains(stderr, "b.rdt") {
		t.Errorf("status %d, %q and %q", status, stdout, stderr)
	}
}

func TestBadValuesAndStreamsAreRefusedWithTheRemedy(t *testing.T) {
	for line, want := range map[string]string{
		"report --stall 10 t.rdt":       `--stall "10": give a number with a unit, such as`,
		"record -a --duration 1day":     "such as 500us",
		"record -a --max-size lots":     "such as 500M",
		"run pingpong --size 4K":        "such as 4096",
		"record -o - -- true":           "mixed into the trace",
		"record -o /dev/stdout -- true": "mixed into the trace",
		"record -a -o /dev/stderr":      "another use",
		"run pingpong -o -":             "mixed into the trace",
	} {
		if status, _, stderr := runForOutput(line); status != exitUsage || !strings.Contains(stderr, want) {
			t.Errorf("%s: status %d and %q", line, status, stderr)
		}
	}
}

func TestMinorGroupsAreFoldedUnlessAllAreAskedFor(t *testing.T) {
	t.Chdir(t.TempDir())
	check(t, os.WriteFile("t.rdt", traceOf(t, "mlx5", tracetest.Sleeps(100, 756), tracetest.Counts(112, "rnr_nak_retry_err"),
		"50ms wait verb=ibv_create_qp duration_ns=11ms", tracetest.Sleeps(3000, 3020)), 0o600))
	if _, stdout, _ := runForOutput("report t.rdt"); strings.Count(stdout, "Fix: ") != 1 ||
		!strings.Contains(stdout, "Also 2 minor stalls, 31.1 ms in all: 1 peer-late, 1 slow-verb.") {
		t.Errorf("folded: %s", stdout)
	}
	if _, stdout, _ := runForOutput("report --all t.rdt"); strings.Count(stdout, "Fix: ") != 3 || strings.Contains(stdout, "minor") {
		t.Errorf("with --all: %s", stdout)
	}
}
