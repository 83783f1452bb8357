//go:build linux && (amd64 || arm64)

package threads

import (
	"slices"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/record/ustack"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

const buffer, lastCQ = 0x7000, 0x600

// program is a busy thread: its registers at each sample, and the words that it reads in every so many samples.
type program struct {
	registers func(turn uint64) []uint64
	reads     map[uint64]int
}

// judged runs watches as the sampler does, until there is a verdict.
func (p program) judged(q *queues, debugRegisters int) event.Doing {
	var s sweep
	for turn := uint64(0); turn < 100*timerSamples; {
		words := s.plan(q)
		words = words[:min(len(words), debugRegisters)]
		var samples []sample
		for i := range timerSamples {
			for _, word := range words {
				if every := p.reads[word]; every > 0 && i%every == 0 && i/every < denseReads {
					samples = append(samples, sample{word: word})
				}
			}
			turn++
			samples = append(samples, sample{registers: ustack.Registers{PC: turn % 3, General: p.registers(turn)}})
		}
		seen := outcomeOf(words, samples)
		if s.polls(q, func(word uint64) bool { return seen.dense[word] }) != 0 {
			return event.Polling
		}
		if verdict, reached := s.judge(q, seen); reached {
			return verdict.doing
		}
	}
	return event.Unsampled
}

func TestWhatABusyThreadIsAt(t *testing.T) {
	still := func(pointer uint64) func(uint64) []uint64 {
		return func(uint64) []uint64 { return []uint64{pointer, 1, 2} }
	}
	counts := func(turn uint64) []uint64 { return []uint64{buffer, turn, 2} }
	works := func(pointer uint64) func(uint64) []uint64 {
		return func(turn uint64) []uint64 { return []uint64{pointer, turn, turn * 3} }
	}
	for _, c := range []struct {
		name string
		program
		blind, noWatchpoints bool
		want                 event.Doing
	}{
		{name: "polls the last of six CQs", program: program{works(0), map[uint64]int{lastCQ: 1}}, want: event.Polling},
		{name: "polls, with a buffer at hand", program: program{still(buffer), map[uint64]int{lastCQ: 1}}, want: event.Polling},
		{name: "polls now and then", program: program{works(0), map[uint64]int{lastCQ: 20}}, want: event.Running},
		{name: "spins", program: program{registers: still(buffer + 63)}, want: event.Spinning},
		{name: "spins with a timeout", program: program{works(buffer), map[uint64]int{buffer: 1}}, want: event.Spinning},
		{name: "counts while it reads at an offset", program: program{registers: counts}, want: event.Running},
		{name: "spins on a lock", program: program{registers: still(0x9000)}, want: event.Running},
		{name: "computes", program: program{registers: works(0)}, want: event.Computing},
		{name: "computes, with a buffer at hand", program: program{registers: works(buffer)}, want: event.Computing},
		{name: "passes over the buffer", program: program{counts, map[uint64]int{buffer: 1, buffer + cacheLine: 1}}, want: event.Computing},
		{name: "may poll an unreadable CQ", program: program{registers: works(0)}, blind: true, want: event.Running},
		{name: "polls, with no debug register", program: program{works(0), map[uint64]int{lastCQ: 1}}, noWatchpoints: true, want: event.Running},
	} {
		q := &queues{blind: c.blind, registered: merged([]span{{buffer, buffer + 0x1000}}).hold}
		q.read = func(uint64, int) []byte { return nil }
		for cq := range int64(6) {
			q.words = append(q.words, polledWord{cq + 1, uint64(cq+1) << 8})
		}
		debugRegisters := watchpoints
		if c.noWatchpoints {
			debugRegisters = 0
		}
		if got := c.judged(q, debugRegisters); got != c.want {
			t.Errorf("one that %s is %v, want %v", c.name, got, c.want)
		}
	}
}

func TestRegionsMayOverlap(t *testing.T) {
	all := merged([]span{{50, 60}, {10, 40}, {20, 30}})
	var held []uint64
	for _, address := range []uint64{9, 10, 35, 40, 59, 60} {
		if all.hold(address) {
			held = append(held, address)
		}
	}
	if !slices.Equal(held, []uint64{10, 35, 59}) {
		t.Errorf("%v holds %v", all, held)
	}
}

func TestQuotaCgroup(t *testing.T) {
	for _, c := range []struct {
		memberships string
		level       int
		want        string
	}{
		{"0::/slurm/job_7/step_0\n", 2, "/slurm/job_7"},
		{"0::/slurm/job_7\n", 2, "/slurm/job_7"},
		{"0::/slurm/job_7\n", 0, "/slurm/job_7"},
		{"5:cpuset:/other\n3:cpu,cpuacct:/docker/a1/inner\n0::/init.scope\n", 2, "/docker/a1"},
		{"0::/../../job/step\n", 1, "/../../job/step"},
		{"", 1, ""},
	} {
		if got := quotaCgroup(c.memberships, c.level); got != c.want {
			t.Errorf("%q at %d: got %q, want %q", c.memberships, c.level, got, c.want)
		}
	}
}
