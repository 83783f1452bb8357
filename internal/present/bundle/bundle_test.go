package bundle

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// planted holds the values that the fixtures below give away, and that redaction must not.
var planted = []string{
	"walrus", "narwhal", "acme", "10.77.3.", "2a01:4f8", "268a:703", "248a:0703", "248a074bf094", "alicia", "bobby",
	"secretsim", "hunter22", "projx", "solver.c", "pump-7", "minerd", "boot-of-", "tenant", "job_88", "grinder",
}

const clientFixture = `
	0      process   pid=412 command="/home/alicia/projx/secretsim --token=hunter22 narwhal.acme.example"
	0      thread    tid=412 pid=412 comm=secretsim
	0      thread    tid=413 pid=412 comm="pump-7\x1b[2J"
	0      cq        cq=1 channel=1 pid=412
	1ms    qp        qpn=17 pid=412 type=RC send_cq=1 recv_cq=1
	2ms    qp_attr   qpn=17 state=RTS port=1 gid_index=1 dest_qpn=18 dest_gid=::ffff:10.77.3.2 timeout=19 rnr_retry=7 min_rnr_timer=0
	3ms    mark      qpn=17 stream=workload seq=1
	3.2ms  mark      qpn=17 stream=workload seq=1 arrived=1
	10.1ms transport qpn=17 step=rnr-nak-received psn=5 backoff_ns=655.36ms count=1
	21ms   waiting   tid=412 verb=ibv_get_cq_event age_ns=11ms channel=1
	21ms   stack     tid=412 frames='[{"function":"ibv_get_cq_event","object":"/home/alicia/lib/libibverbs.so.1"},{"function":"secretsim_step","file":"src/solver.c","object":"/srv/projx/bin/secretsim"}]'
	30ms   off_cpu   tid=413 reason=cpu-taken holder_tid=9 duration_ns=1ms holder_comm=minerd
	40ms   note      note="secretsim (pid 412) of bobby has /srv/projx/lib/x.so open"
	666ms  transport qpn=17 step=resent psn=5 count=1
	+100us transport qpn=17 step=recovered count=1
	+1us   completion cq=1 qpn=17
	+1us   notify    cq=1 path=rxe origin_age_ns=1us
	+20us  wait      tid=412 verb=ibv_get_cq_event duration_ns=656.122ms channel=1 cq=1 notify_age_ns=20us wake_age_ns=15us run_age_ns=2us
	1s     facts     facts='{"kernel_messages":["rxe0: peer 10.77.3.2 (narwhal) gid 2a01:4f8::2 guid 248a:0703:004b:f094 comm secretsim"]}'`

