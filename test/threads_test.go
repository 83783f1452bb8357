package test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/lab"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

func init() {
	onGuest("thread-states", []lab.Kernel{lab.Linux510, lab.Linux612}, threadStates)
	onConnectX("thread-states", only61, threadStates)
	onConnectX("snapshot", only61, snapshotOfAHungJob)
	onConnectX("snapshot-peer-gone", only61, snapshotAfterAPeersDeath)
}

// inCgroup makes the cgroup job/step, and lets a script start a program there that leaves the CPUs to the recorder.
const inCgroup = `
	job=/sys/fs/cgroup/job
	mkdir -p $job/step
	join() { echo $1 >$job/step/cgroup.procs; }
	in_job() { join $BASHPID; exec nice -n 19 "$@"; }
	ready() { for name; do await grep -q ready $name.out; done; }
`

func (g *guest) removeJobAfterwards() {
	g.t.Cleanup(func() { g.run(`await rmdir /sys/fs/cgroup/job/step; rmdir /sys/fs/cgroup/job`) })
}

// galleryStates is what each thread of 'threads gallery' does, with the flags of its Activity.
var galleryStates = map[string]string{
	"client":          "asleep in read, drives",
	"awaits_event":    "asleep in read, on RDMA",
	"dozes":           "asleep in clock_nanosleep",
	"polls":           "polling, drives",
	"yields":          "polling, drives",
	"naps":            "polling, naps",
	"spins":           "spinning, drives",
	"spins_counting":  "spinning, drives",
	"spins_elsewhere": "running",
	"computes":        "computing",
	"fills_buffer":    "computing",
}

// threadStates also covers a cgroup's newcomers: one starts in it, and one joins with queues of its own.
func threadStates(t *testing.T, g *guest) {
	g.removeJobAfterwards()
	script := g.start(recorderFunctions + inCgroup + `
		threads idle >outside.out &
		OMPI_COMM_WORLD_RANK=7 threads idle >joiner.out & joiner=$!
		ready outside joiner
		attach_recorder t --cgroup job
		join $joiner
		RANK=3 SECRET=hunter2 in_job threads gallery >gallery.out & gallery=$!
		ready gallery
		touch started
		await test -e seen
		kill $gallery $joiner
		await rmdir $job/step
		rmdir $job
		wait $t # It ends with its cgroup.
		mkdir -p $job/step`)
	var seen sampledThreads
	missing := []string{"the start"}
	for deadline := time.Now().Add(g.timeout * 2 / 3); len(missing) > 0 && time.Now().Before(deadline); time.Sleep(time.Second) {
		select {
		case <-script.done:
			script.wait()
		default:
		}
		if _, err := os.Stat(g.path("started")); err == nil {
			seen = g.sampledThreads("t.rdt")
			missing = seen.missing(g.printed("gallery.out", "client.pid"), g.printed("joiner.out", "client.pid"))
		}
	}
	g.run("touch seen")
	script.wait()
	gallery, joiner := g.printed("gallery.out", "client.pid"), g.printed("joiner.out", "client.pid")
	seen = g.sampledThreads("t.rdt")
	if len(missing) > 0 {
		t.Errorf("never seen: %q, among %v", missing, seen.threads)
	}
	for _, thread := range seen.threads {
		for _, state := range thread.states {
			// A thread may also wait for a CPU, or be running in a way that is not known yet.
			definite := slices.ContainsFunc([]string{"polling", "spinning", "computing"}, func(doing string) bool { return strings.HasPrefix(state, doing) })
			if doing, _, _ := strings.Cut(state, ","); definite && !strings.HasPrefix(galleryStates[thread.name], doing) {
				t.Errorf("%s was said to be %s: %v", thread.name, state, thread)
			}
		}
	}
	if want := map[int]int{gallery: 3, joiner: 7}; !maps.Equal(seen.ranks, want) {
		t.Errorf("the processes and their ranks are %v, want %v", seen.ranks, want)
	}
	if strings.Contains(g.onHost("export", "--format", "jsonl", "t.rdt").Stdout, "hunter2") {
		t.Error("an environment variable is in the trace")
	}
}

type sampledThreads struct {
	ranks   map[int]int
	threads map[int]*sampledThread
}

type sampledThread struct {
	name              string
	pid               int
	states, functions []string
}

func (s *sampledThread) String() string {
	return fmt.Sprintf("\n%s %q in %v", s.name, s.states, s.functions)
}

