package facts

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// FlowControl is how a RoCE port sorts packets into priorities, and which of those it pauses rather than drops.
type FlowControl struct {
	// Global is true if pauses stop all priorities at once.
	Global bool `json:"global_pause,omitempty"`
	// Lossless lists the priorities that have PFC.
	Lossless []int64 `json:"lossless_priorities"`
	// DSCPs maps DSCPs to priorities. It is empty where the port goes by the service level.
	DSCPs map[int64]int64 `json:"dscp_priorities,omitempty"`
}

// LosslessDSCPs lists, in order, those that are known to map to a priority with PFC.
func (f *FlowControl) LosslessDSCPs() (dscps []int64) {
	for dscp, priority := range f.DSCPs {
		if slices.Contains(f.Lossless, priority) {
			dscps = append(dscps, dscp)
		}
	}
	slices.Sort(dscps)
	return dscps
}

// DescribeFlowControl reads like "PFC on priority 3, for DSCP 24-31". It is empty where that is not known.
func (p *Port) DescribeFlowControl() string {
	switch control := p.FlowControl; {
	case control == nil:
		return ""
	case len(control.Lossless) > 0:
		by := "by service level"
		if len(control.DSCPs) > 0 {
			by = "for DSCP " + cmp.Or(Ranges(control.LosslessDSCPs()), "none")
		}
		return "PFC on priority " + Ranges(control.Lossless) + ", " + by
	case control.Global:
		return "global pause"
	}
	return "none"
}

// Ranges writes sorted numbers like "3,24-31".
func Ranges(numbers []int64) string {
	var parts []string
	for len(numbers) > 0 {
		last := 0
		for last+1 < len(numbers) && numbers[last+1] == numbers[last]+1 {
			last++
		}
		part := strconv.FormatInt(numbers[0], 10)
		if last > 0 {
			part += "-" + strconv.FormatInt(numbers[last], 10)
		}
		parts, numbers = append(parts, part), numbers[last+1:]
	}
	return strings.Join(parts, ",")
}

// Class is the priority of a QP's packets, and what put them there.
type Class struct {
	Priority int64 `json:"priority"`
	// DSCP is nil where the service level did.
	DSCP *int64 `json:"dscp,omitempty"`
}

// ClassOf sorts a QP by its path. It gives nil where the port's rules are not known.
func (p *Port) ClassOf(gidIndex, serviceLevel, trafficClass int64) *Class {
	// A DSCP that is not listed has the firmware's default, of eight to a priority, or 0 if its entry was deleted.
	const lowestInDoubt = 8
	if p.FlowControl == nil {
		return nil
	}
	if gid := p.GID(gidIndex); len(p.FlowControl.DSCPs) == 0 || gid != nil && gid.Type == RoCEv1 {
		return &Class{Priority: serviceLevel & 7}
	}
	dscp := trafficClass >> 2
	if priority, listed := p.FlowControl.DSCPs[dscp]; listed || dscp < lowestInDoubt {
		return &Class{priority, &dscp}
	}
	return nil
}

// The types of GID on Ethernet. InfiniBand's are called like the first.
const (
	RoCEv1 = "IB/RoCE v1"
	RoCEv2 = "RoCE v2"
)

// GID finds an entry of the port's table, or gives nil.
func (p *Port) GID(index int64) *GID {
	if i := slices.IndexFunc(p.GIDs, func(gid GID) bool { return gid.Index == index }); i >= 0 {
		return &p.GIDs[i]
	}
	return nil
}

// IP is the address that a GID on Ethernet stands for.
func (g *GID) IP() netip.Addr {
	address, _ := netip.ParseAddr(g.Address) // What does not parse is in no subnet.
	return address.Unmap()
}

// LinkLocal reports whether the GID is one that no router forwards.
func (g *GID) LinkLocal() bool { return g.IP().Is6() && g.IP().IsLinkLocalUnicast() }

// Subnets lists those that the port is on, where they are known.
func (p *Port) Subnets() (subnets []netip.Prefix) {
	for _, gid := range p.GIDs {
		subnet, err := gid.IP().Prefix(int(gid.PrefixLength))
		if err == nil && subnet.Bits() > 0 && !gid.LinkLocal() && !slices.Contains(subnets, subnet) {
			subnets = append(subnets, subnet)
		}
	}
	return subnets
}
