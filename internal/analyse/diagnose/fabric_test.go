package diagnose

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// withDevice changes the description of an end's device.
func withDevice(end tracetest.End, change func(*facts.Device, *facts.Port)) tracetest.End {
	earlier := end.Adjust
	end.Adjust = func(meta *event.Meta) {
		if earlier != nil {
			earlier(meta)
		}
		meta.LinkPeriod = int64(time.Second)
		change(&meta.Host.Devices[0], &meta.Host.Devices[0].Ports[0])
	}
	return end
}

// withPFC gives an end's port PFC on priorities 3 and 4, of which DSCP 26 maps to the first, and gives its QP that DSCP.
func withPFC(end tracetest.End) tracetest.End {
	return withDevice(end, func(device *facts.Device, port *facts.Port) {
		device.PCI = &facts.PCI{Link: "8.0 GT/s x16", MaxLink: "16.0 GT/s x16"}
		port.LinkLayer, port.Interface, port.Rate = "Ethernet", "eth0", "100 Gb/sec (4X EDR)"
		port.FlowControl = &facts.FlowControl{Lossless: []int64{3, 4}, DSCPs: map[int64]int64{26: 3}}
		port.Counters["rx_prio3_pause_duration"], port.Counters["rx_discards_phy"] = 0, 0
	}).Does(path(end, "traffic_class=104"), "2900ms link_reading sees=127")
}

func path(end tracetest.End, fields string) string {
	return fmt.Sprintf("1ms qp_attr gid_index=1 dest_gid=%s %s", tracetest.GID(end.PeerHost), fields)
}

func narrow(end tracetest.End) tracetest.End {
	return withDevice(end, func(device *facts.Device, _ *facts.Port) { device.PCI.Link = "8.0 GT/s x4" })
}

// linkRises is a step of a link's counter between two times in milliseconds.
func linkRises(counter string, by, from, to int) string {
	return fmt.Sprintf("%dms link_counter name=%s delta=%d previous_age_ns=%dms\n", to, counter, by, to-from)
}

// pauses are those of a second from 1000 ms on, as readings at a stall's ends find them.
func pauses(counter string) string {
	return linkRises(counter, 100_000, 400, 1100) + linkRises(counter, 900_000, 1100, 2050)
}

func TestCongestion(t *testing.T) {
	const (
		ours, likely = "rx_prio3_pause_duration", "client congestion likely"
		unexplained  = "client undetermined none"
		byNetwork    = "the network had paused priority 3 at mlx5_0 port 1|rose by 1.00 s|by its DSCP 26|ECN"
	)
	idle, peer := withPFC(readClient).Does(runEnds), withPFC(readServer)
	stuck := idle.Does(sends(1000, 2000, oneSend))
	polls := idle.Does(sends(1000, 2000, "work=unknown outstanding=3 oldest=send capacity=16 used=1"), is("polling drives=1", 1200, 2000))
	change := func(change func(*facts.Port)) tracetest.End {
		return withDevice(stuck, func(_ *facts.Device, port *facts.Port) { change(port) })
	}
	checkRules(t, []ruleCase{
		{"a poller", ends{stuck.Does(pauses(ours))}, likely, byNetwork + "|!PCIe link"},
		{"a sleeper", ends{stuck.Does(pauses(ours), sleeps(1000, 2000))}, likely, byNetwork},
		{"its peer waits", ends{stuck.Does(pauses(ours)), peer.Does(sleeps(990, 2001))}, likely + "; server peer-late likely after client", byNetwork},
		{"a hang", ends{idle.Does(sends(1000, 0, oneSend), pauses(ours), linkRises(ours, 800_000, 2050, 2850))}, likely + " ongoing", "priority 3"},
		{"a long transfer", ends{idle.Does(tracetest.From(1000, "send_queue motion=transferring oldest=send bytes=1000000000"), tracetest.From(2100, "send_queue motion=moving"),
			sleeps(1000, 2000), pauses(ours))}, likely, byNetwork},
		{"the adapter resends meanwhile", ends{stuck.Does(pauses(ours), steps(1100, "roce_adp_retrans"), steps(1500, "roce_adp_retrans"), steps(2000, "roce_adp_retrans"))},
			likely, "need not be losses|!overlaps"},
		{"global pause", ends{change(func(port *facts.Port) { port.FlowControl = nil }).Does(pauses("rx_global_pause_duration"))}, likely, "paused all traffic"},
		{"by service level", ends{change(func(port *facts.Port) { port.FlowControl.DSCPs = nil }).Does(path(stuck, "service_level=11"), pauses(ours))},
			likely, "by its service level"},
		{"the peer cannot keep up", ends{stuck.Does(pauses(ours)), narrow(peer).Does(pauses("tx_prio3_pause_duration"), linkRises("outbound_pci_stalled_wr_events", 1, 1100, 2050))},
			likely, "port 1 on host2 could not keep up|outbound_pci_stalled_wr_events +1|runs at 8.0 GT/s x4|32 Gb/s, and its port 100|Reseat"},
		{"unsignalled sends, paused all along", ends{polls.Does(pauses(ours))}, likely, byNetwork + "|it is unsignalled"},

		{"unsignalled sends, paused now and then", ends{polls.Does(linkRises(ours, 600_000, 1100, 2050))}, "client peer-late likely", "not excluded: that those pauses held"},
		{"unsignalled sends of long ago", ends{idle.Does(sends(100, 2000, "work=unknown outstanding=3 oldest=send capacity=16 used=1"), is("polling drives=1", 1200, 2000), pauses(ours))},
			"client peer-late likely", "!paused"},
		{"healthy under pauses", ends{idle.Does(pauses(ours))}, "", "!paused"},
		{"an idle thread under pauses", ends{idle.Does(sends(900, 2100, noSends), sleeps(1000, 2000), pauses(ours))}, "client peer-late likely", "!paused"},
		{"no pauses", ends{stuck}, unexplained, "Nothing moved beside it|no pauses|!pauses on the link"},
		{"another priority", ends{stuck.Does(pauses("rx_prio4_pause_duration"))}, unexplained, "no pauses|!prio4"},
		{"a priority that is not known", ends{stuck.Does(path(stuck, "traffic_class=100"), pauses(ours))}, unexplained, "rx_prio3_pause_duration +1.00 s|pauses on the link"},
		{"counts alone", ends{stuck.Does(linkRises("rx_prio3_pause", 5_000_000, 1100, 2050))}, unexplained, "rx_prio3_pause +5000000"},
		{"too little", ends{stuck.Does(linkRises(ours, 300_000, 1100, 2050))}, unexplained, "congestion (its priority was paused) accounts for|pauses on the link"},
		{"pauses that may lie outside it", ends{stuck.Does(linkRises(ours, 900_000, 100, 1400), linkRises(ours, 900_000, 1400, 2800))}, unexplained, "pauses on the link"},
		{"a receiver that is not ready", ends{stuck.Does(pauses(ours), steps(1050, "rnr_nak_retry_err"), steps(1700, "rnr_nak_retry_err")), peer.Does(receives(900, 1900, "posted=0"))},
			"client rnr-retry confirmed", "Another cause overlaps: congestion"},
		{"a peer that has gone", ends{stuck.Does(pauses(ours)), peer.Does("500ms qp_destroy")}, unexplained, "The peer was gone|!paused"},
	})
}

