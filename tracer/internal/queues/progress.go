package queues

import "github.com/rdmatrace/rdmatrace/internal/schema/event"

// shortestStuck is how long no packet must be acknowledged. A healthy sender asks for an ACK only every few dozen packets.
const shortestStuck = period / 2

// progress tells a long transfer from a stuck one, by a number that changes as packets are acknowledged.
type progress struct {
	// mark has been seen from dates.since until seenAt.
	mark uint64
	dates
	seenAt int64
	// At most one is set.
	stuck, advancing bool
}

// note takes a reading, and gives the queue new dates where its state has changed.
func (p *progress) note(q *queue, mark uint64, at int64) {
	switch {
	case p.seenAt == 0:
		p.mark, p.dates = mark, dates{since: at}
	case mark != p.mark:
		if p.mark, p.dates = mark, (dates{at, p.seenAt}); p.stuck {
			q.dates = p.dates
		}
		p.stuck, p.advancing = false, true
	case at-p.since >= shortestStuck && !p.stuck:
		if p.advancing {
			q.dates = p.dates
		}
		p.stuck, p.advancing = true, false
	}
	p.seenAt = at
}

// Context is what an mlx5 QP's context in firmware says of its send queue.
type Context struct {
	Device, QPN int64
	// Time is when it was read. Unavailable says that it could not be.
	Time        int64
	Unavailable bool
	// These are next_send_psn and last_acked_psn, and hw_sq_wqebb_counter and sw_sq_wqebb_counter.
	NextPSN, AcknowledgedPSN uint32
	Reached, Posted          uint16
}

// askAgain spaces the questions about a queue that has been stuck for long, or that seems healthy but shows no completions.
const askAgain = 10 * period

// firmwareView is what firmware has said of a send queue since its last completion.
type firmwareView struct {
	progress
	// Answers to questions from before validFrom are about an earlier state.
	validFrom, askedAt int64
	waiting            bool
	answer             *Context
	// idle says that all was finished up to idleAt.
	idle        bool
	idleAt      uint16
	unavailable bool
	// finishedAt is the last reading at which the queue had finished a request, or had none.
	finishedAt int64
}

func (f *firmwareView) forget() {
	*f = firmwareView{validFrom: f.askedAt + 1, askedAt: f.askedAt, waiting: f.waiting}
}

func (f *firmwareView) holdsUp() bool { return f.stuck || f.advancing }

// Answer takes what Host.Ask has read.
func (s *Sampler) Answer(context Context) {
	qp := s.qps[qpKey{context.Device, context.QPN}]
	if qp == nil {
		return
	}
	if send, ok := qp.sendDecoder().(*mlx5Send); ok && send.firmware.waiting {
		f := &send.firmware
		if f.waiting, f.unavailable = false, context.Unavailable; f.askedAt >= f.validFrom && !f.unavailable {
			f.answer, send.round = &context, 0
			s.enlist(send.queue)
		}
	}
}

// consultFirmware takes the last answer, and asks again if the queue is a suspect: one that has work and no completions.
func (s *mlx5Send) consultFirmware(still bool) {
	f, host := &s.firmware, s.process.sampler
	if a := f.answer; a != nil {
		// Whether Reached counts requests that were fetched or finished, both agree only when nothing is left.
		f.answer, f.idleAt = nil, a.Posted
		if f.idle = a.Reached == a.Posted && (a.AcknowledgedPSN+1)&mask24 == a.NextPSN; f.idle {
			if f.holdsUp() {
				s.dates = dates{a.Time, f.seenAt}
			}
			f.progress, f.finishedAt = progress{}, a.Time
		} else {
			wasMoving := s.told == event.Moving && !f.holdsUp()
			if f.note(s.queue, uint64(a.AcknowledgedPSN), a.Time); wasMoving && f.stuck {
				// The posts hid when it stopped, which may have been at any time since it was last seen to finish work.
				s.dates = dates{min(f.since, s.since), f.finishedAt}
			}
		}
	}
	if at := host.Now(); f.advancing && at-f.seenAt > askAgain {
		// Firmware has stopped answering, so the transfer may have stopped too.
		s.dates, f.progress = dates{at, f.seenAt}, progress{}
	}
	f.unavailable = f.unavailable || s.qp.DEVX || s.qp.Type != event.QPTypeRC || host.Ask == nil
	at, gap := host.Now(), shortestStuck
	if f.idle && !still || f.stuck && at-f.since > askAgain*5 {
		gap = askAgain
	}
	settled := s.done() || f.idle && f.idleAt == s.posted
	if !settled && !f.unavailable && !f.waiting && at-f.askedAt >= gap && s.readAt != 0 && at-s.since >= shortestStuck && host.Ask(s.device, s.number) {
		f.askedAt, f.waiting = at, true
	}
}

// settle adds what firmware has said, and reports whether there is more to ask.
func (f *firmwareView) settle(found *depths, posted uint16) (asking bool) {
	d := &found.send
	switch {
	case d.work == event.WorkDone:
		return false
	case f.idle && f.idleAt == posted:
		// A signalled request stays pending until its entry is written.
		if d.work == event.WorkUnknown {
			d.work, d.byFirmware = event.WorkDone, true
		}
		return false
	case f.stuck:
		d.work, d.byFirmware = event.WorkStuckByFirmware, d.work == event.WorkUnknown
	case f.advancing:
		d.work, d.byFirmware, found.transferring = event.WorkPending, true, true
	}
	return !f.unavailable
}
