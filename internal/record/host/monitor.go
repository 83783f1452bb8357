//go:build linux

package host

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/base/clock"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
	"github.com/rdmatrace/rdmatrace/trace"
)

// DefaultPeriod is how often counters are read, unless MonitorOptions says otherwise.
const DefaultPeriod = 100 * time.Millisecond

// The least time between two readings of the counters, and between two checks of the QPs.
const (
	sampleGap = 5 * time.Millisecond
	checkGap  = 20 * time.Millisecond
	// A check that only keeps Sample.OtherQPs fresh, or looks for QPs to bind, can wait.
	refreshGap = time.Second
	// Where nothing else shows a failure, QP states are polled this often, and for at most a twentieth of the time.
	pollGap, pollRest = 250 * time.Millisecond, 5
)

// longestBurst is how many periods a slow reading waits for a run of bindings to end.
const longestBurst = 10

// calmListing is how many periods may pass between two lists of the devices.
const calmListing = 10

// MonitorOptions says what a Monitor watches.
type MonitorOptions struct {
	Host   *facts.Host
	Period time.Duration
	// Probes are the recording's. A device whose completions they show needs no polling.
	Probes []event.Probe
	// QPCounters binds counters of their own to traced QPs, on mlx5. That modifies the QPs.
	QPCounters bool
	// Traced reports whether a process is being recorded.
	Traced func(pid int) bool
	// KernelClients says that their QPs are being recorded too.
	KernelClients bool
	// Emit takes one event at a time. It and Traced are called from StartMonitor and Close, and
	// from the Monitor's own goroutines in between.
	Emit func(trace.Event)
}

// Monitor turns a host's counters and QP states into events.
type Monitor struct {
	options MonitorOptions
	system  system
	// Each loop has a socket: a dump of many QPs, or a port that is slow to read, must not delay a sample.
	counterLink, qpLink, slowLink rdmaNetlink
	// watched only grows. A removed device stays in it.
	watched     atomic.Pointer[[]*watchedDevice]
	arrivals    arrivals
	devxUnknown atomic.Bool
	binder      binder
	// listedAt is when the devices were last asked for.
	listedAt atomic.Int64
	calm     atomic.Bool
	// onBeat is a past time from which the periods are counted. lastSample is when Stop took its own.
	onBeat, lastSample time.Time

	samples, checks, polls, dumps                      pacer
	wantSample, wantSlowSample, wantCheck, wantRefresh request
	wantContexts                                       request
	stop                                               chan struct{}
	running                                            sync.WaitGroup
	stopOnce, closeOnce                                sync.Once

	emitting sync.Mutex
	noted    sync.Map
}

// StartMonitor takes a baseline of the counters, and goes on reading them in the background until Close.
func StartMonitor(options MonitorOptions) (*Monitor, error) {
	m, err := local.newMonitor(options)
	if err != nil {
		return nil, err
	}
	m.onBeat = time.Now().Add(clock.UntilBeat(m.options.Period) - m.options.Period)
	m.startSampling()
	return m, nil
}

func (s system) newMonitor(options MonitorOptions) (*Monitor, error) {
	options.Period = cmp.Or(max(options.Period, 0), DefaultPeriod)
	m := &Monitor{
		options: options, system: s, stop: make(chan struct{}), onBeat: time.Now(),
		wantSample: newRequest(), wantSlowSample: newRequest(), wantCheck: newRequest(), wantRefresh: newRequest(),
		wantContexts: newRequest(),
	}
	for _, link := range m.links() {
		opened, err := s.netlink()
		if err != nil {
			m.closeLinks()
			return nil, err
		}
		*link = opened
	}
	m.listedAt.Store(monotonic())
	m.arrivals.sighted, m.arrivals.vanished = map[int64]bool{}, map[int64]bool{}
	var devices []*watchedDevice
	m.watched.Store(&devices)
	for i := range options.Host.Devices {
		devices = append(devices, m.watch(m.counterLink, &options.Host.Devices[i]))
	}
	return m, nil
}

