// Package text writes a diagnosis for a terminal or a mail.
package text

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// What is shown of long lists. The JSON report has everything.
const (
	mostFrames   = 8
	mostFailures = 5
	mostRanks    = 10
	mostHosts    = 8
)

// Options adjusts the output.
type Options struct {
	// Colour is for a terminal.
	Colour bool
	// All tells of minor groups and consequences as of the rest.
	All bool
}

// Write prints the findings by cause, then latency and coverage.
func Write(w io.Writer, r *diagnose.Report, options Options) error {
	p := printer{bufio.NewWriter(w), options.Colour}
	several := r.Job.SeveralMachines()
	if len(r.Groups) == 0 {
		p.paragraph(bold, "", r.Verdict)
		p.blank()
	}
	p.findings(r, options)
	if several {
		p.ranking("Stall time caused, by host", r.HostRanking)
		p.ranking("Stall time caused, by connection", r.PairRanking)
	}
	p.latency(r)
	p.coverage(r, several)
	return p.out.Flush()
}

func (p printer) findings(r *diagnose.Report, options Options) {
	var minor []*diagnose.Group
	for _, group := range r.Groups {
		if group.Minor && !options.All {
			minor = append(minor, group)
		} else {
			p.group(r.Job, group, options.All)
		}
	}
	if len(minor) > 0 {
		p.paragraph(plain, "", Fold(minor)+". 'rdmatrace report --all' tells of them.")
		p.blank()
	}
}

// Fold sums minor groups up by cause. It reads like "Also 5 minor stalls, 61.0 ms in all: 3 scheduler, 2 slow-verb".
func Fold(groups []*diagnose.Group) string {
	var causes []rules.Cause
	counts := map[rules.Cause]int{}
	var stalls int
	var total time.Duration
	for _, g := range groups {
		if counts[g.Cause] == 0 {
			causes = append(causes, g.Cause)
		}
		counts[g.Cause] += g.Count
		stalls, total = stalls+g.Count, total+g.Total
	}
	parts := make([]string, len(causes))
	for i, cause := range causes {
		parts[i] = fmt.Sprintf("%d %s", counts[cause], cause)
	}
	what := units.Count(stalls, "minor stall")
	if total > 0 {
		what += ", " + units.Duration(total) + " in all"
	}
	return fmt.Sprintf("Also %s: %s", what, strings.Join(parts, ", "))
}

func (p printer) group(job *merge.Job, g *diagnose.Group, all bool) {
	f := g.Longest
	style := red
	if g.Cause == rules.PeerLate || g.Cause == rules.Undetermined || g.Minor {
		style = bold
	}
	p.paragraph(style, "", g.Headline)
	if g.Consequence && !all {
		p.paragraph(plain, "  ", fmt.Sprintf("%s, such as finding %d: %s", g.Cause, f.ID, f.Summary))
		p.blank()
		return
	}
	p.blank()
	p.paragraph(plain, "  ", f.Summary)
	p.blank()
	p.story(job, g)
	for _, evidence := range f.Evidence {
		p.paragraph(plain, "  - ", evidence)
	}
	if len(f.RuledOut) > 0 {
		p.paragraph(plain, "  Ruled out: ", strings.Join(f.RuledOut, "; ")+".")
	}
	if len(f.NotExcluded) > 0 {
		p.paragraph(plain, "  Not excluded: ", strings.Join(f.NotExcluded, "; ")+".")
	}
	if len(g.Folds) > 0 {
		p.folds(g.Folds)
	} else {
		p.stack(f.Stack)
	}
	p.blank()
	p.paragraph(bold, "  Fix: ", f.Advice)
	p.blank()
	if g.Cause.IsFailure() {
		p.otherFailures(g)
	}
}

