// Package queues reads the memory that a program shares with its adapter, and says what state each queue is in.
// That memory holds payloads too, so only control bytes are ever copied.
package queues

import "github.com/rdmatrace/rdmatrace/internal/schema/event"

// Format says whose layouts a queue's memory has.
type Format uint8

// The formats. DEVX queues have mlx5's.
const (
	MLX5 Format = iota + 1
	Rxe
	Rdmavt
)

// Ring is an array of entries that is used in a circle. It has no Entries if there is no such queue.
type Ring struct {
	// Address is the first entry's. For rxe it is that of the struct rxe_queue_buf, which tells the rest.
	Address uint64
	// Stride is an entry's size in bytes. An entry of an mlx5 send ring is one block of 64 bytes.
	Entries, Stride uint32
	// Head and Tail are the addresses of rdmavt's producer and consumer indices.
	Head, Tail uint64
	// InKernel says that these are the kernel's addresses, and not the process's.
	InKernel bool
	// Pages is set, in place of Address, for the ring of an mlx5 queue that belongs to the kernel.
	Pages *Pages
}

// Pages are the scattered pieces of a ring, all of one size. The ring begins at Offset in them.
type Pages struct {
	Addresses    []uint64
	Size, Offset uint64
}

// at gives the address of a place in the ring.
func (r Ring) at(offset uint64) uint64 {
	p := r.Pages
	if p == nil {
		return r.Address + offset
	}
	offset += p.Offset
	return p.Addresses[offset/p.Size] + offset%p.Size
}

// Place is what all queues have. One that is told again, as after a resize or a reset, replaces the old.
type Place struct {
	// Time is when the queue was made, changed or found. PID is 0 for a kernel client, all of whose addresses are the kernel's.
	Time, PID, Device int64
	Format            Format
	// Obstacle is set if the queue cannot be read. The addresses then mean nothing.
	Obstacle event.Obstacle
	// Record is the address of mlx5's doorbell record, in the process.
	Record uint64
	// Handle is the address of the ibv_cq or ibv_qp in the process, or 0. For a kernel client it is that of the ib_qp.
	Handle uint64
	// DEVX marks a queue that the program laid out itself, so that anything may lie beside its record.
	DEVX bool
	// Existing marks a queue whose early life was not seen.
	Existing bool
}

// CQ says where a completion queue is.
type CQ struct {
	Place
	CQ   int64
	Ring Ring
	// IgnoresOverruns marks a CQ whose consumer index may never be written, as UCX's.
	IgnoresOverruns bool
	// Presumed says that the driver does not tell, so IgnoresOverruns holds only until that index is seen written.
	Presumed bool
	// Arming is the kernel address of mlx5's mcq.arm_sn, or of the notify field of rxe or rdmavt, or 0.
	Arming uint64
}

// QP says where a QP's queues are.
type QP struct {
	Place
	QPN  int64
	Type event.QPType
	// SendCQ and RecvCQ are as in event.QP, and Shared is its SharedQueue.
	SendCQ, RecvCQ, Shared int64
	Send, Receive          Ring
	// SignalsAll is sq_sig_all, for the drivers that do not mark each request.
	SignalsAll bool
	// Acknowledged is the kernel address of the last PSN that was acknowledged, or 0: rxe's comp.psn, rdmavt's s_last_psn.
	Acknowledged uint64
	// Messages is the kernel address of the count of messages that it has accepted, or 0: resp.msn, or r_msn.
	Messages uint64
}

// SRQ says where a shared receive queue is.
type SRQ struct {
	Place
	Shared int64
	Ring   Ring
}

// Gone is the end of one queue: a CQ, or else a shared queue, or else a QP.
type Gone struct{ Time, CQ, Shared, Device, QPN int64 }

// Remains are entries of an mlx5 CQ that the probes copied before its memory went, or before the provider
// could wipe a QP's entries. They must come before the Gone of the CQ and of their QPs.
type Remains struct {
	Time, CQ int64
	// Entries are in the order in which they were written, as far as that is known. They need not be adjacent.
	Entries []Control
}

// Control is the last bytes of an mlx5 CQE, from byte 44 of 64. They hold no payload.
type Control [20]byte
