//go:build linux && (amd64 || arm64)

package threads

import (
	"cmp"
	"maps"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/record/ustack"
)

// headway is what timer samples show of a running thread's progress.
type headway int

const (
	// unseen is too few samples of any one instruction to compare.
	unseen headway = iota
	// none is a loop whose registers are the same each time round.
	none
	// counting is one in which a single register changes: an index, or only the count of its turns.
	counting
	much
)

const (
	// fewestRepeats is how many samples must fall on an instruction that another fell on.
	fewestRepeats = 4
	// scattered is how many samples with next to no repeats show code too wide to be a waiting loop.
	scattered = 2 * timerSamples
)

// headwayOf compares each sample with the one before it at the same instruction and depth, and goes by the median.
func headwayOf(samples []ustack.Registers) headway {
	type place struct{ pc, sp uint64 }
	last := map[place][]uint64{}
	var changes []int
	for _, sample := range samples {
		at := place{sample.PC, sample.SP}
		if before, repeated := last[at]; repeated {
			changed := 0
			for i, value := range sample.General {
				if value != before[i] {
					changed++
				}
			}
			changes = append(changes, changed)
		}
		last[at] = sample.General
	}
	if len(changes) < fewestRepeats {
		if len(samples) >= scattered {
			return much
		}
		return unseen
	}
	slices.Sort(changes)
	return min(none+headway(changes[len(changes)/2]), much)
}

// pointers gives the registers' values that pass a test, as aligned words and the commonest first.
func pointers(samples []ustack.Registers, wanted func(uint64) bool) []uint64 {
	counts := map[uint64]int{}
	for _, sample := range samples {
		for _, value := range sample.General {
			if wanted(value) {
				counts[value&^(wordBytes-1)]++
			}
		}
	}
	return slices.SortedFunc(maps.Keys(counts), func(a, b uint64) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
}