const serverFixture = `
	0      thread    tid=409 pid=409 comm=secretsim
	1ms    qp        qpn=18 pid=409 type=RC
	2ms    qp_attr   qpn=18 state=RTS port=1 gid_index=1 dest_qpn=17 dest_gid=::ffff:10.77.3.1 min_rnr_timer=0
	3.1ms  mark      qpn=18 stream=workload seq=1 arrived=1
	+10us  mark      qpn=18 stream=workload seq=1
	10ms   transport qpn=18 step=rnr-nak-sent psn=5 backoff_ns=655.36ms count=1
	0.5s   counter   port=1 delta=2 previous_age_ns=500ms name=send_rnr_err
	1s     counter   port=1 delta=1 previous_age_ns=500ms name=send_rnr_err
	1s     sample    port=1
	1s     cq        cq=1 pid=409 size=63
	1s     qp        qpn=19 pid=409 type=RC send_cq=1 recv_cq=1
	1s     qp_attr   qpn=19 state=RTS port=1 gid_index=1 dest_qpn=40 dest_gid=::ffff:10.77.3.9
	1s     qp_limits qpn=19 mask=0x2000 max_rd_atomic=0
	1s     send_queue       qpn=19 motion=moving
	1s     receive_queue    qpn=19 motion=still posted=4 capacity=32
	1s     completion_queue cq=1 motion=moving
	1.2s   send_queue       qpn=19 motion=still work=done capacity=16 used=1 since_age_ns=5ms before_age_ns=105ms
	1.2s   completion_queue cq=1 qpn=19 motion=still unpolled=1 receives=1 since_age_ns=5ms before_age_ns=105ms
	1.2s   activity  tid=409 pid=409 doing=throttled drives=1 since_age_ns=5ms before_age_ns=105ms detail="/lab (tenant),job_88"
	1.3s   stack     tid=409 sampled=1 frames='[{"function":"step","file":"/home/alicia/solver.c","object":"/srv/projx/bin/secretsim"}]'
	1.4s   activity  tid=410 pid=409 doing=displaced holder_tid=9 detail=grinder
	1.4s   activity  tid=411 pid=409 doing=asleep detail=nanosleep
	2s     activity  tid=409 pid=409 doing=unsampled since_age_ns=5ms before_age_ns=105ms
	2s     completion_queue cq=1 motion=moving since_age_ns=5ms before_age_ns=105ms
	3s     error_entry cq=1 qpn=19 window_ns=100ms request=send status=10 vendor_syndrome=136`

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func diagnoseFiles(t *testing.T, paths ...string) *diagnose.Report {
	t.Helper()
	job, err := merge.Load(paths, model.Options{})
	check(t, err)
	return diagnose.Diagnose(job)
}

func plantedReport(t *testing.T) *diagnose.Report {
	var paths []string
	for i, name := range []string{"walrus", "narwhal"} {
		meta := tracetest.Meta(i + 1)
		meta.QueuePeriod, meta.ThreadPeriod = int64(100*time.Millisecond), int64(100*time.Millisecond)
		meta.Command = []string{"rdmatrace", "record", "--user", "bobby", "--", "/home/alicia/projx/secretsim", "two words", "nanosleep"}
		meta.Host.Name, meta.Host.BootID = name+".acme.example", "boot-of-"+name
		meta.Host.Modules = []facts.Module{{Name: "rdma_rxe", Parameters: map[string]string{"firmware_path": "/srv/projx/fw"}}}
		device := &meta.Host.Devices[0]
		device.NodeGUID, device.Ports[0].Interface = "248a:0703:004b:f094", "enx248a074bf094"
		device.Ports[0].GIDs = []facts.GID{{Address: "fe80::268a:703:4b:1"}, {Index: 1, Address: fmt.Sprintf("::ffff:10.77.3.%d", i+1)}}
		meta.Host.Devices = append(meta.Host.Devices, facts.Device{Index: 1, Name: "mlx5_0", Driver: "mlx5", Firmware: "20.39.1002"})
		paths = append(paths, filepath.Join(t.TempDir(), name+".rdt"))
		check(t, os.WriteFile(paths[i], tracetest.Bytes(t, meta, []string{clientFixture, serverFixture}[i]), 0o600))
	}
	// The copy brings a warning that names the files.
	return diagnoseFiles(t, append(paths, paths[0])...)
}

func pack(t *testing.T, report *diagnose.Report, redact bool) []byte {
	var out bytes.Buffer
	if redact {
		check(t, WriteRedacted(&out, report.Job, model.Options{}))
	} else {
		check(t, Write(&out, report))
	}
	return out.Bytes()
}

// outline is a diagnosis without its words.
func outline(report *diagnose.Report) []string {
	var lines []string
	for _, f := range report.Findings {
		_, paired := report.Job.Peer(f.QP)
		lines = append(lines, fmt.Sprint(f.Cause, " ", f.Confidence, " ", f.TID, f.Start, f.Duration, len(f.Evidence), paired,
			slices.Index(report.Job.Hosts, f.Host), slices.Index(report.Job.Hosts, f.Culprit)))
	}
	for _, host := range report.Job.Hosts {
		lines = append(lines, fmt.Sprint(host.Events, host.Complete, host.Clock))
	}
	return lines
}

