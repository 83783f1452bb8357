package html

import (
	"cmp"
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
	mostGroups    = 3
	mostRanks     = 10
	mostSteps     = 40
	mostFrames    = 16
	mostSentences = 24
	// mostOpenHosts is the most hosts whose coverage starts unfolded.
	mostOpenHosts = 4
)

// overview is the part of the page that needs no script.
type overview struct {
	Verdict, Tone, Recorded, Version string
	// Main is the first group, or nil.
	Main *group
	// Others follow it, and Lesser are folded away behind those.
	Others, Lesser []*group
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
	Count          int
	Longest        story
}

// story is a finding in words. The scripts are given these too.
type story struct {
	ID          int         `json:"id"`
	Cause       string      `json:"cause"`
	Length      string      `json:"length"`
	Summary     string      `json:"summary"`
	Evidence    []string    `json:"evidence"`
	RuledOut    string      `json:"ruledOut"`
	NotExcluded string      `json:"notExcluded"`
	Advice      string      `json:"advice"`
	Steps       []storyLine `json:"steps"`
	ClockNote   string      `json:"clockNote"`
	Stack       []string    `json:"stack"`
}

type storyLine struct {
	// At is from the start of the finding, and Time the same in words.
	At    int64  `json:"at"`
	Time  string `json:"time"`
	Actor string `json:"actor"`
	Text  string `json:"text"`
	// Gap is the pause before this step, if that took most of the finding.
	Gap string `json:"gap,omitempty"`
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
	Name, Clock  string
	Seen, Unseen []string
	Flawed, Open bool
}

func newOverview(r *diagnose.Report, mostHosts int) overview {
	o := overview{
		Verdict: r.Verdict, Tone: "quiet", Recorded: describeJob(r.Job), Version: r.Job.Hosts[0].Meta.Version,
		Warnings: firstSentences(r.Job.Warnings),
	}
	several := r.Job.SeveralMachines()
	for _, g := range r.Groups {
		o.Others = append(o.Others, &group{g.Headline, toneOf(g.Longest), len(g.Findings), newStory(g.Longest, several)})
	}
	if len(o.Others) > 0 {
		o.Main, o.Others, o.Tone = o.Others[0], o.Others[1:], o.Others[0].Tone
	}
	if len(o.Others) > mostGroups+1 {
		o.Others, o.Lesser = o.Others[:mostGroups], o.Others[mostGroups:]
	}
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
			Name: c.Host.Name, Clock: describeClock(c.Host.Clock), Seen: firstSentences(c.Seen), Unseen: firstSentences(c.Unseen),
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

func describeJob(job *merge.Job) string {
	var events int64
	for _, host := range job.Hosts {
		events += host.Events
	}
	where := job.Hosts[0].Name
	if len(job.Hosts) > 1 {
		where = units.Count(len(job.Hosts), "trace")
	}
	span := job.Span()
	return strings.Join([]string{where, job.WallTime(span.Start).Format("2006-01-02 15:04:05 UTC"),
		units.Duration(span.Duration()), units.Count(events, "event")}, " · ")
}

// describePlace reads like "node7 client 412 in ibv_get_cq_event".
func describePlace(f *diagnose.Finding, several bool) string {
	place := fmt.Sprintf("%s %d", cmp.Or(f.Comm, "thread"), f.TID)
	if f.TID == 0 {
		place = ""
	}
	if f.Rank != nil {
		place = strings.TrimSuffix(fmt.Sprintf("rank %d, %s", *f.Rank, place), ", ")
	}
	if several || place == "" {
		place = strings.TrimSpace(f.Host.Name + " " + place)
	}
	if f.Call != "" {
		place += " in " + f.Call
	}
	return clip(place)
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

func newStory(f *diagnose.Finding, several bool) story {
	s := story{
		ID: f.ID, Cause: string(f.Cause), Length: units.Duration(f.Duration), Summary: clip(f.Summary),
		Evidence: firstSentences(f.Evidence), Advice: clip(f.Advice), Steps: []storyLine{}, Stack: []string{},
		RuledOut: clip(strings.Join(f.RuledOut, "; ")), NotExcluded: clip(strings.Join(f.NotExcluded, "; ")),
	}
	if f.Estimated {
		s.Length = "about " + s.Length
	}
	if f.Ongoing {
		s.Length += " " + f.Unfinished()
	}
	s.addSteps(f, several)
	for _, frame := range head(f.Stack, mostFrames) {
		s.Stack = append(s.Stack, clip(frame.String()))
	}
	return s
}

func (s *story) addSteps(f *diagnose.Finding, several bool) {
	var clockError time.Duration
	steps := head(f.Story, mostSteps)
	var busyUntil int64
	for i, from := range steps {
		to := storyLine{At: from.Time - f.Start, Time: fmt.Sprintf("%+.3f ms", float64(from.Time-f.Start)/1e6), Actor: clip(from.Actor), Text: clip(from.Text)}
		if several {
			to.Actor = clip(from.Host.Name) + " " + to.Actor
		}
		if pause := time.Duration(from.Time - busyUntil); i > 0 && pause > max(f.Duration/4, time.Millisecond) {
			to.Gap = units.Duration(pause)
		}
		if i == 0 || from.Until > busyUntil {
			busyUntil = from.Until
		}
		for _, earlier := range steps[:i] {
			clockError = max(clockError, merge.ErrorBetween(from.Host, earlier.Host))
		}
		s.Steps = append(s.Steps, to)
	}
	if more := len(f.Story) - len(steps); more > 0 {
		s.Steps = append(s.Steps, storyLine{At: int64(f.Duration), Text: "and " + units.Count(more, "later step")})
	}
	if clockError > 0 {
		s.ClockNote = fmt.Sprintf("Steps on different hosts less than %s apart may have come in either order.", units.Duration(clockError))
	}
}
