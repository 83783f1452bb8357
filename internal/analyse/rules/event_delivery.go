package rules

import (
	"fmt"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// EventDelivery is a completion that existed, and whose event the kernel was slow to deliver.
const EventDelivery Cause = "event-delivery"

var eventDelivery = Rule{
	Cause: EventDelivery, Title: "the kernel was slow to deliver the event", Class: Fault,
	Needs: []model.Signal{model.Sleeps, model.DeliveryPath},
	Judge: judgeDelivery,
	Clear: clearDelivery,
}

const deliveryAdvice = "Find what kept that CPU from its softirqs and work items: a real-time task, an interrupt " +
	"storm, or a long stretch with preemption off. Move the completion interrupt or the CQ's completion vector " +
	"to a quieter CPU. If that CPU was idle, send this report to the driver's maintainers."

// The parts of the way from the first step that the kernel sees to ib_uverbs_comp_handler.
var (
	beforeHandler   = fact.NewPhrase("before-handler", "between the completion and the handler")
	inInterrupt     = fact.NewPhrase("in-interrupt", "in the interrupt handler")
	beforeIRQThread = fact.NewPhrase("before-irq-thread", "waiting for the interrupt's thread")
	beforeTasklet   = fact.NewPhrase("before-tasklet", "waiting for the driver's tasklet")
	inTasklet       = fact.NewPhrase("in-tasklet", "inside the driver's tasklet")
	beforeWorkItem  = fact.NewPhrase("before-work-item", "waiting for the driver's work item")
	inWorkItem      = fact.NewPhrase("in-work-item", "inside the driver's work item")
)

type deliveryStage struct {
	model.Span
	name fact.Phrase
	cpu  int64
}

func deliveryStages(d *model.Delivery) []deliveryStage {
	if d.OriginAge == 0 {
		return nil
	}
	between := func(from, to int64) model.Span { return model.Span{Start: d.Time - from, End: d.Time - to} }
	if d.QueuedAge == 0 {
		return []deliveryStage{{between(d.OriginAge, 0), beforeHandler, d.CPU}}
	}
	before, inside := beforeWorkItem, inWorkItem
	if d.Path == event.PathMlx5 {
		before, inside = beforeTasklet, inTasklet
	}
	// The time that hfi1's thread then spends on packets is no delay: the completion does not exist yet.
	first := deliveryStage{between(d.OriginAge, d.ThreadAge), beforeIRQThread, d.OriginCPU}
	if d.ThreadAge == 0 {
		first = deliveryStage{between(d.OriginAge, d.QueuedAge), inInterrupt, d.OriginCPU}
	}
	return []deliveryStage{first, {between(d.QueuedAge, d.DeferredAge), before, d.CPU}, {between(d.DeferredAge, 0), inside, d.CPU}}
}

func judgeDelivery(s *evidence.Stall) []Claim {
	w := completionWait(s)
	switch {
	case s.Starved != nil:
		return judgeStarved(s)
	case w == nil:
		return nil
	case slices.ContainsFunc(w.CQStates, awaitsInterrupt):
		return judgeUnraised(w)
	case w.Delivery == nil:
		return judgeUndelivered(w)
	}
	var share time.Duration
	var worst deliveryStage
	for _, stage := range deliveryStages(w.Delivery) {
		share += w.Overlap(stage.Span)
		if stage.Duration() > worst.Duration() {
			worst = stage
		}
	}
	if share == 0 {
		return nil
	}
	held := EventHeld{worst.name, worst.cpu, worst.Duration(), time.Duration(w.Delivery.OriginAge), w.Delivery.Path.String()}
	return []Claim{{Share: share, Direct: true, Culprit: s.Host, Facts: Facts{held}}}
}

// judgeUndelivered is for a hang whose event is still with the driver.
func judgeUndelivered(w *evidence.Wait) []Claim {
	for i, look := range w.CQStates {
		sameCQ := func(later model.CQState) bool { return later.CQ == look.CQ }
		if w.Ongoing && look.Undelivered != 0 && !slices.ContainsFunc(w.CQStates[i+1:], sameCQ) {
			share := w.Overlap(model.Span{Start: look.Time - look.CompletionAge, End: w.End})
			return []Claim{{Share: share, Decisive: share >= w.Host.Threshold, Culprit: w.Host, Facts: Facts{EventUndelivered{share}}}}
		}
	}
	return nil
}

func awaitsInterrupt(look model.CQState) bool { return look.Sampled && look.Undelivered != 0 }

// judgeUnraised is for an entry that was written to an armed CQ, and whose event the kernel then did not take up.
func judgeUnraised(w *evidence.Wait) []Claim {
	first := slices.IndexFunc(w.CQStates, awaitsInterrupt)
	look := w.CQStates[first]
	due := model.Span{Start: look.Time - look.CompletionAge, End: w.End}
	if d := w.Delivery; d != nil {
		due.End = d.Time
	}
	for _, later := range w.CQStates[first+1:] {
		if later.CQ == look.CQ && later.WasPolled() {
			due.End = min(due.End, later.Time-later.PreviousAge)
		}
	}
	share := w.Overlap(due)
	return []Claim{{Share: share, Culprit: w.Host, Facts: Facts{EventUnraised{share}, armedAfterEntry}}}
}

var armedAfterEntry = notExcluded("armed-after-entry", "that the CQ was armed only after the entry was written, on an adapter that then raises no event")

// EventUnraised is an entry in an armed CQ, for which no interrupt was handled.
type EventUnraised struct {
	Duration time.Duration `json:"duration_ns"`
}

func (f EventUnraised) Tell(t *fact.Text) {
	t.Say("A completion lay in the armed CQ of %s for %s, and no event came for it.", t.Waiter(), units.Duration(f.Duration))
	t.Show("Readings showed the entry and the arming, and the driver had not yet taken up an event.")
	t.Advice = "Check the CQ's moderation (ibv_modify_cq), and that the CPU of its interrupt is not running with interrupts off."
}

// EventHeld is the stage that held an event longest.
type EventHeld struct {
	Stage    fact.Phrase   `json:"stage"`
	CPU      int64         `json:"cpu"`
	Duration time.Duration `json:"duration_ns"`
	// Total is the whole way to ib_uverbs_comp_handler, through the driver's code that Path names.
	Total time.Duration `json:"total_ns"`
	Path  string        `json:"path"`
}

func (f EventHeld) Tell(t *fact.Text) {
	d := t.Stall.Wait.Delivery
	t.Say("The completion that %s was waiting for existed, and its event spent %s %s on CPU %d.", t.Waiter(), units.Duration(f.Duration), f.Stage, f.CPU)
	t.Show("From %s to ib_uverbs_comp_handler took %s on the %s path.", describeOrigin(d), units.Duration(f.Total), f.Path)
	if d.DeferredAge != 0 {
		t.At(t.Stall.Host, d.Time-d.DeferredAge, "kernel", "the driver's deferred work starts on CPU %d", d.CPU)
	}
	t.Advice = deliveryAdvice
}

// EventUndelivered is an event that the driver still has.
type EventUndelivered struct {
	Duration time.Duration `json:"duration_ns"`
}

func (f EventUndelivered) Tell(t *fact.Text) {
	t.Say("The driver has had an event for the CQ of %s for %s, and has not delivered it.", t.Waiter(), units.Duration(f.Duration))
	t.Show("The driver took the event up, and ib_uverbs_comp_handler has not run for that CQ since.")
	t.Advice = deliveryAdvice
}

// deliveryOrigin is the first step of a delivery that the kernel could see.
type deliveryOrigin struct {
	words string
	scope fact.Phrase
}

func newOrigin(name, words string) deliveryOrigin {
	return deliveryOrigin{words, fact.NewPhrase("from-"+name, "from "+words+" on")}
}

var (
	fromInterrupt  = newOrigin("interrupt", "the interrupt")
	fromHandler    = newOrigin("handler", "ib_uverbs_comp_handler")
	fromEventQueue = newOrigin("event-queue", "the event queue")
	fromCompletion = newOrigin("completion", "the completion")
)

func originOf(d *model.Delivery) deliveryOrigin {
	switch {
	case d.IRQ != 0:
		return fromInterrupt
	case d.OriginAge == 0:
		return fromHandler
	case d.Path == event.PathMlx5:
		return fromEventQueue
	}
	return fromCompletion
}

func describeOrigin(d *model.Delivery) string {
	if d.IRQ != 0 {
		return fmt.Sprintf("%s (IRQ %d on CPU %d)", fromInterrupt.words, d.IRQ, d.OriginCPU)
	}
	return originOf(d).words
}

// deliveryTime is from the first step seen to the thread's return. It is prompt if that is a tenth of the wait at most.
func deliveryTime(w *evidence.Wait) (took time.Duration, prompt bool) {
	if w.Delivery == nil || w.Ongoing {
		return 0, false
	}
	took = time.Duration(w.End - w.Delivery.Time + w.Delivery.OriginAge)
	return took, took <= w.Duration()/10
}

var (
	delayBeforeInterrupt = notExcluded("delay-before-interrupt", "a delay in the adapter between the completion and its interrupt, which the kernel cannot see")
	delayBeforeHandler   = notExcluded("delay-before-handler", "a delay in the adapter or the driver before the handler, since no driver probe fired")
)

func clearDelivery(w *evidence.Wait) Facts {
	took, prompt := deliveryTime(w)
	if took == 0 || 2*w.KeptOffCPU() >= w.Duration() {
		return nil
	}
	facts := Facts{Delivered{took, prompt}}
	if prompt {
		facts = append(facts, ruledOut(EventDelivery, originOf(w.Delivery).scope, model.Sleeps))
	}
	switch {
	case w.Delivery.Path == event.PathMlx5:
		return append(facts, delayBeforeInterrupt)
	case w.Delivery.OriginAge == 0:
		return append(facts, delayBeforeHandler)
	}
	return facts
}

// Delivered is the time from the first step of a delivery that was seen to the thread's return.
type Delivered struct {
	Duration time.Duration `json:"duration_ns"`
	Prompt   bool          `json:"prompt"`
}

func (f Delivered) Tell(t *fact.Text) {
	lead := "Delivery took"
	if f.Prompt {
		lead = "Delivery was prompt: it took"
	}
	t.Show("%s %s of the %s, from %s to the thread's return.",
		lead, units.Duration(f.Duration), units.Duration(t.Stall.Duration()), describeOrigin(t.Stall.Wait.Delivery))
}
