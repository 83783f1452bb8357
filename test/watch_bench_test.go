package test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab"
)

// watchBenchFunctions run a watch, and let its start pass.
const watchBenchFunctions = benchFunctions + `
	start_watch() { start $1 rdmatrace watch --dir /run/$1 --metrics /run/$1.prom; sleep 1; }
	# A figure would be of little use if a stall had attached the detailed probes.
	stop_watch() { stop $1; grep -qx 'rdmatrace_detail_spells_total 0' $1.prom; cp -r $1 /mnt; }
`

// The watched runs last over ten seconds, or else one collection of garbage would move their figures.
const watchBenchmark = watchBenchFunctions + `
	pingpong_ns 10 >/dev/null; rdmatrace doctor >/dev/null
	echo untraced.pingpong $(pingpong_ns 30000)
	echo untraced.pipes $(pipes_ns)
	start_watch watch
	pingpong_ns 5000 >/dev/null
	echo watch.pingpong $(pingpong_ns 120000)
	sleep 3
	echo watch.pipes $(pipes_ns 600000)
	stop_watch watch
	start bpftrace bpftrace /mnt/waits.bt
	echo bpftrace.pingpong $(pingpong_ns 3000)
	echo bpftrace.pipes $(pipes_ns)
	stop bpftrace
`

// The one CPU cannot run two pollers, so a single thread polls both ends. A watch and its baseline have runs of one length.
const watchOnConnectXBenchmark = watchBenchFunctions + `
	spin_ns() { rings spin --polls 3000 --limit 0 --iters $1 | sed -n s/client.ns_per_round=//p; }
	pingpong_ns 10 3 >/dev/null; spin_ns 100 >/dev/null
	echo untraced.sleeping $(pingpong_ns 280000 3)
	echo untraced.polling $(spin_ns 20000)
	start_watch watch
	pingpong_ns 1000 3 >/dev/null; spin_ns 200 >/dev/null; sleep 2
	echo watch.sleeping $(pingpong_ns 280000 3)
	sleep 2
	echo watch.polling $(spin_ns 20000)
	stop_watch watch
	start bpftrace bpftrace /mnt/waits.bt
	echo bpftrace.sleeping $(pingpong_ns 2000 3)
	echo bpftrace.polling $(spin_ns 1000)
	stop bpftrace
` + watchAtRestBenchmark

// Each QP has a CQ of its own. The disk's rate is that of a steady minute, and each hour's segment adds what the first had after its start.
const watchAtRestBenchmark = `
	bytes() { cat many/*.rdt | wc -c; }
	mkfifo made
	rings idle --qps 1000 --cqs 1000 --rest-ms 10000000 --limit 0 >made & idler=$!
	exec 4<made
	while read -r line <&4 && [[ $line != *ready* ]]; do :; done
	start many rdmatrace watch --dir many --on-finding 'date +%s%N >>told; cat >>findings'
	sleep 15
	echo first $(bytes)
	sleep 60
	echo later $(bytes)
	echo many.peak $(memory_kib VmHWM)
	wakeup never-rearmed --hang 4 >/dev/null
	echo delay $(($(head -1 told) - $(date -d $(grep -oPm1 '"time":"\K[^"]*' findings) +%s%N)))
	stop ended
`

func compareWatch(b *testing.B, adapters int, script string, workloads ...string) map[string]float64 {
	shared := b.TempDir()
	if err := os.CopyFS(shared, os.DirFS("testdata")); err != nil {
		b.Fatal(err)
	}
	figure := measureInGuest(b, lab.Config{Kernel: lab.Linux61, Shared: shared, InstructionClock: true, Adapters: adapters}, script)
	for _, workload := range workloads {
		for _, tracer := range []string{"watch", "bpftrace"} {
			b.ReportMetric(figure[tracer+"."+workload]/figure["untraced."+workload], workload+"-"+tracer+"/untraced")
		}
	}
	countEvents(b, filepath.Join(shared, "watch"))
	return figure
}

func BenchmarkWatchOfSoftRoCE(b *testing.B) { compareWatch(b, 0, watchBenchmark, "pingpong", "pipes") }

func BenchmarkWatchOfMlx5(b *testing.B) {
	const threshold = 0.25
	figure := compareWatch(b, 1, watchOnConnectXBenchmark, "sleeping", "polling")
	b.ReportMetric(figure["many.peak"]/1024, "peak-MiB")
	b.ReportMetric((24*figure["first"]+24*60*(figure["later"]-figure["first"]))/1e6, "MB/day")
	b.ReportMetric(figure["delay"]/1e9-threshold, "s-from-threshold-to-hook")
}
