package merge

import (
	"cmp"
	"fmt"
)

// machine is one boot of one computer. Its traces share a clock exactly.
type machine struct {
	name  string
	index int
	hosts []*Host
	// start and end bound all of its recordings, on its own clock.
	start, end int64

	clock Clock
	// parent is the machine whose traffic gave the clock, or nil.
	parent *machine
	// depth counts its ancestors.
	depth int
	// decay is how fast the clock's error may grow outside the recordings.
	decay float64
}

// findMachines groups the hosts by boot, and names them.
func (j *Job) findMachines() []*machine {
	var machines []*machine
	boots, taken, watched := map[string]*machine{}, map[string]int{}, map[string]*Host{}
	for _, host := range j.Hosts {
		facts := &host.Meta.Host
		m := boots[facts.BootID]
		if m == nil || facts.BootID == "" {
			m = &machine{index: len(machines), start: host.Start, end: host.End}
			if before := watched[facts.Name]; host.Watched() && before != nil && before.WallTime(before.End).Before(host.WallTime(host.Start)) {
				// A watch goes on after a reboot.
				m.name = before.Name
			} else {
				m.name = j.uniqueName(host, taken)
			}
			boots[facts.BootID] = m
			machines = append(machines, m)
		}
		m.hosts = append(m.hosts, host)
		m.start, m.end = min(m.start, host.Start), max(m.end, host.End)
		if host.machine, host.Name = m, m.name; host.Watched() {
			watched[facts.Name] = host
		}
	}
	return machines
}

// uniqueName notes in taken each name that is in use, with the last number that a namesake got.
func (j *Job) uniqueName(host *Host, taken map[string]int) string {
	own := cmp.Or(host.Meta.Host.Name, "unnamed")
	name := own
	for taken[name] > 0 {
		taken[own]++
		name = fmt.Sprintf("%s#%d", own, taken[own])
	}
	if taken[name] = 1; name != own {
		j.warnf("%s is from another machine, or another boot, named %s: it is shown as %s.", host.Source.Name, own, name)
	}
	return name
}

func (m *machine) setClock(clock Clock, parent *machine, decay float64) {
	m.clock, m.parent, m.decay, m.depth = clock, parent, decay, 0
	if parent != nil {
		m.depth = parent.depth + 1
	}
	for _, host := range m.hosts {
		host.Clock = clock
	}
}

// addresses gathers those of all its ports.
func (m *machine) addresses() *addresses {
	all := &addresses{}
	for _, host := range m.hosts {
		for _, device := range devicesOf(host) {
			for _, port := range device.Ports {
				all.add(port)
			}
		}
	}
	return all
}

// wallOffset turns the machine's times into wall-clock times.
func (m *machine) wallOffset() int64 {
	return m.hosts[0].Meta.WallStart - m.hosts[0].Meta.Start
}
