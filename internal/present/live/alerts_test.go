package live

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// alertsOf plays a watch's recording, and gives the lines and the time that was counted for each cause.
func alertsOf(t *testing.T, length time.Duration, ends ...tracetest.End) (lines []line, lost map[string]time.Duration) {
	recording, lost := tracetest.Record(t, ends...)[0], map[string]time.Duration{}
	recording.Meta.Stall, recording.Meta.Segment = int64(250*time.Millisecond), &event.Segment{Spells: true}
	synctest.Test(t, func(t *testing.T) {
		w, events := newWatcher(t, recording.Meta), recording.Events
		for now := pollPeriod; now <= length; now += pollPeriod {
			time.Sleep(pollPeriod)
			for ; len(events) > 0 && events[0].Time <= int64(now); events = events[1:] {
				w.Add(&events[0])
			}
			w.Add(new(event.New(int64(now), event.Sample{Port: 1})))
			for _, alert := range w.Alerts() {
				if lost[string(alert.Cause)] += alert.Added; alert.New {
					lines = append(lines, line{now, alert.Line()})
				}
			}
		}
		if len(w.alerts.stalls) > 1 {
			t.Errorf("%d processes are remembered", len(w.alerts.stalls))
		}
	})
	return lines, lost
}

const stuckSend = "work=stuck outstanding=1 signalled=1 oldest=send oldest_signalled=1 messages=1 bytes=64 capacity=16 used=1"

func TestEachFindingIsOneAlert(t *testing.T) {
	client, _ := tracetest.Connect("mlx5")
	client = client.Sampled()
	var want []string
	for at := 1000; at <= 30_000; at += 1000 {
		client = client.Does(tracetest.Stands("send_queue", at, at+600, stuckSend), tracetest.Counts(at, "rnr_nak_retry_err"))
		want = append(want, "rnr-retry (likely): client")
	}
	lines, lost := alertsOf(t, 2*time.Minute, client)
	wantLines(t, lines, want...)
	if lines[0].at > 1600*time.Millisecond || lost["rnr-retry"] < 18*time.Second || lost["rnr-retry"] > 24*time.Second || len(lost) != 1 {
		t.Errorf("the first line is %v, and the time lost is %v", lines[0], lost)
	}
}

func TestAHangIsAlertedAgainOnlyForItsCause(t *testing.T) {
	client, _ := tracetest.Connect("mlx5")
	client = client.Sampled().Does("1ms qp_attr timeout=14", tracetest.Stands("send_queue", 1000, 0, stuckSend))
	for at := 2500; at < 5000; at += 537 {
		client = client.Does(tracetest.Counts(at, "local_ack_timeout_err"))
	}
	lines, lost := alertsOf(t, 10*time.Minute, client)
	wantLines(t, lines, "undetermined: client", "retransmit (likely): client")
	if lost["retransmit"] < 9*time.Minute || lost["retransmit"]+lost["undetermined"] > 10*time.Minute {
		t.Errorf("the time lost is %v", lost)
	}
}

func TestAnAlertWaitsForItsThreadsSamples(t *testing.T) {
	client, server := tracetest.Loopback("mlx5")
	client = client.Sampled().Does(tracetest.Is("polling drives=1", 1000, 0))
	server = server.Sampled().Does("2us process ranked=1 rank=7", tracetest.Stands("completion_queue", 1000, 0, "unpolled=1 receives=1"),
		"1450ms activity doing=stopped drives=1 since_age_ns=450ms before_age_ns=450ms")
	lines, _ := alertsOf(t, 5*time.Second, client, server)
	wantLines(t, lines, "scheduler (confirmed): server")
	wantLines(t, lines, ", rank 7)")
}

func TestRetriesBelowTheThresholdAreNoAlert(t *testing.T) {
	for driver, counter := range map[string]string{"rxe": "completer_retry_err", "mlx5": "roce_adp_retrans"} {
		client, _ := tracetest.Connect(driver)
		client = client.Sampled().Does("1ms qp_attr timeout=14")
		// Soft-RoCE's timer fires all the time on a busy QP.
		for at, gap := 1000, map[string]int{"rxe": 100, "mlx5": 1000}[driver]; at < 4000; at += gap {
			client = client.Does(tracetest.Counts(at, counter))
		}
		if lines, lost := alertsOf(t, time.Minute, client); len(lines)+len(lost) > 0 {
			t.Errorf("%s gives %v and %v", driver, lines, lost)
		}
	}
}

func TestIdlePeersAreNoAlert(t *testing.T) {
	_, server := tracetest.Connect("mlx5")
	asleep := fmt.Sprintf("1300ms waiting age_ns=300ms flags=%d", event.WaitSampled)
	for name, idle := range map[string]tracetest.End{
		"a sleeper":                      server.Sampled().Does(asleep, tracetest.Stands("completion_queue", 1000, 0, "armed=next")),
		"a sleeper whose CQ is not read": server.Sampled().Does(asleep, "1s completion_queue motion=unreadable"),
		"a poller":                       server.Sampled().Does(tracetest.Is("polling drives=1", 1000, 0), tracetest.Stands("completion_queue", 1000, 0, "")),
	} {
		if lines, lost := alertsOf(t, time.Minute, idle); len(lines)+len(lost) > 0 {
			t.Errorf("%s gives %v and %v", name, lines, lost)
		}
	}
}
