package test

import (
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab"
)

func init() {
	onGuest("run-lockstep", only61, testRunLockstep)
	onGuest("run-lockstep-delayed", []lab.Kernel{lab.Linux510}, testRunLockstepDelayed)
	onGuest("run-write", only61, testRunWrite)
	onGuest("run-polling", only61, testRunPolling)
	onGuest("run-variants", allKernels, testRunVariants)
	onGuest("run-vanishing-peer", only61, testRunVanishingPeer)
	onGuest("run-prepost-interrupted", only61, testRunPrepostInterrupted)
	onGuest("run-bad-input", only61, testRunBadInput)
	onGuest("run-contend", only61, testRunContend)
}

// runPrelude defines serve, which starts a server in the background and waits until it listens,
// and asUser, which runs a command without privileges.
const runPrelude = `
serve() { : >server.err; rdmatrace run "$@" >server.out 2>server.err & server=$!; await grep -q listening server.err; }
asUser() { setpriv --reuid 1000 --regid 1000 --clear-groups "$@"; }
`

// untilStalled ends a run at its second RNR wait. How many rounds that takes is up to the scheduler.
const untilStalled = "--stall 600ms --max-stalls 2 --duration 2m"

// wantSoundTraffic is wantNoAccusation for a run's rounds. Its set-up is left out: the server builds its
// queues after the request comes, in code that the emulator has yet to translate, and is truly slow to accept.
func wantSoundTraffic(r *report, except ...string) {
	r.t.Helper()
	r.wantNoAccusation(append(except, "cm-slow-accept", "cm-resolve", "slow-verb")...)
}

// wantRow checks the count that follows a label in one of run's tables.
func wantRow(t *testing.T, output, label string, count int) {
	t.Helper()
	want := append(strings.Fields(label), strconv.Itoa(count))
	for line := range strings.Lines(output) {
		if fields := strings.Fields(line); len(fields) > len(want) && strings.Join(fields[:len(want)], " ") == strings.Join(want, " ") {
			return
		}
	}
	t.Errorf("no row begins with %q in:\n%s", want, output)
}

func wantRNRStalls(t *testing.T, r *report) []finding {
	t.Helper()
	stalls := r.wantStalls("rnr-retry", "confirmed")
	for _, f := range stalls {
		if f.Comm != "client" {
			t.Errorf("finding %d is the %s's, want the client's", f.ID, f.Comm)
		}
	}
	wantSoundTraffic(r, "rnr-retry")
	return stalls
}

func testRunLockstep(t *testing.T, g *guest) {
	output := g.run(`rdmatrace run pingpong --order lockstep ` + untilStalled)
	wantContains(t, output, "rounds/s", "receiver not ready (confirmed)", "655.36 ms")
	if strings.Index(output, "rounds/s") > strings.Index(output, "receiver not ready") {
		t.Errorf("the diagnosis comes before the table:\n%s", output)
	}
	traces, err := filepath.Glob(g.path("*.rdt"))
	if err != nil || len(traces) != 1 {
		t.Fatalf("the run left the traces %q (%v), want one", traces, err)
	}
	r := g.report(traces[0])
	r.wantComplete()
	wantRNRStalls(t, r)
}

// Over loopback, Soft-RoCE on 5.10 ignores the RNR timer.
func testRunLockstepDelayed(t *testing.T, g *guest) {
	script, err := filepath.Abs("programs/delayed-link.sh")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { g.run(`rdma link delete near0; rdma link delete far0; ip link delete veth-near0`) })
	g.run(runPrelude + `sh ` + lab.Quote(script) + `
		serve pingpong --no-trace --device far0 --listen :7471
		rdmatrace run pingpong -o t.rdt --device near0 --connect 198.51.100.2:7471 --order lockstep ` + untilStalled + `
		wait $server`)
	wantRNRStalls(t, g.report("t.rdt"))
}

func wantNoRetries(t *testing.T, r *report, rounds int) {
	t.Helper()
	r.wantComplete()
	wantSoundTraffic(r)
	if waits := r.stage("wait", "rxe").Count; waits < rounds {
		t.Errorf("%d waits were seen in %d rounds", waits, rounds)
	}
}

func testRunWrite(t *testing.T, g *guest) {
	wantRow(t, g.run(`rdmatrace run pingpong --order lockstep --op write --iters 600 -o t.rdt`), "write", 600)
	wantNoRetries(t, g.report("t.rdt"), 600)
}

// A thread that spins never waits in the kernel, so only the workload's stamps show the stall.
func testRunPolling(t *testing.T, g *guest) {
	g.run(`rdmatrace run pingpong -o t.rdt --order lockstep --wait poll --threads 2 ` + untilStalled)
	wantRNRStalls(t, g.report("t.rdt"))
}

