//go:build linux && (amd64 || arm64)

package locate

import (
	"cmp"
	"os"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/layout"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

// How much of each of mlx5_ib's structures is read: about half as much again as the kernels need.
const (
	cqReach  = 1280
	qpReach  = 1792
	srqReach = 896
)

const (
	// blockShift is the log of the size of a send ring's block, and of a short CQE.
	blockShift = 6
	blockSize  = 1 << blockShift
	// A receive request holds at least one segment, of 16 bytes.
	leastReceiveShift, greatestReceiveShift = 4, 12
)

// pinnedAt reads an ib_umem, if that is what lies at address and the device is its own.
func (l *Locator) pinnedAt(address, device uint64) (memory layout.Pinned, found bool) {
	memory = l.layout.Pinned(l.read(address, l.layout.PinnedSize()))
	return memory, memory.Device == device && (memory.Owner == 0 || inKernel(memory.Owner)) &&
		memory.Length != 0 && !inKernel(memory.Length) && !inKernel(memory.Address)
}

// mlx5Queue is a driver's CQ, QP or SRQ.
type mlx5Queue struct {
	copied
	ring, page layout.Pinned
	record     uint64
	// at is kept for the next queue only once this one has proved sound.
	at layout.Mlx5Queue
}

func (q *mlx5Queue) obstacle() event.Obstacle { return cmp.Or(q.ring.Obstacle(), q.page.Obstacle()) }

// mlx5Queue finds a ring and a doorbell record. Without BTF they are behind the first pointer to an ib_umem,
// and the first to a list's entry that has one. The object's first member is its device.
func (l *Locator) mlx5Queue(address uint64, reach uint32, at layout.Mlx5Queue) (q mlx5Queue, found bool) {
	q.copied = l.read(address, max(reach, at.Memory+reach/2))
	device := q.word(0)
	isRing := func(offset uint32) (found bool) {
		q.ring, found = l.pinnedAt(q.word(offset), device)
		return found
	}
	isRecordPage := func(offset uint32) (found bool) {
		if !inKernel(q.word(offset)) || inKernel(q.word(offset+pointerSize)) {
			return false
		}
		q.page, found = l.pinnedAt(l.pointer(q.word(offset)+uint64(l.mlx5.PageMemory)), device)
		return found && q.page.Length <= uint64(os.Getpagesize())
	}
	if q.at = at; at.Memory == 0 || at.RecordPage == 0 {
		q.at = layout.Mlx5Queue{Memory: q.first(pointerSize, pointerSize, isRing), RecordPage: q.first(pointerSize, pointerSize, isRecordPage)}
	}
	if !inKernel(device) || !isRing(q.at.Memory) || !isRecordPage(q.at.RecordPage) {
		return q, false
	}
	inPage := uint64(os.Getpagesize() - 1)
	q.record = q.page.Address&^inPage | q.word(q.at.RecordPage+pointerSize)&inPage
	return q, true
}

func (l *Locator) mlx5CQ(cq *queues.CQ, address uint64) event.Obstacle {
	const ignoreOverruns = 2
	q, found := l.mlx5Queue(address, cqReach, l.mlx5.CQ)
	entries := q.number(l.layout.Probes.CqCqe) + 1
	if !found || !powerOfTwo(entries) {
		return event.Unlocated
	}
	stride := uint32(q.ring.Length / uint64(entries))
	if stride != blockSize && stride != 2*blockSize {
		return event.Unlocated
	}
	if l.mlx5.CQ = q.at; l.mlx5.Arming == 0 {
		l.mlx5.Arming = q.findArming(address, l.layout.Probes.Mlx5CqCore)
	}
	if l.mlx5.CQFlags == 0 {
		l.mlx5.CQFlags = q.findCQFlags(address, stride)
	}
	cq.Record, cq.Ring = q.record, queues.Ring{Address: q.ring.Address, Entries: entries, Stride: stride}
	// The newest drivers give the flags to firmware, and keep no copy.
	cq.Presumed = l.mlx5.CQFlags == 0
	cq.IgnoresOverruns = cq.Presumed || q.number(l.mlx5.CQFlags)&ignoreOverruns != 0
	if l.mlx5.Arming != 0 {
		cq.Arming = address + uint64(l.mlx5.Arming)
	}
	return q.obstacle()
}

func (q *mlx5Queue) emptyList(address uint64, offset uint32) bool {
	return q.word(offset) == address+uint64(offset) && q.word(offset+pointerSize) == address+uint64(offset)
}

// findArming finds arm_sn in the mlx5_core_cq at core. After a completion's list come the vector and its
// interrupt, two handlers, and a consumer index that only the kernel's own CQs use.
func (q *mlx5Queue) findArming(address uint64, core uint32) uint32 {
	const handlers, consumer = 3 * pointerSize, 5 * pointerSize
	list := q.first(core, pointerSize, func(offset uint32) bool { return q.emptyList(address, offset) })
	if list == 0 || list > q.at.Memory || inKernel(q.word(list+handlers-pointerSize)) ||
		!inKernel(q.word(list+handlers)) || !inKernel(q.word(list+handlers+pointerSize)) || q.number(list+consumer) != 0 {
		return 0
	}
	return list + consumer + 4
}

// findCQFlags finds create_flags. The entries' size and two lists of QPs come before it, and an empty list after.
func (q *mlx5Queue) findCQFlags(address uint64, stride uint32) uint32 {
	const afterSize = 5 * pointerSize
	return q.first(q.at.RecordPage+afterSize, pointerSize, func(offset uint32) bool {
		return q.word(offset-afterSize) == uint64(stride) && q.emptyList(address, offset+pointerSize)
	})
}

// Places in struct mlx5_ib_wq, from its count of entries.
const (
	wqMostPosted = 4
	wqOffset     = 12
	wqShift      = 16
)

func (l *Locator) mlx5QP(qp *queues.QP, address uint64) event.Obstacle {
	q, found := l.mlx5Queue(address, qpReach, l.mlx5.QP)
	if !found {
		return event.Unlocated
	}
	// Without BTF the two queues are known by filling the buffer. The kernel limits the posts only to the receive queue.
	sendsAt := cmp.Or(l.mlx5.Sends, q.first(q.at.RecordPage, 4, func(at uint32) bool {
		return q.number(at+wqShift) == blockShift && q.number(at+wqMostPosted) == 0 &&
			uint64(q.number(at+wqOffset))+uint64(q.number(at))<<blockShift == q.ring.Length
	}))
	sends := q.number(sendsAt)
	start := q.ring.Length - uint64(sends)<<blockShift
	fillsStart := func(count, shift uint32) bool {
		return powerOfTwo(count) && shift >= leastReceiveShift && shift <= greatestReceiveShift && uint64(count)<<shift == start
	}
	if sendsAt == 0 || sends != 0 && !powerOfTwo(sends) || start > q.ring.Length {
		return event.Unlocated
	}
	if start != 0 {
		at := cmp.Or(l.mlx5.Receives, q.first(q.at.RecordPage, 4, func(at uint32) bool {
			return at < sendsAt && q.number(at+wqMostPosted) == q.number(at) && fillsStart(q.number(at), q.number(at+wqShift))
		}))
		receives, shift := q.number(at), q.number(cmp.Or(l.mlx5.ReceiveShift, at+wqShift))
		if at == 0 || !fillsStart(receives, shift) {
			return event.Unlocated
		}
		qp.Receive = queues.Ring{Address: q.ring.Address, Entries: receives, Stride: 1 << shift}
	}
	l.mlx5.QP = q.at
	qp.Record, qp.Send = q.record, queues.Ring{Address: q.ring.Address + start, Entries: sends, Stride: blockSize}
	return q.obstacle()
}

func (l *Locator) mlx5SRQ(srq *queues.SRQ, address uint64) event.Obstacle {
	q, found := l.mlx5Queue(address, srqReach, l.mlx5.SRQ)
	if !found {
		return event.Unlocated
	}
	// In struct mlx5_core_srq, two limits on segments lie between the count and the log of an entry's size.
	at := cmp.Or(l.mlx5.SharedReceives, q.first(4, pointerSize, func(at uint32) bool {
		shift := q.number(at + 4 + 2*pointerSize)
		return shift > leastReceiveShift && shift <= greatestReceiveShift && uint64(q.number(at))<<shift == q.ring.Length
	}))
	entries := q.number(at)
	if at == 0 || !powerOfTwo(entries) {
		return event.Unlocated
	}
	l.mlx5.SRQ = q.at
	srq.Record, srq.Ring = q.record, queues.Ring{Address: q.ring.Address, Entries: entries, Stride: uint32(q.ring.Length / uint64(entries))}
	return q.obstacle()
}
