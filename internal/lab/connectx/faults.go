package connectx

import "time"

// faults are what an adapter has been told to get wrong.
type faults struct {
	// These lose a whole message, its first packet or its acknowledgement, at the adapter that sends the message.
	message, packet, ack trigger
	completion           trigger
	delay                time.Duration
	// slow has a long message cross at one packet each packetTime.
	slow       trigger
	packetTime time.Duration
	// pause has the switch stop a priority, just before a message leaves.
	pause         trigger
	pauseTime     time.Duration
	pausePriority uint64
}

// A trigger lets some occasions pass, and then strikes a number of them.
type trigger struct {
	after, count uint64
	// qp is the only QP whose occasions count. 0 means all but the driver's own, of which QP 1 is one.
	qp uint32
	// rises are added to the port's counters at each strike.
	rises []rise
}

type rise struct {
	held counters
	name string
	by   uint64
}

func (t *trigger) strikes(q *queuePair) bool {
	driversOwn := q.service() == serviceGSI || q.service() == serviceUMR
	switch {
	case t.count == 0, t.qp == 0 && driversOwn, t.qp != 0 && t.qp != q.wireNumber():
		return false
	case t.after > 0:
		t.after--
		return false
	}
	t.count--
	for _, r := range t.rises {
		r.held[r.name] += r.by
	}
	q.adapter.tally["faults"]++
	return true
}

func (f *faults) completionDelay(q *queuePair) time.Duration {
	if f.completion.strikes(q) {
		return f.delay
	}
	return 0
}
