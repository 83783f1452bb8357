package trace

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
)

// A frame is closed at either size. Larger ones compress no better, and fall out of the CPU's cache.
const (
	eventsPerFrame = 8192
	textPerFrame   = 256 << 10
)

var errClosed = errors.New("trace is closed")

// Writer appends events to a trace. It never seeks, so its output may be a pipe. Once that output
// has failed, every method returns the same error. A Writer is not safe for concurrent use.
type Writer struct {
	out     io.Writer
	encoder *zstd.Encoder
	// groups is indexed by kind.
	groups          []*groupEncoder
	batch           batchEncoder
	payload, stored []byte
	size            int64
	// events, from and to cover the frames written so far.
	events, from, to int64
	err              error
}

// NewWriter starts a trace, and writes its header at once.
func NewWriter(out io.Writer, header Header) (*Writer, error) {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithEncoderCRC(false), zstd.WithWindowSize(128<<10), zstd.WithLowerEncoderMem(true),
		zstd.WithAllLitEntropyCompression(true))
	if err != nil {
		return nil, fmt.Errorf("start compressor: %w", err)
	}
	w := &Writer{out: out, encoder: encoder}
	for _, schema := range header.Kinds {
		if len(schema.Fields) > MaxArgs {
			return nil, fmt.Errorf("kind %s has %d fields: %w", schema.Name, len(schema.Fields), ErrTooLarge)
		}
		w.addGroup(schema.Kind, len(schema.Fields))
	}
	header.Version = Version
	payload, err := json.Marshal(header)
	if err != nil {
		return nil, fmt.Errorf("encode trace header: %w", err)
	}
	if err := w.writeFrame(frame{typ: frameHeader}, payload); err != nil {
		return nil, err
	}
	return w, nil
}

func (w *Writer) addGroup(kind Kind, fields int) {
	if missing := int(kind) + 1 - len(w.groups); missing > 0 {
		w.groups = append(w.groups, make([]*groupEncoder, missing)...)
	}
	w.groups[kind] = &groupEncoder{kind: kind, columns: firstField + fields}
}

// Write adds an event, and does not retain e. Times may go backwards, though order compresses best.
// It stores the fields that the header lists for the kind, or all MaxArgs for an unlisted kind.
// Text over 4 MiB is refused with ErrTooLarge, which leaves the Writer usable.
func (w *Writer) Write(e *Event) error {
	if w.err != nil {
		return w.err
	}
	if len(e.Text) > maxText {
		return fmt.Errorf("event text of %d bytes: %w", len(e.Text), ErrTooLarge)
	}
	if int(e.Kind) >= len(w.groups) || w.groups[e.Kind] == nil {
		w.addGroup(e.Kind, MaxArgs)
	}
	b := &w.batch
	b.add(w.groups[e.Kind], e)
	if len(b.order) == eventsPerFrame || b.textSize >= textPerFrame || len(b.groups) == maxFrameKinds {
		return w.Flush()
	}
	return nil
}

// Flush writes out the events so far, so that they survive the death of this process.
// A recorder calls it about once a second.
func (w *Writer) Flush() error {
	b := &w.batch
	if w.err != nil || len(b.order) == 0 {
		return w.err
	}
	if w.events == 0 {
		w.from, w.to = b.from, b.to
	}
	w.from, w.to = min(w.from, b.from), max(w.to, b.to)
	f := frame{typ: frameEvents, count: int64(len(b.order)), from: b.from, to: b.to}
	w.payload = b.drain(w.payload[:0])
	return w.writeFrame(f, w.payload)
}

// Close flushes, and marks the trace complete. It does not close the output.
func (w *Writer) Close() error {
	if errors.Is(w.err, errClosed) {
		return nil
	}
	if err := w.Flush(); err != nil {
		return err
	}
	if err := w.writeFrame(frame{typ: frameEnd, from: w.from, to: w.to}, nil); err != nil {
		return err
	}
	w.err = errClosed
	return nil
}

// Size is the number of bytes that have reached the output.
func (w *Writer) Size() int64 { return w.size }

func (w *Writer) writeFrame(f frame, payload []byte) error {
	w.stored = append(w.stored[:0], make([]byte, frameHeaderSize)...)
	if len(payload) > 0 {
		w.stored = w.encoder.EncodeAll(payload, w.stored)
	}
	body := w.stored[frameHeaderSize:]
	if max(len(payload), len(body)) > maxPayload {
		w.err = fmt.Errorf("frame of %d bytes: %w", len(payload), ErrTooLarge)
		return w.err
	}
	f.version, f.first = Version, w.events
	f.storedSize, f.rawSize, f.payloadSum = uint32(len(body)), uint32(len(payload)), checksum(body)
	f.put(w.stored)
	written, err := w.out.Write(w.stored)
	w.size += int64(written)
	w.events += f.count
	if err != nil {
		w.err = fmt.Errorf("write trace: %w", err)
	}
	return w.err
}
