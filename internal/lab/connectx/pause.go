package connectx

import (
	"time"

	"github.com/rdmatrace/rdmatrace/internal/lab/connectx/ifc"
)

// What a packet's priority is taken from, in the register QPTS.
const trustPCP, trustDSCP = 1, 2

// A pause is the switch stopping one of the port's priorities, or all of them under global pause.
type pause struct {
	priority uint64
	// counted is how far its time is in the counter.
	counted, until time.Time
}

// shippedFlowControl is the register PFCC with global pause, as adapters are shipped.
func shippedFlowControl(layouts *ifc.Layouts) ifc.View {
	register := layouts.New("pfcc_reg")
	register.Enable("pptx", "pprx")
	return register
}

// defaultPriorities fills the register QPDPM with eight DSCPs to a priority.
func defaultPriorities(layouts *ifc.Layouts) ifc.View {
	register := layouts.New("qpdpm_reg")
	for dscp := range 64 {
		be.PutUint16(register.From("dscp")[2*dscp:], uint16(dscp/8))
	}
	return register
}

// priorityOf gives the class that a QP's packets are paused in. Global pause has one class, and is counted as priority 0.
func (p *port) priorityOf(q *queuePair) uint64 {
	switch {
	case !p.flowControl.Is("pfcrx"):
		return 0
	case p.trust.Get("trust_state") == trustDSCP:
		return uint64(p.priorities.From("dscp")[2*q.path().Get("dscp")+1] & 7)
	}
	return q.path().Get("eth_prio")
}

// beginPause does nothing if the port does not obey pauses of that priority.
func (p *port) beginPause(priority uint64, length time.Duration) {
	if lossless := p.flowControl.Get("pfcrx"); lossless == 0 && p.flowControl.Is("pprx") {
		priority = 0
	} else if lossless&(1<<priority) == 0 {
		return
	}
	p.countPause()
	p.pause = pause{priority, time.Now(), time.Now().Add(length)}
	p.counters[counterGroup{perPriority, priority}]["rx_pause"]++
	p.counters[counterGroup{perPriority, priority}]["rx_pause_transition"]++
}

// countPause brings the counter of pause time, which is in microseconds, up to now.
func (p *port) countPause() {
	if passed := min(time.Since(p.pause.counted), p.pause.until.Sub(p.pause.counted)); passed > 0 {
		p.counters[counterGroup{perPriority, p.pause.priority}]["rx_pause_duration"] += uint64(passed.Microseconds())
		p.pause.counted = p.pause.counted.Add(passed)
	}
}

// awaitPause reports whether the QP's priority is paused. It then goes on when that ends, and no ACK timer runs meanwhile.
func (q *queuePair) awaitPause() bool {
	p, s := &q.adapter.port, &q.requester
	left := time.Until(p.pause.until)
	if s.crossing = left > 0 && p.priorityOf(q) == p.pause.priority; s.crossing {
		s.timer.start(q.adapter, left, func() {
			s.crossing = false
			q.transmit()
		})
	}
	return s.crossing
}
