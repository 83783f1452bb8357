// Package perfetto writes a job as a protobuf TrackEvent trace, for Perfetto's viewer.
package perfetto

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/present/fields"
	"github.com/rdmatrace/rdmatrace/trace"
)

// DefaultLimit is a number of events that keeps the file under 50 MB, which a browser opens easily.
const DefaultLimit = 300_000

// Write draws the findings and at most limit events, or all events if limit is 0. Past the limit it
// keeps the events around findings. It returns how many it left out.
func Write(w io.Writer, report *diagnose.Report, limit int64) (omitted int64, err error) {
	job := report.Job
	span := job.Span()
	p := &packets{out: bufio.NewWriterSize(w, 64<<10), shift: max(-span.Start, 0)}
	overview := p.newGroup(1, "Findings")
	for _, finding := range report.Findings {
		drawFinding(p, overview, finding)
	}
	painters, err := newPainters(p, job)
	if err != nil {
		return 0, err
	}
	states := drawTracks(report, painters, limit)
	selection := newSelection(report, limit, states, func(host *merge.Host, e *trace.Event) { painters[host].draw(e) })
	err = job.EachShown(func(host *merge.Host, e *trace.Event) error {
		if painters[host].learn(e); !fields.BeginsState(e) {
			selection.offer(host, e)
		}
		// An empty write costs nothing, and tells of an earlier one that failed.
		_, err := p.out.Write(nil)
		return err
	})
	if err != nil {
		return 0, err
	}
	omitted = selection.offered - selection.drawn + states.omitted
	verdict := named(report.Verdict).annotateString("warnings", strings.Join(job.Warnings, "\n"))
	p.slice(overview.track("Verdict"), span.Start, span.End, verdict)
	if omitted > 0 {
		note := fmt.Sprintf("%d events are left out: an empty stretch away from a finding was not idle", omitted)
		p.slice(overview.track("Detail"), span.Start, span.End, named(note))
	}
	if states.omittedTracks > 0 {
		note := fmt.Sprintf("%d tracks of queues and threads are left out", states.omittedTracks)
		p.slice(overview.track("Detail"), span.Start, span.End, named(note))
	}
	return omitted, p.out.Flush()
}

func drawFinding(p *packets, overview *group, f *diagnose.Finding) {
	event := named(fmt.Sprintf("%s (%s)", f.Cause, f.Confidence)).
		annotateInt("id", int64(f.ID)).
		annotateString("call", f.Call).
		annotateString("comm", f.Comm).
		annotateInt("tid", f.TID).
		annotateString("summary", f.Summary).
		annotateString("evidence", strings.Join(f.Evidence, "\n")).
		annotateString("advice", f.Advice)
	if f.Rank != nil {
		event = event.annotateInt("rank", *f.Rank)
	}
	if f.CausedBy != nil {
		event = event.annotateInt("caused_by", int64(f.CausedBy.ID))
	}
	if f.Estimated {
		event = event.annotateString("duration", "estimated")
	} else if f.Ongoing {
		event = event.annotateString("duration", "had not ended")
	}
	p.slice(overview.track("Findings on "+f.Host.Name), f.Start, f.End(), event)
}

// newPainters gives each trace a painter, and each machine a group.
func newPainters(p *packets, job *merge.Job) (map[*merge.Host]*painter, error) {
	painters := map[*merge.Host]*painter{}
	groups := map[string]*group{}
	shared := newFlows(job)
	for _, host := range job.Hosts {
		catalog, err := fields.Read(host)
		if err != nil {
			return nil, err
		}
		if groups[host.Name] == nil {
			groups[host.Name] = p.newGroup(len(groups)+2, heading(host))
		}
		painters[host] = newPainter(p, groups[host.Name], host, catalog, shared)
	}
	return painters, nil
}

func heading(host *merge.Host) string {
	switch {
	case host.Clock.WallClock:
		return host.Name + " (clock not aligned)"
	case host.Clock.Error > 0:
		return fmt.Sprintf("%s (clock ±%v)", host.Name, host.Clock.Error)
	}
	return host.Name
}
