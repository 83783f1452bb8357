// Package rules has a file for each cause. A rule only reads: it looks at one stall, and says how much of it
// the cause would explain, and on what facts. It knows nothing of the other rules, and the arbiter decides.
package rules

import (
	"cmp"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
)

// All lists the rules. Of two claims that are equally good, the earlier rule's wins.
var All = []*Rule{
	&retryExceeded, &rnrExceeded, &completionError, &cqOverrun, &asyncError, &cmRejected, &verbFailed,
	&unackedEvents, &unreadEvent, &misconfigured,
	&missedWakeup, &scheduler, &eventDelivery, &rnrRetry, &retransmit, &congestion, &slowVerb, &qpContention, &notPolling, &sendQueueFull,
	&straggler, &deadlock, &peerGone,
	&cmBacklog, &cmSlowAccept, &cmRetry, &cmResolve, &cmDisconnect,
	&undetermined, &peerLate,
}

// Cause is the name of a cause. Scripts depend on these names.
type Cause string

// Class ranks causes: a claim of a higher class beats any of a lower one.
type Class int

// The classes.
const (
	// Benign is a wait in which nothing went wrong. It stands only if all that its rule needs was seen.
	Benign Class = iota + 1
	// Unknown is a stall that has no known cause, and does not look benign.
	Unknown
	Fault
	// Failure is an error, which matters however short it was.
	Failure
)

// Rule is how one cause is recognised.
type Rule struct {
	Cause Cause
	// Title is the cause in a few words.
	Title string
	Class Class
	// OnTheWire is true if it holds up a whole connection, and not only one thread.
	OnTheWire bool
	// Tolerated is true of a fault of the program's pace alone, which a gate on any fault lets pass.
	Tolerated bool
	// Needs are the signals that it rests on. Where they are unseen, it may still infer the cause from Infers.
	// Confidence, doctor and what a thinned recording keeps all follow from these.
	Needs, Infers []model.Signal
	// Confirms are the readings that together confirm it where what it needs is only counted, or does not come.
	Confirms []model.Signal
	// Judge gives the cause's claims on a stall. Most stalls get none.
	Judge func(*evidence.Stall) []Claim
	// Clear, if set, says what speaks against the cause in a wait for a completion that has another.
	Clear func(*evidence.Wait) Facts
	// Remark, if set, gives what the rule knows of a stall that has another cause.
	Remark func(*evidence.Stall) Facts
}

// Facts are told in order, and the last advice among them stands.
type Facts = []fact.Fact

// Claim is a rule's case for its cause.
type Claim struct {
	// Share is how much of the stall the cause accounts for. A fault must account for half, unless it is Decisive.
	Share time.Duration
	// Decisive is for a cause that settles the stall whatever its share, as by keeping a hang going.
	Decisive bool
	// Explains lists the causes whose signs are only symptoms, if this claim is right. Their claims then fall.
	Explains []Cause
	// Direct is true if the facts are about this very thread, QP or connection. Only then can they confirm.
	Direct bool
	// Witness is the other end, if the claim rests on its trace. Since is when the facts begin, if before the stall.
	Witness merge.End
	Since   int64
	// Retry is the evidence that the claim uses up, if it wins.
	Retry *evidence.Retry
	// QP replaces the stall's. AnyQP says that the facts fit several, and AnyProcess that those are of several processes.
	QP                *model.QP
	AnyQP, AnyProcess bool
	// Culprit is the host where the fault lies, if that is known.
	Culprit *merge.Host
	// Idle marks a benign wait in which the thread had nothing to do, and no peer was late.
	Idle  bool
	Facts Facts
}

func (c *Claim) add(facts ...fact.Fact) { c.Facts = append(c.Facts, facts...) }

// Named finds a cause's rule. It gives nil for a name that is no cause.
func Named(cause Cause) *Rule {
	if i := slices.IndexFunc(All, func(r *Rule) bool { return r.Cause == cause }); i >= 0 {
		return All[i]
	}
	return nil
}

// Causes lists every cause's name, in alphabetical order.
func Causes() (causes []Cause) {
	for _, rule := range All {
		causes = append(causes, rule.Cause)
	}
	slices.Sort(causes)
	return causes
}

// Signals lists all that any rule reads.
func Signals() (signals []model.Signal) {
	for _, rule := range All {
		signals = slices.Concat(signals, rule.Needs, rule.Infers, rule.Confirms)
	}
	return signals
}

// completionWait gives a stall's wait, if that was for a completion and did not end in a failure.
func completionWait(s *evidence.Stall) *evidence.Wait {
	if s.Wait == nil || s.Failure != nil || !s.Wait.ForCompletion() {
		return nil
	}
	return s.Wait
}

// Title says the cause in words. It is empty for a name that is no cause.
func (c Cause) Title() string { return cmp.Or(Named(c), &Rule{}).Title }

// Accuses is false for the causes that a program which is only slow has too.
func (c Cause) Accuses() bool {
	rule := Named(c)
	return rule != nil && rule.Class != Benign && !rule.Tolerated
}

// IsFailure is true for an error, which matters however short it was.
func (c Cause) IsFailure() bool { return cmp.Or(Named(c), &Rule{}).Class == Failure }
