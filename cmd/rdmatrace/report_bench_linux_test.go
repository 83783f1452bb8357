package main

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/tracetest"
)

// BenchmarkMerge runs report on 256 traces of 400,000 events. Run it alone: the peak is the process's.
func BenchmarkMerge(b *testing.B) {
	folder := tracetest.Job(b, 256, 400_000)
	before, _ := resourcesUsed(b)
	for b.Loop() {
		var output strings.Builder
		root := newRootCommand()
		root.SetArgs([]string{"report", folder})
		root.SetOut(&output)
		status := execute(root)
		if text := output.String(); status != 0 || !strings.Contains(text, "receiver not ready (confirmed)") || strings.Contains(text, "match no QP") {
			b.Fatalf("status %d:\n%s", status, text)
		}
	}
	after, peakKiB := resourcesUsed(b)
	b.ReportMetric((after-before).Seconds()/float64(b.N), "cpu-s/op")
	b.ReportMetric(float64(peakKiB)/1024, "peak-MiB")
}

func resourcesUsed(b *testing.B) (cpu time.Duration, peakKiB int64) {
	b.Helper()
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), usage.Maxrss
}
