package test

import (
	"path/filepath"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab"
)

// The client, the target and the recorder share the guest's one CPU. The first run under each recorder warms it up,
// and the passes after it last some seconds, so that its periodic work has its due share. For the last, a program holds an idle QP.
const storageBenchmark = benchFunctions + `
	# dd times itself, since the clock leaps while a program is loaded from the host.
	read_ns() {
		dd if=/dev/nvme0n1 of=/dev/null iflag=direct bs=4k count=$1 2>&1 | awk -v reads=$1 '/copied/ { print $(NF-3) * 1e9 / reads }'
	}
	measure() {
		start_nvme
		read_ns 200 >/dev/null
		echo $1.untraced $(read_ns 8000)
		start $1 rdmatrace record -a -o $1.rdt
		read_ns 500 >/dev/null; sleep 3
		echo $1.traced $(for pass in $(seq $2); do read_ns 8000; done | awk '{ sum += $1 } END { print sum / NR }')
		ibv_rc_pingpong >/dev/null &
		await_tcp 18515; sleep 1
		echo $1.beside $(read_ns 8000)
		kill $!
		stop $1
		echo $1.QPs $(rdmatrace export --format jsonl -o - $1.rdt | grep -c '"kind":"kernel_qp"')
		undo_all
	}
	measure mlx5 6
	modprobe -a crc32_generic rdma_rxe
	use_two_devices "$delayed_link"
	make_disk
	measure rxe 2
`

func BenchmarkStorage(b *testing.B) {
	link, err := filepath.Abs("programs/delayed-link.sh")
	if err != nil {
		b.Fatal(err)
	}
	config := lab.Config{Kernel: lab.Linux61, Shared: b.TempDir(), InstructionClock: true, Adapters: 1}
	figure := measureInGuest(b, config, storageScript(b)+"delayed_link="+lab.Quote(link)+storageBenchmark)
	for _, device := range []string{"mlx5", "rxe"} {
		if qps := figure[device+".QPs"]; qps != 4 {
			b.Errorf("%v of the 4 QPs on %s were traced", qps, device)
		}
		b.ReportMetric(figure[device+".traced"]/figure[device+".untraced"], device+"-traced/untraced")
		b.ReportMetric(figure[device+".beside"]/figure[device+".untraced"], device+"-beside-a-program/untraced")
	}
}
