//go:build linux

package host

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// maxRawPerCheck bounds the firmware dumps of one check, and of each turn that makes up for the rest.
const maxRawPerCheck = 128

// watchedQP is a traced QP as it was last reported.
type watchedQP struct {
	QP
	// wantsContext is set until the firmware's context has been asked for, in this state.
	wantsContext bool
}

func (m *Monitor) checkQPs() {
	for _, device := range m.devices() {
		if !device.removed.Load() {
			m.checkDevice(device)
		}
	}
	if m.options.QPCounters {
		m.wantRefresh.make()
	}
}

// failsSilently reports whether a QP of the device can fail with no probe firing and no counter stepping.
func (m *Monitor) failsSilently(device *watchedDevice) bool {
	counted := slices.ContainsFunc(device.Ports, func(port facts.Port) bool {
		return driver.Named(device.Driver).Counts(port.Counters, driver.RequestFailed)
	})
	return !counted && !device.removed.Load() && driver.Named(device.Driver).CompletionPath(m.options.Probes) == event.PathUnseen
}

// nextPoll fires when QP states are due to be polled, or never.
func (m *Monitor) nextPoll() <-chan time.Time {
	if !slices.ContainsFunc(m.devices(), m.failsSilently) {
		return nil
	}
	return time.After(m.polls.wait(max(pollGap, pollRest*m.polls.rest())))
}

func (m *Monitor) pollQPs() {
	for _, device := range m.devices() {
		if m.failsSilently(device) {
			m.checkDevice(device)
		}
	}
}

func (m *Monitor) checkDevice(device *watchedDevice) {
	qps, err := m.system.deviceQPs(m.qpLink, device.Index)
	if err != nil {
		for _, port := range device.ports {
			port.listed.Store(nil)
		}
		if !m.wasRemoved(m.qpLink, device) {
			m.note(event.TopicGeneral, "the state of %s's QPs could not always be read: %v", device.Name, err)
		}
		return
	}
	now := monotonic()
	traced := map[int64]*watchedQP{}
	var others []QP
	dumps := 0
	for _, qp := range qps {
		before := device.qps[qp.QPN]
		if qp.PID == 0 && before != nil && before.DestQPN == qp.DestQPN {
			qp.PID = before.PID // Its creator has exited since.
		}
		if qp.PID != 0 && m.options.Traced(qp.PID) || m.options.KernelClients && qp.OfKernelClient() {
			traced[qp.QPN] = m.observe(device, qp, now, &dumps)
		} else {
			others = append(others, qp)
		}
	}
	device.qps = traced
	for _, port := range device.ports {
		port.listed.Store(countNeighbours(device, port, others))
	}
	if m.options.QPCounters {
		m.bindListed(device)
	}
}

// readContexts goes on with the dumps that a check has left. Listing the QPs again would cost a command for each.
func (m *Monitor) readContexts() {
	dumps := 0
	for _, device := range m.devices() {
		for _, watched := range device.qps {
			if watched.wantsContext && !device.removed.Load() && dumps <= maxRawPerCheck {
				m.observe(device, watched.QP, monotonic(), &dumps)
			}
		}
	}
}

// observe reports a QP if there is anything new to say of it.
func (m *Monitor) observe(device *watchedDevice, qp QP, now int64, dumps *int) *watchedQP {
	watched := device.qps[qp.QPN]
	changed := watched == nil || watched.QP != qp
	if changed {
		watched = &watchedQP{QP: qp, wantsContext: qp.Type == event.QPTypeRC && qp.DestQPN != 0}
	}
	attr, gid := qp.attributes(), ""
	if watched.wantsContext && !device.noRawQPs {
		if *dumps++; *dumps > maxRawPerCheck {
			m.wantContexts.make()
		} else {
			watched.wantsContext = false
			if context := m.firmwareContext(device, qp); context != nil {
				gid, changed = context.addTo(&attr, device.routesByLID(qp.Port)), true
			}
		}
	}
	if changed {
		m.emit(event.NewText(now, attr, gid))
	}
	return watched
}

func (q QP) attributes() event.QPAttr {
	attr := event.QPAttr{Device: q.Device, QPN: q.QPN, Observed: 1, Mask: event.AttrState, State: q.State}
	if q.Port != 0 {
		attr.Mask |= event.AttrPort
		attr.Port = q.Port
	}
	if q.DestQPN != 0 {
		attr.Mask |= event.AttrDestQPN
		attr.DestQPN = q.DestQPN
	}
	return attr
}

// firmwareContext gives nil if mlx5 does not tell.
func (m *Monitor) firmwareContext(device *watchedDevice, qp QP) mlx5Context {
	dump, err := m.qpLink.RawQP(device.Index, qp.Port, qp.QPN)
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EPERM) {
		device.noRawQPs = true
	}
	if err != nil {
		return nil
	}
	return findMlx5Context(dump, qp.QPN, qp.DestQPN)
}

func (d *watchedDevice) routesByLID(number int64) bool {
	for _, port := range d.Ports {
		if port.Number == number {
			return port.LinkLayer == "InfiniBand"
		}
	}
	return false
}
