//go:build linux && (amd64 || arm64)

package calls

import (
	"unsafe"

	"github.com/rdmatrace/rdmatrace/internal/event"
)

// readRecords stops at the first record that is newer than until: its object may not be known yet.
func (p *Prober) readRecords(until int64) {
	for p.held || p.ring.ReadInto(&p.record) == nil {
		// The two kinds of record begin alike, and differ in size.
		raw := unsafe.Pointer(&p.record.RawSample[0])
		call := (*bpfCall)(raw)
		if p.held = int64(call.Head.Time) > until; p.held {
			return
		}
		if uintptr(len(p.record.RawSample)) == unsafe.Sizeof(*call) {
			p.handleCall(call)
		} else {
			p.handleSample((*bpfSample)(raw))
		}
	}
}

func (p *Prober) handleCall(record *bpfCall) {
	time, owner := int64(record.Head.Time), p.process(int(record.Head.Pid))
	call := event.Call{
		TID: int64(record.Head.Tid), Op: event.Op(record.Op), QPN: int64(record.Qpn), Value: int64(record.Solicited),
	}
	if o := owner.objectAt(record.Handle, time); o != nil && o.takes(call) {
		call.Device, call.CQ = o.Device, o.CQ
		if o.isQP() {
			p.notePoster(time, o, call)
		}
	} else {
		call.Device = owner.deviceOf(record.Context)
	}
	if call.Op == event.OpPostSRQRecv {
		owner.srqs[record.Handle] = true
	}
	// A glimpse would only spoil the counts.
	if record.Glimpse == 0 {
		p.emit(event.New(time, call))
	}
}

// takes reports whether a call can have been on this object, rather than on one that took its address.
func (o *object) takes(call event.Call) bool {
	if o.isQP() {
		return postsToQP(call.Op) && call.QPN == o.QPN
	}
	return call.Op == event.OpArm
}

func (p *Prober) notePoster(time int64, qp *object, call event.Call) {
	qp.usesWR = qp.usesWR || call.Op == event.OpWRComplete
	if qp.posters[uint32(call.TID)] {
		return
	}
	if qp.posters == nil {
		qp.posters = map[uint32]bool{}
	}
	qp.posters[uint32(call.TID)] = true
	p.emit(event.New(time, event.Poster{TID: call.TID, Device: qp.Device, QPN: qp.QPN}))
}

func (p *Prober) reportLoss() {
	var lost uint64
	previous := p.drainedAt
	// Taken before the count, so that the next window begins no later than its first loss.
	p.drainedAt = now()
	if p.bpf.LostCalls.Get(&lost) != nil || lost == p.lost {
		return
	}
	end := now()
	p.emit(event.New(end, event.Lost{Count: int64(lost - p.lost), Reason: event.LostRingFull, Window: end - previous}))
	p.lost = lost
}
