//go:build linux

package host

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/rdmatrace/rdmatrace/internal/record/host/nldev"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// QP is a queue pair, as the kernel lists it over netlink.
type QP struct {
	// Device is the netlink index. Port is 0 until the QP has one.
	Device, Port, QPN int64
	// PID is 0 for the kernel's own QPs, and where the owner cannot be told.
	PID     int
	Type    event.QPType
	State   event.QPState
	DestQPN int64

	// pd is never given to another protection domain, so it tells this QP from a later one of its number.
	pd     int64
	module string
}

// OfKernelClient is false for a process's QP, and for those of management and of the drivers, which are not RC.
func (q QP) OfKernelClient() bool { return q.module != "" && q.Type == event.QPTypeRC }

// KernelClients names the modules that have a protection domain, other than the core and the drivers.
func KernelClients() (modules []string) {
	link, err := nldev.Dial()
	if err != nil {
		return nil
	}
	defer link.Close()
	devices, _ := link.Devices()
	for _, device := range devices {
		owners, _ := link.PDModules(device)
		modules = append(modules, owners...)
	}
	slices.Sort(modules)
	return slices.DeleteFunc(slices.Compact(modules), func(name string) bool { return name == "ib_core" || name == "mlx5_ib" })
}

// ListQPs lists the queue pairs of every device. If one device fails, it still lists the others.
func ListQPs() ([]QP, error) { return local.listQPs() }

func (s system) listQPs() ([]QP, error) {
	var all []QP
	var failure error
	_, err := s.devices(func(link rdmaNetlink, device *facts.Device) {
		qps, err := s.deviceQPs(link, device.Index)
		if err != nil {
			failure = fmt.Errorf("%s: %w", device.Name, err)
		}
		all = append(all, qps...)
	})
	if err != nil {
		return nil, err
	}
	return all, failure
}

func (s system) deviceQPs(link rdmaNetlink, device int64) ([]QP, error) {
	listed, err := link.QPs(device)
	if err != nil {
		return nil, err
	}
	return s.withOwners(link, device, listed...), nil
}

// withOwners finds each QP's process. The kernel names only the thread that created a QP, and
// nothing once that has exited: then the creator of its protection domain stands in.
func (s system) withOwners(link rdmaNetlink, device int64, listed ...nldev.QP) []QP {
	var pdCreators map[int64]int64
	processes := map[int64]int{0: 0}
	qps := make([]QP, len(listed))
	for i, qp := range listed {
		if qp.TID == 0 && qp.Module == "" {
			if pdCreators == nil {
				pdCreators, _ = link.PDCreators(device)
			}
			qp.TID = pdCreators[qp.PD]
		}
		if _, known := processes[qp.TID]; !known {
			processes[qp.TID], _ = strconv.Atoi(valueOf(s.text("proc", decimal(qp.TID), "status"), "Tgid", ":"))
		}
		qps[i] = QP{
			Device: device, Port: qp.Port, QPN: qp.QPN, PID: processes[qp.TID],
			Type: event.QPType(qp.Type), State: event.QPState(qp.State), DestQPN: qp.DestQPN,
			pd: qp.PD, module: qp.Module,
		}
	}
	return qps
}
