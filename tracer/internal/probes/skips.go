//go:build linux && (amd64 || arm64)

package probes

import (
	"bytes"
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// skipCounter is one of the kernel's counts of runs that it left out. Older kernels keep fewer, or none.
type skipCounter struct {
	touches  string
	read     func() uint64
	reported uint64
}

// NewSkips counts the runs that were left out since the last call, by the one group that they touch, or "" for any.
func (s *Set) NewSkips() map[string]uint64 {
	skips := map[string]uint64{}
	for _, counter := range s.skips {
		if count := counter.read(); count > counter.reported {
			skips[counter.touches] += count - counter.reported
			counter.reported = count
		}
	}
	return skips
}

// countSkipsOf watches a program, which cannot run twice at once on a CPU, and its kprobe, which cannot fire inside another.
func (s *Set) countSkipsOf(row probe, program *ebpf.Program, attached link.Link) {
	// A program's count goes on from its last attachment.
	s.skips[program] = cmp.Or(s.skips[program], &skipCounter{touches: row.touches(), read: func() uint64 {
		stats, err := program.Stats()
		if err != nil {
			return 0
		}
		return stats.RecursionMisses
	}})
	if kprobeOf(attached) != nil {
		s.skips[attached] = &skipCounter{touches: row.touches(), read: func() uint64 {
			if kprobe := kprobeOf(attached); kprobe != nil {
				return kprobe.Missed
			}
			return 0
		}}
	}
}

func kprobeOf(attached link.Link) *link.KprobeInfo {
	info, err := attached.Info()
	if err != nil || info.PerfEvent() == nil {
		return nil
	}
	return info.PerfEvent().Kprobe()
}

// trapsForTracepoints names a function that is called next to a tracepoint which the newest kernels preempt.
var trapsForTracepoints = map[string]string{"sched_process_exit": "taskstats_exit"}

// prefersTrap reports whether a row is safer as a kprobe, which is never preempted. While an fentry program is,
// every other task on its CPU skips it. A hook that softirqs reach would lose more as a kprobe than it gained.
func (s *Set) prefersTrap(row probe) bool {
	switch row.group {
	case event.SeesObjects, event.SeesVerbs, event.SeesConnections, event.SeesDEVX:
		return s.preemptible
	case event.SeesWaits:
		return s.preemptible && row.hook == event.ChannelRead
	case event.SeesRxe:
		return s.preemptible && s.Layout.RxeHasWorkers && (row.hook != rxeAnswer || !rxeHasWire())
	}
	return false
}

// rxeHasWire reports whether a Soft-RoCE device could get packets from a link, in a softirq. On a dummy
// link, or on loopback, they all come from the sender's work item.
func rxeHasWire() bool {
	const dummy = unix.IFF_NOARP | unix.IFF_BROADCAST
	parents, _ := filepath.Glob("/sys/class/infiniband/*/parent")
	return slices.ContainsFunc(parents, func(parent string) bool {
		name, _ := os.ReadFile(parent)
		text, _ := os.ReadFile(filepath.Join("/sys/class/net", strings.TrimSpace(string(name)), "flags"))
		flags, _ := strconv.ParseUint(strings.TrimSpace(string(text)), 0, 32)
		return flags&unix.IFF_LOOPBACK == 0 && flags&dummy != dummy
	})
}

func kernelIsPreemptible() bool {
	// The mode in force is the one in brackets.
	if modes, err := os.ReadFile("/sys/kernel/debug/sched/preempt"); err == nil {
		return bytes.Contains(modes, []byte("(full)")) || bytes.Contains(modes, []byte("(lazy)"))
	}
	var name unix.Utsname
	_ = unix.Uname(&name) // It cannot fail.
	return slices.ContainsFunc(strings.Fields(unix.ByteSliceToString(name.Version[:])), func(word string) bool {
		return word == "PREEMPT" || word == "PREEMPT_RT"
	})
}
