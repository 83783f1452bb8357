package test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func init() {
	onGuest("calls-exact", allKernels, testCallsExact)
	onGuest("calls-blind", only61, testCallsWithoutDriverProbes)
	onGuest("calls-attached", only61, testCallsAttached)
	onGuest("calls-own-provider", only61, testCallsOwnProvider)
	onGuest("calls-killed", only61, testCallsKilled)
	onStandin("calls-two-providers", only61, testCallsTwoProviders)
}

// longestOf gives the longest finding of the client whose output is in a file.
func (g *guest) longestOf(r *report, output string) finding {
	g.t.Helper()
	pid := int(printedNumber(g.t, g.read(output), "client.pid"))
	findings := r.where(func(f finding) bool { return f.PID == pid && f.Call == "ibv_get_cq_event" })
	if len(findings) == 0 {
		g.t.Fatalf("%s: pid %d has no finding", output, pid)
	}
	return slices.MaxFunc(findings, func(a, b finding) int { return int(a.Duration - b.Duration) })
}

func (g *guest) wantLateReceive(r *report, output, confidence, after string) {
	g.t.Helper()
	f := g.longestOf(r, output)
	sentence := regexp.MustCompile(`The receive was posted [\d.]+ (µs|ms|s) after ` + after)
	if f.Cause != "rnr-retry" || f.Confidence != confidence || !slices.ContainsFunc(f.Evidence, sentence.MatchString) {
		g.t.Errorf("%s: got %s (%s) with %q, want rnr-retry (%s) with %q", output, f.Cause, f.Confidence, f.Evidence, confidence, sentence)
	}
}

// Each server is a forked child of a child of the command.
func testCallsExact(t *testing.T, g *guest) {
	g.run(`rdmatrace record --calls -o t.rdt -- sh -ec '
		pingpong --iters 100 >>plain
		pingpong --iters 100 --srq >>srq
		pingpong --iters 100 --wr-api >>wr-api' 2>log`)
	log := readCallLog(t, g.path("t.rdt"))
	for _, name := range []string{"plain", "srq", "wr-api"} {
		log.wantExact(g.read(name), nil)
	}
	log.wantSight(alwaysSeen)
	g.report("t.rdt").wantComplete()
}

// The stand-in uses hfi1's stock provider, which posts sends through libibverbs and has no extended QP.
func testCallsTwoProviders(t *testing.T, g *guest) {
	g.run(`rdmatrace record --calls -o t.rdt -- sh -ec '
		pingpong -d standin0 --iters 100 >>hfi1
		rnr late -d rxe0 --late-ms 1 >>late
		rnr late -d rxe0 --late-ms 1 --srq >>late-srq' 2>log`)
	log := readCallLog(t, g.path("t.rdt"))
	log.wantExact(g.read("hfi1"), nil)
	log.wantSight(alwaysSeen)
	r := g.report("t.rdt")
	for _, name := range []string{"late", "late-srq"} {
		log.wantExact(g.read(name), nil)
		g.wantLateReceive(r, name, "confirmed", "the message arrived")
	}
}

// As on mlx5, the kernel shows neither arming nor completions, and only --calls can tell.
func testCallsWithoutDriverProbes(t *testing.T, g *guest) {
	g.run(`rdmatrace record --calls --no-driver-probes -o t.rdt -- sh -ec '
		for mode in never-armed never-rearmed solicited-only armed-late late-peer; do wakeup $mode >>$mode; done
		latepeer peer-dies >>peer-dies
		rnr late --late-ms 1 >>late
		rnr late --late-ms 1 --srq >>late-srq' 2>log`)
	r := g.report("t.rdt")
	for mode, why := range map[string]string{"never-armed": "was never armed", "never-rearmed": "not armed again"} {
		if f := g.longestOf(r, mode); f.Cause != "missed-wakeup" || !strings.Contains(f.Summary, why) {
			t.Errorf("%s: got %s: %s", mode, f.Cause, f.Summary)
		}
	}
	// These were armed, and what their CQs held is hidden, so the faulty look like the healthy.
	for _, mode := range []string{"solicited-only", "armed-late", "late-peer", "peer-dies"} {
		if f := g.longestOf(r, mode); !slices.Contains(blamelessCauses, f.Cause) {
			t.Errorf("%s: got %s: %s", mode, f.Cause, f.Summary)
		}
	}
	wantContains(t, string(r.raw), "armed for solicited completions only", "a missed wake-up by a late arming")
	g.wantLateReceive(r, "late", "likely", "the send")
	g.wantLateReceive(r, "late-srq", "likely", "the send")
}

