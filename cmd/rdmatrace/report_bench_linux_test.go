package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
)

// BenchmarkReport runs report on one trace, with a stall in every 70,000 events. Its rate is per second of
// CPU time. The peak is the process's, and so includes the making of the trace.
func BenchmarkReport(b *testing.B) {
	for _, millions := range []int{10, 100} {
		b.Run(fmt.Sprintf("%dM", millions), func(b *testing.B) {
			file, err := os.Create(filepath.Join(b.TempDir(), "large.rdt"))
			if err != nil {
				b.Fatal(err)
			}
			defer file.Close()
			tracetest.PingPong{Host: 1, Peer: 2, Events: millions * 1e6, StallEvery: 10_000}.Write(b, file)
			b.ReportMetric(float64(millions*1e6)/measureReport(b, file.Name(), rnrVerdict).Seconds(), "events/s")
		})
	}
}

// BenchmarkMillionStalls runs report, and then bundle, on one trace in which every fourth round stalls. Run it alone.
func BenchmarkMillionStalls(b *testing.B) {
	file, err := os.Create(filepath.Join(b.TempDir(), "large.rdt"))
	check(b, err)
	defer file.Close()
	tracetest.PingPong{Host: 1, Peer: 2, Events: 30_100_000, StallEvery: 4}.Write(b, file)
	b.Run("report", func(b *testing.B) { measureReport(b, file.Name(), "Repeats are folded") })
	b.Run("bundle", func(b *testing.B) {
		before, _ := resourcesUsed(b)
		check(b, runQuietly("bundle", "-o", "-", file.Name()))
		after, peakKiB := resourcesUsed(b)
		b.ReportMetric((after - before).Seconds(), "cpu-s/op")
		b.ReportMetric(float64(peakKiB)/1024, "peak-MiB")
	})
}

// BenchmarkMerge runs report on 256 traces of 400,000 events. Run it alone: the peak is the process's.
func BenchmarkMerge(b *testing.B) { measureReport(b, tracetest.Job(b, 256, 400_000), rnrVerdict) }

// BenchmarkStraggler runs report on a hung job of 1,024 hosts with 8 ranks each. A rank is connected to 25 others,
// at every distance that is a power of two, as collectives have it. Run it alone too.
func BenchmarkStraggler(b *testing.B) {
	job := tracetest.Ranks{Driver: "mlx5", Size: 8192, PerHost: 8}
	for stride := 1; stride < job.Size; stride *= 2 {
		job.Strides = append(job.Strides, stride)
	}
	measureReport(b, job.HungFolder(b, 5002), "rank 5002 on host626 held up 8191 ranks")
}

const rnrVerdict = "receiver not ready (confirmed)"

// measureReport gives the CPU time of one report.
func measureReport(b *testing.B, path, verdict string) time.Duration {
	before, _ := resourcesUsed(b)
	for b.Loop() {
		var output strings.Builder
		root := newRootCommand()
		root.SetArgs([]string{"report", path})
		root.SetOut(&output)
		status := execute(root)
		if text := output.String(); status != 0 || !strings.Contains(text, verdict) || strings.Contains(text, "match no QP") {
			b.Fatalf("status %d:\n%s", status, text)
		}
	}
	after, peakKiB := resourcesUsed(b)
	cpu := (after - before) / time.Duration(b.N)
	b.ReportMetric(cpu.Seconds(), "cpu-s/op")
	b.ReportMetric(float64(peakKiB)/1024, "peak-MiB")
	return cpu
}

func resourcesUsed(b *testing.B) (cpu time.Duration, peakKiB int64) {
	b.Helper()
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), usage.Maxrss
}
