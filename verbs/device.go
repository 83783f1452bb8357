//go:build linux && cgo

package verbs

// #include "conn.h"
import "C"

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"unsafe"
)

// Devices lists this host's RDMA devices. It is an error if there are none.
func Devices() ([]Device, error) {
	if err := loadLibraries(); err != nil {
		return nil, err
	}
	devices := listDevices()
	if len(devices) == 0 {
		return nil, errors.New("no RDMA device found: check 'rdma link', and that ibverbs-providers is installed")
	}
	addrs, err := localAddrs()
	if err != nil {
		return nil, fmt.Errorf("listing this host's addresses: %w", err)
	}
	for _, addr := range addrs {
		if err := assignAddr(devices, addr); err != nil {
			return nil, err
		}
	}
	return devices, nil
}

func listDevices() []Device {
	var count C.int
	list := C.rt_device_list(&count)
	if list == nil {
		return nil
	}
	defer C.rt_free_device_list(list)
	var devices []Device
	for _, entry := range unsafe.Slice(list, count) {
		device := Device{Name: C.GoString(&entry.name[0])}
		if link, err := os.Readlink(C.GoString(&entry.ibdev_path[0]) + "/device/driver"); err == nil {
			device.Driver = filepath.Base(link)
		}
		devices = append(devices, device)
	}
	return devices
}

// assignAddr asks rdma_cm which device owns addr, which works for RoCE, IPoIB and iWARP alike.
func assignAddr(devices []Device, addr netip.Addr) error {
	probe, err := openConn(nil)
	if err != nil {
		return err
	}
	defer probe.Close()
	if !probe.bindsToDevice(addr) {
		return nil
	}
	name := C.GoString(&probe.c.id.verbs.device.name[0])
	i := slices.IndexFunc(devices, func(d Device) bool { return d.Name == name })
	if i < 0 || devices[i].Addr.IsValid() {
		return nil
	}
	var limits C.struct_ibv_device_attr
	if err := errorOf(C.rt_conn_query(probe.c, &limits)); err != nil {
		return err
	}
	devices[i].Addr, devices[i].MaxQPs, devices[i].MaxDepth = addr, int(limits.max_qp), int(limits.max_qp_wr)
	return nil
}

func (c *Conn) bindsToDevice(addr netip.Addr) bool {
	return c.bind(netip.AddrPortFrom(addr, 0)) == nil && c.c.id.verbs != nil
}

// localAddrs lists the routable addresses of links that are up, IPv4 first.
func localAddrs() ([]netip.Addr, error) {
	links, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var addrs []netip.Addr
	for _, link := range links {
		if link.Flags&net.FlagRunning == 0 {
			continue
		}
		prefixes, err := link.Addrs()
		if err != nil {
			return nil, err
		}
		for _, text := range prefixes {
			if prefix, err := netip.ParsePrefix(text.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
				addrs = append(addrs, prefix.Addr())
			}
		}
	}
	slices.SortStableFunc(addrs, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return addrs, nil
}
