//go:build linux && (amd64 || arm64)

package tracer

import (
	"time"

	"github.com/rdmatrace/rdmatrace/internal/record/host"
	"github.com/rdmatrace/rdmatrace/trace"
	"github.com/rdmatrace/rdmatrace/tracer/internal/decode"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

const (
	linkPeriod = int64(time.Second)
	// A reading holds the RTNL lock, so stalls get only one each linkGap, after a burst.
	linkGap = int64(time.Second)
	// vouchPeriod is how often a reading is recorded although nothing has happened.
	vouchPeriod = int64(10 * time.Second)
	// Once every traced queue has stood still for linkRest, only those readings are taken.
	linkRest = int64(time.Minute)
)

// linkBurst is how far a reason for a reading may run ahead of linkGap. Healthy jobs go quiet all the time,
// and must leave some readings for a send queue that is held up.
type linkBurst int64

const (
	forQuiet linkBurst = 2
	forHeld  linkBurst = 6
)

// linkSource reads the pause, discard, link and PCIe counters of the devices that carry traced QPs.
// Firmware may take long to answer, so a goroutine asks it.
type linkSource struct {
	sourceDefaults
	emit    func(...trace.Event)
	linksOf func(device int64) []linkReader

	// qps gives each one's process.
	qps     map[decode.QPKey]*linkUser
	users   map[int64]*linkUser
	devices map[int64]*linkDevice
	// due is the time of the next periodic reading, and vouched that of the last one that was recorded.
	due, vouched int64
	// stirred is when a process last moved its queues, or a stall last began or ended.
	stirred int64
	// spent is how far ahead the readings for stalls have used up their allowance.
	spent int64
	// wanted is 0 unless a reading is wanted now. stalled asks only that the next be recorded.
	wanted  linkBurst
	stalled bool
	// reading is nil unless one is under way, which closes it.
	reading chan struct{}
}

type linkReader interface {
	Read(vouch bool) []trace.Event
}

// linkUser is a process with QPs, or the kernel.
type linkUser struct {
	pid   int64
	qps   int
	quiet bool
}

type linkDevice struct {
	links []linkReader
	qps   int
	// used is true if it has had a QP since its last reading.
	used bool
}

func openLinks(t *Tracer) (source, error) {
	// The facts that the first steps start from are read after this.
	opened := now()
	l := newLinkSource(t.Emit, func(index int64) (links []linkReader) {
		if device := t.device(index); device != nil {
			for _, link := range host.Links(device, opened) {
				links = append(links, link)
			}
		}
		return links
	})
	t.notices.created.listen(func(object decode.Object) {
		if object.CQ == 0 {
			l.add(decode.QPKey{Device: object.Device, QPN: object.QPN}, object.PID)
		}
	})
	t.notices.locatedQP.listen(func(qp queues.QP) { l.add(decode.QPKey{Device: qp.Device, QPN: qp.QPN}, qp.PID) })
	t.notices.queueGone.listen(func(gone queues.Gone) { l.remove(decode.QPKey{Device: gone.Device, QPN: gone.QPN}) })
	t.notices.sendEdge.listen(func(struct{}) { l.want(forHeld) })
	t.notices.quiet.listen(l.noteQuiet)
	t.notices.stallEdge.listen(func(struct{}) { l.stalled = true })
	return l, nil
}

func newLinkSource(emit func(...trace.Event), linksOf func(int64) []linkReader) *linkSource {
	return &linkSource{emit: emit, linksOf: linksOf, qps: map[decode.QPKey]*linkUser{}, users: map[int64]*linkUser{}, devices: map[int64]*linkDevice{}}
}

func (l *linkSource) want(burst linkBurst) { l.wanted = max(l.wanted, burst) }

// noteQuiet asks for a reading, since a poller whose sends are unsignalled shows no other sign of a stall.
func (l *linkSource) noteQuiet(process quietProcess) {
	l.want(forQuiet)
	if user := l.users[int64(process.pid)]; user != nil {
		user.quiet = process.since != 0
	}
}

func (l *linkSource) add(qp decode.QPKey, pid int64) {
	if l.qps[qp] != nil {
		return
	}
	if l.users[pid] == nil {
		l.users[pid] = &linkUser{pid: pid}
	}
	l.users[pid].qps++
	device := l.devices[qp.Device]
	if device == nil {
		device = &linkDevice{links: l.linksOf(qp.Device)}
		l.devices[qp.Device] = device
	}
	if device.qps == 0 {
		// Its last reading may be long ago, and so would be the window of a step.
		l.want(forQuiet)
	}
	l.qps[qp], device.used = l.users[pid], true
	device.qps++
}

func (l *linkSource) remove(qp decode.QPKey) {
	user := l.qps[qp]
	if user == nil {
		return
	}
	delete(l.qps, qp)
	l.devices[qp.Device].qps--
	if user.qps--; user.qps == 0 {
		delete(l.users, user.pid)
	}
}

// resting reports whether nothing has used the links for long. It is asked at each periodic reading.
func (l *linkSource) resting(at int64) bool {
	busy := l.wanted > 0 || l.stalled
	for _, user := range l.users {
		busy = busy || !user.quiet
	}
	if busy {
		l.stirred = at
	}
	return at-l.stirred >= linkRest
}

func (l *linkSource) poll(r round) time.Duration {
	select {
	case <-l.reading:
		l.reading = nil
	default:
	}
	switch {
	case r.last:
		l.await()
		l.read(r.began, true)
		l.await()
	case l.reading != nil:
	case l.wanted > 0 && l.spent-r.began <= int64(l.wanted-1)*linkGap:
		l.spent, l.stirred = max(l.spent, r.began)+linkGap, r.began
		l.read(r.began, true)
	case r.began < l.due:
	case l.resting(r.began) && r.began-l.vouched < vouchPeriod:
		l.due = r.began + linkPeriod
	default:
		l.read(r.began, l.wanted > 0 || l.stalled || r.began-l.vouched >= vouchPeriod)
	}
	return idleTick
}

func (l *linkSource) read(at int64, vouch bool) {
	if l.due, l.wanted, l.stalled = at+linkPeriod, 0, false; vouch {
		l.vouched = at
	}
	var links []linkReader
	for _, device := range l.devices {
		if device.used {
			links, vouch = append(links, device.links...), vouch || device.qps == 0
		}
		device.used = device.qps > 0
	}
	if links == nil {
		return
	}
	done := make(chan struct{})
	l.reading = done
	go func() {
		defer close(done)
		for _, link := range links {
			l.emit(link.Read(vouch)...)
		}
	}()
}

func (l *linkSource) await() {
	if l.reading != nil {
		<-l.reading
		l.reading = nil
	}
}

func (l *linkSource) close() { l.await() }
