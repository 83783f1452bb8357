//go:build linux && (amd64 || arm64)

package threads

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
)

const (
	// A list is kept for shortestKeep, or for keepPerCost times as long as it took to make.
	shortestKeep = int64(2 * time.Second)
	keepPerCost  = 200
)

// span is some registered memory.
type span struct{ start, end uint64 }

// regions is a process's registered memory, in order and without overlaps.
type regions []span

func merged(spans []span) (all regions) {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	for _, next := range spans {
		if last := len(all) - 1; last >= 0 && next.start <= all[last].end {
			all[last].end = max(all[last].end, next.end)
		} else {
			all = append(all, next)
		}
	}
	return all
}

func (r regions) hold(address uint64) bool {
	i := sort.Search(len(r), func(i int) bool { return r[i].end > address })
	return i < len(r) && r[i].start <= address
}

// kept is a value that is slow to find out.
type kept[T any] struct {
	value T
	until int64
}

func (k *kept[T]) get(now func() int64, find func() T) T {
	if began := now(); began >= k.until {
		k.value = find()
		k.until = now() + max(shortestKeep, keepPerCost*(now()-began))
	}
	return k.value
}

// findRegions leaves out what cannot be read, and a thread that spins there is only said to be running.
func (s *Sampler) findRegions(pid int) regions {
	owns := func(file bpfobj.ProbesDeviceFile) bool { return int(file.Pid) == pid }
	if !slices.ContainsFunc(s.files.value, owns) {
		s.files.until = 0
	}
	var spans []span
	for _, file := range s.files.get(s.Now, s.VerbsFiles) {
		if owns(file) {
			_ = s.Probes.Regions(file, func(start, length uint64) {
				// A region that is addressed from 0, or that covers all memory, says nothing about a pointer.
				if start != 0 {
					spans = append(spans, span{start, start + length})
				}
			})
		}
	}
	return merged(spans)
}