func (p printer) story(job *merge.Job, g *diagnose.Group) {
	f, several := g.Longest, job.SeveralMachines()
	title := fmt.Sprintf("Finding %d (%s)", f.ID, f.Cause)
	if len(g.Findings) > 1 {
		title = fmt.Sprintf("The longest, finding %d (%s)", f.ID, f.Cause)
	}
	if job.Dated() {
		title += " at " + units.Time(f.Time())
	}
	length := units.Duration(f.Duration)
	if f.Estimated {
		length = "an estimated " + length
	}
	if f.Ongoing {
		length += " " + f.Unfinished()
	}
	if f.Duration > 0 {
		title += ", " + length
	}
	p.line(plain, "  %s:", title)
	actors := make([]string, len(f.Story))
	actorWidth := 0
	var clockError time.Duration
	for i, step := range f.Story {
		actors[i] = step.Actor
		if several {
			actors[i] = step.Host.Name + " " + step.Actor
		}
		actorWidth = max(actorWidth, len([]rune(actors[i])))
		clockError = max(clockError, merge.ErrorBetween(f.Host, step.Host))
	}
	for i, step := range f.Story {
		p.paragraph(plain, fmt.Sprintf("  %+12.3f ms  %-*s  ", float64(step.Time-f.Start)/1e6, actorWidth, actors[i]), step.Text)
	}
	if clockError > 0 {
		p.line(faint, "  Steps on different hosts less than %s apart may have come in either order.", units.Duration(clockError))
	}
	p.blank()
}

func (p printer) stack(frames []event.Frame) {
	lead := "  Stack: "
	for _, frame := range frames[:min(len(frames), mostFrames)] {
		p.line(faint, "%s%s", lead, frame)
		lead = strings.Repeat(" ", len(lead))
	}
}

func (p printer) otherFailures(g *diagnose.Group) {
	others, more := g.Variants(mostFailures)
	for _, f := range others {
		lead := fmt.Sprintf("  Finding %d: ", f.ID)
		if p.paragraph(plain, lead, f.Summary); f.Fix != "" {
			p.paragraph(bold, fmt.Sprintf("%*s", len(lead), "Fix: "), f.Fix)
		}
	}
	if more > 0 {
		p.line(plain, "  And %d more: see --json.", more)
	}
	if len(others) > 0 {
		p.blank()
	}
}

func (p printer) ranking(title string, ranks []diagnose.Rank) {
	if len(ranks) == 0 {
		return
	}
	p.line(bold, "%s", title)
	for _, rank := range ranks[:min(len(ranks), mostRanks)] {
		name := rank.Name
		if rank.Consequent > 0 {
			name += fmt.Sprintf(" (%s of it in consequences)", units.Duration(rank.Consequent))
		}
		p.line(plain, "  %10s  %-12s %s", units.Duration(rank.Total), units.Count(rank.Stalls, "stall"), name)
	}
	p.blank()
}

func (p printer) latency(r *diagnose.Report) {
	if len(r.Latency) == 0 {
		return
	}
	const row = "%-24s %-8s %10v %10s %10s %10s %10s"
	p.line(bold, row, "Stage", "Driver", "Count", "p50", "p99", "p99.9", "Max")
	for _, l := range r.Latency {
		at := func(percent float64) string { return units.Duration(time.Duration(l.Percentile(percent))) }
		p.line(plain, row, l.Stage, cmp.Or(l.Driver, "-"), l.Histogram.TotalCount(), at(50), at(99), at(99.9), units.Duration(time.Duration(l.Max)))
	}
	p.blank()
}

func (p printer) coverage(r *diagnose.Report, several bool) {
	// said keeps the stretches of a watch from repeating each other.
	said := map[[2]string]bool{}
	for i, c := range r.Coverage {
		// In a large job, only the hosts with something missing are worth the room.
		if i >= mostHosts && c.Host.Complete && c.Host.LostEvents == 0 {
			continue
		}
		title := "Coverage on " + c.Name()
		isNew := func(sentence string) bool {
			repeat := said[[2]string{c.Host.Name, sentence}]
			said[[2]string{c.Host.Name, sentence}] = true
			return !repeat || c.Host.Previous == nil
		}
		if several && c.Host.Clock.Error > 0 {
			title += fmt.Sprintf(" (its clock is aligned to within %s)", units.Duration(c.Host.Clock.Error))
		}
		p.line(bold, "%s", title)
		for _, seen := range c.Seen {
			if isNew(seen) {
				p.paragraph(plain, "  Seen:     ", seen)
			}
		}
		for _, unseen := range c.Unseen {
			if isNew(unseen) {
				p.paragraph(plain, "  Not seen: ", unseen)
			}
		}
	}
	if len(r.Coverage) > mostHosts {
		p.line(plain, "--json has the coverage of all %d traces.", len(r.Coverage))
	}
	for _, warning := range r.Job.Warnings {
		p.paragraph(bold, "Warning: ", warning)
	}
}
