package compare

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file says where two runs saw different things, or too little.

// shortestRun is the least in which a rate of stalls means anything.
func shortestRun(threshold time.Duration) time.Duration { return max(time.Second, 10*threshold) }

func caveats(before, after side, causes []Cause) (sentences []string) {
	say := func(format string, args ...any) { sentences = append(sentences, fmt.Sprintf(format, args...)) }
	var unmet []string
	var wanted time.Duration
	for _, cause := range causes {
		switch {
		case !cause.notable() || cause.Unclear == "":
		case cause.Change == Went && cause.wanted > 0:
			unmet, wanted = append(unmet, string(cause.Cause)), max(wanted, cause.wanted)
		default:
			say("%s", cause.Unclear)
		}
	}
	if len(unmet) > 0 {
		say("AFTER is too short to be sure of the end of %s: at the rate of BEFORE, that takes a run of %s.", strings.Join(unmet, ", "), units.Duration(wanted))
	}
	if b, a := programs(before), programs(after); len(a) > 0 && len(b) > 0 && !slices.Equal(a, b) {
		say("The runs traced different programs: %s in BEFORE, and %s in AFTER.", few(b), few(a))
	}
	if slices.ContainsFunc(before.Job.Hosts, func(b *merge.Host) bool {
		return slices.ContainsFunc(after.Job.Hosts, func(a *merge.Host) bool { return a.Meta.ID == b.Meta.ID })
	}) {
		say("BEFORE and AFTER have a recording in common.")
	}
	for _, pair := range [][2]side{{before, after}, {after, before}} {
		run, other := pair[0], pair[1]
		if least := shortestRun(Threshold(run.Report)); run.RunTime() < least {
			say("%s lasted %s, which is too short to tell a rate: record %s or more.", run.label, units.Duration(run.RunTime()), units.Duration(least))
		}
		if !run.UsedRDMA() {
			say("No process that %s traced used RDMA.", run.label)
			continue
		}
		if !run.Judged {
			say("%s may lack findings: %s.", run.label, run.Caveat)
		}
		if hidesDataPath(run) {
			say("%s could not see the data path of some process.", run.label)
		}
		if edge := edgeOf(other, run); len(edge) > 0 {
			say("The runs saw different things: only %s %s.", other.label, strings.Join(edge, ", and "))
		}
		if watched(run) && !watched(other) {
			say("%s is from a watch, which times the stages only after a stall.", run.label)
		}
	}
	return sentences
}

// edgeOf says in phrases what a run could see, and another could not.
func edgeOf(run, other side) (phrases []string) {
	var seen, confirmed []string
	for _, cause := range rules.Causes() {
		switch ours, theirs := run.Sees(rules.Named(cause)), other.Sees(rules.Named(cause)); {
		case !run.UsedRDMA() || ours == theirs:
		case theirs == diagnose.None:
			seen = append(seen, string(cause))
		case ours == diagnose.Confirmed:
			confirmed = append(confirmed, string(cause))
		}
	}
	if len(seen) > 0 {
		phrases = append(phrases, "could see "+strings.Join(seen, ", "))
	}
	if len(confirmed) > 0 {
		phrases = append(phrases, "could confirm "+strings.Join(confirmed, ", "))
	}
	if sawCalls(run) && !sawCalls(other) {
		phrases = append(phrases, "traced each post, which takes time")
	}
	return phrases
}

func sawCalls(run side) bool {
	return slices.ContainsFunc(run.Job.Hosts, func(host *merge.Host) bool { return host.Meta.Calls || host.Noted(event.TopicCallsSeen) })
}

func watched(run side) bool {
	return slices.ContainsFunc(run.Job.Hosts, func(host *merge.Host) bool { return host.Watched() })
}

func hidesDataPath(run side) bool {
	for _, host := range run.Job.Hosts {
		for pid := range host.Processes {
			if note := host.Hiding(pid); note != nil && note.Topic == event.TopicDataPathHidden {
				return true
			}
		}
	}
	return false
}

// programs names those that had QPs. Redaction gives names of its own, which say nothing.
func programs(run side) []string {
	names := map[string]bool{}
	for _, host := range run.Job.Hosts {
		for _, qp := range host.QPs {
			if process := host.Processes[qp.PID]; process != nil && process.Comm != "" && !host.Meta.Redacted {
				names[process.Comm] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(names))
}

func few(names []string) string {
	const shown = 4
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
