package test

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func init() {
	onSecondGuest("recorder-limits", testRecorderLimits)
	onSecondGuest("recorder-overflow", testRecorderOverflow)
	onSecondGuest("recorder-device-removed-then-killed", testDeviceRemovedThenKilled)
}

const nothingLoaded = `
	nothing_loaded() { [[ -z $(bpftool link; bpftool prog | grep -E 'tracing|kprobe|raw_tracepoint') ]]; }`

// Four recorders see the same programs: in full, with stalls only, with a size limit, and on a disk that fills.
func testRecorderLimits(t *testing.T, g *guest) {
	g.run(recorderFunctions + nothingLoaded + `
		mkdir /run/small; mount -t tmpfs -o size=48k small /run/small; trap 'umount /run/small' EXIT
		# The full trace goes down a pipe, and the messages to a full one that nobody reads.
		mkfifo $TMPDIR/unread; exec 9<>$TMPDIR/unread; dd if=/dev/zero of=$TMPDIR/unread oflag=nonblock 2>/dev/null || true
		exec 8> >(cat >full.rdt); copier=$!
		rdmatrace record -a --stall 100ms -o - >&8 2>&9 & full=$!
		exec 8>&-; await test -s full.rdt
		attach_recorder stalls -a --stall 100ms --stalls-only
		attach_recorder bounded -a --stall 100ms --max-size 64K
		attach_recorder disk -a --stall 100ms -o /run/small/disk.rdt
		rnr late >rnr
		taskset -c 0 pingpong --iters 3000 >pingpong
		latepeer late >latepeer
		wakeup armed-late >wakeup
		failure peer-gone >failure
		latepeer sleeper >sleeper & sleeper=$!
		await grep client_waiting sleeper

		await grep 'cannot be written' disk.log
		kill -INT $stalls $disk; kill -TERM $full $bounded
		wait $full; wait $copier; wait $stalls; wait $bounded
		status=0; wait $disk || status=$?
		test $status = 1
		await nothing_loaded
		kill $sleeper; wait $sleeper
		cp /run/small/disk.rdt .`)
	full, stalls := g.report("full.rdt"), g.report("stalls.rdt")
	for _, r := range []*report{full, stalls} {
		r.wantComplete()
		r.wantStallOf(g.printed("rnr", "client.pid"), "rnr-retry", "confirmed")
		r.wantStallOf(g.printed("latepeer", "client.pid"), "peer-late", "confirmed")
		r.wantStallOf(g.printed("wakeup", "client.pid"), "missed-wakeup", "confirmed")
		r.wantStallOf(g.printed("failure", "client.pid"), "retry-exceeded", "confirmed")
	}
	for _, stage := range []string{"wait", "irq-to-handler"} {
		if want, got := full.stage(stage, "rxe").Count, stalls.stage(stage, "rxe").Count; want == 0 || got != want {
			t.Errorf("--stalls-only counts %d in %s, and the full trace %d", got, stage, want)
		}
	}
	if few, all := stalls.Hosts[0].Events, full.Hosts[0].Events; few > all/2 {
		t.Errorf("--stalls-only kept %d events of %d", few, all)
	}

	bounded := g.report("bounded.rdt")
	bounded.wantStallOf(g.printed("rnr", "client.pid"), "rnr-retry", "confirmed")
	wantContains(t, string(bounded.raw), "--max-size")
	if info, err := os.Stat(g.path("bounded.rdt")); err != nil || info.Size() > 64<<10 {
		t.Errorf("the bounded trace is %v: %v", info, err)
	}

	disk := g.report("disk.rdt")
	disk.wantStallOf(g.printed("rnr", "client.pid"), "rnr-retry", "confirmed")
	wantContains(t, g.read("disk.log"), "no space left", "events are lost")
	if disk.Hosts[0].Complete {
		t.Error("the trace on the full disk passes for complete")
	}
}

