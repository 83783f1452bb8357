package diagnose

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// These fixtures have the counter patterns that users have measured on ConnectX-5 and -6 adapters.

func rises(at, delta int, counter string) string {
	return steps(at, fmt.Sprint(counter, " delta=", delta))
}

// withoutExceededCounters is mlx5 before Linux 6.11.
func withoutExceededCounters(end tracetest.End) tracetest.End {
	end.Adjust = func(meta *event.Meta) {
		maps.DeleteFunc(meta.Host.Devices[0].Ports[0].Counters, func(name string, _ uint64) bool { return strings.HasSuffix(name, "_exceeded") })
	}
	return end
}

func TestAQueuesFirstFlushIsCountedAsAnError(t *testing.T) {
	const (
		disconnects = "950ms qp_attr state=ERR\n960ms qp_destroy"
		outlasts    = "1s qp_attr state=ERR\n1050ms qp_destroy"
	)
	flushes := func(errors, flushes int, whose string) string {
		return rises(1000, errors, "resp_cqe_error"+whose) + rises(1000, flushes, "resp_cqe_flush_error"+whose)
	}
	gaveUp := "1ms qp_attr timeout=14 retry_cnt=2\n" + steps(1000, "local_ack_timeout_err qpn=17") + steps(1000, "req_cqe_error qpn=17")
	checkRules(t, []ruleCase{
		{"receives", ends{mlxClient.Does(disconnects, flushes(16, 15, ""))}, "", ""},
		{"both ends on one port", ends{localClient.Does(disconnects, flushes(32, 30, "")), localServer.Does(disconnects)}, "", ""},
		{"one send", ends{mlxClient.Does(disconnects, steps(1000, "req_cqe_error"))}, "", ""},
		{"one end flushes a reading after the other has gone", ends{localClient.Does(outlasts, flushes(16, 15, ""), steps(1100, "resp_cqe_error")), localServer.Does(disconnects)}, "", ""},
		{"the same, with the ends changed", ends{localClient.Does(disconnects, flushes(16, 15, ""), steps(1100, "resp_cqe_error")), localServer.Does(outlasts)}, "", ""},
		{"the QP's own counters", ends{mlxClient.Does(ownCounters, "950ms qp_attr state=ERR\n1100ms qp_destroy", flushes(16, 15, " qpn=17"))}, "", ""},
		{"after a failure", ends{withoutExceededCounters(mlxClient).Does(ownCounters, gaveUp, flushes(8, 7, " qpn=17"), "1010ms qp_destroy")},
			"client retry-exceeded confirmed estimated", ""},
		{"a neighbour closes as another fails", ends{mlxClient.Does(steps(1000, "req_cqe_error"), flushes(8, 7, ""), "1010ms qp_attr observed=1 state=ERR"),
			neighbour.Does("990ms qp_destroy")}, "client completion-error likely", ""},

		{"one error more than there are queues", ends{mlxClient.Does(disconnects, flushes(17, 15, ""))}, "client completion-error likely", ""},
		{"one more, a reading later", ends{localClient.Does(outlasts, flushes(32, 30, ""), steps(1100, "resp_cqe_error")), localServer.Does(disconnects)},
			"client completion-error likely", ""},
		{"a failure, and then a disconnect", ends{mlxClient.Does(disconnects, steps(1000, "req_cqe_error"), steps(1000, "req_remote_access_errors"))},
			"client completion-error likely", "remote access error"},
		{"no disconnect", ends{mlxClient.Does("960ms qp_destroy", flushes(16, 15, ""))}, "client completion-error likely", ""},
	})
}

