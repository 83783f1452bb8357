package html

import (
	"fmt"
	"testing"
)

// BenchmarkPage writes the page of 10 million events, and opens it. open-ms runs from the start of the
// navigation until every chart is on the screen, and x-small is its ratio to that for a thousand events.
// cpu-ms is the CPU time of the tab's process, which a busy machine changes less.
func BenchmarkPage(b *testing.B) {
	const events = 10_000_000
	browser := newChromium(b)
	for _, job := range []struct{ pairs, stalls int }{{1, 35}, {1, 5000}, {64, 35}} {
		b.Run(fmt.Sprintf("hosts=%d/stalls=%d", 2*job.pairs, job.stalls), func(b *testing.B) {
			const eventsInRound = 7
			each := events / 2 / job.pairs
			report := pingPongs(b, job.pairs, each, each/eventsInRound/job.stalls)
			var page []byte
			for b.Loop() {
				page = pageOf(b, report)
			}
			if len(page) > 10_000_000 {
				b.Errorf("the page has %d bytes", len(page))
			}
			b.ReportMetric(float64(len(page))/1e6, "MB")
			small := open(b, browser, pageOf(b, pingPongs(b, 1, 500, 50)))
			large := open(b, browser, page)
			b.ReportMetric(large.remote.(*chromiumTab).processorTime(), "cpu-ms")
			b.ReportMetric(large.opened, "open-ms")
			b.ReportMetric(large.opened/small.opened, "x-small")
		})
	}
}

// processorTime is in milliseconds, for all threads of the tab's process.
func (p *chromiumTab) processorTime() float64 {
	var report struct {
		Metrics []struct {
			Name  string
			Value float64
		}
	}
	p.call("Performance.enable", params{}, nil)
	p.call("Performance.getMetrics", params{}, &report)
	for _, metric := range report.Metrics {
		if metric.Name == "ProcessTime" {
			return 1000 * metric.Value
		}
	}
	p.t.Fatal("Chromium gives no ProcessTime")
	return 0
}
