package bundle

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/present/qpfacts"
	"github.com/rdmatrace/rdmatrace/internal/present/redact"
	"github.com/rdmatrace/rdmatrace/internal/present/scope"
	"github.com/rdmatrace/rdmatrace/internal/present/text"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// A summary must survive a mail program, and be short enough to be read.
const (
	summaryWidth  = 78
	summaryGroups = 3
	summaryOthers = 5
	summarySteps  = 12
	summaryHosts  = 6
	summaryQPs    = 4
)

// confidenceMeans is for a reader who has never used rdmatrace.
var confidenceMeans = map[diagnose.Confidence]string{
	diagnose.Confirmed: `"Confirmed" means direct evidence about this very QP, CQ, thread or connection.`,
	diagnose.Likely:    `"Likely" means that this rests on port-wide counters or on inference.`,
}

// summary is plain text under construction.
type summary struct{ strings.Builder }

func writeSummary(w io.Writer, report *diagnose.Report) error {
	var s summary
	job, hosts := report.Job, featuredHosts(report)
	span := job.Span()
	s.section("Symptom", report.Verdict+".", waitsInBrief(report),
		fmt.Sprintf("Recorded for %s from %s UTC, with rdmatrace %s. A stall is a wait of %s or more.",
			report.Length(), job.WallTime(span.Start).Format(time.DateTime), hosts[0].Meta.Version,
			units.Duration(hosts[0].Threshold)))
	var others []string
	for i, group := range report.Groups {
		if i == 0 || i < summaryGroups && matters(group, report.Groups[0]) {
			s.group(report, group)
		} else if !group.Consequence {
			others = append(others, group.Headline+".")
		}
	}
	s.section("Also found (report.txt has all)", others[:min(len(others), summaryOthers)]...)
	s.section("Retry and error counters that moved", countersByTrace(report, hosts)...)
	s.section("Limits of this recording", limits(report, hosts)...)
	s.commands(hosts)
	s.section("Systems", byHost(hosts, describeSystem)...)
	s.section("Also send", collectorsFor(job)...)
	s.section("Attached", "report.html opens offline, and has the timeline. facts.txt has each host's adapters, "+
		"counters, kernel messages, QP attributes and depths, and the queues at each stall. perfetto.pftrace opens in Perfetto. "+
		"'rdmatrace report' reads this bundle as it is.")
	if hosts[0].Meta.Redacted {
		s.section("Redacted", "Host names, addresses, GIDs, GUIDs, user names, paths and command lines are replaced.")
	}
	_, err := io.WriteString(w, s.String())
	return err
}

// commands says how to reproduce the run, or else what redaction took from that.
func (s *summary) commands(hosts []*merge.Host) {
	s.WriteString("\nTo reproduce\n")
	commands := byHost(hosts, commandOf)
	for _, command := range commands {
		// A command must stay on one line to be run.
		s.WriteString("  - " + text.Safe(command) + "\n")
	}
	if slices.ContainsFunc(commands, func(command string) bool { return strings.Contains(command, redact.Removed) }) {
		s.item("Put your own values in place of " + redact.Removed + ".")
	}
	if slices.ContainsFunc(hosts, lostItsCommand) {
		s.item("Redaction removed the program and its arguments. Whoever sends this should describe the workload.")
	}
}

// matters reports whether a group deserves more than a line beside the main one.
func matters(group, main *diagnose.Group) bool {
	return !group.Consequence && (group.Cause.IsFailure() || group.Total >= main.Total/4)
}

// waitsInBrief sets the stalls against the usual wait.
func waitsInBrief(report *diagnose.Report) string {
	all := model.NewLatency("", "")
	for _, latency := range report.Latency {
		if latency.Stage == event.StageWait.String() {
			all.Histogram.Merge(latency.Histogram)
			all.Max = max(all.Max, latency.Max)
		}
	}
	if all.Histogram.TotalCount() == 0 {
		return ""
	}
	at := func(percent float64) string { return units.Duration(time.Duration(all.Percentile(percent))) }
	return fmt.Sprintf("%s for a completion event: median %s, 99th percentile %s, longest %s.",
		units.Count(all.Histogram.TotalCount(), "wait"), at(50), at(99), at(100))
}

func (s *summary) group(report *diagnose.Report, group *diagnose.Group) {
	job, f := report.Job, group.Longest
	headline := group.Headline + "."
	if group.Headline == report.Verdict {
		headline = ""
	}
	meaning := confidenceMeans[group.Confidence]
	if main := report.Groups[0]; group != main && group.Confidence == main.Confidence {
		meaning = ""
	}
	s.section(fmt.Sprintf("Cause: %s (%s)", group.Cause, group.Confidence), headline, f.Summary, meaning)
	s.section(fmt.Sprintf("Finding %d, on %s at %s UTC", f.ID, text.Safe(f.Host.Name), job.WallTime(f.Start).Format("15:04:05.000")),
		story(f)...)
	s.section("Evidence", f.Evidence...)
	s.section("Ruled out", f.RuledOut...)
	s.section("Not ruled out", f.NotExcluded...)
	s.section("Queue pairs", bothEnds(job, f)...)
	s.section("Suggested fix", f.Advice)
	if group.Cause.IsFailure() {
		s.section("Other failures with this cause", otherFailures(group)...)
	}
}

func otherFailures(group *diagnose.Group) (lines []string) {
	variants, more := group.Variants(summaryOthers)
	for _, v := range variants {
		if lines = append(lines, fmt.Sprintf("Finding %d: %s", v.ID, v.Summary)); v.Fix != "" {
			lines[len(lines)-1] += " Fix: " + v.Fix
		}
	}
	if more > 0 {
		lines = append(lines, fmt.Sprintf("%d more in report.json", more))
	}
	return lines
}

func story(f *diagnose.Finding) []string {
	var lines []string
	for _, step := range f.Story[:min(len(f.Story), summarySteps)] {
		actor := step.Actor
		if step.Host != f.Host {
			actor += " on " + step.Host.Name
		}
		lines = append(lines, fmt.Sprintf("%+.3f ms, %s: %s", float64(step.Time-f.Start)/1e6, actor, step.Text))
	}
	if more := len(f.Story) - summarySteps; more > 0 {
		lines = append(lines, fmt.Sprintf("%s more in report.txt", units.Count(more, "step")))
	}
	return lines
}

// bothEnds adds the state of the queues only where the evidence does not have it already.
func bothEnds(job *merge.Job, f *diagnose.Finding) (lines []string) {
	told := toldStates(f)
	ends := scope.Ends(job, f)
	for _, end := range ends[:min(len(ends), summaryQPs)] {
		lines = append(lines, fmt.Sprintf("%s %s QP %d: %s", end.Host.Name, end.QP.DeviceName, end.QP.QPN, qpfacts.Describe(job, end.QP)))
		if state, read := stateAt(end, f); read && !told[state.QP] {
			lines[len(lines)-1] += fmt.Sprintf(". During the stall: %v.", state)
		}
	}
	return lines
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
