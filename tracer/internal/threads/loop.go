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
	// codeReach is how far from a sample's instruction a small loop is followed.
	codeReach = 64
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

// suspects gives the registered words that a loop may read, the likeliest first. An operand is likelier than a register's value.
func (q *queues) suspects(samples []ustack.Registers) []uint64 {
	counts, code := map[uint64]int{}, map[uint64][]byte{}
	count := func(addresses []uint64, weight int) {
		for _, address := range addresses {
			if q.registered(address) {
				counts[address&^(wordBytes-1)] += weight
			}
		}
	}
	for _, sample := range samples {
		if _, read := code[sample.PC]; !read {
			code[sample.PC] = q.read(sample.PC-codeReach, 2*codeReach)
		}
		count(sample.General, 1)
		count(operands(sample, code[sample.PC]), len(sample.General))
	}
	return slices.SortedFunc(maps.Keys(counts), func(a, b uint64) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
}
