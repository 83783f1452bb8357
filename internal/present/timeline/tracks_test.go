package timeline

import (
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
)

func sampledPair() (client, server tracetest.End) {
	client, server = tracetest.Loopback("mlx5")
	return client.Sampled(), server.Sampled()
}

func TestStatesShowHoweverFarOffTheirEventsLie(t *testing.T) {
	client, server := sampledPair()
	listing := listWorst(t, usual, tracetest.Files(t,
		client.Does(tracetest.From(200, "receive_queue motion=still posted=4"), "30s activity doing=polling drives=1 since_age_ns=20s before_age_ns=20100ms"),
		server.Does(tracetest.Stands("completion_queue", 10_000, 11_000, "unpolled=1 receives=1"), tracetest.Is("asleep detail=read drives=1", 10_000, 11_000),
			tracetest.From(200, "receive_queue motion=unreadable why=device-memory")))...)
	wantInOrder(t, listing, "not-polling", "dated to within 50",
		"server (pid 20)", "server 20 +0 +1100 asleep in read", "mlx5_0 QP 18 receives -9800 +20050 unreadable: it lies in a GPU's",
		"CQ 2 -9950 +0 moving +0 +1100 1 completion in the CQ",
		"client (pid 10)", "client 10 +0 +20050 polling CQ 1", "mlx5_0 QP 17 receives -9800 +20050 4 receives posted")
	wantAbsent(t, listing, "since_age", "0 receives")
}

func TestAnErrorEntryIsToldThoughItWasReadLate(t *testing.T) {
	client, _ := sampledPair()
	listing := listWorst(t, usual, tracetest.Files(t, client.Does("950ms async code=IBV_EVENT_QP_FATAL qpn=17", strings.Repeat("960ms notify\n", 50),
		"1s error_entry window_ns=100ms request='RDMA write' status=10 vendor_syndrome=136"))...)
	wantInOrder(t, listing, "begins", "QP 17's RDMA write fails: remote access error, vendor syndrome 136 (0x88), within the last 50.0 ms", "ends")
}

func TestOnlyTheAttributesThatWereSetAreTold(t *testing.T) {
	client, _ := sampledPair()
	listing := listWorst(t, usual, tracetest.Files(t, client.Does("999ms qp_attr timeout=0\n999ms qp_limits mask=0x2000", "1s error_entry request=send status=10"))...)
	wantInOrder(t, listing, "has RTR", "min_rnr_timer=0", "QP 17 has timeout=0 -", "QP 17 has max_rd_atomic=0 +")
	wantAbsent(t, listing, "RESET")
}

func TestAnUnreadEventIsToldOfItsProcess(t *testing.T) {
	client, _ := sampledPair()
	paths := tracetest.Files(t, client.Does("900ms unread number=1 cm=1 code=10 age_ns=200ms", "1s error_entry request=send status=10"))
	wantInOrder(t, listWorst(t, usual, paths...), "client 10 RDMA_CM_EVENT_DISCONNECTED lies unread, for 200.0 ms")
}
