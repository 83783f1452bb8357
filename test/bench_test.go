package test

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab"
)

// benchFunctions print one "name value" line for each figure. Tracers write to the guest's memory,
// and share its one CPU with the programs, so all their work counts.
const benchFunctions = `
	cd /run
	# pingpong_ns ROUNDS [GID_INDEX]
	pingpong_ns() {
		ibv_rc_pingpong -g ${2:-1} -e -s 8 -n $1 >/dev/null &
		await_tcp 18515
		ibv_rc_pingpong -g ${2:-1} -e -s 8 -n $1 $IP | awk '/usec.iter/ { print $(NF-1) * 1000 }'
		wait $!
	}
	pipes_ns() { pipes --iters ${1:-100000} | sed -n s/client.ns_per_round=//p; }
	memory_kib() { awk -v name=$1: '$1 == name { print $2 }' /proc/$tracer/status; }
	busy_ns() { awk '{ printf "%.0f", ($1 - $2) * 1e9 }' /proc/uptime; }
	# The reader of a fifo costs nothing while it waits.
	start() {
		local name=$1 began busy=$(busy_ns); shift
		rm -f ready; mkfifo ready
		began=$(date +%s%N)
		"$@" &>ready & tracer=$!
		exec 3<ready
		while read -r line <&3 && [[ $line != *recording* ]]; do :; done
		echo $name.start $(($(date +%s%N) - began))
		echo $name.busy $(($(busy_ns) - busy))
		cat <&3 >$name.log &
	}
	stop() { echo $1.peak $(memory_kib VmHWM); kill -INT $tracer; wait $tracer; }
`

// Each recorder has a run to warm up, in which it first touches its memory.
const recordingBenchmark = benchFunctions + `
	pingpong_ns 10 >/dev/null; rdmatrace doctor >/dev/null
	echo untraced.pingpong $(pingpong_ns 20000)
	echo untraced.pipes $(pipes_ns)
	rdmatrace run pingpong --no-trace --order prepost --iters 1000 >/dev/null
	echo workload.pingpong $(rdmatrace run pingpong --no-trace --order prepost --size 8 --iters 20000 | awk '$1 == "prepost" { print 1e9 / $3 }')

	start cold bpftrace /mnt/waits.bt; stop cold
	start bpftrace bpftrace /mnt/waits.bt
	echo bpftrace.pingpong $(pingpong_ns 5000)
	stop bpftrace

	start full rdmatrace record -a -o full.rdt
	pingpong_ns 10000 >/dev/null
	echo full.pingpong $(pingpong_ns 20000)
	sleep 1
	echo full.pipes $(pipes_ns)
	stop full

	start stalls rdmatrace record -a --stalls-only -o stalls.rdt
	pingpong_ns 10000 >/dev/null
	echo stalls.pingpong $(pingpong_ns 20000)
	stop stalls
	cp full.rdt stalls.rdt /mnt
`

// The warming run's events are counted too.
const mlx5RecordingBenchmark = benchFunctions + `
	pingpong_ns 10 3 >/dev/null
	echo untraced $(pingpong_ns 10000 3)
	start full rdmatrace record -a -o full.rdt
	pingpong_ns 10000 3 >/dev/null
	echo traced $(pingpong_ns 20000 3)
	stop full
	cp full.rdt /mnt
	start bpftrace bpftrace /mnt/waits.bt
	echo bpftrace $(pingpong_ns 2000 3)
	stop bpftrace
`

const footprintBenchmark = benchFunctions + `
	start noisy rdmatrace record -a -o /mnt/noisy.rdt
	pingpong_ns 20000 >/dev/null
	stop noisy

	start churn rdmatrace record -a --stalls-only -o churn.rdt
	crowd churn --connections 1000 >/dev/null
	echo early $(memory_kib VmRSS)
	crowd churn --connections 4000 >/dev/null
	echo late $(memory_kib VmRSS)
	stop churn
`

