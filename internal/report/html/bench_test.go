package html

import (
	"fmt"
	"testing"
)

// BenchmarkPage writes the page of 10 million events, and opens it. open-ms runs from the start of the
// navigation until every chart is on the screen, and small-open-ms is the same for a thousand events.
func BenchmarkPage(b *testing.B) {
	const events = 10_000_000
	browser := newBrowser(b)
	open := func(b *testing.B, page []byte) float64 { return browser.open(b, page).opened }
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
			b.ReportMetric(open(b, pageOf(b, pingPongs(b, 1, 500, 50))), "small-open-ms")
			b.ReportMetric(open(b, page), "open-ms")
		})
	}
}
