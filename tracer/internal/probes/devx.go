//go:build linux && (amd64 || arm64)

package probes

import (
	"math/bits"

	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

// WatchDEVXCQ has a DEVX CQ's error entries copied when its process exits.
func (s *Set) WatchDEVXCQ(key uint64, pid int64, ring queues.Ring) error {
	const shortEntry = 64
	if ring.Address%shortEntry != 0 {
		return nil
	}
	packed := ring.Address | uint64(bits.TrailingZeros32(ring.Entries))
	if ring.Stride > shortEntry {
		packed |= uint64(bpfobj.ProbesDevxRingDEVX_RING_WIDE)
	}
	return s.watchDEVX(key, uint64(pid), packed)
}

// WatchDEVXQP has a DEVX QP's error entries copied from these CQs when it is destroyed.
func (s *Set) WatchDEVXQP(key uint64, pid int64, sendCQ, recvCQ uint64) error {
	return s.watchDEVX(key, uint64(pid), sendCQ, recvCQ)
}

// ForgetDEVX undoes either.
func (s *Set) ForgetDEVX(key uint64) error { return s.watchDEVX(key) }

func (s *Set) watchDEVX(args ...uint64) error {
	if s.Layout.Probes.Mlx5CqMemory == 0 {
		return nil
	}
	_, err := s.run(bpfobj.ProbesProgWatchDevx, args...)
	return err
}
