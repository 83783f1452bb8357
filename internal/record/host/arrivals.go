//go:build linux

package host

import (
	"encoding/json"
	"slices"
	"sync"

	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// arrivals is what a Monitor knows of the devices that were not there at its start. One that is
// made again is among them: the kernel never uses an index twice.
type arrivals struct {
	sync.Mutex
	// sighted were in a list of devices. vanished went before they could be described.
	sighted, vanished map[int64]bool
}

func (m *Monitor) devices() []*watchedDevice { return *m.watched.Load() }

// Device describes a device, and begins to watch it if it is new. It gives nil for one that has gone unseen.
func (m *Monitor) Device(index int64) *facts.Device {
	if device := m.deviceOrArrival(index); device != nil {
		return device.Device
	}
	return nil
}

func (m *Monitor) deviceOrArrival(index int64) *watchedDevice {
	if device := m.device(index); device != nil {
		return device
	}
	m.arrivals.Lock()
	defer m.arrivals.Unlock()
	return m.adopt(index)
}

// noteArrivals waits for a device's second sighting: the kernel lists one before it can name its driver.
func (m *Monitor) noteArrivals(listed []int64) {
	m.arrivals.Lock()
	defer m.arrivals.Unlock()
	for _, index := range listed {
		if m.arrivals.sighted[index] {
			m.adopt(index)
		}
		m.arrivals.sighted[index] = true
	}
}

func (m *Monitor) adopt(index int64) *watchedDevice {
	if device := m.device(index); device != nil || m.arrivals.vanished[index] {
		return device
	}
	link, err := m.system.netlink()
	if err != nil {
		return nil
	}
	defer link.Close()
	all, err := m.system.devices()
	found := slices.IndexFunc(all, func(device facts.Device) bool { return device.Index == index })
	if found < 0 {
		m.arrivals.vanished[index] = err == nil
		return nil
	}
	device := &all[found]
	m.system.ports(link, device)
	m.system.adapter(link, device)
	// Its own types always encode.
	description, _ := json.Marshal(device)
	// This puts it ahead of the objects that were made on it in the last period.
	at := max(m.listedAt.Load(), monotonic()-int64(m.options.Period))
	m.emit(event.NewText(at, event.DeviceAdded{Device: index}, string(description)))

	watched := m.watch(link, device)
	// DEVX QPs are told of only on a host that had such a device at the start.
	usesDEVX := func(device facts.Device) bool { return driver.Named(device.Driver).DEVX }
	watched.devx.unknown = usesDEVX(*device) && (m.devxUnknown.Load() || !slices.ContainsFunc(m.options.Host.Devices, usesDEVX))
	m.watched.Store(new(append(slices.Clip(m.devices()), watched)))
	m.CheckQPsSoon()
	return watched
}
