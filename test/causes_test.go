package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab"
)

func init() {
	onGuest("causes", allKernels, testCauses)
	onGuest("causes-by-counters", only61, testCausesByCounters)
}

// onlyOn61 keeps scenarios to one kernel, where another one runs the same probes on all of them.
func onlyOn61(g *guest, scenarios ...scenario) []scenario {
	if g.Kernel() != lab.Linux61 {
		return nil
	}
	return scenarios
}

func testCauses(t *testing.T, g *guest) {
	g.randomizeAddresses()
	var link string
	if g.Kernel() == lab.Linux510 {
		link = addDelayedLink(t, g)
	}
	playScenarios(t, g, "", slices.Concat(rnrScenarios(g, link), latePeerScenarios(g), wakeupScenarios(g),
		schedulerScenarios(g), failureScenarios(g), verbScenarios(g), rxeRingScenarios(g), channelLayoutScenarios(g)))
	for causes, want := range map[string]int{"cm-backlog,rnr-retry": 3, "any": 3, "cm-backlog,qp-contention": 0, "rnr": 2} {
		got := g.onHost("report", "--fail-on", causes, "t.rdt")
		// The kernel may skip a probe, and a gate that nothing matched must then fail.
		if unjudged := want == 0 && got.Status == 1 && strings.Contains(got.Stderr, "probe skipped"); got.Status != want && !unjudged {
			t.Errorf("--fail-on %s exits with %d, want %d: %s", causes, got.Status, want, got.Stderr)
		}
	}
}

// setUpBeforeAccept is true of rnr's rdma_cm server, which makes its queues between the request and the accept.
var setUpBeforeAccept = confirmed("cm-slow-accept", "server (pid").perhaps()

func rnrScenarios(g *guest, link string) []scenario {
	rnr := confirmed("rnr-retry", "server (pid", "had no receive", "min_rnr_timer 0 = 655.36 ms")
	late := "rnr late" + link
	return slices.Concat([]scenario{
		play("rnr healthy" + link),
		play(late+" --late-ms 50", rnr.in("ibv_get_cq_event").from("rnr.c"), confirmed("peer-late").of("server").after("client")),
		play(late+" --wait poll", rnr.in("poll").from("rnr.c")),
		play(late+" --wait poll-timeout", rnr.in("poll")),
		play(late+" --wait epoll", rnr.in("epoll_wait").from("rnr.c")),
		play(late+" --wait busy", rnr),
		play("rnr short-ack"+link, rnr),
		play("rnr cm"+link, rnr.in("ibv_get_cq_event").from("rnr.c"), setUpBeforeAccept),
	}, doubledNAK(g, late, rnr), onlyOn61(g,
		play("rnr cm-healthy", setUpBeforeAccept),
		play("rnr healthy --wait busy"),
		play(late+" --srq", confirmed("rnr-retry", "in its shared receive queue", "srq_limit")),
		play(late+" --timer 24", confirmed("rnr-retry", "min_rnr_timer 24 = 40.96 ms")),
	))
}

// doubledNAK costs 5.10's Soft-RoCE a second RNR wait, whose resend looks like that of a lost ACK.
func doubledNAK(g *guest, command string, rnr verdict) []scenario {
	if g.Kernel() != lab.Linux510 {
		return nil
	}
	const netem = "tc qdisc change dev veth-far0 root netem delay 2ms duplicate"
	return []scenario{play(fmt.Sprintf("{ %s 100%% && %s && %[1]s 0%%; }", netem, command), rnr.times(2))}
}

var lateServer = likely("straggler", "asleep in clock_nanosleep").of("server").from("latepeer.c")

func latePeerScenarios(g *guest) []scenario {
	return append([]scenario{
		play("latepeer late", confirmed("peer-late", "server (pid", "had not yet sent", "Delivery was prompt")),
		play("latepeer peer-dies", confirmed("peer-gone", "peer that is gone", "killed by signal 9").hung()),
	}, onlyOn61(g,
		play("latepeer healthy"),
		play("latepeer late --wait epoll", confirmed("peer-late").in("epoll_wait")),
		play("latepeer late --late-ms 1500 --wait busy", likely("peer-late").after("server"), lateServer),
		play("latepeer chain --late-ms 1500", likely("peer-late", "began with server").after("server"), confirmed("peer-late", "server (pid").of("relay"), lateServer),
		play("latepeer idle", confirmed("peer-late", "is no fault").of("server").times(3)),
		// The signal may come only once the client waits, and has been waiting for a stall's length.
		play(`{ latepeer sleeper & until grep -q client_waiting /proc/$!/fd/1; do sleep 0.1; done; sleep 0.5; kill $!; wait $!; }`,
			likely("peer-late").hung()),
	)...)
}

func wakeupScenarios(g *guest) []scenario {
	missed := func(why string) verdict { return confirmed("missed-wakeup", why).hung() }
	return append([]scenario{
		play("wakeup healthy"),
		play("wakeup late-peer", confirmed("peer-late")),
		play("wakeup never-rearmed", missed("not armed again").from("wakeup.c")),
		play("wakeup armed-late --wait epoll", missed("armed after that completion").in("epoll_wait")),
		play("wakeup solicited-only --wait poll", missed("solicited completions only").in("poll")),
		play("wakeup second-unarmed --wait nested", missed("was not armed").in("poll")),
		play("wakeup second-late --wait epoll", confirmed("peer-late", "Delivery was prompt").in("epoll_wait")),
		play("wakeup polled-meanwhile", likely("peer-late", "left to polling")),
	}, onlyOn61(g,
		play("wakeup partial-drain", missed("polled until empty")),
		play("wakeup never-rearmed --wait poll-timeout", missed("not armed again").in("poll")),
	)...)
}

