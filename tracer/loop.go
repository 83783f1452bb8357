//go:build linux && (amd64 || arm64)

package tracer

import (
	"time"

	"github.com/rdmatrace/rdmatrace/internal/base/clock"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

const (
	// holdBack is how long an event waits for slower sources, so that the file is in time order.
	holdBack    = int64(150 * time.Millisecond)
	flushPeriod = int64(400 * time.Millisecond)

	shortestTick = 5 * time.Millisecond
	longestTick  = 25 * time.Millisecond
	// idleTick is for while no traced process uses RDMA.
	idleTick = 50 * time.Millisecond
	// restTick takes its place while there is nothing to do but read the queues.
	restTick = queues.Period
	// tickPerThread keeps the watchdog to a few percent of one CPU, however many threads there are.
	tickPerThread = 50 * time.Microsecond
)

// loop polls the sources, and passes their events on to the file. The probes never wake it.
func (t *Tracer) loop() {
	defer close(t.stopped)
	timer := time.NewTimer(0)
	defer timer.Stop()
	flushed := now()
	running := attendance{emit: t.Emit, seen: flushed}
	for {
		select {
		case <-t.stop:
			running.check(now(), t.tolerableDelay())
			return
		case <-timer.C:
		}
		began := now()
		running.check(began, t.tolerableDelay())
		pause := t.poll(round{began: began})
		running.check(now(), t.tolerableDelay())
		// This counts from the start of the round, which may have been held up since it read the rings.
		settled := began - holdBack
		t.queue.Release(settled)
		if settled-flushed >= flushPeriod {
			t.file.Flush(settled)
			flushed = settled
		}
		if pause == idleTick && t.onlyReading {
			pause = restTick
		}
		if running.pause = pause; pause >= idleTick {
			pause = clock.UntilBeat(pause)
		}
		timer.Reset(pause)
	}
}

// poll gives the longest pause that suits every source.
func (t *Tracer) poll(r round) time.Duration {
	pause := idleTick
	for _, each := range t.sources {
		pause = min(pause, each.poll(r))
	}
	return pause
}

// drain decodes what the rings hold, and reports whether they are filling fast.
func (t *Tracer) drain() (busy bool) {
	busy = t.rings.drain(t.decoder.Decode)
	t.decoder.FollowResizes()
	t.countLosses()
	return busy
}
