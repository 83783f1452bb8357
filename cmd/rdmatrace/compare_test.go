package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// wantComparison takes phrases with | between them. One that begins with ! must be absent.
func wantComparison(t *testing.T, arguments string, status int, phrases string) {
	t.Helper()
	got, stdout, stderr := runForOutput("compare --fail-on-regression " + arguments)
	output := strings.Join(strings.Fields(stdout+stderr), " ")
	for phrase := range strings.SplitSeq(phrases, "|") {
		if bare, banned := strings.CutPrefix(phrase, "!"); got != status || strings.Contains(output, bare) == banned {
			t.Fatalf("%s: status %d, want %d and %q:\n%s", arguments, got, status, phrase, stdout+stderr)
		}
	}
	if status == exitUsage {
		return
	}
	got, stdout, _ = runForOutput("compare --json " + arguments)
	var c struct {
		Verdict           string
		Regressed, Judged bool
	}
	check(t, json.Unmarshal([]byte(stdout), &c))
	if got != 0 || !strings.HasPrefix(output, c.Verdict) || c.Regressed != (status == exitMatched) || !c.Regressed && c.Judged != (status == 0) {
		t.Errorf("%s: without the gate, status %d and %+v", arguments, got, c)
	}
}

// The recordings are from the software ConnectX in a busy Linux 6.1 guest, and are redacted. The MPI runs are of
// 'job compute stuck', and twice 'job compute'. The ping-pongs are lockstep, and prepost with --min-rnr-timer 12.
func TestCompareRealRuns(t *testing.T) {
	bundle := filepath.Join(t.TempDir(), "after.tar.gz")
	t.Chdir("testdata/compare")
	if status, _, stderr := runForOutput("bundle -o " + bundle + " mpi-after.rdt"); status != 0 {
		t.Fatal(stderr)
	}
	wantComparison(t, "mpi-before.rdt "+bundle, 0, "No regression: straggler went (not certain)|too short|same settings")
	wantComparison(t, "mpi-after.rdt mpi-before.rdt", 0, "No regression: straggler appeared")
	wantComparison(t, "mpi-after.rdt mpi-again.rdt", 0, "no clear change|scheduler same|!Note")
	wantComparison(t, "mpi-again.rdt mpi-after.rdt", 0, "no clear change|!Note")
	wantComparison(t, "pingpong-before.rdt pingpong-after.rdt", 0,
		"No regression: rnr-retry went BEFORE|min_rnr_timer: 0 (655.36 ms) -> 12 (0.64 ms)|wait before mlx5 244 2.3 ms 666.9 ms - 672.1 ms after mlx5 5270")
	wantComparison(t, "pingpong-after.rdt pingpong-before.rdt", exitMatched, "Regression: rnr-retry appeared|BEFORE lasted 1.60 s")
	wantComparison(t, "mpi-after.rdt pingpong-after.rdt", 0, "Stalls count from 200.0 ms in both|Processes with QPs: 3 -> 1|!scheduler")
	const corpus = "../../../../internal/analyse/diagnose/testdata/corpus/"
	if _, stdout, _ := runForOutput("compare --json mpi-after.rdt " + corpus + "connectx-calls.rdt"); !strings.Contains(stdout, "traced each post") {
		t.Errorf("no word of --calls in:\n%s", stdout)
	}
	wantComparison(t, "mpi-after.rdt", exitUsage, "name two runs")
}

// refusals is a client that waits out so many RNR timers of a length in milliseconds, one each second.
func refusals(count, length int) (lines string) {
	for i := range count {
		at := 100 + 1000*i
		lines += tracetest.Sleeps(at, at+length+2) + fmt.Sprintf("%dms transport step=rnr-nak-received psn=%d backoff_ns=%dms\n"+
			"+%[3]dms transport step=resent psn=%[2]d\n+10us transport step=recovered psn=%[2]d\n", at+1, i, length)
	}
	return lines
}

// slowVerbs is so many registrations of a length in milliseconds, one each second.
func slowVerbs(count, length int) (lines string) {
	for i := range count {
		lines += fmt.Sprintf("%dms wait verb=ibv_reg_mr channel=0 duration_ns=%dms\n", 999+1000*i, length)
	}
	return lines
}

