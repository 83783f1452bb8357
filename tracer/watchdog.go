//go:build linux && (amd64 || arm64)

package tracer

import (
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
	"github.com/rdmatrace/rdmatrace/tracer/internal/decode"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

const (
	// The CQs of an overdue wait are looked at less often as it ages, so that idle servers cost little.
	longestCQLook = int64(500 * time.Millisecond)
	// restPerCQ spaces them further for a thread that waits on thousands.
	restPerCQ = int64(2 * time.Millisecond)
	// matchesPerLook bounds the search for the channels of threads that sleep in poll or epoll.
	matchesPerLook = 16384
	// A thread's search is followed by a rest for each channel beyond a few, since a helper may fall asleep many times a second.
	fewChannels, restPerChannel = 64, int64(time.Millisecond)
	// waitPerChannel is how long a wait lasts for each channel that it is checked against, to bound that cost.
	waitPerChannel = int64(time.Millisecond)
)

// watchdog finds the waits that are overdue while they last. No probe fires during a stall.
type watchdog struct {
	*Tracer
	period   time.Duration
	nextLook int64
	calm     bool
}

func (w *watchdog) inspectThreads(last bool) {
	at := now()
	if at < w.nextLook && !last {
		return
	}
	budget, calm := matchesPerLook, true
	for tid, thread := range w.decoder.Threads {
		status, err := w.probes.InspectThread(tid)
		// A channel becomes known with its first connected QP, by when a thread may be asleep on it.
		channels := w.decoder.NewChannels[thread.PID]
		thread.Unsearched = thread.Unsearched || status == bpfobj.ProbesThreadStatusTHREAD_NEWLY_ASLEEP
		if thread.Unsearched && budget > 0 && (at >= thread.NextSearch || last) {
			channels = w.decoder.Channels(thread.PID)
			thread.Unsearched, thread.NextSearch = false, at+int64(len(channels)-fewChannels)*restPerChannel
		}
		if status != bpfobj.ProbesThreadStatusTHREAD_OVERDUE && w.findChannel(thread, channels, &budget) {
			status, err = w.probes.InspectThread(tid)
		}
		w.fail(err)
		switch status {
		case bpfobj.ProbesThreadStatusTHREAD_GONE:
			delete(w.decoder.Threads, tid)
		case bpfobj.ProbesThreadStatusTHREAD_NEARLY_DUE, bpfobj.ProbesThreadStatusTHREAD_OVERDUE:
			calm = false
		}
		if status != bpfobj.ProbesThreadStatusTHREAD_OVERDUE {
			thread.Overdue = nil
		}
	}
	clear(w.decoder.NewChannels)
	w.period, w.calm = w.lookPeriod(calm), calm
	w.nextLook = at + int64(w.period)*3/4
}

// lookPeriod is short enough to catch a stall before it has lasted half as long again. It is calm
// if no wait has lasted a quarter of the threshold yet.
func (t *Tracer) lookPeriod(calm bool) time.Duration {
	period := time.Duration(t.meta.Stall) / 2
	if calm {
		period = time.Duration(t.meta.Stall) * 5 / 4
	}
	if t.store != nil && t.decoder.HasChannels() {
		// Between spells, only these looks date a sleep.
		period = min(period, queues.Period)
	}
	return max(period, shortestTick, time.Duration(len(t.decoder.Threads))*tickPerThread)
}

// findChannel asks whether a thread that sleeps in no probed call is on one of these channels.
func (w *watchdog) findChannel(thread *decode.Thread, channels []*decode.Channel, budget *int) bool {
	for _, channel := range channels {
		if *budget--; *budget < 0 {
			break
		}
		matched, err := w.probes.MatchChannel(thread.TID, channel.Address)
		w.fail(err)
		if matched {
			return true
		}
	}
	return false
}

func (w *watchdog) inspectOverdue(last bool) {
	at := now()
	for _, thread := range w.decoder.Threads {
		wait := thread.Overdue
		if wait == nil || wait.Channels == nil || at < wait.NextLook && !last {
			continue
		}
		wait.NextLook = at + min((at-wait.Start)/4, longestCQLook)
		if wait.Unchecked > 0 && (at-wait.Start >= wait.Unchecked*waitPerChannel || last) {
			w.findAllChannels(thread, at)
		}
		rested := at
		for _, channel := range wait.Channels {
			for _, cq := range channel.CQs {
				w.fail(w.probes.InspectCQ(thread.TID, cq.Address, w.queueKeeper(cq.Device)))
				rested += restPerCQ
			}
		}
		wait.NextLook = max(wait.NextLook, rested)
	}
}

// findAllChannels is for a thread that is overdue in poll or epoll. The probes know only one of its channels.
func (w *watchdog) findAllChannels(thread *decode.Thread, at int64) {
	sleepsOn := func(channel *decode.Channel) bool {
		matched, err := w.probes.MatchChannel(thread.TID, channel.Address)
		w.fail(err)
		return matched
	}
	known := thread.Overdue.Channels[0]
	if !sleepsOn(known) {
		return
	}
	found := slices.DeleteFunc(slices.Clone(w.decoder.Channels(thread.PID)), func(c *decode.Channel) bool { return !sleepsOn(c) })
	// If the thread woke meanwhile, the next look tries again.
	if sleepsOn(known) && slices.Contains(found, known) {
		w.decoder.SetChannels(thread.Overdue, found, at)
	}
}

// queueKeeper names the driver code that keeps a device's CQs in the kernel, if its probes are attached.
func (w *watchdog) queueKeeper(index int64) event.Path {
	if device := w.device(index); device != nil {
		return driver.Named(device.Driver).CompletionPath(w.meta.SteadyProbes())
	}
	return event.PathUnseen
}
