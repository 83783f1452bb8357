//go:build linux && (amd64 || arm64)

package probes

import (
	"errors"
	"slices"

	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

// These are as in bpf/inspect.c.
const gatheredSpans, gatheredSize = 64, 16

// kernelMemory reads many short spans in each call. The rings of Soft-RoCE and rdmavt lie there.
type kernelMemory struct {
	set      *Set
	pieces   []queues.Span
	spans    [gatheredSpans][2]uint64
	gathered [gatheredSpans][gatheredSize]byte
}

// KernelMemory is for one goroutine.
func (s *Set) KernelMemory() queues.Memory { return &kernelMemory{set: s} }

func (k *kernelMemory) Read(into []byte, spans []queues.Span) error {
	k.pieces = k.pieces[:0]
	for _, span := range spans {
		for at := 0; at < span.Size; at += gatheredSize {
			k.pieces = append(k.pieces, queues.Span{Address: span.Address + uint64(at), Size: min(span.Size-at, gatheredSize)})
		}
	}
	for batch := range slices.Chunk(k.pieces, gatheredSpans) {
		if err := k.gather(batch); err != nil {
			return err
		}
		for i, piece := range batch {
			into = into[copy(into, k.gathered[i][:piece.Size]):]
		}
	}
	return nil
}

func (k *kernelMemory) gather(batch []queues.Span) error {
	for i, piece := range batch {
		k.spans[i] = [2]uint64{piece.Address, uint64(piece.Size)}
	}
	variables := k.set.tables.Variables
	if err := variables["gather_spans"].Set(&k.spans); err != nil {
		return err
	}
	failed, err := k.set.run(bpfobj.ProbesProgGather, uint64(len(batch)))
	if err != nil {
		return err
	}
	if failed != 0 {
		return errors.New("the kernel object is gone")
	}
	return variables["gathered"].Get(&k.gathered)
}
