package test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

func init() {
	onSecondGuest("mpi", func(t *testing.T, g *guest) { testMPI(t, g, "epoll") })
	onConnectX("mpi", only61, func(t *testing.T, g *guest) { testMPI(t, g, "busy") })
	onConnectXPair("mpi", testMPIAcrossHosts)
}

func (g *guest) buildMPIJob() {
	g.t.Helper()
	if err := build("mpicc", "-O1", "-g", "-Wall", "-Werror", "-o", g.path("job"), "programs/mpi/job.c"); err != nil {
		g.t.Fatal(err)
	}
	if err := build("cp", "programs/mpi/ucx-mpirun", g.dir); err != nil {
		g.t.Fatal(err)
	}
}

// mpiJobs runs under one recorder. mpirun would end the other ranks as soon as one is killed, were it not told to recover.
const mpiJobs = `
	./ucx-mpirun -n 3 ./job compute slow stop deadlock >first.out 2>&1
	./ucx-mpirun --enable-recovery -n 3 ./job stuck die >second.out 2>&1
	nice -n 19 ring healthy --wait $1 >healthy.out
	nice -n 19 ring late --wait $1 >late.out
	latepeer credits --hang 2 >credits.out
	nice -n 19 latepeer peer-dies --wait busy --hang 2 >peer-dies.out
`

// The ring posts as NCCL does if it is busy, and else sleeps as Gloo does.
func testMPI(t *testing.T, g *guest, ringWait string) {
	g.buildMPIJob()
	if err := os.WriteFile(g.path("jobs.sh"), []byte(mpiJobs), 0o644); err != nil {
		t.Fatal(err)
	}
	g.timeout = 8 * time.Minute
	g.run(`rdmatrace record -o t.rdt -- bash jobs.sh ` + ringWait + ` 2>record.log
		export CHECKPOINT=$TMPDIR/checkpoint
		rm -f $CHECKPOINT; mkfifo $CHECKPOINT
		./ucx-mpirun -n 3 ./job hang >third.out 2>&1 &
		await grep -q rank2.hang_ms third.out
		rdmatrace snapshot -a -o snapshot.rdt >snapshot.out`)
	r := g.report("t.rdt")
	r.wantComplete()

	first, second := g.job(r, "first.out"), g.job(r, "second.out")
	first.before("slow").wantNoRoot(t)
	first.between("slow", "stop").wantRoots(t, 2, "straggler", 1, "asleep in clock_nanosleep, from write_log (job.c:")
	first.between("stop", "deadlock").wantRoots(t, 1, "scheduler", 1, "it was stopped")
	first.between("deadlock", "").wantDeadlock(t, 3)
	second.between("stuck", "die").wantRoots(t, 1, "straggler", 2, "asleep in read, from load_checkpoint (job.c:")
	second.between("die", "").wantPeerGone(t, "rank 1 (pid", "killed by signal 9")
	g.job(r, "healthy.out").wantNoRoot(t)
	g.job(r, "late.out").wantRoots(t, 1, "straggler", 2, "asleep in clock_nanosleep")
	g.job(r, "credits.out").wantDeadlock(t, 2)
	g.job(r, "peer-dies.out").wantPeerGone(t, "killed by signal 9")
	if helpers := r.where(func(f finding) bool { return f.Comm == "async" && f.Call == "epoll_wait" }); len(helpers) > 0 {
		t.Errorf("a helper's sleep is a stall: %+v", helpers[0])
	}

	attached := g.report("snapshot.rdt")
	g.job(attached, "third.out").wantRoots(t, 1, "straggler", 2, "asleep in read")
	wantContains(t, attached.Verdict, "rank 2 on host1 held up 2 ranks for ", "asleep in read")
	wantContains(t, g.onHost("report", "snapshot.rdt").Stdout, "Rank 2:", "load_checkpoint (job.c:")
	if status := g.onHost("report", "--stall", "500ms", "--fail-on", "any", "snapshot.rdt").Status; status != 0 {
		t.Errorf("--fail-on any gave status %d for a straggler", status)
	}
}

func testMPIAcrossHosts(t *testing.T, a, b *guest) {
	a.buildMPIJob()
	if err := os.WriteFile(a.path("rsh"), []byte(rshAgent), 0o755); err != nil {
		t.Fatal(err)
	}
	const mpirun = `./ucx-mpirun --mca plm_rsh_agent $PWD/rsh --mca oob_tcp_if_include $NETDEV --host $IP:2,$PEER:1 -n 3 `
	b.start(`exec busybox nc -ll -p 5140 -e /bin/bash`)
	b.run(`await_tcp 5140`)
	a.run(mpirun + `rdmatrace record -o 'job.%h.rdt' -- ./job stuck >job.out`)
	r := a.report("job.host1.rdt", "job.host2.rdt")
	r.wantComplete()
	stretch{r, r.stalls()}.wantRoots(t, 1, "straggler", 2, "asleep in read")
	wantContains(t, a.onHost("report", "job.host1.rdt", "job.host2.rdt").Stdout, "rank 2 on host2 held up 2 ranks for ")

	b.run(`mkfifo /run/checkpoint`)
	t.Cleanup(func() { b.run(`rm /run/checkpoint`) })
	a.start(mpirun + `-x CHECKPOINT=/run/checkpoint ./job hang >hung.out`)
	a.run(`await sh -c '[ $(grep -c hang_ms hung.out) = 3 ]'; mkdir hang`)
	const snapshot = `rdmatrace snapshot -a -o 'hang/%h.rdt'`
	onB := b.start(snapshot)
	a.run(snapshot)
	onB.wait()
	merged := a.report("hang")
	stretch{merged, merged.stalls()}.wantRoots(t, 1, "straggler", 2, "asleep in read")
	wantContains(t, merged.Verdict, "rank 2 on host2 held up 2 ranks for ")
}

