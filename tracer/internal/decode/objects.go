//go:build linux && (amd64 || arm64)

package decode

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

// Thread is a thread of a process that uses RDMA.
type Thread struct {
	TID, PID int64
	// Overdue is its wait, from when that passes the threshold until it ends.
	Overdue *Overdue
	// Unsearched is set while the watchdog has yet to look which channel it sleeps on, not before NextSearch.
	Unsearched bool
	NextSearch int64

	// undo restores a QP's state if the modification in progress fails.
	undo *event.QPAttr
}

// Overdue is a wait that has passed the threshold.
type Overdue struct {
	// Waiting is its first event, without the age.
	event.Waiting
	Start    int64
	Channels []*Channel
	// SP and PC are where the thread left user space.
	SP, PC uint64
	// NextLook is when the watchdog is next to read its CQs.
	NextLook int64

	looks  map[*CQ]*cqLook
	events map[*CQ]*eventLook
}

// Channel is a completion channel.
type Channel struct {
	Address uint64
	CQs     []*CQ

	number, pid int64
}

// CQ is a completion queue.
type CQ struct {
	// Address is its ib_uobject's.
	Address uint64
	Device  int64

	number  int64
	channel *Channel
	// lastSuccess is the last QP seen to complete work here, which saves a look-up for most completions.
	lastSuccess int64
	// cqn is mlx5's own number for it.
	cqn uint32
	// place is where its ring was last found, from ibCQ.
	place queues.CQ
	ibCQ  uint64
}

// QPKey identifies a QP.
type QPKey struct{ Device, QPN int64 }

type qp struct {
	state     event.QPState
	succeeded bool
	place     queues.QP
	shared    *srq
	// wasReset is set from its return to RESET until its next modification.
	wasReset bool
}

// Object is a CQ or a QP, as its owner knows it.
type Object struct {
	Time, PID, Device int64
	// Handle is the address of the owner's ibv_cq or ibv_qp.
	Handle uint64
	// CQ is 0 for a QP.
	CQ, QPN int64
	Type    event.QPType
}

// Destroyed is an object that a thread has asked the kernel to destroy.
type Destroyed struct {
	Object
	TID                                   int64
	CompletionEventsRead, AsyncEventsRead int64
}

// Channels lists the completion channels of a process.
func (d *Decoder) Channels(pid int64) []*Channel { return d.channelsOf[pid] }

// HasChannels reports whether any process has a completion channel.
func (d *Decoder) HasChannels() bool { return len(d.channelsOf) > 0 }

// OnlyPolling reports whether no process has a completion channel, and no record has come since a time.
func (d *Decoder) OnlyPolling(since int64) bool { return !d.HasChannels() && d.Silent(since) }

// Silent reports whether no record has come since a time.
func (d *Decoder) Silent(since int64) bool { return d.latest < since }

// Follows reports whether a QP has been announced, and has not gone.
func (d *Decoder) Follows(key QPKey) bool { return d.qps[key] != nil }

func (d *Decoder) thread(r *bpfobj.ProbesThreadRecord) {
	tid, pid := int64(r.Header.Tid), int64(r.Pid)
	d.IntroduceProcess(int64(r.Header.Time), pid)
	if d.Threads[tid] == nil {
		d.Threads[tid] = &Thread{TID: tid, PID: pid}
	}
	putText(d, &r.Header, event.Thread{TID: tid, PID: pid}, unix.ByteSliceToString(r.Comm[:]))
}

// IntroduceProcess announces a process, unless that has been done.
func (d *Decoder) IntroduceProcess(time, pid int64) {
	if !d.processes[pid] {
		d.processes[pid] = true
		process, command := d.listener.ProcessFound(pid)
		*d.slots.Next() = event.NewText(time, process, command)
	}
}

func (d *Decoder) exit(r *bpfobj.ProbesThreadRecord) {
	tid, pid := int64(r.Header.Tid), int64(r.Pid)
	delete(d.Threads, tid)
	if tid == pid {
		delete(d.processes, pid)
	}
	put(d, &r.Header, event.Exit{TID: tid, PID: pid, Signal: int64(r.Ending & 0x7f), Status: int64(r.Ending >> 8 & 0xff)})
}

func (d *Decoder) createCQ(r *bpfobj.ProbesCqRecord) {
	d.dropCQ(&r.Header, r.Cq)
	pid := int64(r.Pid)
	d.IntroduceProcess(int64(r.Header.Time), pid)
	cq := &CQ{Address: r.Cq, Device: int64(r.Device), number: d.cqNumbers.take()}
	d.cqs.Set(r.Cq, cq)
	d.devx.nameCQ(cq, r.Cqn)
	d.NewCQs = append(d.NewCQs, Owned{pid, r.Cq})
	body := event.CQ{CQ: cq.number, Device: cq.Device, PID: pid, Size: int64(r.Size)}
	if r.Channel != 0 {
		cq.channel = d.channel(r.Channel)
		cq.channel.CQs = append(cq.channel.CQs, cq)
		if len(cq.channel.CQs) == 1 {
			cq.channel.pid = pid
			d.channelsOf[pid] = append(d.channelsOf[pid], cq.channel)
			d.NewChannels[pid] = append(d.NewChannels[pid], cq.channel)
		}
		body.Channel = cq.channel.number
	}
	put(d, &r.Header, body)
	d.placeCQ(cq, r)
	d.listener.Created(Object{Time: int64(r.Header.Time), PID: pid, Device: cq.Device, Handle: r.Handle, CQ: cq.number})
}

