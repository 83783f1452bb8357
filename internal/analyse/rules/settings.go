package rules

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// This file has the checks of settings that findings share with doctor.

// Mistake is a setting that is wrong, whether or not it has done harm yet.
type Mistake interface {
	fact.Fact
	// Saw is a clause about its QP or device, and Remedy a command. Neither has a capital or a full stop.
	Saw() string
	Remedy() string
}

// MistakesOfPath checks a connected QP against its own port.
func MistakesOfPath(port *facts.Port, attr *event.QPAttr, destGID string) (mistakes []Mistake) {
	if lossy := lossyClass(port, port.ClassOf(attr.GIDIndex, attr.ServiceLevel, attr.TrafficClass)); lossy != nil {
		mistakes = append(mistakes, *lossy)
	}
	if gid := unroutableGID(port, attr.GIDIndex, destGID, nil); gid != nil && gid.OtherSubnet {
		mistakes = append(mistakes, *gid)
	}
	if port.MTU != 0 && attr.MTU > port.MTU {
		mistakes = append(mistakes, MTUAboveLink{MTU: attr.MTU, LinkMTU: port.MTU, Interface: port.Interface, InterfaceMTU: port.InterfaceMTU})
	}
	return mistakes
}

func sentence(clause string) string { return strings.ToUpper(clause[:1]) + clause[1:] + "." }

// adviseFirst puts a mistake's remedy ahead of the advice so far.
func adviseFirst(t *fact.Text, m Mistake) {
	t.Advice = strings.TrimSpace(sentence(m.Remedy()) + " " + t.Advice)
}

// LossyClass is a QP outside the lossless priorities, on a port that has some.
type LossyClass struct {
	QP Queue `json:"qp"`
	facts.Class
	Interface string  `json:"interface"`
	Lossless  []int64 `json:"lossless_priorities"`
	// LosslessDSCPs are those that are known to map to them.
	LosslessDSCPs []int64 `json:"lossless_dscps,omitempty"`
}

func lossyClass(port *facts.Port, class *facts.Class) *LossyClass {
	if class == nil || len(port.FlowControl.Lossless) == 0 || slices.Contains(port.FlowControl.Lossless, class.Priority) {
		return nil
	}
	return &LossyClass{Class: *class, Interface: port.Interface, Lossless: port.FlowControl.Lossless, LosslessDSCPs: port.FlowControl.LosslessDSCPs()}
}

// lossyClassOf is silent where the QP was lossless at either end of the recording.
func lossyClassOf(end merge.End) Facts {
	class := end.Host.ClassOf(end.QP)
	first, last := end.Host.PortFacts(end.QP)
	lossy := lossyClass(first, class)
	if lossy == nil || last != nil && last.FlowControl != nil && lossyClass(last, class) == nil {
		return nil
	}
	lossy.QP = fact.QueueOf(end)
	return Facts{*lossy}
}

func sortedBy(class *facts.Class) string {
	if class.DSCP == nil {
		return "service level"
	}
	return fmt.Sprint("DSCP ", *class.DSCP)
}

func (f LossyClass) Saw() string {
	return fmt.Sprintf("its %s puts it on priority %d, and %s has PFC only on priority %s", sortedBy(&f.Class), f.Priority, f.Interface, facts.Ranges(f.Lossless))
}

func (f LossyClass) Remedy() string {
	switch {
	case f.DSCP == nil:
		return fmt.Sprintf("use service level %d (NCCL_IB_SL, UCX_IB_SL or ah_attr.sl), or have the port go by DSCP with 'dcb app'", f.Lossless[0])
	case len(f.LosslessDSCPs) == 0:
		return fmt.Sprintf("map its DSCP to a lossless priority, here and on the switches: 'dcb app replace dev %s dscp-prio %d:%d'", f.Interface, *f.DSCP, f.Lossless[0])
	}
	return fmt.Sprintf("use the DSCP that the switches keep lossless (%s here): the traffic class is 4 times that "+
		"(NCCL_IB_TC, UCX_IB_TRAFFIC_CLASS, RDMA_OPTION_ID_TOS or grh.traffic_class)", facts.Ranges(f.LosslessDSCPs))
}

func (f LossyClass) Tell(t *fact.Text) {
	t.Show("%v%s is outside the lossless priorities: %s.", f.QP, t.On(f.QP.Host), f.Saw())
	adviseFirst(t, f)
}

// UnroutableGID is a source GID whose packets no router forwards.
type UnroutableGID struct {
	Index   int64  `json:"gid_index"`
	GID     string `json:"gid"`
	DestGID string `json:"dest_gid"`
	// LinkLocal is false of one that is only of RoCE v1.
	LinkLocal bool `json:"link_local"`
	// OtherSubnet is false where the peer's subnet is not known.
	OtherSubnet bool           `json:"other_subnet"`
	Subnets     []netip.Prefix `json:"subnets,omitempty"`
	// Routable is the index of a GID that would do, if the port has one.
	Routable *int64 `json:"routable_gid_index,omitempty"`
}

