//go:build linux

package host

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// maxBoundQPs is small because each set makes the port's counters slower to read, for every program on the host.
const maxBoundQPs = 16

// binder gives QPs counters of their own. Its lock is held for one QP at a time, so that a new QP never waits long.
type binder struct {
	sync.Mutex
	link    rdmaNetlink
	ledger  ledger
	stopped bool
	sets    []*boundSet
	// bindings counts all that were ever made.
	bindings atomic.Int64
	// declined holds the QPs that are not to be tried again.
	declined map[qpKey]bool
	// gone sums the last readings of the sets that are no more. The kernel goes on adding those to their port's.
	gone map[*watchedPort]map[string]uint64
}

type qpKey struct{ device, qpn int64 }

// boundSet is the counters of one QP.
type boundSet struct {
	binding
	device   *watchedDevice
	port     *watchedPort
	pid      int
	counters counterSet
	// boundAt is when the kernel had bound it, and readAt when its last reading began.
	boundAt, readAt int64
	// counting is set once the QP is ready to send. mlx5 puts a binding off until then.
	counting bool
}

func (b *binder) find(device *watchedDevice, qpn int64) *boundSet {
	for _, set := range b.sets {
		if set.device == device && set.QPN == qpn {
			return set
		}
	}
	return nil
}

func (b *binder) decline(device *watchedDevice, qpn int64) {
	if b.declined == nil {
		b.declined = map[qpKey]bool{}
	}
	b.declined[qpKey{device.Index, qpn}] = true
}

// QPChange is a traced RC QP's move to a state, which was complete at Time.
type QPChange struct {
	Time, Device, QPN int64
	PID               int
	State             event.QPState
}

// QPChanged binds counters to a new QP while its program is still connecting it. It waits for the firmware.
func (m *Monitor) QPChanged(change QPChange) {
	device := m.device(change.Device)
	if !m.options.QPCounters || device == nil || !m.canBind(device) {
		return
	}
	b := &m.binder
	b.Lock()
	defer b.Unlock()
	if b.stopped {
		return
	}
	set := b.find(device, change.QPN)
	switch {
	case change.State == event.StateInit:
		if set != nil {
			_ = m.readSet(set) // It may be an earlier QP's. A failure is the sampler's to report.
		}
		if b.find(device, change.QPN) == nil {
			delete(b.declined, qpKey{device.Index, change.QPN})
			m.bind(device, change.QPN, change.PID)
		}
	case change.State == event.StateRTS && set != nil:
		m.startCounting(set)
		if set.boundAt > change.Time {
			m.noteLate(set)
		}
	}
}

// bindListed is for the QPs that are older than the recording, or found no room at first.
func (m *Monitor) bindListed(device *watchedDevice) {
	if len(device.qps) == 0 || !m.canBind(device) {
		return
	}
	b := &m.binder
	taken := sync.OnceValue(func() map[int64]bool { return boundQPs(m.qpLink, device) })
	for _, qpn := range slices.Sorted(maps.Keys(device.qps)) {
		qp := device.qps[qpn]
		if qp.Type != event.QPTypeRC || qp.OfKernelClient() || qp.State == event.StateReset || qp.State == event.StateError {
			continue
		}
		b.Lock()
		switch set := b.find(device, qpn); {
		case b.stopped || b.declined[qpKey{device.Index, qpn}]:
		case set != nil:
			if qp.State == event.StateRTS {
				m.startCounting(set)
			}
		case !m.hasRoom(device, qp.PID):
		case taken()[qpn]:
			b.decline(device, qpn)
			m.noteUnbound(qp.PID, device, "they are bound to another's counters already ('rdma statistic qp show')")
		default:
			m.bind(device, qpn, qp.PID)
		}
		b.Unlock()
	}
	b.Lock()
	defer b.Unlock()
	maps.DeleteFunc(b.declined, func(key qpKey, _ bool) bool { return key.device == device.Index && device.qps[key.qpn] == nil })
}

// boundQPs finds the QPs that anyone has bound. If it cannot, binding one of them fails.
func boundQPs(link rdmaNetlink, device *watchedDevice) map[int64]bool {
	bound := map[int64]bool{}
	for _, port := range device.ports {
		sets, _ := link.CounterSets(device.Index, port.number)
		for _, set := range sets {
			for _, qpn := range set.QPNs {
				bound[qpn] = true
			}
		}
	}
	return bound
}

func (m *Monitor) canBind(device *watchedDevice) bool {
	switch {
	case !driver.Named(device.Driver).CountersPerQP:
		m.note(event.TopicQPCountersUnbound, "--qp-counters does nothing on %s: only mlx5 keeps counters for single QPs", device.Name)
	case len(device.ports) == 0 || device.ports[0].deviceWide:
		m.note(event.TopicQPCountersUnbound, "--qp-counters does nothing on %s: its ports have no counters of their own, as in switchdev mode", device.Name)
	default:
		return !device.removed.Load()
	}
	return false
}

func (m *Monitor) hasRoom(device *watchedDevice, pid int) bool {
	if slices.ContainsFunc(device.ports, (*watchedPort).hasRoom) {
		return true
	}
	m.noteFull(pid, device)
	return false
}

