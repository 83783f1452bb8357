package tracks

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/present/scope"
)

const oneSend = "work=pending outstanding=1 signalled=1 oldest=send oldest_signalled=1 messages=1 capacity=16 used=1"

func choose(t *testing.T, tracks, states int, lines ...string) Choice {
	t.Helper()
	client, _ := tracetest.Connect("mlx5")
	job, err := merge.Load(tracetest.Files(t, client.Sampled().Does(lines...)), model.Options{})
	if err != nil {
		t.Fatal(err)
	}
	request := Request{Findings: diagnose.Diagnose(job).ByImportance(), Others: true, Tracks: tracks, States: states}
	for _, f := range request.Findings {
		request.Scopes = append(request.Scopes, scope.Of(job, f))
	}
	return Choose(job, request)
}

func outline(c Choice) (lines []string) {
	ms := func(ns int64) time.Duration { return time.Duration(ns).Round(time.Millisecond) }
	for _, t := range c.Tracks {
		for _, s := range t.Stretches {
			lines = append(lines, fmt.Sprintf("%s %s, %v-%v, %s %d: %s", t.Owner(), t.Of, ms(s.Start), ms(s.End), s.Look, s.Depth, s.Words))
		}
	}
	return lines
}

func TestOnlyAQueueThatStandsStillHasADepth(t *testing.T) {
	got := outline(choose(t, 100, 100,
		// This state is told 900 ms late, and twice.
		"1900ms send_queue motion=still since_age_ns=900ms before_age_ns=1s "+oneSend,
		"1901ms send_queue motion=still since_age_ns=901ms before_age_ns=1001ms "+oneSend+" work=stuck",
		tracetest.From(2000, "send_queue motion=moving outstanding=5"),
		tracetest.Stands("receive_queue", 500, 1000, "posted=0"),
		tracetest.From(2000, "receive_queue motion=still posted=-1"),
		tracetest.From(1000, "completion_queue motion=unreadable why=compressed"),
		"1ms qp qpn=30 type=RC srq=1 shared_queue=1\n1ms qp qpn=31 type=RC srq=1 shared_queue=1",
		tracetest.From(200, "receive_queue qpn=0 shared=1 motion=still posted=7"),
		tracetest.Is("asleep detail=read", 1000, 1500), tracetest.Is("polling", 2000, 0),
		"2500ms qp_destroy\n3s sample"))
	if diff := cmp.Diff([]string{
		"client 10 activity, 950ms-1.55s, doing -1: asleep in read",
		"client 10 activity, 1.95s-3s, doing -1: polling CQ 1",
		"mlx5_0 QP 17 sends, 0s-950ms, moving -1: moving",
		"mlx5_0 QP 17 sends, 950ms-1.95s, depth 1: 1 send outstanding, a signalled send",
		"mlx5_0 QP 17 sends, 1.95s-2.5s, moving -1: moving",
		"mlx5_0 QP 17 receives, 0s-450ms, moving -1: moving",
		"mlx5_0 QP 17 receives, 450ms-1.05s, depth 0: 0 receives posted",
		"mlx5_0 QP 17 receives, 1.05s-1.95s, moving -1: moving",
		"mlx5_0 QP 17 receives, 1.95s-2.5s, unknown -1: receives still, and how many are posted not known",
		"CQ 1 completions, 0s-950ms, moving -1: moving",
		"CQ 1 completions, 950ms-3s, unknown -1: unreadable: its entries are compressed",
		"SRQ 1 receives, 150ms-3s, depth 7: 7 receives posted",
	}, got); diff != "" {
		t.Error(diff)
	}
}

func TestACQOfUnknownDepthDoesNotReadAsEmpty(t *testing.T) {
	got := outline(choose(t, 100, 100, tracetest.From(1000, "completion_queue motion=still unpolled=-1"), "3s sample"))
	if want := "CQ 1 completions, 950ms-3s, unknown -1: the CQ still, and how many completions lie in it not known"; !slices.Contains(got, want) {
		t.Errorf("%q is not among %q", want, got)
	}
}

func TestAnSRQEndsWithTheLastOfItsQPs(t *testing.T) {
	got := outline(choose(t, 100, 100, "1ms qp qpn=30 type=RC srq=1 shared_queue=1\n1ms qp qpn=31 type=RC srq=1 shared_queue=1",
		tracetest.From(200, "receive_queue qpn=0 shared=1 motion=still posted=7"), "1s qp_destroy qpn=31\n2s qp_destroy qpn=30\n3s sample"))
	if want := "SRQ 1 receives, 150ms-2s, depth 7: 7 receives posted"; !slices.Contains(got, want) {
		t.Errorf("%q is not among %q", want, got)
	}
}

func TestAStateWhoseEndMayBeLostIsNotKnown(t *testing.T) {
	got := outline(choose(t, 100, 100, tracetest.Stands("receive_queue", 200, 400, "posted=2"), tracetest.Stands("receive_queue", 1000, 0, "posted=0"),
		"2s lost count=3 window_ns=10ms\n3s sample"))
	for _, want := range []string{
		"mlx5_0 QP 17 receives, 150ms-450ms, depth 2: 2 receives posted",
		"mlx5_0 QP 17 receives, 950ms-3s, unknown -1: 0 receives posted, at first; events were lost",
	} {
		if !slices.Contains(got, want) {
			t.Errorf("%q is not among\n%s", want, strings.Join(got, "\n"))
		}
	}
}

func TestAFindingKeepsItsStateAmongTenThousandQPs(t *testing.T) {
	var crowd strings.Builder
	for qpn := 100; qpn < 10_100; qpn++ {
		fmt.Fprintf(&crowd, "1ms qp qpn=%d type=RC\n2ms send_queue qpn=%[1]d motion=still work=done\n", qpn)
	}
	// These are all longer than the finding.
	for at := 1000; at < 100_000; at += 1000 {
		crowd.WriteString(tracetest.Stands("send_queue", at, at+400, "work=done"))
	}
	c := choose(t, 5, 10, crowd.String(), tracetest.Stands("send_queue", 100_000, 100_100, oneSend), "101s sample")
	got := outline(c)
	const stuck = "mlx5_0 QP 17 sends, 1m39.95s-1m40.15s, depth 1: 1 send outstanding, a signalled send"
	if len(c.Tracks) != 5 || c.OmittedTracks != 10_003-5 || !slices.Contains(got, stuck) {
		t.Fatalf("%d tracks are left out, and these kept:\n%s", c.OmittedTracks, strings.Join(got, "\n"))
	}
	sends, kept, all := c.Tracks[0].Stretches, 0, 0
	for i, s := range sends {
		if all += s.States; s.Look != Omitted {
			kept++
		}
		if i > 0 && s.Start != sends[i-1].End {
			t.Errorf("a hole lies before %+v", s)
		}
	}
	if kept != 6 || all != 201 || c.OmittedStates != c.OmittedTracks+all-kept {
		t.Errorf("%d of %d states are kept, and %d left out in all", kept, all, c.OmittedStates)
	}
}
