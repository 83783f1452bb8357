// Package jsonreport writes a diagnosis as JSON. Scripts depend on its keys: only add to them.
package jsonreport

import (
	"encoding/json"
	"io"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/compare"
	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/analyse/snapshot"
	"github.com/rdmatrace/rdmatrace/internal/present/text"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

const schemaVersion = 1

type report struct {
	Schema      int       `json:"schema"`
	Verdict     string    `json:"verdict"`
	Judged      bool      `json:"judged"`
	Warnings    []string  `json:"warnings"`
	Hosts       []host    `json:"hosts"`
	Findings    []finding `json:"findings"`
	Folded      []folded  `json:"folded"`
	Gaps        []gap     `json:"gaps"`
	Latency     []latency `json:"latency"`
	HostRanking []rank    `json:"host_ranking"`
	PairRanking []rank    `json:"pair_ranking"`
}

type snapshotReport struct {
	report
	Processes []snapshot.Process `json:"processes"`
}

type host struct {
	Name       string   `json:"name"`
	Events     int64    `json:"events"`
	LostEvents int64    `json:"lost_events"`
	Complete   bool     `json:"complete"`
	ClockError int64    `json:"clock_error_ns"`
	Seen       []string `json:"seen"`
	Unseen     []string `json:"unseen"`
}

type finding struct {
	ID          int                 `json:"id"`
	Cause       rules.Cause         `json:"cause"`
	Confidence  diagnose.Confidence `json:"confidence"`
	CausedBy    *int                `json:"caused_by"`
	WaitsOn     []int               `json:"waits_on"`
	Subject     model.SubjectKind   `json:"subject"`
	Host        string              `json:"host"`
	PID         int64               `json:"pid"`
	TID         int64               `json:"tid"`
	Rank        *int64              `json:"rank"`
	Comm        string              `json:"comm"`
	Call        string              `json:"call"`
	Start       int64               `json:"start_ns"`
	Time        string              `json:"time"`
	Duration    int64               `json:"duration_ns"`
	Estimated   bool                `json:"estimated"`
	Ongoing     bool                `json:"ongoing"`
	Summary     string              `json:"summary"`
	Evidence    []string            `json:"evidence"`
	RuledOut    []string            `json:"ruled_out"`
	NotExcluded []string            `json:"not_excluded"`
	Advice      string              `json:"advice"`
	Device      string              `json:"device,omitempty"`
	QPN         int64               `json:"qpn,omitempty"`
	Stack       []event.Frame       `json:"stack"`
	Facts       []fact.Tagged       `json:"facts"`
}

// folded is the repeats of one kind that are not among the findings. Like is one that is.
type folded struct {
	Cause rules.Cause `json:"cause"`
	Like  int         `json:"like"`
	Count int         `json:"count"`
	Total int64       `json:"total_ns"`
}

type gap struct {
	Host   string          `json:"host"`
	From   string          `json:"from"`
	To     string          `json:"to"`
	Reason merge.GapReason `json:"reason"`
}

type latency struct {
	Stage  string `json:"stage"`
	Driver string `json:"driver"`
	Count  int64  `json:"count"`
	P50    int64  `json:"p50_ns"`
	P99    int64  `json:"p99_ns"`
	P999   int64  `json:"p999_ns"`
	Max    int64  `json:"max_ns"`
}

type rank struct {
	Name   string `json:"name"`
	Stalls int    `json:"stalls"`
	Total  int64  `json:"total_ns"`
}

// Write prints one object.
func Write(w io.Writer, r *diagnose.Report) error { return encode(w, reportOf(r)) }

// WriteSnapshot prints the same object, with the processes added.
func WriteSnapshot(w io.Writer, s *snapshot.Snapshot) error {
	return encode(w, snapshotReport{reportOf(s.Report), s.Processes})
}

// WriteComparison prints one object.
func WriteComparison(w io.Writer, c *compare.Comparison) error { return encode(w, c) }

// Alert gives one finding as a report has it, with a count of those that were passed over. Its start is given,
// since the wall clock may have been set in the months since the recording began.
// It is judged apart from the others, so it has no id and points at none.
func Alert(f *diagnose.Finding, start time.Time, suppressed int) ([]byte, error) {
	alert := struct {
		finding
		Suppressed int `json:"suppressed"`
	}{convert(f), suppressed}
	alert.ID, alert.WaitsOn, alert.Time = 0, []int{}, start.UTC().Format(time.RFC3339Nano)
	encoded, err := json.Marshal(alert)
	return append(text.SafeJSON(encoded), '\n'), err
}

func reportOf(r *diagnose.Report) report {
	out := report{
		Schema: schemaVersion, Verdict: r.Verdict, Judged: r.Judged, Warnings: list(r.Job.Warnings), Hosts: hosts(r),
		Findings: []finding{}, Folded: []folded{}, Gaps: []gap{},
		Latency: []latency{}, HostRanking: ranks(r.HostRanking), PairRanking: ranks(r.PairRanking),
	}
	for _, f := range r.Findings {
		out.Findings = append(out.Findings, convert(f))
		if f.Folded.Count > 0 {
			out.Folded = append(out.Folded, folded{f.Cause, f.ID, f.Folded.Count, int64(f.Folded.Total)})
		}
	}
	for _, g := range r.Job.Gaps {
		out.Gaps = append(out.Gaps, gap{g.Host, g.From.Format(time.RFC3339Nano), g.To.Format(time.RFC3339Nano), g.Reason})
	}
	for _, l := range r.Latency {
		out.Latency = append(out.Latency,
			latency{l.Stage, l.Driver, l.Histogram.TotalCount(), l.Percentile(50), l.Percentile(99), l.Percentile(99.9), l.Max})
	}
	return out
}

func encode(w io.Writer, out any) error {
	encoded, err := json.MarshalIndent(out, "", "  ")
	if err == nil {
		_, err = w.Write(append(text.SafeJSON(encoded), '\n'))
	}
	return err
}

// hosts has an entry for each machine, however many traces came from it.
func hosts(r *diagnose.Report) []host {
	all, places := []host{}, map[string]int{}
	for _, coverage := range r.Coverage {
		from := coverage.Host
		i, listed := places[from.Name]
		if !listed {
			i, places[from.Name] = len(all), len(all)
			all = append(all, host{Name: from.Name, Complete: true, Seen: []string{}, Unseen: []string{}})
		}
		h := &all[i]
		h.Events += from.Events
		h.LostEvents += from.LostEvents
		h.Complete = h.Complete && from.Complete
		h.ClockError = max(h.ClockError, int64(from.Clock.Error))
		h.Seen, h.Unseen = appendNew(h.Seen, coverage.Seen), appendNew(h.Unseen, coverage.Unseen)
	}
	return all
}

// appendNew leaves out what another trace of the host has said.
func appendNew(sentences, more []string) []string {
	said := sentences
	for _, sentence := range more {
		if !slices.Contains(said, sentence) {
			sentences = append(sentences, sentence)
		}
	}
	return sentences
}

func convert(f *diagnose.Finding) finding {
	out := finding{
		ID: f.ID, Cause: f.Cause, Confidence: f.Confidence, Host: f.Host.Name, PID: f.PID, TID: f.TID, Rank: f.Rank, Comm: f.Comm,
		Call: f.Call, Start: f.Start, Duration: int64(f.Duration), Estimated: f.Estimated, Ongoing: f.Ongoing,
		Summary: f.Summary, Evidence: list(f.Evidence), RuledOut: list(f.RuledOut), NotExcluded: list(f.NotExcluded),
		Advice: f.Advice, Stack: list(f.Stack), Subject: f.Kind, WaitsOn: []int{}, Facts: []fact.Tagged{},
	}
	out.Time = f.Time().Format(time.RFC3339Nano)
	for _, other := range f.WaitsOn {
		out.WaitsOn = append(out.WaitsOn, other.ID)
	}
	for _, known := range f.Facts {
		out.Facts = append(out.Facts, fact.Tagged{Fact: known})
	}
	if f.CausedBy != nil {
		out.CausedBy = &f.CausedBy.ID
	}
	if f.QP != nil {
		out.Device, out.QPN = f.QP.DeviceName, f.QP.QPN
	}
	return out
}

func ranks(from []diagnose.Rank) []rank {
	all := []rank{}
	for _, r := range from {
		all = append(all, rank{r.Name, r.Stalls, int64(r.Total)})
	}
	return all
}

// list makes an empty list print as [], not null.
func list[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}
