package doctor

import (
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

func TestAPCIeLinkIsJudgedAgainstItsPort(t *testing.T) {
	const gen3, gen4 = "8.0 GT/s x16", "16.0 GT/s x16"
	for name, c := range map[string]struct {
		pci        facts.PCI
		rate, want string
	}{
		"as fast as it can be":       {facts.PCI{Link: gen4, MaxLink: gen4}, "200", ""},
		"an older slot that will do": {facts.PCI{Link: gen3, MaxLink: gen4}, "100", ""},
		"half of a card":             {facts.PCI{Link: gen3, MaxLink: gen3}, "200", ""},
		"a virtual function":         {facts.PCI{}, "200", ""},
		"slow":                       {facts.PCI{Link: gen3, MaxLink: gen4}, "200", "126 Gb/s, and its port 200"},
		"narrow":                     {facts.PCI{Link: "8.0 GT/s x8", MaxLink: gen3}, "100", "runs at 8.0 GT/s x8"},
		"behind a narrow bridge":     {facts.PCI{Link: gen4, MaxLink: gen4, Bridge: "0000:38:00.0", BridgeLink: "2.5 GT/s x8"}, "100", "bridge 0000:38:00.0"},
	} {
		host := hostWith("mlx5")
		host.Devices[0].PCI, host.Devices[0].Ports[0].Rate = &c.pci, c.rate+" Gb/sec (4X EDR)"
		checks := Examine(host, nil, nil).Checks
		if c.want == "" && len(checks) > 0 || c.want != "" && (len(checks) != 1 || !strings.Contains(checks[0].Detail, c.want)) {
			t.Errorf("%s: got %+v, want %q", name, checks, c.want)
		}
	}
}

func TestTheSettingsOfRunningPrograms(t *testing.T) {
	host := hostWith("mlx5")
	host.Devices[0].Ports[0] = facts.Port{
		Number: 1, LinkLayer: "Ethernet", Interface: "eth0", InterfaceMTU: 1500, MTU: 1024,
		FlowControl: &facts.FlowControl{Lossless: []int64{3}, DSCPs: map[int64]int64{24: 3, 25: 3, 26: 3, 48: 6}},
		GIDs: []facts.GID{
			{Index: 1, Address: "fe80::1", Type: facts.RoCEv2},
			{Index: 2, Address: "::ffff:192.0.2.1", Type: facts.RoCEv1, PrefixLength: 24}, {Index: 3, Address: "::ffff:192.0.2.1", Type: facts.RoCEv2, PrefixLength: 24},
		},
	}
	for name, c := range map[string]struct {
		change func(*event.User, *event.Route)
		want   string
	}{
		"healthy":                       {func(*event.User, *event.Route) {}, ""},
		"link-local, to who knows":      {func(_ *event.User, r *event.Route) { r.GIDIndex, r.DestGID = 1, "fe80::2" }, ""},
		"a DSCP that is not listed":     {func(_ *event.User, r *event.Route) { r.TrafficClass = 4 * 27 }, ""},
		"RoCE v1 on its subnet":         {func(_ *event.User, r *event.Route) { r.GIDIndex, r.ServiceLevel, r.DestGID = 2, 3, "::ffff:192.0.2.9" }, ""},
		"a lossy DSCP":                  {func(_ *event.User, r *event.Route) { r.TrafficClass = 4 * 48 }, "DSCP 48 puts it on priority 6|(24-26 here)|likewise 1 other QP"},
		"RoCE v1 has no DSCP":           {func(_ *event.User, r *event.Route) { r.GIDIndex, r.DestGID = 2, "::ffff:192.0.2.9" }, "service level puts it on priority 0|use service level 3"},
		"RoCE v1 to another subnet":     {func(_ *event.User, r *event.Route) { r.GIDIndex, r.ServiceLevel = 2, 3 }, `QP 17 of "app" (pid 9)|is RoCE v1|here index 3`},
		"link-local to a global prefix": {func(_ *event.User, r *event.Route) { r.GIDIndex, r.DestGID = 1, "2001:db8::2" }, "is link-local"},
		"a long path MTU":               {func(_ *event.User, r *event.Route) { r.MTU = 4096 }, "path MTU is 4096, and eth0 carries only 1024|active_mtu"},
		"little locked memory":          {func(u *event.User, _ *event.Route) { u.LockLimit = 64 << 10 }, "may lock only 64 KiB|LimitMEMLOCK|likewise 1 other program"},
	} {
		user := &event.User{PID: 9, Comm: "app", LockLimit: -1, Routes: []event.Route{
			{QPAttr: event.QPAttr{QPN: 17, Port: 1, GIDIndex: 3, TrafficClass: 106, MTU: 1024}, DestGID: "::ffff:198.51.100.7"},
		}}
		c.change(user, &user.Routes[0])
		checks := CheckUsers(&host, []*event.User{user, user})
		if len(checks) != min(len(c.want), 1) {
			t.Fatalf("%s: got %+v", name, checks)
		}
		for _, check := range checks {
			for phrase := range strings.SplitSeq(c.want, "|") {
				if !strings.Contains(check.Detail+check.Remedy, phrase) {
					t.Errorf("%s: %q is missing from %+v", name, phrase, check)
				}
			}
		}
	}
}
