package queues

import (
	"encoding/binary"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

const (
	// A request is made of segments. The control bytes of the first end before its immediate data.
	segmentSize, controlSize = 16, 12
	mostSegments             = 0x3f
	mostBlocks               = (mostSegments*segmentSize + blockSize - 1) / blockSize
)

// sendRing reads the requests in an mlx5 send ring. Inline payloads lie among them, so each step is taken from the one before.
type sendRing struct {
	view *view
	ring Ring
	qpn  int64
}

type requestPlace struct {
	block            uint16
	opcode, segments byte
	// bytes is what it carries, once sized is set.
	sized bool
	bytes int64
}

func (p *requestPlace) blocks() uint16 {
	return (uint16(p.segments)*segmentSize + blockSize - 1) / blockSize
}

func (r *sendRing) address(block uint16, offset int) uint64 {
	return r.ring.at((uint64(block)*blockSize + uint64(offset)) % (uint64(r.ring.Entries) * blockSize))
}

// request gives false unless the block begins a request that names that block and this QP.
func (r *sendRing) request(block uint16) (request, requestPlace, bool) {
	const signalled = 0x08
	control := r.view.read(Span{r.address(block, 0), controlSize})
	place := requestPlace{block: block, opcode: control[3], segments: control[7] & mostSegments}
	found := binary.BigEndian.Uint16(control[1:]) == block && int64(binary.BigEndian.Uint32(control[4:])>>8) == r.qpn && place.segments > 0
	return request{mlx5Request(place.opcode), control[11]&signalled != 0}, place, found
}

// blank reports whether nothing has ever been posted.
func (r *sendRing) blank() bool { return r.view.native(r.address(0, wordSize)) == 0 }

// after finds the request that follows a completed one, whose own blocks may have been used again.
func (r *sendRing) after(completed, posted uint16) (uint16, bool) {
	ahead := uint32(posted - completed)
	if ahead <= r.ring.Entries {
		_, place, found := r.request(completed)
		return completed + place.blocks(), found && uint32(place.blocks()) <= ahead
	}
	for block := posted - uint16(r.ring.Entries); block-completed <= mostBlocks; block++ {
		if _, _, found := r.request(block); found {
			return block, true
		}
	}
	return 0, false
}

// endsAt reports whether a request ends where the doorbell record says, as in any true send queue.
func (r *sendRing) endsAt(posted uint16) bool {
	for blocks := uint16(1); blocks <= mostBlocks; blocks++ {
		if _, place, found := r.request(posted - blocks); found {
			return place.blocks() == blocks
		}
	}
	return posted == 0
}

// bytes adds up a message's data segments, each of which begins with its length.
func (r *sendRing) bytes(p *requestPlace, service event.QPType) int64 {
	const inline, lengthSize = 1 << 31, 4
	if service != event.QPTypeRC && service != event.QPTypeUC {
		return event.Unknown // An address of varying size comes first.
	}
	if p.sized {
		return p.bytes
	}
	segment := 1
	if mlx5Request(p.opcode) == event.RequestWriteImmediate {
		segment++
	}
	for p.sized = true; segment < int(p.segments); {
		length := r.view.bigEndian(r.address(p.block, segment*segmentSize))
		p.bytes += int64(length &^ inline)
		if length&inline != 0 {
			segment += (int(length&^inline) + lengthSize + segmentSize - 1) / segmentSize
		} else {
			segment++
		}
	}
	return p.bytes
}
