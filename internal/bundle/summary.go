package bundle

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rdmatrace/rdmatrace/internal/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/merge"
	"github.com/rdmatrace/rdmatrace/internal/report/text"
	"github.com/rdmatrace/rdmatrace/internal/units"
)

// A summary must survive a mail program, and be short enough to be read.
const (
	summaryWidth  = 78
	summaryGroups = 4
	summaryHosts  = 6
)

// collectors names each vendor's own tool, by driver.
var collectors = map[string]string{
	"mlx5": "NVIDIA: run sysinfo-snapshot.py as root.",
	"mlx4": "NVIDIA: run sysinfo-snapshot.py as root.",
	"hfi1": "Cornelis: run opacapture capture.tgz as root.",
}

const otherCollector = "Your Linux vendor: run sos report as root."

// summary is plain text under construction.
type summary struct{ strings.Builder }

func writeSummary(w io.Writer, report *diagnose.Report) error {
	var s summary
	job, hosts := report.Job, featuredHosts(report)
	span := job.Span()
	s.section("Symptom", report.Verdict, fmt.Sprintf("Recorded for %s from %s UTC, with rdmatrace %s. A stall is a wait of %s or more.",
		units.Duration(span.Duration()), job.WallTime(span.Start).Format(time.DateTime), hosts[0].Meta.Version,
		units.Duration(hosts[0].Threshold)))
	for _, group := range report.Groups[:min(len(report.Groups), summaryGroups)] {
		s.group(report, group)
	}
	if more := len(report.Groups) - summaryGroups; more > 0 {
		s.section("Other causes", fmt.Sprintf("report.txt has %d more.", more))
	}
	s.section("Limits of this recording", limits(report, hosts)...)
	// A command must stay on one line to be run.
	s.WriteString("\nTo reproduce\n")
	for _, command := range byHost(hosts, commandOf) {
		s.WriteString("  - " + text.Safe(command) + "\n")
	}
	s.section("Systems", byHost(hosts, describeSystem)...)
	s.section("Also send", collectorsFor(job)...)
	s.section("Attached", "report.html opens offline, and has the timeline. facts.txt has each host's adapters, "+
		"counters, QP attributes and kernel messages. perfetto.pftrace opens in Perfetto. "+
		"'rdmatrace report' reads this bundle as it is.")
	if hosts[0].Meta.Redacted {
		s.section("Redacted", "Host names, addresses, GIDs, GUIDs, user names, paths and command lines are replaced.")
	}
	_, err := io.WriteString(w, s.String())
	return err
}

func (s *summary) group(report *diagnose.Report, group *diagnose.Group) {
	job, f := report.Job, group.Longest
	title, headline := "Cause", group.Headline
	if headline == report.Verdict {
		headline = ""
	}
	if group.Consequence {
		title = "Consequence"
	}
	s.section(fmt.Sprintf("%s: %s (%s)", title, group.Cause, group.Confidence), headline, f.Summary,
		fmt.Sprintf("The longest is finding %d: %s in %s on %s, at %s UTC.", f.ID, units.Duration(f.Duration),
			cmp.Or(f.Call, "no call"), f.Host.Name, job.WallTime(f.Start).Format("15:04:05.000")))
	if group.Consequence {
		return
	}
	s.section("Evidence", f.Evidence...)
	s.section("Ruled out", f.RuledOut...)
	s.section("Not ruled out", f.NotExcluded...)
	s.section("Suggested fix", f.Advice)
}

// section writes a heading and a list. It writes nothing for an empty list.
func (s *summary) section(title string, items ...string) {
	for _, item := range items {
		if item == "" {
			continue
		}
		if title != "" {
			if s.Len() > 0 {
				s.WriteByte('\n')
			}
			s.WriteString(title + "\n")
			title = ""
		}
		s.item(item)
	}
}

func (s *summary) item(item string) {
	line := "  -"
	words := strings.Split(text.Safe(strings.ReplaceAll(item, "\n", " ")), " ")
	for i, word := range words {
		if i > 0 && utf8.RuneCountInString(line+word) >= summaryWidth {
			s.WriteString(line + "\n")
			line = "   "
		}
		line += " " + word
	}
	s.WriteString(line + "\n")
}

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

func limits(report *diagnose.Report, hosts []*merge.Host) []string {
	unseen := map[*merge.Host][]string{}
	for _, coverage := range report.Coverage {
		unseen[coverage.Host] = coverage.Unseen
	}
	return append(byHost(hosts, func(host *merge.Host) []string { return slices.Concat(host.Warnings, unseen[host]) }),
		report.Job.Warnings...)
}

func describeSystem(host *merge.Host) []string {
	h := &host.Meta.Host
	lines := []string{joinKnown("", h.Distribution, "kernel ", h.Kernel, "rdma-core ", h.RDMACore, "", h.VendorStack)}
	for _, device := range h.Devices {
		rate := ""
		if len(device.Ports) > 0 {
			rate = device.Ports[0].Rate
		}
		lines = append(lines, joinKnown("", device.Name, "", device.Adapter, "driver ", device.Driver,
			"firmware ", device.Firmware, "", rate))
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

// commandOf quotes the recording's command line for a shell.
func commandOf(host *merge.Host) []string {
	words := slices.Clone(host.Meta.Command)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return []string{strings.Join(words, " ")}
}
