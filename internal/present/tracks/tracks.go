// Package tracks lays out what readings found in each queue and thread, as stretches on the job's clock.
// They come from the model and not from events, since a state's event may lie long before or after what is shown.
package tracks

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/present/scope"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Track is the states of one queue or thread, through all the lives of its number.
type Track struct {
	scope.Object
	PID int64
	// Comm names a thread.
	Comm string
	// Of is what it shows of its object: activity, sends, receives or completions.
	Of string
	// Stretches are in time order. Choose fills them in.
	Stretches []Stretch

	lives  []func() []Stretch
	states int
	// until is when its queue was last in use, on its host's clock, or 0 if its states say.
	until int64
}

// Owner reads like "mlx5_0 QP 17". It may hold text from the traced program.
func (t *Track) Owner() string {
	switch t.Sort {
	case scope.Thread:
		return fmt.Sprintf("%s %d", cmp.Or(t.Comm, "thread"), t.ID)
	case scope.QP:
		return fmt.Sprintf("%s QP %d", t.Host.DeviceName(t.Device), t.ID)
	case scope.SharedQueue:
		return fmt.Sprintf("SRQ %d", t.ID)
	}
	return fmt.Sprintf("CQ %d", t.ID)
}

// Rank reads like "rank 2", and is empty if its process has none.
func (t *Track) Rank() string {
	if process := t.Host.Processes[t.PID]; process != nil && process.Rank != nil {
		return fmt.Sprint("rank ", *process.Rank)
	}
	return ""
}

// Program names its process, and is empty if the name is not known.
func (t *Track) Program() string { return cmp.Or(t.Host.Processes[t.PID], &model.Process{}).Comm }

// lister gathers the tracks of a job.
type lister struct {
	all  []*Track
	of   map[scope.Object][]*Track
	seen map[any]bool
}

// list gives each host's tracks by process: its threads, its QPs, and then the queues that those share.
func list(job *merge.Job) *lister {
	l := &lister{of: map[scope.Object][]*Track{}, seen: map[any]bool{}}
	for _, host := range job.Hosts {
		first := len(l.all)
		for pid, process := range host.Processes {
			byNumber := func(a, b *model.Thread) int { return cmp.Compare(a.TID, b.TID) }
			for _, thread := range slices.SortedStableFunc(slices.Values(process.Threads), byNumber) {
				add(l, Track{Object: scope.Object{Host: host, Sort: scope.Thread, ID: thread.TID}, PID: pid, Of: "activity", Comm: thread.Comm},
					&thread.Activities, model.Activities, ofActivity)
			}
		}
		for _, qp := range host.QPs {
			own := scope.Object{Host: host, Sort: scope.QP, Device: qp.Device, ID: qp.QPN}
			add(l, Track{Object: own, PID: qp.PID, Of: "sends"}, &qp.Sends, model.SendQueues, ofSends)
			if qp.SharedQueue == 0 {
				add(l, Track{Object: own, PID: qp.PID, Of: "receives"}, qp.Receives, model.ReceiveQueues, ofReceives)
			}
		}
		lastUse := map[int64]int64{}
		for _, qp := range host.QPs {
			lastUse[qp.SharedQueue] = max(lastUse[qp.SharedQueue], cmp.Or(qp.Destroyed, host.End))
		}
		for _, qp := range host.QPs {
			l.addShared(host, qp, lastUse[qp.SharedQueue])
		}
		slices.SortStableFunc(l.all[first:], func(a, b *Track) int { return cmp.Compare(a.PID, b.PID) })
	}
	return l
}

// addShared ends an SRQ with the last of its QPs. Nothing reads it after that, and no event says that it was destroyed.
func (l *lister) addShared(host *merge.Host, qp *model.QP, lastUse int64) {
	if qp.SharedQueue != 0 {
		add(l, Track{Object: scope.Object{Host: host, Sort: scope.SharedQueue, ID: qp.SharedQueue}, PID: qp.PID, Of: "receives", until: lastUse},
			qp.Receives, model.ReceiveQueues, ofReceives)
	}
	for _, cq := range []*model.CQ{qp.Send, qp.Recv} {
		if cq != nil {
			add(l, Track{Object: scope.Object{Host: host, Sort: scope.CQ, ID: cq.ID()}, PID: cq.PID, Of: "completions"},
				&cq.Entries, model.CQEntries, func(q *model.Entries) Stretch { return ofEntries(cq, q) })
		}
	}
}

// add makes a history one life of its track. It is put into words only if the track is chosen.
func add[T any](l *lister, like Track, history *model.History[T], signal model.Signal, describe func(*T) Stretch) {
	if len(*history) == 0 || l.seen[history] {
		return
	}
	l.seen[history] = true
	i := slices.IndexFunc(l.of[like.Object], func(t *Track) bool { return t.Of == like.Of })
	if i < 0 {
		i = len(l.of[like.Object])
		l.all, l.of[like.Object] = append(l.all, &like), append(l.of[like.Object], &like)
	}
	t := l.of[like.Object][i]
	t.states += len(*history)
	t.lives = append(t.lives, func() []Stretch {
		stretches := stretchesOf(like.Host, like.PID, *history, signal, describe)
		if like.until != 0 {
			last := &stretches[len(stretches)-1]
			last.End = max(min(last.End, like.Host.Clock.ToJob(like.until)), last.Start)
		}
		return stretches
	})
}

// stretchesOf dates each change halfway between the readings on either side of it, as findings are dated.
func stretchesOf[T any](host *merge.Host, pid int64, history model.History[T], signal model.Signal, describe func(*T) Stretch) []Stretch {
	var stretches []Stretch
	for i, state := range history {
		s, span := describe(&state.Is), state.Likeliest()
		s.Span, s.Within = model.Span{Start: host.Clock.ToJob(span.Start), End: host.Clock.ToJob(span.End)}, time.Duration(state.Start-span.Start)
		if s.Look != unsampled && host.LostEvents > 0 && host.Sight(model.Subject{PID: pid}, signal, state.Span).Loss != nil {
			s.Look, s.Depth, s.Words = Unknown, event.Unknown, s.Words+", at first; events were lost"
		}
		if i > 0 {
			last := &stretches[len(stretches)-1]
			// One stop is told again whenever more is learnt of it.
			if state.Since == history[i-1].Since && s.Words == last.Words {
				last.End, last.States = s.End, last.States+1
				continue
			}
			s.Start = max(s.Start, last.Start)
			s.End, last.End = max(s.End, s.Start), s.Start
		}
		stretches = append(stretches, s)
	}
	return slices.DeleteFunc(stretches, func(s Stretch) bool { return s.Look == unsampled })
}
