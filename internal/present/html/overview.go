package html

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/present/text"
)

// What is shown of long lists.
const (
	mostVariants  = 8
	mostRanks     = 10
	mostSteps     = 40
	mostFrames    = 16
	mostSentences = 24
	// mostOpenHosts is the most hosts whose coverage starts unfolded.
	mostOpenHosts = 4
)

const wallTime = "2006-01-02 15:04:05 UTC"

// overview is the part of the page that needs no script.
type overview struct {
	Verdict, Tone, Recorded, Version string
	// Main is the first group, or nil.
	Main *group
	// Others follow it, and Minor are folded away under one headline, as in the text report.
	Others, Minor []*group
	MinorHeadline string
	// StallsOnly is true if a recorder left routine events out.
	StallsOnly bool
	Warnings   []string
	Rankings   []ranking
	Latency    []latencyRow
	Coverage   []coverage
	// MoreCoverage counts the traces that Coverage leaves out.
	MoreCoverage int
}

type group struct {
	Headline, Tone string
	Longest        story
	// Variants are the findings that Longest cannot stand for, and More counts those left out.
	Variants []variant
	More     int
}

type variant struct {
	ID           int
	Summary, Fix string
}

type ranking struct {
	Title string
	Ranks []diagnose.Rank
	Most  int64
	More  int
}

type latencyRow struct {
	Stage, Driver       string
	Count               int64
	P50, P99, P999, Max time.Duration
}

type coverage struct {
	Name, About, Clock string
	Seen, Unseen       []string
	Flawed, Open       bool
}

func newOverview(r *diagnose.Report, mostHosts int) overview {
	o := overview{
		Verdict: r.Verdict, Tone: "quiet", Recorded: describeJob(r), Version: r.Job.Hosts[0].Meta.Version,
		Warnings: firstSentences(r.Job.Warnings),
	}
	several := r.Job.SeveralMachines()
	var minor []*diagnose.Group
	for i, g := range r.Groups {
		shown := &group{Headline: g.Headline, Tone: toneOf(g.Longest), Longest: newStory(r.Job, g.Longest, several)}
		variants, more := g.Variants(mostVariants)
		for _, v := range variants {
			shown.Variants = append(shown.Variants, variant{v.ID, clip(v.Summary), clip(v.Fix)})
		}
		switch shown.More = more; {
		case i == 0:
			o.Main, o.Tone = shown, shown.Tone
		case g.Minor:
			o.Minor, minor = append(o.Minor, shown), append(minor, g)
		default:
			o.Others = append(o.Others, shown)
		}
	}
	o.MinorHeadline = text.Fold(minor)
	if several {
		o.addRanking("By host", r.HostRanking)
	}
	if several || len(r.PairRanking) > 1 {
		o.addRanking("By connection", r.PairRanking)
	}
	for _, l := range r.Latency {
		at := func(percent float64) time.Duration { return time.Duration(l.Percentile(percent)) }
		o.Latency = append(o.Latency, latencyRow{l.Stage, l.Driver, l.Histogram.TotalCount(), at(50), at(99), at(99.9), time.Duration(l.Max)})
	}
	for _, c := range r.Coverage {
		o.StallsOnly = o.StallsOnly || c.Host.KeptStallsOnly()
		o.Coverage = append(o.Coverage, coverage{
			Name: c.Name(), About: describeTrace(r.Job, c.Host), Clock: describeClock(c.Host.Clock), Seen: firstSentences(c.Seen), Unseen: firstSentences(c.Unseen),
			Flawed: !c.Host.Complete || c.Host.LostEvents > 0, Open: len(r.Coverage) <= mostOpenHosts,
		})
	}
	if o.MoreCoverage = max(len(o.Coverage)-mostHosts, 0); o.MoreCoverage > 0 {
		flawed := slices.DeleteFunc(slices.Clone(o.Coverage), func(c coverage) bool { return !c.Flawed })
		sound := slices.DeleteFunc(o.Coverage, func(c coverage) bool { return c.Flawed })
		o.Coverage = head(append(flawed, sound...), mostHosts)
	}
	return o
}

func (o *overview) addRanking(title string, ranks []diagnose.Rank) {
	if len(ranks) > 0 {
		shown := head(ranks, mostRanks)
		o.Rankings = append(o.Rankings, ranking{title, shown, int64(ranks[0].Total), len(ranks) - len(shown)})
	}
}

func head[T any](list []T, most int) []T { return list[:min(len(list), most)] }

func firstSentences(sentences []string) []string {
	shown := clipAll(head(sentences, mostSentences))
	if more := len(sentences) - len(shown); more > 0 {
		shown = append(shown, fmt.Sprintf("And %d more: report --json lists them all.", more))
	}
	return shown
}

// clip makes a traced program's text visible, and bounds it.
func clip(s string) string {
	const longest = 1000
	if len(s) > longest {
		s = strings.ToValidUTF8(s[:longest], "") + "…"
	}
	return text.Safe(s)
}

func clipAll(list []string) []string {
	clipped := make([]string, len(list))
	for i, s := range list {
		clipped[i] = clip(s)
	}
	return clipped
}

// toneOf keeps the colour of a fault for findings in which something is known to have gone wrong.
func toneOf(f *diagnose.Finding) string {
	if f.CausedBy != nil || f.Cause == rules.PeerLate || f.Cause == rules.Undetermined {
		return "waiting"
	}
	return "fault"
}

func describeJob(r *diagnose.Report) string {
	job := r.Job
	var events int64
	for _, host := range job.Hosts {
		events += host.Events
	}
	where := job.Hosts[0].Name
	if len(job.Hosts) > 1 {
		where = units.Count(len(job.Hosts), "trace")
	}
	return strings.Join([]string{where, job.WallTime(job.Span().Start).Format(wallTime), r.Length(), units.Count(events, "event")}, " · ")
}

func describeClock(clock merge.Clock) string {
	switch {
	case clock.WallClock:
		return "placed by its wall clock, which is assumed right to within " + units.Duration(clock.Error)
	case clock.Error > 0:
		return "clock aligned to within " + units.Duration(clock.Error)
	}
	return ""
}
