package test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/lab"
)

func init() {
	onSecondGuest("nvme", testNVMeOnSoftRoCE)
	onSecondGuest("nfs", testNFSOnSoftRoCE)
	onConnectX("nvme", only61, testNVMeOnConnectX)
}

// storageScript begins a script that uses programs/storage.sh. "during NAME COMMAND" records a command.
func storageScript(t testing.TB) string {
	programs, err := filepath.Abs("programs")
	if err != nil {
		t.Fatal(err)
	}
	return recorderFunctions + fmt.Sprintf(`
		source %[1]s/storage.sh
		[[ $DEVICE == mlx5_0 ]] || use_two_devices %[1]s/delayed-link.sh
		make_disk
		during() { attach_recorder $1 -a; eval "$2"; sleep 0.3; stop_recorder $1; }
		read_disk() { dd if=/dev/nvme0n1 of=/dev/null iflag=direct bs=4k count=1 status=none; }
		write_file() { dd if=/dev/zero of=/run/nfs/file oflag=direct,sync conv=notrunc,nocreat bs=4k count=1 status=none; }
		mixed_io() { fio --name=mixed --filename=$1 --size=8M --direct=1 --ioengine=libaio --iodepth=4 --rw=randrw --bsrange=4k-32k \
			--time_based --runtime=2 --output=/dev/null; }
	`, lab.Quote(programs))
}

// The first recording begins before the modules are loaded, and the second finds QPs that exist already.
// The pause keeps the earlier faults out of the reconnect's story.
const nvmeScript = `
	during slow 'start_nvme; mixed_io /dev/nvme0n1; delay_disk 1500; read_disk; delay_disk 0'
	during faults 'lose_for 1.5 read_disk; more_faults; sleep 1.5; remove_target; sleep 2.5; offer_target; await controller_is live; read_disk'
`

func testNVMeOnSoftRoCE(t *testing.T, g *guest) {
	g.run(storageScript(t) + "more_faults() { :; }" + nvmeScript + `
		during outage 'disconnect_nvme; connect_nvme keep_alive_tmo=3; read_disk; lose_for 9; await controller_is live; read_disk'
	`)
	judgeNVMe(t, g, "confirmed")
	// The deliberate disconnect is no part of the story.
	root := wantOneStory(t, g.report("outage.rdt"))
	if !root.is("retransmit", "confirmed") {
		t.Errorf("the outage began with %+v, want a confirmed retransmit", root)
	}
}

// The interrupts go to a CPU whose work queues a real-time task keeps from running.
func testNVMeOnConnectX(t *testing.T, g *guest) {
	g.run(storageScript(t) + `
		for irq in $(awk -F: '/mlx5_comp/ { print $1 }' /proc/interrupts); do
			later "echo $(</proc/irq/$irq/smp_affinity) >/proc/irq/$irq/smp_affinity"
			echo 2 >/proc/irq/$irq/smp_affinity
		done
		later "echo $(</proc/sys/kernel/sched_rt_runtime_us) >/proc/sys/kernel/sched_rt_runtime_us"
		echo -1 >/proc/sys/kernel/sched_rt_runtime_us
		more_faults() {
			taskset -acp 0 $faults >/dev/null
			taskset -c 0 bash -c 'timeout 3 taskset -c 1 chrt -f 50 sh -c ": >/run/spinning; while :; do :; done" &
				until [[ -e /run/spinning ]]; do sleep 0.1; done
				dd if=/dev/nvme0n1 of=/dev/null iflag=direct bs=4k count=1 status=none; wait; rm /run/spinning'
		}
	` + nvmeScript + `
		dmsetup --noudevsync --nolockfs suspend lab
		read_disk &
		rdmatrace snapshot -a -o hung.rdt >hung.txt
		dmsetup --noudevsync resume lab
		wait $!
		during program 'detached irq_entry; verbs healthy; await attached fentry_mlx5_cq_found; pingpong --iters 50 >counted'
	`)
	raised := g.printed("counted", "client.events") + g.printed("counted", "server.events")
	if timed := g.report("program.rdt").stage("irq-to-handler", "mlx5").Count; timed < raised {
		t.Errorf("%d of a later program's %d events were timed from their interrupts", timed, raised)
	}
	faults := judgeNVMe(t, g, "likely", "event-delivery")
	wantKernelStall(faults, "event-delivery", "confirmed", "nvmet_rdma", "work queue", "nvme0n1")
	if f := wantKernelStall(g.report("hung.rdt"), "peer-late", "confirmed", "nvme_rdma", "nvme0n1"); !f.Ongoing {
		t.Errorf("the command that hung is over: %+v", f)
	}
	if text := g.read("hung.txt"); !strings.Contains(text, "Kernel clients on") || !strings.Contains(text, "of nvme_rdma") {
		t.Errorf("the snapshot does not list the kernel's QPs:\n%s", text)
	}
}