func TestContents(t *testing.T) {
	files := tracetest.Unpack(t, pack(t, plantedReport(t), false))
	for name, parts := range map[string][]string{
		"summary.txt": {"Cause: rnr-retry (confirmed)", "1 wait for a completion event", "Evidence", "Suggested fix",
			"narwhal.acme.example rxe0 QP 18: RC", "rxe0 port 1: send_rnr_err +3", "sysinfo-snapshot.py", "20.39.1002",
			"send depth 16, receive depth 32, CQ depth 63", "no sends outstanding; 4 receives posted; 1 completion in the CQ",
			"rdmatrace record --user bobby -- /home/alicia/projx/secretsim 'two words'"},
		"facts.txt": {"248a:0703:004b:f094", "timeout 19 (2147.48 ms)", "min_rnr_timer 0 (655", "peer on narwhal", "rxe0: peer",
			"max_rd_atomic 0, send depth 16, receive depth 32, CQ depth 63", "Queues at each stall", "(scheduler)", "rxe0 QP 19: no sends outstanding; 4 receives posted; 1 completion in the CQ"},
		"report.txt":                           {"receiver not ready"},
		"report.html":                          {"<!DOCTYPE html>", "rnr-retry"},
		"report.json":                          {`"rnr-retry"`},
		"perfetto.pftrace":                     {"rnr-retry (confirmed)"},
		"traces/0000-walrus.acme.example.rdt":  {"RDT"},
		"traces/0001-narwhal.acme.example.rdt": {"RDT"},
	} {
		content := files[name]
		for _, part := range parts {
			if !strings.Contains(strings.Join(strings.Fields(content), " "), part) {
				t.Errorf("%s lacks %q:\n%.3000s", name, part, content)
			}
		}
		if strings.HasSuffix(name, ".txt") && strings.Contains(content, "\x1b") {
			t.Errorf("%s holds an escape character", name)
		}
		if line := fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(content)), name); !strings.Contains(files["manifest.sha256"], line) {
			t.Errorf("the manifest lacks %q", line)
		}
	}
	if listed := strings.Count(files["manifest.sha256"], "\n"); listed != len(files)-1 {
		t.Errorf("the manifest lists %d of %v", listed, slices.Sorted(maps.Keys(files)))
	}
}

func TestSummaryOfARedactedRecording(t *testing.T) {
	var out strings.Builder
	check(t, writeSummary(&out, diagnoseFiles(t, "../../analyse/diagnose/testdata/corpus/connectx-failures.rdt")))
	words := strings.Join(strings.Fields(out.String()), " ")
	for _, part := range []string{
		"Limits of this recording - host1: Not seen: mlx5_0: ", "To reproduce - Redaction removed the program and its arguments.",
		"expects 1000. Fix: Give each end's sq_psn",
	} {
		if !strings.Contains(words, part) {
			t.Errorf("it lacks %q:\n%s", part, &out)
		}
	}
	if strings.Contains(words, "[removed]") {
		t.Errorf("it offers a command that cannot be run:\n%s", &out)
	}
}

func TestSummaryOfTwoTracesOfOneHost(t *testing.T) {
	var paths []string
	for i := range 2 {
		meta := tracetest.Meta(1)
		meta.ID, meta.Command = fmt.Sprint(i), []string{"rdmatrace", "run", "pingpong", "--connect", "[removed]"}
		fixture := fmt.Sprintf("1s counter port=1 delta=%d previous_age_ns=100ms name=send_rnr_err", i+1)
		paths = append(paths, tracetest.Save(t, tracetest.CutShort(tracetest.Bytes(t, meta, fixture))))
	}
	var out strings.Builder
	check(t, writeSummary(&out, diagnoseFiles(t, paths...)))
	words := strings.Join(strings.Fields(out.String()), " ")
	for _, part := range []string{
		"host1, trace 1: rxe0 port 1: send_rnr_err +1", "host1, trace 2: rxe0 port 1: send_rnr_err +2",
		"--connect [removed] - Put your own values in place of [removed].",
	} {
		if !strings.Contains(words, part) {
			t.Errorf("it lacks %q:\n%s", part, &out)
		}
	}
}

