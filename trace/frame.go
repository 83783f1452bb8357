package trace

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
)

// Version is the version of the file format that this package writes, and the newest that it reads.
const Version = 1

// The ways in which a file can be refused. Match them with errors.Is.
var (
	ErrNotTrace     = errors.New("not an rdmatrace trace")
	ErrNewerVersion = errors.New("written in a newer trace format; upgrade rdmatrace to read it")
	ErrBadHeader    = errors.New("the trace's header is damaged or cut short; copy the file again")
	ErrTooLarge     = errors.New("past the trace format's limits")
)

// The limits of the format. A reader checks them before it allocates.
const (
	maxPayload     = 8 << 20
	maxText        = 4 << 20
	maxFrameEvents = 1 << 16
	maxFrameKinds  = 256
	maxFields      = 255
)

// framePrefix opens a zstd skippable frame that holds the rest of the frame header. So the stock
// zstd tool accepts a trace, and a reader has something to search for after damage.
const framePrefix = "\x5d\x2a\x4d\x18\x30\x00\x00\x00RDT\x00"

const frameHeaderSize = 56

type frameType uint8

const (
	frameHeader frameType = iota + 1
	frameEvents
	frameEnd

	// mustUnderstand is set in the type of a future frame that old readers may not skip.
	mustUnderstand frameType = 0x80
)

// frame is the fixed-size part of a frame. Its payload follows it.
type frame struct {
	version uint8
	typ     frameType
	// count is the events in this frame, and first is the events in all frames before it.
	count, first int64
	// from and to are the least and greatest time: in this frame, or in the file for frameEnd.
	from, to            int64
	storedSize, rawSize uint32
	payloadSum          uint32
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// put encodes f into the first frameHeaderSize bytes of b.
func (f *frame) put(b []byte) {
	le := binary.LittleEndian
	copy(b, framePrefix)
	b[12], b[13], b[14], b[15] = f.version, byte(f.typ), 0, 0
	le.PutUint64(b[16:], uint64(f.first)<<24|uint64(f.count))
	le.PutUint64(b[24:], uint64(f.from))
	le.PutUint64(b[32:], uint64(f.to))
	le.PutUint32(b[40:], f.storedSize)
	le.PutUint32(b[44:], f.rawSize)
	le.PutUint32(b[48:], f.payloadSum)
	le.PutUint32(b[52:], checksum(b[:52]))
}

// parseFrame decodes frameHeaderSize bytes, and reports whether they are an intact frame header.
func parseFrame(b []byte) (frame, bool) {
	le := binary.LittleEndian
	if string(b[:len(framePrefix)]) != framePrefix || le.Uint32(b[52:]) != checksum(b[:52]) {
		return frame{}, false
	}
	counts := le.Uint64(b[16:])
	return frame{
		version:    b[12],
		typ:        frameType(b[13]),
		count:      int64(counts & (1<<24 - 1)),
		first:      int64(counts >> 24),
		from:       int64(le.Uint64(b[24:])),
		to:         int64(le.Uint64(b[32:])),
		storedSize: le.Uint32(b[40:]),
		rawSize:    le.Uint32(b[44:]),
		payloadSum: le.Uint32(b[48:]),
	}, true
}