func TestWhatMovedBesideALoss(t *testing.T) {
	const resent = "client retransmit likely"
	loses := sends(1000, 2000, oneSend) + steps(1100, "roce_adp_retrans") + steps(1500, "roce_adp_retrans") + steps(2000, "roce_adp_retrans") + runEnds
	lossy := withPFC(readClient).Does(loses)
	unread := withDevice(readClient, func(_ *facts.Device, port *facts.Port) { port.Counters["rx_discards_phy"] = 0 }).Does(loses)
	onRxe := withDevice(client, func(_ *facts.Device, port *facts.Port) { port.Counters["carrier_down_count"] = 0 })
	checkRules(t, []ruleCase{
		{"nothing", ends{lossy}, resent, "Nothing moved beside it at mlx5_0 port 1: no link flaps, no CRC or symbol errors, no discards|!lossless priorities|!Start with"},
		{"discards", ends{lossy.Does(linkRises("rx_discards_phy", 12, 400, 1100))}, resent, "In the 700.0 ms around it|discards (rx_discards_phy +12), no link flaps|dropped packets itself|!PCIe link"},
		{"CRC errors at the peer", ends{lossy, withPFC(readServer).Does(linkRises("rx_crc_errors_phy", 3, 400, 1400))}, resent,
			"Nothing moved beside it at mlx5_0 port 1 on host1|rx_crc_errors_phy +3|transceivers of mlx5_0 port 1 on host2"},
		{"a flap", ends{lossy.Does(linkRises("link_down_events_phy", 1, 400, 1100), linkRises("rx_crc_errors_phy", 3, 400, 1100))}, resent, "link flaps (link_down_events_phy +1)|Start with the link"},
		{"at another time", ends{lossy.Does(linkRises("rx_crc_errors_phy", 3, 100, 800))}, resent, "Nothing moved"},
		{"no reading follows", ends{unread.Does("1500ms link_reading sees=127")}, resent, "were not read throughout|!Nothing moved"},
		{"a counter is stuck", ends{unread.Does("2500ms link_reading sees=8")}, resent, "port 1: no discards.|!no CRC"},
		{"a step may have been lost", ends{lossy.Does("2500ms lost count=1 reason='ring buffer full' window_ns=10ms")}, resent, "!Nothing moved"},
		{"an older recorder", ends{readClient.Does(loses)}, resent, "!beside it|!not read throughout"},
		{"Soft-RoCE", ends{onRxe.Does("1ms qp_attr timeout=14\n1100ms transport step=ack-timeout psn=1000 sent_age_ns=67ms\n1101ms transport step=recovered psn=1000", linkRises("carrier_down_count", 1, 500, 1500))},
			"client retransmit confirmed", "carrier_down_count +1"},

		{"outside the lossless priorities", ends{lossy.Does(path(lossy, "traffic_class=0"))}, resent, "its DSCP 0 puts it on priority 0, and eth0 has PFC only on priority 3-4|(26 here)"},
		{"no priority is lossless", ends{withDevice(lossy, func(_ *facts.Device, port *facts.Port) { port.FlowControl.Lossless = nil })}, resent, "!lossless priorities"},
		{"discards behind a narrow link", ends{narrow(lossy).Does(linkRises("rx_discards_phy", 12, 400, 1100))}, resent, "runs at 8.0 GT/s x4"},
		{"a narrow link that dropped nothing", ends{narrow(lossy)}, resent, "!PCIe link"},
		{"the retries run out", ends{lossy.Does(path(lossy, "traffic_class=0"), linkRises("link_down_events_phy", 1, 400, 1100), "2010ms error_entry status=12 request=send")},
			"client retry-exceeded confirmed", "link_down_events_phy +1|outside the lossless"},
	})
}

