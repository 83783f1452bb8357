package test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab"
	"github.com/rdmatrace/rdmatrace/internal/present/doctor"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// asNobody runs a command as an ordinary user.
const asNobody = "setpriv --reuid 65534 --regid 65534 --clear-groups "

// unfitSuite spoils its guest for good, so it has a boot to itself.
var unfitSuite = suite{name: "unfit"}

func TestUnfit(t *testing.T) {
	t.Parallel()
	unfitSuite.run(t)
}

func init() {
	onStandin("doctor", allKernels, testDoctor)
	onGuest("doctor-unprivileged", only61, testDoctorUnprivileged)
	unfitSuite.add("host", only61, func(t *testing.T, guests []*guest) { testUnfitHost(t, guests[0]) })
}

func (g *guest) doctor(prefix string, wantStatus int) *doctor.Report {
	g.t.Helper()
	result := g.try(prefix + "rdmatrace doctor --json")
	var report doctor.Report
	if err := json.Unmarshal([]byte(result.Output), &report); err != nil || result.Status != wantStatus || report.Ready != (wantStatus == 0) {
		g.t.Fatalf("doctor exited with %d, want %d; ready is %v; %v", result.Status, wantStatus, report.Ready, err)
	}
	return &report
}

// wantRefusal requires one line from record, before it has made a trace or started its command.
func (g *guest) wantRefusal(prefix string, parts ...string) {
	g.t.Helper()
	result := g.try(prefix + "rdmatrace record -o refused.rdt -- touch started")
	if result.Status != 125 || strings.Count(result.Output, "\n") != 1 {
		g.t.Errorf("got %+v, want status 125 and one line", result)
	}
	wantContains(g.t, result.Output, parts...)
	g.run(`test ! -e started; test ! -e refused.rdt`)
}

func testDoctor(t *testing.T, g *guest) {
	report := g.doctor("", 0)
	for _, check := range report.Checks {
		if check.Status != doctor.OK {
			t.Errorf("got %+v", check)
		}
	}
	if len(report.Probes) == 0 || !strings.HasPrefix(report.Host.Kernel, string(g.Kernel())+".") || report.Host.RDMACore == "" {
		t.Errorf("got %d probes on %+v", len(report.Probes), report.Host)
	}
	for name, driver := range map[string]string{"rxe0": "rxe", "standin0": "hfi1"} {
		i := slices.IndexFunc(report.Host.Devices, func(d facts.Device) bool { return d.Name == name })
		if i < 0 {
			t.Fatalf("%s is missing", name)
		}
		device, coverage := report.Host.Devices[i], report.Coverage[i]
		if device.Driver != driver || device.Ports[0].State != "ACTIVE" || !slices.Contains(coverage.Confirmed, "rnr-retry") ||
			fmt.Sprint(coverage.Unseen) != "[congestion]" {
			t.Errorf("got %+v with %+v", device, coverage)
		}
	}
	// The text is made from the same report, whatever the kernel.
	if g.Kernel() == lab.Linux61 {
		wantContains(t, g.run(`rdmatrace doctor`), "Device rxe0", "LID 42", "can confirm", "Ready to record.")
	}
}

func testDoctorUnprivileged(t *testing.T, g *guest) {
	const rootWithoutCapabilities = "setpriv --bounding-set -all --inh-caps -all "
	for _, prefix := range []string{asNobody, rootWithoutCapabilities} {
		report := g.doctor(prefix, 1)
		if len(report.Probes) != 0 || len(report.Coverage) == 0 || len(report.Host.Devices[0].Ports[0].Counters) == 0 {
			t.Errorf("%s: got %+v", prefix, report)
		}
		g.wantRefusal(prefix, "too few privileges", "sudo")
	}
	wantContains(t, g.try(asNobody+"rdmatrace doctor").Output, "Device rxe0", "not tried", "Problems", "Fix: run as root")
	// It is the capabilities that count, and not the uid.
	g.doctor(asNobody+"--inh-caps +sys_admin --ambient-caps +sys_admin ", 0)
}

func testUnfitHost(t *testing.T, g *guest) {
	refused := func(parts ...string) {
		t.Helper()
		g.wantRefusal("", parts...)
		result := g.try("rdmatrace doctor")
		wantContains(t, strings.Join(strings.Fields(result.Output), " "), parts...)
		if result.Status != 1 {
			t.Errorf("doctor exited with %d", result.Status)
		}
	}
	g.wantRefusal(`unshare --mount sh -c 'mount -t tmpfs none /sys/kernel/btf; exec "$@"' - `, "no BTF", "CONFIG_DEBUG_INFO_BTF")

	g.run(`mount -t securityfs none /sys/kernel/security; echo integrity >/sys/kernel/security/lockdown`)
	g.run(`rdmatrace record -o integrity.rdt -- rnr late`)
	g.report("integrity.rdt").wantStalls("rnr-retry", "confirmed")

	g.run(`rdma link delete rxe0`)
	refused("no RDMA device", "rdma link add")
	g.run(`echo confidentiality >/sys/kernel/security/lockdown`)
	refused("lockdown", "lockdown=integrity")
}
