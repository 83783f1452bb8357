package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// blindSpots is what the hosts of a job could not see, taken together.
type blindSpots struct {
	hidden, partlyHidden bool
	// counted is true if only counters show some QP's retries, and uncounted if nothing does.
	counted, uncounted bool
	stepped            bool
	// polled counts the connected QPs that no thread slept for, and whose queues were not read.
	polled int
	// shortestStop is what readings were sure to show of the other polled QPs, or 0 if there are none.
	shortestStop time.Duration
	// longestTurn is the longest that one of those may have stood still unread, after a long rest.
	longestTurn time.Duration
	// waits counts the waits for a completion event.
	waits int64
}

func (r *Report) blindSpots() (blind blindSpots) {
	for _, host := range r.Job.Hosts {
		blind.add(host)
	}
	for _, latency := range r.Latency {
		if latency.Stage == event.StageWait.String() {
			blind.waits += latency.Histogram.TotalCount()
		}
	}
	return blind
}

// sawAllWaits reports whether a stall would have shown on every QP.
func (b *blindSpots) sawAllWaits() bool { return b.waits > 0 && b.polled == 0 && !b.partlyHidden }

func (b *blindSpots) add(host *merge.Host) {
	for _, note := range host.Notes {
		if hiding := host.Hiding(note.PID); hiding != nil {
			b.hidden, b.partlyHidden = b.hidden || hiding.Topic == event.TopicDataPathHidden, true
		}
	}
	for _, device := range devicesUsed(host) {
		b.counted = b.counted || levelOn(host, device, model.Resends) < model.Exact
		b.uncounted = b.uncounted || !seesRetries(host, device)
	}
	for _, port := range host.Ports {
		b.stepped = b.stepped || slices.ContainsFunc(port.Steps, evidence.IsRetry)
	}
	for _, qp := range host.QPs {
		if polled := qp.Retries() && (qp.Polled() || host.Meta.HasSpells()); polled && wasRead(host, qp) {
			b.shortestStop = max(b.shortestStop, shortestStop(host), host.Threshold)
			b.longestTurn = max(b.longestTurn, host.LongestTurn)
		} else if polled {
			b.polled++
		}
	}
}

// conclude gives the verdict. It heads the first group too, so that no form of the report leaves out a doubt.
func (r *Report) conclude(blind blindSpots) {
	doubts := r.Doubts(rules.Causes())
	r.Judged = len(doubts) == 0
	if !r.Judged {
		r.Caveat = doubts[0].Brief
	}
	run := units.Duration(r.run)
	switch {
	case len(r.Groups) > 0:
		r.Verdict = r.Groups[0].Headline
	case r.Judged || blind.hidden:
		r.Verdict = r.verdictOnNoFinding(blind)
	default:
		r.Verdict = fmt.Sprintf("Nothing was found in what was recorded of a %s run, but %s", run, r.Caveat)
		return
	}
	if !r.Judged {
		r.Verdict += "; " + r.Caveat
	}
	if len(r.Groups) > 0 {
		r.Groups[0].Headline = r.Verdict
	}
}

// UsedRDMA reports whether any traced process did.
func (r *Report) UsedRDMA() bool {
	return slices.ContainsFunc(r.Job.Hosts, func(host *merge.Host) bool { return len(host.Processes) > 0 })
}

// verdictOnNoFinding never says "no stalls" of what was not seen.
func (r *Report) verdictOnNoFinding(blind blindSpots) string {
	var threshold time.Duration
	for _, host := range r.Job.Hosts {
		threshold = max(threshold, host.Threshold)
	}
	waits := blind.waits
	const noSleeper = "; no thread slept on a channel, so waits were not visible"
	switch run := units.Duration(r.run); {
	case blind.hidden:
		return fmt.Sprintf("No verdict on a %s run: data path not visible", run)
	case !r.UsedRDMA():
		return fmt.Sprintf("No traced process used RDMA in a %s run", run)
	case blind.partlyHidden:
		return fmt.Sprintf("Nothing was found on the verbs QPs of a %s run, but other QPs were not visible", run)
	case blind.shortestStop > 0 && blind.polled == 0:
		return verdictOnPollers(blind, threshold, run)
	case waits == 0 && blind.uncounted:
		return fmt.Sprintf("No verdict on a %s run: no counter shows retries%s", run, noSleeper)
	case waits == 0 && blind.counted && blind.stepped:
		return fmt.Sprintf("Retry counters stepped in a %s run, but no stall of a traced QP fits them%s", run, noSleeper)
	case waits == 0 && blind.counted:
		return fmt.Sprintf("No retry counter stepped in a %s run%s", run, noSleeper)
	case waits == 0:
		return fmt.Sprintf("No retries of %s or more in a %s run%s", units.Duration(threshold), run, noSleeper)
	case blind.polled > 0:
		return fmt.Sprintf("No stalls of %s or more among %s in a %s run; waits were not visible on %s that no thread slept for",
			units.Duration(threshold), units.Count(waits, "wait"), run, units.Count(blind.polled, "QP"))
	default:
		return fmt.Sprintf("No stalls of %s or more among %s in a %s run", units.Duration(threshold), units.Count(waits, "wait"), run)
	}
}

func verdictOnPollers(blind blindSpots, threshold time.Duration, run string) string {
	verdict := fmt.Sprintf("No queue was seen to stand still with work to do for %s or more in a %s run", units.Duration(blind.shortestStop), run)
	if blind.waits > 0 {
		verdict += fmt.Sprintf(", and none of %s lasted %s", units.Count(blind.waits, "wait"), units.Duration(threshold))
	}
	if blind.longestTurn > blind.shortestStop {
		verdict += fmt.Sprintf("; idle queues took turns, so a stop of up to %s may have been missed", units.Duration(blind.longestTurn))
	}
	if blind.counted && blind.stepped {
		verdict += "; retry counters stepped, but no stall of a traced QP fits them"
	}
	return verdict
}
