package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab"
)

func init() {
	onGuest("attach", allKernels, testAttach)
	onGuest("attach-duration", only61, testDuration)
	onGuest("launch", only61, testLaunch)
	onGuest("launch-refused", only61, testLaunchRefused)
}

// Every process here is hung before the recorder starts, but for the crowd, which a traced shell starts later.
func testAttach(t *testing.T, g *guest) {
	g.run(recorderFunctions + `
		mkfifo /run/go; trap 'rm /run/go' EXIT
		sh -c 'latepeer sleeper >read & read go </run/go; crowd blocked >blocked; touch released; wait' & shell=$!
		latepeer sleeper --wait epoll >epoll & epoll=$!
		latepeer sleeper >bystander &
		unshare --pid --mount-proc --fork latepeer sleeper --wait poll >contained & container=$!
		wakeup armed-late --hang 900 --limit 900 >unarmed & unarmed=$!
		verbs unacked --hang 900 --limit 900 >unacked & unacked=$!
		for file in read epoll bystander contained; do await grep client_waiting $file; done
		await grep 'uverbs.*event_read' /proc/$unarmed/stack
		await grep client.unacked unacked
		await grep futex /proc/$unacked/stack
		sed -i "s/^client.pid=.*/client.pid=$(pgrep -P $container)/" contained
		attach_recorder t -p $shell -p $epoll -p $container -p $unarmed -p $unacked
		echo >/run/go
		await test -e released
		stop_recorder t
		kill -0 $shell $epoll $container $unarmed $unacked`)
	r := g.report("t.rdt")
	r.wantComplete()
	wantBlockedThreads(r, g.printed("blocked", "client.pid"), 64)
	for file, want := range map[string][2]string{
		"read": {"peer-late", "ibv_get_cq_event"}, "epoll": {"peer-late", "epoll"}, "contained": {"peer-late", "poll"},
		"unarmed": {"missed-wakeup", "ibv_get_cq_event"}, "unacked": {"unacked-events", "ibv_destroy_cq"},
	} {
		pid := g.printed(file, "client.pid")
		hangs := r.where(func(f finding) bool { return f.PID == pid && f.Ongoing })
		if len(hangs) != 1 || hangs[0].Cause != want[0] || !strings.Contains(hangs[0].Call, want[1]) {
			t.Errorf("%s: got %+v, want one hang, %v", file, hangs, want)
		} else if want[0] == "peer-late" {
			wantContains(t, hangs[0].words(), fmt.Sprintf("QP %d)", g.printed(file, "server.qpn")))
			// 5.10 does not describe its drivers, so there an existing QP has no address to be paired by.
			if g.Kernel() != lab.Linux510 {
				wantContains(t, hangs[0].words(), "server (pid")
			}
		}
	}
	wantContains(t, string(r.raw), "latepeer.c", "wakeup.c", "verbs.c")
	bystander := g.printed("bystander", "client.pid")
	if strays := r.where(func(f finding) bool { return f.PID == bystander }); len(strays) > 0 {
		t.Errorf("a process that was not named is reported: %+v", strays)
	}
}

func wantBlockedThreads(r *report, pid, want int) {
	r.t.Helper()
	threads := map[int]bool{}
	for _, f := range r.stalls() {
		if f.PID == pid && f.Call == "ibv_get_cq_event" && !f.Ongoing {
			threads[f.TID] = true
		}
	}
	if len(threads) != want {
		r.t.Errorf("%d threads were seen to block and return, want %d", len(threads), want)
	}
}

func testDuration(t *testing.T, g *guest) {
	g.run(`
		latepeer sleeper >sleeper &
		await grep client_waiting sleeper
		rdmatrace record -a --duration 1s -o t.rdt 2>log
		kill $!; wait $!`)
	if hang := g.report("t.rdt").wantStallOf(g.printed("sleeper", "client.pid"), "peer-late", "likely"); !hang.Ongoing {
		t.Errorf("got %+v, want a wait that is not over", hang)
	}
}

