package test

import (
	"bytes"
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab"
)

var idleQPs = flag.Int("idle-qps", 10000, "how many QPs BenchmarkQueuesAtRest makes")

// The empty polls make a round as long as the model can serve quickly. The recorder's cost does not depend on it.
// Both runs are of one length, since a poll is cheaper until its CQ has gone round.
const pollerBenchmark = benchFunctions + `
	spin_ns() { rings spin --polls 3000 --limit 0 --iters $1 | sed -n s/client.ns_per_round=//p; }
	spin_ns 100 >/dev/null
	echo untraced $(spin_ns 25000)
	start poller rdmatrace record -a -o poller.rdt
	spin_ns 500 >/dev/null
	echo traced $(spin_ns 25000)
	stop poller
	cp poller.rdt /mnt
`

// Attaching is over within the first minute. The rest is long enough to hold the recorder's rare work, such as collecting garbage.
const idleBenchmark = benchFunctions + `
	cpu_ns() { cat /proc/$tracer/task/*/schedstat | awk '{ sum += $1 } END { printf "%.0f", sum }'; }
	mkfifo made
	rings idle --qps $qps --cqs $qps --rest-ms 10000000 --limit 0 >made & idler=$!
	exec 4<made
	while read -r line <&4 && [[ $line != *ready* ]]; do :; done
	start idle rdmatrace record -p $idler -o idle.rdt
	sleep 60
	cpu=$(cpu_ns) began=$(date +%s%N)
	echo attaching $cpu
	sleep 600
	echo cpu $(($(cpu_ns) - cpu))
	echo elapsed $(($(date +%s%N) - began))
	stop idle
	cp idle.rdt /mnt
`

func BenchmarkQueuesOfAPoller(b *testing.B) {
	shared := b.TempDir()
	figure := measureInGuest(b, lab.Config{Kernel: lab.Linux61, Shared: shared, InstructionClock: true, Adapters: 1}, pollerBenchmark)
	b.ReportMetric(figure["traced"]/figure["untraced"], "traced/untraced")
	countEvents(b, filepath.Join(shared, "poller.rdt"))
}

func BenchmarkQueuesAtRest(b *testing.B) {
	queues := 3 * *idleQPs
	shared := b.TempDir()
	figure := measureInGuest(b, lab.Config{Kernel: lab.Linux61, Shared: shared, InstructionClock: true, Adapters: 1},
		fmt.Sprintf("qps=%d\n", *idleQPs)+idleBenchmark)
	b.ReportMetric(figure["attaching"]/1e9, "CPU-s-to-attach")
	b.ReportMetric(100*figure["cpu"]/figure["elapsed"], "%-of-a-core")
	b.ReportMetric(figure["idle.peak"]/1024, "peak-MiB")
	path := filepath.Join(shared, "idle.rdt")
	countEvents(b, path)
	if still := countStillQueues(b, path); still < queues {
		b.Errorf("%d of %d queues were read", still, queues)
	}
}

func countStillQueues(b *testing.B, path string) (still int) {
	rdmatrace, err := buildRdmatrace()
	if err != nil {
		b.Fatal(err)
	}
	output, err := exec.Command(rdmatrace, "export", "--format", "jsonl", "-o", "-", path).Output()
	if err != nil {
		b.Fatal(err)
	}
	return bytes.Count(output, []byte(`"motion":"still"`))
}
