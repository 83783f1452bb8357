package trace

import (
	"encoding/binary"
	"slices"
)

// The columns of a group. The kind's fields follow these two.
const (
	columnDelta = iota
	columnTextSize
	firstField
)

// groupEncoder gathers the events of one kind, a row for each, until their frame is closed.
type groupEncoder struct {
	kind    Kind
	columns int
	// slot is the group's place in the open frame. It means nothing while rows is empty.
	slot uint8
	rows []int64
	text []byte
}

// batchEncoder gathers the events of one frame.
type batchEncoder struct {
	// order holds the slot of each event's group.
	order                 []byte
	groups                []*groupEncoder
	start, last, from, to int64
	textSize              int
}

func (b *batchEncoder) add(g *groupEncoder, e *Event) {
	if len(g.rows) == 0 {
		if len(b.order) == 0 {
			b.start, b.last, b.from, b.to = e.Time, e.Time, e.Time, e.Time
		}
		g.slot = uint8(len(b.groups))
		b.groups = append(b.groups, g)
	}
	b.order = append(b.order, g.slot)
	g.rows = append(g.rows, zigzag(e.Time-b.last), int64(len(e.Text)))
	g.rows = append(g.rows, e.Args[:g.columns-firstField]...)
	b.last, b.from, b.to = e.Time, min(b.from, e.Time), max(b.to, e.Time)
	if e.Text != "" {
		g.text = append(g.text, e.Text...)
		b.textSize += len(e.Text)
	}
}

// drain appends the frame's payload to out, and empties the batch.
func (b *batchEncoder) drain(out []byte) []byte {
	out = binary.AppendVarint(out, b.start)
	out = append(out, b.order...)
	for _, g := range b.groups {
		out = binary.AppendUvarint(out, uint64(g.kind))
		out = binary.AppendUvarint(out, uint64(g.columns-firstField))
		count := len(g.rows) / g.columns
		for column := range g.columns {
			out = appendColumn(out, g.rows[column:], g.columns, count)
		}
		out = append(out, g.text...)
		g.rows, g.text = g.rows[:0], g.text[:0]
	}
	b.order, b.groups, b.textSize = b.order[:0], b.groups[:0], 0
	return out
}

// appendColumn stores every stride'th value. Bytes that never change are stored once. Each of the
// others gets a plane, which keeps a duration's noisy low byte away from its repetitive high ones.
func appendColumn(out []byte, values []int64, stride, count int) []byte {
	fixed, varying := values[0], int64(0)
	for i := uint(0); i < uint(len(values)); i += uint(stride) {
		varying |= values[i] ^ fixed
	}
	var mask byte
	for plane := range 8 {
		if byte(varying>>(8*plane)) != 0 {
			mask |= 1 << plane
			fixed &^= 0xff << (8 * plane)
		}
	}
	out = binary.AppendUvarint(append(out, mask), uint64(fixed))
	for plane := range uint(8) {
		if mask&(1<<plane) != 0 {
			end := len(out)
			out = slices.Grow(out, count)[:end+count]
			fillPlane(out[end:], values, stride, 8*plane)
		}
	}
	return out
}

func fillPlane(plane []byte, values []int64, stride int, shift uint) {
	at := 0
	for i := range plane {
		plane[i] = byte(values[at] >> (shift & 63))
		at += stride
	}
}

func zigzag(v int64) int64   { return v<<1 ^ v>>63 }
func unzigzag(v int64) int64 { return int64(uint64(v)>>1) ^ -(v & 1) }
