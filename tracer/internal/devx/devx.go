//go:build linux

// Package devx reads the firmware commands with which a program makes and connects queues through mlx5's DEVX.
// The layouts are those of mlx5_ifc.h, in the kernel and in rdma-core.
package devx

import (
	"encoding/binary"

	"github.com/rdmatrace/rdmatrace/internal/record/host"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// The commands that make objects.
const (
	CreateCQ     = 0x400
	CreateQP     = 0x500
	CreateRMP    = 0x90c
	CreateMemory = 0xa08
)

// Command is the start of a firmware command, which is all that is read of one.
type Command [272]byte

// field reads bits that lie within one word, counted from the most significant.
func (c *Command) field(offset, width int) uint32 {
	word := binary.BigEndian.Uint32(c[offset/32*4:])
	return uint32(uint64(word) >> (32 - offset%32 - width) & (1<<width - 1))
}

// Spot is a place in memory that was registered through DEVX.
type Spot struct {
	Memory uint32
	Offset uint64
}

func (c *Command) spot(memory, offset int) Spot {
	return Spot{c.field(memory, 32), binary.BigEndian.Uint64(c[offset/8:])}
}

// Ring is an array of entries.
type Ring struct {
	Spot
	Entries, Stride uint32
}

// Size is in bytes.
func (r Ring) Size() uint64 { return uint64(r.Entries) * uint64(r.Stride) }

// CQ is what CREATE_CQ says.
type CQ struct {
	Ring   Ring
	Record Spot
	// A Collapsed CQ has every completion written over its first entry.
	IgnoresOverruns, Compressed, Collapsed bool
}

// CQ reads CREATE_CQ.
func (c *Command) CQ() CQ {
	const context = 0x80
	cq := CQ{
		Ring:            Ring{Spot: c.spot(0x2c0, 0x280), Entries: 1 << c.field(context+0x63, 5), Stride: 64},
		Record:          c.spot(context+0x20, context+0x1c0),
		IgnoresOverruns: c.field(context+0xe, 1) != 0, Compressed: c.field(context+0x11, 1) != 0, Collapsed: c.field(context+0xb, 1) != 0,
	}
	if c.field(context+0x8, 3) != 0 {
		cq.Ring.Stride = 128
	}
	return cq
}

// SharedQueue reads CREATE_RMP.
func (c *Command) SharedQueue() (ring Ring, record Spot) {
	const queue = 0x280
	ring = Ring{Spot: c.spot(queue+0x160, queue+0x180), Entries: 1 << c.field(queue+0x11b, 5), Stride: 1 << c.field(queue+0x10c, 4)}
	return ring, c.spot(queue+0x140, queue+0x80)
}

// qpContext is where the commands on QPs have their context, in bits.
const qpContext = 0xc0

// QP is what CREATE_QP says.
type QP struct {
	Type           event.QPType
	Send, Receive  Ring
	Record         Spot
	SendCQ, RecvCQ uint32
	// Shared is the number of the queue that it takes its receives from, if Shares is set.
	// That is an XRQ, and no RMP, if the adapter MatchesTags.
	Shared              uint32
	Shares, MatchesTags bool
}

// QP reads CREATE_QP for an RC, UC or UD QP.
func (c *Command) QP() QP {
	const (
		ownReceives, sharedReceives = 0, 1
		segmentSize, blockSize      = 16, 64
	)
	qp := QP{
		Type:   event.QPTypeRC + event.QPType(c.field(qpContext+0x8, 8)),
		Record: c.spot(qpContext+0x720, qpContext+0x500),
		SendCQ: c.field(qpContext+0x3e8, 24), RecvCQ: c.field(qpContext+0x4e8, 24),
	}
	buffer := c.spot(0x840, 0x800)
	switch c.field(qpContext+0x565, 3) {
	case ownReceives:
		qp.Receive = Ring{buffer, 1 << c.field(qpContext+0x49, 4), segmentSize << c.field(qpContext+0x4d, 3)}
	case sharedReceives:
		qp.Shared, qp.Shares, qp.MatchesTags = c.field(qpContext+0x568, 24), true, c.field(qpContext+0x18, 4) != 0
	}
	if buffer.Offset += qp.Receive.Size(); c.field(qpContext+0x50, 1) == 0 {
		qp.Send = Ring{buffer, 1 << c.field(qpContext+0x51, 4), blockSize}
	}
	return qp
}

// A transition is a command that modifies a QP: the state that it leaves, and what it always sets.
type transition struct {
	state event.QPState
	mask  int64
}

const (
	toReceive = event.AttrPath | event.AttrMTU | event.AttrDestQPN | event.AttrRecvPSN | event.AttrMinRNRTimer
	toSend    = event.AttrTimeout | event.AttrRetryCount | event.AttrRNRRetry | event.AttrSendPSN
)

var transitions = map[uint32]transition{
	0x502: {event.StateInit, event.AttrPort},
	0x503: {event.StateRTR, toReceive},
	0x504: {event.StateRTS, toSend},
	0x505: {state: event.StateRTS},
	0x506: {state: event.StateRTS},
	0x507: {state: event.StateError},
	0x50a: {state: event.StateReset},
	0x50c: {state: event.StateRTS},
	0x50e: {state: event.StateInit},
}

// optional gives the attribute that a bit of opt_param_mask adds.
var optional = map[int]int64{
	6: event.AttrMinRNRTimer, 7: event.AttrPath, 12: event.AttrRetryCount, 13: event.AttrRNRRetry, 14: event.AttrTimeout, 16: event.AttrPort,
}

// QPN is that of the QP which a command modifies.
func (c *Command) QPN() uint32 { return c.field(0x48, 24) }

// Modification gives the attributes that a command sets on a QP of that type, and the peer's GID if it has one.
func (c *Command) Modification(qpType event.QPType) (attr event.QPAttr, gid string, known bool) {
	const path = qpContext + 0xc0
	change, known := transitions[c.field(0, 16)]
	if !known {
		return attr, "", false
	}
	mask := event.AttrState | change.mask
	for bit, added := range optional {
		if c.field(0x80, 32)&(1<<bit) != 0 {
			mask |= added
		}
	}
	switch qpType {
	case event.QPTypeUD:
		mask &= event.AttrState | event.AttrPort | event.AttrSendPSN
	case event.QPTypeUC:
		mask &^= event.AttrTimeout | event.AttrRetryCount | event.AttrRNRRetry | event.AttrMinRNRTimer
	}
	// Only a path on Ethernet has a MAC address.
	all, byLID := event.QPAttr{State: event.StateRTS}, c.field(path+0x130, 16) == 0 && c.field(path+0x140, 32) == 0
	gid = host.DecodeMlx5Context(c[qpContext/8:], &all, byLID)
	only := func(bit, value int64) int64 {
		if mask&bit == 0 {
			return 0
		}
		return value
	}
	if mask&event.AttrPath == 0 {
		gid = ""
	}
	return event.QPAttr{
		Mask: mask, State: change.state, Port: only(event.AttrPort, int64(c.field(path+0x128, 8))),
		DestQPN: only(event.AttrDestQPN, int64(c.field(qpContext+0xa8, 24))), MTU: only(event.AttrMTU, all.MTU),
		DestLID: only(event.AttrPath, all.DestLID), GIDIndex: only(event.AttrPath, all.GIDIndex),
		ServiceLevel: only(event.AttrPath, all.ServiceLevel), TrafficClass: only(event.AttrPath, all.TrafficClass),
		Timeout: only(event.AttrTimeout, all.Timeout), RetryCount: only(event.AttrRetryCount, all.RetryCount),
		RNRRetry: only(event.AttrRNRRetry, all.RNRRetry), MinRNRTimer: only(event.AttrMinRNRTimer, all.MinRNRTimer),
		SendPSN: only(event.AttrSendPSN, int64(c.field(qpContext+0x3c8, 24))),
		RecvPSN: only(event.AttrRecvPSN, int64(c.field(qpContext+0x4a8, 24))),
	}, gid, true
}
