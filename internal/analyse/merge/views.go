package merge

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/input"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
)

// This file shows a job to its judge a part at a time: where a watch has gaps, so that no stall is judged by what
// lies across one, and where a trace has too many stalls to hold at once.

// View is the hosts and the evidence of one part of a job.
type View struct {
	*Job
	// Only is true if the job has no other part.
	Only bool
	// span leaves out its own end. Successive spans leave nothing between them.
	span model.Span
}

// Place says whether a stall that ends at a time on its host's clock belongs to an earlier view (-1), to this or to a later.
func (v View) Place(host *Host, end int64) int {
	switch end = max(host.recorded.Start, min(host.recorded.End, host.Clock.ToJob(end))); {
	case end < v.span.Start:
		return -1
	case end >= v.span.End:
		return 1
	}
	return 0
}

// Needs is what a judge still wants of a view, in times on the job's clock.
type Needs struct {
	// Unfinished has the start of each stall that belongs to a later view.
	Unfinished []int64
	// Moments are those at which the states of queues and threads may be shown. They are in order.
	Moments []int64
}

// Review gives judge each view that may have a stall of the window, in time order. A job with gaps or cuts can be reviewed only once.
// A trace that cannot be read again is added to Unread.
func (j *Job) Review(judge func(View) Needs) {
	for _, host := range j.Hosts {
		host.recorded = host.onJobClock(model.Span{Start: host.Start, End: host.End})
	}
	rounds := j.rounds()
	if len(rounds) == 1 && !j.Sliced() {
		judge(View{j, true, rounds[0].span})
		return
	}
	r := review{job: j, judge: judge, window: j.Span(), cuts: j.cuts(), replays: map[*Host]*replay{}}
	j.peers = map[*model.QP]End{}
	for _, round := range rounds {
		r.play(round)
	}
}

// Sliced reports whether some trace has too many stalls to hold at once.
func (j *Job) Sliced() bool {
	return slices.ContainsFunc(j.Hosts, func(host *Host) bool { return len(host.Cuts) > 0 })
}

// round is a time in which no watch has more than one stretch.
type round struct {
	span  model.Span
	hosts []*Host
}

func (j *Job) rounds() []round {
	rounds := []round{{span: model.Span{Start: math.MinInt64, End: math.MaxInt64}}}
	resumed := slices.DeleteFunc(slices.Clone(j.Hosts), func(host *Host) bool { return host.Previous == nil })
	slices.SortStableFunc(resumed, func(a, b *Host) int { return cmp.Compare(a.recorded.Start, b.recorded.Start) })
	for _, host := range resumed {
		if last := &rounds[len(rounds)-1].span; host.Previous.recorded.End >= last.Start && host.recorded.Start > last.Start {
			last.End = host.recorded.Start
			rounds = append(rounds, round{span: model.Span{Start: last.End, End: math.MaxInt64}})
		}
	}
	for _, host := range resumed {
		// Two stretches may meet at an instant.
		previous := &host.Previous.recorded
		previous.End = max(previous.Start, min(previous.End, host.recorded.Start-1))
	}
	for i := range rounds {
		for _, host := range j.Hosts {
			if span := rounds[i].span; !host.Watched() || host.recorded.Start < span.End && host.recorded.End >= span.Start {
				rounds[i].hosts = append(rounds[i].hosts, host)
			}
		}
	}
	return rounds
}

// cuts puts the hosts' cuts in order. Those that run side by side have a share of the budget each.
func (j *Job) cuts() (cuts []int64) {
	var all []int64
	sharers := 0
	for _, host := range j.Hosts {
		for _, cut := range host.Cuts {
			all = append(all, host.Clock.ToJob(cut))
		}
		if len(host.Cuts) > 0 && host.Previous == nil {
			sharers++
		}
	}
	slices.Sort(all)
	for share := range slices.Chunk(all, max(sharers, 1)) {
		cuts = append(cuts, share[0])
	}
	return slices.Compact(cuts)
}

type review struct {
	job     *Job
	judge   func(View) Needs
	window  model.Span
	cuts    []int64
	replays map[*Host]*replay
	needs   Needs
}

type replay struct {
	*model.Replay
	events *input.Events
}

func (r *review) play(round round) {
	for span := (model.Span{End: round.span.Start}); span.End < round.span.End; {
		span = model.Span{Start: span.End, End: round.span.End}
		if next, _ := slices.BinarySearch(r.cuts, span.Start+1); next < len(r.cuts) {
			span.End = min(span.End, r.cuts[next])
		}
		for _, host := range round.hosts {
			r.advance(host, span.End)
		}
		view := &Job{Hosts: round.hosts}
		view.pairAligned()
		maps.Copy(r.job.peers, view.peers)
		// A stall that begins before the window may reach into it, and one that begins in it may end long after.
		if span.Start <= r.window.End || slices.ContainsFunc(r.needs.Unfinished, func(start int64) bool { return start <= r.window.End }) {
			r.needs = r.judge(View{view, false, span})
		}
		for _, host := range round.hosts {
			r.shed(host, span.End)
		}
	}
}

// advance reads a host with cuts somewhat past a time.
func (r *review) advance(host *Host, until int64) {
	if _, begun := r.replays[host]; !begun && len(host.Cuts) > 0 {
		r.replays[host] = nil
		if events, err := host.Source.Events(); r.check(host, err) {
			r.replays[host] = &replay{model.NewReplay(host.Summary, events), events}
		}
	}
	if p := r.replays[host]; p != nil {
		to := int64(math.MaxInt64)
		if until < host.recorded.End {
			to = host.Clock.FromJob(until) + int64(model.Margin)
		}
		r.check(host, p.ReadTo(to))
		host.Summary = p.Summary()
	}
}

func (r *review) shed(host *Host, until int64) {
	p := r.replays[host]
	if p == nil {
		return
	}
	if until == math.MaxInt64 || host.Watched() && until > host.recorded.End {
		p.Restore()
		host.Summary, r.replays[host] = p.Summary(), nil
		r.check(host, p.events.Close())
		return
	}
	local := func(times []int64) []int64 {
		converted := make([]int64, len(times))
		for i, time := range times {
			converted[i] = host.Clock.FromJob(time)
		}
		return converted
	}
	p.Shed(host.Clock.FromJob(until), local(r.needs.Unfinished), local(r.needs.Moments))
}

func (r *review) check(host *Host, err error) bool {
	if err != nil {
		r.job.warnf("%s could not be read a second time: %v.", host.Source.Name, err)
		r.job.Unread = append(r.job.Unread, r.job.Warnings[len(r.job.Warnings)-1])
	}
	return err == nil
}

// pairAligned pairs the QPs of hosts whose clocks are known already.
func (j *Job) pairAligned() {
	p := newPairing(j.Hosts)
	p.pairByProof()
	p.pairByTime()
	j.peers = p.peers()
	j.findVacancies(p)
}
