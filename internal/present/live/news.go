package live

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
)

const (
	// Stalls shorter than brief are one topic for each cause, whichever threads have them.
	brief = 100 * time.Millisecond
	// A topic is told once, and then again after a silence that doubles each time.
	firstSilence   = int64(5 * time.Second)
	longestSilence = int64(10 * time.Minute)
	// However many topics there are, faults get a burst of lines and then one each linePeriod. So do other waits.
	burst      = 10
	linePeriod = int64(5 * time.Second)
)

// news decides which findings are worth a line.
type news struct {
	topics map[topic]*told
	// considered holds the findings of the last analysis that have been told or counted, and under which cause.
	considered map[sighting]rules.Cause
	// Faults have an allowance of their own, so that idle threads and brief stalls cannot crowd them out.
	faults, others allowance
	// next is when the silence ends that keeps an unfinished wait untold, or 0.
	next int64
	// toldUpTo is the time of the last analysis.
	toldUpTo int64
}

// topic has a tid of 0 for brief stalls.
type topic struct {
	tid   int64
	cause rules.Cause
}

// sighting tells a finding from the others in each analysis.
type sighting struct{ tid, start int64 }

// told is what has been said on a topic.
type told struct {
	heard, until, silence int64
	unsaid                int
}

// allowance is a token bucket: it is full again at the time that it holds.
type allowance struct {
	full int64
	// refused counts the findings that had no room, until that is told. It is told at most once a period.
	refused    int
	quietUntil int64
}

func (a *allowance) take(now int64) bool {
	if a.full-now > (burst-1)*linePeriod {
		a.refused++
		return false
	}
	a.full = max(a.full, now) + linePeriod
	return true
}

func (a *allowance) overflow(now int64, noun string) []string {
	if a.refused == 0 || now < a.quietUntil {
		return nil
	}
	line := fmt.Sprintf("and %s; the diagnosis at the end has them all", units.Count(a.refused, noun))
	a.refused, a.quietUntil = 0, now+burst*linePeriod
	return []string{line}
}

func (n *news) due(now int64) bool { return n.next != 0 && now >= n.next }

func (n *news) tell(findings []*diagnose.Finding, now int64, ready func(*diagnose.Finding) bool) (lines []string) {
	before := n.considered
	n.next, n.considered = 0, map[sighting]rules.Cause{}
	for _, f := range findings {
		seen, cause := sighting{f.TID, f.Start}, topicCause(f)
		// A hang that gets a cause is news again. A finding loses or changes its cause as its evidence is forgotten.
		was, known := before[seen]
		if known {
			n.considered[seen] = was
		}
		if !ready(f) || known && (cause == was || cause == rules.PeerLate) || !f.Ongoing && f.End() < n.toldUpTo-memory/2 {
			continue
		}
		if line, isNews := n.consider(f, cause, now); isNews {
			lines = append(lines, line)
		}
	}
	n.toldUpTo = now
	return slices.Concat(lines, n.faults.overflow(now, "more fault"), n.others.overflow(now, "more wait"))
}

// topicCause makes one topic of the waits in which no fault was seen.
func topicCause(f *diagnose.Finding) rules.Cause {
	if f.Cause == rules.Undetermined {
		return rules.PeerLate
	}
	return f.Cause
}

func (n *news) consider(f *diagnose.Finding, cause rules.Cause, now int64) (string, bool) {
	room := &n.faults
	if cause == rules.PeerLate || isBrief(f) {
		room = &n.others
	}
	t := n.topicOf(f, cause)
	t.heard = now
	if now < t.until && f.Ongoing {
		// If it outlasts the silence, it is a hang that the user must hear of.
		if n.next == 0 || t.until < n.next {
			n.next = t.until
		}
		return "", false
	}
	n.considered[sighting{f.TID, f.Start}] = cause
	if now < t.until {
		t.unsaid++
		return "", false
	}
	t.until, t.silence = now+t.silence, min(2*t.silence, longestSilence)
	if !room.take(now) {
		return "", false
	}
	line := describe(f)
	if t.unsaid > 0 {
		line += fmt.Sprintf(" [and %d more like it]", t.unsaid)
	}
	t.unsaid = 0
	return line, true
}

func isBrief(f *diagnose.Finding) bool { return f.Duration < brief && !f.Cause.IsFailure() }

func (n *news) topicOf(f *diagnose.Finding, cause rules.Cause) *told {
	key := topic{f.TID, cause}
	if isBrief(f) {
		key.tid = 0
	}
	if n.topics[key] == nil {
		n.topics[key] = &told{silence: firstSilence}
	}
	return n.topics[key]
}

func (n *news) forget(now int64) {
	maps.DeleteFunc(n.topics, func(_ topic, t *told) bool { return now-t.heard > longestSilence })
}

// subjectOf says who stalled, and for how long.
func subjectOf(f *diagnose.Finding) string {
	who, length := fmt.Sprintf("%s (pid %d, tid %d)", f.Comm, f.PID, f.TID), units.Duration(f.Duration)
	if f.Kind == model.OfKernelClient {
		who = f.Comm + " (kernel)"
	} else if f.PID == 0 {
		who = "one of several processes"
	} else if f.Rank != nil {
		who = fmt.Sprintf("%s (pid %d, tid %d, rank %d)", f.Comm, f.PID, f.TID, *f.Rank)
	}
	if f.Estimated {
		length = "about " + length
	}
	what := fmt.Sprintf("%s waited %s in %s", who, length, f.Call)
	switch {
	case f.Call == "" && f.Duration == 0:
		what = who
	case f.Call == "":
		what = fmt.Sprintf("%s, for %s", who, length)
	case f.Ongoing:
		what = fmt.Sprintf("%s has been waiting %s in %s", who, length, f.Call)
	}
	return what
}

func describe(f *diagnose.Finding) string {
	what := subjectOf(f)
	if f.Cause == rules.Undetermined || f.Cause == rules.PeerLate && f.Ongoing && f.Confidence != diagnose.Confirmed {
		return what + ": no fault seen so far"
	}
	return fmt.Sprintf("%s: %s, %s (%s)", what, f.Cause, f.Title(), f.Confidence)
}
