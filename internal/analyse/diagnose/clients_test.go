package diagnose

import (
	"fmt"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
)

// These fixtures are of kernel clients on two hosts, on mlx5.

var (
	nvmeHost   = readClient.InKernel("nvme_rdma", "softirq").Does("20us serves service=nvme names=nvme3", "20us commands motion=moving")
	nvmeTarget = readServer.InKernel("nvmet_rdma", "work-queue")
	nfsClient  = readClient.InKernel("rpcrdma", "work-queue").Does(`20us serves service=nfs names="/home\n/data"`, "20us commands motion=moving")

	ackTimeouts = "1ms qp_attr timeout=14\n" + steps(1500, "local_ack_timeout_err") + steps(2000, "local_ack_timeout_err")
)

func commands(from, to int) string {
	return tracetest.Stands("commands", from, to, "waiting=2 disks=nvme3n1")
}

func TestTheFabricOrTheTarget(t *testing.T) {
	waiting, idle := nvmeHost.Does(commands(1000, 2000), sends(1000, 2000, noSends), runEnds), sends(900, 2000, noSends)
	sibling := tracetest.End{Driver: "mlx5", Host: 1, N: 3, PeerHost: 2, PeerN: 4}.Sampled().InKernel("nvme_rdma", "softirq")
	checkRules(t, []ruleCase{
		{"healthy", ends{nvmeHost.Does(sends(1000, 2000, noSends), runEnds), nvmeTarget}, "", ""},
		{"a lost command", ends{nvmeHost.Does(commands(1000, 2000), sends(1000, 2000, oneSend), ackTimeouts), nvmeTarget.Does(idle)},
			"nvme_rdma retransmit likely", "nvme_rdma (kernel on host1)|This held up nvme3n1 of controller nvme3 on host1|!RDMA_OPTION|!program"},
		{"a slow target", ends{waiting, nvmeTarget.Does(idle)},
			"nvme_rdma peer-late confirmed", "nvmet_rdma (kernel on host2, QP 18) had them|nvme3n1 of controller nvme3|!not excluded"},
		{"a slow target that was not traced", ends{waiting}, "nvme_rdma peer-late likely", "not excluded: that the fabric held up the target's"},
		{"a lost answer", ends{waiting, nvmeTarget.Does(sends(1000, 2000, oneSend), ackTimeouts)},
			"nvmet_rdma retransmit likely; nvme_rdma peer-late likely after nvmet_rdma", "This held up nvme3n1|!had them"},
		{"loss on the controller's other queue", ends{waiting, sibling.Does(sends(1000, 2000, oneSend), ackTimeouts)},
			"nvme_rdma retransmit likely; nvme_rdma undetermined none", "Sends to the same peer were held up|!had them"},
		{"unsignalled sends that may not have arrived", ends{nfsClient.Does(tracetest.Stands("commands", 1000, 2000, "waiting=1"), sends(1000, 2000, "outstanding=1 used=1"), runEnds)},
			"rpcrdma undetermined none", "one or more of the mounts /home, /data|!had them"},
		{"an RPC that waits for its connection", ends{nfsClient.Does("7us qp_attr state=INIT", commands(1000, 2000), idle, runEnds)}, "", ""},
	})
}

func TestCompletionsThatTheKernelDidNotCollect(t *testing.T) {
	waiting := nvmeHost.Does(commands(1000, 2000), sends(1000, 2000, noSends), runEnds)
	lying := entries(1000, 2000, message)
	checkRules(t, []ruleCase{
		{"a softirq", ends{waiting.Does(lying)}, "nvme_rdma event-delivery confirmed", "the softirq that polls its CQ|This held up nvme3n1"},
		{"the target's work queue", ends{waiting, nvmeTarget.Does(sends(900, 2000, noSends), lying)},
			"nvmet_rdma event-delivery confirmed; nvme_rdma peer-late likely after nvmet_rdma", "the work queue that polls|!had them"},
		{"no event yet", ends{waiting.Does(entries(1000, 2000, message+" armed=next"))}, "nvme_rdma event-delivery likely", "the interrupt itself"},
		{"one reading", ends{nvmeHost.Does(entries(1000, 1050, message), runEnds)}, "", ""},
		{"a client that polls for itself", ends{readClient.InKernel("beegfs", "client").Does(lying, runEnds)}, "", ""},
	})
}