func TestCompareGate(t *testing.T) {
	const failure, lost = "500ms completion status=10", "2s lost count=9 reason='ring buffer full' window_ns=1s"
	type run struct {
		seconds int
		lines   string
		adjust  func(*event.Meta)
	}
	blind := func(meta *event.Meta) { tracetest.End{}.Without(event.SeesVerbs).Adjust(meta) }
	usual := func(meta *event.Meta) { meta.Host.Devices[0].Ports[0].MTU = 1024 }
	upgraded := func(meta *event.Meta) {
		meta.Host.Name, meta.Host.Kernel, meta.Host.Devices[0].Firmware, meta.Host.Devices[0].Ports[0].MTU = "other", "6.12", "2.0\x1b", 4096
	}
	for _, c := range []struct {
		name          string
		before, after run
		status        int
		phrases       string
	}{
		{"one new fault", run{10, "", nil}, run{10, refusals(1, 40), nil}, exitMatched, "rnr-retry appeared"},
		{"a new failure", run{10, "", nil}, run{10, failure, nil}, exitMatched, "completion-error appeared"},
		{"more at the same rate", run{10, refusals(5, 600), nil}, run{100, refusals(50, 600), nil}, 0, "rnr-retry same 5 -> 50 30 -> 30"},
		{"fewer at a higher rate", run{200, refusals(12, 600), nil}, run{10, refusals(10, 600), nil}, exitMatched, "rnr-retry got worse"},
		{"more at a lower rate", run{10, refusals(10, 600), nil}, run{200, refusals(12, 600), nil}, 0, "rnr-retry got better BEFORE"},
		{"as many but longer", run{10, refusals(2, 40), nil}, run{10, refusals(2, 600), nil}, exitMatched, "rnr-retry got worse"},
		{"more but shorter", run{50, refusals(10, 600), nil}, run{50, refusals(50, 20), nil}, 0, "rnr-retry got better"},
		{"a difference of chance", run{10, refusals(1, 600), nil}, run{10, refusals(3, 600), nil}, 0, "worse (not certain)|too short to tell"},
		{"a baseline too short", run{2, "", nil}, run{100, refusals(1, 600), nil}, exitFailed, "cannot be judged: BEFORE is too short"},
		{"a busy host", run{10, "", nil}, run{10, slowVerbs(9, 60), nil}, 0, "slow-verb appeared, slight"},
		{"one long stall of a common cause", run{10, slowVerbs(9, 20), nil}, run{10, slowVerbs(1, 900), nil}, exitMatched, "slow-verb got worse"},
		{"the same set-up in a shorter run", run{200, slowVerbs(5, 400), nil}, run{6, slowVerbs(5, 400), nil}, 0, "slow-verb worse, slight"},
		{"a blind baseline", run{10, "", blind}, run{10, slowVerbs(3, 900), nil}, exitFailed, "BEFORE could not see slow-verb|only AFTER could see"},
		{"a fault that can no longer be seen", run{10, slowVerbs(9, 900), nil}, run{10, "", blind}, exitFailed, "went (not certain)|AFTER could not see"},
		{"a baseline that was cut", run{10, "9s note topic=size-limit-reached", nil}, run{10, refusals(1, 600), nil}, exitMatched, "appeared|BEFORE may lack"},
		{"a baseline that lost events", run{10, lost, nil}, run{10, refusals(1, 600), nil}, exitFailed, "appeared (not certain)"},
		{"lost events", run{10, "", nil}, run{10, lost, nil}, exitFailed, "No verdict|AFTER may lack findings"},
		{"another host", run{10, "", usual}, run{10, "", upgraded}, 0, `Kernel: 6.1.0-test -> 6.12|Firmware: none recorded -> 2.0\x1b|MTU: 1024 -> 4096|!other`},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			for name, r := range map[string]run{"a": c.before, "b": c.after} {
				client, _ := tracetest.Connect("rxe")
				client.Adjust = r.adjust
				recording := tracetest.Record(t, client.Does(r.lines, fmt.Sprintf("%ds sample", r.seconds)))[0]
				check(t, os.Mkdir(name, 0o700))
				check(t, os.WriteFile(name+"/t.rdt", tracetest.Encode(t, recording.Meta, recording.Events), 0o600))
			}
			wantComparison(t, "a b", c.status, c.phrases)
		})
	}
}

func TestCompareTakesAWatchsFolder(t *testing.T) {
	watchFolder(t)
	wantComparison(t, "--since 15m w w", 0, "rnr-retry same 1 -> 1|a recording in common")
	wantComparison(t, "w w", exitFailed, "Nothing is known of 1 gap")
}
