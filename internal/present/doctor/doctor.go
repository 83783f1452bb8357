// Package doctor judges whether a host can be recorded, and what a recording there could prove.
package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// Status is how a check came out.
type Status string

// Only a Problem prevents recording.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Problem Status = "problem"
)

// Check is one thing that was looked at. Remedy is empty if it is OK.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// Report is the outcome of an examination, and the object that doctor --json prints.
type Report struct {
	Schema int `json:"schema"`
	// Ready is true if no check found a Problem.
	Ready  bool       `json:"ready"`
	Checks []Check    `json:"checks"`
	Host   facts.Host `json:"host"`
	// Probes is empty if they could not be tried. Coverage then assumes that they would all attach.
	Probes   []event.Probe `json:"probes"`
	Coverage []Coverage    `json:"coverage"`
}

// Examine adds its own checks to those that the caller made on the live machine.
func Examine(host facts.Host, checks []Check, probes []event.Probe) *Report {
	r := &Report{Schema: 1, Host: host, Checks: checks, Probes: append([]event.Probe{}, probes...), Coverage: []Coverage{}}
	for i := range host.Devices {
		device := &host.Devices[i]
		r.checkPorts(device)
		r.checkPlacement(device)
		r.Coverage = append(r.Coverage, r.coverageOf(device))
	}
	r.checkModuleTypes()
	r.checkProbes()
	r.Ready = !slices.ContainsFunc(r.Checks, func(c Check) bool { return c.Status == Problem })
	return r
}

func (r *Report) sees(group string) bool { return len(r.Probes) == 0 || event.Sees(r.Probes, group) }

func (r *Report) warn(name, remedy, format string, args ...any) {
	r.Checks = append(r.Checks, Check{name, Warning, fmt.Sprintf(format, args...), remedy})
}

func (r *Report) checkPorts(device *facts.Device) {
	for _, port := range device.Ports {
		name := fmt.Sprintf("%s/%d", device.Name, port.Number)
		switch {
		case port.State == "INIT" || port.State == "ARMED":
			r.warn(name, "start a subnet manager on the fabric (opensm, or opafm on Omni-Path)",
				"the link is up, and the port is still in %s", port.State)
		case port.State != "ACTIVE":
			r.warn(name, "if this port is meant to be used, check its cable, its switch port and that its interface is up",
				"the port is %s", port.State)
		case port.LinkLayer == "Ethernet" && port.MTU != 0 && !slices.ContainsFunc(port.GIDs, isRoutable):
			r.warn(name, "give "+port.Interface+" an IP address", "the port has only link-local GIDs")
		}
	}
}

func isRoutable(gid facts.GID) bool { return !gid.LinkLocal() }

func (r *Report) checkPlacement(device *facts.Device) {
	pci := device.PCI
	if pci == nil {
		return
	}
	if slow := rules.CheckPCIe(device); slow != nil {
		r.warn(device.Name, slow.Remedy(), "%s", slow.Saw())
	}
	// mlx5 spreads a vector over every CPU by design, so only a whole set on the far side is a mistake.
	near := func(irq facts.IRQ) bool { return overlap(irq.CPUs, pci.LocalCPUs) }
	if len(device.IRQs) > 0 && pci.LocalCPUs != "" && !slices.ContainsFunc(device.IRQs, near) {
		r.warn(device.Name, "write some of those CPUs to /proc/irq/N/smp_affinity_list, and keep irqbalance from undoing it",
			"none of its interrupts goes to a CPU of its own NUMA node (%s)", pci.LocalCPUs)
	}
}

// overlap reports whether two lists such as 0-3,8 share a CPU.
func overlap(a, b string) bool {
	bounds := func(span string) (first, last int) {
		_, _ = fmt.Sscanf(span, "%d-%d", &first, &last) // A single CPU has no second number.
		return first, max(first, last)
	}
	for left := range strings.SplitSeq(a, ",") {
		for right := range strings.SplitSeq(b, ",") {
			leftFirst, leftLast := bounds(left)
			rightFirst, rightLast := bounds(right)
			if leftFirst <= rightLast && rightFirst <= leftLast {
				return true
			}
		}
	}
	return false
}

// checkModuleTypes says where the layout of the modules' structures comes from. checkProbes shows if measuring it failed.
func (r *Report) checkModuleTypes() {
	modules := map[string][]string{}
	for _, module := range r.Host.Modules {
		modules[module.Types] = append(modules[module.Types], module.Name)
	}
	check := Check{Name: "module BTF", Status: OK}
	switch {
	case modules[facts.TypesNone] != nil:
		check.Detail = "none for " + strings.Join(modules[facts.TypesNone], ", ") + "; each recording measures what it needs of " +
			"ib_core, ib_uverbs, rdma_cm and mlx5_ib on a few idle queues of its own, and leaves other drivers to their counters"
	case modules[facts.TypesOwn] != nil:
		check.Detail = "present"
	case modules[facts.TypesKernel] != nil:
		check.Detail = "none, and not needed: the modules were built with this kernel"
	default:
		return
	}
	r.Checks = append(r.Checks, check)
}

// checkProbes makes one check of the probes that failed for one reason.
func (r *Report) checkProbes() {
	failed := slices.DeleteFunc(slices.Clone(r.Probes), func(p event.Probe) bool { return p.Method != "" || p.Unneeded })
	for len(failed) > 0 {
		first, count := failed[0], len(failed)
		check := Check{Name: "probe", Status: Warning, Remedy: r.probeRemedy(first)}
		failed = slices.DeleteFunc(failed, func(probe event.Probe) bool {
			if probe.Problem == first.Problem && probe.Essential() {
				check.Status = Problem
			}
			return probe.Problem == first.Problem
		})
		hooks := first.Hook
		if others := count - len(failed) - 1; others > 0 {
			hooks += fmt.Sprintf(" and %d more", others)
		}
		check.Detail = hooks + " did not attach: " + first.Problem
		r.Checks = append(r.Checks, check)
	}
	hasUCM := slices.ContainsFunc(r.Host.Modules, func(m facts.Module) bool { return m.Name == "rdma_ucm" })
	if !r.sees(event.SeesConnections) && !hasUCM {
		r.warn("rdma_ucm", "run 'modprobe rdma_ucm' before recording", "it is not loaded, so connections will not be seen")
	}
}

func (r *Report) probeRemedy(probe event.Probe) string {
	switch {
	case strings.Contains(probe.Problem, "tracefs"), strings.Contains(probe.Problem, "kprobe_events"):
		return "mount tracefs on /sys/kernel/tracing, and run as root or with CAP_DAC_OVERRIDE"
	case strings.Contains(probe.Problem, "measuring failed"):
		return "run as root, with libibverbs, the adapter's provider and /dev/infiniband at hand, or build the modules with BTF"
	case strings.Contains(probe.Problem, "no BTF"):
		return "build the modules with BTF, which takes pahole and the kernel's vmlinux, or do without what the probe sees"
	case r.Host.VendorStack != "":
		return "use the distribution's drivers in place of " + r.Host.VendorStack + ", or do without what the probe sees"
	default:
		return "send the output of 'rdmatrace doctor --json' to rdmatrace's maintainers"
	}
}
