package bundle

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/present/redact"
)

// collectors names each vendor's own tool, by driver.
var collectors = map[string]string{
	"mlx5": "NVIDIA: run sysinfo-snapshot.py as root.",
	"mlx4": "NVIDIA: run sysinfo-snapshot.py as root.",
	"hfi1": "Cornelis: run opacapture capture.tgz as root.",
}

const otherCollector = "Your Linux vendor: run sos report as root."

// featuredHosts picks the few that a summary describes: the culprits and their victims first.
func featuredHosts(report *diagnose.Report) []*merge.Host {
	var candidates, hosts []*merge.Host
	for _, group := range report.Groups {
		candidates = append(candidates, group.Longest.Culprit, group.Longest.Host)
	}
	for _, host := range append(candidates, report.Job.Hosts...) {
		if host != nil && len(hosts) < summaryHosts && !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// byHost says each distinct thing once, after the hosts that it is true of.
func byHost(hosts []*merge.Host, describe func(*merge.Host) []string) []string {
	var lines []string
	names := map[string][]string{}
	for _, host := range hosts {
		for _, line := range describe(host) {
			if names[line] == nil {
				lines = append(lines, line)
			}
			if !slices.Contains(names[line], host.Name) {
				names[line] = append(names[line], host.Name)
			}
		}
	}
	for i, line := range lines {
		lines[i] = strings.Join(names[line], ", ") + ": " + line
	}
	return lines
}

// limits takes a trace's own warnings from its coverage, which has them too.
func limits(report *diagnose.Report, hosts []*merge.Host) []string {
	unseen := map[*merge.Host][]string{}
	for _, coverage := range report.Coverage {
		for _, sentence := range coverage.Unseen {
			unseen[coverage.Host] = append(unseen[coverage.Host], "Not seen: "+sentence)
		}
	}
	return append(byHost(hosts, func(host *merge.Host) []string { return unseen[host] }), report.Job.Warnings...)
}

// countersByTrace names the trace, since each one of a machine saw only the steps of its own time.
func countersByTrace(report *diagnose.Report, hosts []*merge.Host) (lines []string) {
	for _, coverage := range report.Coverage {
		if slices.Contains(hosts, coverage.Host) {
			for _, line := range movedCounters(coverage.Host) {
				lines = append(lines, coverage.Name()+": "+line)
			}
		}
	}
	return lines
}

func describeSystem(host *merge.Host) []string {
	h := &host.Meta.Host
	lines := []string{joinKnown("", h.Distribution, "kernel ", h.Kernel, "rdma-core ", h.RDMACore, "", h.VendorStack)}
	for _, device := range h.Devices {
		parts := []string{"", device.Name, "", device.Adapter, "board ", device.Board, "driver ", device.Driver, "firmware ", device.Firmware}
		if device.PCI != nil {
			parts = append(parts, "PCIe ", device.PCI.Link)
		}
		if device.Driver == "rxe" || device.Driver == "siw" {
			parts = append(parts, "", "a software device")
		} else if len(device.Ports) > 0 {
			port := device.Ports[0]
			parts = append(parts, "", port.LinkLayer, "", port.Rate, "", port.State)
		}
		lines = append(lines, joinKnown(parts...))
	}
	return lines
}

// movedCounters sums the steps of the port-wide counters that the recorder watched.
func movedCounters(host *merge.Host) []string {
	var lines []string
	for _, port := range host.Ports {
		sums := map[string]int64{}
		for _, step := range port.Steps {
			if step.QPN == 0 {
				sums[step.Name] += step.Delta
			}
		}
		onPort := model.DeviceSubject(port.Device).QP
		onPort.Attr.Port = port.Number
		for _, step := range host.LinkSteps(onPort, model.Span{Start: host.Start, End: host.End}) {
			sums[step.Name] += step.Delta
		}
		var moved []string
		for _, name := range slices.Sorted(maps.Keys(sums)) {
			moved = append(moved, fmt.Sprintf("%s +%d", name, sums[name]))
		}
		if device := host.Meta.Host.Device(port.Device); device != nil && moved != nil {
			lines = append(lines, fmt.Sprintf("%s port %d: %s", device.Name, port.Number, strings.Join(moved, ", ")))
		}
	}
	return lines
}

// joinKnown joins pairs of a prefix and a value, leaving out those with no value.
func joinKnown(pairs ...string) string {
	var known []string
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			known = append(known, pair[0]+pair[1])
		}
	}
	return strings.Join(known, ", ")
}

func collectorsFor(job *merge.Job) []string {
	var lines []string
	for _, host := range job.Hosts {
		for _, device := range host.Meta.Host.Devices {
			if line := collectors[device.Driver]; line != "" && !slices.Contains(lines, line) {
				lines = append(lines, line)
			}
		}
	}
	return append(lines, otherCollector)
}

var plainWord = regexp.MustCompile(`^([\w@%+=:,./-]+|\[removed\])$`)

// lostItsCommand reports whether redaction left nothing of a command line that could be run.
func lostItsCommand(host *merge.Host) bool {
	return slices.Equal(host.Meta.Command, []string{"rdmatrace", "record", redact.Removed})
}

// commandOf quotes the recording's command line for a shell.
func commandOf(host *merge.Host) []string {
	if lostItsCommand(host) {
		return nil
	}
	words := slices.Clone(host.Meta.Command)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return []string{strings.Join(words, " ")}
}