func judgeNVMe(t *testing.T, g *guest, lossConfidence string, moreCauses ...string) *report {
	wantKernelStall(wantNoFault(t, g, "nvme_rdma", "nvmet_rdma"), "peer-late", "confirmed", "nvme_rdma", "nvme0n1", "controller nvme0", "nvmet_rdma")

	faults := g.report("faults.rdt")
	wantKernelStall(faults, "retransmit", lossConfidence, "nvme_rdma", "nvme0n1", "controller nvme0")
	wantNoSlowTarget(t, faults)
	faults.wantFindings("cm-rejected", "confirmed")
	faults.wantNoAccusation(append(moreCauses, "retransmit", "peer-gone", "cm-rejected", "cm-slow-accept")...)
	if root := wantOneStory(t, faults); !root.is("peer-gone", "confirmed") || !strings.Contains(root.words(), "controller nvme0") {
		t.Errorf("the reconnect began with %+v, want a peer that is gone", root)
	}
	for flags, wantName := range map[string]bool{"--redact=false": true, "--redact": false} {
		bundle := fmt.Sprint("bundle-", wantName, ".tar.gz")
		if result := g.onHost("bundle", flags, "-o", bundle, "faults.rdt"); result.Status != 0 {
			t.Fatalf("bundle: %s", result.Stderr)
		}
		text := g.run("tar -xzOf " + bundle + " --exclude='*.rdt' --exclude='*.html'")
		if !strings.Contains(text, "nvme nvme0: Reconnecting") || strings.Contains(text, "example.secret") != wantName {
			t.Errorf("bundle %s has the wrong kernel messages:\n%s", flags, text)
		}
	}
	return faults
}

func testNFSOnSoftRoCE(t *testing.T, g *guest) {
	g.run(storageScript(t) + `
		start_nfs
		during slow 'mixed_io /run/nfs/file; delay_disk 800; write_file; delay_disk 0'
		during faults 'lose_for 1.5 write_file; sleep 1.5; stop_serving_nfs; stat -f /run/nfs >/dev/null & sleep 2; serve_nfs; wait $!'
	`)
	wantKernelStall(wantNoFault(t, g, "rpcrdma"), "peer-late", "confirmed", "rpcrdma", "/run/nfs")

	faults := g.report("faults.rdt")
	wantKernelStall(faults, "retransmit", "confirmed", "rpcrdma", "/run/nfs")
	wantNoSlowTarget(t, faults)
	faults.wantNoAccusation("retransmit", "peer-gone", "cm-rejected", "cm-slow-accept")
	if root := wantOneStory(t, faults); root.Cause != "peer-gone" || !strings.Contains(root.words(), "/run/nfs") {
		t.Errorf("the reconnect began with %+v, want a peer that is gone", root)
	}
}

// wantNoFault takes the recording of healthy I/O and a slow disk, which must have the QPs of just these modules.
// A target may be slow to accept in a guest, since it makes its queues first.
func wantNoFault(t *testing.T, g *guest, modules ...string) *report {
	t.Helper()
	healthy := g.report("slow.rdt")
	healthy.wantComplete()
	healthy.wantNoAccusation("cm-slow-accept")
	var owners []string
	for _, e := range g.exportedEvents("slow.rdt") {
		if e.Kind == "kernel_qp" {
			owners = append(owners, e.Module)
		}
	}
	if slices.Sort(owners); !slices.Equal(slices.Compact(owners), modules) {
		t.Errorf("the kernel's QPs belong to %v, want %v", owners, modules)
	}
	return healthy
}

// wantKernelStall requires a stall of half a second in a module, which says all of the words.
func wantKernelStall(r *report, cause, confidence, module string, words ...string) finding {
	r.t.Helper()
	found := r.where(func(f finding) bool {
		return f.Subject == "kernel" && f.PID == 0 && f.Comm == module && f.Duration >= 500*time.Millisecond &&
			!slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(f.words(), word) })
	})
	return r.wantSome(found, cause, confidence, fmt.Sprintf("stall of %s that says %q", module, words))[0]
}

func wantNoSlowTarget(t *testing.T, r *report) {
	t.Helper()
	for _, f := range r.stalls() {
		if f.Cause == "peer-late" && f.CausedBy == nil && f.Duration >= time.Second {
			t.Errorf("finding %d takes the loss for a slow target: %s", f.ID, f.Summary)
		}
	}
}

// wantOneStory gives the finding that tells of the reconnect. Every later fault must be its consequence.
func wantOneStory(t *testing.T, r *report) finding {
	t.Helper()
	roots := r.where(func(f finding) bool { return strings.Contains(f.words(), "It connected again") })
	if len(roots) != 1 || roots[0].CausedBy != nil || roots[0].Subject != "kernel" {
		t.Fatalf("want one root with a reconnect, and got %+v", roots)
	}
	for _, f := range r.Findings {
		if f.ID > roots[0].ID && f.CausedBy == nil && !slices.Contains(slices.Concat(noiseCauses, blamelessCauses), f.Cause) {
			t.Errorf("finding %d stands apart from the reconnect: %s", f.ID, f.Summary)
		}
	}
	return roots[0]
}