func TestTheFloorUnderTheACKTimeout(t *testing.T) {
	timeout14, timesOut := mlxClient.Does("1ms qp_attr timeout=14"), steps(638, "local_ack_timeout_err")
	peerGone := rises(200, 3, "roce_adp_retrans") + steps(300, "roce_adp_retrans") + steps(400, "roce_adp_retrans") + steps(600, "roce_adp_retrans")
	for _, at := range []int{1100, 1700, 2200, 2700, 3300, 3800} {
		peerGone += steps(at, "local_ack_timeout_err")
	}
	peerGone += steps(3800, "req_cqe_error") + "3810ms qp_attr observed=1 state=ERR"
	checkRules(t, []ruleCase{
		{"timeout 14", ends{timeout14.Does(sleeps(100, 637), timesOut)}, "client retransmit likely",
			"timeout 14 = 536.87 ms on this adapter|A lower timeout would not shorten|!67"},
		{"timeout 12", ends{mlxClient.Does("1ms qp_attr timeout=12", sleeps(100, 637), timesOut)}, "client retransmit likely", ""},
		{"a reading soon after the last", ends{timeout14.Does(sleeps(100, 637), "638ms counter delta=1 previous_age_ns=20ms name=local_ack_timeout_err")},
			"client retransmit likely", ""},
		{"a poller", ends{timeout14.Does(steps(700, "local_ack_timeout_err"), "5s sample")}, "client retransmit likely estimated", "lasts 536ms"},
		{"a poller's peer is gone", ends{timeout14.Does(peerGone)}, "client retry-exceeded likely estimated", "lasts 3758ms"},
		{"a sleeper's peer is gone", ends{timeout14.Does(sleeps(100, 3762), peerGone)}, "client retry-exceeded likely", "lasts 3662ms"},

		{"the floor is turned off", ends{timeout14.Does(sleeps(100, 168), steps(169, "local_ack_timeout_err"))}, "client retransmit likely", ""},
		{"a late peer for as long", ends{timeout14.Does(sleeps(100, 637))}, "client peer-late likely", "ruled out: retransmit"},
	})
}

func TestAdaptiveResends(t *testing.T) {
	const idleAndOneResend = "client peer-late likely; client retransmit %s estimated"
	series := rises(200, 3, "roce_adp_retrans") + steps(300, "roce_adp_retrans") + steps(400, "roce_adp_retrans") +
		steps(600, "roce_adp_retrans") + steps(1100, "roce_adp_retrans")
	checkRules(t, []ruleCase{
		{"a short wait", ends{mlxClient.Does(sleeps(100, 121), "122ms counter delta=1 previous_age_ns=10ms name=roce_adp_retrans")},
			"client retransmit likely", "on its own timer|!4294|!lower the QP's timeout"},
		{"a series", ends{mlxClient.Does(sleeps(100, 1077), series)}, "client retransmit likely", "rose by 7"},
		{"a poller", ends{mlxClient.Does(steps(500, "roce_adp_retrans"), "5s sample")}, "client retransmit likely estimated", "lasts 70ms"},
		{"a poller's series", ends{mlxClient.Does(series, "5s sample")}, "client retransmit likely estimated", "rose by 7"},

		{"one in an idle wait", ends{mlxClient.Does(sleeps(100, 5100), steps(5000, "roce_adp_retrans"))},
			fmt.Sprintf(idleAndOneResend, Likely), "lasts 70ms|roce_adp_retrans rose during the wait"},
		{"the same on the QP's own counter", ends{mlxClient.Does(ownCounters, sleeps(100, 5100), steps(5000, "roce_adp_retrans qpn=17"))},
			fmt.Sprintf(idleAndOneResend, Confirmed), "lasts 70ms"},
		{"one among several short waits", ends{mlxClient.Does(sleeps(100, 121), sleeps(122, 140), sleeps(150, 170), steps(180, "roce_adp_retrans"))},
			"client peer-late likely; client retransmit likely estimated; client peer-late likely; client peer-late likely", "!ruled out: retransmit"},
		{"both ends on one port", ends{localClient.Does(sleeps(100, 1077), series), localServer.Does(sleeps(101, 1076))},
			"client retransmit likely; server peer-late likely after client", "It was client (pid 10, QP 17) or server (pid 20, QP 18)"},
		{"a short wait after a series", ends{mlxClient.Does(sleeps(100, 1030), sleeps(1031, 1060), series)},
			"client retransmit likely; client peer-late likely", ""},
	})
}