func TestAGIDThatIsNotRouted(t *testing.T) {
	// Host n is on 10.0.n.0/24, and has GIDs as mlx5 lists them.
	onSubnet := func(end tracetest.End, subnet int) tracetest.End {
		return withDevice(end, func(_ *facts.Device, port *facts.Port) {
			local, address := fmt.Sprint("fe80::", end.Host), netip.AddrFrom16(netip.AddrFrom4([4]byte{10, 0, byte(subnet), byte(end.Host)}).As16()).String()
			port.LinkLayer, port.GIDs = "Ethernet", []facts.GID{
				{Index: 0, Address: local, Type: facts.RoCEv1}, {Index: 1, Address: local, Type: facts.RoCEv2},
				{Index: 2, Address: address, Type: facts.RoCEv1, PrefixLength: 24}, {Index: 3, Address: address, Type: facts.RoCEv2, PrefixLength: 24},
			}
		})
	}
	from := func(index int, to string) tracetest.End {
		return onSubnet(readClient, 1).Does(fmt.Sprintf("1ms qp_attr timeout=14 gid_index=%d dest_gid=%s", index, to))
	}
	hang := sends(1000, 0, oneSend) + steps(1500, "local_ack_timeout_err") + steps(2000, "local_ack_timeout_err") + steps(2600, "local_ack_timeout_err") + runEnds
	const (
		far, near      = "::ffff:10.0.2.2", "::ffff:10.0.1.2"
		fails          = "2700ms error_entry status=12 request=send"
		named, resends = "client misconfigured likely ongoing", "client retransmit likely ongoing"
		linkLocalPeer  = "1ms qp_attr gid_index=1 dest_gid=fe80::1"
	)
	redacted := from(2, far).Does(hang)
	adjust := redacted.Adjust
	redacted.Adjust = func(meta *event.Meta) { adjust(meta); meta.Redacted = true }
	checkRules(t, []ruleCase{
		{"RoCE v1", ends{from(2, far).Does(hang)}, named, "GID index 2 (::ffff:10.0.1.1) is RoCE v1|10.0.1.0/24|here index 3|!short enough"},
		{"link-local", ends{from(1, "fe80::2").Does(hang), onSubnet(readServer, 2).Does(linkLocalPeer)}, named, "is link-local|here index 3"},
		{"the retries run out", ends{from(2, far).Does(hang, fails)}, "client retry-exceeded confirmed", "is RoCE v1|here index 3"},
		{"link-local, to a peer that was not traced", ends{from(0, "fe80::2").Does(hang, fails)}, "client retry-exceeded confirmed",
			"not excluded: that the peer is on another subnet|here index 3"},
		{"no neighbour answers", ends{from(1, "fe80::2").Does("5ms qp_attr state=RESET\n6ms qp_attr state=INIT port=1\n7ms qp_attr state=RTR dest_qpn=18 gid_index=1 dest_gid=fe80::2",
			"1007ms wait verb=ibv_modify_qp errno=110 size=17 duration_ns=1000ms\n1010ms exit status=1")}, "client verb-failed confirmed; client slow-verb confirmed", "since it is link-local"},
		{"RoCE v2", ends{from(3, far).Does(hang)}, resends, "!router"},
		{"RoCE v1 within its subnet", ends{from(2, near).Does(hang)}, resends, "!router"},
		{"link-local within its subnet", ends{from(1, "fe80::2").Does(hang), onSubnet(readServer, 1).Does(linkLocalPeer)}, resends, "!router"},
		{"it has worked", ends{from(2, far).Does(sends(200, 600, noSends), hang)}, resends, "!router"},
		{"addresses that were redacted", ends{redacted}, resends, "!router"},
	})
}
