package diagnose

import (
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// onEthernet gives an end's port an interface with the usual MTU, which carries path MTUs up to 1024.
func onEthernet(end tracetest.End) tracetest.End {
	end.Adjust = func(meta *event.Meta) {
		port := &meta.Host.Devices[0].Ports[0]
		port.MTU, port.Interface, port.InterfaceMTU = 1024, "eth0", 1500
	}
	return end.Sampled()
}

func TestAPathMTUAboveTheLinks(t *testing.T) {
	const (
		big     = "1ms qp_attr mtu=4096 timeout=14\n"
		long    = "work=pending outstanding=1 signalled=1 oldest=send oldest_signalled=1 messages=1 bytes=4096 capacity=16 used=1"
		resends = "1100ms transport step=ack-timeout psn=1000 sent_age_ns=67ms\n1167ms transport step=ack-timeout psn=1000 sent_age_ns=67ms\n"
		named   = "path MTU is 4096|carries only 1024|eth0 has an MTU of 1500"
	)
	timeouts := steps(1500, "local_ack_timeout_err") + steps(2000, "local_ack_timeout_err") + steps(2600, "local_ack_timeout_err") + runEnds
	poller, sleeper := onEthernet(mlxClient).Does(big), onEthernet(client).Does(big)
	checkRules(t, []ruleCase{
		{"a poller on mlx5", ends{poller.Does(sends(1000, 0, long), timeouts)}, "client misconfigured confirmed ongoing", named + "|had 4 KiB"},
		{"a sleeper on rxe", ends{sleeper.Does(hangs(1030, 1200), resends)}, "client misconfigured likely ongoing", named + "|!ruled out: retransmit|!overlaps"},
		{"the peer's link", ends{readClient.Does(big, sends(1000, 0, long), timeouts), onEthernet(mlxServer)}, "client misconfigured confirmed ongoing", "mlx5_0 on host2 carries only"},
		{"the retries run out", ends{sleeper.Does(resends, "1234ms completion status=12")}, "client retry-exceeded confirmed", named},
		{"the link refuses it, and its MTU is not known", ends{client.Does(hangs(1030, 1200), strings.ReplaceAll(resends, "67ms\n", "1ms\n"))},
			"client undetermined none ongoing", "kept resending|!ruled out: retransmit|!resent a packet"},
		{"a link that carries it", ends{onEthernet(client).Does("1ms qp_attr timeout=14", hangs(1030, 1200), resends)}, "client retransmit confirmed ongoing", "!carries only"},
		{"a short message is lost", ends{poller.Does(sends(1000, 0, oneSend), timeouts)}, "client retransmit likely ongoing", "!carries only"},
		{"the resend gets through", ends{sleeper.Does(resends, "1168ms transport step=recovered psn=1000", runEnds)}, "client retransmit confirmed", "!carries only"},
		{"the peer has gone", ends{sleeper.Does(resends, "1234ms completion status=12"), server.Does("500ms qp_destroy")}, "client retry-exceeded confirmed", "!carries only"},
	})
}

func TestNoReadDepth(t *testing.T) {
	const (
		read        = "work=stuck outstanding=1 signalled=1 oldest='RDMA read' oldest_signalled=1 capacity=16 used=1"
		reader      = "1ms qp_limits mask=0x2000 max_rd_atomic="
		responder   = "1ms qp_limits mask=0x20000 max_dest_rd_atomic="
		unexplained = "client undetermined none ongoing"
	)
	stuck, fails := client.Sampled().Does(sends(1000, 0, read), runEnds), client.Does("100ms completion status=9")
	checkRules(t, []ruleCase{
		{"at the reader", ends{stuck.Does(reader + "0")}, "client misconfigured confirmed ongoing", "max_rd_atomic is 0|initiator_depth"},
		{"a depth of one", ends{stuck.Does(reader + "1")}, unexplained, "!max_rd_atomic"},
		{"a send needs none", ends{client.Sampled().Does(reader+"0", sends(1000, 0, oneSend), runEnds)}, unexplained, "!max_rd_atomic"},
		{"mlx5 takes it as one", ends{readClient.Does(reader+"0", sends(1000, 0, read), runEnds)}, unexplained, "!max_rd_atomic"},
		{"at the responder", ends{fails, server.Does(responder + "0")}, "client completion-error confirmed", "max_dest_rd_atomic is 0 at server"},
		{"a responder with one", ends{fails, server.Does(responder + "1")}, "client completion-error confirmed", "!max_dest_rd_atomic"},
	})
}

func TestAWrongQKey(t *testing.T) {
	const datagrams = "10us qp type=UD\n11us qp_limits mask=0x40 qkey=7\n"
	sender, receiver := client.Does(datagrams), server.Does(datagrams)
	waits := receiver.Does(hangs(50, 1100))
	checkRules(t, []ruleCase{
		{"the receiver waits", ends{sender.Does("100ms datagram dest_qpn=18 qkey=8"), waits}, "server misconfigured likely ongoing", "Q_Key 0x8|Q_Key is 0x7"},
		{"the sender waits for a reply", ends{sender.Does("100ms datagram dest_qpn=18 qkey=8", hangs(101, 1100)), receiver}, "client misconfigured likely ongoing", "remote_qkey"},
		{"the right key", ends{sender.Does("100ms datagram dest_qpn=18 qkey=7"), waits}, "server peer-late likely ongoing", "!Q_Key 0x"},
		{"for another QP", ends{sender.Does("100ms datagram dest_qpn=99 qkey=8"), waits}, "server peer-late likely ongoing", "!Q_Key 0x"},
		{"nobody waits", ends{sender.Does("100ms datagram dest_qpn=18 qkey=8", runEnds), receiver}, "", "!Q_Key 0x"},
	})
}

func TestARegisteredBufferThatIsUnmapped(t *testing.T) {
	const stale = "400ms unmapped bytes=8192 replaced=1\n"
	quiet := readClient.Does(sends(100, 0, noSends), runEnds)
	spins := quiet.Does(is("spinning drives=1 cq=0", 200, 0))
	checkRules(t, []ruleCase{
		{"a thread spins on memory", ends{spins.Does(stale)}, "client undetermined none ongoing", "buffer of 8 KiB that is still registered|registration cache"},
		{"a sleeper", ends{client.Does(hangs(100, 1100), stale)}, "client peer-late likely ongoing", "not excluded: that data went to the old pages"},
		{"a cache keeps it, and nobody waits", ends{quiet.Does(is("computing drives=1", 200, 0), stale)}, "", "!old pages"},
		{"nothing is at its address", ends{spins.Does("400ms unmapped bytes=8192")}, "client peer-late likely ongoing", "!old pages"},
	})
}
