package main

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/present/doctor"
	"github.com/rdmatrace/rdmatrace/internal/record/host"
	"github.com/rdmatrace/rdmatrace/internal/record/ranks"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer"
)

func examineHost() (*doctor.Report, error) {
	if recorder, found := ranks.FindPrivilegedCopy(); found && !host.Privileged() && !ranks.IsPrivilegedCopy() {
		return examineThrough(recorder)
	}
	var checks []doctor.Check
	for _, need := range host.Requirements() {
		check := doctor.Check{Name: need.Name, Status: doctor.OK, Detail: need.Met}
		if need.Problem != "" {
			check.Status, check.Detail, check.Remedy = doctor.Problem, need.Problem, need.Remedy
		}
		checks = append(checks, check)
	}
	recordable := !slices.ContainsFunc(checks, func(c doctor.Check) bool { return c.Status == doctor.Problem })
	checks = append(checks, checkLockedMemory()) // Trying the probes lifts the limit.

	checks = append(checks, releaseResidue()...)
	facts, err := host.Facts()
	if err != nil {
		checks = append(checks, doctor.Check{Name: "netlink", Status: doctor.Problem, Detail: err.Error(),
			Remedy: "run rdmatrace in the network namespace that holds the devices, with netlink sockets allowed"})
	}
	for i := range facts.Devices {
		if sets := host.BoundSets(&facts.Devices[i]); sets > 0 {
			checks = append(checks, doctor.Check{Name: "QP counters", Status: doctor.Warning,
				Detail: fmt.Sprintf("%s has %s of counters bound to QPs, and each makes its ports slower to read",
					facts.Devices[i].Name, units.Count(sets, "set")),
				Remedy: "if no recording or administrator needs them, see 'rdma statistic qp show' and 'rdma statistic qp unbind'; " +
					"as root, doctor releases those of a recorder that was killed"})
		}
	}
	checks = append(checks, doctor.CheckUsers(&facts, host.Users(&facts))...)
	if facts.RDMACore == "" {
		checks = append(checks, doctor.Check{Name: "rdma-core", Status: doctor.Warning,
			Detail: "libibverbs is not in the usual folders; 'run' needs it, and 'record' only for a vendor's modules without BTF",
			Remedy: "install libibverbs1, librdmacm1 and ibverbs-providers, or set LD_LIBRARY_PATH"})
	}
	var probes []event.Probe
	if recordable {
		surveyed, err := tracer.Survey()
		if err != nil {
			checks = append(checks, doctor.Check{Name: "probes", Status: doctor.Problem, Detail: err.Error(),
				Remedy: "see to that, and run doctor again as root"})
		}
		for _, probe := range surveyed {
			probes = append(probes, event.Probe(probe))
		}
	}
	return doctor.Examine(facts, checks, probes), nil
}

// releaseResidue is the one change that doctor makes to a host.
func releaseResidue() (checks []doctor.Check) {
	released, err := host.ReleaseResidue()
	if released > 0 {
		checks = append(checks, doctor.Check{Name: "QP counters", Status: doctor.OK,
			Detail: fmt.Sprintf("released %s that a killed recorder had left bound", units.Count(released, "set"))})
	}
	if err != nil {
		checks = append(checks, doctor.Check{Name: "QP counters", Status: doctor.Warning,
			Detail: "a killed recorder has left counters bound: " + err.Error(), Remedy: "run doctor again as root"})
	}
	return checks
}

// examineThrough asks the copy that would do this user's recording.
func examineThrough(recorder string) (*doctor.Report, error) {
	output, _ := exec.Command(recorder, "doctor", "--json").Output() // Its exit status adds nothing to the JSON.
	var report doctor.Report
	if err := json.Unmarshal(output, &report); err != nil || len(report.Coverage) != len(report.Host.Devices) {
		return nil, fmt.Errorf("%s gave no report; install it again from this rdmatrace", recorder)
	}
	report.Checks = append(report.Checks, doctor.Check{Name: "recorder", Status: doctor.OK, Detail: recorder})
	return &report, nil
}

func checkLockedMemory() doctor.Check {
	check := doctor.Check{Name: "locked memory", Status: doctor.OK, Detail: "unlimited"}
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil || limit.Cur == unix.RLIM_INFINITY {
		return check
	}
	check.Detail = fmt.Sprintf("limited to %d KiB", limit.Cur>>10)
	if limit.Cur < doctor.AmpleLockedMemory {
		check.Status = doctor.Warning
		check.Detail += ", which bounds what a program without root can register"
		check.Remedy = "run 'ulimit -l unlimited', after allowing it in /etc/security/limits.conf"
	}
	return check
}