func BenchmarkRecording(b *testing.B) {
	shared := b.TempDir()
	if err := os.CopyFS(shared, os.DirFS("testdata")); err != nil {
		b.Fatal(err)
	}
	figure := measureInGuest(b, lab.Config{Kernel: lab.Linux61, Shared: shared, InstructionClock: true}, recordingBenchmark)
	for _, tracer := range []string{"bpftrace", "full", "stalls"} {
		b.ReportMetric(figure[tracer+".pingpong"]/figure["untraced.pingpong"], "pingpong-"+tracer+"/untraced")
	}
	b.ReportMetric(figure["full.pipes"]/figure["untraced.pipes"], "pipes/untraced")
	// The clock leaps while bpftrace waits for the host's files, so only its busy time is a fair baseline.
	b.ReportMetric(figure["full.start"]/figure["bpftrace.busy"], "start/bpftrace")
	b.ReportMetric(figure["full.peak"]/1024, "peak-MiB")
	b.ReportMetric(figure["bpftrace.peak"]/1024, "peak-bpftrace-MiB")
	b.ReportMetric(figure["workload.pingpong"]/figure["untraced.pingpong"], "workload/ibv_rc_pingpong")
	countEvents(b, filepath.Join(shared, "full.rdt"))
	countEvents(b, filepath.Join(shared, "stalls.rdt"))
}

func BenchmarkRecordingOfMlx5(b *testing.B) {
	const rounds = 30000
	shared := b.TempDir()
	if err := os.CopyFS(shared, os.DirFS("testdata")); err != nil {
		b.Fatal(err)
	}
	figure := measureInGuest(b, lab.Config{Kernel: lab.Linux61, Shared: shared, InstructionClock: true, Adapters: 1}, mlx5RecordingBenchmark)
	perRound := float64(countEvents(b, filepath.Join(shared, "full.rdt"))) / rounds
	b.ReportMetric(figure["traced"]/figure["untraced"], "pingpong-full/untraced")
	b.ReportMetric(figure["bpftrace"]/figure["untraced"], "pingpong-bpftrace/untraced")
	b.ReportMetric(perRound, "events/round")
	b.ReportMetric((figure["traced"]-figure["untraced"])/perRound, "ns/event")
}

// BenchmarkFootprint uses the ordinary clock. Times from the instruction clock compress far too well.
func BenchmarkFootprint(b *testing.B) {
	shared := b.TempDir()
	figure := measureInGuest(b, lab.Config{Kernel: lab.Linux61, Shared: shared}, footprintBenchmark)
	trace, err := os.Stat(filepath.Join(shared, "noisy.rdt"))
	if err != nil {
		b.Fatal(err)
	}
	b.ReportMetric(float64(trace.Size())/float64(countEvents(b, filepath.Join(shared, trace.Name()))), "B/event")
	b.ReportMetric(figure["late"]/figure["early"], "RSS-5000/1000-connections")
}

// BenchmarkConnectXRound tells how well a round on the software ConnectX repeats under the instruction clock.
func BenchmarkConnectXRound(b *testing.B) {
	figures := measureInGuest(b, lab.Config{Kernel: lab.Linux61, Shared: b.TempDir(), InstructionClock: true, Adapters: 1}, benchFunctions+`
		pingpong_ns 10 3 >/dev/null
		for run in {1..6}; do echo run$run $(pingpong_ns 2000 3); done`)
	rounds := slices.Sorted(maps.Values(figures))
	b.ReportMetric(rounds[len(rounds)-1]/rounds[0], "slowest/fastest")
}

// measureInGuest runs a script, and returns the figures that it prints.
func measureInGuest(b *testing.B, config lab.Config, script string) map[string]float64 {
	b.Helper()
	programs, err := buildPrograms()
	if err != nil {
		b.Fatal(err)
	}
	vm, err := lab.Boot(b.Context(), config)
	if err != nil {
		b.Fatal(err)
	}
	defer vm.Close()
	if err := vm.Install(b.Context(), programs...); err != nil {
		b.Fatal(err)
	}
	result, err := vm.Run(b.Context(), prelude+script)
	if err != nil || result.Status != 0 {
		b.Fatalf("status %d, %v:\n%s", result.Status, err, result.Output)
	}
	b.Log(strings.ReplaceAll(result.Output, "\n", "; "))
	figures := map[string]float64{}
	for line := range strings.Lines(result.Output) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if figures[name], err = strconv.ParseFloat(value, 64); err != nil {
			b.Fatalf("not a figure: %s", line)
		}
	}
	// The host's own time says nothing.
	b.ReportMetric(0, "ns/op")
	return figures
}

// countEvents fails for a trace that lost any, since its other figures would flatter.
func countEvents(b *testing.B, path string) int {
	b.Helper()
	rdmatrace, err := buildRdmatrace()
	if err != nil {
		b.Fatal(err)
	}
	output, err := exec.Command(rdmatrace, "report", "--json", path).Output()
	var r report
	if err != nil || json.Unmarshal(output, &r) != nil || r.Hosts[0].LostEvents != 0 || !r.Hosts[0].Complete {
		b.Fatalf("%s: %v\n%s", path, err, output)
	}
	return r.Hosts[0].Events
}
