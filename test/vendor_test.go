package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab"
	"github.com/rdmatrace/rdmatrace/internal/present/doctor"
)

// vendorSuite replaces its guest's RDMA modules, so it has a boot to itself.
var vendorSuite = suite{name: "vendor", prepare: lab.BuildVendorStack}

func TestVendor(t *testing.T) {
	t.Parallel()
	vendorSuite.run(t)
}

func init() {
	vendorSuite.add("shifted", only61, func(t *testing.T, guests []*guest) { testShiftedModules(t, guests[0]) })
	onConnectX("no-module-btf", []lab.Kernel{lab.Linux61, lab.Newest}, testMlx5WithoutModuleBTF)
}

func (g *guest) loadVendorStack() {
	folder, err := lab.BuildVendorStack(g.t.Context(), g.Kernel())
	if err != nil {
		g.t.Fatal(err)
	}
	g.run(fmt.Sprintf(`
		rdma link delete rxe0
		rmmod rdma_rxe rdma_ucm rdma_cm iw_cm ib_cm ib_uverbs ib_core
		for module in ib_core ib_uverbs ib_cm iw_cm rdma_cm rdma_ucm rdma_rxe; do insmod %s/$module.ko; done
		ip link add d1 type dummy; ip address add 198.51.100.1/24 dev d1; ip link set d1 up
		rdma link add rxe0 type rxe netdev d0; rdma link add rxe1 type rxe netdev d1
		await grep ':ffff:c000:' /sys/class/infiniband/rxe0/ports/1/gids/1
		await grep ':ffff:c633:' /sys/class/infiniband/rxe1/ports/1/gids/1`, lab.Quote(folder)))
}

func testShiftedModules(t *testing.T, g *guest) {
	g.loadVendorStack()
	report := g.doctor("", 0)
	if !slices.ContainsFunc(report.Checks, func(c doctor.Check) bool {
		return c.Name == "module BTF" && strings.HasPrefix(c.Detail, "none for ib_core")
	}) || !slices.Contains(report.Coverage[1].Likely, "rnr-retry") {
		t.Errorf("got %+v with %+v", report.Checks, report.Coverage)
	}

	// The sleeper's objects are found in its file's list, and it in its channel's queue.
	g.run(recorderFunctions + `
		latepeer sleeper -d rxe0 --wait epoll >sleeper & sleeper=$!
		await grep client_waiting sleeper
		attach_recorder t -a
		rnr late -d rxe1 >rnr
		cm pair >cm
		failure cq-overrun -d rxe1 >overrun
		verbs unacked -d rxe1 >unacked
		stop_recorder t
		kill $sleeper`)
	r := g.report("t.rdt")
	r.wantComplete()
	r.wantNoAccusation("rnr-retry", "cq-overrun", "unacked-events", "cm-slow-accept")
	rnr := r.wantStallOf(g.printed("rnr", "client.pid"), "rnr-retry", "likely")
	wantContains(t, rnr.words(), fmt.Sprint("rxe1 QP ", g.printed("rnr", "client.qpn")), "server (pid", "min_rnr_timer 0 = 655.36 ms")
	wantContains(t, r.wantFindings("cq-overrun", "confirmed")[0].Summary, "rxe1")
	r.wantStallOf(g.printed("unacked", "client.pid"), "unacked-events", "confirmed")
	if f := r.wantStallOf(g.printed("sleeper", "client.pid"), "peer-late", "likely"); f.Call != "epoll_wait" {
		t.Errorf("the sleeper is in %s", f.Call)
	}
	wantConnectToNameItsQP(t, g.exportedEvents("t.rdt"), g.printed("cm", "client.pid"))

	// Without libibverbs nothing can be measured. The QPs then come from netlink, which needs them to last.
	g.run(recorderFunctions + `
		mkdir broken; touch broken/libibverbs.so.1
		LD_LIBRARY_PATH=$PWD/broken attach_recorder blind -a
		rnr late -d rxe1 --late-ms 2000 >rnr
		stop_recorder blind`)
	blind := g.report("blind.rdt")
	blind.wantNoAccusation("rnr-retry")
	wantContains(t, blind.wantStallOf(g.printed("rnr", "client.pid"), "rnr-retry", "likely").words(), "rxe1")
	wantContains(t, string(blind.raw), "measuring failed")
}

func wantConnectToNameItsQP(t *testing.T, events []exportedEvent, pid int) {
	t.Helper()
	qp := slices.IndexFunc(events, func(e exportedEvent) bool { return e.Kind == "qp" && e.PID == pid })
	if qp < 0 || !slices.ContainsFunc(events, func(e exportedEvent) bool { return e.Kind == "cm" && e.QPN == events[qp].QPN }) {
		t.Errorf("no step of a connection names the QP of pid %d", pid)
	}
}

// The stock modules serve here, with their BTF hidden.
func testMlx5WithoutModuleBTF(t *testing.T, g *guest) {
	g.run(recorderFunctions + `
		btf=/sys/kernel/btf
		mkdir /run/btf; cp $btf/{vmlinux,dummy} /run/btf
		mount --bind /run/btf $btf; trap 'umount $btf; rm -r /run/btf' EXIT
		attach_recorder t -a
		rnr late --wait busy >rnr
		pingpong --iters 20 >pingpong
		verbs bad-dmabuf --mib 3 >dmabuf
		stop_recorder t`)
	r := g.report("t.rdt")
	r.wantComplete()
	r.wantNoAccusation("rnr-retry")
	wantContains(t, r.wantStallOf(g.printed("rnr", "client.pid"), "rnr-retry", byLuck).words(), "mlx5_0", "stood still with work outstanding")
	if r.stage("irq-to-handler", "mlx5").Count == 0 || strings.Contains(string(r.raw), "measuring failed") {
		t.Error("no event was followed from its interrupt, or a part of the layout is missing")
	}
	if !slices.ContainsFunc(g.exportedEvents("t.rdt"), func(e exportedEvent) bool { return e.Kind == "wait" && e.Size == 3<<20 }) {
		t.Error("no wait has the size of the dma-buf's registration")
	}
}
