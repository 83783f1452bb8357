package connectx

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/lab/connectx/ifc"
)

// counters holds counts by their names in mlx5_ifc.h, where one of 64 bits is a pair NAME_high and NAME_low.
type counters map[string]uint64

func (c counters) fill(answer ifc.View) {
	for name, count := range c {
		if answer.Has(name) {
			answer.Set(name, count)
		} else {
			answer.SetAll(ifc.Values{name + "_high": count >> 32, name + "_low": count})
		}
	}
}

func hasCounter(answer ifc.View, name string) bool {
	return answer.Has(name) || answer.Has(name+"_low")
}

func (a *Adapter) queryCounterSet(c *command) {
	set := a.counterSets.need(c.in().Get32("counter_set_id"))
	if set.fill(c.out()); c.in().Is("clear") {
		clear(set)
	}
}

// count steps a counter of the QP's set. A QP that has joined none, as DEVX allows, is counted nowhere.
func (q *queuePair) count(name string) {
	if set := q.counterSet(); set != nil {
		set[name]++
	}
}

func (q *queuePair) counterSet() counters {
	return q.adapter.counterSets.items[q.context.Get32("counter_set_id")]
}

// countTraffic counts a message at one end. direction is "transmitted" or "received".
func (a *Adapter) countTraffic(direction string, packets uint32, size int) {
	traffic := a.port.counters[trafficGroup]
	traffic[direction+"_ib_unicast.packets"] += uint64(packets)
	traffic[direction+"_ib_unicast.octets"] += uint64(size)
}

// A counterGroup is some of the port's counters that are read together.
type counterGroup struct {
	structure string
	priority  uint64
}

const perPriority = "eth_per_prio_grp_data_layout"

var (
	congestionGroup = counterGroup{structure: "query_cong_statistics_out"}
	trafficGroup    = counterGroup{structure: "query_vport_counter_out"}
	physicalGroup   = counterGroup{structure: "phys_layer_cntrs"}
	pcieGroup       = counterGroup{structure: "pcie_perf_cntrs_grp_data_layout"}
	infiniBandGroup = counterGroup{structure: "ib_port_cntrs_grp_data_layout"}

	// ppcntGroups has the groups of the register PPCNT, by their numbers in the kernel's device.h.
	ppcntGroups = map[uint64]string{
		0x00: "eth_802_3_cntrs_grp_data_layout",
		0x01: "eth_2863_cntrs_grp_data_layout",
		0x02: "eth_2819_cntrs_grp_data_layout",
		0x10: perPriority,
		0x12: physicalGroup.structure,
		0x20: infiniBandGroup.structure,
	}

	portGroups = listPortGroups()
)

func listPortGroups() []counterGroup {
	const priorities = 8
	groups := []counterGroup{congestionGroup, trafficGroup, pcieGroup}
	for _, structure := range ppcntGroups {
		groups = append(groups, counterGroup{structure: structure})
	}
	for priority := uint64(1); priority < priorities; priority++ {
		groups = append(groups, counterGroup{perPriority, priority})
	}
	return groups
}

func (a *Adapter) readPortCounters(register ifc.View) {
	group := counterGroup{ppcntGroups[register.Get("grp")], register.Get("prio_tc")}
	if !slices.Contains(portGroups, group) {
		panic(fmt.Sprintf("port counter group %#x", register.Get("grp")))
	}
	a.port.countPause()
	a.port.counters[group].fill(a.layouts.View(group.structure, register.From("counter_set")))
}

func (a *Adapter) readPCIeCounters(register ifc.View) {
	if register.Is("grp") {
		panic(fmt.Sprintf("PCIe counter group %#x", register.Get("grp")))
	}
	a.port.counters[pcieGroup].fill(a.layouts.View(pcieGroup.structure, register.From("counter_set")))
}

// findCounter gives the counters that hold a name, and its key there. A transport counter is in the QP's
// set. One of a priority is named as in prio3.rx_pause_duration.
func (a *Adapter) findCounter(name string, qp *queuePair) (counters, string, error) {
	if hasCounter(a.layouts.New("query_q_counter_out"), name) {
		if qp == nil || qp.counterSet() == nil {
			return nil, "", fmt.Errorf("%s needs a QP that is in a counter set", name)
		}
		return qp.counterSet(), name, nil
	}
	for _, group := range portGroups {
		key, matches := name, true
		if group.structure == perPriority {
			key, matches = strings.CutPrefix(name, "prio"+strconv.FormatUint(group.priority, 10)+".")
		}
		if matches && hasCounter(a.layouts.New(group.structure), key) {
			return a.port.counters[group], key, nil
		}
	}
	return nil, "", fmt.Errorf("mlx5_ifc.h has no counter %s", name)
}
