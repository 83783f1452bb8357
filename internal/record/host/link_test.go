//go:build linux

package host

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// fakeEthernet is the statistics of ens1, which has 192.0.2.1/24.
type fakeEthernet map[string]uint64

func (f fakeEthernet) statistics(string) map[string]uint64 { return f }
func (fakeEthernet) flowControl(string) *facts.FlowControl { return nil }
func (fakeEthernet) addresses(name string) []netip.Prefix {
	if name != "ens1" {
		return nil
	}
	return []netip.Prefix{netip.MustParsePrefix("192.0.2.1/24")}
}

func wantReading(t *testing.T, link *Link, steps string, sees driver.LinkMeaning) {
	t.Helper()
	var got []string
	events := link.Read(true)
	for _, e := range events[:len(events)-1] {
		got = append(got, fmt.Sprint(e.Text, "+", event.As[event.LinkCounter](&e).Delta))
	}
	if saw := driver.LinkMeaning(event.As[event.LinkReading](&events[len(events)-1]).Sees); strings.Join(got, " ") != steps || saw != sees {
		t.Errorf("got steps %q and meanings %#b, want %q and %#b", got, saw, steps, sees)
	}
}

func linkOf(s system, driverName string, port facts.Port) *Link {
	device := &facts.Device{Name: "dev0", Driver: driverName}
	port.Number = 1
	port.Counters = s.linkCounters(device, &port)
	device.Ports = []facts.Port{port}
	return s.links(device, monotonic())[0]
}

func TestALinkRecordsOnlyChanges(t *testing.T) {
	statistics := fakeEthernet{"rx_prio3_pause_duration": 500, "rx_discards_phy": 7, "rx_packets": 1}
	link := linkOf(system{ethernet: statistics}, "mlx5", facts.Port{LinkLayer: "Ethernet", Interface: "ens1"})
	const both = driver.PausedFor | driver.Discards
	if statistics["rx_packets"]++; len(link.Read(false)) > 0 {
		t.Error("traffic alone gave events")
	}
	statistics["rx_prio3_pause_duration"] += 40
	wantReading(t, link, "rx_prio3_pause_duration+40", both)

	// PFC is turned off, and on again, and a counter is cleared.
	delete(statistics, "rx_prio3_pause_duration")
	wantReading(t, link, "", driver.Discards)
	statistics["rx_prio3_pause_duration"], statistics["rx_discards_phy"] = 541, 2
	wantReading(t, link, "rx_discards_phy+2 rx_prio3_pause_duration+1", both)
}

func TestAFullInfiniBandCounterVouchesForNothing(t *testing.T) {
	files := tree("in sys/class/infiniband/dev0/ports/1/counters\nsymbol_error: 65530\nlink_downed: 0\nport_xmit_wait: N/A (no PMA)")
	link := linkOf(system{files: files}, "mlx5", facts.Port{LinkLayer: "InfiniBand"})
	wantReading(t, link, "", driver.Damage|driver.Flaps)
	files["sys/class/infiniband/dev0/ports/1/counters/symbol_error"] = &fstest.MapFile{Data: []byte("65535\n")}
	wantReading(t, link, "symbol_error+5", driver.Flaps)
}

func TestAnyInterfaceHasSomeCounters(t *testing.T) {
	files := tree("in sys/class/net/ens1\ncarrier_down_count: 1\nstatistics/rx_crc_errors: 0")
	link := linkOf(system{files: files}, "rxe", facts.Port{LinkLayer: "Ethernet", Interface: "ens1"})
	files["sys/class/net/ens1/carrier_down_count"] = &fstest.MapFile{Data: []byte("2\n")}
	wantReading(t, link, "carrier_down_count+1", driver.Damage|driver.Flaps)
}

func TestTheNarrowestBridge(t *testing.T) {
	const bridges = `
		in sys/bus/pci/devices
		0000:3b:00.0 -> ../../../devices/pci0000:38/0000:38:00.0/0000:3a:00.0/0000:3b:00.0
		0000:38:00.0/current_link_speed: 8.0 GT/s PCIe
		0000:38:00.0/current_link_width: 4
		0000:3a:00.0/current_link_speed: 8.0 GT/s PCIe
		0000:3a:00.0/current_link_width: 8`
	for flags, want := range map[string]string{"fpu": "0000:38:00.0", "fpu hypervisor": ""} {
		pci := facts.PCI{Address: "0000:3b:00.0", Link: "8.0 GT/s x16"}
		if (system{files: tree(bridges, "proc/cpuinfo: flags : "+flags)}).findNarrowBridge(&pci); pci.Bridge != want {
			t.Errorf("with the flags %s: got %+v", flags, pci)
		}
	}
}

func TestAUsersLimitOnLockedMemory(t *testing.T) {
	const limited = "proc/9/limits: Max open files 1024 4096 files\\nMax locked memory         65536     8388608     bytes\n"
	var got []int64
	for _, files := range []string{
		limited, limited + "proc/9/status: CapEff:\t4000", limited + "proc/9/status: CapEff:\t4000\nproc/9/uid_map: 0 1000 1",
		"proc/9/limits: Max locked memory unlimited unlimited bytes", "",
	} {
		got = append(got, system{files: tree(files)}.userOf(QP{PID: 9}).LockLimit)
	}
	if want := []int64{65536, -1, 65536, -1, -1}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
