package merge

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// warnOfTwins names the traces that recorded the same QP.
func (j *Job) warnOfTwins(p *pairing) {
	type identity struct {
		route
		machine     *machine
		device, pid int64
	}
	shared := slices.DeleteFunc(slices.Clone(p.endpoints), func(e *endpoint) bool { return len(e.Host.machine.hosts) == 1 })
	warned := map[[2]*Host]bool{}
	for _, alike := range groupBy(shared, func(e *endpoint) identity { return identity{e.route(), e.Host.machine, e.QP.Device, e.QP.PID} }) {
		all := newLives(alike)
		for _, e := range alike {
			for _, other := range all.around(e, 0) {
				if hosts := [2]*Host{other.Host, e.Host}; other.order < e.order && twins(e, other) && !e.Host.Continues(other.Host) && !warned[hosts] {
					warned[hosts] = true
					j.warnf("%s and %s both recorded process %d, so its stalls appear twice.",
						other.Host.Source.Name, e.Host.Source.Name, e.QP.PID)
				}
			}
		}
	}
}

// warnOfUnpaired says why connections have one end only. With a single trace that is no surprise.
func (j *Job) warnOfUnpaired(p *pairing, machines []*machine) {
	resumed := len(slices.DeleteFunc(slices.Clone(j.Hosts), func(host *Host) bool { return host.Previous == nil }))
	if len(j.Hosts)-resumed == 1 {
		return
	}
	absent, unmatched := map[string]bool{}, map[string]bool{}
	book, firstWith := newAddressBook(), map[*addresses]*machine{}
	for _, m := range slices.Backward(machines) {
		firstWith[book.intern(m.addresses())] = m
	}
	looked := map[destination]bool{}
	for _, e := range p.endpoints {
		if e.peer != nil || !e.dest.known() || looked[e.dest] || j.Vacancy(e.QP) != nil {
			continue
		}
		looked[e.dest] = true
		if owners := book.owners(e.dest); len(owners) == 0 {
			absent[e.dest.String()] = true
		} else {
			first := slices.MinFunc(owners, func(a, b *addresses) int { return firstWith[a].index - firstWith[b].index })
			unmatched[firstWith[first].name] = true
		}
	}
	if len(absent) > 0 {
		j.warnf("No trace is from the peer at %s: record there too, to see both ends.", list(absent))
	}
	// A QP whose peer has several stretches is paired with each in turn, later.
	if len(unmatched) > 0 && resumed == 0 {
		j.warnf("Some connections to %s match no QP recorded there: the traces may be from different runs.", list(unmatched))
	}
}

func (j *Job) warnOfClocks(machines []*machine) {
	guessed := map[string]bool{}
	for _, m := range machines {
		if m.clock.WallClock && m.name != machines[0].name {
			guessed[m.name] = true
		}
	}
	if len(guessed) > 0 {
		j.warnf("No timed traffic links %s to %s, so their clocks are aligned by wall clock or by connection "+
			"set-up: the order of events between them is not known.", list(guessed), machines[0].name)
	}
}

// list names the first few of a set.
func list(set map[string]bool) string {
	const shown = 4
	names := slices.Sorted(maps.Keys(set))
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
