package model

import (
	"sort"
	"time"
)

// This file keeps a summary within a budget, by dropping old stalls and their evidence. A Replay brings them back in turn.

// Margin is how far the evidence of a stall may lie outside it.
const Margin = 5 * time.Second

// shedder decides when a first reading has gathered enough to be judged.
type shedder struct {
	budget int
	// left is the bulk that the last shedding could not drop, and due the number of events at which to count again.
	left int
	due  int64
}

func (d *shedder) check(s *Summarizer) {
	summary := &s.summary
	// Counting visits every QP and process.
	d.due = summary.Events + int64(d.budget/4+8*(len(summary.QPs)+len(summary.Processes)))
	old := summary.End - 2*int64(Margin)
	if s.bulk(old)-d.left > d.budget {
		s.shed(old)
		d.left, summary.Cuts = s.bulk(old), append(summary.Cuts, old)
	}
}

func (s *Summarizer) shed(time int64) {
	s.forgetStalls(time)
	s.summary.shedBefore = time
}

// bulk counts, roughly, the waits, retries and states from before a time.
func (s *Summarizer) bulk(time int64) int {
	count := countBefore(s.summary.Waits, time)
	for _, port := range s.summary.Ports {
		count += countBefore(port.Steps, time)
	}
	for _, l := range s.summary.links {
		count += countBefore(l.steps, time)
	}
	for _, qp := range s.summary.QPs {
		count += countBefore(qp.Episodes, time) + countBefore(qp.Refusals, time) + countBefore(qp.Received, time)
	}
	s.eachHistory(func(h history) { count += h.countBefore(time) })
	return count
}

// countBefore leaves out the last item, which is never dropped from a history.
func countBefore[T interface{ Bounds() Span }](items []T, time int64) int {
	return sort.Search(max(len(items)-1, 0), func(i int) bool { return items[i].Bounds().Start >= time })
}

// history is a *History of any sort.
type history interface {
	countBefore(time int64) int
	forget(time int64)
	shelve(on shelves, moments []int64)
}

func (h *History[T]) countBefore(time int64) int         { return countBefore(*h, time) }
func (h *History[T]) shelve(on shelves, moments []int64) { shelve(on, h, moments) }

func (s *Summarizer) eachHistory(visit func(history)) {
	for _, qp := range s.summary.QPs {
		if qp.OfKernel() {
			visit(qp.commands())
		}
		if visit(&qp.Sends); qp.SharedQueue == 0 {
			visit(qp.Receives)
		}
	}
	for _, shared := range s.sharedQueues {
		visit(shared)
	}
	for cq := range s.cqs.Values() {
		visit(&cq.Entries)
	}
	for _, process := range s.summary.Processes {
		for _, t := range process.Threads {
			visit(&t.Activities)
		}
	}
}
