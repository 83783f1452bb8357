//go:build linux

package host

import (
	"maps"
	"path"
	"slices"
	"strconv"

	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
	"github.com/rdmatrace/rdmatrace/trace"
)

// linkCounters reads a port's pause, discard, link and PCIe counters. On mlx5 each file and each group of ethtool's is a firmware command.
func (s system) linkCounters(device *facts.Device, port *facts.Port) map[string]uint64 {
	folder, files := portFolder(device.Name, port.Number), driver.InfiniBandLinkFiles
	values := map[string]uint64{}
	switch {
	case port.LinkLayer != "Ethernet":
	case port.Interface == "":
		return nil
	case driver.Named(device.Driver).CountsPauses:
		// A port with many channels has thousands of statistics.
		all := s.ethernet.statistics(port.Interface)
		for name := range driver.LinkCounters() {
			if value, has := all[name]; has {
				values[name] = value
			}
		}
		return values
	default:
		folder, files = path.Join("sys/class/net", port.Interface), driver.InterfaceLinkFiles
	}
	for _, file := range files {
		if value, err := strconv.ParseUint(s.text(folder, file), 10, 64); err == nil {
			values[path.Base(file)] = value
		}
	}
	return values
}

// Link turns one port's pause, discard, link and PCIe counters into events.
type Link struct {
	system system
	device *facts.Device
	port   *facts.Port
	// counters are in order of name.
	counters []linkCounter
}

type linkCounter struct {
	driver.LinkCounter
	name  string
	value uint64
	// read is when the reading of that value began.
	read int64
}

// Links gives one for each port of a device that has such counters. Their first steps are from the device's facts,
// which were read after a time.
func Links(device *facts.Device, described int64) []*Link { return local.links(device, described) }

func (s system) links(device *facts.Device, described int64) (links []*Link) {
	for i := range device.Ports {
		link := &Link{system: s, device: device, port: &device.Ports[i]}
		for _, name := range slices.Sorted(maps.Keys(link.port.Counters)) {
			// A RoCE port of mlx5 has InfiniBand's files too, which are not read again.
			counter, known := driver.LinkCounters()[name]
			if known && (link.port.LinkLayer != "Ethernet" || !slices.Contains(driver.InfiniBandLinkFiles, "counters/"+name)) {
				link.counters = append(link.counters, linkCounter{counter, name, link.port.Counters[name], described})
			}
		}
		if link.counters != nil {
			links = append(links, link)
		}
	}
	return links
}

// Read gives an event for each counter that has risen. If vouch is set, it adds one that says which could have.
func (l *Link) Read(vouch bool) (events []trace.Event) {
	began := monotonic()
	values := l.system.linkCounters(l.device, l.port)
	now := monotonic()
	var has, blind driver.LinkMeaning
	for i := range l.counters {
		c := &l.counters[i]
		value, found := values[c.name]
		if has |= c.Meaning; !found || value == c.Ceiling && value != 0 {
			blind |= c.Meaning
		}
		if !found {
			continue
		}
		// One that has fallen was cleared, or has wrapped. It has risen by its value at least.
		rise := value
		if value >= c.value {
			rise -= c.value
		}
		if rise > 0 {
			step := event.LinkCounter{Device: l.device.Index, Port: l.port.Number, Delta: int64(rise), PreviousAge: now - c.read}
			events = append(events, event.NewText(now, step, c.name))
		}
		c.value, c.read = value, began
	}
	if vouch {
		events = append(events, event.New(now, event.LinkReading{Device: l.device.Index, Port: l.port.Number, Sees: int64(has &^ blind)}))
	}
	return events
}