func TestBundleGivesTheSameDiagnosis(t *testing.T) {
	report := plantedReport(t)
	want := outline(report)
	if !strings.HasPrefix(want[0], "rnr-retry confirmed") || !strings.Contains(want[0], "true") ||
		!strings.HasPrefix(want[1], "scheduler confirmed") || !strings.HasPrefix(want[2], "completion-error confirmed") {
		t.Fatalf("the fixture is diagnosed as %q", want)
	}
	for _, redact := range []bool{false, true} {
		if diff := cmp.Diff(want, outline(diagnoseFiles(t, tracetest.Save(t, pack(t, report, redact))))); diff != "" {
			t.Errorf("redacted %v: %s", redact, diff)
		}
	}
}

func TestRedactionLeavesNothingPlanted(t *testing.T) {
	report := plantedReport(t)
	scratch := t.TempDir()
	t.Setenv("TMPDIR", scratch)
	plain, redacted := tracetest.Exposed(t, pack(t, report, false)), tracetest.Exposed(t, pack(t, report, true))
	if page := tracetest.Unpack(t, pack(t, report, false))["report.html"]; !strings.Contains(tracetest.Embedded(page), "secretsim") {
		t.Error("the search does not reach the page's data")
	}
	for _, value := range planted {
		if !strings.Contains(plain, value) {
			t.Errorf("%q was never planted", value)
		}
	}
	for _, value := range append(planted, scratch) {
		if at := strings.Index(redacted, value); at >= 0 {
			t.Errorf("%q is left in %q", value, redacted[max(at-60, 0):min(at+60, len(redacted))])
		}
	}
	for _, kept := range []string{"libibverbs.so.1", "20.39.1002", "mlx5_0", "asleep in nanosleep"} {
		if !strings.Contains(redacted, kept) {
			t.Errorf("%q is gone", kept)
		}
	}
	if left, _ := os.ReadDir(scratch); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestARedactedJobHasTheSameStragglerAtTheSamePlace(t *testing.T) {
	job := tracetest.Ranks{Driver: "mlx5", Size: 4, PerHost: 1, Strides: []int{1}}
	var ends []tracetest.End
	for r := range job.Size {
		doing, inner := "polling drives=1", fmt.Sprintf(`{"function":"spin","object":"/opt/acme/libprojx.so.1","offset":%d},{"function":"reduce","object":"/opt/acme/libprojx.so.1"}`, r)
		if r == 2 {
			doing, inner = "asleep drives=1 detail=read", `{"function":"read","object":"[vdso]"}`
		}
		// Each host has its own copy of the program.
		stack := fmt.Sprintf(`1100ms stack sampled=1 frames='[%s,{"function":"step","object":"/local%d/secretsim"}]'`, inner, r)
		ends = append(ends, job.Rank(r).Does(tracetest.Is(doing, 1000, 0), stack, "6s sample"))
	}
	packed := pack(t, diagnoseFiles(t, tracetest.Files(t, ends...)...), true)
	files := tracetest.Unpack(t, packed)
	for name, parts := range map[string][]string{
		"report.txt":  {"rank 2 on host3 held up 3 ranks", "asleep in read, from step", "Ranks 0-1, 3 (3): reduce (file"},
		"summary.txt": {"host3 mlx5_0 QP 101: RC", "During the stall: no sends outstanding; 8 receives posted"},
	} {
		for _, part := range parts {
			if !strings.Contains(strings.Join(strings.Fields(files[name]), " "), part) {
				t.Errorf("%s lacks %q:\n%s", name, part, files[name])
			}
		}
	}
	if exposed := tracetest.Exposed(t, packed); strings.Contains(exposed, "projx") || strings.Contains(exposed, "secretsim") {
		t.Error("a file's name is left")
	}
}
