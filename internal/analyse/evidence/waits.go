package evidence

import (
	"cmp"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file makes a stall of each long wait of a thread.

// threadKey is the same for a thread in every trace of its machine.
type threadKey struct {
	boot string
	tid  int64
}

func (j *Job) gatherWaits() {
	// Two recorders on one machine may trace one thread.
	earlier := map[threadKey][]*model.Wait{}
	for _, host := range j.Hosts {
		j.fileUndecoded(host)
		var waits []*Wait
		fresh := map[threadKey][]*model.Wait{}
		for _, w := range host.Waits {
			key := threadKey{host.Meta.Host.BootID, w.TID}
			same := func(other *model.Wait) bool { return 2*other.Overlap(w.Span) > w.Duration() }
			// A wait for rdma_cm is judged by its connection.
			if w.Duration() < host.Threshold || w.Verb == event.VerbGetCMEvent || slices.ContainsFunc(model.During(earlier[key], w.Span), same) {
				continue
			}
			fresh[key] = append(fresh[key], w)
			if wait := j.newWait(host, w); !wait.mayBeIdle() {
				waits = append(waits, wait)
			}
		}
		for _, wait := range withoutHelpers(host, waits) {
			j.addWait(wait)
		}
		for key, waits := range fresh {
			earlier[key] = append(earlier[key], waits...)
			slices.SortFunc(earlier[key], func(x, y *model.Wait) int { return cmp.Compare(x.End, y.End) })
		}
	}
}

// fileUndecoded files the QPs whose CQs are not known.
func (j *Job) fileUndecoded(host *merge.Host) {
	for _, qp := range host.QPs {
		if key := (processPlace{host, qp.PID}); qp.Send == nil && qp.Recv == nil {
			j.undecoded[key] = append(j.undecoded[key], qp)
		}
	}
}

func (j *Job) newWait(host *merge.Host, seen *model.Wait) *Wait {
	w := &Wait{Wait: seen, Job: j, Host: host, qpSet: j.qpSetOf(host, seen)}
	w.gatherLooks()
	w.Completion = w.firstCompletion()
	if w.Queue = seen.QP; w.Queue == nil {
		w.Queue = w.findQueue()
	}
	w.Stall = &Stall{
		Subject: model.Subject{Kind: model.OfThread, PID: w.PID, TID: w.TID, QP: w.Queue}, Span: w.Span, Job: j, Host: host,
		Comm: w.Comm, Call: w.call(), Cost: w.Duration(), Estimated: w.Sampled(), Ongoing: w.Ongoing, Stack: w.Stack, Wait: w, Stuck: w.chiefStop(),
	}
	return w
}

func (j *Job) addWait(w *Wait) {
	if j.Stalls = append(j.Stalls, w.Stall); !w.ForCompletion() {
		j.noteAway(w.Stall)
	}
	for _, at := range w.places {
		if j.waitsAt[at] == nil {
			j.waitsAt[at] = &waitList{}
		}
		j.waitsAt[at].add(w)
	}
}

// WaitsOn lists the waits during a span that a QP could have ended. One may come twice.
func (j *Job) WaitsOn(end merge.End, span model.Span) (waits []*Wait) {
	for _, place := range PlacesOf(end) {
		waits = append(waits, filter(j.waitsAt[place].during(span), func(w *Wait) bool { return w.coexists(end.QP) })...)
	}
	return waits
}

// waitList finds waits by time. Those of different threads overlap, so they are in no one order of both ends.
type waitList struct {
	byEnd   []*Wait
	sorted  bool
	longest int64
}

func (l *waitList) add(w *Wait) {
	l.byEnd, l.sorted, l.longest = append(l.byEnd, w), false, max(l.longest, w.End-w.Start)
}

func (l *waitList) during(span model.Span) []*Wait {
	if l == nil {
		return nil
	}
	if !l.sorted {
		slices.SortStableFunc(l.byEnd, func(x, y *Wait) int { return cmp.Compare(x.End, y.End) })
		l.sorted = true
	}
	near := model.DuringFunc(l.byEnd, span, func(w *Wait) model.Span { return model.Span{Start: w.End - l.longest, End: w.End} })
	return filter(near, func(w *Wait) bool { return w.Touches(span) })
}
