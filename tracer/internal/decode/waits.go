//go:build linux && (amd64 || arm64)

package decode

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
)

func (d *Decoder) wait(r *bpfobj.ProbesWaitRecord) {
	header := &r.Header
	wait := event.As[event.Wait](d.begin(header, event.KindWait))
	wait.TID, wait.Verb, wait.Duration = int64(header.Tid), event.Verb(r.Verb), max(int64(header.Time-r.Start), 0)
	wait.Flags, wait.Errno, wait.Size = int64(r.Flags), int64(r.Errno), int64(r.Size)
	if r.Channel != 0 {
		wait.Channel = d.channel(r.Channel).number
	}
	if r.Notified != 0 {
		wait.CQ = d.cqNumber(r.Cq)
		wait.NotifyAge, wait.WakeAge, wait.RunAge = age(header, r.Notified), age(header, r.Woken), int64(header.Time-r.Ran)
	}
	// An abandoned wait ends in the past, and so may be short although it was overdue.
	if wait.Duration >= d.stall || wait.Flags != 0 {
		if thread := d.Threads[wait.TID]; thread != nil {
			thread.Overdue = nil
		}
		if wait.Duration >= d.stall && wait.Verb.OnChannel() {
			d.listener.Relieved()
		}
	}
	if wait.Verb == event.VerbModifyQP {
		d.finishModify(r)
	}
}

func (d *Decoder) waiting(record *bpfobj.ProbesWaitingRecord) {
	r := &record.Wait
	overdue := &Overdue{Start: int64(r.Start), Verb: event.Verb(r.Verb), SP: record.Sp, PC: record.Pc, reported: map[*CQ]cqCondition{}}
	body := event.Waiting{
		TID: int64(r.Header.Tid), Verb: overdue.Verb, Age: age(&r.Header, r.Start), Flags: int64(r.Flags), Size: int64(r.Size),
	}
	if r.Channel != 0 {
		overdue.Channel = d.channel(r.Channel)
		body.Channel = overdue.Channel.number
	}
	put(d, &r.Header, body)
	if thread := d.Threads[body.TID]; thread != nil {
		thread.Overdue = overdue
		d.listener.Overdue(thread)
	}
}

func (d *Decoder) notify(r *bpfobj.ProbesNotifyRecord) {
	header := &r.Header
	notify := event.As[event.Notify](d.begin(header, event.KindNotify))
	notify.CQ, notify.Path, notify.CPU = d.cqNumber(r.Cq), event.Path(r.Path), int64(r.Cpu)
	notify.OriginAge, notify.OriginCPU, notify.IRQ = age(header, r.Origin), int64(r.OriginCpu), int64(r.Irq)
	if r.Queued != 0 {
		notify.QueuedAge, notify.ThreadAge = age(header, r.Queued), age(header, r.IrqThread)
		// A tasklet or work item that was running already picks the CQ up without starting again.
		if r.Deferred >= r.Queued {
			notify.DeferredAge = age(header, r.Deferred)
		}
	}
}

func (d *Decoder) completion(r *bpfobj.ProbesCompletionRecord) {
	cq := d.cqs.Get(r.Cq)
	if cq == nil {
		return
	}
	completion := event.As[event.Completion](d.begin(&r.Header, event.KindCompletion))
	completion.CQ, completion.QPN, completion.Status = cq.number, int64(r.Qpn), event.Status(r.Status)
	completion.Skipped = int64(r.Skipped)
	if completion.Status != event.StatusSuccess {
		// A failed completion's other fields are undefined.
		if failed := d.qps[QPKey{cq.Device, completion.QPN}]; failed != nil && failed.succeeded {
			completion.Earlier = 1
		}
		return
	}
	completion.Opcode = event.Opcode(r.Opcode)
	if completion.Opcode.IsReceive() {
		completion.Bytes = int64(r.Bytes)
	}
	if completion.QPN != cq.lastSuccess {
		cq.lastSuccess = completion.QPN
		if worked := d.qps[QPKey{cq.Device, completion.QPN}]; worked != nil {
			worked.succeeded = true
		}
	}
}

// cqCondition is the part of a CQ's state whose change is worth an event.
type cqCondition struct {
	occupied, undelivered bool
	armed                 event.Arming
}

func (d *Decoder) cqState(r *bpfobj.ProbesCqStateRecord) {
	header := &r.Header
	cq, thread := d.cqs.Get(r.Cq), d.Threads[int64(header.Tid)]
	if cq == nil || thread == nil || thread.Overdue == nil {
		return
	}
	// So fresh an entry is most likely about to be polled.
	if r.Completed != 0 && int64(header.Time-r.Completed) < int64(time.Millisecond) {
		return
	}
	condition := cqCondition{r.Queued > 0, r.Undelivered != 0, event.Arming(r.Armed)}
	if last, ok := thread.Overdue.reported[cq]; ok && last == condition {
		return
	}
	thread.Overdue.reported[cq] = condition
	put(d, header, event.CQState{
		CQ: cq.number, TID: thread.TID, Queued: int64(r.Queued), Armed: condition.armed, Undelivered: int64(r.Undelivered),
		CompletionAge: age(header, r.Completed), NotifyAge: age(header, r.Notified),
	})
}

func (d *Decoder) offCPU(r *bpfobj.ProbesOffCpuRecord) {
	putText(d, &r.Header, event.OffCPU{
		TID: int64(r.Header.Tid), Reason: event.OffReason(r.Reason), CPU: int64(r.Cpu),
		HolderTID: int64(r.HolderTid), HolderPolicy: int64(r.HolderPolicy), Duration: age(&r.Header, r.Since),
	}, unix.ByteSliceToString(r.HolderComm[:]))
}
