//go:build linux && (amd64 || arm64)

package tracer

import "time"

// While programs only busy-poll, hardly a probe fires and no thread can sleep on a completion, so the probes need less attention.
const pollingTime, pollingSkipPeriod = int64(time.Second), int64(2 * time.Second)

// probeSource reads the kernel probes' records, and runs the watchdog between them.
type probeSource struct {
	sourceDefaults
	watchdog
}

func openProbes(t *Tracer) (source, error) {
	return &probeSource{watchdog: watchdog{Tracer: t}}, nil
}

func (p *probeSource) poll(r round) time.Duration {
	p.inspectThreads(r.last)
	busy := p.drain()
	p.inspectOverdue(r.last)
	if r.last {
		// Waits that are overdue now are hangs, and the last look has put their evidence in the rings.
		p.drain()
	}
	polling, skipPeriod := p.calm && p.decoder.OnlyPolling(r.began-pollingTime), flushPeriod
	watching := p.probes.BetweenSpells() && p.decoder.Silent(r.began-pollingTime)
	if polling || watching {
		skipPeriod = pollingSkipPeriod
	}
	p.onlyReading = polling && len(p.decoder.Threads) > 0 || watching && p.period >= restTick
	if r.last || now()-p.losses.skipsChecked >= skipPeriod {
		p.countSkips()
	}
	switch {
	case busy:
		return 0
	case polling, len(p.decoder.Threads) == 0, p.probes.BetweenSpells() && p.period >= idleTick:
		return idleTick
	}
	return min(p.period, longestTick)
}