// stretch is the stalls of some processes over a part of a recording.
type stretch struct {
	*report
	stalls []finding
}

// phasedJob is the stalls of a job that printed when its phases began.
type phasedJob struct {
	stretch
	output string
}

func (g *guest) job(r *report, file string) phasedJob {
	output := g.read(file)
	var pids []int
	for _, match := range pidFact.FindAllStringSubmatch(output, -1) {
		pid, _ := strconv.Atoi(match[2])
		pids = append(pids, pid)
	}
	return phasedJob{stretch{r, slices.DeleteFunc(r.stalls(), func(f finding) bool { return !slices.Contains(pids, f.PID) })}, output}
}

func (j phasedJob) before(phase string) stretch { return j.between("", phase) }

// between takes the stalls whose middles lie from the start of one phase to that of another. Either may be empty.
func (j phasedJob) between(from, to string) stretch {
	began := func(phase string) time.Duration {
		match := regexp.MustCompile(`rank0\.` + phase + `_ms=(\d+)`).FindStringSubmatch(j.output)
		if match == nil {
			j.t.Fatalf("the job did not reach its phase %s:\n%s", phase, j.output)
		}
		ms, _ := strconv.Atoi(match[1])
		return time.Duration(ms) * time.Millisecond
	}
	return stretch{j.report, slices.DeleteFunc(slices.Clone(j.stalls), func(f finding) bool {
		middle := f.Start + f.Duration/2
		return from != "" && middle < began(from) || to != "" && middle >= began(to)
	})}
}

// roots gives the stalls that blame something and follow from no other. More ranks than CPUs truly queue for those,
// and truly take long over their verbs.
func (s stretch) roots() []finding {
	return slices.DeleteFunc(slices.Clone(s.stalls), func(f finding) bool {
		crowded := f.Cause == "slow-verb" || f.Cause == "scheduler" && !strings.Contains(f.Summary, "it was stopped")
		return f.CausedBy != nil || crowded || slices.Contains(blamelessCauses, f.Cause)
	})
}

func describeAll(findings []finding) (lines string) {
	for _, f := range findings {
		lines += fmt.Sprintf("\n%d: %s (%s) at %v for %v: %s", f.ID, f.Cause, f.Confidence, f.Start, f.Duration, f.Summary)
	}
	return lines
}

func (s stretch) wantNoRoot(t *testing.T) {
	t.Helper()
	if roots := s.roots(); len(roots) > 0 {
		t.Errorf("a healthy stretch is blamed:%s", describeAll(roots))
	}
}

// wantRoots requires that so many findings of one rank are the only roots, and that at least two others wait behind each.
func (s stretch) wantRoots(t *testing.T, count int, cause string, rank int, words ...string) {
	t.Helper()
	roots := s.roots()
	if len(roots) != count || slices.ContainsFunc(roots, func(f finding) bool { return f.Cause != cause || f.Rank == nil || *f.Rank != rank }) {
		t.Errorf("want %d roots, each %s of rank %d, among:%s", count, cause, rank, describeAll(s.stalls))
		return
	}
	for _, root := range roots {
		wantContains(t, root.words(), words...)
		behind := s.where(func(f finding) bool { return f.CausedBy != nil && *f.CausedBy == root.ID && len(f.WaitsOn) > 0 })
		if len(behind) < 2 {
			t.Errorf("%d findings wait behind %d, among:%s", len(behind), root.ID, describeAll(s.stalls))
		}
	}
}

func (s stretch) wantDeadlock(t *testing.T, size int) {
	t.Helper()
	roots := s.roots()
	if len(roots) != size || slices.ContainsFunc(roots, func(f finding) bool { return f.Cause != "deadlock" || len(f.WaitsOn) == 0 }) {
		t.Errorf("want a deadlock of %d, among:%s", size, describeAll(s.stalls))
	}
}

func (s stretch) wantPeerGone(t *testing.T, words ...string) {
	t.Helper()
	if roots := s.roots(); len(roots) != 1 || roots[0].Cause != "peer-gone" {
		t.Errorf("want one root, which is peer-gone, among:%s", describeAll(s.stalls))
	} else {
		wantContains(t, roots[0].words(), words...)
	}
}
