//go:build linux && (amd64 || arm64)

package locate

import (
	"os"

	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

// The rings of the kernel's own mlx5 queues have the same contents as a process's, in pages that are not adjacent.

// mlx5KernelRing takes a struct mlx5_frag_buf_ctrl. That has a size too, which for a CQ the driver sets wrongly and never uses.
func (l *Locator) mlx5KernelRing(address uint64, entries uint32) (ring queues.Ring, found bool) {
	// A struct mlx5_buf_list is an address and a bus address. The largest CQ has 2^22 entries of 128 bytes.
	const pageEntry, controlSize, mostBytes = 2 * pointerSize, 32, 1 << 29
	at, control := &l.layout.Mlx5Kernel, l.read(address, controlSize)
	shift := at.Shift.Value(control)
	ring = queues.Ring{Entries: entries, Stride: 1 << shift}
	pages := &queues.Pages{Size: 1 << (shift + at.PageShift.Value(control)), Offset: uint64(at.FirstEntry.Value(control)) << shift}
	end := pages.Offset + uint64(ring.Entries)<<shift
	if !powerOfTwo(ring.Entries) || ring.Stride != blockSize && ring.Stride != 2*blockSize || pages.Size != uint64(os.Getpagesize()) || end > mostBytes {
		return queues.Ring{}, false
	}
	for i := uint64(0); i*pages.Size < end; i++ {
		page := l.pointer(uint64(at.Pages.Value(control)) + i*pageEntry)
		if !inKernel(page) {
			return queues.Ring{}, false
		}
		pages.Addresses = append(pages.Addresses, page)
	}
	ring.Pages = pages
	return ring, true
}

func (l *Locator) mlx5KernelCQ(cq *queues.CQ, address uint64) (found bool) {
	at := &l.layout.Mlx5Kernel
	cq.Record, cq.Arming = l.pointer(address+uint64(at.CQRecord)), address+uint64(l.mlx5.Arming)
	cq.Ring, found = l.mlx5KernelRing(address+uint64(at.CQRing), l.number(address, l.layout.Probes.CqCqe)+1)
	return found && inKernel(cq.Record)
}

func (l *Locator) mlx5KernelQP(qp *queues.QP, address uint64) (found bool) {
	at := &l.layout.Mlx5Kernel
	// Nothing is read from a receive ring.
	qp.Receive.Entries = l.number(address, l.mlx5.Receives)
	qp.Record = l.pointer(address + uint64(at.QPRecord))
	qp.Send, found = l.mlx5KernelRing(address+uint64(at.SendRing), l.number(address, l.mlx5.Sends))
	return found && inKernel(qp.Record)
}

func (l *Locator) number(address uint64, offset uint32) uint32 {
	return l.read(address+uint64(offset), 4).number(0)
}