func testLaunch(t *testing.T, g *guest) {
	g.run(`
		latepeer sleeper >bystander &
		await grep client_waiting bystander
		status=0
		echo old >/run/launch.rdt
		trap '' PIPE USR1
		grep SigIgn /proc/self/status >ignored
		echo in | SUDO_UID=1234 SUDO_GID=2345 rdmatrace record -o /run/launch.rdt --force --user nobody -- \
			sh -c 'cat; id -un; grep SigIgn /proc/self/status; rnr late >rnr; crowd wide --iters 2 >wide; echo err >&2; exit 7' >stdout 2>stderr || status=$?
		echo $status $(stat -c '%a %u %g' /run/launch.rdt) >outcome
		mv /run/launch.rdt t.rdt 2>/dev/null`)
	if stdout, outcome := g.read("stdout"), g.read("outcome"); stdout != "in\nnobody\n"+g.read("ignored") || outcome != "7 600 1234 2345\n" {
		t.Errorf("the command printed %q; status, mode and owner are %q", stdout, outcome)
	}
	wantContains(t, g.read("stderr"), "\nerr\n", "receiver not ready (confirmed)")
	r := g.report("t.rdt")
	r.wantComplete()
	r.wantStallOf(g.printed("rnr", "client.pid"), "rnr-retry", "confirmed")
	// 16 threads an end do queue for two CPUs.
	r.wantNoAccusation(append([]string{"rnr-retry"}, noiseCauses...)...)
	qps := slices.DeleteFunc(g.exportedEvents("t.rdt"), func(e exportedEvent) bool { return e.Kind != "qp" })
	if len(qps) != 2*(1+200) {
		t.Errorf("%d QPs, want 1 and 200 at each end", len(qps))
	}
	if bystander := fmt.Sprintf(`"pid": %d,`, g.printed("bystander", "client.pid")); strings.Contains(string(r.raw), bystander) {
		t.Error("a process outside the command is reported")
	}
}

func testLaunchRefused(t *testing.T, g *guest) {
	g.run(`echo precious >old.rdt; echo precious >/run/victim; ln -sf /run/victim /run/planted.rdt
		echo '#!/no-such-interpreter' >/run/broken; chmod +x /run/broken`)
	for _, c := range []struct {
		arguments string
		status    int
		message   string
	}{
		{"-o old.rdt -- touch started", 125, "--force"},
		{"-o /run/planted.rdt --force -- touch started", 125, "link"},
		{"-o /etc/t.rdt -- touch started", 125, "/etc/t.rdt"},
		{"-o t.rdt --user no-such-user -- touch started", 125, "no-such-user"},
		{"-o t.rdt -- no-such-program", 127, "no-such-program"},
		{"-o t.rdt -- /etc/passwd", 126, "/etc/passwd"},
		{"-o old.rdt --force -- /run/broken", 127, "/run/broken"},
		{"-o t.rdt -p 999999", 1, "no such process"},
		{"-o t.rdt -p 1", 1, "uses no RDMA"},
		{"-o t.rdt --stall soon -a", 2, "--stall"},
	} {
		result := g.try("rdmatrace record " + c.arguments)
		if result.Status != c.status || strings.Count(result.Output, "\n") != 1 || !strings.Contains(result.Output, c.message) {
			t.Errorf("record %s: got %+v, want status %d and one line with %q", c.arguments, result, c.status, c.message)
		}
	}
	// With so few descriptors, the probes cannot be loaded.
	for _, command := range []string{"PMI_RANK=0 rdmatrace record -o old.rdt --force -- touch started", "rdmatrace run pingpong -o old.rdt --force"} {
		if result := g.try("ulimit -n 16; " + command); result.Status == 0 || g.read("old.rdt") != "precious\n" {
			t.Errorf("%s: got %+v, want a failure that spares old.rdt", command, result)
		} else {
			wantContains(t, result.Output, "ulimit -n")
		}
	}
	g.run(`test ! -e started; test ! -e t.rdt; test -z "$(find . -name '.rdmatrace-*')"
		grep precious old.rdt; grep precious /run/victim; rm /run/victim /run/planted.rdt /run/broken`)
}
