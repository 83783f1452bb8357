package test

import (
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab"
)

// The client, the target and the recorder share the guest's one CPU. The first run under the recorder warms it up.
const storageBenchmark = benchFunctions + `
	read_ns() {
		local began=$(date +%s%N)
		dd if=/dev/nvme0n1 of=/dev/null iflag=direct bs=4k count=$1 status=none
		echo $((($(date +%s%N) - began) / $1))
	}
	start_nvme
	read_ns 500 >/dev/null
	echo untraced $(read_ns 8000)
	start storage rdmatrace record -a -o storage.rdt
	read_ns 2000 >/dev/null
	echo traced $(for _ in 1 2; do read_ns 8000; done | awk '{ sum += $1 } END { print sum / NR }')
	stop storage
	echo QPs $(rdmatrace export --format jsonl -o - storage.rdt | grep -c '"kind":"kernel_qp"')
`

func BenchmarkStorage(b *testing.B) {
	for name, adapters := range map[string]int{"rxe": 0, "mlx5": 1} {
		b.Run(name, func(b *testing.B) {
			config := lab.Config{Kernel: lab.Linux61, Shared: b.TempDir(), InstructionClock: true, Adapters: adapters}
			figure := measureInGuest(b, config, storageScript(b)+storageBenchmark)
			if figure["QPs"] != 4 {
				b.Errorf("%v of the 4 QPs were traced", figure["QPs"])
			}
			b.ReportMetric(figure["traced"]/figure["untraced"], "traced/untraced")
		})
	}
}
