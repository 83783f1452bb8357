package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Confidence is how sure a finding is.
type Confidence string

// The degrees of confidence.
const (
	// Confirmed rests on direct evidence about this very QP, CQ, thread or connection.
	Confirmed Confidence = "confirmed"
	// Likely rests on port-wide counters, on inference, or on a record with gaps.
	Likely Confidence = "likely"
	None   Confidence = "none"
)

// Finding is one stall, hang or failure, and its cause.
type Finding struct {
	ID         int
	Cause      rules.Cause
	Confidence Confidence
	// Subject has a PID of 0 and no QP where the evidence fits several.
	model.Subject
	Host       *merge.Host
	Comm, Call string
	// Rank is the one that a launcher gave its process, or nil.
	Rank *int64
	// Start is on the job's clock.
	Start    int64
	Duration time.Duration
	// Estimated marks a duration that was inferred from timers rather than measured.
	Estimated, Ongoing bool
	Stack              []event.Frame
	// WaitsOn are the findings that it directly waits on. They may lead back to it.
	WaitsOn []*Finding
	// CausedBy is the root that it is a consequence of, or nil.
	CausedBy *Finding
	// Culprit is the host where the fault lies, or nil if that is not known.
	Culprit *merge.Host
	// Facts are the evidence. Words are made from them.
	Facts []fact.Fact
	fact.Words
	// Folded is the repeats of its kind that are not listed. One finding of a kind stands for them all.
	Folded Repeats

	stall *evidence.Stall
	rule  *rules.Rule
	idle  bool
	party *evidence.Party
	// outlasts is true if it was not over when its recording was.
	outlasts, explained, unlisted bool
	// successor is the finding that tells of the same stall from beyond a gap, or nil.
	successor *Finding
	// otherCauses are the facts about causes other than its own, until they join Facts.
	otherCauses []fact.Fact
}

func newFinding(s *evidence.Stall, winner bid, confidence Confidence) *Finding {
	f := &Finding{
		Cause: winner.Cause, Confidence: confidence, Subject: s.Subject, Host: s.Host, Comm: s.Comm, Call: s.Call,
		Start: s.Host.Clock.ToJob(s.Start), Duration: s.Cost, Estimated: s.Estimated, Ongoing: s.Ongoing, Stack: s.Stack,
		Culprit: winner.Culprit, stall: s, rule: winner.Rule, idle: winner.Idle,
	}
	if f.QP = cmp.Or(winner.QP, s.QP); winner.AnyQP {
		f.QP = nil
	}
	if winner.AnyProcess {
		f.PID, f.TID, f.Comm, f.Stack = 0, 0, "", nil
		if f.Kind == model.OfKernelClient {
			f.Kind = model.OfQueue
		}
	}
	f.Rank, f.party = s.Job.RankOf(f.Host.Name, f.PID), s.Job.PartyOf(f.Host, f.PID)
	return f
}

// Title is the cause in a few words.
func (f *Finding) Title() string {
	if f.idle {
		return "an idle thread, which is no fault"
	}
	if _, slow := factOf[rules.TargetHadThem](f); slow {
		return "the target had the commands, and was slow"
	}
	return f.Cause.Title()
}

// Idle reports whether it is a thread that had nothing to do.
func (f *Finding) Idle() bool { return f.idle }

// Blameless reports whether the finding may be no more than an idle peer: nothing was seen to be wrong with its queues.
func (f *Finding) Blameless() bool {
	unseen := slices.ContainsFunc(f.Facts, func(known fact.Fact) bool { _, is := known.(rules.Unseen); return is })
	return f.rule.Class == rules.Benign || f.Cause == rules.Undetermined && unseen && f.stall.Stuck == nil && f.stall.Neglect == nil
}

// Unfinished says why a stall that is Ongoing has no end, in words that follow its length.
func (f *Finding) Unfinished() string {
	if death := deathDuring(f.stall); death != "" {
		return "until its process " + death
	}
	return "and not over"
}

// Time is when it began, by its own host's wall clock, as --since and --until are.
func (f *Finding) Time() time.Time { return f.Host.WallTime(f.stall.Start) }

// End is when the finding ended, or was last seen, on the job's clock.
func (f *Finding) End() int64 { return f.Start + int64(f.Duration) }

func (f *Finding) span() model.Span { return model.Span{Start: f.Start, End: f.End()} }
