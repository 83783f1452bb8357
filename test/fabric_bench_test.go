package test

import (
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/lab"
)

// BenchmarkLinkReading gives the share of the guest's CPU that one reading a second takes, and its firmware commands.
// The guest's clock stands still while the model serves those.
func BenchmarkLinkReading(b *testing.B) {
	shared := b.TempDir()
	if output, err := exec.Command("go", "build", "-o", filepath.Join(shared, "linkcost"), "./testdata/linkcost").CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, output)
	}
	figure := measureInGuest(b, lab.Config{Kernel: lab.Linux61, Shared: shared, InstructionClock: true, Adapters: 1}, `
		cp /mnt/linkcost /run
		for count in 1 101; do
			connectx reset faults
			echo time$count $(/run/linkcost $count)
			echo commands$count $(connectx show commands)
		done`)
	b.ReportMetric(100*figure["time101"]/float64(time.Second), "%CPU")
	b.ReportMetric((figure["commands101"]-figure["commands1"])/100, "commands/reading")
}
