package test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab"
)

// These cases trace the stock mlx5 drivers and libmlx5. The kernel sees neither retries nor completions
// there, so readings of the queues show the stalls and failures, and port counters say why a QP retried.
func init() {
	onConnectX("causes", allKernels, testCausesOnConnectX)
	onConnectX("faults", only61, testInjectedFaults)
	onConnectX("cm-program", only61, testConnectionFaults)
	onInfiniBand("causes", testCausesOnInfiniBand)
}

func testCausesOnConnectX(t *testing.T, g *guest) {
	g.randomizeAddresses()
	playScenarios(t, g, "", slices.Concat(mlx5RNRScenarios(g), mlx5LossScenarios(g), mlx5WaitScenarios(g), mlx5QueueScenarios(g), mlx5FailureScenarios(g),
		mlx5RingScenarios(g)))
}

// A receive queue that stays empty for 980 ms is sure to be read so. That costs two RNR waits.
const longLate = "rnr late --late-ms 980"

func mlx5RNRScenarios(g *guest) []scenario {
	rnr := named("rnr-retry", "rnr_nak_retry_err", "655.36 ms")
	sure := confirmed("rnr-retry", "server (pid", "was empty", "1 send outstanding, a signalled send", "0 receives posted")
	return append([]scenario{
		play("rnr healthy"),
		play("rnr late --late-ms 50", rnr.in("ibv_get_cq_event").from("rnr.c"), named("peer-late").of("server").after("client")),
		play("rnr healthy --wait busy"),
		play(longLate+" --wait busy", sure),
	}, onlyOn61(g,
		play("rnr late --wait busy --times 2", rnr.times(2)),
		play(longLate+" --wait poll", sure.in("poll")),
		play("rnr late --srq --wait epoll", rnr.in("epoll_wait")),
		play("rnr late --timer 24 --wait poll", named("rnr-retry", "40.96 ms").in("poll")),
		play("rnr short-ack", rnr),
		play("rnr cm-healthy", setUpBeforeAccept),
		play("rnr cm", rnr, setUpBeforeAccept),
	)...)
}

// The ends of these programs send in turn, so after an even number of messages it is the client that loses.
// Seven losses last until the adaptive resend at 977 ms. The ends share the port's counters, and their queues tell them apart.
func mlx5LossScenarios(g *guest) []scenario {
	resent := likely("retransmit", "roce_adp_retrans", "stood still with work outstanding")
	return append([]scenario{
		play("connectx lose after=10 count=7 && rnr healthy", resent.in("ibv_get_cq_event")),
		play("connectx lose after=10 count=7 && rnr healthy --wait busy", resent),
	}, onlyOn61(g,
		// One resend costs 21 ms, and does not explain the rest of a long wait.
		play("connectx lose after=20 && latepeer late --late-ms 2000", likely("peer-late"), resent.of("any").short()),
	)...)
}

func mlx5QueueScenarios(g *guest) []scenario {
	neglect := confirmed("not-polling", "asleep in clock_nanosleep", "1 completed receive").of("server").from("queues.c")
	return append([]scenario{
		play("queues not-polling --wait busy", neglect),
		play("queues unsignalled --wait busy", confirmed("send-queue-full", "can never drain")),
		play("queues resting --wait busy"),
		play("wakeup never-rearmed", confirmed("missed-wakeup", "not armed again").hung().from("wakeup.c")),
		play("sched quota --wait busy", overQuota...),
	}, onlyOn61(g,
		play("queues not-polling", neglect, confirmed("peer-late").after("server")),
		play("queues overlap"),
		play("queues overlap --wait busy"),
		play("queues resting"),
		play("queues unsignalled", confirmed("send-queue-full")),
		play("queues uncollected", likely("send-queue-full", "completions lay in the CQ")),
		play("wakeup healthy"),
		play("wakeup late-peer", likely("peer-late")),
		play("wakeup never-armed --wait epoll", likely("missed-wakeup", "most likely not armed").hung()),
		play("wakeup solicited-only --wait poll", confirmed("missed-wakeup", "solicited completions only").hung()),
		play("wakeup polled-meanwhile"),
		play("sched healthy --wait busy"),
		play("sched hog --wait busy", confirmed("scheduler", "hog (tid", "SCHED_FIFO")),
		play("sched stop --wait busy", confirmed("scheduler", "it was stopped")),
	)...)
}

