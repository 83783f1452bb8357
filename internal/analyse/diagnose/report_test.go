package diagnose

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

func TestVerdictAndCoverage(t *testing.T) {
	const (
		quickWait = "1s wait duration_ns=80us"
		hidden    = "1s note topic=data-path-hidden note='pid 10 drives Omni-Path through PSM2: data path not visible'"
	)
	for _, c := range []struct {
		name             string
		job              ends
		verdict, covered string
	}{
		{"healthy", ends{client.Does(quickWait)}, "No stalls of 10.0 ms or more among 1 wait in a 1.00 s run", "all causes can be confirmed|!unseen"},
		{"a poller", ends{client.Does("1s sample")}, "No retries of 10.0 ms or more|waits were not visible", "!all causes"},
		{"a poller beside a sleeper", ends{client.Does(quickWait), server.Does("1s sample")}, "waits were not visible on 1 QP", "!all causes"},
		{"no scheduler probes", ends{client.Without(event.SeesScheduler).Does(quickWait)}, "", "!all causes"},
		{"a poller on mlx5", ends{mlxClient.Does("1s sample")}, "No retry counter stepped|waits were not visible",
			"read every 100.0 ms|delivery is timed from the interrupt|!destroyed at once"},
		{"a hidden data path", ends{hfiClient.Does(quickWait, hidden)}, "data path not visible|!No stalls", "unseen: pid 10 drives Omni-Path"},
		{"lost events", ends{client.Does(quickWait, eventsLost)}, "events are missing|!No stalls", "unseen: 3 events lost (ring buffer full)"},
		{"a missing probe", ends{client.Without(event.SeesRxe).Does(quickWait)}, "",
			"unseen: The probe on rxe_hook (rxe) did not attach: refused|at most likely|whose QP is destroyed at once"},
		{"probes with one problem", ends{client.Without(event.SeesRxe, event.SeesAsync).Does(quickWait)}, "", "and 1 other did not attach: refused"},
		{"repeats", ends{mlxClient.Does(sleeps(100, 756), steps(112, "rnr_nak_retry_err"), sleeps(1344, 2000), steps(1356, "rnr_nak_retry_err"))},
			"2 stalls, 1.31 s of a 2.00 s run: receiver not ready (likely)", ""},
		{"the root before a longer consequence", ends{client.Does(sleeps(100, 756), backsOff), server.Does(sleeps(10, 756))}, "receiver not ready", ""},
		{"a failure before a stall", ends{client.Does(sleeps(100, 756), backsOff, "1s completion status=10")}, "1 failure: work request failed", ""},
		{"a hiccup after a long wait", ends{client.Does("50ms wait verb=ibv_create_qp duration_ns=11ms", sleeps(100, 756))}, "had not yet sent", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := diagnoseEnds(t, c.job...)
			wantPhrases(t, r.Verdict, c.verdict)
			covered := strings.Join(r.Coverage[0].Seen, "\n")
			for _, sentence := range r.Coverage[0].Unseen {
				covered += "\nunseen: " + sentence
			}
			wantPhrases(t, covered, c.covered)
		})
	}
}

func TestRankingChargesWhereTheDelayBegan(t *testing.T) {
	first, near, far, last := chain()
	r := diagnoseEnds(t, first.Does(sleeps(1000, 1100)), near, far, last.Does(sendsLate))
	var got []string
	for _, rank := range append(r.HostRanking, r.PairRanking...) {
		got = append(got, fmt.Sprintf("%s: %d, %s", rank.Name, rank.Stalls, units.Duration(rank.Total)))
	}
	const want = "host3: 2, 1.32 s; host2: 1, 100.0 ms; " +
		"host2 rxe0 QP 19 <-> host3 rxe0 QP 20: 2, 1.32 s; host1 rxe0 QP 17 <-> host2 rxe0 QP 18: 1, 100.0 ms"
	if strings.Join(got, "; ") != want {
		t.Errorf("got %q", got)
	}
}

func TestTwoRecordersOfOneThreadGiveOneFinding(t *testing.T) {
	stalled := client.Does(sleeps(100, 756))
	job, err := merge.Load(append(tracetest.Files(t, stalled), tracetest.Files(t, stalled)...), model.Options{})
	if err != nil {
		t.Fatal(err)
	}
	if findings := Diagnose(job).Findings; len(job.Hosts) != 2 || len(findings) != 1 {
		t.Errorf("%d traces gave %d findings", len(job.Hosts), len(findings))
	}
}

func TestAnRNRWaitIsChargedToTheReceiver(t *testing.T) {
	r := diagnoseEnds(t, client.Does(sleeps(100, 756), backsOff), server.Does(refuses))
	if len(r.HostRanking) != 1 || r.HostRanking[0].Name != "host2" {
		t.Errorf("got %+v", r.HostRanking)
	}
}
