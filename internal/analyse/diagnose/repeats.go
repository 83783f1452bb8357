package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
)

// This file folds a fault's many repeats into a count. Each has been judged like any other finding.

// MostRepeats is how many findings of one kind a report lists.
const MostRepeats = 1000

// Repeats is findings that are counted, and not listed.
type Repeats struct {
	Count int
	Total time.Duration
}

// kind is what repeats have in common. A program that is started again has a new pid, and the same faults.
type kind struct {
	host, comm        string
	rank              int64
	cause             rules.Cause
	confidence        Confidence
	consequence, idle bool
}

func kindOf(f *Finding) kind {
	return kind{f.Host.Name, f.Comm, *cmp.Or(f.Rank, new(int64(-1))), f.Cause, f.Confidence, f.CausedBy != nil, f.idle}
}

// folder keeps the longest findings of each kind.
type folder struct {
	// listed is in the order in which they came.
	listed []*Finding
	folded map[kind]*Repeats
	// charges has the folded findings' part in the rankings.
	charges charges
}

func (d *folder) trim() {
	if len(d.listed) <= MostRepeats {
		return
	}
	kinds := map[kind][]*Finding{}
	for _, f := range d.listed {
		kinds[kindOf(f)] = append(kinds[kindOf(f)], f)
	}
	for _, alike := range kinds {
		if len(alike) <= MostRepeats {
			continue
		}
		slices.SortStableFunc(alike, func(x, y *Finding) int {
			return cmp.Or(cmp.Compare(y.Duration, x.Duration), cmp.Compare(x.Start, y.Start))
		})
		for _, f := range alike[MostRepeats:] {
			// What still hangs is listed, however short it is so far.
			if !f.outlasts {
				d.count(f, 1)
			}
		}
	}
	d.listed = slices.DeleteFunc(d.listed, func(f *Finding) bool { return f.unlisted })
}

// count folds a finding, or with -1 takes that back.
func (d *folder) count(f *Finding, sign int) {
	repeats := cmp.Or(d.folded[kindOf(f)], &Repeats{})
	repeats.Count, repeats.Total = repeats.Count+sign, repeats.Total+time.Duration(sign)*f.Duration
	d.folded[kindOf(f)], f.unlisted = repeats, sign > 0
	d.charges.add(f, sign)
}

// assign gives each kind's count to the shortest that is listed.
func (d *folder) assign() {
	shortest := map[kind]*Finding{}
	for _, f := range d.listed {
		if k := kindOf(f); d.folded[k] != nil && (shortest[k] == nil || f.Duration < shortest[k].Duration) {
			shortest[k] = f
		}
	}
	for k, f := range shortest {
		f.Folded = *d.folded[k]
	}
}

func (r *Report) warnOfFolding() {
	if r.Folded > 0 {
		r.Job.Warnings = append(r.Job.Warnings, fmt.Sprintf("Repeats are folded: of each cause in each program, the longest %d findings are listed. "+
			"The other %d were judged too, and are in every count and total. --since and --until can list them.", MostRepeats, r.Folded))
	}
	if r.Job.Sliced() {
		r.Job.Warnings = append(r.Job.Warnings, "So long a recording is judged in parts, and the states of its queues and threads "+
			"are shown only at the findings that are listed. --since and --until can show the rest.")
	}
}

// Count is how many findings this one stands for, itself included.
func (f *Finding) Count() int { return 1 + f.Folded.Count }

// Total is how long they lasted.
func (f *Finding) Total() time.Duration { return f.Duration + f.Folded.Total }
