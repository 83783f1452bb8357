package segments

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

const hour = int64(time.Hour)

// rig is a run in a folder that writes only when it is told to, as its goroutine would.
type rig struct {
	*Folder
	t        *testing.T
	run      *Run
	now      int64
	elapsed  time.Duration
	warnings []string
	noise    *rand.ChaCha8
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRig(t *testing.T, path string, keep int64, meta event.Meta) *rig {
	t.Helper()
	r := &rig{t: t, now: meta.Start, noise: rand.NewChaCha8([32]byte{})}
	var err error
	r.Folder, err = open(path, keep, func(sentence string) { r.warnings = append(r.warnings, sentence) })
	check(t, err)
	t.Cleanup(r.kill)
	encoded, _ := json.Marshal(meta)
	r.run = r.NewRun()
	r.run.since = func(time.Time) time.Duration { return r.elapsed }
	check(t, r.run.Begin(trace.Header{Kinds: event.Schemas(), Meta: encoded}))
	return r
}

// kill lets go of the files, as the kernel does for a process that dies.
func (r *rig) kill() {
	for _, s := range r.segments {
		s.closeFile()
	}
	_ = r.lock.Close()
}

func (r *rig) add(events ...trace.Event) {
	r.t.Helper()
	for i := range events {
		check(r.t, r.run.Write(&events[i]))
		r.now = max(r.now, events[i].Time)
	}
	check(r.t, r.run.Flush())
	// Tests of a failure ask again.
	_ = r.Sync()
	// The analysis has had its time.
	for _, s := range r.segments {
		if !s.endedAt.IsZero() {
			s.endedAt = time.Now().Add(-judgingTime)
		}
	}
}

// chatter adds at least so many bytes that do not compress, and checks the bound at each step.
func (r *rig) chatter(bytes int) {
	r.t.Helper()
	for step := max(bytes/200, 512); bytes > 0; bytes -= step {
		noise := make([]byte, step)
		_, _ = r.noise.Read(noise)
		if r.add(event.NewText(r.now+int64(time.Second), event.Counter{}, string(noise))); sizeOf(r.t, r.path) > r.keep {
			r.t.Fatalf("the folder has %d bytes, and may have %d", sizeOf(r.t, r.path), r.keep)
		}
	}
}

func (r *rig) finding(name string) {
	r.now += int64(time.Millisecond)
	r.add(event.NewText(r.now, event.Note{}, name))
	r.Mark(r.now)
	_ = r.Sync()
}

func (r *rig) finish() {
	check(r.t, r.run.Close())
	check(r.t, r.Sync())
}

func tracesIn(path string) []string {
	paths, _ := filepath.Glob(filepath.Join(path, "0*"+traceSuffix))
	return paths
}

func sizeOf(t *testing.T, path string) (bytes int64) {
	for _, path := range tracesIn(path) {
		info, err := os.Stat(path)
		check(t, err)
		bytes += info.Size()
	}
	return bytes
}

// findingsIn opens every segment.
func findingsIn(t *testing.T, path string) (names []string) {
	for _, path := range tracesIn(path) {
		for _, e := range tracetest.Load(t, path).Events {
			if e.Kind == event.KindNote {
				names = append(names, e.Text)
			}
		}
	}
	return names
}

func diagnoseAlone(t *testing.T, path string) (*model.Summary, []*diagnose.Finding) {
	file, err := os.Open(path)
	check(t, err)
	defer file.Close()
	reader, err := trace.NewReader(file)
	check(t, err)
	summary, err := model.Summarize(reader, model.Options{})
	check(t, err)
	return summary, diagnose.Diagnose(merge.Of(summary)).Findings
}

func TestEachSegmentOpensAloneWithItsObjectsAndItsHang(t *testing.T) {
	client, server := tracetest.Loopback("mlx5")
	gone := tracetest.End{Comm: "gone", Driver: "mlx5", Host: 1, N: 3, PeerHost: 2, PeerN: 9}
	recording := tracetest.Record(t,
		client.Sampled().Does("1ms process command=./client", "500ms notify", "1010ms waiting age_ns=10ms", `1011ms stack frames='[{"function":"await"}]'`,
			tracetest.Stands("completion_queue", 1100, 0, "unpolled=1 receives=1 armed=no")),
		server.Sampled().Does(tracetest.Sleeps(100, 900), "901ms waiting age_ns=801ms"),
		gone.Sampled().Does("2s qp_destroy", "2001ms cq_destroy", "2002ms exit"))[0]
	r := newRig(t, t.TempDir(), 1<<20, recording.Meta)
	r.add(recording.Events...)
	for at := hour / 2; at <= 7*hour/2; at += hour / 2 {
		r.add(event.New(at, event.Sample{Port: 1}))
	}
	r.finish()

	paths := tracesIn(r.path)
	if len(paths) < 4 {
		t.Fatalf("three and a half hours made the segments %q", paths)
	}
	for i, path := range paths {
		summary, findings := diagnoseAlone(t, path)
		if got, want := *summary.Meta.Segment, (event.Segment{Run: recording.Meta.ID, Index: int64(i)}); got != want || !summary.Complete {
			t.Errorf("%s is %+v, complete %t; want %+v", path, got, summary.Complete, want)
		}
		if i == 0 {
			continue
		}
		if len(summary.QPs) != 2 || summary.QPs[0].Attr.DestQPN != 18 || summary.QPs[0].Attr.Timeout != 19 || summary.Processes[10].Command != "./client" || len(summary.Processes) != 2 {
			t.Errorf("%s has the QPs %+v and the processes %+v", path, summary.QPs, summary.Processes)
		}
		if len(findings) != 1 || findings[0].Cause != "missed-wakeup" || findings[0].Start != int64(time.Second) || len(findings[0].Stack) != 1 {
			t.Errorf("%s has the findings %+v", path, findings)
		}
	}
}

func TestASegmentRestatesAKernelClient(t *testing.T) {
	client, _ := tracetest.Loopback("mlx5")
	recording := tracetest.Record(t, client.Sampled().InKernel("nvme_rdma", "softirq").Does("20us serves service=nvme names=nvme3",
		tracetest.Stands("commands", 1000, 0, "waiting=2 disks=nvme3n1")))[0]
	r := newRig(t, t.TempDir(), 1<<20, recording.Meta)
	r.add(recording.Events...)
	for at := hour / 2; at <= 3*hour/2; at += hour / 2 {
		r.add(event.New(at, event.Sample{Port: 1}))
	}
	r.finish()

	summary, findings := diagnoseAlone(t, tracesIn(r.path)[1])
	if qp := summary.QPs[0]; qp.Comm != "nvme_rdma" || !qp.OfKernel() || !slices.Equal(qp.Client.Names, []string{"nvme3"}) {
		t.Errorf("the QP is %+v", qp)
	}
	if len(findings) != 1 || !findings[0].Ongoing || findings[0].Start > int64(time.Second) {
		t.Errorf("the commands that wait gave %+v", findings)
	}
}

func TestSegmentsJoinIntoTheStreamThatWasWritten(t *testing.T) {
	paths, _ := filepath.Glob("../../analyse/diagnose/testdata/corpus/*.rdt")
	var segments int
	for _, path := range paths {
		recording := tracetest.Load(t, path)
		r := newRig(t, t.TempDir(), 1<<30, recording.Meta)
		for part := range slices.Chunk(recording.Events, len(recording.Events)/3+1) {
			r.add(part...)
			check(t, r.run.next())
		}
		r.finish()
		var joined []trace.Event
		for _, path := range tracesIn(r.path) {
			events := tracetest.Load(t, path).Events
			joined = append(joined, events[1+slices.IndexFunc(events, func(e trace.Event) bool { return e.Kind == event.KindRestated }):]...)
			diagnoseAlone(t, path)
			segments++
		}
		if !slices.Equal(slices.DeleteFunc(joined, func(e trace.Event) bool { return e.Kind == event.KindDetail }), recording.Events) {
			t.Errorf("%s does not come back as it was", path)
		}
	}
	if segments < 20 {
		t.Errorf("the corpus made only %d segments", segments)
	}
}

func TestQuietSegmentsGoFirst(t *testing.T) {
	r := newRig(t, t.TempDir(), 128<<10, tracetest.Meta(1))
	r.finding("first")
	r.chatter(100 << 10)
	r.finding("second")
	r.chatter(400 << 10)
	if got := findingsIn(t, r.path); !slices.Equal(got, []string{"first", "second"}) {
		t.Errorf("the folder has %q", got)
	}
	if health := r.Health(); health.RemovedQuiet == 0 || health.RemovedFindings != 0 || health.Bytes != sizeOf(t, r.path) || health.Bytes < 96<<10 {
		t.Errorf("its health is %+v", health)
	}
}

func TestOldFindingsMakeRoomForNewOnes(t *testing.T) {
	r := newRig(t, t.TempDir(), 64<<10, tracetest.Meta(1))
	for i := range 40 {
		r.finding(fmt.Sprint(i))
		r.chatter(8 << 10)
		if !slices.Contains(findingsIn(t, r.path), fmt.Sprint(i)) {
			t.Fatalf("finding %d was lost", i)
		}
	}
	marks, _ := filepath.Glob(filepath.Join(r.path, "*"+markSuffix))
	if got := findingsIn(t, r.path); got[0] == "0" || len(marks) != len(got) {
		t.Errorf("the folder has %q, and %d marks", got, len(marks))
	}
}

func TestAFindingMarksEverySegmentThatItSpans(t *testing.T) {
	r := newRig(t, t.TempDir(), 1<<20, tracetest.Meta(1))
	for at := hour / 2; at < 4*hour; at += hour {
		r.add(event.New(at-1, event.Sample{}), event.New(at+hour/2, event.Sample{}), event.New(at+hour/2+1, event.Sample{}))
	}
	last := len(r.segments) - 1
	r.Mark(r.segments[last-2].start + 1)
	check(t, r.Sync())
	for i, s := range r.segments {
		if _, err := os.Stat(r.name(s.stem, markSuffix)); (err == nil) != (i >= last-2) {
			t.Errorf("the mark of segment %d of %d: %v", i, last, err)
		}
	}
}

func TestItResumesAfterACrash(t *testing.T) {
	path := t.TempDir()
	first := newRig(t, path, 128<<10, tracetest.Meta(1))
	first.chatter(20 << 10)
	first.finding("before")
	if _, err := Open(path, 1<<20, nil); err == nil || !strings.Contains(err.Error(), "another 'rdmatrace watch'") {
		t.Errorf("a second watcher gets %v", err)
	}
	first.kill()
	leftovers := map[string]bool{"0000000090-20260101T000000Z.rdt": false, "0000000080-20260101T000000Z.finding": false, "notes.txt": true, "app.rdt": true}
	for name := range leftovers {
		check(t, os.WriteFile(filepath.Join(path, name), nil, 0o600))
	}

	// After a reboot the clock begins again, and here the wall clock has been set back too.
	meta := tracetest.Meta(1)
	meta.WallStart -= 24 * hour
	second := newRig(t, path, 128<<10, meta)
	second.finding("after")
	second.chatter(300 << 10)
	if got := findingsIn(t, path); !slices.Equal(got, []string{"before", "after"}) {
		t.Errorf("the folder has %q", got)
	}
	for name, stays := range leftovers {
		if _, err := os.Stat(filepath.Join(path, name)); (err == nil) != stays {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// limitDisk makes writes fail, as a disk of some size would.
func (r *rig) limitDisk(size *int64) {
	r.write = func(file *os.File, data []byte) (int, error) {
		room := max(*size-sizeOf(r.t, r.path), 0)
		if int64(len(data)) <= room {
			return file.Write(data)
		}
		written, _ := file.Write(data[:room])
		return written, &os.PathError{Op: "write", Err: syscall.ENOSPC}
	}
}

func TestADiskSmallerThanTheFolderKeepsTheFindings(t *testing.T) {
	r := newRig(t, t.TempDir(), 256<<10, tracetest.Meta(1))
	r.limitDisk(new(int64(100 << 10)))
	r.finding("first")
	r.chatter(300 << 10)
	r.finding("second")
	r.chatter(300 << 10)
	if got := findingsIn(t, r.path); !slices.Equal(got, []string{"first", "second"}) || len(r.warnings) > 0 {
		t.Errorf("the folder has %q, with the warnings %q", got, r.warnings)
	}
}

func TestAFindingOutlastsAFullDisk(t *testing.T) {
	r := newRig(t, t.TempDir(), 64<<20, tracetest.Meta(1))
	r.chatter(1 << 10)
	size := sizeOf(t, r.path) + 10
	r.limitDisk(&size)
	r.finding("meanwhile")
	r.chatter(3 * mostUnwritten)
	if health := r.Health(); health.Writable || health.Dropped == 0 || health.Unwritten > mostUnwritten+largestSegment {
		t.Errorf("its health is %+v", health)
	}
	size = 1 << 30
	r.finish()
	if got := findingsIn(t, r.path); !slices.Equal(got, []string{"meanwhile"}) {
		t.Errorf("the folder has %q", got)
	}
	if len(r.warnings) != 2 || !strings.Contains(r.warnings[0], "no space left") || !strings.Contains(r.warnings[1], "again") {
		t.Errorf("the warnings are %q", r.warnings)
	}
	for _, path := range tracesIn(r.path) {
		if summary, _ := diagnoseAlone(t, path); !summary.Complete || len(summary.Warnings) > 0 {
			t.Errorf("%s: %q", path, summary.Warnings)
		}
	}
}

func TestNothingIsKeptOfWhatHasGone(t *testing.T) {
	s := newStanding()
	for _, e := range tracetest.Events(t, `
		1ms process pid=7
		+1ms thread tid=7 pid=7
		+1ms note topic=1 pid=7
		+1ms lost pid=7 probes=objects
		+1ms device_added device=3
		+1ms cq cq=1 device=3 pid=7
		+1ms qp device=3 qpn=17 shared_queue=2
		+1ms qp_attr device=3 qpn=17 state=RTS
		+1ms receive_queue shared=2 motion=still
		+1ms error_entry cq=1 qpn=17 status=12
		+1ms connection conn=5
		+1ms unread number=4
		+1ms activity tid=7 pid=7 doing=asleep
		+1ms wait tid=7
		+1ms waiting tid=7
		+1ms unread number=4 over=1
		+1ms cm conn=5 step=closed
		+1ms qp_destroy device=3 qpn=17
		+1ms cq_destroy cq=1
		+1ms exit tid=7 pid=7
		+1ms device_removed device=3
		+1ms send_queue device=3 qpn=17 motion=still
		+1ms activity tid=7 pid=7 doing=asleep
		+1ms stack tid=7`) {
		s.add(&e)
	}
	if left := s.restatement(); len(left)+len(s.owners)+len(s.waited) > 0 {
		t.Errorf("%+v is left", s.owners)
	}
}

func TestAQuietHourTakesLittle(t *testing.T) {
	r := newRig(t, t.TempDir(), 1<<30, tracetest.MetaOn("mlx5", 1))
	for at := int64(0); at < hour; at += int64(400 * time.Millisecond) {
		var samples []trace.Event
		for i := range int64(4) {
			samples = append(samples, event.New(at+i*int64(100*time.Millisecond)+int64(r.noise.Uint64()%1e6), event.Sample{Port: 1}))
		}
		r.add(samples...)
	}
	if perDay := 24 * sizeOf(t, r.path); perDay > 10e6 {
		t.Errorf("a port's samples take %d bytes a day", perDay)
	}
}

func TestAHostWithNoEventsStillHasItsTimeCovered(t *testing.T) {
	r := newRig(t, t.TempDir(), 1<<20, tracetest.Meta(1))
	for ; r.elapsed < 150*time.Minute; r.elapsed += 10 * time.Second {
		r.add()
	}
	var covered time.Duration
	for _, path := range tracesIn(r.path) {
		summary, _ := diagnoseAlone(t, path)
		covered += time.Duration(summary.End - summary.Start)
	}
	if segments := len(tracesIn(r.path)); segments != 3 || covered < 149*time.Minute {
		t.Errorf("%d segments cover %v", segments, covered)
	}
}
