package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
)

func TestTimes(t *testing.T) {
	now := time.Date(2026, 3, 10, 1, 30, 0, 0, time.FixedZone("east", 2*3600))
	for text, want := range map[string]string{
		"2h": "2026-03-09T21:30:00Z", "1.5d": "2026-03-08T11:30:00Z", "0s": "2026-03-09T23:30:00Z",
		"01:05": "2026-03-09T23:05:00Z", "01:05:09.5 UTC": "2026-03-09T01:05:09.5Z",
		"2026-01-31": "2026-01-30T22:00:00Z", "2026-01-31 14:05": "2026-01-31T12:05:00Z", "2026-01-31T14:05:09": "2026-01-31T12:05:09Z",
		"2026-01-31 14:05:09 UTC": "2026-01-31T14:05:09Z", "2026-01-31T14:05:09-01:00": "2026-01-31T15:05:09Z",
		"": "", "-2h": "", "2": "", "yesterday": "", "25:00": "", "1e30d": "", "NaNd": "", "2026-02-30": "",
	} {
		got := parseTime(text, now)
		if got.IsZero() != (want == "") || want != "" && got.UTC().Format(time.RFC3339Nano) != want {
			t.Errorf("%q is %v, want %s", text, got, want)
		}
	}
}

// watchFolder makes the folder "w" of a watch that began 30 minutes ago and still runs. Its client waited out an RNR NAK
// at 1 minute, and again across the end of a segment at 20. The second segment has been removed.
func watchFolder(t *testing.T) (began time.Time) {
	t.Chdir(t.TempDir())
	check(t, os.Mkdir("w", 0o700))
	client, _ := tracetest.Connect("rxe")
	for _, at := range []int{60_000, 1199_700} {
		client = client.Does(tracetest.Sleeps(at, at+660), fmt.Sprintf("%dms transport step=rnr-nak-received psn=1 backoff_ns=655360us\n"+
			"+656ms transport step=resent psn=1\n+10us transport step=recovered psn=1", at+1))
	}
	for second := 9; second < 1800; second += 10 {
		client = client.Does(fmt.Sprintf("%ds sample", second))
	}
	recording := tracetest.Record(t, client)[0]
	began = time.Now().Add(-30 * time.Minute)
	recording.Meta.WallStart, recording.Meta.Host.Name = began.UnixNano(), "secret"
	segments := recording.Segments(t, "w", 5*time.Minute)
	newest, err := os.ReadFile(segments[5])
	check(t, err)
	check(t, os.WriteFile(segments[5], tracetest.CutShort(newest), 0o600))
	check(t, os.Remove(segments[1]))
	return began
}

func TestEveryReaderTakesAWatchsFolder(t *testing.T) {
	began := watchFolder(t)
	at := func(minutes time.Duration) string { return began.Add(minutes * time.Minute).Format(time.RFC3339Nano) }
	for _, c := range []struct {
		command    string
		status     int
		has, lacks string
	}{
		{"report w", 0, "2 stalls, 1.32 s of a 1498.0 s run: receiver not ready (confirmed); nothing is known of 1 gap", "cut short"},
		{"report --json w", 0, `"reason": "removed"`, "secret#2"},
		{"report --since 15m w", 0, "(rnr-retry) at " + began.Add(1199_700*time.Millisecond).UTC().Format(time.DateTime), "gap"},
		{"report --since 15m --fail-on any w", exitMatched, "matched 1 finding", "gap"},
		{"report --since 5m --fail-on any w", 0, "This is only of the time from", "rnr-retry)"},
		{"report --since 28m --until 15m --fail-on any w", exitFailed, "cannot be judged: Nothing is known of 1 gap", "No stalls"},
		{"report --until 2h w", exitFailed, "recording began at", "stall"},
		{"report --since 1h --until 2h w", exitUsage, "earlier than", "stall"},
		{"report --since soon w", exitUsage, "how long ago", "stall"},
		{"timeline --since " + at(19) + " w", 0, "Finding 1 of 1: rnr-retry", "of 2"},
		{"export --format jsonl --until " + at(2) + " w", 0, `"kind":"wait"`, `"time_ns":129`},
		{"export --format jsonl --since " + at(21) + " w", 0, `"kind":"qp"`, `"kind":"wait"`},
		{"export --format hlog w", 0, "secret/wait", "secret#2"},
		{"export --format perfetto --since 15m -o p.pftrace w", 0, "only of the time", "gap"},
		{"report --html page.html w", 0, "2 stalls", "secret#2"},
		{"bundle --since 15m -o late.tar.gz w", 0, "Wrote", "gap"},
		{"report late.tar.gz", 0, "1 stall, 660.0 ms of a 1199.0 s run", "gap"},
		{"bundle --redact -o all.tar.gz w", 0, "Wrote", "cut short"},
		{"report all.tar.gz", 0, "2 stalls, 1.32 s of a 1498.0 s run", "secret"},
	} {
		status, stdout, stderr := runForOutput(c.command)
		output := strings.Join(strings.Fields(stdout+stderr), " ")
		if status != c.status || !strings.Contains(output, c.has) || strings.Contains(output, c.lacks) {
			t.Errorf("%s: status %d, want %d and %q without %q:\n%.3000s", c.command, status, c.status, c.has, c.lacks, stdout+stderr)
		}
	}
}

func TestFoldedRepeatsAreCounted(t *testing.T) {
	t.Chdir(t.TempDir())
	file, err := os.Create("t.rdt")
	check(t, err)
	tracetest.PingPong{Host: 1, Peer: 2, Events: 12_000, StallEvery: 1}.Write(t, file)
	check(t, file.Close())
	status, stdout, stderr := runForOutput("report --json --fail-on rnr-retry t.rdt")
	var report struct {
		Verdict  string
		Findings []struct{}
		Folded   []struct{ Count int }
	}
	check(t, json.Unmarshal([]byte(stdout), &report))
	if len(report.Findings) != 1000 || len(report.Folded) != 1 {
		t.Fatalf("%d findings, and %v folded", len(report.Findings), report.Folded)
	}
	all := 1000 + report.Folded[0].Count
	if status != exitMatched || !strings.Contains(stderr, fmt.Sprint(all, " findings")) || !strings.HasPrefix(report.Verdict, fmt.Sprint(all, " stalls")) {
		t.Errorf("status %d of %d: %s; %s", status, all, report.Verdict, stderr)
	}
}
