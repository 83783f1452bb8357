//go:build linux

package host

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Requirement is something that recording needs.
type Requirement struct {
	Name string
	// Met describes the host if it is met. Problem and Remedy are then empty.
	Met, Problem, Remedy string
}

// Privileged reports whether this process may load and attach probes.
func Privileged() bool { return local.needPrivileges().Problem == "" }

// Preflight says in one line why this host cannot be recorded, and what to do about it.
func Preflight() error { return local.preflight() }

// PreflightMachine is Preflight for a process that will leave the recording to a more privileged one.
func PreflightMachine() error { return firstUnmet(local.machineRequirements()) }

// Requirements checks everything that Preflight does.
func Requirements() []Requirement { return local.requirements() }

func (s system) preflight() error { return firstUnmet(s.requirements()) }

func firstUnmet(requirements []Requirement) error {
	for _, r := range requirements {
		if r.Problem != "" {
			return fmt.Errorf("%s: %s", r.Problem, r.Remedy)
		}
	}
	return nil
}

func (s system) requirements() []Requirement {
	return append([]Requirement{s.needPrivileges()}, s.machineRequirements()...)
}

func (s system) machineRequirements() []Requirement {
	return []Requirement{s.needBTF(), s.needNoLockdown(), s.needDevice(), s.needVerbs()}
}

func (s system) needPrivileges() Requirement {
	r := Requirement{Name: "privileges", Met: "enough to load probes"}
	effective, _ := strconv.ParseUint(valueOf(s.text("proc/self/status"), "CapEff", ":"), 16, 64)
	has := func(capability int) bool { return effective&(1<<capability) != 0 }
	switch {
	case s.inUserNamespace("proc/self"):
		r.Problem = "too few privileges to load probes (capabilities in a user namespace do not count)"
		r.Remedy = "run rdmatrace as root outside the container, where it can record with -p or -a"
	case has(unix.CAP_SYS_ADMIN):
	case !has(unix.CAP_BPF) || !has(unix.CAP_PERFMON):
		r.Problem = "too few privileges to load probes (needs CAP_SYS_ADMIN, or CAP_BPF and CAP_PERFMON)"
		r.Remedy = "run as root, with sudo; in a container, add those capabilities"
	case s.number("proc/sys/kernel/perf_event_paranoid") > 2:
		// Debian's and Ubuntu's kernels have this further level, which CAP_PERFMON does not pass.
		r.Problem = "too few privileges to attach probes (kernel.perf_event_paranoid above 2 needs CAP_SYS_ADMIN)"
		r.Remedy = "run as root, with sudo, or set that sysctl to 2"
	}
	return r
}

func (s system) inUserNamespace(process string) bool {
	const identity = "0 0 4294967295"
	return s.exists(process, "uid_map") && strings.Join(strings.Fields(s.text(process, "uid_map")), " ") != identity
}

func (s system) needBTF() Requirement {
	r := Requirement{Name: "BTF", Met: "present"}
	if !s.exists("sys/kernel/btf/vmlinux") {
		r.Problem = "this kernel has no BTF (/sys/kernel/btf/vmlinux is missing)"
		r.Remedy = "boot a kernel built with CONFIG_DEBUG_INFO_BTF=y, as those of Debian 11 and later are"
	}
	return r
}

// needNoLockdown lets integrity mode pass: only confidentiality mode forbids reading kernel memory.
func (s system) needNoLockdown() Requirement {
	r := Requirement{Name: "lockdown", Met: "none that forbids probes"}
	if strings.Contains(s.text("sys/kernel/security/lockdown"), "[confidentiality]") {
		r.Problem = "kernel lockdown is in confidentiality mode, which forbids probes"
		r.Remedy = "boot with lockdown=integrity, or turn Secure Boot off"
	}
	return r
}

func (s system) needDevice() Requirement {
	r := Requirement{Name: "devices", Met: strings.Join(s.list(deviceClass), ", ")}
	if r.Met == "" {
		r.Problem = "no RDMA device"
		r.Remedy = "load the adapter's driver, or add Soft-RoCE with 'rdma link add rxe0 type rxe netdev INTERFACE'"
	}
	return r
}

func (s system) needVerbs() Requirement {
	r := Requirement{Name: "ib_uverbs", Met: "loaded"}
	if !s.exists(verbsClass) {
		r.Problem = "ib_uverbs is not loaded, so no program can use RDMA"
		r.Remedy = "run 'modprobe ib_uverbs'"
	}
	return r
}
