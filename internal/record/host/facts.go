//go:build linux

package host

import (
	"cmp"
	"io"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

const cpuFolder = "sys/devices/system/cpu"

// latencyOptions are the boot options worth recording. The others may name disks and networks.
var latencyOptions = []string{"isolcpus", "nohz_full", "rcu_nocbs", "irqaffinity", "threadirqs", "preempt", "idle",
	"intel_idle.max_cstate", "processor.max_cstate", "intel_pstate", "iommu", "intel_iommu", "amd_iommu", "pcie_aspm"}

// Facts describes this host. It needs no privileges. On an error, all but the devices is still filled in.
func Facts() (facts.Host, error) {
	markKernelLog()
	return local.facts()
}

// Closing describes the devices once more, with the RDMA drivers' kernel messages since start,
// which is on CLOCK_MONOTONIC.
func Closing(start int64) facts.Closing {
	devices, _ := local.devices(local.ports) // A report goes without the closing counters, as for a trace cut short.
	return facts.Closing{Devices: devices, KernelMessages: kernelMessages(start)}
}

func (s system) facts() (facts.Host, error) {
	host := facts.Host{
		Name:          s.text("proc/sys/kernel/hostname"),
		BootID:        s.text("proc/sys/kernel/random/boot_id"),
		Kernel:        s.text("proc/sys/kernel/osrelease"),
		CPUs:          cmp.Or(countCPUs(s.text(cpuFolder, "online")), runtime.NumCPU()),
		Architecture:  runtime.GOARCH,
		Distribution:  strings.Trim(valueOf(cmp.Or(s.text("etc/os-release"), s.text("usr/lib/os-release")), "PRETTY_NAME", "="), `"'`),
		KernelOptions: s.kernelOptions(),
		RDMACore:      s.rdmaCoreVersion(),
		Modules:       s.modules(),
		CPUModel:      valueOf(s.firstCPU(), "model name", ":"),
		NUMANodes:     s.numaNodes(),
		Governors:     s.governors(),
		IdleDriver:    s.text(cpuFolder, "cpuidle/current_driver"),
		IdleStates:    s.idleStates(),
	}
	host.VendorStack = s.vendorStack(host.Modules)
	var err error
	host.Devices, err = s.devices(s.ports, s.adapter)
	return host, err
}

func (s system) kernelOptions() []string {
	var options []string
	for option := range strings.FieldsSeq(s.text("proc/cmdline")) {
		if name, _, _ := strings.Cut(option, "="); slices.Contains(latencyOptions, name) {
			options = append(options, option)
		}
	}
	return options
}

// firstCPU reads only the start of /proc/cpuinfo: the kernel makes up the rest on demand, and slowly.
func (s system) firstCPU() string {
	file, err := s.files.Open("proc/cpuinfo")
	if err != nil {
		return ""
	}
	defer file.Close()
	head, _ := io.ReadAll(io.LimitReader(file, 2048))
	return string(head)
}

// countCPUs counts the members of a list such as 0-3,8.
func countCPUs(list string) int {
	count := 0
	for span := range strings.SplitSeq(list, ",") {
		from, to, _ := strings.Cut(span, "-")
		first, err := strconv.Atoi(from)
		if err != nil {
			return 0
		}
		last, _ := strconv.Atoi(to)
		count += max(first, last) - first + 1
	}
	return count
}

func (s system) numaNodes() []facts.NUMANode {
	const folder = "sys/devices/system/node"
	var nodes []facts.NUMANode
	for _, n := range s.numbered(folder, "node") {
		nodes = append(nodes, facts.NUMANode{Number: n, CPUs: s.text(folder, "node"+decimal(n), "cpulist")})
	}
	return nodes
}

func (s system) governors() []string {
	folder := path.Join(cpuFolder, "cpufreq")
	var governors []string
	for _, n := range s.numbered(folder, "policy") {
		governor := s.text(folder, "policy"+decimal(n), "scaling_governor")
		if governor != "" && !slices.Contains(governors, governor) {
			governors = append(governors, governor)
		}
	}
	return governors
}

func (s system) idleStates() []facts.IdleState {
	folder := path.Join(cpuFolder, "cpu0/cpuidle")
	var states []facts.IdleState
	for _, n := range s.numbered(folder, "state") {
		state := path.Join(folder, "state"+decimal(n))
		states = append(states, facts.IdleState{
			Name:        s.text(state, "name"),
			ExitLatency: s.number(state, "latency") * int64(time.Microsecond),
			Disabled:    s.number(state, "disable") != 0,
		})
	}
	return states
}
