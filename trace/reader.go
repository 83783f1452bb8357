package trace

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// maxDamage bounds the list of damage. Any more is folded into its last entry.
const maxDamage = 1024

// Damage is a stretch of a file that could not be read, and was skipped.
type Damage struct {
	// Offset is where it begins in the file.
	Offset int64
	// From and To bound the times of the missing events. They come from the neighbouring frames
	// where the frame's own header is gone.
	From, To int64
	// Events is how many are missing, or 0 if the file does not say.
	Events int64
}

// sharedDecoder serves every Reader, so that hundreds can be open at once.
var sharedDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true),
		zstd.WithDecoderMaxMemory(2*maxPayload))
})

// Reader streams the events of a trace, in the order that they were written. It holds one frame at
// a time and never seeks. It is not safe for concurrent use.
type Reader struct {
	in      *bufio.Reader
	decoder *zstd.Decoder
	offset  int64
	header  Header
	// previous is the last frame of events whose header was intact.
	previous        frame
	stored, payload []byte
	batch           batchDecoder
	damage          []Damage
	complete        bool
	// from and to are the times of interest.
	from, to int64
	err      error
}

// NewReader reads a trace's header.
func NewReader(in io.Reader) (*Reader, error) {
	decoder, err := sharedDecoder()
	if err != nil {
		return nil, fmt.Errorf("start decompressor: %w", err)
	}
	r := &Reader{in: bufio.NewReader(in), decoder: decoder, from: math.MinInt64, to: math.MaxInt64}
	switch err := r.readHeader(); {
	case errors.Is(err, io.EOF):
		return nil, ErrBadHeader
	case err != nil:
		return nil, err
	}
	return r, nil
}

// Header is what the trace says about itself. Fields past MaxArgs are left out of its schemas.
func (r *Reader) Header() Header { return r.header }

// Complete reports, once Next has returned io.EOF, whether the recorder closed the trace.
func (r *Reader) Complete() bool { return r.complete }

// Damage lists what has been skipped so far. A last frame that was cut short is not damage.
func (r *Reader) Damage() []Damage { return r.damage }

// Focus lets the Reader pass quickly over frames that hold no event between from and to. Next still
// returns every event of the other frames.
func (r *Reader) Focus(from, to int64) { r.from, r.to = from, to }

// Next fills e with the next event. It returns io.EOF after the last whole frame, whether or not the
// trace is complete.
func (r *Reader) Next(e *Event) error {
	for len(r.batch.order) == 0 {
		if r.err != nil {
			return r.err
		}
		r.err = r.readFrame()
	}
	r.batch.next(e)
	return nil
}

func (r *Reader) readHeader() error {
	start, err := r.in.Peek(frameHeaderSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if !bytes.HasPrefix(start, []byte(framePrefix)) {
		return ErrNotTrace
	}
	if err != nil {
		return err
	}
	f, ok := parseFrame(start)
	if !ok {
		return ErrBadHeader
	}
	r.discard(frameHeaderSize)
	if ok, err = r.readPayload(f); err != nil {
		return err
	}
	if !ok || f.typ != frameHeader || json.Unmarshal(r.payload, &r.header) != nil {
		return ErrBadHeader
	}
	r.header.Version = int(f.version)
	for i := range r.header.Kinds {
		schema := &r.header.Kinds[i]
		schema.Fields = schema.Fields[:min(len(schema.Fields), MaxArgs)]
	}
	return nil
}

// readFrame consumes one frame, and loads the batch if that holds events.
func (r *Reader) readFrame() error {
	start := r.offset
	f, err := r.findFrame()
	if err != nil {
		if r.offset > start {
			r.report(Damage{Offset: start, From: r.previous.from, To: r.previous.to})
		}
		return err
	}
	expected := r.previous.first + r.previous.count
	if r.offset > start || f.first > expected {
		// Events are only nearly sorted, so the gap may reach into the frames on both sides.
		from, to := min(r.previous.from, f.from), max(r.previous.to, f.to)
		r.report(Damage{Offset: start, From: from, To: to, Events: max(f.first-expected, 0)})
	}
	start = r.offset
	r.discard(frameHeaderSize)
	intact, err := r.readPayload(f)
	switch {
	case err != nil:
		return err
	case f.typ == frameHeader || f.first < expected:
		// Another trace was appended to one that had been cut short.
		r.report(Damage{Offset: start, From: r.previous.to, To: r.previous.to})
		return io.EOF
	case f.typ == frameEnd:
		return r.finish(f)
	case f.typ == frameEvents:
		r.previous = f
		if !intact || r.wants(f) && !r.batch.load(r.payload, int(f.count)) {
			r.report(Damage{Offset: start, From: f.from, To: f.to, Events: f.count})
		}
	case f.typ&mustUnderstand != 0:
		return fmt.Errorf("frame type %d: %w", f.typ, ErrNewerVersion)
	}
	return nil
}

func (r *Reader) wants(f frame) bool { return f.to >= r.from && f.from <= r.to }

// finish ends a complete trace. Anything after it, such as a second trace, is reported and left unread.
func (r *Reader) finish(end frame) error {
	r.complete = true
	if _, err := r.in.Peek(1); err != nil {
		return err
	}
	r.report(Damage{Offset: r.offset, From: end.to, To: end.to})
	return io.EOF
}

// findFrame skips to the next intact frame header, and leaves it unread.
func (r *Reader) findFrame() (frame, error) {
	for {
		head, err := r.in.Peek(frameHeaderSize)
		if err != nil {
			return frame{}, err
		}
		if f, ok := parseFrame(head); ok {
			return f, nil
		}
		ahead, _ := r.in.Peek(r.in.Buffered())
		if next := bytes.IndexByte(ahead[1:], framePrefix[0]); next >= 0 {
			ahead = ahead[:1+next]
		}
		r.discard(len(ahead))
	}
}

// discard drops bytes that have been peeked at, which cannot fail.
func (r *Reader) discard(size int) {
	_, _ = r.in.Discard(size)
	r.offset += int64(size)
}

// readPayload fills r.payload, and reports whether it is intact. A cut gives io.EOF.
func (r *Reader) readPayload(f frame) (bool, error) {
	if f.version > Version {
		return false, fmt.Errorf("format version %d: %w", f.version, ErrNewerVersion)
	}
	size := max(f.storedSize, f.rawSize)
	if size > maxPayload || f.count > maxFrameEvents {
		return false, fmt.Errorf("frame of %d bytes and %d events: %w (%d bytes, %d events)",
			size, f.count, ErrTooLarge, maxPayload, maxFrameEvents)
	}
	r.stored = slices.Grow(r.stored[:0], int(f.storedSize))[:f.storedSize]
	read, err := io.ReadFull(r.in, r.stored)
	r.offset += int64(read)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = io.EOF
	}
	if err != nil || checksum(r.stored) != f.payloadSum {
		return false, err
	}
	if !r.wants(f) {
		return true, nil
	}
	// The decoder's fast path needs a few bytes to spare.
	const slack = 64
	r.payload, err = r.decoder.DecodeAll(r.stored, slices.Grow(r.payload[:0], int(f.rawSize)+slack))
	return err == nil && len(r.payload) == int(f.rawSize), nil
}

func (r *Reader) report(d Damage) {
	if len(r.damage) < maxDamage {
		r.damage = append(r.damage, d)
		return
	}
	last := &r.damage[maxDamage-1]
	last.From, last.To, last.Events = min(last.From, d.From), max(last.To, d.To), last.Events+d.Events
}