func (d *Decoder) channel(address uint64) *Channel {
	channel := d.channels.Get(address)
	if channel == nil {
		d.lastChannel++
		channel = &Channel{Address: address, number: d.lastChannel}
		d.channels.Set(address, channel)
	}
	return channel
}

func (d *Decoder) cqNumber(address uint64) int64 {
	if cq := d.cqs.Get(address); cq != nil {
		return cq.number
	}
	return 0
}

func (d *Decoder) dropCQ(header *bpfobj.ProbesHeader, address uint64) {
	cq := d.cqs.Get(address)
	if cq == nil {
		return
	}
	d.listener.QueueGone(queues.Gone{Time: int64(header.Time), CQ: cq.number})
	put(d, header, event.CQDestroy{CQ: cq.number})
	d.cqs.Delete(address)
	d.devx.forgetCQ(cq)
	d.GoneCQs = append(d.GoneCQs, address)
	d.cqNumbers.release(cq.number)
	channel := cq.channel
	if channel == nil {
		return
	}
	channel.CQs = slices.DeleteFunc(channel.CQs, func(other *CQ) bool { return other == cq })
	if len(channel.CQs) > 0 {
		return
	}
	d.channels.Delete(channel.Address)
	d.channelsOf[channel.pid] = slices.DeleteFunc(d.channelsOf[channel.pid], func(other *Channel) bool { return other == channel })
	if len(d.channelsOf[channel.pid]) == 0 {
		delete(d.channelsOf, channel.pid)
	}
}

func (d *Decoder) createQP(r *bpfobj.ProbesQpRecord) {
	time, pid := int64(r.Header.Time), int64(r.Pid)
	d.IntroduceProcess(time, pid)
	d.announceQP(r)
	d.listener.Created(Object{Time: time, PID: pid, Device: int64(r.Device), Handle: r.Handle, QPN: int64(r.Qpn), Type: event.QPType(r.Type)})
}

func (d *Decoder) announceQP(r *bpfobj.ProbesQpRecord) {
	time, pid, key := int64(r.Header.Time), int64(r.Pid), QPKey{int64(r.Device), int64(r.Qpn)}
	d.forgetQP(time, key)
	created := d.newQP(r)
	if cq := d.cqs.Get(r.SendCq); cq != nil {
		cq.lastSuccess = 0
	}
	put(d, &r.Header, event.QP{
		Device: key.Device, QPN: key.QPN, PID: pid, Type: event.QPType(r.Type),
		SendCQ: created.place.SendCQ, RecvCQ: created.place.RecvCQ, Existing: int64(r.Existing),
		SRQ: min(created.place.Shared, 1), SharedQueue: created.place.Shared,
	})
	d.placeQP(created, r.Qp)
	if r.Existing != 0 {
		if attr, gid := d.listener.ExistingAttributes(key.Device, r.Qp); attr.Mask != 0 {
			attr.Device, attr.QPN, attr.Observed = key.Device, key.QPN, 1
			putText(d, &r.Header, attr, gid)
		}
	}
}

func (d *Decoder) modify(r *bpfobj.ProbesModifyRecord) {
	attr, gid := d.attributes.Decode(r.Attr[:], int64(r.Mask))
	attr.Device, attr.QPN = int64(r.Device), int64(r.Qpn)
	putText(d, &r.Header, attr, gid)
	d.limits(r)
	d.noteDrain(&r.Header, attr)
	modified := d.qps[QPKey{attr.Device, attr.QPN}]
	if modified == nil || attr.Mask&event.AttrState == 0 {
		return
	}
	if thread := d.Threads[int64(r.Header.Tid)]; thread != nil {
		thread.undo = &event.QPAttr{Device: attr.Device, QPN: attr.QPN, Mask: event.AttrState, State: modified.state}
	}
	modified.state = attr.State
	d.noteState(modified, int64(r.Header.Time))
}

// finishModify takes back a change of state that the kernel refused.
func (d *Decoder) finishModify(r *bpfobj.ProbesWaitRecord) {
	thread := d.Threads[int64(r.Header.Tid)]
	if thread == nil || thread.undo == nil {
		return
	}
	if modified := d.qps[QPKey{thread.undo.Device, thread.undo.QPN}]; modified != nil && r.Errno != 0 {
		modified.state = thread.undo.State
		put(d, &r.Header, *thread.undo)
	}
	thread.undo = nil
}

func (d *Decoder) destroy(r *bpfobj.ProbesDestroyRecord) {
	object := Object{Time: int64(r.Header.Time), PID: int64(r.Pid), Handle: r.Handle}
	if r.Cq != 0 {
		object.CQ = d.cqNumber(r.Cq)
		d.dropCQ(&r.Header, r.Cq)
	} else {
		object.Device, object.QPN = int64(r.Device), int64(r.Qpn)
		d.forgetQP(object.Time, QPKey{object.Device, object.QPN})
		put(d, &r.Header, event.QPDestroy{Device: object.Device, QPN: object.QPN})
	}
	d.listener.Destroyed(Destroyed{object, int64(r.Header.Tid), int64(r.CompletionEventsRead), int64(r.AsyncEventsRead)})
}

// numbers hands out small numbers from 1. One is used again only long after its release, so that
// events which arrive late do not land on its next owner.
type numbers struct {
	highest int64
	free    []int64
}

func (n *numbers) take() int64 {
	const resting = 1024
	if len(n.free) < resting {
		n.highest++
		return n.highest
	}
	number := n.free[0]
	n.free = n.free[1:]
	return number
}

func (n *numbers) release(number int64) { n.free = append(n.free, number) }
