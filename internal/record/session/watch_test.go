//go:build unix

package session

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
	"github.com/rdmatrace/rdmatrace/tracer"
)

type transcript struct {
	sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(line []byte) (int, error) {
	t.Lock()
	defer t.Unlock()
	return t.text.Write(line)
}

// watchRecordings runs a watch with written recordings in the tracer's place, one for each run that it begins.
func watchRecordings(t *testing.T, options WatchOptions, recordings ...tracetest.Recording) string {
	var messages transcript
	options.Messages, options.Keep = &messages, 1<<20
	played := make(chan struct{})
	w, err := startWatch(options, func(store tracer.Store, options tracer.Options) (io.Closer, error) {
		recording := recordings[0]
		recording.Meta.Segment, recording.Meta.Stall = &event.Segment{Spells: true}, int64(250*time.Millisecond)
		encoded, _ := json.Marshal(recording.Meta)
		header := trace.Header{Kinds: event.Schemas(), Meta: encoded}
		err, show := store.Begin(header), options.Watch(header)
		for i := 0; err == nil && i < len(recording.Events); i++ {
			show(&recording.Events[i])
			err = store.Write(&recording.Events[i])
		}
		if recordings = recordings[1:]; len(recordings) == 0 {
			close(played)
		}
		return store, err
	})
	if err == nil {
		err = w.Run(played)
	}
	if err != nil {
		t.Fatal(err)
	}
	return messages.text.String()
}

func TestAFindingReachesTheJournalTheHookTheMetricsAndTheFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	client, server := tracetest.Loopback("mlx5")
	client.Comm = "$(touch x)\x1b"
	recording := tracetest.Record(t,
		client.Sampled().Does(tracetest.Stands("send_queue", 1000, 1600, "work=stuck outstanding=1 signalled=1 messages=1"),
			tracetest.Counts(1000, "rnr_nak_retry_err"), "1500ms detail attached=1", "3s lost count=7 pid=99", "4s sample"),
		server.Sampled().Does("2300ms waiting age_ns=300ms flags=8", tracetest.Stands("completion_queue", 2000, 0, "armed=next")))[0]
	messages := watchRecordings(t, WatchOptions{Dir: "new/folder", OnFinding: "cat >>hook.json", Metrics: "m.prom"}, recording)

	line := regexp.MustCompile(`^rdmatrace: \d{4}-\d\d-\d\dT[\d:.]{12}\S+ rnr-retry \(likely\): \$\(touch x\)[^\x1b\n]* on mlx5_0 QP 17: receiver not ready\n$`)
	if !line.MatchString(messages) {
		t.Errorf("the messages are %q", messages)
	}
	var finding struct {
		Cause, Device, Comm string
		Time                time.Time
		Facts               []any
	}
	input, _ := os.ReadFile("hook.json")
	if err := json.Unmarshal(input, &finding); err != nil || finding.Cause != "rnr-retry" || finding.Device != "mlx5_0" ||
		finding.Comm != client.Comm || finding.Time.IsZero() || len(finding.Facts) == 0 {
		t.Errorf("the hook got %s (%v)", input, err)
	}
	metrics, _ := os.ReadFile("m.prom")
	for _, want := range []string{
		`findings_total{cause="rnr-retry",device="mlx5_0"} 1`, `stall_seconds_total{cause="rnr-retry",device="mlx5_0"} 0.7`,
		`hooks_total{result="ok"} 1`, "lost_events_total 7", "detail_spells_total 1", "folder_writable 1", "up 0",
	} {
		if !strings.Contains(string(metrics), "\nrdmatrace_"+want) {
			t.Errorf("the metrics lack %s", want)
		}
	}
	if marks, _ := filepath.Glob("new/folder/*.finding"); len(marks) != 1 {
		t.Errorf("the marks are %q", marks)
	}
}

func TestOnlyADeviceWithANewDriverBeginsANewRun(t *testing.T) {
	folder := t.TempDir()
	arrivals := tracetest.Recording{Meta: tracetest.Meta(1), Events: []trace.Event{
		event.NewText(1, event.DeviceAdded{Device: 1}, `{"index":1,"name":"rxe1","driver":"rxe"}`),
		event.NewText(2, event.DeviceAdded{Device: 2}, `{"index":2,"name":"mlx5_0","driver":"mlx5"}`),
	}}
	messages := watchRecordings(t, WatchOptions{Dir: folder}, arrivals, tracetest.Recording{Meta: tracetest.MetaOn("mlx5", 1)})
	if segments, _ := filepath.Glob(filepath.Join(folder, "*.rdt")); len(segments) != 2 || !strings.Contains(messages, "mlx5_0 has a driver that is new") {
		t.Errorf("the segments are %q, after %q", segments, messages)
	}
}
