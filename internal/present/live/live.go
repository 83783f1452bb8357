// Package live tells of stalls while they last, by running the report's own analysis on the events so far.
package live

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// memory is how long a finished stall is kept, for the findings that may point at it.
const memory = int64(10 * time.Second)

// Watcher turns a recording's notable events into lines of news.
type Watcher struct {
	meta       event.Meta
	summarizer *model.Summarizer
	news       news
	alerts     alerts
	threshold  time.Duration
	// unsettled is true while there may be news without any further trouble: a hang can get a cause.
	unsettled bool
	// Harmless events matter only while a stall was unfinished at the last analysis, or until trouble is forgotten.
	hanging       bool
	troubledUntil int64
	// latest is the time of the latest event, and heard is when that came. stirred is that of the latest which called for an analysis.
	latest, stirred int64
	heard           time.Time
	forgot          int64
	// job is the last pairing of the QPs, or nil if that is out of date.
	job *merge.Job

	pending backlog
}

// New makes a Watcher for the recording that has this header.
func New(header trace.Header) (*Watcher, error) {
	var meta event.Meta
	if err := json.Unmarshal(header.Meta, &meta); err != nil {
		return nil, fmt.Errorf("read the trace's header: %w", err)
	}
	return &Watcher{meta: meta, summarizer: model.NewSummarizer(meta, model.Options{NoLatency: true, Sieved: true}), news: news{topics: map[topic]*told{}}}, nil
}

// Add takes an event. It is quick, and may be called while Poll runs.
func (w *Watcher) Add(e *trace.Event) {
	if e.Kind != event.KindMark {
		w.pending.add(e)
	}
}

// Poll gives the news since the last call. Its lines hold text from the traced program.
func (w *Watcher) Poll() []string {
	now := w.catchUp()
	defer w.forget(now)
	if !w.unsettled && !w.news.due(now) {
		return nil
	}
	findings, ready := w.analyse(now)
	return w.news.tell(findings, now, ready)
}

// analyse gives the findings so far, and a test of whether one is ready to be told.
func (w *Watcher) analyse(now int64) ([]*diagnose.Finding, func(*diagnose.Finding) bool) {
	summary := w.summarizer.Summary()
	w.threshold = summary.Threshold
	findings := diagnose.Findings(w.paired(summary))
	// What has only just happened may still get its counter sample, or its peer's side.
	fresh := func(f *diagnose.Finding) bool {
		return f.Ongoing && f.Duration < brief || !f.Ongoing && now-f.End() < summary.Meta.CounterPeriod
	}
	w.hanging = slices.ContainsFunc(findings, func(f *diagnose.Finding) bool { return f.Ongoing })
	w.unsettled = slices.ContainsFunc(findings, func(f *diagnose.Finding) bool { return fresh(f) || f.Ongoing && now-w.stirred < memory })
	return findings, func(f *diagnose.Finding) bool { return !fresh(f) && f.CausedBy == nil }
}

// catchUp takes in the events that have come, and gives the time that the recording has reached.
func (w *Watcher) catchUp() int64 {
	count := w.pending.drain(func(e *trace.Event) {
		w.summarizer.Add(e)
		w.latest = max(w.latest, e.Time)
		if w.stirs(e) {
			w.unsettled, w.stirred = true, w.latest
		}
	})
	if count > 0 || w.heard.IsZero() {
		w.heard = time.Now()
		return w.latest
	}
	// On a device with no counters to sample, nothing at all is recorded during a hang.
	now := w.latest + int64(time.Since(w.heard))
	w.summarizer.Advance(now)
	return now
}

func (w *Watcher) forget(now int64) {
	// Forgetting visits every QP, so a large job's is spaced further.
	const restPerQP = int64(10 * time.Millisecond)
	if now-w.forgot >= max(memory/10, int64(w.summarizer.LiveQPs())*restPerQP) {
		w.forgot, w.job = now, nil
		w.summarizer.Forget(now - memory)
		w.news.forget(now)
	}
}
