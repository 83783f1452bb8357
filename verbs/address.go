//go:build linux && cgo

package verbs

// #include "conn.h"
import "C"

import (
	"encoding/binary"
	"net"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// sockaddr converts an address. The zero address gives nil, which leaves the choice to rdma_cm.
func sockaddr(addr netip.AddrPort) *C.struct_sockaddr_storage {
	if !addr.Addr().IsValid() {
		return nil
	}
	storage := new(C.struct_sockaddr_storage)
	if ip := addr.Addr().Unmap(); ip.Is4() {
		*(*unix.RawSockaddrInet4)(unsafe.Pointer(storage)) = unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: ip.As4()}
	} else {
		raw := unix.RawSockaddrInet6{Family: unix.AF_INET6, Addr: ip.As16()}
		if link, err := net.InterfaceByName(ip.Zone()); err == nil {
			raw.Scope_id = uint32(link.Index)
		}
		*(*unix.RawSockaddrInet6)(unsafe.Pointer(storage)) = raw
	}
	binary.BigEndian.PutUint16(portBytes(unsafe.Pointer(storage)), addr.Port())
	return storage
}

// localPort is the port that an identifier is bound to. Its route begins with its source address.
func localPort(id *C.struct_rdma_cm_id) uint16 {
	return binary.BigEndian.Uint16(portBytes(unsafe.Pointer(&id.route.addr)))
}

// portBytes finds the port of a socket address, which both families keep in the same place.
func portBytes(address unsafe.Pointer) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&(*unix.RawSockaddrInet4)(address).Port)), 2)
}
