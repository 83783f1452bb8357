package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// notableAbsence is the shortest that counts as a hole. Shorter ones are common on a busy host, and hide little.
const notableAbsence = time.Second

// Doubt is a cut or a loss that could hide a finding.
type Doubt struct {
	// Brief fits in a headline. Detail names the file and the remedy.
	Brief, Detail string
}

// Doubts lists what could hide a finding with one of these causes, the gravest first.
func (r *Report) Doubts(causes []rules.Cause) (doubts []Doubt) {
	for _, host := range r.Job.Hosts {
		if doubt, cut := cutOf(host, len(r.Job.Hosts) > 1); cut {
			doubts = append(doubts, doubt)
		}
	}
	for _, warning := range r.Job.Unread {
		doubts = append(doubts, Doubt{"some traces could not be read", warning})
	}
	if gaps := r.Job.Gaps; len(gaps) > 0 {
		doubts = append(doubts, Doubt{fmt.Sprintf("nothing is known of %s, %s in all", units.Count(len(gaps), "gap"), units.Duration(r.Job.Unrecorded())),
			r.Job.DescribeGaps()})
	}
	return append(doubts, r.Holes(causes)...)
}

// Holes are the doubts about the time that was recorded, as against time that was not.
func (r *Report) Holes(causes []rules.Cause) (doubts []Doubt) {
	signals := signalsBehind(causes)
	for _, host := range r.Job.Hosts {
		if doubt, found := holeIn(host, signals); found {
			doubts = append(doubts, doubt)
		}
	}
	for _, host := range r.Job.Hosts {
		if asked := r.Job.AskedThreshold; asked > 0 && host.Floor() > asked {
			doubts = append(doubts, Doubt{"only stalls of " + units.Duration(host.Floor()) + " or more were kept",
				fmt.Sprintf("%s kept only stalls of %v or more: give --stall %[2]v, or record again with --stall %v.", host.Source.Name, host.Floor(), asked)})
		}
	}
	return doubts
}

func cutOf(host *merge.Host, oneOfSeveral bool) (doubt Doubt, cut bool) {
	if host.Complete || host.Window.End < host.End {
		return doubt, false
	}
	doubt.Brief = "the trace was cut short"
	if oneOfSeveral {
		doubt.Brief = "the trace of " + host.Name + " was cut short"
	}
	length := units.Duration(time.Duration(host.End - host.Start))
	if host.Noted(event.TopicSizeLimitReached) {
		doubt.Brief += " by --max-size"
		doubt.Detail = fmt.Sprintf("%s reached --max-size after %s: record again with a larger one, or with --stalls-only.", host.Source.Name, length)
	} else {
		doubt.Detail = fmt.Sprintf("%s was cut short after %s, by a full disk, a recorder that was killed or an unfinished copy: copy or record it again.",
			host.Source.Name, length)
	}
	return doubt, true
}

// signalsBehind lists what findings with these causes rest on. A wait with no fault rests on the silence of every signal.
func signalsBehind(causes []rules.Cause) []model.Signal {
	signals := []model.Signal{model.Sleeps}
	for _, cause := range causes {
		if rule := rules.Named(cause); rule.Class < rules.Fault {
			signals = append(signals, rules.Signals()...)
		} else {
			signals = slices.Concat(signals, rule.Needs, rule.Infers)
		}
	}
	slices.Sort(signals)
	return slices.Compact(signals)
}

// holeIn looks for a time at which a recording lost sight of one of some signals, for any process.
func holeIn(host *merge.Host, signals []model.Signal) (doubt Doubt, found bool) {
	subjects := []model.Subject{{}}
	for _, device := range devicesUsed(host) {
		subjects = append(subjects, model.DeviceSubject(device))
	}
	interruption := func(span model.Span) model.Sight {
		if span.Start > host.Window.End {
			return model.Sight{}
		}
		// A loss from before the window matters if it reaches into it.
		span = model.Span{Start: max(span.Start, host.Window.Start), End: max(span.End, host.Window.Start)}
		for _, subject := range subjects {
			for _, signal := range signals {
				if sight := host.Sight(subject, signal, span); sight.Interrupted() {
					return sight
				}
			}
		}
		return model.Sight{}
	}
	for _, lost := range host.Losses {
		if loss := interruption(lost.Span).Loss; loss != nil {
			return Doubt{"events are missing", fmt.Sprintf("%s lacks %s (%v): %s.",
				host.Source.Name, units.Count(host.LostEvents, "event"), loss.Reason, remedyFor(loss.Reason))}, true
		}
	}
	for _, absence := range host.Absences {
		if length := absence.Duration(); length >= max(notableAbsence, host.Threshold) && len(host.Processes) > 0 && interruption(absence).Interrupted() {
			return Doubt{"the recorder did not run for " + units.Duration(length),
				fmt.Sprintf("The recorder of %s did not run for %s: record again, and leave it some CPU time.", host.Source.Name, units.Duration(length))}, true
		}
	}
	return doubt, false
}

func remedyFor(reason event.LossReason) string {
	switch reason {
	case event.LostDamaged:
		return "copy the file again"
	case event.LostRingFull, event.LostNotWritten:
		return "record again, with a CPU to spare and a local disk"
	case event.LostTableFull:
		return "record fewer processes at a time"
	}
	return "record again"
}