// patchedPages tells whether a process's provider holds breakpoints: such pages are private copies.
const patchedPages = `
	patched() { awk '/^[0-9a-f]+-/ { code = /r-xp.*librxe/ } code && /^Anonymous/ && $2 { found = 1 } END { exit !found }' /proc/$1/smaps; }
	unpatched() { ! patched $1; }
`

// There are three targets. The first has its queues already, and runs once the probes are there.
// The second idles, and keeps its probes when a busy stranger is rid of them. The third holds a
// plain file under the name of Omni-Path's bypass device, and so takes the route that DEVX does.
func testCallsAttached(t *testing.T, g *guest) {
	t.Cleanup(func() { g.run("rm -f /dev/hfi1_9") })
	g.run(patchedPages + `
		pingpong --iters 5 --start-file go >>counted & counted=$!
		pingpong --start-file never >>idle & idle=$!
		sleep 1000 9>/dev/hfi1_9 & bypassing=$!
		echo bypassing.pid=$! >bypassing
		await grep -q client.connected counted
		await grep -q client.connected idle
		rdmatrace record --calls --calls-limit 30 -o t.rdt -p $counted -p $idle -p $bypassing 2>log & recorder=$!
		await grep -q recording log
		touch go
		wait $counted
		pingpong --iters 100000000 --start-file go >>stranger & stranger=$!
		await grep -q client.connected stranger
		await sh -c "rdmatrace export --format jsonl t.rdt | grep -q 'calls-seen.,.pid.:$idle,'"
		unpatched $stranger
		patched $idle
		kill -INT $recorder
		wait $recorder`)
	log := readCallLog(t, g.path("t.rdt"))
	log.wantExact(g.read("counted"), map[string]int64{"client.req_notify": 1, "server.req_notify": 1, "server.post_recv": 1})
	log.wantSight(`calls-unseen 0: Processes that are not traced`)
	log.wantSight(fmt.Sprintf(`calls-unseen %d: .*bypasses the verbs data path`, printedNumber(t, g.read("bypassing"), "bypassing.pid")))
	if calls := log.calls[printedNumber(t, g.read("stranger"), "client.pid")]; len(calls) > 0 {
		t.Errorf("%d calls of a process that was not traced were recorded", len(calls))
	}
}

// The command has its own copy of the provider, as in a container. Its first run leads the
// recorder to the copy, and so the second is seen whole.
func testCallsOwnProvider(t *testing.T, g *guest) {
	g.run(`
		provider=$(echo /usr/lib/*/libibverbs/librxe-rdmav*.so)
		cp $provider /run/own-provider.so
		rdmatrace record --calls -o t.rdt -- unshare --mount sh -ec "
			mount --bind /run/own-provider.so $provider
			pingpong --wr-api --iters 5 --start-file go >>first
			pingpong --wr-api --iters 30 >>second" 2>log &
		await grep -q client.connected first
		await sh -c "rdmatrace export --format jsonl t.rdt | grep -q 'calls-seen.,.pid.:[1-9]'"
		touch go
		wait $!`)
	log := readCallLog(t, g.path("t.rdt"))
	log.wantExact(g.read("second"), nil)
	log.wantSight(`(?s)calls-unseen [1-9]\d*: [^\n]*a provider of its own.*calls-seen [1-9]`)
}

// The kernel takes the breakpoints out when the recorder dies, and nothing else was done to the target.
func testCallsKilled(t *testing.T, g *guest) {
	g.run(patchedPages + `
		rdmatrace record --calls -o t.rdt -- sh -c 'pingpong --iters 100 --start-file go; echo status=$?' >>out 2>log &
		await grep -q client.connected out
		client=$(sed -n s/client.pid=//p out)
		patched $client
		kill -KILL $!
		await unpatched $client
		touch go
		await grep -q status= out`)
	wantContains(t, g.read("out"), "client.rounds=100", "status=0")
}
