//go:build linux && (amd64 || arm64)

package decode

import (
	"encoding/binary"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
	"github.com/rdmatrace/rdmatrace/tracer/internal/devx"
	"github.com/rdmatrace/rdmatrace/tracer/internal/layout"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

const (
	testMemory, testCQN, testQPN = 7, 9, 300
	memoryStart, memoryLength    = 0x10000, 0x3000
)

// devxBench has registered one piece of memory on each of two adapters.
type devxBench struct {
	cmBench
	memory  layout.Pinned
	placed  queues.QP
	watched map[uint64]bool
	lastKey uint64
}

func (b *devxBench) Pinned([]byte) layout.Pinned              { return b.memory }
func (b *devxBench) QPPlaced(qp queues.QP)                    { b.placed = qp }
func (b *devxBench) WatchCQ(key uint64, _ queues.CQ)          { b.watched[key] = true }
func (b *devxBench) WatchQP(key uint64, _ int64, _, _ uint64) { b.watched[key] = true }
func (b *devxBench) Unwatch(key uint64)                       { delete(b.watched, key) }
func (*devxBench) CQPlaced(queues.CQ)                         {}
func (*devxBench) QueueGone(queues.Gone)                      {}

func newDEVXBench(foreign bool) *devxBench {
	b := &devxBench{memory: layout.Pinned{Address: memoryStart, Length: memoryLength, Foreign: foreign}, watched: map[uint64]bool{}}
	b.decoder = New(b, b, layout.Attributes{}, 0)
	for device := range uint32(2) {
		b.create(device, devx.CreateMemory, testMemory, nil)
	}
	return b
}

// command sets whole words, by their places in bytes.
func command(words map[int]uint32) (c devx.Command) {
	for at, word := range words {
		binary.BigEndian.PutUint32(c[at:], word)
	}
	return c
}

func (b *devxBench) create(device uint32, opcode uint16, number uint32, words map[int]uint32) {
	b.lastKey++
	b.decoder.devxMade(&bpfobj.ProbesDevxRecord{
		Uobject: b.lastKey, Adapter: uint64(device), Device: device, Pid: clientPID, Number: number, Opcode: opcode, Data: command(words),
	})
}

// createQP has 16 receives of 32 bytes and 16 blocks for sends, from that offset.
func (b *devxBench) createQP(device, cqn, memory, offset uint32) {
	b.create(device, devx.CreateCQ, testCQN, map[int]uint32{20: testMemory, 28: 4 << 24, 88: testMemory})
	b.create(device, devx.CreateQP, testQPN, map[int]uint32{
		32: 4<<19 | 1<<16 | 4<<11, 148: cqn, 180: cqn, 188: 64, 252: testMemory, 260: offset, 264: memory,
	})
}

func TestDEVXQueuesAreReadOnlyWhereTheyAreKnown(t *testing.T) {
	for name, c := range map[string]struct {
		foreign             bool
		cqn, memory, offset uint32
		want                event.Obstacle
	}{
		"ordinary memory":        {false, testCQN, testMemory, 0x1000, event.NoObstacle},
		"a GPU's memory":         {true, testCQN, testMemory, 0x1000, event.InDeviceMemory},
		"unknown memory":         {false, testCQN, testMemory + 1, 0x1000, event.Unlocated},
		"past the memory's end":  {false, testCQN, testMemory, memoryLength - 0x400, event.Unlocated},
		"a CQ from before ours ": {false, testCQN + 1, testMemory, 0x1000, event.Unlocated},
	} {
		b := newDEVXBench(c.foreign)
		b.createQP(0, c.cqn, c.memory, c.offset)
		if b.placed.Obstacle != c.want {
			t.Errorf("%s: got %v, want %v", name, b.placed.Obstacle, c.want)
		}
		receive := queues.Ring{Address: memoryStart + 0x1000, Entries: 16, Stride: 32}
		send := queues.Ring{Address: memoryStart + 0x1200, Entries: 16, Stride: 64}
		if c.want == event.NoObstacle && (b.placed.Receive != receive || b.placed.Send != send || b.placed.Record != memoryStart+64) {
			t.Errorf("%s: got %+v", name, b.placed)
		}
	}
}

func TestDEVXQPsOfOneNumberOnTwoAdapters(t *testing.T) {
	const toError = 0x507
	b := newDEVXBench(false)
	b.createQP(0, testCQN, testMemory, 0)
	b.createQP(1, testCQN, testMemory, 0)
	b.events = nil
	b.decoder.devxModified(&bpfobj.ProbesDevxRecord{Adapter: 0, Data: command(map[int]uint32{0: toError << 16, 8: testQPN})})
	b.decoder.devxDestroyed(&bpfobj.ProbesDestroyRecord{Cq: b.lastKey})
	want := []trace.Event{
		event.New(0, event.QPAttr{Device: 0, QPN: testQPN, Mask: event.AttrState, State: event.StateError}),
		event.New(0, event.QPDestroy{Device: 1, QPN: testQPN}),
	}
	if len(b.events) != len(want) || *b.events[0] != want[0] || *b.events[1] != want[1] {
		t.Errorf("got %v, want %v", b.events, want)
	}
	if b.watched[b.lastKey] || len(b.watched) != 3 {
		t.Errorf("the probes watch %v, want all but %d", b.watched, b.lastKey)
	}
}
