package doctor

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// AmpleLockedMemory is more than the usual defaults of 64 KiB and 8 MiB.
const AmpleLockedMemory = 64 << 20

// repeated is a warning about one QP or process, and how many others it holds for.
type repeated struct {
	Check
	subject, noun string
	others        int
}

// CheckUsers warns of the settings of the programs that are running. A mistake that a whole job makes is one warning.
func CheckUsers(host *facts.Host, users []*event.User) (checks []Check) {
	var found []*repeated
	add := func(name, subject, noun, saw, remedy string) {
		if i := slices.IndexFunc(found, func(r *repeated) bool { return r.Name == name && r.Remedy == remedy }); i >= 0 {
			found[i].others++
		} else {
			found = append(found, &repeated{Check{name, Warning, saw, remedy}, subject, noun, 0})
		}
	}
	for _, user := range users {
		who := fmt.Sprintf("%q (pid %d)", user.Comm, user.PID)
		if user.PID == 0 {
			who = cmp.Or(user.Comm, "an unknown process")
		}
		if user.LockLimit >= 0 && user.LockLimit < AmpleLockedMemory {
			add("locked memory", who, "other program", "it may lock only "+units.Bytes(user.LockLimit)+", which bounds what it can register",
				"raise the limit where it is started: 'ulimit -l unlimited', LimitMEMLOCK=infinity in a systemd unit, or --ulimit memlock=-1 for a container")
		}
		for _, route := range user.Routes {
			device := host.Device(route.Device)
			if device == nil || device.Port(route.Port) == nil {
				continue
			}
			for _, mistake := range rules.MistakesOfPath(device.Port(route.Port), &route.QPAttr, route.DestGID) {
				add(fmt.Sprintf("%s/%d", device.Name, route.Port), fmt.Sprintf("QP %d of %s", route.QPN, who), "other QP", mistake.Saw(), mistake.Remedy())
			}
		}
	}
	for _, r := range found {
		if r.Detail = r.subject + ": " + r.Detail; r.others > 0 {
			r.Detail += " (and likewise " + units.Count(r.others, r.noun) + ")"
		}
		checks = append(checks, r.Check)
	}
	return checks
}
