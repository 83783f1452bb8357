package html

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
)

// neglected is a server that leaves a message in its CQ for a second, and later fails.
func neglected(t testing.TB, more ...string) *diagnose.Report {
	client, server := tracetest.Loopback("mlx5")
	return reportOf(t, tracetest.Files(t,
		client.Sampled().Does(tracetest.Is("polling drives=1", 1000, 2000), tracetest.Stands("send_queue", 1000, 2000, "work=done capacity=16"),
			tracetest.From(100, "receive_queue motion=unreadable why=device-memory"), "3s sample").Does(more...),
		server.Sampled().Does(tracetest.Stands("completion_queue", 1000, 2000, "unpolled=3 receives=1"), tracetest.Is("asleep detail=read drives=1", 1000, 2000),
			`1100ms stack sampled=1 frames='[{"function":"read"},{"function":"load_checkpoint","file":"job.c","line":7}]'`,
			"2800ms error_entry window_ns=100ms request=send status=10 vendor_syndrome=136"))...)
}

func testTracks(p *tab) {
	p.hover(p.onTimeline("mlx5_0 QP 18", "2.8e9 - 10e3"))
	p.wantText("#tooltip", "send fails: remote access error, vendor syndrome 136 (0x88)")
	eval[any](p, "chooseFinding(model.findings.find(f => f.cause === 'not-polling'))")
	p.hover(p.onTimeline("server 20 activity", "1.5e9"))
	p.wantText("#tooltip", "asleep in read", "start_within 50 ms", "load_checkpoint")
	p.hover(p.onTimeline("CQ 2 completions", "1.5e9"))
	p.wantText("#tooltip", "3 completions in the CQ", "capacity 16")

	// Only a depth has a floor, and the floor alone is a depth of 0.
	eval[any](p, `window.inked = (name, below) => {
		const row = layout.rows.find(r => r.lane?.name === name), card = pen.getImageData(2, 2, 1, 1).data;
		const line = pen.getImageData(xOf(1.05e9), AXIS_HEIGHT + row.top + below, 100, 1).data;
		return line.filter((red, i) => i % 4 === 0 && card[0] - red > 30).length;
	}`)
	p.want("inked('mlx5_0 QP 17 sends', 18) === 100 && inked('mlx5_0 QP 17 sends', 10) < 3 && inked('CQ 2 completions', 10) === 100")
	p.want("inked('mlx5_0 QP 18 sends', 18) < 3 && inked('mlx5_0 QP 18 sends', 10) > 10")
	p.want("inked('mlx5_0 QP 17 receives', 18) > 10 && inked('mlx5_0 QP 17 receives', 18) < 70")

	eval[any](p, "showOnlyItsLanes(false); setRange(0, 7e3)")
	p.hover(p.onTimeline("mlx5_0 QP 17", "6e3"))
	p.wantText("#tooltip", "state RTS", "timeout 19")
	p.want("!/min_rnr_timer|dest_qpn/.test(byId('tooltip').innerText)")
}

func TestAFindingHasItsTracksAmongManyQPs(t *testing.T) {
	var crowd strings.Builder
	for qpn := 100; qpn < 1100; qpn++ {
		fmt.Fprintf(&crowd, "1ms qp qpn=%d type=RC\n2ms send_queue qpn=%[1]d motion=still work=done\n", qpn)
	}
	most := usualLimits
	most.lanes = 60
	d := dataOf(t, neglected(t, crowd.String()), most)
	f := d.Findings[slices.IndexFunc(d.Findings, func(f listedFinding) bool { return f.Cause == "not-polling" })]
	var names []string
	for _, index := range f.Lanes {
		names = append(names, d.Lanes[index].Name)
	}
	for _, want := range []string{"client 10 activity", "server 20 activity", "mlx5_0 QP 17 sends", "mlx5_0 QP 18 receives", "CQ 2 completions"} {
		if !slices.Contains(names, want) {
			t.Errorf("%q is not among %q", want, names)
		}
	}
	if len(d.Lanes) > 2*most.lanes || d.OmittedTracks != 1008-most.lanes || d.Lanes[f.Own].Name != "server 20 activity" {
		t.Errorf("%d lanes, %d left out, and it opens on %s", len(d.Lanes), d.OmittedTracks, d.Lanes[f.Own].Name)
	}
}

// No pause in a story, of any real recording, may lie over a time in which a counter showed its QP to retry.
func TestCountedResendsAreNoSilence(t *testing.T) {
	checked := 0
	for _, name := range []string{"connectx-failures", "connectx-faults", "connectx-loss", "connectx-queues", "connectx-rnr"} {
		r := recorded(t, name)
		for _, f := range r.Findings {
			if f.QP == nil || !slices.Contains([]rules.Cause{rules.Retransmit, rules.RNRRetry, rules.RetryExceeded, rules.RNRExceeded}, f.Cause) {
				continue
			}
			lines := newStory(r.Job, f, false).Steps
			span := model.Span{Start: f.Start, End: f.End()}
			for _, step := range evidence.StepsOf(merge.End{Host: f.Host, QP: f.QP}, span, driver.RNRReceived, driver.ACKTimeout, driver.AdaptiveResend) {
				checked++
				for i, line := range lines {
					if line.Gap != "" && f.Story[i-1].Until < step.End && step.End < f.Story[i].Time {
						t.Errorf("%s, finding %d: %s pass over a step of %s", name, f.ID, line.Gap, step.Name)
					}
				}
			}
		}
	}
	if checked < 50 {
		t.Errorf("only %d steps were checked", checked)
	}
}

func TestResendsThatAreLeftOutAreNoSilence(t *testing.T) {
	client, _ := tracetest.Connect("rxe")
	client = client.Does("1ms qp_attr timeout=14", tracetest.Sleeps(1000, 3801), "3800ms transport step=recovered psn=5 count=1")
	for i := 1; i < 40; i++ {
		client = client.Does(fmt.Sprintf("%dms transport step=ack-timeout psn=5 count=1 sent_age_ns=70ms", 1000+70*i))
	}
	r := reportOf(t, tracetest.Files(t, client)...)
	steps := newStory(r.Job, r.Worst(), false).Steps
	if slices.ContainsFunc(steps, func(s storyLine) bool { return s.Gap != "" }) ||
		!slices.ContainsFunc(steps, func(s storyLine) bool { return s.Text == "QP 17: 32 more resends, over 2.17 s" }) {
		t.Errorf("the steps are %+v", steps)
	}
}
