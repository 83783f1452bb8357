package test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

func init() {
	onConnectX("watch", only61, testWatchOnConnectX)
	onConnectX("watch-rxe", only61, testWatchOfSleepers)
}

// watchFunctions run a watch in the background.
const watchFunctions = recorderFunctions + `
	start_watch() {
		local log=$1; shift
		rdmatrace watch --metrics watch.prom --on-finding 'cat >>hooked.json' "$@" 2>$log & watch=$!
		until grep -qs recording $log; do kill -0 $watch || { cat $log; return 1; }; nap; done
	}
	stop_watch() { kill -TERM $watch; wait $watch; }
	# play NAME COMMAND...
	play() { local name=$1; shift; "$@" >$name.out; }
	told() { await grep -q "$1.*(pid $(sed -n "s/^${3:-client}.pid=//p" $2.out)," *.log; }
`

// wantFindingsOf requires so many findings of a cause in a program's client or server, whatever their confidence.
func (g *guest) wantFindingsOf(r *report, name, role, cause string, count int) []finding {
	g.t.Helper()
	pid := g.printed(name+".out", role+".pid")
	found := r.where(func(f finding) bool {
		return f.PID == pid && f.Cause == cause && !f.modelsPace
	})
	if len(found) != count {
		g.t.Fatalf("%s has %d findings of %s, want %d", name, len(found), cause, count)
	}
	return found
}

func (g *guest) wantHooked(cause string, pid int) {
	g.t.Helper()
	for line := range strings.Lines(g.read("hooked.json")) {
		var f finding
		if err := json.Unmarshal([]byte(line), &f); err != nil || f.Cause == "peer-late" {
			g.t.Errorf("the hook got %s (%v)", line, err)
		} else if f.Cause == cause && f.PID == pid {
			return
		}
	}
	g.t.Errorf("the hook got no %s of pid %d", cause, pid)
}

// testWatchOnConnectX has pollers. The first watch is killed, and the second resumes on a disk that is full.
// The folder is copied before a finding meets a full disk, since that may take the place of the older ones.
// The third has no older ones, so its finding is told while nothing can be written.
func testWatchOnConnectX(t *testing.T, g *guest) {
	t.Cleanup(func() { g.run(`umount -l /run/small || true`) })
	g.run(watchFunctions + `
		mkdir -p /run/small; mount -t tmpfs -o size=4M none /run/small
		start_watch first.log --dir /run/small/w
		detached thread_switch
		play late rnr late --late-ms 980 --wait busy
		await attached thread_switch
		told rnr-retry late
		play stock sh -c 'ibv_rc_pingpong -g 3 -n 200 & until ibv_rc_pingpong -g 3 -n 200 $IP; do :; done 2>/dev/null; wait $!'
		play neglect queues not-polling --wait busy
		told not-polling neglect server
		await detached thread_switch
		if rdmatrace watch --dir /run/small/w 2>refused.txt; then exit 1; fi
		kill -KILL $watch; wait $watch || true
		cp watch.prom first.prom

		cat /dev/zero >/run/small/filler || true
		start_watch second.log --dir /run/small/w
		await grep -q 'cannot be written' second.log
		rm /run/small/filler
		await grep -q 'written again' second.log
		cp -r /run/small/w resumed

		cat /dev/zero >/run/small/filler || true
		play key failure bad-rkey --wait busy
		told completion-error key
		rm /run/small/filler
		stop_watch
		cp -r /run/small/w .

		cat /dev/zero >/run/small/filler || true
		start_watch third.log --dir /run/small/unwritten
		await grep -q 'cannot be written' third.log
		play unkept failure bad-rkey --wait busy
		told completion-error unkept
		if grep 'written again' third.log; then exit 1; fi
		rm /run/small/filler
		await grep -q 'written again' third.log
		stop_watch
		cp -r /run/small/unwritten .`)
	r := g.report("resumed")
	g.wantFindingsOf(r, "late", "client", "rnr-retry", 1)
	g.wantFindingsOf(r, "neglect", "server", "not-polling", 1)
	g.wantFindingsOf(g.report("w"), "key", "client", "completion-error", 1)
	g.wantFindingsOf(g.report("unwritten"), "unkept", "client", "completion-error", 1)
	for _, f := range r.where(func(f finding) bool { return f.Comm == "ibv_rc_pingpong" }) {
		(&report{t: t, Findings: []finding{f}}).wantNoAccusation()
	}
	g.wantHooked("completion-error", g.printed("key.out", "client.pid"))
	wantContains(t, g.read("refused.txt"), "another 'rdmatrace watch'")
	wantContains(t, g.read("first.prom"), `rdmatrace_findings_total{cause="rnr-retry",device="mlx5_0"} 1`, "rdmatrace_up 1")
	for _, pattern := range []string{"resumed/*1-*.finding", "resumed/*2-*.rdt", "w/*2-*.finding"} {
		if files, _ := filepath.Glob(g.path(pattern)); len(files) != 1 {
			t.Errorf("%s matches %q", pattern, files)
		}
	}
}

// testWatchOfSleepers is on Soft-RoCE, whose driver is loaded under the watch. No probe sees its first waits.
func testWatchOfSleepers(t *testing.T, g *guest) {
	t.Cleanup(func() {
		g.run(`rdma link delete later0 || true; ip link delete later || true; await modprobe -r rdma_rxe`)
	})
	g.run(watchFunctions + `
		start_watch watch.log --dir w
		ip link add later type dummy; ip address add 10.77.0.1/24 dev later; ip link set later up
		modprobe -q crc32_generic || true; modprobe rdma_rxe; rdma link add later0 type rxe netdev later
		await grep -q 'recording again' watch.log
		play stock sh -c 'ibv_rc_pingpong -d later0 -g 1 -e -n 2000 & until ibv_rc_pingpong -d later0 -g 1 -e -n 2000 $IP; do :; done 2>/dev/null; wait $!'
		play idle latepeer idle --late-ms 1500 -d later0
		play missed wakeup never-rearmed --hang 3 -d later0
		await attached thread_switch
		play repeats rnr late --times 3 -d later0
		told missed-wakeup missed
		told rnr-retry repeats
		stop_watch`)
	r := g.report("w")
	if idle := g.wantFindingsOf(r, "idle", "server", "peer-late", 3); strings.Contains(g.read("watch.log"), fmt.Sprintf("peer-late (likely): server (pid %d,", idle[0].PID)) {
		t.Error("the idle server was told of")
	}
	if missed := g.wantFindingsOf(r, "missed", "client", "missed-wakeup", 1)[0]; len(missed.Stack) == 0 {
		t.Error("the missed wake-up has no stack")
	}
	if repeat := g.wantFindingsOf(r, "repeats", "client", "rnr-retry", 3)[1]; repeat.Confidence != "confirmed" || repeat.Estimated {
		t.Errorf("a repeat was not seen in full: %+v", repeat)
	}
	if resent := r.where(func(f finding) bool { return f.Cause == "retransmit" && f.Estimated }); len(resent) > 0 {
		t.Errorf("Soft-RoCE's free-running timer made a finding: %+v", resent[0])
	}
	wantContains(t, g.read("watch.log"), "on later0 QP")
}
