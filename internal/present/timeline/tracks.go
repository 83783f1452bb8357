package timeline

import (
	"cmp"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/present/scope"
	"github.com/rdmatrace/rdmatrace/internal/present/tracks"
)

// For each line of context, the listing has room for so many tracks and states.
const (
	tracksPerContext = 2
	statesPerContext = 8
)

// chooseTracks reaches one reading beyond the finding, to show what came before it and after. Its own process goes first.
func chooseTracks(job *merge.Job, f *diagnose.Finding, concerned scope.Set, options Options) (shown []*tracks.Track, omitted int) {
	window := model.Span{Start: f.Start, End: f.End()}.Widen(time.Duration(f.Host.Meta.QueuePeriod))
	context := min(max(options.Context, DefaultContext), 1<<20)
	choice := tracks.Choose(job, tracks.Request{
		Findings: []*diagnose.Finding{f}, Scopes: []scope.Set{concerned}, Others: options.All, Window: &window,
		Tracks: tracksPerContext * context, States: statesPerContext * context,
	})
	own := func(t *tracks.Track) bool { return t.Host == f.Host && t.PID == f.PID }
	shown = slices.DeleteFunc(slices.Clone(choice.Tracks), func(t *tracks.Track) bool { return !own(t) })
	return append(shown, slices.DeleteFunc(choice.Tracks, own)...), choice.OmittedTracks
}

func hostsOf(lines []line, shown []*tracks.Track) (hosts []*merge.Host) {
	for _, l := range lines {
		hosts = append(hosts, l.host)
	}
	for _, t := range shown {
		hosts = append(hosts, t.Host)
	}
	return hosts
}

// tracks has a table of its own. Among the events, times that are good to a reading would suggest an order that is not known.
func (p *printer) tracks(shown []*tracks.Track, omitted int) {
	if len(shown) == 0 {
		return
	}
	const fromTitle, toTitle = "From (ms)", "To (ms)"
	stamp := func(at int64) string {
		return fmt.Sprintf("%+d", time.Duration(at-p.finding.Start).Round(time.Millisecond).Milliseconds())
	}
	nameWidth, timeWidth, within := 0, len(fromTitle), time.Duration(0)
	for _, t := range shown {
		nameWidth = max(nameWidth, utf8.RuneCountInString(trackName(t)))
		for _, s := range t.Stretches {
			timeWidth, within = max(timeWidth, len(stamp(s.Start)), len(stamp(s.End))), max(within, s.Within)
		}
	}
	lead := func(name, from, to string) string {
		return fmt.Sprintf("  %-*s  %*s  %*s  ", nameWidth, name, timeWidth, from, timeWidth, to)
	}
	p.blank()
	words := "Queues and threads, as readings found them. A depth is known only while its queue stands still."
	if within > 0 {
		words += fmt.Sprintf(" Changes are dated to within %s.", units.Duration(within))
	}
	p.paragraph(plain, "", words)
	p.blank()
	p.paragraph(bold, lead("", fromTitle, toTitle), "State")
	for i, t := range shown {
		if i == 0 || t.Host != shown[i-1].Host || t.PID != shown[i-1].PID {
			p.paragraph(bold, "", p.process(t))
		}
		name := trackName(t)
		for _, s := range t.Stretches {
			p.paragraph(styleOf(s), lead(name, stamp(s.Start), stamp(s.End)), clip(s.Words))
			name = ""
		}
	}
	if omitted > 0 {
		p.paragraph(faint, "", fmt.Sprintf("(%s left out; --context shows more)", units.Count(omitted, "track")))
	}
}

func trackName(t *tracks.Track) string {
	if t.Sort == scope.QP {
		return fit(t.Owner()) + " " + t.Of
	}
	return fit(t.Owner())
}

func (p *printer) process(t *tracks.Track) string {
	name := fmt.Sprintf("pid %d", t.PID)
	if known := cmp.Or(t.Rank(), clip(t.Program())); known != "" {
		name = fmt.Sprintf("%s (%s)", known, name)
	}
	if label := p.labels[t.Host.Name]; label != "" {
		name += " on " + label
	}
	return name
}

func styleOf(s tracks.Stretch) string {
	switch {
	case s.Pending, s.Activity != nil && s.Activity.Held():
		return red
	case s.Look == tracks.Moving, s.Look == tracks.Omitted:
		return faint
	}
	return plain
}
