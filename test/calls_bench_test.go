package test

import (
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab"
)

// The first run of each recorder warms it up, and in the last case trips the rate limit.
const callsBenchmark = benchFunctions + `
	measure() {
		local name=$1; shift
		start $name rdmatrace record -a -o $name.rdt "$@"
		pingpong_ns 5000 >/dev/null
		sleep 2
		echo $name.pingpong $(pingpong_ns 10000)
		stop $name
	}
	pingpong_ns 10 >/dev/null
	echo untraced.pingpong $(pingpong_ns 10000)
	measure kernel
	measure calls --calls
	measure detached --calls --calls-limit 100
`

func BenchmarkCalls(b *testing.B) {
	figure := measureInGuest(b, lab.Config{Kernel: lab.Linux61, Shared: b.TempDir(), InstructionClock: true}, callsBenchmark)
	for _, recorder := range []string{"kernel", "calls", "detached"} {
		b.ReportMetric(figure[recorder+".pingpong"]/figure["untraced.pingpong"], "pingpong-"+recorder+"/untraced")
	}
}