// kernelConnection is one of a module to the target, with steps that read like "2000ms disconnect".
func kernelConnection(module string, conn, at int, steps ...string) string {
	lines := fmt.Sprintf("%[1]dms connection conn=%[2]d kernel=1 comm=%[3]s\n%[1]dms cm_address conn=%[2]d remote=1 port=4420 address=10.0.0.2\n", at, conn, module)
	for _, step := range steps {
		lines += fmt.Sprintf("%dms cm conn=%d step=%s\n", at, conn, step)
	}
	return lines
}

func TestAReconnectIsOneStory(t *testing.T) {
	lose := func(module, step string) string {
		return kernelConnection(module, 1, 2000, step, "closed") + "2000ms qp_attr state=ERR\n2001ms qp_destroy\n"
	}
	attempt := func(module string, conn, at int, outcome ...string) string {
		return kernelConnection(module, conn, at, append([]string{"resolve-address", "address-resolved", "connect qpn=99"}, outcome...)...)
	}
	unnamed := readClient.InKernel("nvme_rdma", "softirq")
	refused, back := attempt("nvme_rdma", 2, 3000, "rejected status=8", "closed"), attempt("nvme_rdma", 3, 4000, "established")+"6000ms sample"
	checkRules(t, []ruleCase{
		{"a removed target", ends{nvmeHost.Does(lose("nvme_rdma", "disconnected"), refused, back)},
			"nvme_rdma peer-gone confirmed; nvme_rdma cm-rejected confirmed after nvme_rdma", "connected again after 2.00 s, and 1 failed attempt|controller nvme3"},
		{"a controller that was never read", ends{unnamed.Does(lose("nvme_rdma", "disconnected"), back)},
			"nvme_rdma peer-gone confirmed", "connected again after 2.00 s|!controller nvme"},
		{"a target that stays away", ends{nvmeHost.Does(lose("nvme_rdma", "disconnected"), refused, "6000ms sample")},
			"nvme_rdma peer-gone confirmed ongoing; nvme_rdma cm-rejected confirmed after nvme_rdma", "It had none when the recording ended"},
		{"loss came first", ends{nvmeHost.Does(sends(1000, 0, oneSend), ackTimeouts, lose("nvme_rdma", "disconnected"), refused, back)},
			"nvme_rdma retransmit likely; nvme_rdma cm-rejected confirmed after nvme_rdma", "then lost its connection to 10.0.0.2:4420|began with nvme_rdma (kernel): packet or ACK lost"},
		{"a command that timed out", ends{nvmeHost.Does(commands(500, 0), sends(500, 0, noSends), lose("nvme_rdma", "disconnect"), back)},
			"nvme_rdma peer-late likely", "then lost its connection|connected again after 2.00 s"},
		{"a disconnect that was asked for", ends{nvmeHost.Does(lose("nvme_rdma", "disconnect"), back)}, "", ""},
		{"the same, of a controller that was never read", ends{unnamed.Does(lose("nvme_rdma", "disconnect"), back)}, "", ""},
		{"a host that leaves its target", ends{readClient.InKernel("nvmet_rdma", "work-queue").Does(lose("nvmet_rdma", "disconnected"), "6000ms sample")}, "", ""},
		{"an idle NFS connection that its server closed", ends{nfsClient.Does(lose("rpcrdma", "disconnected"), attempt("rpcrdma", 2, 5000, "established"), "7000ms sample")}, "", ""},
	})
}
