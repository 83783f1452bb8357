//go:build linux && (amd64 || arm64)

package tracer

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/tracer/internal/decode"
)

// ring is a BPF ring buffer, read in place. The library's reader locks and copies for each record,
// which was a fifth of the recorder's work.
type ring struct {
	// consumer is a page that holds our position. producer is a page with the kernel's, and then
	// the data twice over, so that no record wraps.
	consumer, producer []byte
	data               []byte
	position           uint64
}

func mapRing(m *ebpf.Map) (r *ring, err error) {
	page := os.Getpagesize()
	r = &ring{}
	if r.consumer, err = unix.Mmap(m.FD(), 0, page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return nil, err
	}
	if r.producer, err = unix.Mmap(m.FD(), int64(page), page+2*int(m.MaxEntries()), unix.PROT_READ, unix.MAP_SHARED); err != nil {
		_ = unix.Munmap(r.consumer)
		return nil, err
	}
	r.data = r.producer[page:]
	return r, nil
}

// read visits the records that were there when it began, so that one busy ring cannot starve the
// others. They stay valid until free. It reports whether the ring was a quarter full.
func (r *ring) read(visit func([]byte)) (busy bool) {
	data, at := r.data, r.position
	size := uint64(len(data) / 2)
	end := atomic.LoadUint64((*uint64)(unsafe.Pointer(&r.producer[0])))
	busy = end-at > size/4
	for at < end {
		header := unsafe.Pointer(&data[at&(size-1)])
		length := atomic.LoadUint32((*uint32)(header))
		// The probes discard nothing, and their records are multiples of 8 bytes.
		if length&unix.BPF_RINGBUF_BUSY_BIT != 0 {
			break
		}
		visit(unsafe.Slice((*byte)(unsafe.Add(header, unix.BPF_RINGBUF_HDR_SZ)), length))
		at += unix.BPF_RINGBUF_HDR_SZ + uint64(length)
	}
	r.position = at
	return busy
}

func (r *ring) free() {
	atomic.StoreUint64((*uint64)(unsafe.Pointer(&r.consumer[0])), r.position)
}

// rings reads the ring buffers, without ever sleeping on them.
type rings struct {
	all []*ring
	// batch holds one round of records while those of several rings are put in order.
	batch [][]byte
}

func openRings(maps []*ebpf.Map) (*rings, error) {
	r := &rings{}
	for _, m := range maps {
		mapped, err := mapRing(m)
		if err != nil {
			r.close()
			return nil, fmt.Errorf("map a ring buffer: %w", err)
		}
		r.all = append(r.all, mapped)
	}
	return r, nil
}

// drain visits what the rings hold now, in time order. It reports whether any was filling fast.
func (r *rings) drain(visit func([]byte)) (busy bool) {
	if len(r.all) == 1 {
		defer r.all[0].free()
		return r.all[0].read(visit)
	}
	r.batch = r.batch[:0]
	for _, each := range r.all {
		busy = each.read(func(record []byte) { r.batch = append(r.batch, record) }) || busy
	}
	slices.SortStableFunc(r.batch, func(a, b []byte) int { return cmp.Compare(decode.Time(a), decode.Time(b)) })
	for _, record := range r.batch {
		visit(record)
	}
	for _, each := range r.all {
		each.free()
	}
	return busy
}

func (r *rings) close() {
	if r == nil {
		return
	}
	for _, each := range r.all {
		// Unmapping fails only for what was never mapped.
		_, _ = unix.Munmap(each.consumer), unix.Munmap(each.producer)
	}
	r.all = nil
}
