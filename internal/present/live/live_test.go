package live

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/retain"
	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

const pollPeriod = 200 * time.Millisecond

type line struct {
	at   time.Duration
	text string
}

// watch plays one host's ends to a Watcher in simulated time, and polls it as the recorder does.
func watch(t *testing.T, length time.Duration, ends ...tracetest.End) (lines []line) {
	recording := tracetest.Record(t, ends...)[0]
	synctest.Test(t, func(t *testing.T) {
		w, events := newWatcher(t, recording.Meta), recording.Events
		sieve := retain.NewSieve(recording.Meta, w.Add)
		for now := pollPeriod; now <= length; now += pollPeriod {
			time.Sleep(pollPeriod)
			for ; len(events) > 0 && events[0].Time <= int64(now); events = events[1:] {
				sieve.Add(&events[0])
			}
			sieve.Advance(int64(now))
			for _, text := range w.Poll() {
				lines = append(lines, line{now, text})
			}
		}
	})
	return lines
}

func newWatcher(t *testing.T, meta event.Meta) *Watcher {
	encoded, _ := json.Marshal(meta)
	w, err := New(trace.Header{Meta: encoded})
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func process(n int) tracetest.End {
	return tracetest.End{Comm: fmt.Sprint("rank", n), Driver: "rxe", Host: 1, N: n, PeerHost: 2, PeerN: 1000}
}

func wantLines(t *testing.T, lines []line, parts ...string) {
	t.Helper()
	if !slices.EqualFunc(lines, parts, func(l line, part string) bool { return strings.Contains(l.text, part) }) {
		t.Fatalf("got %v, want lines with %q", lines, parts)
	}
}

const missesWakeup = "ms cq_state queued=1 armed=no completion_age_ns=5ms"

func TestAHangIsToldWhileItLastsAndAgainWithItsCause(t *testing.T) {
	lines := watch(t, time.Minute, process(1).Does("110ms waiting age_ns=10ms", "20000"+missesWakeup))
	wantLines(t, lines, "in ibv_get_cq_event: no fault seen so far", "in ibv_get_cq_event: missed-wakeup, asleep with a completion queued (confirmed)")
	if lines[0].at > time.Second || lines[1].at > 21*time.Second {
		t.Errorf("the news came late: %v", lines)
	}
}

func TestAnEventThatAnotherThreadTookIsNoMissedWakeup(t *testing.T) {
	pool := process(1).Does("89ms wait duration_ns=1us", "90ms wait tid=11 duration_ns=1us", "110ms waiting age_ns=10ms",
		"111ms cq_state queued=1 completion_age_ns=30ms notify_age_ns=29ms")
	wantLines(t, watch(t, time.Minute, pool), "no fault seen so far")
}

func TestAHangIsToldAlthoughItsThreadWasJustToldOf(t *testing.T) {
	lines := watch(t, time.Minute, process(1).Does(tracetest.Sleeps(100, 500), "610ms waiting age_ns=10ms"))
	wantLines(t, lines, "rank1", "has been waiting")
}

func TestAHangThatEndsInAnExitIsToldOnce(t *testing.T) {
	hung := process(1).Does("110ms waiting age_ns=10ms", "111"+missesWakeup, "7990ms wait duration_ns=7890ms flags=2", "8100ms exit")
	wantLines(t, watch(t, time.Minute, hung), "missed-wakeup")
}

func TestALongHangKeepsItsCause(t *testing.T) {
	client, _ := tracetest.Connect("mlx5")
	client = client.Does("110ms waiting age_ns=10ms")
	for at := 200; at < 60_000; at += 655 {
		client = client.Does(tracetest.Counts(at, "rnr_nak_retry_err"), "+1us sample")
	}
	for _, l := range watch(t, time.Minute, client)[1:] {
		if !strings.Contains(l.text, "rnr-retry") {
			t.Errorf("got %v", l)
		}
	}
}

func TestAnIdleServerIsToldOfLessAndLess(t *testing.T) {
	idle := process(1)
	for second := range 300 {
		idle = idle.Does(tracetest.Sleeps(1000*second+10, 1000*second+990))
	}
	lines := watch(t, 5*time.Minute, idle)
	if len(lines) < 3 || len(lines) > 7 || !strings.Contains(lines[len(lines)-1].text, "more like it") {
		t.Errorf("got %v", lines)
	}
}

func TestBriefStallsOfManyProcessesAreOneTopic(t *testing.T) {
	var ranks []tracetest.End
	for n := 1; n <= 50; n++ {
		ranks = append(ranks, process(n).Does(tracetest.Sleeps(100*n, 100*n+15), fmt.Sprintf("%dms wait verb=ibv_create_qp duration_ns=12ms", 100*n+50)))
	}
	if lines := watch(t, 10*time.Second, ranks...); len(lines) < 2 || len(lines) > 4 {
		t.Errorf("got %v", lines)
	}
}

func TestIdleRanksDoNotCrowdOutAFault(t *testing.T) {
	var ranks []tracetest.End
	for n := 1; n <= 128; n++ {
		ranks = append(ranks, process(n).Does("110ms waiting age_ns=10ms"))
	}
	ranks[127] = ranks[127].Does("111" + missesWakeup)
	wantLines(t, watch(t, time.Minute, ranks...), slices.Concat([]string{"rank128"}, slices.Repeat([]string{"no fault seen"}, burst), []string{"and 117 more waits"})...)
}

func TestFailuresAreToldOnceAndConsequencesNever(t *testing.T) {
	client, server := tracetest.Loopback("rxe")
	lines := watch(t, time.Minute, client.Does("101ms completion status=9"), server.Does("100ms completion status=1"), process(3).Does("8s completion status=10"))
	wantLines(t, lines, "server (pid 20, tid 20): completion-error", "rank3")
}

func TestFallingBehindIsALoss(t *testing.T) {
	recording := tracetest.Record(t, process(1).Does(tracetest.Sleeps(100, 756)))[0]
	w := newWatcher(t, recording.Meta)
	for i := range recording.Events {
		w.Add(&recording.Events[i])
	}
	for i := range int64(2 * longestBacklog) {
		sample := event.New(int64(time.Second)+i, event.Sample{Port: 1})
		w.Add(&sample)
	}
	if w.pending.length != longestBacklog+1 {
		t.Errorf("%d events are pending", w.pending.length)
	}
	if w.Poll(); w.summarizer.Summary().LostEvents == 0 {
		t.Error("the analysis was not told of the loss")
	}
}