func testRunVariants(t *testing.T, g *guest) {
	run := func(flags string) string {
		return g.run(runPrelude + `asUser rdmatrace run pingpong --no-trace --iters 40 ` + flags)
	}
	all := run(`--threads 3 --recv-depth 2 --size 5001 --client-order lockstep`)
	for _, order := range []string{"overlap", "lockstep", "prepost"} {
		wantRow(t, all, order, 120)
	}
	wantRow(t, run(`--order lockstep --client-order overlap --min-rnr-timer 1 --size 1`), "lockstep", 40)
	wantRow(t, run(`--op read --wait poll --size 100`), "read", 40)
}

func testRunVanishingPeer(t *testing.T, g *guest) {
	// The client's traffic shows that the run is under way.
	const underWay = `
		sent() { cat /sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts; }
		busy() { (($(sent) > before + 100)); }
		before=$(sent)
		rdmatrace run pingpong --no-trace --connect $IP:$port --order prepost --duration 1h $flags >client.out 2>&1 &
		client=$!
		await busy
	`
	for _, c := range []struct{ setup, end, output, want string }{
		{"port=7471", "kill -KILL $server; wait $client", "client.out", "the peer disconnected"},
		{"port=7472 flags='--timeout 3s'", "kill -STOP $server; wait $client", "client.out", "the peer stopped answering"},
		{"port=7473 flags='--op write'", "kill -KILL $client; wait $server", "server.err", "the peer disconnected"},
	} {
		result := g.try(runPrelude + c.setup + "\nserve pingpong --no-trace --listen :$port" + underWay + c.end)
		if result.Status != 1 {
			t.Errorf("%s: status %d, want 1", c.end, result.Status)
		}
		wantContains(t, g.read(c.output), c.want)
	}
}

// script gives the run a terminal, on which it shows its progress.
func testRunPrepostInterrupted(t *testing.T, g *guest) {
	g.run(`
		SHELL=/bin/sh script -qefc 'echo $$ >pid; exec rdmatrace run pingpong -o t.rdt --order prepost --duration 1h' screen >/dev/null &
		await grep -qE 'prepost: [0-9]{4,} rounds' screen
		kill -INT $(<pid)
		wait $!`)
	wantContains(t, g.read("screen"), "interrupted", "rounds/s")
	wantNoRetries(t, g.report("t.rdt"), 1000)
}

func testRunBadInput(t *testing.T, g *guest) {
	const pingpong = "rdmatrace run pingpong --iters 1 "
	for _, c := range []struct {
		script string
		status int
		want   string
	}{
		{pingpong + "--connect $IP:7 --no-trace", 1, "nobody is listening"},
		{"rdmatrace run pingpong --listen 203.0.113.9:7 --no-trace", 1, "no RDMA device of this host has that address"},
		{pingpong + "--device mlx5_9", 2, "this host has rxe0"},
		{pingpong + "--threads 9000000", 2, "rxe0 allows"},
		{"rdmatrace run contend --threads 1,9000000", 2, "rxe0 allows"},
		{"touch taken.rdt; " + pingpong + "-o taken.rdt", 1, "--force"},
		{"asUser " + pingpong, 1, "--no-trace"},
		{"ulimit -l 64; asUser " + pingpong + "--no-trace --size 1000000", 1, "ulimit -l"},
		{"unshare -m sh -c 'mount -t tmpfs none /dev/infiniband; " + pingpong + "'", 1, "no RDMA device found"},
		{"touch libibverbs.so.1; LD_LIBRARY_PATH=. " + pingpong, 1, "install libibverbs1"},
	} {
		result := g.try(runPrelude + c.script)
		lines := strings.Split(strings.TrimSpace(result.Output), "\n")
		if result.Status != c.status || len(lines) != 1 || !strings.Contains(lines[0], c.want) {
			t.Errorf("%s: status %d and %q, want status %d and one line with %q", c.script, result.Status, lines, c.status, c.want)
		}
	}
}

func testRunContend(t *testing.T, g *guest) {
	for _, flags := range []string{"--op write -o t.rdt", "--op send --no-trace"} {
		// Each thread posts more than a send queue holds, and all of them more than a sink's queue does.
		output := g.run(`rdmatrace run contend --threads 1,3 --iters 400 ` + flags)
		wantContains(t, output, "3 threads outnumber the 2 CPUs", "With 3 threads on a shared QP", "times the rate")
		if strings.Contains(output, "slow to accept") {
			t.Errorf("the experiment blames its own set-up:\n%s", output)
		}
		for _, design := range []string{"shared-qp", "qp-per-thread", "one-poster"} {
			wantRow(t, output, "1 "+design, 400)
			wantRow(t, output, "3 "+design, 1200)
		}
	}
	g.report("t.rdt").wantComplete()
}
