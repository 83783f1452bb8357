package event

import (
	"cmp"
	"fmt"
	"path"

	"github.com/rdmatrace/rdmatrace/trace"
)

// Wait is the end of a blocking call. An age of 0 means that the step was not seen: most events
// are queued before the wait begins, and then nobody is woken.
type Wait struct {
	TID      int64 `json:"tid"`
	Verb     Verb  `json:"verb"`
	Duration int64 `json:"duration_ns"`
	Channel  int64 `json:"channel"`
	// CQ is the queue whose event ended the wait, or 0.
	CQ int64 `json:"cq"`
	// NotifyAge is from ib_uverbs_comp_handler, WakeAge from the wake-up, RunAge from getting a CPU.
	NotifyAge int64 `json:"notify_age_ns"`
	WakeAge   int64 `json:"wake_age_ns"`
	RunAge    int64 `json:"run_age_ns"`
	Flags     int64 `json:"flags"`
	// Errno is why a control verb failed, or 0.
	Errno int64 `json:"errno"`
	// Size is the bytes of a registration, or the QPN of a modification.
	Size int64 `json:"size"`
}

// Refused reports whether a control verb failed. A wait for an event that finds none has not.
func (w *Wait) Refused() bool { return w.Errno != 0 && (!w.Verb.ForEvent() || w.Errno == EACCES) }

// The bits of Wait.Flags and Waiting.Flags.
const (
	// WaitBeforeAttach marks a wait that began before the recording: its duration is a lower bound.
	WaitBeforeAttach = 1 << iota
	// WaitAbandoned marks a wait that ended with no event: a timeout, a signal, another descriptor.
	WaitAbandoned
	// WaitAmongOthers marks a wait for an asynchronous event in poll or the like, which may be for another descriptor.
	WaitAmongOthers
	// WaitSampled marks a wait whose start or end a watch found by looking at the thread. It is known to within a look.
	WaitSampled
)

// Waiting says that a blocking call has passed the stall threshold, and has not ended. A thread in
// poll or epoll has one for each channel that it is found on.
type Waiting struct {
	TID     int64 `json:"tid"`
	Verb    Verb  `json:"verb"`
	Age     int64 `json:"age_ns"`
	Channel int64 `json:"channel"`
	Flags   int64 `json:"flags"`
	Size    int64 `json:"size"`
	// Unchecked counts the process's other channels that the thread may be on too.
	Unchecked int64 `json:"unchecked"`
}

// Notify is a completion event reaching ib_uverbs_comp_handler.
type Notify struct {
	CQ   int64 `json:"cq"`
	Path Path  `json:"path"`
	CPU  int64 `json:"cpu"`
	// OriginAge is from the first step seen: the interrupt, or else the writing of the completion.
	OriginAge int64 `json:"origin_age_ns"`
	// QueuedAge is from the driver handing the CQ to its tasklet or work item.
	QueuedAge int64 `json:"queued_age_ns"`
	// DeferredAge is from the start of that tasklet or work item.
	DeferredAge int64 `json:"deferred_age_ns"`
	// IRQ is the interrupt's number, or 0 if there was none.
	IRQ       int64 `json:"irq"`
	OriginCPU int64 `json:"origin_cpu"`
	// ThreadAge is from the start of hfi1's interrupt thread, if that wrote the completion.
	ThreadAge int64 `json:"thread_age_ns"`
}

// Completion is a driver writing an entry to a CQ. Only rxe and rdmavt do that in the kernel.
type Completion struct {
	CQ     int64  `json:"cq"`
	QPN    int64  `json:"qpn"`
	Opcode Opcode `json:"opcode"`
	Status Status `json:"status"`
	Bytes  int64  `json:"bytes"`
	// Earlier is set on a failure: 1 if the QP had completed work before, 0 if not.
	Earlier int64 `json:"earlier"`
	// Skipped counts the routine successes since the CQ's previous Completion, which have no event of their own.
	Skipped int64 `json:"skipped"`
	// Continues is 1 if a thinned trace lacks the completion before, and no pause came between the two.
	Continues int64 `json:"continues"`
}

