// Package analysis diagnoses rdmatrace's recordings, as 'rdmatrace report' does, and gives the findings as values.
// It needs neither root nor cgo, and runs on any system.
package analysis

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
)

// Options adjusts a diagnosis. The zero value uses each recording's own settings.
type Options struct {
	// Stall is the shortest wait that counts as a stall.
	Stall time.Duration
	// Since and Until leave out the stalls that ended before the one, or began after the other.
	Since, Until time.Time
}

// Report is the diagnosis of some recordings, taken as one job.
type Report struct {
	// Verdict is the whole report in one line. Where there is no finding, it says what could not be seen.
	Verdict string
	// Judged is false if a cut or a loss could hide a finding. The verdict then says which.
	Judged bool
	// Findings are in time order. Of one cause in one program, they are the longest 1000.
	Findings []*Finding
	// Folded counts the repeats beyond those.
	Folded int
	// Warnings are about the files: one that was cut short or given twice, or hosts that share no traffic.
	Warnings []string
	// Unseen says, a sentence each, what the recordings could not see. A fault there has no finding.
	Unseen []string
}

// Finding is one stall, hang or failure. Its text may come from the traced program: escape it before showing it.
type Finding struct {
	// ID counts from 1, as in 'rdmatrace timeline --finding'.
	ID int
	// Cause is a name such as "rnr-retry", and Confidence is "confirmed", "likely" or "none".
	Cause, Confidence string
	// Subject is what stalled: "thread", "queue", "connection" or "kernel".
	Subject string
	Host    string
	// PID and TID are 0 where the evidence fits several processes, unless those are the two ends of one connection.
	// Device and QPN are zero where it fits no QP, or several.
	PID, TID int64
	Comm     string
	Device   string
	QPN      int64
	// Rank is the number that a launcher gave the process, or nil.
	Rank *int64
	// Start is on the first host's wall clock.
	Start    time.Time
	Duration time.Duration
	// Estimated marks a duration that was inferred from timers. Ongoing marks a stall that outlasted the recording.
	Estimated, Ongoing bool
	// CausedBy is the root that this is a consequence of, or nil. WaitsOn are the direct edges, which may form a cycle.
	CausedBy *Finding
	WaitsOn  []*Finding
	// Summary and Advice are for people, and their wording may change.
	Summary, Advice string
	Facts           []Fact
}

// Fact is one piece of evidence.
type Fact struct {
	// Kind is a name such as "rnr-timer".
	Kind string
	// JSON is the object that 'rdmatrace report --json' prints for it.
	JSON json.RawMessage
}

// Diagnose reads traces, folders of traces and bundles, and names the cause of every stall in them.
func Diagnose(paths []string, options Options) (*Report, error) {
	if options.Stall < 0 {
		return nil, fmt.Errorf("the Stall option is %v: give a positive duration, or 0 for the recording's own", options.Stall)
	}
	job, err := merge.Load(paths, model.Options{Threshold: options.Stall, Window: model.Window{Since: options.Since, Until: options.Until}})
	if err != nil {
		return nil, err
	}
	diagnosis := diagnose.Diagnose(job)
	report := &Report{Verdict: diagnosis.Verdict, Judged: diagnosis.Judged, Folded: diagnosis.Folded, Warnings: job.Warnings}
	for _, host := range job.Hosts {
		for _, warning := range host.Warnings {
			report.Warnings = append(report.Warnings, host.Source.Name+": "+warning)
		}
	}
	for _, coverage := range diagnosis.Coverage {
		for _, unseen := range coverage.Unseen {
			report.Unseen = append(report.Unseen, coverage.Host.Name+": "+unseen)
		}
	}
	for _, f := range diagnosis.Findings {
		converted, err := convert(job, f)
		if err != nil {
			return nil, err
		}
		report.Findings = append(report.Findings, converted)
	}
	for i, f := range diagnosis.Findings {
		if f.CausedBy != nil {
			report.Findings[i].CausedBy = report.Findings[f.CausedBy.ID-1]
		}
		for _, other := range f.WaitsOn {
			report.Findings[i].WaitsOn = append(report.Findings[i].WaitsOn, report.Findings[other.ID-1])
		}
	}
	return report, nil
}

func convert(job *merge.Job, f *diagnose.Finding) (*Finding, error) {
	out := &Finding{
		ID: f.ID, Cause: string(f.Cause), Confidence: string(f.Confidence), Subject: string(f.Kind),
		Host: f.Host.Name, PID: f.PID, TID: f.TID, Rank: f.Rank, Comm: f.Comm, Start: job.WallTime(f.Start), Duration: f.Duration,
		Estimated: f.Estimated, Ongoing: f.Ongoing, Summary: f.Summary, Advice: f.Advice,
	}
	if f.QP != nil {
		out.Device, out.QPN = f.QP.DeviceName, f.QP.QPN
	}
	for _, known := range f.Facts {
		tagged := fact.Tagged{Fact: known}
		encoded, err := tagged.MarshalJSON()
		if err != nil {
			return nil, err
		}
		out.Facts = append(out.Facts, Fact{tagged.Kind(), encoded})
	}
	return out, nil
}
