package doctor

import (
	"slices"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

func hostWith(driver string, counterNames ...string) facts.Host {
	port := facts.Port{Number: 1, State: "ACTIVE", Counters: map[string]uint64{}}
	for _, name := range counterNames {
		port.Counters[name] = 0
	}
	return facts.Host{Devices: []facts.Device{{Name: "dev0", Driver: driver, Ports: []facts.Port{port}}}}
}

func TestCoverageOfRNRRetry(t *testing.T) {
	failed := []event.Probe{{Hook: "rxe_cq_post", Group: event.SeesRxe, Problem: "no such symbol"}}
	for name, c := range map[string]struct {
		host   facts.Host
		probes []event.Probe
		want   string
	}{
		"rxe":                   {hostWith("rxe"), nil, "confirmed"},
		"rxe with a probe lost": {hostWith("rxe", "rcvd_rnr_err"), failed, "confirmed"},
		"hfi1":                  {hostWith("hfi1"), nil, "confirmed"},
		"mlx5":                  {hostWith("mlx5", "rnr_nak_retry_err"), nil, "confirmed"},
		"bnxt_re":               {hostWith("bnxt_re", "rnr_naks_rcvd"), nil, "likely"},
		"mlx5, old firmware":    {hostWith("mlx5", "out_of_buffer"), nil, "unseen"},
		"irdma":                 {hostWith("irdma", "tcpRetransSegs"), nil, "unseen"},
	} {
		got := Examine(c.host, nil, c.probes).Coverage[0]
		lists := map[string][]rules.Cause{"confirmed": got.Confirmed, "likely": got.Likely, "unseen": got.Unseen}
		all := slices.Concat(got.Confirmed, got.Likely, got.WithCalls, got.Unseen)
		if !slices.Contains(lists[c.want], rules.RNRRetry) || len(slices.Compact(slices.Sorted(slices.Values(all)))) != len(all) {
			t.Errorf("%s: got %+v, want rnr-retry %s and no cause twice", name, got, c.want)
		}
	}
}

func TestEveryWarningIsPrintedWithARemedy(t *testing.T) {
	host := hostWith("mlx5")
	device := &host.Devices[0]
	device.PCI = &facts.PCI{Link: "8.0 GT/s x8", MaxLink: "16.0 GT/s x16", LocalCPUs: "8-15,24"}
	device.IRQs = []facts.IRQ{{Number: 98, CPUs: "0-7"}, {Number: 99, CPUs: "16"}}
	device.Ports[0].State = "INIT"
	report := Examine(host, nil, []event.Probe{
		{Hook: "mlx5_eq_comp_int", Group: event.SeesMlx5, Problem: "no such symbol"},
		{Hook: "rxe_cq_post", Group: event.SeesRxe, Problem: "rdma_rxe is not loaded", Unneeded: true},
	})
	var text strings.Builder
	if err := report.WriteText(&text); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"subnet manager", "could do 16.0 GT/s x16", "own NUMA node", "98>0-7", "modprobe rdma_ucm",
		"mlx5_eq_comp_int did not attach: no such symbol", "not needed: rdma_rxe is not loaded", "Ready to record."} {
		if !strings.Contains(text.String(), want) {
			t.Errorf("%q is missing from:\n%s", want, &text)
		}
	}
	if got := strings.Count(text.String(), "Fix: "); got != 5 {
		t.Errorf("got %d remedies, want 5", got)
	}

	device.IRQs[1].CPUs = "24"
	if got := len(Examine(host, nil, nil).Checks); got != 2 {
		t.Errorf("with an interrupt on a local CPU: got %d warnings, want 2", got)
	}
}

func TestAProblemMeansNotReady(t *testing.T) {
	if Examine(hostWith("rxe"), []Check{{"BTF", Problem, "none", "boot another kernel"}}, nil).Ready {
		t.Error("ready without BTF")
	}
}
