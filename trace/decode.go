package trace

import (
	"encoding/binary"
	"math"
	"slices"
)

// plane is one byte of a column, for each event of a group.
type plane struct {
	// offset is where the plane begins in the payload.
	offset uint32
	shift  uint8
	field  uint8
}

// column is the bits that all of a group's values share, and the planes that hold the rest.
type column struct {
	fixed  int64
	planes []plane
}

func (c *column) at(payload []byte, row uint32) int64 {
	value := c.fixed
	for _, p := range c.planes {
		value |= int64(payload[p.offset+row]) << (p.shift & 63)
	}
	return value
}

// groupDecoder is the events of one kind in a frame.
type groupDecoder struct {
	kind            Kind
	row             uint32
	delta, textSize column
	// fixed and planes cover all fields at once, so that a constant field costs nothing.
	fixed  [MaxArgs]int64
	planes []plane
	text   []byte
}

// batchDecoder yields a frame's events straight from its payload, which is all the memory it needs.
type batchDecoder struct {
	payload []byte
	order   []byte
	groups  []groupDecoder
	planes  []plane
	time    int64
}

// next decodes an event. The caller has checked that order is not empty.
func (b *batchDecoder) next(e *Event) {
	g := &b.groups[b.order[0]]
	b.order = b.order[1:]
	payload, row := b.payload, g.row
	g.row++
	b.time += unzigzag(g.delta.at(payload, row))
	e.Time, e.Kind, e.Args, e.Text = b.time, g.kind, g.fixed, ""
	for _, p := range g.planes {
		e.Args[p.field] |= int64(payload[p.offset+row]) << (p.shift & 63)
	}
	if len(g.text) > 0 {
		size := g.textSize.at(payload, row)
		e.Text, g.text = string(g.text[:size]), g.text[size:]
	}
}

// load checks a whole payload, so that next cannot fail, and reports whether it is well formed.
func (b *batchDecoder) load(payload []byte, count int) bool {
	*b = batchDecoder{payload: payload, groups: b.groups[:0], planes: b.planes[:0]}
	in := cursor{data: payload}
	b.time = unzigzag(int64(in.uvarint(math.MaxUint64)))
	order := in.bytes(count)
	if len(order) == 0 {
		return false
	}
	var rows [maxFrameKinds]int
	for _, slot := range order {
		rows[slot]++
	}
	for _, count := range rows[:int(slices.Max(order))+1] {
		b.groups = append(b.groups, b.loadGroup(&in, count))
		if in.failed {
			return false
		}
	}
	b.order = order
	return true
}

func (b *batchDecoder) loadGroup(in *cursor, count int) groupDecoder {
	g := groupDecoder{kind: Kind(in.uvarint(math.MaxUint16))}
	fields := int(in.uvarint(maxFields))
	g.delta = b.loadColumn(in, count, 0)
	g.textSize = b.loadColumn(in, count, 0)
	start := len(b.planes)
	for field := range min(fields, MaxArgs) {
		g.fixed[field] = b.loadColumn(in, count, uint8(field)).fixed
	}
	g.planes = b.planes[start:]
	for field := MaxArgs; field < fields; field++ {
		b.loadColumn(in, count, 0)
	}
	if in.failed || g.textSize.fixed == 0 && len(g.textSize.planes) == 0 {
		return g
	}
	total := 0
	for row := range uint32(count) {
		size := g.textSize.at(b.payload, row)
		if size < 0 || size > maxText || total > maxPayload {
			in.failed = true
			return g
		}
		total += int(size)
	}
	g.text = in.bytes(total)
	return g
}

func (b *batchDecoder) loadColumn(in *cursor, count int, field uint8) column {
	mask := in.bytes(1)
	c := column{fixed: int64(in.uvarint(math.MaxUint64))}
	start := len(b.planes)
	for i := uint8(0); i < 8 && !in.failed; i++ {
		if mask[0]&(1<<i) != 0 {
			b.planes = append(b.planes, plane{offset: uint32(in.offset), shift: 8 * i, field: field})
			in.bytes(count)
		}
	}
	c.planes = b.planes[start:]
	return c
}

// cursor reads a payload. It remembers a failure, so that callers check once.
type cursor struct {
	data   []byte
	offset int
	failed bool
}

func (c *cursor) bytes(size int) []byte {
	if c.failed || size > len(c.data)-c.offset {
		c.failed = true
		return nil
	}
	c.offset += size
	return c.data[c.offset-size : c.offset]
}

func (c *cursor) uvarint(limit uint64) uint64 {
	value, size := binary.Uvarint(c.data[c.offset:])
	if size <= 0 || value > limit {
		c.failed = true
		return 0
	}
	c.offset += size
	return value
}
