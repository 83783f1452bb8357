// Package timeline lists the events around one finding, from all hosts, for a terminal or a mail.
package timeline

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/present/text"
)

// DefaultContext is enough for a round of a ping-pong on either side.
const DefaultContext = 12

// The widest that a host's name and an actor's may be.
const (
	widestHost  = 14
	widestActor = 24
)

// Styles of the terminal.
const (
	plain = ""
	bold  = "\x1b[1m"
	red   = "\x1b[1;31m"
	faint = "\x1b[2m"
	reset = "\x1b[0m"
)

// Options adjusts the listing.
type Options struct {
	// Context is the number of lines before the finding, and after it.
	Context int
	// All includes the threads and queues that have no part in the finding.
	All    bool
	Colour bool
}

// Write lists the events around a finding. It reads the job's traces once more.
func Write(w io.Writer, r *diagnose.Report, f *diagnose.Finding, options Options) error {
	found, err := collect(r.Job, f, options)
	if err != nil {
		return err
	}
	lines := arrange(found, f, options.Context)
	p := &printer{out: bufio.NewWriter(w), colour: options.Colour, finding: f}
	p.heading(r)
	shown, omitted := chooseTracks(r.Job, f, found.scope, options)
	p.nameHosts(r.Job, hostsOf(lines, shown))
	if slices.ContainsFunc(r.Job.Hosts, func(host *merge.Host) bool { return host.KeptStallsOnly() }) {
		p.paragraph(plain, "", "The recorder kept events only around stalls, so routine ones may be missing, in a gap too.")
	}
	p.table(lines)
	p.footing(lines, found.unrelated)
	p.tracks(shown, omitted)
	return p.out.Flush()
}

// printer writes the listing. A failed write shows when the buffer is flushed.
type printer struct {
	out     *bufio.Writer
	colour  bool
	finding *diagnose.Finding
	// hosts are the machines that have lines, and labels what stands for each. Both are empty in a job of one.
	hosts  []*merge.Host
	labels map[string]string
}

func (p *printer) paragraph(style, lead, words string) {
	for _, line := range text.Wrap(lead, words) {
		line = strings.TrimRight(line, " ")
		if p.colour && style != plain {
			line = style + line + reset
		}
		_, _ = p.out.WriteString(line + "\n")
	}
}

func (p *printer) blank() { p.paragraph(plain, "", "") }

func (p *printer) heading(r *diagnose.Report) {
	f := p.finding
	cause := string(f.Cause)
	if f.Confidence != diagnose.None {
		cause += fmt.Sprintf(" (%s)", f.Confidence)
	}
	if f.CausedBy != nil {
		cause += fmt.Sprintf(", caused by finding %d", f.CausedBy.ID)
	}
	heading := fmt.Sprintf("Finding %d of %d: %s, %s", f.ID, len(r.Findings), cause, length(f))
	if r.Caveat != "" {
		heading += "; " + r.Caveat
	}
	p.paragraph(bold, "", heading)
	p.paragraph(plain, "  ", f.Summary)
	p.blank()
	wall := time.Unix(0, f.Host.Clock.FromJob(f.Start)-f.Host.Meta.Start+f.Host.Meta.WallStart).UTC()
	p.paragraph(plain, "", fmt.Sprintf("Times are from its start, at %s on %s.", wall.Format("2006-01-02 15:04:05.000000 UTC"), f.Host.Name))
}

func length(f *diagnose.Finding) string {
	words := units.Duration(f.Duration)
	if f.Estimated {
		words = "an estimated " + words
	}
	if f.Ongoing {
		words += " " + f.Unfinished()
	}
	return words
}

// nameHosts gives each machine a label that fits its column, and says how well its clock is known.
func (p *printer) nameHosts(job *merge.Job, hosts []*merge.Host) {
	p.labels = map[string]string{}
	if !job.SeveralMachines() {
		return
	}
	for _, host := range hosts {
		if host == nil || p.labels[host.Name] != "" {
			continue
		}
		p.hosts = append(p.hosts, host)
		label := text.Safe(host.Name)
		if utf8.RuneCountInString(label) > widestHost {
			label = fmt.Sprintf("[%d]", len(p.hosts))
			p.paragraph(plain, "", label+" is "+host.Name+".")
		}
		p.labels[host.Name] = label
	}
	ours := p.finding.Host
	for _, host := range p.hosts {
		bound := merge.ErrorBetween(host, ours)
		switch {
		case bound == 0:
		case (host.Clock.WallClock || ours.Clock.WallClock) && bound == host.Clock.Error+ours.Clock.Error:
			p.paragraph(plain, "", fmt.Sprintf("Times on %s rest on wall clocks, which are assumed right to within %s.", host.Name, units.Duration(bound)))
		default:
			p.paragraph(plain, "", fmt.Sprintf("Times on %s are right to within %s.", host.Name, units.Duration(bound)))
		}
	}
}

func (p *printer) table(lines []line) {
	const timeTitle, hostTitle, actorTitle = "Time (ms)", "Host", "Who"
	timeWidth, hostWidth, actorWidth := len(timeTitle), len(hostTitle), len(actorTitle)
	for _, l := range lines {
		timeWidth = max(timeWidth, len(p.stamp(l.time)))
		actorWidth = max(actorWidth, utf8.RuneCountInString(fit(l.actor)))
	}
	for _, label := range p.labels {
		hostWidth = max(hostWidth, utf8.RuneCountInString(label))
	}
	lead := func(stamp, mark, host, actor string) string {
		if len(p.labels) == 0 {
			return fmt.Sprintf("%*s  %-*s  ", timeWidth, stamp, actorWidth, actor)
		}
		return fmt.Sprintf("%*s %1s %-*s  %-*s  ", timeWidth, stamp, mark, hostWidth, host, actorWidth, actor)
	}
	p.blank()
	p.paragraph(bold, lead(timeTitle, "", hostTitle, actorTitle), "What")
	for _, l := range lines {
		switch l.role {
		case gap:
			p.paragraph(red, fmt.Sprintf("%*s  ", timeWidth, ":"), ">>> "+l.words+" <<<")
		case omission:
			p.paragraph(faint, fmt.Sprintf("%*s  ", timeWidth, ":"), "("+l.words+")")
		default:
			mark := ""
			if l.unordered {
				mark = "~"
			}
			style := map[role]string{edge: bold, trouble: red}[l.role]
			p.paragraph(style, lead(p.stamp(l.time), mark, p.labels[l.host.Name], fit(l.actor)), l.words)
		}
	}
}

func (p *printer) stamp(time int64) string {
	return fmt.Sprintf("%+.3f", float64(time-p.finding.Start)/1e6)
}

// fit makes an actor's name safe, and shortens it in the middle: its number is at the end.
func fit(actor string) string {
	runes := []rune(text.Safe(actor))
	if len(runes) <= widestActor {
		return string(runes)
	}
	const tail = 9
	return string(runes[:widestActor-tail-2]) + ".." + string(runes[len(runes)-tail:])
}

func (p *printer) footing(lines []line, unrelated int64) {
	unordered := slices.ContainsFunc(lines, func(l line) bool { return l.unordered })
	if unordered || unrelated > 0 {
		p.blank()
	}
	if unordered {
		p.paragraph(faint, "", "~ Closer to a line of another host than their clocks can tell apart: either may have come first.")
	}
	if unrelated > 0 {
		p.paragraph(faint, "", fmt.Sprintf("--all adds %s during the finding, of other threads, queues and calls.", units.Count(unrelated, "event")))
	}
}