// CQState is what a CQ held while a thread was overdue on its channel. Looks that find no change have no event.
type CQState struct {
	CQ  int64 `json:"cq"`
	TID int64 `json:"tid"`
	// Queued is the number of completions not yet polled.
	Queued int64  `json:"queued"`
	Armed  Arming `json:"armed"`
	// Undelivered is 1 if the driver has an event for this CQ on its way to the handler.
	Undelivered int64 `json:"undelivered"`
	// These ages are from the last completion and event, and are 0 where none was seen.
	CompletionAge int64 `json:"completion_age_ns"`
	NotifyAge     int64 `json:"notify_age_ns"`
	// PreviousAge is from the look before in this wait, or 0. Polled is 1 if completions were taken since.
	PreviousAge int64 `json:"previous_age_ns"`
	Polled      int64 `json:"polled"`
}

// OffCPU says why a thread whose event had been delivered did not run.
type OffCPU struct {
	TID    int64     `json:"tid"`
	Reason OffReason `json:"reason"`
	CPU    int64     `json:"cpu"`
	// HolderTID is the task that had the CPU. The event's text is its name.
	HolderTID int64 `json:"holder_tid"`
	// HolderPolicy is its scheduling policy: 0 is SCHED_OTHER, 1 SCHED_FIFO, 2 SCHED_RR.
	HolderPolicy int64 `json:"holder_policy"`
	// Duration is how long the thread had been kept from running.
	Duration int64 `json:"duration_ns"`
}

// Stack is the user stack of an overdue or a sampled thread. Its text is a JSON array of Frame, innermost first.
type Stack struct {
	TID int64 `json:"tid"`
	// WaitAge is from the start of the wait that asked for it. It is true of that wait only if the wait still lasts.
	WaitAge int64 `json:"wait_age_ns"`
	// Sampled is 1 if it belongs to an Activity.
	Sampled int64 `json:"sampled"`
	// InProgram is 1 if a frame lies in the process's own executable, and 0 if all lie in libraries.
	// It is Unknown if none does, but the stack could not be followed to its end. Only a sampled stack has it.
	InProgram int64 `json:"in_program"`
}

// Frame is one line of a Stack.
type Frame struct {
	Function string `json:"function,omitempty"`
	File     string `json:"file,omitempty"`
	Line     int    `json:"line,omitempty"`
	// Object is the executable or library, and Offset the place in that file.
	Object string `json:"object,omitempty"`
	Offset uint64 `json:"offset,omitempty"`
}

// String reads like "await_reply (client.c:88)" or "ibv_get_cq_event (libibverbs.so.1)".
func (f Frame) String() string {
	place := path.Base(f.Object)
	if f.File != "" {
		place = fmt.Sprintf("%s:%d", path.Base(f.File), f.Line)
	}
	return fmt.Sprintf("%s (%s)", cmp.Or(f.Function, fmt.Sprintf("%#x", f.Offset)), place)
}

// Call is a data-path call in user space. The workload stamps the end of each with its duration;
// --calls sees only entries, whose duration is 0.
type Call struct {
	TID      int64 `json:"tid"`
	Op       Op    `json:"op"`
	Device   int64 `json:"device"`
	QPN      int64 `json:"qpn"`
	CQ       int64 `json:"cq"`
	Duration int64 `json:"duration_ns"`
	// Value is the completions that a poll returned, or 1 if an arming was solicited-only.
	// For ibv_post_send under --calls it is PostedMessage, PostedSolicited or 0.
	Value int64 `json:"value"`
	// Continues is 1 if a thinned trace lacks the like call before, and no pause came between the two.
	Continues int64 `json:"continues"`
}

// A message is a request that completes a receive at the other end, as a write or a read does not.
const (
	PostedMessage = 1 + iota
	PostedSolicited
)

// Unacked says that a destroy call, done in the kernel, is waiting in libibverbs for events that
// the program read and never acknowledged. A Waiting event for the same thread comes with it.
type Unacked struct {
	TID int64 `json:"tid"`
	// Read is -1 if the call began before the recording.
	Read  int64 `json:"read"`
	Acked int64 `json:"acked"`
	// Async is 1 if they are asynchronous events, and 0 if completion events, or those of rdma_cm in rdma_destroy_id.
	Async int64 `json:"async"`
}

func (Wait) Kind() trace.Kind       { return KindWait }
func (Waiting) Kind() trace.Kind    { return KindWaiting }
func (Notify) Kind() trace.Kind     { return KindNotify }
func (Completion) Kind() trace.Kind { return KindCompletion }
func (CQState) Kind() trace.Kind    { return KindCQState }
func (OffCPU) Kind() trace.Kind     { return KindOffCPU }
func (Stack) Kind() trace.Kind      { return KindStack }
func (Call) Kind() trace.Kind       { return KindCall }
func (Unacked) Kind() trace.Kind    { return KindUnacked }