// The ring overflows while the recorder is stopped. Later, entries that belong to nothing fill its table of CQs.
func testRecorderOverflow(t *testing.T, g *guest) {
	g.run(recorderFunctions + `
		attach_recorder t -a
		latepeer sleeper >sleeper & sleeper=$!
		await grep client_waiting sleeper
		noticed() { rdmatrace export --format jsonl t.rdt | grep "waiting.,.tid.:$sleeper,.verb.:.ibv_get_cq_event"; }
		await noticed
		kill -STOP $t
		taskset -c 0 pingpong --iters 9000 >pingpong
		kill -CONT $t
		drained() { rdmatrace report t.rdt | grep 'lost (.*ring'; }
		await drained
		kill $sleeper; wait $sleeper
		rnr late >recovered

		read -r id size entries < <(bpftool map show name cqs | tr -d '\n' | sed -E 's/^([0-9]+):.*value ([0-9]+)B +max_entries ([0-9]+).*/\1 \2 \3\n/')
		awk -v id=$id -v size=$size -v entries=$entries 'BEGIN {
			for (i = 0; i < size; i++) ones = ones " 1"
			for (i = 0; i < entries; i++) print "map update id", id, "key", i % 256, int(i / 256), "0 0 value" ones
		}' | bpftool batch file - >/dev/null
		latepeer late >crowded
		stop_recorder t`)
	r := g.report("t.rdt")
	r.wantNoAccusation("rnr-retry")
	r.wantStallOf(g.printed("recovered", "client.pid"), "rnr-retry", "confirmed")
	// Both would be peer-late, which rests on nothing else having happened.
	r.wantStallOf(g.printed("sleeper", "client.pid"), "undetermined", "none")
	r.wantStallOf(g.printed("crowded", "client.pid"), "undetermined", "none")
	losses := slices.DeleteFunc(strings.Split(g.onHost("report", "t.rdt").Stdout, "\n"), func(line string) bool {
		return !strings.Contains(line, " lost (")
	})
	wantContains(t, strings.Join(losses, "\n"), "ring", "table")
	if r.Hosts[0].LostEvents == 0 {
		t.Error("no loss is counted")
	}
	events := g.exportedEvents("t.rdt")
	wantCreatedInAbsence(t, events, g.printed("pingpong", "client.pid"))
	g.wantLossesOf(events, "ring buffer full", "pingpong")
	g.wantLossesOf(events, "table full", "crowded")
}

// wantLossesOf requires both processes of a program to have had losses for a reason, and not the sleeper.
func (g *guest) wantLossesOf(events []exportedEvent, reason, program string) {
	g.t.Helper()
	losers := map[int]bool{}
	for _, e := range events {
		if e.Kind == "lost" && e.Reason == reason {
			losers[e.PID] = true
		}
	}
	if !losers[g.printed(program, "client.pid")] || !losers[g.printed(program, "server.pid")] || losers[0] || losers[g.printed("sleeper", "client.pid")] {
		g.t.Errorf("%s: the losses are those of %v, want those of %s", reason, losers, program)
	}
}

// wantCreatedInAbsence requires the trace to say that the recorder was not running when a process made its QP.
func wantCreatedInAbsence(t *testing.T, events []exportedEvent, pid int) {
	t.Helper()
	created := slices.IndexFunc(events, func(e exportedEvent) bool { return e.Kind == "qp" && e.PID == pid })
	if created < 0 {
		t.Fatalf("the trace has no QP of pid %d", pid)
	}
	if !slices.ContainsFunc(events[created:], func(e exportedEvent) bool {
		return e.Kind == "absence" && e.Time-e.Window < events[created].Time
	}) {
		t.Errorf("no absence covers %+v", events[created])
	}
}

// The kernel finishes removing a Soft-RoCE device only when its users have gone. The recorder
// goes on, and writes what follows by itself, so that is there when it is killed.
func testDeviceRemovedThenKilled(t *testing.T, g *guest) {
	g.run(recorderFunctions + nothingLoaded + `
		ip link add gone0 type dummy; trap 'ip link delete gone0' EXIT
		ip address add 198.51.100.1/24 dev gone0; ip link set gone0 up
		rdma link add spare0 type rxe netdev gone0
		await grep -r ':ffff:c633:' /sys/class/infiniband/spare0/ports/1/gids/[0-3]
		attach_recorder t -a
		latepeer sleeper -d spare0 >sleeper & sleeper=$!
		await grep client_waiting sleeper
		rdma link delete spare0 & removal=$!
		await test ! -e /dev/infiniband/uverbs1
		kill $sleeper; wait $sleeper || true
		wait $removal
		rdma link add spare0 type rxe netdev gone0
		await grep -r ':ffff:c633:' /sys/class/infiniband/spare0/ports/1/gids/[0-3]
		rnr late -d spare0 >again
		rdma link delete spare0
		latepeer late -d rxe0 >after
		latepeer sleeper -d rxe0 >survivor & survivor=$!
		await grep client_waiting survivor
		written() { rdmatrace report --json t.rdt | grep "\"pid\": $survivor,"; }
		await written
		kill -KILL $t; wait $t || true
		await nothing_loaded
		kill $survivor; wait $survivor`)
	r := g.report("t.rdt")
	if host := r.Hosts[0]; host.Complete || host.LostEvents != 0 {
		t.Errorf("after SIGKILL the trace is %+v", host)
	}
	r.wantStallOf(g.printed("after", "client.pid"), "peer-late", "confirmed")
	wantContains(t, string(r.raw), "spare0 was removed")
	wantContains(t, r.wantStallOf(g.printed("again", "client.pid"), "rnr-retry", "confirmed").words(), "spare0")
}
