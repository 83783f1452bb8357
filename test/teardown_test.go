package test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab"
)

// On 6.1 the same programs join the recording of the devx case.
func init() { onConnectX("teardown", []lab.Kernel{lab.Linux510, lab.Linux612}, testTeardown) }

// suddenEnds has two functions for a script: one to call before the recorder t is attached, and one after.
// The recorder is stopped while the programs fail and end, so only the probes can have seen their entries.
// The "unseen" ones also begin in that time, and their objects are freed before the recorder can look at them.
const suddenEnds = `
	begin_sudden() {
		./sudden verbs exit >verbs-older & sudden=$!
		await grep -qs ready verbs-older
	}
	was_read() { rdmatrace export --format jsonl t.rdt 2>/dev/null | grep "send_queue.*qpn.:$1,.motion.:.still" >/dev/null; }
	end_sudden() {
		for run in verbs-destroy verbs-reset devx-exit devx-destroy; do
			./sudden ${run/-/ } >$run & sudden+=" $!"
			await grep -qs ready $run
		done
		await was_read $(sed -n s/qpn=//p devx-destroy)
		trap 'kill -CONT $t 2>/dev/null || true' EXIT
		kill -STOP $t
		for pid in $sudden; do kill -USR1 $pid; wait $pid; done
		./sudden verbs exit now >unseen-exit
		./sudden verbs destroy now >unseen-destroy
		kill -CONT $t
	}
`

func buildSudden(t *testing.T, g *guest) {
	hostShell(t, "testdata", "cc -O1 -Wall -Werror sudden.c -libverbs -lmlx5 -o "+lab.Quote(g.path("sudden")))
}

func testTeardown(t *testing.T, g *guest) {
	buildSudden(t, g)
	g.run(recorderFunctions + suddenEnds + `
		begin_sudden
		attach_recorder t -a
		end_sudden
		stop_recorder t`)
	wantSuddenEnds(t, g)
}

// objectEvent is a line of export --format jsonl about a QP or its queues.
type objectEvent struct {
	Kind, Type, State, Status, Request, Why string
	PID, QPN, DEVX, Timeout                 int
	SharedQueue                             int    `json:"shared_queue"`
	DestQPN                                 int    `json:"dest_qpn"`
	DestGID                                 string `json:"dest_gid"`
	RetryCount                              int    `json:"retry_cnt"`
	SendPSN                                 int    `json:"sq_psn"`
}

// eventsOfQP gives the events of each process's first QP, up to its end.
func (g *guest) eventsOfQP(trace string, pids ...int) map[int][]objectEvent {
	g.t.Helper()
	events, owners := map[int][]objectEvent{}, map[int]int{}
	for line := range strings.Lines(g.onHost("export", "--format", "jsonl", trace).Stdout) {
		var e objectEvent
		// Other kinds have other types under some of these keys.
		if err := json.Unmarshal([]byte(line), &e); e.QPN == 0 {
			continue
		} else if err != nil {
			g.t.Fatalf("%v in %s", err, line)
		}
		if e.Kind == "qp" && slices.Contains(pids, e.PID) && events[e.PID] == nil {
			owners[e.QPN] = e.PID
		}
		if pid := owners[e.QPN]; pid != 0 {
			events[pid] = append(events[pid], e)
		}
		if e.Kind == "qp_destroy" {
			delete(owners, e.QPN)
		}
	}
	return events
}

func wantSuddenEnds(t *testing.T, g *guest) {
	t.Helper()
	runs := []string{"verbs-older", "verbs-destroy", "verbs-reset", "devx-exit", "devx-destroy", "unseen-exit", "unseen-destroy"}
	var pids []int
	for _, run := range runs {
		pids = append(pids, g.printed(run, "pid"))
	}
	events, report := g.eventsOfQP("t.rdt", pids...), g.report("t.rdt")
	for i, run := range runs {
		var story []string
		for _, e := range events[pids[i]] {
			switch e.Kind {
			case "error_entry":
				story = append(story, e.Request+": "+e.Status)
			case "qp_destroy":
				story = append(story, "destroyed")
			}
		}
		if want := []string{"RDMA write: local protection error", "destroyed"}; !slices.Equal(story, want) {
			t.Errorf("%s: got %q, want %q", run, story, want)
		}
		if !slices.ContainsFunc(report.Findings, func(f finding) bool {
			return f.PID == pids[i] && f.Cause == "completion-error" && f.Confidence == "confirmed"
		}) {
			t.Errorf("%s has no confirmed completion-error", run)
		}
		if strings.HasPrefix(run, "devx") && !slices.ContainsFunc(events[pids[i]], func(e objectEvent) bool {
			return e.State == "RTS" && e.Timeout == 17 && e.RetryCount == 5 && e.SendPSN == 77
		}) {
			t.Errorf("%s lacks the settings that it gave its QP: %+v", run, events[pids[i]])
		}
	}
}