func (p *watchedPort) hasRoom() bool { return p.setCount.Load() < maxBoundQPs }

// bind asks the kernel whose the QP is, since its number may have been given to a stranger's by now.
func (m *Monitor) bind(device *watchedDevice, qpn int64, pid int) {
	if !m.hasRoom(device, pid) {
		return
	}
	for _, port := range device.ports {
		listed, err := m.binder.link.QP(device.Index, port.number, qpn)
		if err != nil {
			continue
		}
		if qp := m.system.withOwners(m.binder.link, device.Index, listed)[0]; qp.Type == event.QPTypeRC && m.options.Traced(qp.PID) {
			m.bindOn(device, port, qp)
			return
		}
	}
	m.binder.decline(device, qpn)
	m.noteUnbound(pid, device, "they, or the threads that made them, had gone by then")
}

func (m *Monitor) bindOn(device *watchedDevice, port *watchedPort, qp QP) {
	if !port.hasRoom() {
		m.noteFull(qp.PID, device)
		return
	}
	b := &m.binder
	set := &boundSet{
		binding: binding{Device: device.Index, Port: port.number, QPN: qp.QPN, PD: qp.pd, Set: setUnknown},
		device:  device, port: port, pid: qp.PID, readAt: monotonic(),
	}
	// The entry comes first, since the recorder may be killed while the kernel binds.
	m.enter(set)
	id, err := b.link.Bind(device.Index, port.number, qp.QPN)
	if err != nil {
		b.ledger.strike(set.binding)
		b.decline(device, qp.QPN)
		m.noteUnbound(qp.PID, device, whyRefused(err))
		return
	}
	set.Set, set.boundAt = id, monotonic()
	m.enter(set)
	// A new set starts at zero, so its first reading may hold steps.
	set.counters = counterSet{}
	for name, c := range port.counters {
		set.counters[name] = &counter{name: name, meaning: c.meaning, readAt: set.readAt}
	}
	b.sets = append(b.sets, set)
	b.bindings.Add(1)
	port.setCount.Add(1)
	if qp.State >= event.StateRTS {
		m.startCounting(set)
		m.noteLate(set)
	}
}

func whyRefused(err error) string {
	switch {
	case errors.Is(err, unix.ENOENT):
		return "they had gone by then"
	case errors.Is(err, unix.EPERM):
		return "binding needs CAP_NET_ADMIN"
	case errors.Is(err, unix.EINVAL):
		return "the port binds QPs by itself ('rdma statistic qp mode')"
	default: // The kernel reports each of these as ENOMEM.
		return "another recording has bound them, or the firmware has no set left or cannot change a QP's"
	}
}

func (m *Monitor) enter(set *boundSet) {
	if err := m.binder.ledger.enter(m.system.ledgerFolders, set.binding); err != nil {
		m.note(event.TopicGeneral, "if this recorder is killed, its QP counters must be undone with 'rdma statistic qp unbind': "+
			"it could not list them in %v", m.system.ledgerFolders)
	}
}

func (m *Monitor) startCounting(set *boundSet) {
	if !set.counting {
		set.counting = true
		m.emitSample(set.device, set.port, event.Sample{OwnOnly: 1, BoundQPN: set.QPN})
	}
}

// These notes name no QP and no process, so that a report says each once for a whole job.

func (m *Monitor) noteUnbound(pid int, device *watchedDevice, reason string) {
	m.noteOn(pid, event.TopicQPCountersUnbound, "some QPs of %s got no counters of their own: %s", device.Name, reason)
}

func (m *Monitor) noteFull(pid int, device *watchedDevice) {
	m.noteUnbound(pid, device, "only "+decimal(maxBoundQPs)+" a port have them at a time, and meanwhile the port's are read less often")
}

func (m *Monitor) noteLate(set *boundSet) {
	m.noteOn(set.pid, event.TopicQPCountersUnbound, "some QPs of %s were running before they got counters of their own: "+
		"their retries until then are only in the port's", set.device.Name)
}

func (m *Monitor) stopBinding() {
	m.binder.Lock()
	defer m.binder.Unlock()
	m.binder.stopped = true
}

// unbindWhere is for the end of the recording. Each set is read a last time, before it is judged.
func (m *Monitor) unbindWhere(chosen func(*boundSet) bool) {
	b := &m.binder
	b.Lock()
	defer b.Unlock()
	for _, set := range slices.Clone(b.sets) {
		// A number that has passed to another QP is not ours to unbind.
		if _ = m.readSet(set); slices.Contains(b.sets, set) && chosen(set) {
			m.unbind(set)
		}
	}
}

func (m *Monitor) unbind(set *boundSet) {
	err := set.undo(m.binder.link)
	if err != nil && !m.wasRemoved(m.binder.link, set.device) {
		m.note(event.TopicGeneral, "%v; 'rdmatrace doctor' tries again once this recording has ended", err)
	} else {
		m.binder.ledger.strike(set.binding)
	}
	m.forget(set)
}
