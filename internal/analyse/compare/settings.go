package compare

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// Difference is a setting whose values are not the same in both runs. Hosts and QPs cannot be matched from one run
// to the next, so a side lists every value that some host or QP had. It is empty if none was recorded.
type Difference struct {
	Of      string   `json:"of"`
	Setting string   `json:"setting"`
	Before  []string `json:"before"`
	After   []string `json:"after"`
}

type setting struct{ of, name string }

// settings holds the values of each setting, and the order in which the settings were met.
type settings struct {
	order  []setting
	values map[setting]map[string]bool
}

func (s *settings) add(of, name string, value any) {
	key := setting{of, name}
	if s.values[key] == nil {
		s.values[key], s.order = map[string]bool{}, append(s.order, key)
	}
	s.values[key][fmt.Sprint(value)] = true
}

// sorted puts numbers in their order.
func (s *settings) sorted(key setting) []string {
	values := slices.AppendSeq([]string{}, maps.Keys(s.values[key]))
	slices.SortFunc(values, func(x, y string) int { return cmp.Or(len(x)-len(y), strings.Compare(x, y)) })
	return values
}

func (s *settings) has(of string) bool {
	return slices.ContainsFunc(s.order, func(key setting) bool { return key.of == of })
}

const modules = "Kernel modules"

func compareSettings(beforeJob, afterJob *merge.Job) []Difference {
	before, after := settingsOf(beforeJob), settingsOf(afterJob)
	differences, done := []Difference{}, map[setting]bool{}
	for _, key := range slices.Concat(before.order, after.order) {
		b, a := before.sorted(key), after.sorted(key)
		// What only one run has, such as another driver, is told once and not by each of its settings.
		alone := len(b) == 0 || len(a) == 0
		if done[key] || slices.Equal(b, a) || alone && (key.of == modules || !before.has(key.of) || !after.has(key.of)) {
			continue
		}
		differences, done[key] = append(differences, Difference{key.of, key.name, b, a}), true
	}
	return differences
}

func settingsOf(job *merge.Job) *settings {
	s := &settings{values: map[setting]map[string]bool{}}
	type process struct {
		host string
		pid  int64
	}
	hosts, processes := map[string]bool{}, map[process]bool{}
	for _, host := range job.Hosts {
		hosts[host.Name] = true
		s.addHost(host)
	}
	for _, host := range job.Hosts {
		for _, qp := range host.QPs {
			processes[process{host.Name, qp.PID}] = true
			s.add("Job", "QP types", qp.Type)
			s.addQP(qp)
		}
	}
	s.add("Job", "Hosts", len(hosts))
	s.add("Job", "Processes with QPs", len(processes))
	return s
}

// identities are the facts that tell one host from another, and do not bear on its speed.
var identities = []string{"Host", "Node GUID", "PCI address", "Interface", "LID"}

// addHost takes the devices that had QPs, and names them by their drivers, since their numbers may differ.
func (s *settings) addHost(host *merge.Host) {
	machine := host.Meta.Host
	machine.Devices = nil
	for _, device := range host.Meta.Host.Devices {
		if len(host.QPs) > 0 && !slices.ContainsFunc(host.QPs, func(qp *model.QP) bool { return qp.Device == device.Index }) {
			continue
		}
		s.add("Job", "Drivers", device.Driver)
		ports := device.Ports
		device.Name, device.IRQs, device.Ports = device.Driver, nil, make([]facts.Port, len(ports))
		for i, port := range ports {
			port.GIDs, port.Counters = nil, nil
			device.Ports[i] = port
		}
		machine.Devices = append(machine.Devices, device)
	}
	for _, section := range machine.Sections(nil) {
		for _, row := range section.Rows {
			if !slices.Contains(identities, row.Label) {
				s.add(section.Title, row.Label, row.Value)
			}
		}
	}
}

func (s *settings) addQP(qp *model.QP) {
	of, attr := qp.Type.String()+" QPs", &qp.Attr
	timeout := "for ever"
	if attr.Timeout != 0 {
		timeout = units.Timer(qp.ACKTimeout())
	}
	for _, field := range []struct {
		bit   int64
		name  string
		value any
	}{
		{event.AttrMTU, "path_mtu", attr.MTU},
		{event.AttrTimeout, "timeout", fmt.Sprintf("%d (%s)", attr.Timeout, timeout)},
		{event.AttrRetryCount, "retry_cnt", attr.RetryCount},
		{event.AttrRNRRetry, "rnr_retry", attr.RNRRetry},
		{event.AttrMinRNRTimer, "min_rnr_timer", fmt.Sprintf("%d (%s)", attr.MinRNRTimer, units.Timer(event.RNRTimer(attr.MinRNRTimer)))},
		{event.AttrPath, "sl", attr.ServiceLevel},
		{event.AttrPath, "traffic_class", attr.TrafficClass},
		{event.AttrReadDepth, "max_rd_atomic", qp.Limits.ReadDepth},
		{event.AttrResponderDepth, "max_dest_rd_atomic", qp.Limits.ResponderDepth},
	} {
		if (attr.Mask|qp.Limits.Mask)&field.bit != 0 {
			s.add(of, field.name, field.value)
		}
	}
	s.add(of, "Shared receive queue", map[bool]string{true: "yes", false: "no"}[qp.SRQ != 0])
	if i := slices.IndexFunc(qp.Sends, func(state *model.State[event.SendQueue]) bool { return state.Is.Capacity > 0 }); i >= 0 {
		s.add(of, "Send queue depth", qp.Sends[i].Is.Capacity)
	}
	if i := slices.IndexFunc(*qp.Receives, func(state *model.State[event.ReceiveQueue]) bool { return state.Is.Capacity > 0 }); i >= 0 {
		s.add(of, "Receive queue depth", (*qp.Receives)[i].Is.Capacity)
	}
	for _, cq := range []*model.CQ{qp.Send, qp.Recv} {
		if cq != nil && cq.Size > 0 {
			s.add(of, "CQ depth", cq.Size)
		}
	}
}