func TestSequenceNAKs(t *testing.T) {
	storm := rises(200, 900, "packet_seq_err") + rises(300, 900, "packet_seq_err")
	checkRules(t, []ruleCase{
		{"a sleeper", ends{mlxClient.Does(sleeps(100, 400), storm, rises(401, 900, "packet_seq_err"))}, "client retransmit likely", "rose by 2700|reported gaps"},
		{"a poller", ends{mlxClient.Does(storm, "5s sample")}, "client retransmit likely estimated", "rose by 1800"},

		{"a few in an idle wait", ends{mlxClient.Does(sleeps(100, 900), rises(500, 3, "packet_seq_err"))}, "client peer-late likely",
			"packet_seq_err rose during the wait|!ruled out: retransmit"},
		{"a few under a poller", ends{mlxClient.Does(rises(500, 3, "packet_seq_err"))}, "", ""},
	})
}

func TestWhoElseMovesTheCounters(t *testing.T) {
	const datagramNeighbour = "8us sample other_qps=1 other_unreliable_qps=1"
	noReceive := mlxServer.Does(sleeps(100, 1500), steps(300, "out_of_buffer"))
	switchdev := mlxClient
	switchdev.Adjust = func(meta *event.Meta) {
		meta.Host.Devices[0].Ports[0].Counters = map[string]uint64{"vport_rnr_nak_retry_err": 0}
	}
	bnxt, _ := tracetest.Connect("bnxt_re")
	checkRules(t, []ruleCase{
		{"a UD QP gets no NAK", ends{mlxClient.Does(datagramNeighbour, sleeps(100, 756), steps(112, "rnr_nak_retry_err"))},
			"client rnr-retry likely", "client (pid 10) sent|no other connection"},
		{"a UD QP drops a message", ends{noReceive.Does(datagramNeighbour)}, "server undetermined none", "may have been for another QP"},
		{"a traced one does", ends{noReceive.Does("8us qp qpn=30 type=UD send_cq=9 recv_cq=9")}, "server undetermined none", ""},
		{"the same beside a poller", ends{mlxServer.Does(datagramNeighbour, steps(300, "out_of_buffer"), "5s sample")},
			"server rnr-retry likely estimated", "or a QP that was not traced|!no other connection"},
		{"only the virtual ports' counters", ends{switchdev.Does(sleeps(100, 756))}, "client undetermined none", "no counter that is known"},
		{"bnxt_re under mlx5's names", ends{bnxt.Does(sleeps(100, 756), steps(112, "rnr_nak_retry_err"))}, "client rnr-retry likely", "!--qp-counters"},
	})
}

func TestCountersOfSingleQPs(t *testing.T) {
	const slowPort = "6s counter delta=1 previous_age_ns=5999ms name=rnr_nak_retry_err"
	bound := mlxClient.Does("4500ns sample bound_qpn=17", "1s sample own_only=1")
	checkRules(t, []ruleCase{
		{"two QPs in turn", ends{bound.Does(steps(200, "rnr_nak_retry_err qpn=17"), steps(850, "rnr_nak_retry_err qpn=17")),
			neighbour.Does("5s sample", "9us sample bound_qpn=19", steps(300, "rnr_nak_retry_err qpn=19"))},
			"client rnr-retry confirmed estimated; neighbour rnr-retry confirmed estimated", "rose by 2"},
		{"a neighbour's step, read late", ends{bound.Does(crowdedPort, sleeps(100, 756), slowPort)}, "client peer-late likely", "ruled out: rnr-retry"},
		{"a step from before it had any", ends{mlxClient.Does(crowdedPort, sleeps(100, 756), steps(112, "rnr_nak_retry_err"), "900ms sample bound_qpn=17")},
			"client rnr-retry likely", "did not cover the time|!record again with --qp-counters"},
		{"counters that went with the QP", ends{bound.Does("1950ms qp_destroy", "2s sample unbound_qpn=17 unbound_age_ns=100ms", steps(2001, "req_cqe_error"))},
			"client completion-error likely", ""},
	})
}
