package test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab"
)

func init() {
	onGuest("ordinary-user", []lab.Kernel{lab.Linux510, lab.Linux61}, testOrdinaryUser)
	onSecondGuest("privileged-copy", testPrivilegedCopyIsConfined)
	onSecondGuest("ranks", testRanks)
	onSecondGuest("ranks-deaths", testRankDeaths)
	onPair("mpirun", only61, testMpirun)
}

// asMember runs a command as an ordinary user who is in the recorder's group.
const asMember = "setpriv --reuid 65534 --regid 65534 --groups 4242 "

// installRecorder follows the recipe of docs/several-hosts.md.
func (g *guest) installRecorder() {
	g.t.Helper()
	capabilities := "cap_sys_admin,cap_net_admin"
	if g.Kernel() == lab.Linux510 {
		capabilities += ",cap_sys_resource,cap_dac_override"
	}
	g.t.Cleanup(func() { g.run(`rm -rf /run/bin/rdmatrace-recorder /run/job`) })
	// The ranks work in /run/job, since the shared folder does not keep their files' owners.
	g.run(`
		install -m 750 -g 4242 /run/bin/rdmatrace /run/bin/rdmatrace-recorder
		setcap ` + capabilities + `+ep /run/bin/rdmatrace-recorder
		install -d -o 65534 /run/job`)
}

// asRank gives a command the variables that srun would, for one of a host's ranks.
func asRank(job, rank, size int) string {
	return fmt.Sprintf("%senv SLURM_JOB_ID=%d SLURM_STEP_ID=0 SLURM_NODEID=0 SLURM_STEP_TASKS_PER_NODE=%d SLURM_PROCID=%d SLURM_LOCALID=%[4]d ",
		asMember, job, size, rank)
}

func (g *guest) wantTraces(want ...string) {
	g.t.Helper()
	got, _ := filepath.Glob(g.path("*.rdt"))
	for i := range got {
		got[i] = filepath.Base(got[i])
	}
	if !slices.Equal(got, want) {
		g.t.Fatalf("got the traces %q, want %q", got, want)
	}
}

func testOrdinaryUser(t *testing.T, g *guest) {
	g.installRecorder()
	g.doctor(asMember, 0)
	g.run(`install -m 4755 "$(command -v setpriv)" /run/job/as-root`)
	result := g.try(`here=$PWD; cd /run/job; trap 'stat -c "owner %u" *.rdt; cp *.rdt $here' EXIT
		LD_LIBRARY_PATH=/kept ` + asMember + `rdmatrace record -o 'app.%h.rdt' -- sh -c '
			echo "path $LD_LIBRARY_PATH"; grep -E "Cap(Inh|Prm|Eff|Amb)" /proc/self/status
			./as-root --reuid 0 rnr late >/dev/null && echo ran as root; wakeup never-rearmed; exit 9'`)
	if result.Status != 9 || strings.Count(result.Output, ":\t0000000000000000") != 4 {
		t.Errorf("got status %d, want 9 from a command with no capabilities", result.Status)
	}
	wantContains(t, result.Output, "path /kept", "ran as root", "1 set-uid or set-gid program", "owner 65534", "ibv_get_cq_event", "The trace is in app.host1.rdt")
	report := g.report("app.host1.rdt")
	report.wantComplete()
	report.wantStalls("missed-wakeup", "confirmed")
	if len(report.withCause("rnr-retry")) > 0 {
		t.Error("the recorder followed a set-uid program")
	}
}

