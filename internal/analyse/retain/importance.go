// Package retain decides what is kept where not everything can be: under --stalls-only, and for live output.
// Both go through one Sieve, so that both see what the rules need.
package retain

import (
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/lookup"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// importance is what an event is worth to a diagnosis.
type importance int

const (
	// routine events only feed histograms and timelines.
	routine importance = iota
	// needed events may be evidence.
	needed
	// trouble is needed, and so is the detail around it.
	trouble
)

// earlyMarks is how many clock marks are needed after each new QP, so that a short connection has some.
const earlyMarks = 64

// weigher tells which events a diagnosis depends on by themselves. It must see every event, in order.
type weigher struct {
	stall int64
	// unread holds the kinds that carry only signals which no rule reads.
	unread    map[trace.Kind]bool
	marksLeft int
	// acks counts each QP's first acknowledgements. A rule rests on their absence.
	acks lookup.Map[uint64, int]
	// succeeded holds the verbs that each thread has got through since any verb last failed. It is nil until one does.
	succeeded map[[2]int64]bool
}

func newWeigher(stall int64, signals []model.Signal) *weigher {
	return &weigher{stall: stall, unread: model.UnneededKinds(signals)}
}

func qpKey(device, qpn int64) uint64 { return uint64(device)<<32 | uint64(qpn) }

func (w *weigher) weigh(e *trace.Event) importance {
	if len(w.unread) > 0 && w.unread[e.Kind] {
		return routine
	}
	switch e.Kind {
	case event.KindWait:
		return w.weighWait(event.As[event.Wait](e))
	case event.KindNotify:
		return neededIf(event.As[event.Notify](e).OriginAge >= w.stall/2)
	case event.KindCompletion:
		return troubleIf(event.As[event.Completion](e).Status != event.StatusSuccess)
	case event.KindCall:
		return troubleIf(event.As[event.Call](e).Duration >= w.stall)
	case event.KindMark:
		mark := event.As[event.Mark](e)
		w.marksLeft--
		// One in 64 is kept. The choice depends on the number alone, so both ends keep the same marks.
		return neededIf(w.isEarly(mark) || w.marksLeft >= 0 || uint32(mark.Seq)*0x85ebca6b>>26 == 0)
	case event.KindQP:
		qp := event.As[event.QP](e)
		w.acks.Set(qpKey(qp.Device, qp.QPN), new(0))
		w.marksLeft = earlyMarks
	case event.KindQPDestroy:
		qp := event.As[event.QPDestroy](e)
		w.acks.Delete(qpKey(qp.Device, qp.QPN))
	case event.KindTransport:
		if step := event.As[event.Transport](e); step.Step == event.StepTimedOut || step.Backoff >= w.stall/2 {
			return trouble
		}
	case event.KindWaiting, event.KindAsync, event.KindCounter:
		return trouble
	}
	return needed
}

// weighWait keeps failed verbs, and the successes that show a program getting past one.
func (w *weigher) weighWait(wait *event.Wait) importance {
	key := [2]int64{wait.TID, int64(wait.Verb)}
	switch {
	case wait.Refused():
		w.succeeded = map[[2]int64]bool{}
		return trouble
	case wait.Duration >= w.stall:
		return trouble
	case w.succeeded == nil || wait.Verb.ForEvent() || w.succeeded[key]:
		return routine
	}
	// A modification may be a part of tearing down, which shows nothing.
	w.succeeded[key] = wait.Verb != event.VerbModifyQP
	return needed
}

func (w *weigher) isEarly(mark *event.Mark) bool {
	acks := w.acks.Get(qpKey(mark.Device, mark.QPN))
	if acks == nil || *acks == event.MarkedACKs {
		return false
	}
	if mark.Stream == event.StreamAck && mark.Arrived != 0 {
		*acks++
		return true
	}
	return mark.Stream == event.StreamRequest && mark.Arrived == 0
}

func troubleIf(condition bool) importance {
	if condition {
		return trouble
	}
	return routine
}

func neededIf(condition bool) importance {
	if condition {
		return needed
	}
	return routine
}
