package queues

import (
	"cmp"
	"maps"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

type qpKey struct{ device, qpn int64 }

type completionQueue struct {
	*queue
	// At most one of these is set.
	mlx5    *mlx5CQ
	indexed *indexedCQ
	qps     few[int64, *queuePair]
	// failed holds the unlocated QPs whose errors were found here.
	failed map[int64]*queuePair
}

type queuePair struct {
	QP
	sampler *Sampler
	// Either is nil if the QP has no such queue.
	send, receive  *queue
	sendCQ, recvCQ *completionQueue
	shared         *sharedQueue
	failure        failure
	goneAt         int64
	// reused says that it has been reset.
	reused bool
	// arrived counts the messages that a QP of rxe or rdmavt has taken. Its shared queue has yet to hear of sharedArrivals.
	arrived        witness
	sharedArrivals uint64
}

type sharedQueue struct {
	*queue
	mlx5    *mlx5SRQ
	indexed *indexedReceives
}

// AddCQ begins to read a CQ, or follows it to a new ring.
func (s *Sampler) AddCQ(place CQ) {
	old := s.cqs[place.CQ]
	cq := cmp.Or(old, &completionQueue{})
	p, replaced := s.process(place.PID), cq.queue
	cq.queue = p.newQueue(name{completions, place.Device, place.CQ}, place.Place, false)
	s.cqs[place.CQ], p.cqs[place.CQ], p.stirred = cq, cq, true
	if place.Format == MLX5 {
		cq.decodeMLX5(place)
	} else if place.Obstacle == event.NoObstacle {
		cq.decodeIndexed(place)
	}
	if old == nil {
		return
	}
	cq.readAt = replaced.lastSeen()
	replaced.end(place.Time)
	for _, qp := range maps.Collect(cq.qps.all) {
		// The old ring may have been read after it was freed, and have blocked these queues too.
		if qp.wake(); replaced.obstacle != event.NoObstacle {
			again := qp.QP
			again.Time, again.Existing = place.Time, true
			s.AddQP(again)
		}
	}
}

// AddSRQ begins to read a shared receive queue.
func (s *Sampler) AddSRQ(place SRQ) {
	old := s.srqs[place.Shared]
	srq := cmp.Or(old, &sharedQueue{})
	replaced := srq.queue
	srq.queue = s.process(place.PID).newQueue(name{sharedReceives, place.Device, place.Shared}, place.Place, true)
	s.srqs[place.Shared] = srq
	switch {
	case place.Obstacle != event.NoObstacle:
	case place.Format == MLX5:
		srq.decodeMLX5(place)
	default:
		srq.decodeIndexed(place)
	}
	if old != nil {
		replaced.end(place.Time)
	}
}

// AddQP begins to read a QP's queues, or begins again after a reset. Its CQs and its shared queue come first.
func (s *Sampler) AddQP(place QP) {
	key, p := qpKey{place.Device, place.QPN}, s.process(place.PID)
	old := s.qps[key]
	qp := &queuePair{QP: place, sampler: s, sendCQ: s.cqs[place.SendCQ], recvCQ: s.cqs[place.RecvCQ], shared: s.srqs[place.Shared]}
	connected, located := place.Type != event.QPTypeUD, place.Obstacle == event.NoObstacle
	if place.Send.Entries != 0 || !located {
		qp.send = p.newQueue(name{sends, place.Device, place.QPN}, place.Place, connected)
		qp.send.answeredIn = qp.recvCQ
	}
	if place.Shared == 0 && (place.Receive.Entries != 0 || !located) {
		qp.receive = p.newQueue(name{receives, place.Device, place.QPN}, place.Place, connected)
		qp.receive.answeredIn = qp.recvCQ
	}
	if old != nil {
		qp.Handle, qp.reused = cmp.Or(qp.Handle, old.Handle), true
		s.removeQP(old, place.Time)
	}
	s.qps[key] = qp
	for _, cq := range qp.cqs() {
		cq.qps.set(qp.QPN, qp)
	}
	if place.Format == MLX5 {
		qp.decodeMLX5()
	} else if located {
		qp.decodeIndexed()
	}
}

// Remove stops reading a queue.
func (s *Sampler) Remove(gone Gone) {
	switch {
	case gone.CQ != 0:
		if cq := s.cqs[gone.CQ]; cq != nil {
			delete(s.cqs, gone.CQ)
			delete(cq.process.cqs, gone.CQ)
			cq.process.stirred = true
			cq.end(gone.Time)
		}
	case gone.Shared != 0:
		if srq := s.srqs[gone.Shared]; srq != nil {
			delete(s.srqs, gone.Shared)
			srq.end(gone.Time)
		}
	default:
		if qp := s.qps[qpKey{gone.Device, gone.QPN}]; qp != nil {
			s.removeQP(qp, gone.Time)
		}
	}
}

// SendsRestedSince reports whether a QP's send queue has been still since before a time, as far as it has been read.
func (s *Sampler) SendsRestedSince(device, qpn, time int64) bool {
	qp := s.qps[qpKey{device, qpn}]
	return qp != nil && qp.send != nil && qp.send.told == event.Still && qp.send.since < time && !qp.send.awake
}

func (s *Sampler) removeQP(qp *queuePair, at int64) {
	qp.goneAt = at
	delete(s.qps, qpKey{qp.Device, qp.QPN})
	for _, cq := range qp.cqs() {
		cq.qps.delete(qp.QPN)
	}
	for _, q := range qp.queues() {
		q.end(at)
	}
	if qp.Format == MLX5 {
		qp.leaveMLX5()
	}
}

func (qp *queuePair) cqs() []*completionQueue { return distinct(qp.sendCQ, qp.recvCQ) }
func (qp *queuePair) queues() []*queue        { return distinct(qp.send, qp.receive) }

func distinct[T any](a, b *T) (list []*T) {
	if a != nil {
		list = append(list, a)
	}
	if b != nil && b != a {
		list = append(list, b)
	}
	return list
}

// sendDecoder is nil unless the QP has a send queue that can be read.
func (qp *queuePair) sendDecoder() decoder {
	if qp.send == nil || qp.send.obstacle != event.NoObstacle {
		return nil
	}
	return qp.send.decoder
}

func (qp *queuePair) wake() {
	for _, q := range qp.queues() {
		q.wake()
	}
}

// polledAddress is where a poller looks for the next entry, or 0.
func (cq *completionQueue) polledAddress() uint64 {
	switch {
	case cq.obstacle != event.NoObstacle:
		return 0
	case cq.mlx5 != nil:
		return cq.mlx5.polled
	}
	return cq.indexed.polledAddress()
}
