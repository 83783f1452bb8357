//go:build linux && (amd64 || arm64)

package decode

import (
	"cmp"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
	"github.com/rdmatrace/rdmatrace/tracer/internal/devx"
	"github.com/rdmatrace/rdmatrace/tracer/internal/layout"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

// recordSize is a doorbell record's.
const recordSize = 8

// DEVXListener passes on to the probes what only the decoder can work out. Keys are the probes' own.
type DEVXListener interface {
	// Pinned decodes the start of an ib_umem.
	Pinned(umem []byte) layout.Pinned
	WatchCQ(key uint64, cq queues.CQ)
	WatchQP(key uint64, pid int64, sendCQ, recvCQ uint64)
	Unwatch(key uint64)
}

// devxName is how commands name an object. uid is the context, and is set only for memory.
type devxName struct {
	device int64
	number uint32
	uid    uint16
}

// modifiedQP is how a command that modifies a QP names it.
type modifiedQP struct {
	adapter uint64
	qpn     uint32
}

// devxObjects is what later commands may refer to.
type devxObjects struct {
	memory map[devxName]layout.Pinned
	// cqs has those of verbs too.
	cqs    map[devxName]*CQ
	shared map[devxName]queues.SRQ
	qps    map[modifiedQP]QPKey
	// ends holds what to do when an object is destroyed, by its key.
	ends map[uint64]func(*bpfobj.ProbesHeader)
}

func newDEVXObjects() devxObjects {
	return devxObjects{
		memory: map[devxName]layout.Pinned{}, cqs: map[devxName]*CQ{}, shared: map[devxName]queues.SRQ{},
		qps: map[modifiedQP]QPKey{}, ends: map[uint64]func(*bpfobj.ProbesHeader){},
	}
}

func (o *devxObjects) nameCQ(cq *CQ, cqn uint32) {
	cq.cqn = cqn
	o.cqs[devxName{device: cq.Device, number: cqn}] = cq
}

func (o *devxObjects) forgetCQ(cq *CQ) {
	if name := (devxName{device: cq.Device, number: cq.cqn}); o.cqs[name] == cq {
		delete(o.cqs, name)
	}
}

// devxPlace is a queue that is being located. It keeps the first obstacle.
type devxPlace struct {
	queues.Place
	memory map[devxName]layout.Pinned
	uid    uint16
}

func (d *Decoder) devxPlace(r *bpfobj.ProbesDevxRecord, record devx.Spot) *devxPlace {
	p := &devxPlace{d.place(&r.Header, r.Pid, r.Device), d.devx.memory, r.Uid}
	p.Format, p.DEVX, p.Existing = queues.MLX5, true, false
	p.Record = p.address(record, recordSize)
	return p
}

func (p *devxPlace) address(spot devx.Spot, size uint64) uint64 {
	memory, known := p.memory[devxName{p.Device, spot.Memory, p.uid}]
	if !known || spot.Offset > memory.Length || size > memory.Length-spot.Offset {
		p.Obstacle = cmp.Or(p.Obstacle, event.Unlocated)
	}
	p.Obstacle = cmp.Or(p.Obstacle, memory.Obstacle())
	return memory.Address + spot.Offset
}

func (p *devxPlace) ring(ring devx.Ring) queues.Ring {
	if ring.Entries == 0 {
		return queues.Ring{}
	}
	return queues.Ring{Address: p.address(ring.Spot, ring.Size()), Entries: ring.Entries, Stride: ring.Stride}
}

func (d *Decoder) devxMade(r *bpfobj.ProbesDevxRecord) {
	// The record of the last object at this address may have been lost.
	d.endDEVX(&r.Header, r.Uobject)
	command, name := (*devx.Command)(&r.Data), devxName{device: int64(r.Device), number: r.Number}
	var end func(*bpfobj.ProbesHeader)
	switch r.Opcode {
	case devx.CreateMemory:
		name.uid = r.Uid
		d.devx.memory[name] = d.listener.Pinned(r.Data[:])
		end = func(*bpfobj.ProbesHeader) { delete(d.devx.memory, name) }
	case devx.CreateRMP:
		ring, record := command.SharedQueue()
		p := d.devxPlace(r, record)
		located := p.ring(ring)
		d.devx.shared[name] = queues.SRQ{Place: p.Place, Ring: located}
		end = func(*bpfobj.ProbesHeader) { delete(d.devx.shared, name) }
	case devx.CreateCQ:
		end = d.devxCQ(r, command.CQ())
	case devx.CreateQP:
		end = d.devxQP(r, command.QP())
	}
	d.devx.ends[r.Uobject] = end
}

func (d *Decoder) devxCQ(r *bpfobj.ProbesDevxRecord, made devx.CQ) (end func(*bpfobj.ProbesHeader)) {
	p, key := d.devxPlace(r, made.Record), r.Uobject
	ring := p.ring(made.Ring)
	switch {
	case p.Obstacle != event.NoObstacle:
	case made.Compressed:
		p.Obstacle = event.Compressed
	case made.Collapsed:
		p.Obstacle = event.OtherLayout
	}
	d.IntroduceProcess(p.Time, p.PID)
	cq := &CQ{Address: key, Device: p.Device, number: d.cqNumbers.take()}
	cq.place = queues.CQ{Place: p.Place, CQ: cq.number, Ring: ring, IgnoresOverruns: made.IgnoresOverruns}
	d.cqs.Set(key, cq)
	d.devx.nameCQ(cq, r.Number)
	put(d, &r.Header, event.CQ{CQ: cq.number, Device: p.Device, PID: p.PID, Size: int64(ring.Entries) - 1})
	d.listener.CQPlaced(cq.place)
	if p.Obstacle == event.NoObstacle {
		d.listener.WatchCQ(key, cq.place)
	}
	return func(header *bpfobj.ProbesHeader) {
		d.listener.Unwatch(key)
		d.dropCQ(header, key)
	}
}

func (d *Decoder) devxQP(r *bpfobj.ProbesDevxRecord, made devx.QP) (end func(*bpfobj.ProbesHeader)) {
	p, uobject := d.devxPlace(r, made.Record), r.Uobject
	key, name := QPKey{p.Device, int64(r.Number)}, modifiedQP{r.Adapter, r.Number}
	d.IntroduceProcess(p.Time, p.PID)
	d.forgetQP(p.Time, key)
	cqNamed := func(cqn uint32) *CQ { return cmp.Or(d.devx.cqs[devxName{device: p.Device, number: cqn}], &CQ{}) }
	sendCQ, recvCQ := cqNamed(made.SendCQ), cqNamed(made.RecvCQ)
	created := &qp{place: queues.QP{
		QPN: key.QPN, Type: made.Type, SendCQ: sendCQ.number, RecvCQ: recvCQ.number, Send: p.ring(made.Send), Receive: p.ring(made.Receive),
	}}
	if made.Send.Entries != 0 && sendCQ.number == 0 {
		// The CQ is older than the recording, and nothing shows what has been completed.
		p.Obstacle = cmp.Or(p.Obstacle, event.Unlocated)
	}
	created.place.Place = p.Place
	d.qps[key], d.devx.qps[name] = created, key
	if made.Shares {
		d.share(created, srqKey{devx: devxName{device: p.Device, number: made.Shared}, matchesTags: made.MatchesTags})
	}
	put(d, &r.Header, event.QP{
		Device: key.Device, QPN: key.QPN, PID: p.PID, Type: made.Type, SendCQ: sendCQ.number, RecvCQ: recvCQ.number,
		SRQ: min(created.place.Shared, 1), SharedQueue: created.place.Shared, DEVX: 1,
	})
	d.placeDEVXShared(created.shared)
	d.listener.QPPlaced(created.place)
	if either := cmp.Or(sendCQ.Address, recvCQ.Address); either != 0 {
		d.listener.WatchQP(uobject, p.PID, either, cmp.Or(recvCQ.Address, either))
	}
	return func(header *bpfobj.ProbesHeader) {
		d.listener.Unwatch(uobject)
		if d.qps[key] == created {
			delete(d.devx.qps, name)
			d.forgetQP(int64(header.Time), key)
			put(d, header, event.QPDestroy{Device: key.Device, QPN: key.QPN})
		}
	}
}

// placeDEVXShared cannot locate a queue that was made through verbs, or before the recording.
func (d *Decoder) placeDEVXShared(shared *srq) {
	if shared == nil || shared.told {
		return
	}
	shared.told = true
	switch made, known := d.devx.shared[shared.devx]; {
	case shared.matchesTags:
		// A tagged message takes no receive from the ring.
		shared.place.Obstacle = event.OtherLayout
	case known:
		made.Time, made.Shared = shared.place.Time, shared.place.Shared
		shared.place = made
	default:
		shared.place.Obstacle = event.Unlocated
	}
	d.listener.SRQPlaced(shared.place)
}

func (d *Decoder) devxModified(r *bpfobj.ProbesDevxRecord) {
	command := (*devx.Command)(&r.Data)
	key, followed := d.devx.qps[modifiedQP{r.Adapter, command.QPN()}]
	modified := d.qps[key]
	if !followed || modified == nil {
		return
	}
	if attr, gid, known := command.Modification(modified.place.Type); known {
		attr.Device, attr.QPN, modified.state = key.Device, key.QPN, attr.State
		putText(d, &r.Header, attr, gid)
		d.noteState(modified, int64(r.Header.Time))
	}
}

func (d *Decoder) devxDestroyed(r *bpfobj.ProbesDestroyRecord) { d.endDEVX(&r.Header, r.Cq) }

func (d *Decoder) endDEVX(header *bpfobj.ProbesHeader, key uint64) {
	if end := d.devx.ends[key]; end != nil {
		delete(d.devx.ends, key)
		end(header)
	}
}
