//go:build linux

package host

import (
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/record/host/nldev"
	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// watchedDevice is what a Monitor remembers of a device.
type watchedDevice struct {
	*facts.Device
	ports   []*watchedPort
	removed atomic.Bool
	devx    devxQPs

	// These belong to the QP checks.
	qps      map[int64]*watchedQP
	noRawQPs bool
}

// watchedPort is a port with at least one counter that has a meaning.
type watchedPort struct {
	number int64
	// folder is set if netlink cannot read the counters. Values may then be as old as staleness.
	folder    string
	staleness time.Duration
	// deviceWide counters are stepped by the QPs of the other ports too.
	deviceWide bool
	// listed is nil while the port's QPs are not known.
	listed atomic.Pointer[neighbours]
	// setCount is how many sets the binder has here.
	setCount atomic.Int64

	reading  sync.Mutex
	counters counterSet
}

// counterSet is the last reading of those counters of a port or a QP that have a meaning.
type counterSet map[string]*counter

type counter struct {
	name    string
	meaning driver.Meaning
	value   uint64
	// readAt is when the last exact reading began, or 0 before the first.
	readAt int64
}

func newCounterSet(driverName string, available map[string]uint64, readAt int64) counterSet {
	set := counterSet{}
	for name := range available {
		if meaning := driver.Named(driverName).Counters[name]; meaning != driver.None {
			set[name] = &counter{name: name, meaning: meaning, readAt: readAt}
		}
	}
	return set
}

// in reports whether a reading holds these counters.
func (s counterSet) in(reading nldev.Counters) bool {
	for name := range reading {
		if s[string(name)] != nil {
			return true
		}
	}
	return false
}

// watch takes the first reading of each port, and learns from it where the counters are.
func (m *Monitor) watch(link rdmaNetlink, device *facts.Device) *watchedDevice {
	watched := &watchedDevice{Device: device, noRawQPs: device.Driver != "mlx5"}
	for _, p := range device.Ports {
		port := &watchedPort{number: p.Number, counters: newCounterSet(device.Driver, p.Counters, 0)}
		if len(port.counters) == 0 {
			continue
		}
		watched.ports = append(watched.ports, port)
		began := monotonic()
		if values, err := link.PortCounters(device.Index, p.Number); err == nil && port.counters.in(values) {
			m.emitReading(watched, port, values, began, ownShare{})
			continue
		}
		port.folder = path.Join(portFolder(device.Name, p.Number), "hw_counters")
		if !slices.ContainsFunc(m.system.list(port.folder), func(name string) bool { return port.counters[name] != nil }) {
			port.folder, port.deviceWide = path.Join(deviceClass, device.Name, "hw_counters"), true
		}
		port.staleness = time.Duration(m.system.number(port.folder, "lifespan")) * time.Millisecond
		m.samplePort(link, watched, port)
	}
	return watched
}

// sample reads what is quick to read. slowSampleLoop does the rest.
func (m *Monitor) sample() {
	m.eachPort(func(device *watchedDevice, port *watchedPort) {
		if port.setCount.Load() > 0 {
			if err := m.readSets(port); err != nil {
				m.readingFailed(m.counterLink, device, err)
				return
			}
			m.emitSample(device, port, event.Sample{OwnOnly: 1})
		}
		// The last set may just have gone, and left its last steps to the port.
		if port.setCount.Load() == 0 {
			m.samplePort(m.counterLink, device, port)
		}
	})
}

// samplePort emits no Sample for a reading that failed, so that nobody takes the counters for flat.
func (m *Monitor) samplePort(link rdmaNetlink, device *watchedDevice, port *watchedPort) {
	port.reading.Lock()
	defer port.reading.Unlock()
	began := monotonic() - int64(port.staleness)
	share := ownShare{before: m.ownTotals(port)}
	values, err := m.readPort(link, device, port)
	if err == nil {
		err = m.readSets(port)
	}
	if err != nil {
		m.readingFailed(link, device, err)
		return
	}
	share.after = m.ownTotals(port)
	m.emitReading(device, port, values, began, share)
}

func (m *Monitor) readingFailed(link rdmaNetlink, device *watchedDevice, err error) {
	if !m.wasRemoved(link, device) {
		m.note(event.TopicGeneral, "some readings of %s's counters failed: %v", device.Name, err)
	}
}

func (m *Monitor) emitReading(device *watchedDevice, port *watchedPort, values nldev.Counters, began int64, share ownShare) {
	if m.emitSteps(port.counters, values, event.Counter{Device: device.Index, Port: port.number}, began, share) {
		m.wantRefresh.make()
	}
	m.emitSample(device, port, event.Sample{})
}

func (m *Monitor) emitSample(device *watchedDevice, port *watchedPort, sample event.Sample) {
	now := monotonic()
	sample.Device, sample.Port = device.Index, port.number
	sample.OtherQPs, sample.OtherUnreliable = otherQPs(device, port, now)
	m.emit(event.New(now, sample))
}

func (m *Monitor) readPort(link rdmaNetlink, device *watchedDevice, port *watchedPort) (nldev.Counters, error) {
	if port.folder == "" {
		return link.PortCounters(device.Index, port.number)
	}
	values := make(map[string]uint64, len(port.counters))
	for name := range port.counters {
		value, err := strconv.ParseUint(m.system.text(port.folder, name), 10, 64)
		if err != nil {
			return nil, fmt.Errorf("cannot read /%s", port.folder)
		}
		values[name] = value
	}
	return countersOf(values), nil
}

func countersOf(values map[string]uint64) nldev.Counters {
	return func(yield func([]byte, uint64) bool) {
		for name, value := range values {
			if !yield([]byte(name), value) {
				return
			}
		}
	}
}

// emitSteps compares a reading with the one before, and reports whether a retry counter stepped.
func (m *Monitor) emitSteps(set counterSet, reading nldev.Counters, step event.Counter, began int64, share ownShare) (stepped bool) {
	now := monotonic()
	for name, total := range reading {
		c := set[string(name)]
		if c == nil {
			continue
		}
		value, exact := share.leaves(c.name, total)
		if !exact {
			value = max(value, c.value)
		}
		delta, since := increase(c.value, value), c.readAt
		if c.value = value; exact {
			c.readAt = began
		}
		if delta == 0 || since == 0 {
			continue
		}
		if c.meaning.Failure() {
			m.CheckQPsSoon() // The program is about to destroy the QP that failed.
		}
		stepped = stepped || c.meaning != driver.Congestion
		step.Delta, step.Value, step.PreviousAge = int64(delta), int64(total), now-since
		m.emit(event.NewText(now, step, c.name))
	}
	return stepped
}

// increase allows for mlx5's counters wrapping at 32 bits. Any other fall is a reset, and no step.
func increase(before, after uint64) uint64 {
	const nearWrap = 1 << 24
	switch {
	case after >= before:
		return after - before
	case before <= math.MaxUint32 && before > math.MaxUint32-nearWrap && after < nearWrap:
		return after + 1<<32 - before
	default:
		return 0
	}
}
