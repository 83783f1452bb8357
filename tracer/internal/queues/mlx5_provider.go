package queues

import (
	"encoding/binary"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// libmlx5 limits a send queue by requests, at a number that it never tells the kernel. That lies in its struct mlx5_wq,
// whose place in the QP varies with the version. So it is searched for, and known by the values around it.
const (
	providerFirst, providerLast = 320, 1024
	// providerStep keeps a search that succeeds within the provider's own structure.
	providerStep = 64
	notFound     = providerLast + 1
)

// providerIndices is the part of struct mlx5_wq from wqe_cnt.
type providerIndices []byte

const indicesSize = 8 * wordSize

func (p providerIndices) word(i int) uint32 { return binary.NativeEndian.Uint32(p[i*wordSize:]) }
func (p providerIndices) limit() uint32     { return p.word(1) }
func (p providerIndices) inUse() uint32     { return p.word(2) - p.word(3) }
func (p providerIndices) posted() uint16    { return uint16(p.word(4)) }

// describes allows for the member that newer versions have before wqe_shift.
func (p providerIndices) describes(ring Ring) bool {
	const blockShift = 6
	return p.word(0) == ring.Entries && p.limit() > 0 && p.limit() <= ring.Entries && p.inUse() <= p.limit() &&
		(p.word(6) == blockShift || p.word(7) == blockShift)
}

// provider gives zeros if it cannot read, since that says nothing of the queue.
func (s *mlx5Send) provider(offset, size int) (raw providerIndices) {
	s.process.sampler.aside(func() { raw = s.process.view.read(Span{s.qp.Handle + uint64(offset), size}) })
	return raw
}

func (s *mlx5Send) findProviderIndices() int {
	for start := providerFirst; start < providerLast; start += providerStep {
		raw := s.provider(start, providerStep+indicesSize)
		for at := 0; at < providerStep; at += wordSize {
			if raw[at:].describes(s.qp.Send) {
				return start + at
			}
		}
	}
	return notFound
}

// limit gives the requests that the queue holds, and whether it is full.
func (s *mlx5Send) limit() (capacity int64, full bool) {
	// A QP that is still being made has no indices yet, so a search may fail a few times.
	const mostSearches = 8
	if p := s.process; s.qp.Handle != 0 && !s.qp.DEVX && s.qp.PID != 0 {
		if (p.providerOffset == 0 || p.providerOffset == notFound) && p.providerSearches < mostSearches {
			p.providerOffset, p.providerSearches = s.findProviderIndices(), p.providerSearches+1
		}
		if p.providerOffset != notFound {
			// A program that writes the ring itself leaves libmlx5's indices behind.
			if indices := s.provider(p.providerOffset, indicesSize); indices.describes(s.qp.Send) && indices.posted() == s.posted {
				return int64(indices.limit()), indices.inUse() == indices.limit()
			}
		}
	}
	return event.Unknown, !s.unsure && uint32(s.posted-s.base) == s.qp.Send.Entries
}
