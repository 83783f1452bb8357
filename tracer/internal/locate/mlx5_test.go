//go:build linux && (amd64 || arm64)

package locate

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"os"
	"slices"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
	"github.com/rdmatrace/rdmatrace/tracer/internal/layout"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

// Where the parts of a QP lie in a fake kernel. The members' offsets are no kernel's, as under a vendor's stack.
const (
	kernelStart                     = 0xffff888000000000
	device, mm                      = kernelStart + 0x100000, kernelStart + 0x200000
	ringUmem, pageEntry, pageUmem   = 0x800, 0x900, 0xa00
	umemAt, pageAt, rqAt, sqAt      = 400, 696, 784, 904
	ringAddress, recordPage, record = 0x7f0000010000, 0x7f0000030000, 0x140
)

type fakeKernel [4096]byte

func (k *fakeKernel) Peek(address uint64, size uint32) ([]byte, error) {
	if address-kernelStart > uint64(len(k))-uint64(size) {
		return nil, errors.New("not mapped")
	}
	return k[address-kernelStart:][:size], nil
}

func (k *fakeKernel) words(at int, words ...uint64) {
	_, _ = binary.Encode(k[at:], binary.NativeEndian, words)
}

func (k *fakeKernel) numbers(at int, numbers ...uint32) {
	_, _ = binary.Encode(k[at:], binary.NativeEndian, numbers)
}

// newQP has 8 receives and 32 blocks, all of 64 bytes, so that the two queues look alike.
func newQP() *fakeKernel {
	k := &fakeKernel{}
	k.words(0, device)
	k.words(umemAt, kernelStart+ringUmem)
	k.words(ringUmem, device, mm, 0, 40*64, ringAddress)
	k.words(pageAt, kernelStart+pageEntry, 0x12340000+record)
	k.words(pageEntry+16, kernelStart+pageUmem)
	k.words(pageUmem, device, mm, 0, uint64(os.Getpagesize()), recordPage)
	k.numbers(rqAt, 8, 8, 4, 0, 6)
	k.numbers(sqAt, 32, 0, 0, 8*64, 6)
	return k
}

func TestMlx5QPWithoutTypes(t *testing.T) {
	const isDmabuf = 4
	for name, c := range map[string]struct {
		change func(*fakeKernel)
		want   event.Obstacle
	}{
		"sound":                      {func(*fakeKernel) {}, event.NoObstacle},
		"ring in a dma-buf":          {func(k *fakeKernel) { k.words(ringUmem, device, 0, 0, 40*64, 0, isDmabuf) }, event.InDeviceMemory},
		"record in peer memory":      {func(k *fakeKernel) { k.numbers(pageUmem+40, 8) }, event.InDeviceMemory},
		"memory of another device":   {func(k *fakeKernel) { k.words(ringUmem, device+8) }, event.Unlocated},
		"sizes that do not fit":      {func(k *fakeKernel) { k.words(ringUmem+24, 48*64) }, event.Unlocated},
		"a receive ring that is not": {func(k *fakeKernel) { k.numbers(rqAt, 4, 4) }, event.Unlocated},
		"freed and cleared":          {func(k *fakeKernel) { clear(k[:]) }, event.Unlocated},
	} {
		k := newQP()
		c.change(k)
		types := &layout.Layout{Mlx5: layout.Mlx5{PageMemory: 16}, Probes: bpfobj.ProbesLayout{UmemOwner: 8, UmemLength: 24, UmemAddress: 32}}
		qp := queues.QP{Place: queues.Place{PID: 1, Format: queues.MLX5}, Type: event.QPTypeRC}
		New(k, types).QP(&qp, kernelStart)
		if qp.Obstacle != c.want {
			t.Errorf("%s: got %v, want %v", name, qp.Obstacle, c.want)
		}
		receive := queues.Ring{Address: ringAddress, Entries: 8, Stride: 64}
		send := queues.Ring{Address: ringAddress + 8*64, Entries: 32, Stride: 64}
		if c.want == event.NoObstacle && (qp.Receive != receive || qp.Send != send || qp.Record != recordPage+record) {
			t.Errorf("%s: got %+v", name, qp)
		}
	}
}

// The driver describes every CQ's ring as one of 64 entries, whatever its size.
func TestMlx5CQOfTheKernel(t *testing.T) {
	const lastAt, ringAt, recordAt, pagesAt = 8, 64, 128, 256
	perPage := uint32(os.Getpagesize() / 64)
	k := &fakeKernel{}
	k.numbers(lastAt, 2*perPage-1)
	k.words(ringAt, kernelStart+pagesAt)
	k.numbers(ringAt+8, 63, 6, uint32(bits.TrailingZeros32(perPage)))
	k.words(recordAt, device)
	k.words(pagesAt, mm, 0x1000, device, 0x2000)
	types := &layout.Layout{Probes: bpfobj.ProbesLayout{CqCqe: lastAt}, Mlx5Kernel: layout.Mlx5Kernel{
		CQRing: ringAt, CQRecord: recordAt,
		Pages: layout.Field{Size: 8}, Shift: layout.Field{Offset: 12, Size: 1}, PageShift: layout.Field{Offset: 16, Size: 1},
	}}
	cq := queues.CQ{Place: queues.Place{Format: queues.MLX5}}
	if New(k, types).CQ(&cq, kernelStart); cq.Obstacle != event.NoObstacle || cq.Ring.Entries != 2*perPage || !slices.Equal(cq.Ring.Pages.Addresses, []uint64{mm, device}) {
		t.Errorf("got %+v", cq)
	}
	clear(k[pagesAt:])
	if New(k, types).CQ(&cq, kernelStart); cq.Obstacle != event.Unlocated {
		t.Errorf("with its pages freed, got %+v", cq)
	}
}
