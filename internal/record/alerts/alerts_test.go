//go:build unix

package alerts

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/record/segments"
)

func TestAStormOfFindingsRunsTheHookAFewTimes(t *testing.T) {
	t.Chdir(t.TempDir())
	h := startHook(`{ cat; echo " $#"; } >>runs`, time.Hour, func(sentence string) { t.Error(sentence) })
	now := time.Now()
	offer := func() {
		h.Offer(now, func(suppressed int) ([]byte, error) { return fmt.Appendf(nil, "$(false) %d", suppressed), nil })
	}
	for range 100 {
		offer()
	}
	for h.succeeded.Load() == 0 {
		time.Sleep(time.Millisecond)
	}
	now = now.Add(hookPeriod)
	offer()
	offer()
	h.Close()
	if got, _ := os.ReadFile("runs"); string(got) != strings.Repeat("$(false) 0 0\n", hookBurst)+"$(false) 95 0\n" || h.suppressed.Load() != 96 {
		t.Errorf("with %d suppressed, the runs were:\n%s", h.suppressed.Load(), got)
	}
}

func TestAHookThatHangsIsKilledWithItsChildren(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := syscall.Mkfifo("held", 0o600); err != nil {
		t.Fatal(err)
	}
	// The pipe ends once no child has it open.
	held, err := os.OpenFile("held", os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer held.Close()
	warnings := make(chan string, 1)
	h := startHook(`sleep 100000 >held & wait`, 300*time.Millisecond, func(sentence string) { warnings <- sentence })
	h.Offer(time.Now(), func(int) ([]byte, error) { return make([]byte, 1<<20), nil })
	warning := <-warnings
	if h.Close(); !strings.Contains(warning, "was killed after 300ms") || h.timedOut.Load() != 1 {
		t.Errorf("the warning is %q", warning)
	}
	if _, err := io.ReadAll(held); err != nil {
		t.Error(err)
	}
}

func TestAFailedHookIsToldOfWithTheStartOfItsOutput(t *testing.T) {
	var warning string
	h := startHook(`echo no route >&2; seq 100000; exit 7`, time.Hour, func(sentence string) { warning = sentence })
	h.Offer(time.Now(), func(int) ([]byte, error) { return nil, nil })
	if h.Close(); !strings.Contains(warning, "exit status 7; it printed: no route") || len(warning) > 2*mostOutput {
		t.Errorf("the warning is %q", warning)
	}
}

func TestMetricsHaveBoundedAndEscapedLabels(t *testing.T) {
	m := NewMetrics([]string{"rnr-retry", "scheduler"})
	m.Count("rnr-retry", "a\"b\\c\n", true, time.Second)
	m.Count("rnr-retry", "a\"b\\c\n", false, 500*time.Millisecond)
	for i := range 1000 {
		m.Count("scheduler", fmt.Sprint("rxe", i), true, time.Second)
	}
	text := string(m.Text(true, segments.Health{}, nil))
	for _, line := range []string{
		`rdmatrace_findings_total{cause="rnr-retry",device="a\"b\\c\n"} 1`, `rdmatrace_stall_seconds_total{cause="rnr-retry",device="a\"b\\c\n"} 1.5`,
		`rdmatrace_findings_total{cause="rnr-retry",device="rxe0"} 0`, `rdmatrace_findings_total{cause="scheduler",device="other"} 969`,
		"# TYPE rdmatrace_findings_total counter", "rdmatrace_up 1",
	} {
		if !strings.Contains(text, line+"\n") {
			t.Errorf("no line is %s", line)
		}
	}
	if series := strings.Count(text, "rdmatrace_findings_total{"); series != 2*(mostDevices+2) {
		t.Errorf("there are %d series", series)
	}
}

func TestPublishingReplacesOnlyAFile(t *testing.T) {
	folder := t.TempDir()
	path, link := filepath.Join(folder, "a.prom"), filepath.Join(folder, "b.prom")
	for _, err := range []error{Publish(path, []byte("old")), Publish(path, []byte("new")), os.Symlink(path, link)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if Publish(link, nil) == nil {
		t.Error("a link was replaced")
	}
	text, _ := os.ReadFile(path)
	info, _ := os.Stat(path)
	if entries, _ := os.ReadDir(folder); string(text) != "new" || info.Mode() != 0o644 || len(entries) != 2 {
		t.Errorf("the file has %q and the mode %v, among %v", text, info.Mode(), entries)
	}
}
