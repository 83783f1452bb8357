package merge

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/input"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/trace"
)

// maxWorkers bounds the memory that summarising takes on a machine with many cores.
const maxWorkers = 16

// The traces of a job share a budget of waits, retries and states. Judging takes about 3 KB for each.
const (
	jobBudget   = 1 << 15
	leastBudget = 1 << 10
)

// Load makes a job of traces, folders of traces and bundles. A trace that cannot answer for so low
// a threshold is judged by its own, with a warning.
func Load(paths []string, options model.Options) (*Job, error) {
	sources, warnings, err := input.Find(paths)
	if err != nil {
		return nil, err
	}
	job, err := LoadTraces(sources, options)
	if err != nil {
		return nil, err
	}
	job.Warnings, job.Unread = slices.Concat(warnings, job.Warnings), slices.Concat(warnings, job.Unread)
	return job, nil
}

// LoadTraces makes a job of traces that have been found already.
func LoadTraces(sources []input.Trace, options model.Options) (*Job, error) {
	if len(sources) == 0 {
		return nil, errors.New("no trace was named")
	}
	job := &Job{AskedThreshold: options.Threshold, Window: options.Window}
	sources, earliest := input.Stitch(sources, options.Window.Since, options.Window.Until)
	options.Budget = cmp.Or(options.Budget, max(jobBudget/max(len(sources), 1), leastBudget))
	outside := extent{first: earliest}
	summaries, errs := summarizeAll(sources, options)
	for i, from := range sources {
		switch {
		case errs[i] == nil && summaries[i].MissesWindow():
			outside.add(summaries[i])
		case errs[i] == nil:
			job.Hosts = append(job.Hosts, &Host{Summary: summaries[i], Source: from})
		case from.Listed && (errors.Is(errs[i], trace.ErrNotTrace) || errors.Is(errs[i], trace.ErrBadHeader)):
			// One rank that died at its start must not hide the rest of a job.
			job.warnf("%s is left out: %v.", from.Name, errs[i])
		default:
			return nil, fmt.Errorf("%s: %w", from.Name, errs[i])
		}
	}
	switch {
	case len(job.Hosts) > 0:
	case !outside.first.IsZero():
		return nil, outside.missed(options.Window)
	case len(sources) == 0:
		return nil, errors.New("the traces were removed while their folder was being read; try again")
	default:
		return nil, fmt.Errorf("%s: %w", sources[0].Name, errs[0])
	}
	job.Unread = slices.Clone(job.Warnings)
	job.join()
	job.warnOfFloors(options.Threshold)
	if !job.Window.Open() {
		job.warnf("This is only of the time %s.", describeWindow(job.Window))
	}
	job.findGaps(earliest)
	return job, nil
}

// Of makes a job of summaries that are in memory, and so cannot be read again.
func Of(summaries ...*model.Summary) *Job {
	job := &Job{InMemory: true}
	for _, summary := range summaries {
		job.Hosts = append(job.Hosts, &Host{Summary: summary})
	}
	job.join()
	return job
}

func summarizeAll(sources []input.Trace, options model.Options) ([]*model.Summary, []error) {
	summaries, errs := make([]*model.Summary, len(sources)), make([]error, len(sources))
	slots := make(chan struct{}, min(runtime.GOMAXPROCS(0), maxWorkers))
	var workers sync.WaitGroup
	for i := range sources {
		slots <- struct{}{}
		workers.Go(func() {
			summaries[i], errs[i] = summarizeAboveFloor(sources[i], options)
			<-slots
		})
	}
	workers.Wait()
	return summaries, errs
}

// summarizeAboveFloor may read twice: that a recording fell back on stalls only shows late in it.
func summarizeAboveFloor(from input.Trace, options model.Options) (*model.Summary, error) {
	summary, err := summarize(from, options)
	if err == nil && summary.MissesWindow() {
		// Only its dates are of use, and a folder may hold many such.
		return &model.Summary{Meta: summary.Meta, Start: summary.Start, End: summary.End, Window: summary.Window}, nil
	}
	if err != nil || summary.Threshold >= summary.Floor() {
		return summary, err
	}
	options.Threshold = summary.Floor()
	return summarize(from, options)
}

// warnOfFloors says one sentence for each threshold that took the place of the one asked for.
func (j *Job) warnOfFloors(asked time.Duration) {
	names := map[time.Duration][]string{}
	for _, host := range j.Hosts {
		if asked > 0 && host.Threshold > asked {
			names[host.Threshold] = append(names[host.Threshold], host.Source.Name)
		}
	}
	for _, floor := range slices.Sorted(maps.Keys(names)) {
		who := names[floor][0]
		if others := len(names[floor]) - 1; others > 0 {
			who += " and " + units.Count(others, "other trace")
		}
		j.warnf("--stall %[1]v is not applied to %[2]s, where --stalls-only or --max-size kept only stalls of %[3]v or more. "+
			"Shorter ones count only in the latency figures. To diagnose them, record again with --stall %[1]v.", asked, who, floor)
	}
}

func summarize(from input.Trace, options model.Options) (*model.Summary, error) {
	events, err := from.Events()
	if err != nil {
		return nil, err
	}
	defer events.Close()
	return model.Summarize(events, options)
}

// join turns a list of hosts into a job. Pairing and alignment need each other: the pairs that prove
// themselves align the clocks, and the clocks then decide among the rest.
func (j *Job) join() {
	j.dropCopies()
	machines := j.findMachines()
	p := newPairing(j.Hosts)
	p.pairByProof()
	align(machines, p.links)
	proven := len(p.links)
	if p.pairByTime(); len(p.links) > proven {
		align(machines, p.links)
	}
	j.peers = p.peers()
	j.findVacancies(p)
	j.chainStretches()
	j.warnOfTwins(p)
	j.warnOfUnpaired(p, machines)
	j.warnOfClocks(machines)
}

// dropCopies keeps one copy of each recording: the longest, in the place of the first.
func (j *Job) dropCopies() {
	var kept []*Host
	places := map[string]int{}
	for _, host := range j.Hosts {
		place, seen := places[host.Meta.ID]
		if !seen || host.Meta.ID == "" {
			places[host.Meta.ID] = len(kept)
			kept = append(kept, host)
			continue
		}
		if other := kept[place]; host.Events > other.Events || host.Events == other.Events && host.Complete && !other.Complete {
			kept[place], host = host, other
		}
		j.warnf("The same recording was given twice, as %s and %s: it is counted once.", kept[place].Source.Name, host.Source.Name)
	}
	j.Hosts = kept
}

func (j *Job) warnf(format string, args ...any) {
	j.Warnings = append(j.Warnings, fmt.Sprintf(format, args...))
}
