//go:build linux

package host

import (
	"encoding/binary"
	"net"
	"net/netip"

	"github.com/mdlayher/netlink"
	"github.com/safchain/ethtool"
	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// ethernet is what this package asks of network interfaces, beyond their files. Each method gives nothing where it fails.
type ethernet interface {
	statistics(name string) map[string]uint64
	flowControl(name string) *facts.FlowControl
	addresses(name string) []netip.Prefix
}

type kernelEthernet struct{}

func (kernelEthernet) statistics(name string) map[string]uint64 {
	values, _ := ethtool.Stats(name)
	return values
}

func (kernelEthernet) addresses(name string) (prefixes []netip.Prefix) {
	link, err := net.InterfaceByName(name)
	if err != nil {
		return nil
	}
	addresses, _ := link.Addrs()
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

// The numbers below are those of <linux/dcbnl.h>.
const (
	dcbGetIEEE = 21

	dcbInterface, dcbIEEE   = 1, 13
	dcbPFC, dcbApplications = 2, 3
	dcbSelectsDSCP          = 5
)

// flowControl asks what 'dcb pfc show' and 'dcb app show' do. A virtual function has no answer.
func (kernelEthernet) flowControl(name string) *facts.FlowControl {
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return nil
	}
	defer conn.Close()
	which, err := netlink.MarshalAttributes([]netlink.Attribute{{Type: dcbInterface, Data: append([]byte(name), 0)}})
	if err != nil {
		return nil
	}
	header := []byte{unix.AF_UNSPEC, dcbGetIEEE, 0, 0}
	replies, err := conn.Execute(netlink.Message{Header: netlink.Header{Type: unix.RTM_GETDCB, Flags: netlink.Request}, Data: append(header, which...)})
	if err != nil || len(replies) != 1 || len(replies[0].Data) < len(header) {
		return nil
	}
	return parseDCB(replies[0].Data[len(header):])
}

func parseDCB(reply []byte) *facts.FlowControl {
	settings := attributeOf(reply, dcbIEEE)
	// struct ieee_pfc begins with the number of classes, and then a bit for each priority.
	pfc := attributeOf(settings, dcbPFC)
	if len(pfc) < 2 {
		return nil
	}
	control := &facts.FlowControl{Lossless: []int64{}, DSCPs: map[int64]int64{}}
	for priority := range int64(8) {
		if pfc[1]&(1<<priority) != 0 {
			control.Lossless = append(control.Lossless, priority)
		}
	}
	entries, _ := netlink.UnmarshalAttributes(attributeOf(settings, dcbApplications))
	for _, entry := range entries {
		// struct dcb_app is a selector, a priority and what is selected.
		if app := entry.Data; len(app) >= 4 && app[0] == dcbSelectsDSCP {
			control.DSCPs[int64(binary.NativeEndian.Uint16(app[2:]))] = int64(app[1])
		}
	}
	return control
}

func attributeOf(attributes []byte, kind uint16) []byte {
	all, _ := netlink.UnmarshalAttributes(attributes)
	for _, attribute := range all {
		if attribute.Type&^netlink.Nested == kind {
			return attribute.Data
		}
	}
	return nil
}