func (m *Monitor) links() []*rdmaNetlink {
	return []*rdmaNetlink{&m.counterLink, &m.qpLink, &m.slowLink, &m.binder.link}
}

func (m *Monitor) closeLinks() {
	for _, link := range m.links() {
		if *link != nil {
			_ = (*link).Close()
		}
	}
}

func (m *Monitor) startSampling() {
	m.running.Go(m.sampleLoop)
	if m.options.QPCounters {
		m.running.Go(m.slowSampleLoop)
	}
}

// WatchQPs checks the QPs, and goes on in the background. Call it once Traced knows its processes.
func (m *Monitor) WatchQPs() {
	m.checks.run(m.checkQPs)
	m.running.Go(m.checkLoop)
}

// SampleSoon asks for a reading of the counters ahead of the period. It does not block.
func (m *Monitor) SampleSoon() {
	m.wantSample.make()
	m.wantSlowSample.make()
}

// CheckQPsSoon asks for a check of the QPs. It does not block.
func (m *Monitor) CheckQPsSoon() { m.wantCheck.make() }

// Close is Stop, and releases the sockets.
func (m *Monitor) Close() {
	m.Stop()
	m.closeOnce.Do(m.closeLinks)
}

// SampleIfStale is for between Stop and Close, since the rest of a recording may take long to end. Where QPs had
// counters of their own, it reads nothing: the port has since been given their last steps, which would name no QP.
func (m *Monitor) SampleIfStale() {
	if time.Since(m.lastSample) >= m.options.Period && !m.options.QPCounters {
		m.sample()
	}
}

// Stop takes a last check and a last sample, and undoes every binding of counters.
func (m *Monitor) Stop() {
	m.stopOnce.Do(func() {
		close(m.stop)
		m.stopBinding()
		// Each set slows the port's reading. One that is stepping stays until after it, so that its steps name its QP.
		m.unbindWhere((*boundSet).quiet)
		m.running.Wait()
		m.noteRemovals(m.counterLink)
		// A check of many QPs is slow, and the last sample must reach the end of the recording.
		m.wantCheck.clear()
		m.checkQPs()
		m.eachPort(func(device *watchedDevice, port *watchedPort) { m.samplePort(m.counterLink, device, port) })
		m.lastSample = time.Now()
		m.unbindWhere(func(*boundSet) bool { return true })
		m.binder.ledger.close()
		if m.wantCheck.pending() {
			m.checkQPs()
		}
	})
}

func (m *Monitor) sampleLoop() {
	untilBeat := func() time.Duration { return m.options.Period - time.Since(m.onBeat)%m.options.Period }
	beat := time.NewTimer(untilBeat())
	defer beat.Stop()
	for {
		asked := false
		select {
		case <-m.stop:
			return
		case <-beat.C:
			beat.Reset(untilBeat())
		case <-m.wantSample:
			asked = true
		}
		if !m.sleep(m.sampleRest(), nil) {
			return
		}
		m.wantSample.clear()
		m.samples.run(m.sample)
		if m.listingDue(asked) {
			m.noteArrivals(m.noteRemovals(m.counterLink))
		}
	}
}

// SetCalm says whether the probes have been silent for some time, and would tell if a traced QP ended.
func (m *Monitor) SetCalm(calm bool) { m.calm.Store(calm) }

// listingDue spaces the lists of devices while all is calm. A removal's exact time matters only to
// tell the QPs and waits that it ended from those that ended before it.
func (m *Monitor) listingDue(stalled bool) bool {
	gap := m.options.Period / 2
	if m.calm.Load() && !stalled {
		gap += (calmListing - 1) * m.options.Period
	}
	return monotonic()-m.listedAt.Load() >= int64(gap)
}

// sampleRest lets readings take half the time, if nothing less keeps to the period with QPs' own counters.
// Those go with their QP, and so cannot be read later.
func (m *Monitor) sampleRest() time.Duration {
	rest := m.samples.rest()
	if m.options.QPCounters {
		cost := rest / restFactor
		rest = min(rest, max(cost, m.options.Period-cost))
	}
	return max(rest, min(sampleGap, m.options.Period)) - time.Since(m.samples.finished)
}

