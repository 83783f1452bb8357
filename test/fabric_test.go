package test

import (
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
)

// These cases read the ports through the stock mlx5e and its DCB, and through InfiniBand's files.
func init() {
	onConnectX("fabric", only61, testFabric)
	onInfiniBand("fabric", testFabricOnInfiniBand)
}

// The subnet's router exists only as a neighbour entry, so what is sent to it goes nowhere.
const (
	makeLossless = `
		dcb pfc set dev $NETDEV prio-pfc 3:on 4:on
		dcb app add dev $NETDEV dscp-prio 26:3
		connectx restore
		ip neighbour add 192.0.2.254 lladdr 02:00:00:00:00:fe dev $NETDEV
		ip route add 198.51.100.0/24 via 192.0.2.254`
	makeAsShipped = `
		ip route delete 198.51.100.0/24
		ip neighbour delete 192.0.2.254 dev $NETDEV
		dcb app flush dev $NETDEV dscp-prio
		connectx reset`

	// lossless is DSCP 26.
	lossless = " --traffic-class 104"
)

func testFabric(t *testing.T, g *guest) {
	g.run(makeLossless)
	t.Cleanup(func() { g.run(makeAsShipped) })
	testDoctorOnSettings(t, g)

	const (
		pause = "connectx pause ms=3000 priority=3 after=10 && "
		lose  = "connectx lose after=10 count=7 && "
		delay = "connectx delay ms=1500 after=21 && "
	)
	g.run(`cat >perftest.sh <<-'END'
		ib_send_lat -x 3 -F -n 200 --tclass 104 >/dev/null &
		server=$!
		until grep -q ":$(printf %04X 18515) .* 0A " /proc/net/tcp /proc/net/tcp6; do read -rt 0.2 <>/run/silent; done
		ib_send_lat -x 3 -F -n 200 --tclass 104 $IP >/dev/null &
		printf 'server.pid=%s\nclient.pid=%s\n' $server $!
		wait $! && wait $server
		END
		cat >ucx.sh <<-'END'
		export UCX_IB_GID_INDEX=3 UCX_IB_TRAFFIC_CLASS=104
		ucx_perftest -p 13340 >/dev/null &
		server=$!
		until grep -q ":$(printf %04X 13340) .* 0A " /proc/net/tcp; do read -rt 0.2 <>/run/silent; done
		ucx_perftest $IP -p 13340 -t am_lat -x rc_mlx5 -d mlx5_0:1 -n 200 -w 5 >/dev/null &
		printf 'server.pid=%s\nclient.pid=%s\n' $server $!
		wait $! && wait $server
		END`)
	paused := likely("congestion", "the network had paused priority 3 at mlx5_0 port 1", "rx_prio3_pause_duration", "DSCP 26")
	beside := func(counter string) string { return "connectx lose after=10 count=7 " + counter + " && rnr healthy" }
	playScenarios(t, g, "", []scenario{
		play("rnr healthy --wait busy" + lossless),
		play(lose+"rnr healthy --wait busy"+lossless, likely("retransmit", "Nothing moved beside it at mlx5_0 port 1")),
		play(beside("a_frame_check_sequence_errors=1")+" --wait busy"+lossless, likely("retransmit", "rx_crc_errors_phy +7", "cable")),
		play(beside("if_in_discards=2"), likely("retransmit", "rx_discards_phy +14", "its DSCP 0 puts it on priority 0", "(26 here)")),
		play("settings v1-far --wait busy --hang 2"+lossless, likely("misconfigured", "is RoCE v1", "192.0.2.0/24", "here index 3").hung()),
		play("settings v2-far --wait busy --hang 2"+lossless, likely("retransmit").hung()),
		// Another priority's pause does not explain what something else holds up.
		play(strings.Replace(pause, "priority=3", "priority=4", 1)+delay+"rnr healthy --wait busy"+lossless, undetermined("no pauses").of("any")),
		play(pause+"rnr healthy --wait busy"+lossless, paused),
		play(pause+"rnr healthy"+lossless, paused.in("ibv_get_cq_event")),
		play(pause+"bash perftest.sh", paused.of("any")),
		// UCX's sends are unsignalled, so either end's may be the one that is held.
		play(pause+"bash ucx.sh", paused, paused.of("server")),
		play(pause + "rnr healthy --wait busy"),
	})

	if result := g.onHost("bundle", "-o", "t.tar.gz", "t.rdt"); result.Status != 0 {
		t.Fatalf("bundle: %+v", result)
	}
	wantContains(t, strings.Join(strings.Fields(tracetest.Exposed(t, []byte(g.read("t.tar.gz")))), " "), "PFC on priority 3-4, for DSCP 26",
		"rx_prio3_pause 0 -> 5 (+5)", "rx_crc_errors_phy 0 -> 7 (+7)", "outbound_pci_stalled_wr_events 0, unchanged")
}

func testDoctorOnSettings(t *testing.T, g *guest) {
	g.run(`
		ulimit -l unlimited
		start() { "${@:3}" >$1.out & await grep -q $2 $1.out; }
		start good client_waiting latepeer sleeper` + lossless + `
		start far posted settings v2-far --hang 100` + lossless + `
		rdmatrace doctor >healthy

		connectx pcie lanes=4
		start lossy client_waiting latepeer sleeper
		start v1 posted settings v1-far --hang 100` + lossless + `
		connectx lose after=20 count=99
		start mtu server.qpn prlimit --memlock=8388608 setpriv --bounding-set -ipc_lock settings big-mtu --hang 100` + lossless + `
		has_lost() { (($(connectx show faults))); }
		await has_lost
		rdmatrace doctor >mistaken
		connectx pcie
		connectx reset faults`)
	unwrapped := func(name string) string { return strings.Join(strings.Fields(g.read(name)), " ") }
	if healthy := unwrapped("healthy"); strings.Contains(healthy, "Warnings") || !strings.Contains(healthy, "PFC on priority 3-4, for DSCP 26") {
		t.Errorf("on a healthy host, doctor says:\n%s", g.read("healthy"))
	}
	mistaken := unwrapped("mistaken")
	wantContains(t, mistaken, "its DSCP 0 puts it on priority 0", "its service level puts it on priority 0", "is RoCE v1",
		"its path MTU is 4096", "may lock only 8 MiB", "runs at 8.0 GT/s x4")
	if remedies := strings.Count(mistaken, "Fix: "); remedies != 6 {
		t.Errorf("got %d remedies, want 6:\n%s", remedies, g.read("mistaken"))
	}
}

// Ticks with no credit are no length of time, so they are only told.
func testFabricOnInfiniBand(t *testing.T, g *guest) {
	const apart = " -d mlx5_0 --server-device mlx5_1 --wait busy"
	playScenarios(t, g, "", []scenario{
		play("connectx delay ms=1500 after=10 port_xmit_wait=900000000 symbol_error_counter=3 && rnr healthy"+apart,
			undetermined("port_xmit_wait +900000000", "mlx5_0 port 1 counted CRC or symbol errors (symbol_error +3)", "Nothing moved beside it at mlx5_1").of("any")),
	})
}