// The program spends one period's quota beforehand, with nobody waiting for it.
var overQuota = []verdict{confirmed("scheduler", "CPU quota", "/quota-"), likely("scheduler", "CPU quota").perhaps()}

func schedulerScenarios(g *guest) []scenario {
	return append([]scenario{
		play("sched hog", confirmed("scheduler", "hog (tid", "SCHED_FIFO) on CPU 1").from("sched.c")),
		play("sched quota", overQuota...),
		play("sched stop", confirmed("scheduler", "it was stopped")),
		play("sched freeze", confirmed("scheduler", "it was stopped")),
		play("sched late-peer", confirmed("peer-late")),
	}, onlyOn61(g,
		play("sched healthy"),
		play("sched quota --wait busy", overQuota...),
		play("queues not-polling --wait busy", confirmed("not-polling").of("server")),
		play("queues resting --wait busy"),
		play("sched hog --wait epoll", confirmed("scheduler", "hog (tid").in("epoll_wait")),
	)...)
}

func failureScenarios(g *guest) []scenario {
	exceeded := func(words ...string) verdict { return confirmed("retry-exceeded", words...) }
	badKey := confirmed("completion-error", "remote access error", "Check the rkey")
	if g.Kernel() == lab.Linux510 {
		badKey = exceeded() // Its Soft-RoCE sends no NAK.
	}
	return append([]scenario{
		play("failure healthy"),
		play("failure rnr-exceeded", confirmed("rnr-exceeded", "server (pid", "rnr_retry is 0")),
		play("failure peer-killed", exceeded("had succeeded before", "killed by signal 9", "1 more work request was flushed").from("failure.c")),
		play("failure wrong-psn", exceeded("never succeeded", "The PSNs differ", "path MTU")),
		play("failure endless-retry", confirmed("retransmit", "retry for ever", "The peer was gone").hung()),
		// The newest Soft-RoCE tells the responder too.
		play("failure bad-rkey", badKey, confirmed("async-error", "IBV_EVENT_QP_ACCESS_ERR").of("server").perhaps()),
		play("failure small-receive", confirmed("completion-error", "remote operation error").after("server"),
			confirmed("completion-error", "local QP operation error").of("server")),
		play("failure cq-overrun", confirmed("cq-overrun", "IBV_EVENT_CQ_ERR")),
	}, onlyOn61(g,
		play("failure peer-gone --wait busy", exceeded("had succeeded before", "had destroyed its QP")),
		play("failure peer-not-ready --wait epoll", exceeded("never succeeded", "still in INIT").in("epoll_wait")),
		play("failure wrong-qpn --wait poll", exceeded("never succeeded", "a different QP").in("poll")),
		play("failure wrong-gid", exceeded("never succeeded", "The address is wrong", "at GID ::ffff:")),
	)...)
}

func verbScenarios(g *guest) []scenario {
	return append([]scenario{
		play("verbs healthy"),
		play("verbs slow-rtr", confirmed("slow-verb", "ETIMEDOUT", "neighbour").in("ibv_modify_qp").from("verbs.c")),
		play("verbs slow-ah", confirmed("slow-verb", "ETIMEDOUT", "address handle").in("ibv_create_ah")),
		play("verbs unacked", confirmed("unacked-events", "had acknowledged 0").in("ibv_destroy_cq").hung().from("verbs.c")),
		play("verbs slow-reg --mib 256", confirmed("slow-verb", "ibv_reg_mr of 256 MiB").in("ibv_reg_mr").from("verbs.c"),
			confirmed("slow-verb").in("ibv_dereg_mr").perhaps()),
	}, onlyOn61(g, play("verbs batched-ack"))...)
}

// The ConnectX's cases cover the rules for counters. This covers Soft-RoCE's names, and its queues read as mlx5's are.
// Only the driver's probes see the errors of a Soft-RoCE QP that is destroyed between two readings, so these QPs linger.
func testCausesByCounters(t *testing.T, g *guest) {
	playScenarios(t, g, "--no-driver-probes", []scenario{
		play("rnr healthy"),
		play("rnr late --late-ms 980", confirmed("rnr-retry", "rcvd_rnr_err rose by 2", "655.36 ms", "was empty")),
		play("failure rnr-exceeded --linger-ms 500", confirmed("rnr-exceeded", "server (pid")),
		play("failure peer-gone --linger-ms 500", confirmed("retry-exceeded", "Its entry in the CQ has status 12")),
		play("failure endless-retry", likely("retransmit", "completer_retry_err", "timeout 15 = 134.22 ms", "port-wide").hung()),
		play("failure small-receive --linger-ms 500", confirmed("completion-error").after("server"), confirmed("completion-error").of("server")),
		read("rings unsignalled", wantNothingOfUnsignalled),
	})
}