func testPrivilegedCopyIsConfined(t *testing.T, g *guest) {
	g.installRecorder()
	for command, want := range map[string]string{
		"rdmatrace-recorder record -o /run/job/t.rdt -- touch /run/job/ran": "only serves rdmatrace",
		"env TMPDIR=/run rdmatrace-recorder record -- touch /run/job/ran":   "only serves rdmatrace",
		"rdmatrace-recorder run pingpong":                                   "only serves rdmatrace",
		"rdmatrace-recorder recorder -a -- x":                               "only the processes that connect",
		"rdmatrace-recorder recorder -- x":                                  "not by hand",
		"rdmatrace record -o /run/job/t.rdt -a":                             "too few privileges",
		"rdmatrace record -o /run/job/t.rdt --calls -- touch /run/job/ran":  "--calls needs root",
		"rdmatrace record -o /run/bin/t.rdt -- touch /run/job/ran":          "permission denied",
		"rdmatrace record -o /run/job/%r.rdt -- touch /run/job/ran":         "needs a rank",
		"bash -c 'exec -a rdmatrace-scout rdmatrace-recorder'; false":       "loads no provider",
	} {
		if result := g.try(asMember + command); result.Status == 0 || !strings.Contains(result.Output, want) {
			t.Errorf("%s: got %+v, want a refusal with %q", command, result, want)
		}
	}
	g.run(`test -z "$(ls /run/job)"`)
	// Capabilities that the caller passes on are its own.
	wantContains(t, g.try(asMember+"--inh-caps +sys_admin --ambient-caps +sys_admin rdmatrace run").Output, "name an experiment")
	g.wantRefusal(asNobody, "too few privileges", "sudo")
	g.wantRefusal(asNobody+"env PMI_RANK=0 ", "too few privileges", "rdmatrace-recorder")
}

// Two jobs run at once. Each rank of the first waits until all have started, as MPI_Init would.
func testRanks(t *testing.T, g *guest) {
	const size = 6
	g.installRecorder()
	script := `here=$PWD; cd /run/job
		cat >app <<-'APP'
			touch up$SLURM_PROCID; until [ -e go ]; do sleep 0.5; done
			read -r word; echo "out $word"; echo "err $word" >&2
			[ $SLURM_PROCID != 4 ] || rnr late >/dev/null
			exit $((10 + SLURM_PROCID))
		APP
		set +e
		`
	for rank := range size {
		script += fmt.Sprintf("(echo w%[1]d | %[2]srdmatrace record -o 'job.%%h.%%r.rdt' -- sh app >out%[1]d 2>err%[1]d; echo $? >status%[1]d) &\n",
			rank, asRank(1, rank, size))
		if rank == 0 {
			script += "await test -e job.host1.0.rdt\n"
		}
	}
	script += fmt.Sprintf(`await test -e up0 -a -e up1 -a -e up2 -a -e up3 -a -e up4 -a -e up5
		pgrep -cf '^\S*rdmatrace-recorder' >recorders
		touch go
		%srdmatrace record -o 'other.%%r.rdt' -- latepeer late >/dev/null
		wait; cp * $here`, asRank(2, 0, 1))
	g.run(script)

	closingWords := 0
	for rank := range size {
		out, status, words := g.read(fmt.Sprint("out", rank)), g.read(fmt.Sprint("status", rank)), g.read(fmt.Sprint("err", rank))
		if out != fmt.Sprintf("out w%d\n", rank) || status != fmt.Sprintln(10+rank) {
			t.Errorf("rank %d printed %q and exited with %s", rank, out, status)
		}
		wantContains(t, words, fmt.Sprintf("err w%d\n", rank))
		closingWords += strings.Count(words, "job.host1.0.rdt, seen alone")
	}
	if recorders := g.read("recorders"); recorders != "1\n" || closingWords != 1 {
		t.Errorf("%q recorders, and %d ranks told of the trace", recorders, closingWords)
	}
	g.wantTraces("job.host1.0.rdt", "other.0.rdt")
	first, second := g.report("job.host1.0.rdt"), g.report("other.0.rdt")
	first.wantComplete()
	first.wantStalls("rnr-retry", "confirmed")
	second.wantComplete()
	if len(second.withCause("rnr-retry")) != 0 || len(second.withCause("peer-late")) == 0 {
		t.Error("the second job's trace does not hold its own stall alone")
	}
}