// slowSampleLoop reads the ports that have sets bound. The kernel then asks the firmware about every set
// once for each of the port's counters: some 500 commands for 16 sets, in place of 2.
func (m *Monitor) slowSampleLoop() {
	var bindings int64
	for m.sleep(m.options.Period, m.wantSlowSample) {
		// A QP stays a suspect for the port's steps until a reading that began after its binding.
		for waits := 0; waits < longestBurst && bindings != m.binder.bindings.Load(); waits++ {
			if bindings = m.binder.bindings.Load(); !m.sleep(m.options.Period, nil) {
				return
			}
		}
		began := time.Now()
		m.eachPort(func(device *watchedDevice, port *watchedPort) {
			if port.setCount.Load() > 0 {
				m.samplePort(m.slowLink, device, port)
			}
		})
		if !m.sleep(max(sampleGap, restFactor*time.Since(began)), nil) {
			return
		}
	}
}

func (m *Monitor) checkLoop() {
	for {
		select {
		case <-m.stop:
			return
		case <-m.nextPoll():
			m.polls.run(m.pollQPs)
			continue
		case <-m.wantContexts:
			m.dumps.run(m.readContexts)
			m.sleep(m.dumps.wait(checkGap), nil)
			continue
		case <-m.wantCheck:
		case <-m.wantRefresh:
			m.sleep(m.checks.wait(refreshGap), m.wantCheck)
		}
		if !m.sleep(m.checks.wait(checkGap), nil) {
			return
		}
		m.wantCheck.clear()
		m.wantRefresh.clear()
		m.checks.run(m.checkQPs)
	}
}

// sleep waits for d, or for a request if there is one. It returns false if the Monitor is closing.
func (m *Monitor) sleep(d time.Duration, sooner request) bool {
	if d <= 0 {
		return true
	}
	select {
	case <-m.stop:
		return false
	case <-sooner:
	case <-time.After(d):
	}
	return true
}

func (m *Monitor) emit(e trace.Event) {
	m.emitting.Lock()
	defer m.emitting.Unlock()
	m.options.Emit(e)
}

// note tells the user something, once.
func (m *Monitor) note(topic event.Topic, format string, args ...any) {
	m.noteOn(0, topic, format, args...)
}

func (m *Monitor) noteOn(pid int, topic event.Topic, format string, args ...any) {
	note := event.NewText(0, event.Note{Topic: topic, PID: int64(pid)}, fmt.Sprintf(format, args...))
	if _, said := m.noted.LoadOrStore(note, true); !said {
		note.Time = monotonic()
		m.emit(note)
	}
}

func (m *Monitor) device(index int64) *watchedDevice {
	for _, device := range m.devices() {
		if device.Index == index {
			return device
		}
	}
	return nil
}

func (m *Monitor) eachPort(visit func(*watchedDevice, *watchedPort)) {
	for _, device := range m.devices() {
		for _, port := range device.ports {
			if !device.removed.Load() {
				visit(device, port)
			}
		}
	}
}

// wasRemoved reports whether a device that failed to answer has gone.
func (m *Monitor) wasRemoved(link rdmaNetlink, device *watchedDevice) bool {
	m.noteRemovals(link)
	return device.removed.Load()
}

// noteRemovals asks for the list of devices, which one leaves before its programs are cut off. It still
// answers for its counters some time after that. It gives the list.
func (m *Monitor) noteRemovals(link rdmaNetlink) (listed []int64) {
	began, before, known := monotonic(), m.listedAt.Load(), m.devices()
	indexes, err := link.Devices()
	if err != nil {
		return nil
	}
	listed = slices.Collect(maps.Values(indexes))
	for _, device := range known {
		if !slices.Contains(listed, device.Index) && !device.removed.Swap(true) {
			now := monotonic()
			m.emit(event.New(now, event.DeviceRemoved{Device: device.Index, Window: now - before}))
			m.note(event.TopicDeviceRemoved, "%s was removed during the recording", device.Name)
		}
	}
	m.listedAt.Store(began)
	return listed
}
