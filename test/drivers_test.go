package test

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/test/standin"
)

// These cases trace the shipped hfi1 and rdmavt code, driven by the stand-in device.
func init() {
	onStandin("driver-counts", allKernels, testDriverCounts)
	onStandin("driver-faults", allKernels, testDriverFaults)
}

func testDriverCounts(t *testing.T, g *guest) {
	g.run(recorderFunctions + `
		attach_recorder t -a
		for path in rdmavt hfi1 hfi1-thread; do
			standin reset
			standin path=$path
			ibv_rc_pingpong -d standin0 -e -c -n 50 >server &
			await_tcp 18515
			ibv_rc_pingpong -d standin0 -e -c -n 50 $IP >client
			wait $!
			standin events >$path.events
			standin completions >$path.completions
		done
		stop_recorder t`)
	count := func(file string) int {
		number, err := strconv.Atoi(strings.TrimSpace(g.read(file)))
		if err != nil || number < 50 {
			t.Fatalf("%s holds %d: %v", file, number, err)
		}
		return number
	}
	want := map[string]int{
		"notify rdmavt":     count("rdmavt.events"),
		"notify hfi1 (IRQ)": count("hfi1.events") + count("hfi1-thread.events"),
		"completion":        count("rdmavt.completions") + count("hfi1.completions") + count("hfi1-thread.completions"),
	}
	got := map[string]int{}
	for _, e := range g.exportedEvents("t.rdt") {
		switch {
		case e.Kind == "completion":
			got[e.Kind]++
		case e.Kind == "notify" && e.IRQ != 0:
			got["notify "+e.Path+" (IRQ)"]++
		case e.Kind == "notify":
			got["notify "+e.Path]++
		}
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}

	r := g.report("t.rdt")
	r.wantComplete()
	r.wantNoAccusation()
	if strings.Contains(string(r.raw), "did not attach") {
		t.Error("a probe did not attach")
	}
	// The device's driver is hfi1, so the events of rdmavt alone count as its own.
	if got, events := r.stage("irq-to-handler", "hfi1").Count, want["notify rdmavt"]+want["notify hfi1 (IRQ)"]; got != events {
		t.Errorf("irq-to-handler counts %d events, want %d", got, events)
	}
	if woken := r.stage("handler-to-wakeup", "hfi1").Count; woken == 0 || woken != r.stage("wakeup-to-run", "hfi1").Count {
		t.Errorf("hfi1 woke %d threads, and %d ran", woken, r.stage("wakeup-to-run", "hfi1").Count)
	}
}

func testDriverFaults(t *testing.T, g *guest) {
	g.run(recorderFunctions + `
		with() { local name=$1 switches=$2; shift 2; standin reset; standin $switches; "$@" -d standin0 >$name; }
		attach_recorder t -a
		with held-hfi1 "path=hfi1 hold_ms=600 hold_after=6 hold=2" rnr healthy
		with late-hfi1 path=hfi1-thread latepeer late
		with rnr path=hfi1 rnr late
		with dropped "path=hfi1 drop_after=6 drop=1" failure healthy
		with wrong-qpn path=hfi1 failure wrong-qpn
		with unarmed path=hfi1 wakeup never-rearmed
		with payloads path=hfi1 rings payloads

		standin reset
		ibv_rc_pingpong -d standin0 -e >/dev/null & echo server.pid=$! >fatal
		await_tcp 18515
		standin fatal=0
		kill $!; wait $! || true
		stop_recorder t`)
	r := g.report("t.rdt")
	r.wantComplete()
	of := func(file, cause string) []finding {
		found := r.where(func(f finding) bool {
			return f.Cause == cause && f.Confidence == "confirmed" && strings.Contains(g.read(file), fmt.Sprintf(".pid=%d\n", f.PID)) &&
				(f.Duration > noiseCeiling || cause == "retry-exceeded" || cause == "async-error")
		})
		if len(found) == 0 {
			t.Fatalf("%s: no confirmed %s", file, cause)
		}
		return found
	}

	wantContains(t, of("held-hfi1", "event-delivery")[0].words(), "work item on CPU", "IRQ", "hfi1 path")
	// A wait of the same length whose event came promptly clears the kernel.
	wantContains(t, r.wantStallOf(g.printed("late-hfi1", "client.pid"), "peer-late", "likely").words(), "from the interrupt (IRQ")
	wantContains(t, r.wantStallOf(g.printed("rnr", "client.pid"), "rnr-retry", "confirmed").words(),
		"655.36 ms", fmt.Sprintf("server (pid %d", g.printed("rnr", "server.pid")))
	wantContains(t, of("dropped", "retransmit")[0].words(), "ACK timeout")
	wantContains(t, of("wrong-qpn", "retry-exceeded")[0].words(), fmt.Sprintf("LID %d", standin.LID))
	of("unarmed", "missed-wakeup")
	of("fatal", "async-error")
	wantPayloadsUnread("stuck")(g.readingsOf(t, "t.rdt", g.read("payloads")+"status=0\n"))
}
