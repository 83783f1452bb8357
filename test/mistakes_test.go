package test

import (
	"slices"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab"
)

// These cases play the mistakes of public bug reports: refused verbs, unread events, unfit settings and hung teardowns.
func init() {
	onSecondGuest("mistakes", testMistakes)
	onConnectX("mistakes", only61, testMistakesOnConnectX)
}

var (
	// idles is the wait of a healthy twin that is left with nothing to do.
	idles = likely("peer-late").hung()
	// leftWaiting is the client's wait for a server that has a finding of its own.
	leftWaiting = likely("peer-late").hung().after("server")
)

// mistakesOnAnyDevice are those whose evidence does not depend on the driver.
func mistakesOnAnyDevice() []scenario {
	return []scenario{
		play("refused probe", idles),
		play("refused gone-gid", confirmed("verb-failed", "ENODATA", "GID index", "exited with status 1").of("server").in("ibv_modify_qp")),
		play("refused daemon", likely("verb-failed", "after a fork", "server (pid").of("daemon").hung()),
		play("events edge", confirmed("unread-event", "completion channel", "until EAGAIN").in("epoll_wait").hung().from("events.c")),
		play("events edge-stale", idles),
		play("events stolen --wait poll", likely("missed-wakeup", "thief (tid").hung()),
		play("events disconnect", setUpBeforeAccept),
		play("events no-answer", confirmed("cm-disconnect", "server (pid", "had not answered").in("rdma_disconnect").hung(), setUpBeforeAccept),
		play("settings wrong-qkey", likely("misconfigured", "Q_Key 0x1235").hung()),
		play("settings no-responder-depth", confirmed("completion-error", "max_dest_rd_atomic is 0"), confirmed("async-error").of("server").perhaps()),
	}
}

// channelLayoutScenarios read structures that differ between kernels. On 6.1, testMistakes has them.
func channelLayoutScenarios(g *guest) []scenario {
	if g.Kernel() == lab.Linux61 {
		return nil
	}
	return uringAndCMChannel()
}

func uringAndCMChannel() []scenario {
	return []scenario{
		play("wakeup never-rearmed --wait uring", confirmed("missed-wakeup", "not armed again").in("io_uring_enter").hung()),
		play("events cm-edge", confirmed("unread-event", "RDMA_CM_EVENT_ROUTE_RESOLVED").in("epoll_wait").hung()),
	}
}

func testMistakes(t *testing.T, g *guest) {
	link := addDelayedLink(t, g)
	playScenarios(t, g, "", slices.Concat(mistakesOnAnyDevice(), uringAndCMChannel(), []scenario{
		play("refused memlock", confirmed("verb-failed", "ibv_reg_mr of 4 MiB", "may lock 1 MiB").of("server").hung(), leftWaiting),
		play("refused bad-size", confirmed("verb-failed", "EINVAL").of("server").in("ibv_create_qp")),
		play("refused port-taken", confirmed("verb-failed", "EADDRINUSE").of("server").in("rdma_bind_addr")),
		play("events async-edge", confirmed("unread-event", "IBV_EVENT_SRQ_LIMIT_REACHED").hung()),
		play("events pool --wait poll", idles.times(2)),
		play("events disconnect-unread", confirmed("unread-event", "RDMA_CM_EVENT_DISCONNECTED").hung(), setUpBeforeAccept),
		play("events unacked-id", confirmed("unacked-events", "rdma_ack_cm_event").in("rdma_destroy_id").hung().from("events.c"), setUpBeforeAccept),
		play("events last-wqe", undetermined().in("ibv_get_async_event").hung()),
		play("settings read"),
		play("settings no-read-depth", confirmed("misconfigured", "max_rd_atomic is 0").hung()),
		play("settings big-mtu"+link, confirmed("misconfigured", "path MTU is 4096", "veth-near0 has an MTU of 1500").hung()),
	}))
}

func testMistakesOnConnectX(t *testing.T, g *guest) {
	t.Cleanup(func() { g.run("connectx reset") })
	playScenarios(t, g, "", slices.Concat(mistakesOnAnyDevice(), []scenario{
		play("refused memlock --wait busy", confirmed("verb-failed", "may lock 1 MiB").of("server").hung(),
			confirmed("peer-late").in("ibv_poll_cq").hung().after("server")),
		play("events disconnect-unread --wait busy --hang 2", confirmed("unread-event", "had disconnected").in("ibv_poll_cq").hung(), setUpBeforeAccept),
		play("settings remapped"),
		play("settings unmapped --wait busy --hang 2", undetermined("still registered").hung()),
		play("settings small-messages"),
		// The model carries a message of any length, so it is told to lose the long one, as a link would.
		play("connectx lose after=20 count=99 && settings big-mtu --wait busy", confirmed("misconfigured", "path MTU is 4096", "carries only 1024").hung()),
	}))
}
