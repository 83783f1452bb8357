package diagnose

import (
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

func TestALinkFlapIsOneRoot(t *testing.T) {
	const (
		down, up = "5s async code=IBV_EVENT_PORT_ERR\n", "6s async code=IBV_EVENT_PORT_ACTIVE\n"
		end      = "20s sample"
	)
	resends := steps(9400, "local_ack_timeout_err")
	checkRules(t, []ruleCase{
		{"under a poller", ends{mlxClient.Does(down, up, resends, end)},
			"client async-error confirmed; client retransmit likely estimated after client", "came back after 1.00 s|was down at the time"},
		{"at the peer", ends{mlxClient.Does(resends, end), mlxServer.Does(down, up)},
			"server async-error confirmed; client retransmit likely estimated after server", "mlx5_0 on host2"},
		{"at both ends of a cable", ends{mlxClient.Does(down, up, end), mlxServer.Does("5010ms async code=IBV_EVENT_PORT_ERR", up)},
			"client async-error confirmed; server async-error confirmed after client", ""},
		{"announced twice, and never over", ends{mlxClient.Does(down, "+1ms async code=IBV_EVENT_PORT_ERR", end)},
			"client async-error confirmed", "not seen to come back"},

		{"a loss long afterwards", ends{mlxClient.Does(down, up, steps(19000, "local_ack_timeout_err"), end)},
			"client async-error confirmed; client retransmit likely estimated", "!was down at the time"},
		{"another port", ends{mlxClient.Does("5s async code=IBV_EVENT_PORT_ERR port=2", resends, end)}, "client retransmit likely estimated", ""},
		{"a port that only comes up", ends{mlxClient.Does(up, end)}, "", ""},
	})
}

func TestARecordedFlapIsOneRoot(t *testing.T) {
	r := diagnoseEvents(recordings{tracetest.Load(t, "testdata/corpus/connectx-faults.rdt")})
	var roots []string
	for _, f := range r.Findings {
		if f.Cause == rules.Retransmit && f.CausedBy != nil {
			roots = append(roots, f.CausedBy.Summary)
		}
	}
	if len(roots) != 1 || !strings.Contains(roots[0], "Port 1 came back after 4.80 s") {
		t.Errorf("the resends follow from %q", roots)
	}
}

func TestADeviceThatComesLaterIsDescribed(t *testing.T) {
	const added = `device_added device=0 description='{"index":0,"name":"rxe7","driver":"rxe"}'`
	late := client
	late.Adjust = func(meta *event.Meta) { meta.Host.Devices[0].Index = 9 }
	stalls := late.Does(sleeps(100, 756), backsOff)
	for _, when := range []string{"0 ", "50ms "} {
		r := diagnoseEvents(tracetest.Record(t, stalls.Does(when+added)))
		if f := r.Worst(); inBrief(f) != "client rnr-retry confirmed" || f.QP.DeviceName != "rxe7" {
			t.Errorf("announced at %s: %s on %s", when, inBrief(f), f.QP.DeviceName)
		}
		wantPhrases(t, strings.Join(r.Coverage[0].Seen, "\n"), "rxe7 (rxe): every completion")
	}
	wantPhrases(t, strings.Join(diagnoseEnds(t, stalls).Coverage[0].Unseen, "\n"), "device 0: its retries|!()")
}

func TestALaterStepEndsAPhaseWhoseEndWasMissed(t *testing.T) {
	const rest = "101ms reply-arrived, 101ms established, 9s closed"
	for _, missed := range []string{"step=address-resolved", "step=route-resolved"} {
		wantCM(t, cmFindings(t, strings.Replace(cmClient(rest), "cm conn=1 "+missed, "sample", 1)), "")
	}
	wantCM(t, cmFindings(t, "", cmServer("1ms request-arrived, 1ms request-queued, 2ms reply-sent, 3ms established, 9s closed")), "")
}

func TestAProcessThatDiedIsNotStillWaiting(t *testing.T) {
	for ending, want := range map[string]string{
		"900ms exit signal=6": "killed by signal 6|!still waiting|!not over",
		"900ms exit":          "process exited|!still waiting",
		"900ms sample":        "is still waiting|not over",
	} {
		f := diagnoseEnds(t, client.Does("110ms waiting age_ns=10ms", ending)).Worst()
		wantPhrases(t, f.Story[len(f.Story)-1].Text+" "+f.Unfinished(), want)
	}
}

func TestAStallWithNoLengthIsNotGivenOne(t *testing.T) {
	f := &Finding{Cause: rules.Retransmit, Confidence: Likely}
	wantPhrases(t, (&Group{Cause: f.Cause, Confidence: f.Confidence, Findings: []*Finding{f}, Count: 1, Longest: f}).headline(1e9), "1 stall of unknown length|!0 ns")
}

func TestSetUpCanBeLeftOut(t *testing.T) {
	r := diagnoseEnds(t, client.Does("500ms wait verb=ibv_create_qp duration_ns=400ms", sleeps(600, 700)))
	wantPhrases(t, r.Verdict, "400.0 ms")
	trimmed := r.WithoutSetUp()
	if len(trimmed.Findings) != 1 || trimmed.Worst().ID != 2 || !strings.Contains(trimmed.Verdict, " of a 700.0 ms run: the peer had not yet sent") || len(r.Groups) != 2 {
		t.Errorf("got %q", trimmed.Verdict)
	}
}