func (g *guest) sampledThreads(trace string) sampledThreads {
	g.t.Helper()
	all := sampledThreads{map[int]int{}, map[int]*sampledThread{}}
	for line := range strings.Lines(g.onHost("export", "--format", "jsonl", trace).Stdout) {
		var e struct {
			Kind, Comm, Doing, Detail    string
			TID, PID, Rank, Drives, Naps int
			OnRDMA                       int `json:"on_rdma"`
			InProgram                    int `json:"in_program"`
			Frames                       string
		}
		if err := json.Unmarshal([]byte(line), &e); err != nil {
			g.t.Fatalf("%v in %s", err, line)
		}
		if all.threads[e.TID] == nil {
			all.threads[e.TID] = &sampledThread{}
		}
		switch thread := all.threads[e.TID]; e.Kind {
		case "process":
			all.ranks[e.PID] = e.Rank
		case "thread":
			thread.name, thread.pid = e.Comm, e.PID
		case "activity":
			if e.Doing == "asleep" {
				e.Doing += " in " + e.Detail
			}
			flags := strings.Repeat(", drives", e.Drives) + strings.Repeat(", naps", e.Naps) + strings.Repeat(", on RDMA", e.OnRDMA)
			thread.states = append(thread.states, e.Doing+flags)
		case "stack":
			var frames []event.Frame
			if err := json.Unmarshal([]byte(e.Frames), &frames); err != nil {
				g.t.Fatalf("%v in %s", err, line)
			}
			for _, frame := range frames[:len(frames)*max(e.InProgram, 0)] {
				thread.functions = append(thread.functions, frame.Function)
			}
		}
	}
	return all
}

// missing lists the threads that have yet to get their state, or a stack with the function that they are named after.
func (s sampledThreads) missing(gallery, joiner int) (names []string) {
	has := func(pid int, name string) bool {
		return slices.ContainsFunc(slices.Collect(maps.Values(s.threads)), func(t *sampledThread) bool {
			return t.pid == pid && t.name == name && slices.Contains(t.states, galleryStates[name]) &&
				slices.Contains(t.functions, strings.Replace(name, "client", "reads", 1))
		})
	}
	for name := range galleryStates {
		if !has(gallery, name) {
			names = append(names, name)
		}
	}
	if !has(joiner, "client") {
		names = append(names, "the process that joined")
	}
	return names
}

func snapshotOfAHungJob(t *testing.T, g *guest) {
	g.removeJobAfterwards()
	g.run(inCgroup + `
		RANK=0 in_job threads poller >polling.out &
		RANK=1 in_job threads idle --sleepers 20 >asleep.out &
		RANK=2 in_job threads poller >stopped.out & stopped=$!
		ready polling asleep stopped
		kill -STOP $stopped
		rdmatrace snapshot --cgroup $job --json -o 'hang.%h.rdt' >snapshot.json`)
	var snapshot struct {
		Verdict   string
		Processes []struct {
			PID, Rank int
			Threads   []struct {
				State, Detail string
				Drives        bool `json:"drives_queues"`
				Stack         []event.Frame
			}
			Stopped []struct {
				Peer    struct{ QPN int }
				Summary string
			} `json:"stopped_qps"`
		}
	}
	if err := json.Unmarshal([]byte(g.read("snapshot.json")), &snapshot); err != nil || len(snapshot.Processes) != 3 {
		t.Fatalf("%v in %s", err, g.read("snapshot.json"))
	}
	for rank, want := range []struct {
		state, function string
		threads         int
	}{{"polling", "poller", 1}, {"asleep", "idle", 21}, {"stopped", "poller", 1}} {
		process := snapshot.Processes[rank]
		if process.Rank != rank || process.PID != g.printed(want.state+".out", "client.pid") || len(process.Threads) != want.threads || len(process.Stopped) != 1 {
			t.Fatalf("rank %d: got %+v", rank, process)
		}
		first := process.Threads[0]
		if first.State != want.state || !first.Drives || !slices.ContainsFunc(first.Stack, func(f event.Frame) bool { return f.Function == want.function }) {
			t.Errorf("rank %d: got %+v, want it %s in %s", rank, first, want.state, want.function)
		}
		if qp := process.Stopped[0]; qp.Peer.QPN != g.printed(want.state+".out", "client.qpn") || !strings.Contains(qp.Summary, "no sends outstanding") {
			t.Errorf("rank %d: its QP is %+v", rank, qp)
		}
	}
	var saved struct{ Verdict string }
	report := g.onHost("report", "--json", "hang."+g.Name()+".rdt")
	if err := json.Unmarshal([]byte(report.Stdout), &saved); err != nil || saved.Verdict != snapshot.Verdict {
		t.Errorf("the saved trace gives %q (%v, %s), and the snapshot gave %q", saved.Verdict, err, report.Stderr, snapshot.Verdict)
	}
}

func snapshotAfterAPeersDeath(t *testing.T, g *guest) {
	g.run(`nice -n 19 latepeer peer-dies --wait busy --hang 100 --limit 120 >orphan.out &
		await grep -q server.qpn orphan.out
		await sh -c "! rdma resource show qp | grep -q 'comm server'"
		rdmatrace snapshot -a -o orphan.rdt`)
	f := g.report("orphan.rdt").wantStallOf(g.printed("orphan.out", "client.pid"), "peer-gone", "likely")
	wantContains(t, f.words(), fmt.Sprint("QP ", g.printed("orphan.out", "server.qpn")), "no longer exists")
}