func testRankDeaths(t *testing.T, g *guest) {
	g.installRecorder()
	const app = ` -- sh -c 'touch up$SLURM_JOB_ID$SLURM_PROCID; until [ -e go$SLURM_JOB_ID ]; do sleep 0.5; done; rnr late >/dev/null; exit 7'`
	output := g.run(`here=$PWD; cd /run/job; set +e
		# The rank that started the recorder is killed, with its whole process group.
		setsid ` + asRank(1, 0, 2) + `rdmatrace record -o rank.rdt` + app + ` & first=$!
		await test -e up10
		` + asRank(1, 1, 2) + `rdmatrace record -o rank.rdt` + app + ` & second=$!
		await test -e up11; name=$(grep -om1 'rdmatrace/65534/.*' /proc/net/unix); kill -KILL -- -$first; touch go1
		wait $second; echo "survivor $?"; mv rank.rdt $here; rm up10 go1

		# The job runs again, while another user listens on its socket's name.
		perl -MSocket -e 'socket(S, AF_UNIX, SOCK_SEQPACKET, 0) && bind(S, pack_sockaddr_un("\0$ARGV[0]")) && listen(S, 9) or die;
			open(F, ">squatting"); sleep' $name & squatter=$!
		await test -e squatting
		` + asRank(1, 0, 1) + `rdmatrace record -o rank.rdt` + app + ` & rank=$!
		await test -e up10; kill -KILL $squatter $(pgrep -P $rank -f '^\S*rdmatrace-recorder'); touch go1
		wait $rank; echo "orphan $?"`)
	wantContains(t, output, "survivor 7", "orphan 7", "recorder died")
	report := g.report("rank.rdt")
	report.wantComplete()
	report.wantStalls("rnr-retry", "confirmed")
}

// mpiProgram has its first rank on each host run its arguments, between two barriers of all ranks.
const mpiProgram = `#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int rank, status = 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank % 2)
		status = system(argv[1 + rank / 2]);
	MPI_Barrier(MPI_COMM_WORLD);
	printf("rank %d uid %d status %d\n", rank, (int)getuid(), status);
	MPI_Finalize();
	return 0;
}
`

// rshAgent stands in for ssh: it hands its command to a shell that listens on the guests' own link.
const rshAgent = `#!/bin/bash
exec 3<>"/dev/tcp/$1/5140"
shift
echo "exec $*" >&3
exec cat <&3
`

func testMpirun(t *testing.T, a, b *guest) {
	for name, content := range map[string]string{"app.c": mpiProgram, "rsh": rshAgent} {
		if err := os.WriteFile(a.path(name), []byte(content), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	if err := build("mpicc", "-Wall", "-Werror", "-o", a.path("app"), a.path("app.c")); err != nil {
		t.Fatal(err)
	}
	for _, g := range []*guest{a, b} {
		g.installRecorder()
		g.run(`cp app rsh /run/job`)
	}
	b.start(`cd /run/job; exec ` + asMember + `busybox nc -l -p 5140 -e /bin/bash`)
	b.run(`await_tcp 5140`)
	output := a.run(`cd /run/job; ` + asMember + `mpirun --mca plm_rsh_agent /run/job/rsh --mca pml ob1 --mca btl self,tcp --mca osc pt2pt \
		--mca btl_tcp_if_include $NETDEV --mca oob_tcp_if_include $NETDEV --mca mpi_yield_when_idle 1 --host $IP:2,$PEER:2 -n 4 \
		rdmatrace record -o 'job.%h.%r.rdt' -- ./app "pingpong --listen $IP" "pingpong --connect $IP --iters 20 --late 1"`)
	if got := len(regexp.MustCompile(`rank \d uid 65534 status 0`).FindAllString(output, -1)); got != 4 {
		t.Errorf("%d ranks succeeded, want 4", got)
	}
	// Each host names its trace only once that is whole.
	if got := strings.Count(output, ".rdt, seen alone"); got != 2 {
		t.Errorf("%d hosts had told of their traces when mpirun returned, want 2", got)
	}
	a.run(`cp /run/job/job.host1.[01].rdt host1.rdt`)
	b.run(`cp /run/job/job.host2.[23].rdt host2.rdt`)
	report := a.report("host1.rdt", "host2.rdt")
	report.wantComplete()
	report.wantStalls("rnr-retry", "confirmed")
}
