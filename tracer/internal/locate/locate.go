//go:build linux && (amd64 || arm64)

// Package locate finds where a queue's rings and doorbell record lie, from the driver's own structures.
// An object may be freed while it is read, so nothing is believed that does not fit together.
package locate

import (
	"encoding/binary"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/layout"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

const pointerSize = 8

// Kernel reads up to a page of the kernel's memory.
type Kernel interface {
	Peek(address uint64, size uint32) ([]byte, error)
}

// Locator fills in the addresses of verbs queues. Its methods take the address of an ib_cq, ib_qp or ib_srq.
type Locator struct {
	kernel Kernel
	layout *layout.Layout
	// mlx5 gains the offsets that are found without BTF.
	mlx5 layout.Mlx5
}

// New makes a Locator.
func New(kernel Kernel, l *layout.Layout) *Locator {
	return &Locator{kernel: kernel, layout: l, mlx5: l.Mlx5}
}

// CQ locates a completion queue, or says what prevents that.
func (l *Locator) CQ(cq *queues.CQ, address uint64) {
	if cq.Obstacle = l.obstacle(cq.Place); cq.Obstacle != event.NoObstacle {
		return
	}
	switch {
	case cq.Format == queues.MLX5 && cq.PID == 0:
		cq.Obstacle = unlessFound(l.mlx5KernelCQ(cq, address))
	case cq.Format == queues.MLX5:
		cq.Obstacle = l.mlx5CQ(cq, address)
	case cq.Format == queues.Rxe:
		cq.Obstacle = unlessFound(l.rxeCQ(cq, address))
	case cq.Format == queues.Rdmavt:
		cq.Obstacle = unlessFound(l.rdmavtCQ(cq, address))
	}
}

// QP locates a QP's queues, or says what prevents that.
func (l *Locator) QP(qp *queues.QP, address uint64) {
	if qp.Obstacle = l.obstacle(qp.Place); qp.Obstacle != event.NoObstacle {
		return
	}
	switch {
	case qp.Type != event.QPTypeRC && qp.Type != event.QPTypeUC && qp.Type != event.QPTypeUD:
		qp.Obstacle = event.OtherLayout
	case qp.Format == queues.MLX5 && qp.PID == 0:
		qp.Obstacle = unlessFound(l.mlx5KernelQP(qp, address))
	case qp.Format == queues.MLX5:
		qp.Obstacle = l.mlx5QP(qp, address)
	case qp.Format == queues.Rxe:
		qp.Obstacle = unlessFound(l.rxeQP(qp, address))
	case qp.Format == queues.Rdmavt:
		qp.Obstacle = unlessFound(l.rdmavtQP(qp, address))
	}
}

// SRQ locates a shared receive queue, or says what prevents that.
func (l *Locator) SRQ(srq *queues.SRQ, address uint64) {
	if srq.Obstacle = l.obstacle(srq.Place); srq.Obstacle != event.NoObstacle {
		return
	}
	var found bool
	switch srq.Format {
	case queues.MLX5:
		if srq.Obstacle = event.OtherLayout; srq.PID != 0 {
			srq.Obstacle = l.mlx5SRQ(srq, address)
		}
		return
	case queues.Rxe:
		srq.Ring, found = l.rxeRing(l.pointer(address + uint64(l.layout.Rxe.Shared)))
	case queues.Rdmavt:
		srq.Ring, found = l.rdmavtReceives(address + uint64(l.layout.Rdmavt.Shared))
	}
	srq.Obstacle = unlessFound(found)
}

// obstacle is what keeps every queue of a driver from being read.
func (l *Locator) obstacle(place queues.Place) event.Obstacle {
	if place.PID == 0 && place.Format == queues.Rdmavt {
		return event.OtherLayout // The kernel's own rings differ from those that it maps into a process.
	}
	switch place.Format {
	case queues.MLX5:
		return event.NoObstacle
	case queues.Rxe:
		return unlessFound(l.layout.Unverified[event.SeesRxe] == "" && l.layout.Rxe.Sends != 0)
	case queues.Rdmavt:
		return unlessFound(l.layout.Unverified[event.SeesRdmavt] == "" && l.layout.Rdmavt.Sends != 0)
	}
	return event.OtherLayout
}

func unlessFound(found bool) event.Obstacle {
	if found {
		return event.NoObstacle
	}
	return event.Unlocated
}

// copied is a kernel structure. Whatever lies past its end, or could not be read, is 0.
type copied []byte

func (c copied) number(offset uint32) uint32 {
	if int(offset)+4 > len(c) {
		return 0
	}
	return binary.NativeEndian.Uint32(c[offset:])
}

func (c copied) word(offset uint32) uint64 {
	if int(offset)+pointerSize > len(c) {
		return 0
	}
	return binary.NativeEndian.Uint64(c[offset:])
}

// first gives the first offset in steps from start that fits, or 0.
func (c copied) first(start, step uint32, fits func(offset uint32) bool) uint32 {
	for offset := start; int(offset) < len(c); offset += step {
		if fits(offset) {
			return offset
		}
	}
	return 0
}

func inKernel(address uint64) bool { return int64(address) < 0 }

func powerOfTwo(n uint32) bool { return n != 0 && n&(n-1) == 0 }

// read stops at the end of the page if the next is not mapped, since a structure's size is not always known.
func (l *Locator) read(address uint64, size uint32) copied {
	const smallestPage = 4096
	if !inKernel(address) {
		return nil
	}
	memory, err := l.kernel.Peek(address, size)
	if rest := uint32(smallestPage - address%smallestPage); err != nil && rest < size {
		memory, _ = l.kernel.Peek(address, rest)
	}
	return memory
}

func (l *Locator) pointer(address uint64) uint64 { return l.read(address, pointerSize).word(0) }
