//go:build linux && (amd64 || arm64)

package decode

import (
	"cmp"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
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
	overdue := &Overdue{
		Waiting: event.Waiting{TID: int64(r.Header.Tid), Verb: event.Verb(r.Verb), Flags: int64(r.Flags), Size: int64(r.Size)},
		Start:   int64(r.Start), SP: record.Sp, PC: record.Pc, looks: map[*CQ]*cqLook{}, events: map[*CQ]*eventLook{},
	}
	thread := d.Threads[overdue.TID]
	if r.Channel != 0 {
		channel := d.channel(r.Channel)
		overdue.Channels, overdue.Channel = []*Channel{channel}, channel.number
		if thread != nil && overdue.Verb != event.VerbGetCQEvent {
			overdue.Unchecked = max(int64(len(d.channelsOf[thread.PID])-1), 0)
		}
	}
	body := overdue.Waiting
	body.Age = age(&r.Header, r.Start)
	put(d, &r.Header, body)
	if thread != nil {
		thread.Overdue = overdue
		d.listener.Overdue(thread)
	}
}

// SetChannels says which channels an overdue thread was found on at a time, once all have been checked.
func (d *Decoder) SetChannels(wait *Overdue, channels []*Channel, time int64) {
	wait.Channels, wait.Unchecked = channels, 0
	for _, channel := range channels {
		body := wait.Waiting
		body.Age, body.Channel = time-wait.Start, channel.number
		*d.slots.Next() = event.New(time, body)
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
		if failed := d.qps[QPKey{cq.Device, completion.QPN}]; failed != nil && failed.succeeded || r.Worked != 0 {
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
	occupied, undelivered, polled bool
	armed                         event.Arming
}

// cqLook is the latest look at a CQ during one wait.
type cqLook struct {
	time     uint64
	consumer uint32
	occupied bool
	// reported is nil until a look has had an event.
	reported *cqCondition
}

func (d *Decoder) cqState(r *bpfobj.ProbesCqStateRecord) {
	header := &r.Header
	cq, thread := d.cqs.Get(r.Cq), d.Threads[int64(header.Tid)]
	if cq == nil || thread == nil || thread.Overdue == nil {
		return
	}
	before := cmp.Or(thread.Overdue.looks[cq], &cqLook{consumer: r.Consumer})
	look := &cqLook{header.Time, r.Consumer, r.Queued > 0, before.reported}
	thread.Overdue.looks[cq] = look
	condition := cqCondition{look.occupied, r.Undelivered != 0, r.Consumer != before.consumer, event.Arming(r.Armed)}
	// So fresh an entry is most likely about to be polled. The next look will tell.
	fresh := !before.occupied && r.Completed != 0 && int64(header.Time-r.Completed) < int64(time.Millisecond)
	unchanged := look.reported != nil && *look.reported == condition && (!condition.polled || !condition.occupied)
	if fresh || unchanged {
		return
	}
	look.reported = &condition
	state := event.CQState{
		CQ: cq.number, TID: thread.TID, Queued: int64(r.Queued), Armed: condition.armed, Undelivered: int64(r.Undelivered),
		CompletionAge: age(header, r.Completed), NotifyAge: age(header, r.Notified), PreviousAge: age(header, before.time),
	}
	if condition.polled {
		state.Polled = 1
	}
	put(d, header, state)
}

func (d *Decoder) offCPU(r *bpfobj.ProbesOffCpuRecord) {
	putText(d, &r.Header, event.OffCPU{
		TID: int64(r.Header.Tid), Reason: event.OffReason(r.Reason), CPU: int64(r.Cpu),
		HolderTID: int64(r.HolderTid), HolderPolicy: int64(r.HolderPolicy), Duration: age(&r.Header, r.Since),
	}, unix.ByteSliceToString(r.HolderComm[:]))
}

// eventLook is the latest look at a CQ's last event during one wait.
type eventLook struct {
	notified uint64
	unread   bool
	reported bool
}

func (d *Decoder) channelLook(r *bpfobj.ProbesChannelRecord) {
	header := &r.Header
	cq, thread := d.cqs.Get(r.Cq), d.Threads[int64(header.Tid)]
	if cq == nil || thread == nil || thread.Overdue == nil {
		return
	}
	look := thread.Overdue.events[cq]
	if look == nil || look.notified != r.Notified || look.unread != (r.Unread != 0) {
		look = &eventLook{notified: r.Notified, unread: r.Unread != 0}
		// Another thread may be on its way to read it. The next look will tell.
		if thread.Overdue.events[cq] = look; look.unread {
			return
		}
	}
	if !look.reported {
		look.reported = true
		put(d, header, event.ChannelLook{
			CQ: cq.number, TID: thread.TID, Unread: int64(r.Unread), NotifyAge: age(header, r.Notified),
			Reader: int64(r.Reader), ReadAge: age(header, r.Read), ReaderEvents: int64(r.EventsRead),
		})
	}
}
