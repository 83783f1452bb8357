//go:build linux && (amd64 || arm64)

package tracer

import (
	"fmt"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/record/host"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// stateCheckGap spaces the checks of QP states that stalls ask for. On mlx5 each QP costs a firmware command.
const stateCheckGap = int64(200 * time.Millisecond)

// counterSource reads the ports' counters and the QPs' states, in the background.
type counterSource struct {
	sourceDefaults
	tracer *Tracer
	// monitor is nil until the trace has its header, and after that only if failure is set.
	monitor      *host.Monitor
	failure      error
	stateChecked int64
}

func openCounters(t *Tracer) (source, error) {
	c := &counterSource{tracer: t}
	// This comes before the host's facts are read, since each set that is left slows every reading.
	released, err := host.ReleaseResidue()
	t.notices.opened.listen(func(struct{}) {
		c.startMonitor()
		c.noteResidue(released, err)
	})
	t.notices.stallEdge.listen(func(struct{}) { c.readSoon() })
	t.notices.ending.listen(func(struct{}) { c.monitor.SampleIfStale() })
	t.notices.qpChanged.listen(toMonitor(c, (*host.Monitor).QPChanged))
	t.notices.devx.listen(toMonitor(c, func(m *host.Monitor, qp devxQP) { m.DEVXChanged(qp.device, qp.number, qp.alive) }))
	t.notices.devxUnknown.listen(toMonitor(c, func(m *host.Monitor, _ int) { m.DEVXUnknown() }))
	return c, nil
}

// toMonitor drops the news if the monitor could not start, which begin is about to report.
func toMonitor[T any](c *counterSource, tell func(*host.Monitor, T)) func(T) {
	return func(news T) {
		if c.monitor != nil {
			tell(c.monitor, news)
		}
	}
}

// startMonitor comes before stock is taken, so that the counters cover the whole of a wait that is found then.
func (c *counterSource) startMonitor() {
	t := c.tracer
	c.monitor, c.failure = host.StartMonitor(host.MonitorOptions{
		Host: &t.meta.Host, Period: host.DefaultPeriod, Probes: t.meta.SteadyProbes(), QPCounters: t.options.QPCounters,
		Traced: t.probes.Follows, KernelClients: t.probes.TracesKernel(), Emit: t.emitOne,
	})
	if t.device = t.meta.Host.Device; c.failure == nil {
		t.device = c.monitor.Device
	}
}

func (c *counterSource) noteResidue(released int, failure error) {
	if released > 0 {
		c.tracer.Emit(event.NewText(now(), event.Note{}, fmt.Sprintf(
			"a recorder that was killed had left counters bound to %s; they were released", units.Count(released, "QP"))))
	}
	if failure != nil {
		c.tracer.Emit(event.NewText(now(), event.Note{}, fmt.Sprintf(
			"a recorder that was killed has left counters bound, which 'sudo rdmatrace doctor' releases: %v", failure)))
	}
}

// begin comes after the search for DEVX QPs, so that the first count of a port's neighbours includes them.
func (c *counterSource) begin() error {
	if c.failure == nil {
		c.monitor.WatchQPs()
	}
	return c.failure
}

// readSoon is wanted at a stall's end too, which is when an ACK timeout's counter steps.
func (c *counterSource) readSoon() {
	if c.monitor == nil {
		return
	}
	c.monitor.SampleSoon()
	if at := now(); at-c.stateChecked >= stateCheckGap {
		c.stateChecked = at
		c.monitor.CheckQPsSoon()
	}
}

func (c *counterSource) poll(r round) time.Duration {
	if t := c.tracer; r.last {
		c.monitor.Stop()
	} else {
		c.monitor.SetCalm(t.decoder.Silent(r.began-pollingTime) && t.probes.Layout.Unknown == "")
	}
	return idleTick
}

func (c *counterSource) close() {
	if c.monitor != nil {
		c.monitor.Close()
	}
}
