package merge

import (
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
)

// sameOccasion is how long before a recording another may have ended, and still tell of the same job.
const sameOccasion = time.Minute

// Vacancy finds the host that a QP leads to, if all of that was recorded and it had no QP of the number.
// So a peer is seen to have gone before the recording began. It gives nil for any other QP.
func (j *Job) Vacancy(qp *model.QP) *Host { return j.vacancies[qp] }

func (j *Job) findVacancies(p *pairing) {
	type queue struct {
		machine     *machine
		device, qpn int64
	}
	book, devices, taken := newAddressBook(), map[*addresses][]portID{}, map[queue]bool{}
	for _, host := range j.Hosts {
		for _, device := range host.Meta.Host.Devices {
			id := portID{host: host, device: device.Index}
			own := book.intern(id.addresses())
			devices[own] = append(devices[own], id)
		}
		for _, qp := range host.QPs {
			taken[queue{host.machine, qp.Device, qp.QPN}] = true
		}
	}
	j.vacancies = map[*model.QP]*Host{}
	for _, e := range p.endpoints {
		if e.peer != nil || e.QP.Existing == 0 {
			continue
		}
		var there []portID
		for _, owner := range book.owners(e.dest) {
			there = append(there, devices[owner]...)
		}
		if slices.ContainsFunc(there, func(id portID) bool { return taken[queue{id.host.machine, id.device, e.QP.Attr.DestQPN}] }) {
			continue
		}
		for _, id := range there {
			// A replay may not have reached a host's first event yet.
			if id.host.Events > 0 && id.host.KnowsEveryQP() && id.host.Clock.ToJob(id.host.End)+int64(sameOccasion) > e.Host.Clock.ToJob(e.Host.Start) {
				j.vacancies[e.QP] = id.host
			}
		}
	}
}
