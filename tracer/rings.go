//go:build linux && (amd64 || arm64)

package tracer

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"

	"github.com/rdmatrace/rdmatrace/tracer/internal/decode"
)

// ringHeaderSize is what the kernel puts before each record.
const ringHeaderSize = 8

// rings reads the ring buffers, without ever sleeping on them.
type rings struct {
	readers []*ringbuf.Reader
	record  ringbuf.Record
	// arena and batch hold one round of records while those of several rings are put in order.
	arena []byte
	batch []batched
}

type batched struct {
	time       uint64
	start, end int
}

func openRings(maps []*ebpf.Map) (*rings, error) {
	r := &rings{}
	for _, m := range maps {
		reader, err := ringbuf.NewReader(m)
		if err != nil {
			r.close()
			return nil, fmt.Errorf("map a ring buffer: %w", err)
		}
		reader.SetDeadline(time.Unix(1, 0))
		r.readers = append(r.readers, reader)
	}
	return r, nil
}

// drain visits what the rings hold now, in time order. It reports whether any was a quarter full.
func (r *rings) drain(visit func([]byte)) (busy bool, err error) {
	if len(r.readers) == 1 {
		return r.read(r.readers[0], visit)
	}
	r.arena, r.batch = r.arena[:0], r.batch[:0]
	for _, reader := range r.readers {
		filling, readErr := r.read(reader, r.keep)
		busy, err = busy || filling, cmp.Or(err, readErr)
	}
	slices.SortStableFunc(r.batch, func(a, b batched) int { return cmp.Compare(a.time, b.time) })
	for _, record := range r.batch {
		visit(r.arena[record.start:record.end])
	}
	return busy, err
}

func (r *rings) keep(record []byte) {
	r.batch = append(r.batch, batched{decode.Time(record), len(r.arena), len(r.arena) + len(record)})
	r.arena = append(r.arena, record...)
}

// read stops at what was there when it began, so that one busy ring cannot starve the others.
func (r *rings) read(reader *ringbuf.Reader, visit func([]byte)) (busy bool, err error) {
	available := reader.AvailableBytes()
	for left := available; left > 0; left -= ringHeaderSize + len(r.record.RawSample) {
		if err := reader.ReadInto(&r.record); errors.Is(err, os.ErrDeadlineExceeded) {
			break
		} else if err != nil {
			return false, fmt.Errorf("read a ring buffer: %w", err)
		}
		visit(r.record.RawSample)
	}
	return available > reader.BufferSize()/4, nil
}

func (r *rings) close() {
	if r == nil {
		return
	}
	for _, reader := range r.readers {
		_ = reader.Close()
	}
}
