package test

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/test/standin"
)

// These cases test the stand-in itself. Their witness is ftrace, not rdmatrace, whose own cases cover the other kernels.
func init() {
	for _, path := range []string{"rdmavt", "hfi1", "hfi1-thread", "mlx5"} {
		onStandin("lab-path-"+path, only61, func(t *testing.T, g *guest) { testStandinPath(t, g, path) })
	}
	onStandin("lab-hold-rdmavt", only61, func(t *testing.T, g *guest) {
		testStandinHold(t, g, "rdmavt", "rvt_cq_enter", "send_complete")
	})
	onStandin("lab-hold-mlx5", only61, func(t *testing.T, g *guest) {
		testStandinHold(t, g, "mlx5", "mlx5_add_cq_to_tasklet", "mlx5_cq_tasklet_cb")
	})
	onStandin("lab-drop", only61, testStandinDrop)
	onStandin("lab-ethernet", only61, testStandinEthernet)
	onStandin("lab-fatal", only61, testStandinFatal)
}

// standinCount reads one of the stand-in's counts, such as "events".
func (g *guest) standinCount(name string) int {
	g.t.Helper()
	count, err := strconv.Atoi(strings.TrimSpace(g.run("standin " + name)))
	if err != nil {
		g.t.Fatal(err)
	}
	return count
}

const (
	labRounds = 50

	// labPingpong leaves each end's status to the script: wait $server, wait $client.
	labPingpong = `
		ibv_rc_pingpong -d standin0 -e -c -n 50 >server 2>&1 & server=$!
		await_tcp 18515
		ibv_rc_pingpong -d standin0 -e -c -n 50 $IP >client 2>&1 & client=$!
	`
	labPingpongToEnd = labPingpong + `wait $client; wait $server`

	// The watched functions become kprobe events, which cost far less to set up
	// under emulation than the function tracer's filter.
	ftraceScript = `
		tracing=/sys/kernel/tracing
		finish() {
			echo 0 >$tracing/events/lab/enable
			cat $tracing/trace >ftrace
			for name in %[1]s; do echo "-:lab/$name" >>$tracing/kprobe_events; done
		}
		for name in %[1]s; do echo "p:lab/$name $name" >>$tracing/kprobe_events; done
		trap finish EXIT
		echo mono >$tracing/trace_clock
		echo 1 >$tracing/events/lab/enable
		%[2]s`
)

type kernelCall struct {
	function string
	seconds  float64
}

var ftraceLine = regexp.MustCompile(`(?m) (\d+\.\d+): (\w+): \(`)

// kernelCalls runs a script, and returns the calls of the given functions in order.
func kernelCalls(g *guest, script string, functions ...string) (calls []kernelCall, counts map[string]int) {
	g.t.Helper()
	g.run(fmt.Sprintf(ftraceScript, strings.Join(functions, " "), script))
	counts = map[string]int{}
	for _, match := range ftraceLine.FindAllStringSubmatch(g.read("ftrace"), -1) {
		seconds, err := strconv.ParseFloat(match[1], 64)
		if err != nil {
			g.t.Fatal(err)
		}
		calls = append(calls, kernelCall{match[2], seconds})
		counts[match[2]]++
	}
	return calls, counts
}

func wantCalls(t *testing.T, counts map[string]int, want map[string]int) {
	t.Helper()
	for function, count := range want {
		if counts[function] != count {
			t.Errorf("%s ran %d times, want %d", function, counts[function], count)
		}
	}
}

func testStandinPath(t *testing.T, g *guest, path string) {
	_, counts := kernelCalls(g, "standin path="+path+labPingpongToEnd,
		"rvt_cq_enter", "send_complete", "receive_context_interrupt", "receive_context_thread",
		"mlx5_add_cq_to_tasklet", "mlx5_ib_cq_comp", "ib_uverbs_comp_handler")
	wantContains(t, g.read("client"), fmt.Sprintf("%d iters", labRounds), fmt.Sprintf("LID 0x%04x", standin.LID))

	// Each round completes a send and a receive at both ends.
	const completions = 4 * labRounds
	events, interrupts := g.standinCount("events"), g.standinCount("interrupts")
	if got := g.standinCount("completions"); got != completions || events < labRounds {
		t.Errorf("%d completions and %d events, want %d and at least %d", got, events, completions, labRounds)
	}
	if (interrupts == 0) != (path == "rdmavt") || (counts["send_complete"] == 0) != (path == "mlx5") {
		t.Errorf("%d interrupts and %d runs of rdmavt's work item", interrupts, counts["send_complete"])
	}
	want := map[string]int{
		"rvt_cq_enter": completions, "ib_uverbs_comp_handler": events,
		"receive_context_interrupt": 0, "receive_context_thread": 0, "mlx5_add_cq_to_tasklet": 0, "mlx5_ib_cq_comp": 0,
	}
	switch path {
	case "hfi1":
		want["receive_context_interrupt"] = interrupts
	case "hfi1-thread":
		want["receive_context_interrupt"], want["receive_context_thread"] = interrupts, interrupts
	case "mlx5":
		want["mlx5_add_cq_to_tasklet"], want["mlx5_ib_cq_comp"] = interrupts, events
	}
	wantCalls(t, counts, want)
}

// The first two events are held, one at each end, so nothing passes in between.
func testStandinHold(t *testing.T, g *guest, path, before, after string) {
	calls, counts := kernelCalls(g, "standin hold_ms=400 hold=2 path="+path+labPingpongToEnd, before, after)
	if counts[after] == 0 || calls[0].function != before {
		t.Fatalf("want %s and then %s, got %v", before, after, calls)
	}
	first := slices.IndexFunc(calls, func(call kernelCall) bool { return call.function == after })
	if gap := calls[first].seconds - calls[0].seconds; gap < 0.4 {
		t.Errorf("%s followed %s after %.3f s, before the hold's end", after, before, gap)
	}
}

func testStandinDrop(t *testing.T, g *guest) {
	_, counts := kernelCalls(g, "standin drop_after=10 drop=3"+labPingpongToEnd, "rvt_rc_timeout")
	wantCalls(t, counts, map[string]int{"rvt_rc_timeout": 3})

	g.run("standin drop=100" + labPingpong + "! wait $client")
	wantContains(t, g.read("client"), "transport retry counter exceeded")
}

func testStandinEthernet(t *testing.T, g *guest) {
	_, counts := kernelCalls(g, "standin ethernet=300", "mlx5_eq_comp_int", "mlx5_add_cq_to_tasklet", "ib_uverbs_comp_handler")
	wantCalls(t, counts, map[string]int{"mlx5_eq_comp_int": 300, "mlx5_add_cq_to_tasklet": 0, "ib_uverbs_comp_handler": 0})
}

// A server that has no client yet owns the only QP.
func testStandinFatal(t *testing.T, g *guest) {
	_, counts := kernelCalls(g, `
		ibv_rc_pingpong -d standin0 -e -r 8 &
		await_tcp 18515
		standin fatal=0
		rdma resource show qp link standin0/1 >qps
		kill $!; wait $! || true`, "ib_uverbs_qp_event_handler", "rvt_cq_enter")
	wantCalls(t, counts, map[string]int{"ib_uverbs_qp_event_handler": 1, "rvt_cq_enter": 8})
	wantContains(t, g.read("qps"), "state ERR")
}