func mlx5WaitScenarios(g *guest) []scenario {
	return append([]scenario{
		play("latepeer late", likely("peer-late", "from the interrupt (IRQ")),
		play("sched hog", confirmed("scheduler", "hog (tid", "SCHED_FIFO")),
	}, onlyOn61(g,
		play("latepeer healthy"),
		play("latepeer late --late-ms 1500 --wait busy", likely("peer-late").after("server"), lateServer),
		play("latepeer idle", likely("peer-late").of("server").times(3)),
		play("latepeer peer-dies", confirmed("peer-gone", "peer that is gone").hung()),
		play("sched healthy"),
		play("sched quota", overQuota...),
		play("verbs healthy"),
		play("verbs batched-ack"),
		play("verbs slow-rtr", confirmed("slow-verb", "ETIMEDOUT", "neighbour").in("ibv_modify_qp")),
		play("verbs unacked", confirmed("unacked-events").in("ibv_destroy_cq").hung()),
	)...)
}

// These programs exit as soon as they fail, so it is the reading at teardown that finds most entries.
func mlx5FailureScenarios(g *guest) []scenario {
	exceeded := func(words ...string) verdict { return confirmed("retry-exceeded", words...) }
	badKey := confirmed("completion-error", "vendor syndrome 0 (0x0), for the RDMA write between QP", "at GID ::ffff:")
	return append([]scenario{
		play("failure healthy"),
		play("failure healthy --wait busy"),
		play("failure rnr-exceeded", confirmed("rnr-exceeded", "server (pid")),
		play("failure peer-killed --wait busy", exceeded("killed by signal 9", "vendor syndrome 129 (0x81)")),
		play("failure bad-rkey --wait busy", badKey, confirmed("async-error", "IBV_EVENT_QP_ACCESS_ERR").of("server")),
	}, onlyOn61(g,
		play("failure peer-gone", exceeded("had destroyed its QP")),
		play("failure peer-not-ready", exceeded("still in INIT")),
		play("failure wrong-qpn --wait poll", exceeded("a different QP")),
		play("failure wrong-psn", exceeded("The PSNs differ")),
		play("failure bad-rkey", badKey, confirmed("async-error").of("server")),
		play("failure cq-overrun", confirmed("cq-overrun", "IBV_EVENT_CQ_ERR")),
	)...)
}

func testInjectedFaults(t *testing.T, g *guest) {
	hog, err := lab.BuildModule(t.Context(), g.Kernel(), os.DirFS("testdata/softirqhog"))
	if err != nil {
		t.Fatal(err)
	}
	if err := g.Install(t.Context(), filepath.Join("testdata", "connectx-faults.sh")); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { g.run("connectx restore") })
	playScenarios(t, g, "", []scenario{
		// The ends lose their ACKs in turn, seven each.
		play("connectx lose-ack after=10 count=14 && rnr healthy", likely("retransmit").of("any").times(2)),
		// A sequence NAK has the message resent at once.
		play("connectx lose-packet after=10 count=3 && rnr healthy", likely("retransmit").of("any").short()),
		// No counter and no probe says why the send did not complete.
		play("connectx delay ms=700 after=21 && rnr healthy --wait busy", undetermined("made no progress").of("any")),
		play("connectx lose qp=1 && cm pair", confirmed("cm-retry", "lost on the way")),
		play("connectx-faults.sh port-down", likely("retransmit"), confirmed("async-error").of("any").perhaps()),
		play("connectx-faults.sh throttled-perftest", confirmed("scheduler", "its cgroup /limited").often()),
		play("connectx-faults.sh held-tasklet "+lab.Quote(hog),
			confirmed("event-delivery", "tasklet on CPU 1", "mlx5 path"), confirmed("event-delivery").of("server").perhaps()),
		play("connectx-faults.sh removal", confirmed("async-error", "mlx5_0", "removed").hung()),
	})
}

// The client and the server have an adapter each.
func testCausesOnInfiniBand(t *testing.T, g *guest) {
	const apart = " -d mlx5_0 --server-device mlx5_1"
	rnr := named("rnr-retry", "mlx5_0 QP", "655.36 ms")
	playScenarios(t, g, "", []scenario{
		play("rnr healthy" + apart),
		play("rnr late"+apart, rnr),
		play("rnr late --wait busy"+apart, rnr),
		play("latepeer late"+apart, likely("peer-late")),
		play("failure healthy" + apart),
		play("failure small-receive"+apart, confirmed("completion-error").after("server"), confirmed("completion-error", "local length error").of("server")),
		play("failure wrong-gid"+apart, confirmed("retry-exceeded", "The address is wrong", "LID")),
		// Without adaptive resends, the one loss costs a whole ACK timeout.
		play("connectx lose after=5 && failure peer-gone"+apart, likely("retransmit", "local_ack_timeout_err"), confirmed("retry-exceeded")),
	})
	wantContains(t, g.run("rdmatrace doctor"), "Device mlx5_0", "Device mlx5_1", "LID 2", "Ready to record.")
}
