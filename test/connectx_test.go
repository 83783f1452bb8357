package test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab"
	"github.com/rdmatrace/rdmatrace/internal/present/doctor"
)

func init() {
	// On 5.10 these probes are kprobes, which the kernel may skip without counting.
	onConnectX("event-counts", []lab.Kernel{lab.Linux61, lab.Linux612}, testEventCountsOnConnectX)
	onConnectX("doctor", allKernels, testDoctorOnConnectX)
	onConnectX("run", only61, testRunOnConnectX)
	onConnectX("calls", []lab.Kernel{lab.Linux61, lab.Linux612}, testCallsOnConnectX)
	onConnectX("stock-programs", only61, testStockProgramsOnConnectX)
}

// Ethernet shares its interrupts with RDMA, and must leave nothing in a trace.
func testEventCountsOnConnectX(t *testing.T, g *guest) {
	const frames = 1500
	t.Cleanup(func() { g.run(`ip neighbour delete 192.0.2.200 dev $NETDEV`) })
	g.run(recorderFunctions + fmt.Sprintf(`
		interrupts() { awk '/mlx5_comp/ { sum += $2 + $3 } END { print sum }' /proc/interrupts; }
		ip neighbour add 192.0.2.200 lladdr 02:00:00:00:00:c8 dev $NETDEV
		attach_recorder t -a
		pingpong --iters 50 >counted
		before=$(interrupts)
		until (($(interrupts) - before >= %d)); do
			for frame in {1..500}; do echo >/dev/udp/192.0.2.200/9; done
		done
		stop_recorder t`, frames))
	want := g.printed("counted", "client.events") + g.printed("counted", "server.events")
	events := g.exportedEvents("t.rdt")
	notified := slices.DeleteFunc(slices.Clone(events), func(e exportedEvent) bool {
		return e.Kind != "notify" || e.Path != "mlx5" || e.IRQ == 0
	})
	if len(notified) != want || len(events) >= frames {
		t.Errorf("%d of %d events came from an interrupt of mlx5, want %d and none for Ethernet", len(notified), len(events), want)
	}
	r := g.report("t.rdt")
	r.wantComplete()
	r.wantNoAccusation()
	if got := r.stage("irq-to-handler", "mlx5").Count; got != want {
		t.Errorf("irq-to-handler counts %d events, want %d", got, want)
	}
	if woken := r.stage("handler-to-wakeup", "mlx5").Count; woken == 0 || woken != r.stage("wakeup-to-run", "mlx5").Count {
		t.Errorf("mlx5 woke %d threads, and %d ran", woken, r.stage("wakeup-to-run", "mlx5").Count)
	}
	if strings.Contains(string(r.raw), "did not attach") {
		t.Error("a probe did not attach")
	}
}

func testDoctorOnConnectX(t *testing.T, g *guest) {
	report := g.doctor("", 0)
	for _, check := range report.Checks {
		if check.Status != doctor.OK {
			t.Errorf("got %+v", check)
		}
	}
	if len(report.Host.Devices) != 1 {
		t.Fatalf("got the devices %+v", report.Host.Devices)
	}
	device, coverage := report.Host.Devices[0], report.Coverage[0]
	if device.Name != "mlx5_0" || device.Driver != "mlx5" || device.Firmware != "16.35.1000" || device.Ports[0].State != "ACTIVE" {
		t.Errorf("got %+v", device)
	}
	if !slices.Contains(coverage.Likely, "retransmit") || !slices.Contains(coverage.Confirmed, "missed-wakeup") || !slices.Contains(coverage.Confirmed, "event-delivery") {
		t.Errorf("got %+v", coverage)
	}
}

func testRunOnConnectX(t *testing.T, g *guest) {
	for _, wait := range []string{"event", "poll"} {
		output := g.run(`rdmatrace run pingpong --force -o t.rdt --order lockstep --wait ` + wait + " " + untilStalled)
		wantContains(t, output, "receiver not ready (", "mlx5_0", "655.36 ms")
		r := g.report("t.rdt")
		r.wantComplete()
		r.wantStalls("rnr-retry", byLuck)
		wantSoundTraffic(r, "rnr-retry")
	}
	wantRow(t, g.run(`rdmatrace run pingpong --order prepost --wait poll --iters 200 -o twin.rdt`), "prepost", 200)
	wantSoundTraffic(g.report("twin.rdt"))

	others := g.run(`
		rdmatrace run pingpong --no-trace --iters 40 --op write --size 5001
		rdmatrace run pingpong --no-trace --iters 40 --op read --wait poll
		rdmatrace run contend --no-trace --threads 2 --iters 400
		rdmatrace run connect --no-trace --clients 3`)
	for label, count := range map[string]int{"write": 40, "read": 40, "2 shared-qp": 800, "2 qp-per-thread": 800, "2 one-poster": 800, "3": 3} {
		wantRow(t, others, label, count)
	}
}

// A late arming is no fault on mlx5: the adapter answers it with an event.
func testCallsOnConnectX(t *testing.T, g *guest) {
	g.randomizeAddresses()
	missed := func(why string) verdict { return confirmed("missed-wakeup", why).hung() }
	playScenarios(t, g, "--calls", append([]scenario{
		play("pingpong --iters 50"),
		play("pingpong --iters 50 --srq --wait busy"),
		play("pingpong --iters 50 --wr-api"),
		play("wakeup never-armed", likely("missed-wakeup", "most likely not armed").hung()),
		play("rnr late --late-ms 1", named("rnr-retry", "The receive was posted")),
	}, onlyOn61(g,
		play("wakeup healthy"),
		play("wakeup late-peer", confirmed("peer-late", "had not yet sent")),
		play("wakeup never-rearmed", missed("not armed again")),
		play("wakeup solicited-only", missed("solicited completions only")),
		play("wakeup polled-meanwhile"),
		play("rnr late --late-ms 1 --srq", named("rnr-retry", "The receive was posted")),
	)...))
	log := g.callLog("t.rdt")
	log.wantSight(alwaysSeen)
	for scenario := range 3 {
		log.wantExact(strconv.Itoa(scenario)+".out", nil)
	}
}

// A false accusation is likeliest with --calls, which sees some of a program and not all.
func testStockProgramsOnConnectX(t *testing.T, g *guest) {
	devx := stockProgram{
		server: "ucx_perftest", client: "ucx_perftest $IP -t am_lat -x rc_mlx5 -d $DEVICE:1 -n 20 -w 5",
		ready: "await_tcp 13337", done: "Final:",
	}
	recordStockPrograms(t, g, "--calls", append(slices.Clone(stockPrograms), devx,
		symmetric("ib_read_lat -x $GID -F -n 20", awaitDefaultPort, "t_typical"),
		symmetric("ib_atomic_lat -x $GID -F -n 20", awaitDefaultPort, "t_typical")))
	log := g.callLog("t.rdt")
	wantStockProgramsProbed(t, log)
	log.wantSight(fmt.Sprintf(`calls-unseen %d: `, g.printed(fmt.Sprint("pid", len(stockPrograms)), "pid")))
}
