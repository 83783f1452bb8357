//go:build linux

package host

import (
	"sync"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

const (
	qpTypeRaw        event.QPType = 8
	qpTypeXRCReceive event.QPType = 10
	// QPTypeDriver is a QP of a vendor's own kind, such as mlx5's DC.
	QPTypeDriver event.QPType = 0xff
)

// devxAfterlife is how long a destroyed DEVX QP still counts, since its last steps are read after it has gone.
const devxAfterlife = int64(time.Second)

// neighbours are the QPs that netlink lists, that are not traced, and that could step a port's counters.
type neighbours struct{ reliable, unreliable int64 }

func countNeighbours(device *watchedDevice, port *watchedPort, untraced []QP) *neighbours {
	var n neighbours
	for _, qp := range untraced {
		if qp.Port != port.number && !port.deviceWide || qp.State < event.StateRTR || qp.servesDriver(device.Driver) {
			continue
		}
		switch qp.Type {
		case event.QPTypeRC, event.QPTypeXRCSend, qpTypeXRCReceive, QPTypeDriver:
			n.reliable++
		case event.QPTypeUD, event.QPTypeUC, qpTypeRaw:
			if driver.Named(device.Driver).DropsCountAsNoReceive {
				n.unreliable++
			}
		}
	}
	return &n
}

// servesDriver is true of the QPs that every port has: those for management datagrams, and the one through
// which mlx5 registers memory. A kernel client's, such as IPoIB's or NVMe's, carry traffic like any other.
func (q QP) servesDriver(name string) bool {
	return q.module == "ib_core" || q.module == name+"_ib" || q.module != "" && q.Type == QPTypeDriver
}

// otherQPs gives Sample.OtherQPs and Sample.OtherUnreliable.
func otherQPs(device *watchedDevice, port *watchedPort, now int64) (all, unreliable int64) {
	listed, unlisted := port.listed.Load(), device.devx.count(now)
	if listed == nil || unlisted < 0 {
		return -1, 0
	}
	return listed.reliable + listed.unreliable + unlisted, listed.unreliable
}

// devxQPs are a device's QPs that netlink does not list. Their ports are not known, so they count on each.
type devxQPs struct {
	sync.Mutex
	alive         map[int64]bool
	lastDestroyed int64
	unknown       bool
}

// count gives -1 if that is not known.
func (d *devxQPs) count(now int64) int64 {
	d.Lock()
	defer d.Unlock()
	switch {
	case d.unknown:
		return -1
	case d.lastDestroyed != 0 && now-d.lastDestroyed < devxAfterlife:
		return max(int64(len(d.alive)), 1)
	}
	return int64(len(d.alive))
}

// DEVXChanged says that some process has a DEVX QP that the recorder does not follow, or has it no longer.
func (m *Monitor) DEVXChanged(index, number int64, alive bool) {
	device := m.deviceOrArrival(index)
	if device == nil {
		return
	}
	d := &device.devx
	d.Lock()
	defer d.Unlock()
	if d.alive == nil {
		d.alive = map[int64]bool{}
	}
	if alive {
		d.alive[number] = true
	} else if d.alive[number] {
		delete(d.alive, number)
		d.lastDestroyed = monotonic()
	}
}

// DEVXUnknown says that there may be DEVX QPs that DEVXChanged does not tell of.
func (m *Monitor) DEVXUnknown() {
	m.devxUnknown.Store(true)
	for _, device := range m.devices() {
		device.devx.Lock()
		device.devx.unknown = driver.Named(device.Driver).DEVX
		device.devx.Unlock()
	}
}
