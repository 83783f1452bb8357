// Package live tells of stalls while they last, by running the report's own analysis on the events so far.
package live

import (
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/event"
	"github.com/rdmatrace/rdmatrace/internal/merge"
	"github.com/rdmatrace/rdmatrace/internal/stall"
	"github.com/rdmatrace/rdmatrace/internal/units"
	"github.com/rdmatrace/rdmatrace/trace"
)

const (
	// memory is how long a finished stall is kept, for the findings that may point at it.
	memory = int64(10 * time.Second)
	// A thread's news of one cause is told once, and then again after a silence that doubles each time.
	firstSilence   = int64(5 * time.Second)
	longestSilence = int64(10 * time.Minute)
	// linesPerPoll bounds what many threads can say at once.
	linesPerPoll = 5
	// backlog bounds the events that wait for the next poll.
	backlog = 1 << 16
)

// Watcher turns a recording's notable events into lines of news.
type Watcher struct {
	summarizer *stall.Summarizer
	topics     map[topic]*told
	// unsettled is true while there may be news without any further trouble: a hang can get a cause.
	unsettled bool

	mutex   sync.Mutex
	pending []trace.Event
}

type topic struct {
	tid   int64
	cause diagnose.Cause
}

// told is what has been said on a topic.
type told struct {
	// start is that of the latest finding, and heard when one was last seen.
	start, heard   int64
	until, silence int64
	unsaid         int
}

// New makes a Watcher for the recording that has this header.
func New(header trace.Header) (*Watcher, error) {
	var meta event.Meta
	if err := json.Unmarshal(header.Meta, &meta); err != nil {
		return nil, fmt.Errorf("read the trace's header: %w", err)
	}
	return &Watcher{summarizer: stall.NewSummarizer(meta, stall.Options{}), topics: map[topic]*told{}}, nil
}

// Add takes an event. It is quick, and may be called while Poll runs.
func (w *Watcher) Add(e *trace.Event) {
	if e.Kind == event.KindMark {
		return
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	switch n := len(w.pending); {
	case n < backlog:
		w.pending = append(w.pending, *e)
	case n == backlog:
		w.pending = append(w.pending, event.New(e.Time, event.Lost{Count: 1, Reason: event.LostNotWritten}))
	default:
		// The analysis must know what it has not seen.
		lost := &w.pending[backlog]
		event.As[event.Lost](lost).Window += e.Time - lost.Time
		lost.Time = e.Time
	}
}

// Poll gives the news since the last call. Its lines hold text from the traced program.
func (w *Watcher) Poll() []string {
	w.mutex.Lock()
	events := w.pending
	w.pending = nil
	w.mutex.Unlock()
	for i := range events {
		w.summarizer.Add(&events[i])
		w.unsettled = w.unsettled || events[i].Kind != event.KindSample
	}
	if !w.unsettled {
		return nil
	}
	summary := w.summarizer.Summary()
	report := diagnose.Diagnose(merge.Single(summary))
	var lines []string
	w.unsettled = false
	for _, f := range report.Findings {
		// What has only just happened may still get its counter sample, or its peer's side.
		fresh := summary.End-f.End() < summary.Meta.CounterPeriod && !f.Ongoing
		w.unsettled = w.unsettled || fresh || f.Ongoing && summary.End-f.Start < memory
		if fresh || f.CausedBy != nil {
			continue
		}
		if line, news := w.consider(f, summary.End, len(lines) < linesPerPoll); news {
			lines = append(lines, line)
		}
	}
	w.forget(summary.End)
	return lines
}

func (w *Watcher) consider(f *diagnose.Finding, now int64, room bool) (string, bool) {
	key := topic{f.TID, f.Cause}
	if f.Cause == diagnose.Undetermined {
		key.cause = diagnose.PeerLate
	}
	t := w.topics[key]
	if t == nil {
		t = &told{silence: firstSilence, start: f.Start - 1}
		w.topics[key] = t
	}
	t.heard = now
	if f.Start <= t.start {
		return "", false
	}
	t.start = f.Start
	if now < t.until || !room {
		t.unsaid++
		return "", false
	}
	line := describe(f)
	if t.unsaid > 0 {
		line += fmt.Sprintf(" [and %d more like it]", t.unsaid)
	}
	t.until, t.silence, t.unsaid = now+t.silence, min(2*t.silence, longestSilence), 0
	return line, true
}

func describe(f *diagnose.Finding) string {
	who := fmt.Sprintf("%s (pid %d, tid %d)", f.Comm, f.PID, f.TID)
	what := fmt.Sprintf("%s waited %s in %s", who, units.Duration(f.Duration), f.Call)
	switch {
	case f.Call == "":
		what = fmt.Sprintf("%s, %s", who, units.Duration(f.Duration))
	case f.Ongoing:
		what = fmt.Sprintf("%s has been waiting %s in %s", who, units.Duration(f.Duration), f.Call)
	}
	if f.Cause == diagnose.Undetermined || f.Cause == diagnose.PeerLate && f.Ongoing && f.Confidence != diagnose.Confirmed {
		return what + ": no fault seen so far"
	}
	return fmt.Sprintf("%s: %s, %s (%s)", what, f.Cause, f.Cause.Title(), f.Confidence)
}

func (w *Watcher) forget(now int64) {
	w.summarizer.Forget(now - memory)
	for key, t := range w.topics {
		if now-t.heard > longestSilence {
			delete(w.topics, key)
		}
	}
}
