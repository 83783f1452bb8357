package text

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rdmatrace/rdmatrace/internal/analyse/compare"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
)

// mostValues is how many of a setting's values are shown.
const mostValues = 4

// WriteComparison prints the verdict, the causes, what qualifies them, the settings and the stages.
func WriteComparison(w io.Writer, c *compare.Comparison, options Options) error {
	p := printer{bufio.NewWriter(w), options.Colour}
	style := bold
	if c.Regressed {
		style = red
	}
	p.paragraph(style, "", c.Verdict)
	p.blank()
	p.paragraph(plain, "  BEFORE  ", c.Before.Name+": "+c.Before.Verdict)
	p.paragraph(plain, "  AFTER   ", c.After.Name+": "+c.After.Verdict)
	p.blank()
	p.causes(c.Causes)
	for _, caveat := range c.Caveats {
		p.paragraph(plain, "Note: ", caveat)
	}
	if len(c.Caveats) > 0 {
		p.blank()
	}
	p.differences(c.Differences)
	p.stages(c.Stages)
	return p.out.Flush()
}

// table aligns rows under the first, which is their heading.
func (p printer) table(rows [][]string) {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(Safe(cell)))
		}
	}
	style := bold
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			fmt.Fprintf(&line, "%-*s  ", widths[i], Safe(cell))
		}
		p.line(style, "%s", line.String())
		style = plain
	}
}

func (p printer) causes(causes []compare.Cause) {
	if len(causes) == 0 {
		return
	}
	rows := [][]string{{"Cause", "Change", "Count", "A minute", "Share of the run", "Longest"}}
	for _, c := range causes {
		change := string(c.Change)
		if c.Slight {
			change += ", slight"
		} else if c.Unclear != "" {
			change += "?"
		}
		both := func(format func(compare.Tally) string) string { return format(c.Before) + " -> " + format(c.After) }
		rows = append(rows, []string{
			string(c.Cause), change,
			both(func(t compare.Tally) string { return fmt.Sprint(t.Count) }),
			both(func(t compare.Tally) string { return figure(t.PerMinute) }),
			both(func(t compare.Tally) string { return figure(100*t.Share) + "%" }),
			both(func(t compare.Tally) string { return durationOrDash(&t.Longest) }),
		})
	}
	p.table(rows)
	p.blank()
}

// figure has two significant digits or more, and no exponent.
func figure(x float64) string {
	decimals := 0
	for scaled := x; scaled > 0 && scaled < 10; scaled *= 10 {
		decimals++
	}
	return fmt.Sprintf("%.*f", decimals, x)
}

func durationOrDash(d *time.Duration) string {
	if d == nil || *d == 0 {
		return "-"
	}
	return units.Duration(*d)
}

func (p printer) differences(differences []compare.Difference) {
	if len(differences) == 0 {
		p.line(plain, "The hosts and QPs have the same settings, as far as those were recorded.")
		return
	}
	list := func(values []string) string {
		if more := len(values) - mostValues; more > 0 {
			return fmt.Sprintf("%s and %d more", strings.Join(values[:mostValues], ", "), more)
		}
		return cmp.Or(strings.Join(values, ", "), "none recorded")
	}
	p.line(bold, "What differs")
	for _, d := range differences {
		p.paragraph(plain, "  "+d.Of+", "+d.Setting+": ", list(d.Before)+" -> "+list(d.After))
	}
}

func (p printer) stages(stages []compare.Stage) {
	if len(stages) == 0 {
		return
	}
	rows := [][]string{{"Stage", "Run", "Driver", "Count", "p50", "p99", "p99.9", "Max"}}
	row := func(stage, run string, l *compare.Percentiles) []string {
		l = cmp.Or(l, &compare.Percentiles{})
		return []string{stage, run, cmp.Or(l.Driver, "-"), fmt.Sprint(l.Count), durationOrDash(l.P50), durationOrDash(l.P99), durationOrDash(l.P999), durationOrDash(&l.Max)}
	}
	for _, s := range stages {
		rows = append(rows, row(s.Stage, "before", s.Before), row("", "after", s.After))
	}
	p.blank()
	p.table(rows)
}
