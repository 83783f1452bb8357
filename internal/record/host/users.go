//go:build linux

package host

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// mostPaths bounds the firmware commands that Users spends on a device.
const mostPaths = 256

// Users lists who has QPs on a host's devices now.
func Users(host *facts.Host) []*event.User { return local.users(host) }

func (s system) users(host *facts.Host) (users []*event.User) {
	link, err := s.netlink()
	if err != nil {
		return nil
	}
	defer link.Close()
	type owner struct {
		pid    int
		module string
	}
	known := map[owner]*event.User{}
	for _, device := range host.Devices {
		qps, _ := s.deviceQPs(link, device.Index) // A device that does not answer has no users to tell of.
		asked := 0
		for _, qp := range qps {
			user := known[owner{qp.PID, qp.module}]
			if user == nil {
				user = s.userOf(qp)
				known[owner{qp.PID, qp.module}], users = user, append(users, user)
			}
			if qp.Type != event.QPTypeRC || qp.State != event.StateRTS || asked == mostPaths {
				continue
			}
			asked++
			dump, _ := link.RawQP(qp.Device, qp.Port, qp.QPN)
			if context := findMlx5Context(dump, qp.QPN, qp.DestQPN); context != nil {
				path := event.Route{QPAttr: event.QPAttr{Device: qp.Device, QPN: qp.QPN, Port: qp.Port, State: qp.State}}
				port := device.Port(qp.Port)
				path.DestGID = context.addTo(&path.QPAttr, port != nil && port.LinkLayer != "Ethernet")
				user.Routes = append(user.Routes, path)
			}
		}
	}
	return users
}

func (s system) userOf(qp QP) *event.User {
	user := &event.User{PID: qp.PID, Comm: qp.module, LockLimit: -1}
	if qp.PID == 0 {
		return user
	}
	folder := "proc/" + strconv.Itoa(qp.PID)
	user.Comm = s.text(folder, "comm")
	// Capabilities in a user namespace do not lift the limit.
	effective, _ := strconv.ParseUint(valueOf(s.text(folder, "status"), "CapEff", ":"), 16, 64)
	if effective&(1<<unix.CAP_IPC_LOCK) != 0 && !s.inUserNamespace(folder) {
		return user
	}
	if _, limits, found := strings.Cut(s.text(folder, "limits"), "Max locked memory"); found {
		soft, _, _ := strings.Cut(strings.TrimSpace(limits), " ")
		if limit, err := strconv.ParseInt(soft, 10, 64); err == nil {
			user.LockLimit = limit
		}
	}
	return user
}