// unroutableGID gives nil if the peer is known to share a subnet with the port. peer is its port, or nil.
func unroutableGID(port *facts.Port, index int64, destGID string, peer *facts.Port) *UnroutableGID {
	gid, dest := port.GID(index), facts.GID{Address: destGID}
	if port.LinkLayer != "Ethernet" || gid == nil || !dest.IP().IsValid() || !gid.LinkLocal() && gid.Type != facts.RoCEv1 ||
		slices.ContainsFunc(port.GIDs, func(own facts.GID) bool { return own.Address == destGID }) {
		return nil
	}
	f := &UnroutableGID{Index: index, GID: gid.Address, DestGID: destGID, LinkLocal: gid.LinkLocal(), Subnets: port.Subnets()}
	var theirs []netip.Prefix
	if !dest.LinkLocal() {
		theirs = append(theirs, netip.PrefixFrom(dest.IP(), dest.IP().BitLen()))
	} else if peer != nil {
		theirs = peer.Subnets()
	}
	for _, subnet := range theirs {
		if slices.ContainsFunc(f.Subnets, subnet.Overlaps) {
			return nil
		}
	}
	f.OtherSubnet = len(f.Subnets) > 0 && len(theirs) > 0
	for _, other := range port.GIDs {
		if other.Type == facts.RoCEv2 && !other.LinkLocal() && (f.Routable == nil || other.Address == gid.Address) {
			f.Routable = &other.Index
		}
	}
	return f
}

// unroutableGIDOf gives nil for a redacted trace, whose addresses are not in their subnets.
func unroutableGIDOf(job *evidence.Job, end merge.End, index int64) *UnroutableGID {
	port, _ := end.Host.PortFacts(end.QP)
	if port == nil || end.Host.Meta.Redacted || end.QP.EverWorked() {
		return nil
	}
	var peerPort *facts.Port
	for _, host := range job.Hosts {
		for _, device := range host.Meta.Host.Devices {
			for i, other := range device.Ports {
				if !host.Meta.Redacted && slices.ContainsFunc(other.GIDs, func(gid facts.GID) bool { return gid.Address == end.QP.DestGID }) {
					peerPort = &device.Ports[i]
				}
			}
		}
	}
	return unroutableGID(port, index, end.QP.DestGID, peerPort)
}

func (f UnroutableGID) kind() string {
	if f.LinkLocal {
		return "link-local"
	}
	return "RoCE v1"
}

func (f UnroutableGID) Saw() string {
	return fmt.Sprintf("its GID index %d (%s) is %s, which no router forwards, and its peer %s is on no subnet of this port's %v", f.Index, f.GID, f.kind(), f.DestGID, f.Subnets)
}

func (f UnroutableGID) Remedy() string {
	if f.Routable == nil {
		return "give the interface an IP address, and use its RoCE v2 GID at both ends"
	}
	return fmt.Sprintf("use a RoCE v2 GID of an IP address at both ends: here index %d (NCCL_IB_GID_INDEX, UCX_IB_GID_INDEX or grh.sgid_index)", *f.Routable)
}

func (f UnroutableGID) Tell(t *fact.Text) {
	if !f.OtherSubnet {
		t.LeaveOpen("that the peer is on another subnet, which GID index %d cannot reach since it is %s", f.Index, f.kind())
		t.Advice += " If the peer is on another subnet, " + f.Remedy() + "."
		return
	}
	t.Say("%s", sentence(f.Saw()))
	t.LeaveOpen("that both subnets lie on one Ethernet segment, and the packets were lost for another reason")
	t.Advice = sentence(f.Remedy())
}

// SlowPCIe is an adapter whose way to the CPU is slower than it could be, and than its port.
type SlowPCIe struct {
	Host   string `json:"host"`
	Device string `json:"device"`
	Link   string `json:"link"`
	// Bridge is set where the slow link is not the adapter's own.
	Bridge  string `json:"bridge,omitempty"`
	MaxLink string `json:"max_link"`
	// PortGigabits is 0 if no port is up.
	PortGigabits float64 `json:"port_gigabits"`
}

// CheckPCIe gives nil for a link that is all that the adapter can do, as each half of a card with two is, or that keeps up with its port.
func CheckPCIe(device *facts.Device) *SlowPCIe {
	if device == nil || device.PCI == nil {
		return nil
	}
	pci, port := device.PCI, device.Gigabits()
	if has := facts.Gigabits(pci.Narrowest()); has == 0 || has >= facts.Gigabits(pci.MaxLink) || port > 0 && has >= port {
		return nil
	}
	return &SlowPCIe{Device: device.Name, Link: pci.Narrowest(), Bridge: pci.Bridge, MaxLink: pci.MaxLink, PortGigabits: port}
}

func slowBusOf(end merge.End) Facts {
	slow := CheckPCIe(end.Host.Meta.Host.Device(end.QP.Device))
	if slow == nil {
		return nil
	}
	slow.Host = end.Host.Name
	return Facts{*slow}
}

func (f SlowPCIe) Saw() string {
	saw := fmt.Sprintf("its PCIe link runs at %s, and could do %s", f.Link, f.MaxLink)
	if f.Bridge != "" {
		saw = fmt.Sprintf("the PCIe link of bridge %s above it runs at %s, and it could do %s", f.Bridge, f.Link, f.MaxLink)
	}
	if f.PortGigabits > 0 {
		saw += fmt.Sprintf("; that carries %.0f Gb/s, and its port %g", facts.Gigabits(f.Link), f.PortGigabits)
	}
	return saw
}

func (f SlowPCIe) Remedy() string {
	return fmt.Sprintf("reseat %s or move it to a slot that does %s, and check the slot's speed and bifurcation in the BIOS", f.Device, f.MaxLink)
}

func (f SlowPCIe) Tell(t *fact.Text) {
	t.Show("%s%s has a slow bus: %s.", f.Device, t.On(f.Host), f.Saw())
	adviseFirst(t, f)
}
