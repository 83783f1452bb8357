package html

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
)

// story is a finding in words. The scripts are given these too.
type story struct {
	ID    int    `json:"id"`
	Cause string `json:"cause"`
	// Length is empty for a failure that took no time, and a stall of unknown length.
	Length      string      `json:"length"`
	Who         who         `json:"who"`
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
	// Gap is the pause before this step, if that took much of the finding.
	Gap string `json:"gap,omitempty"`
}

func newStory(job *merge.Job, f *diagnose.Finding, several bool) story {
	s := story{
		ID: f.ID, Cause: string(f.Cause), Who: whoOf(job, f, several), Summary: clip(f.Summary),
		Evidence: firstSentences(f.Evidence), Advice: clip(f.Advice), Steps: []storyLine{}, Stack: []string{},
		RuledOut: clip(strings.Join(f.RuledOut, "; ")), NotExcluded: clip(strings.Join(f.NotExcluded, "; ")),
	}
	if f.Duration > 0 {
		if s.Length = units.Duration(f.Duration); f.Estimated {
			s.Length = "about " + s.Length
		}
		if f.Ongoing {
			s.Length += " " + f.Unfinished()
		}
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
	for i, from := range steps {
		to := storyLine{At: from.Time - f.Start, Time: fmt.Sprintf("%+.3f ms", float64(from.Time-f.Start)/1e6), Actor: clip(from.Actor), Text: clip(from.Text)}
		if several {
			to.Actor = clip(from.Host.Name) + " " + to.Actor
		}
		if from.Since < from.Time && from.Until == from.Time {
			to.Text += ", in the last " + units.Duration(time.Duration(from.Time-from.Since))
		}
		to.Gap = gapBetween(f.Story[:i], f.Story[i:], max(f.Duration/4, time.Millisecond))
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

// gapBetween gives the time between two parts of a story in which no step can have come, if that is longer than least.
func gapBetween(before, after []fact.Moment, least time.Duration) string {
	if len(before) == 0 {
		return ""
	}
	from, to := before[0].Until, after[0].Time
	for _, moment := range before {
		from = max(from, moment.Until)
	}
	for _, moment := range after {
		to = min(to, moment.Since)
	}
	switch pause := time.Duration(to - from); {
	case pause <= least:
		return ""
	case to < after[0].Time:
		return "at least " + units.Duration(pause)
	default:
		return units.Duration(pause)
	}
}

// describePlace reads like "node7, rank 2, client (tid 412) in ibv_get_cq_event".
func describePlace(f *diagnose.Finding, w who, several bool) string {
	place := cmp.Or(w.Thread, w.Process)
	if f.Rank != nil && w.Thread != "" {
		place = fmt.Sprintf("rank %d, %s", *f.Rank, place)
	}
	if several || place == "" {
		place = strings.TrimSuffix(clip(f.Host.Name)+", "+place, ", ")
	}
	if f.Call != "" {
		place += " in " + clip(f.Call)
	}
	return place
}
