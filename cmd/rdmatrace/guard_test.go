//go:build unix

package main

import (
	"bytes"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// argumentsVariable makes the test binary act as rdmatrace.
const argumentsVariable = "RDMATRACE_TEST_ARGUMENTS"

func TestMain(m *testing.M) {
	if arguments := os.Getenv(argumentsVariable); arguments != "" {
		os.Args = append([]string{"rdmatrace"}, strings.Fields(arguments)...)
		main()
	}
	os.Exit(m.Run())
}

// ownProcess prepares rdmatrace to run beside a trace, with its temporary files there too.
func ownProcess(t *testing.T, path, arguments string) *exec.Cmd {
	self, err := os.Executable()
	check(t, err)
	cmd := exec.CommandContext(t.Context(), self)
	cmd.Dir = filepath.Dir(path)
	cmd.Env = append(os.Environ(), argumentsVariable+"="+arguments, "TMPDIR="+cmd.Dir)
	return cmd
}

// repeated saves a trace of one event, every two seconds. It takes next to no room.
func repeated(t *testing.T, e trace.Event, times int) string {
	var data bytes.Buffer
	w := tracetest.NewWriter(t, &data, tracetest.Meta(1))
	for range times {
		check(t, w.Write(&e))
		e.Time += 2e9
	}
	check(t, w.Close())
	return tracetest.Save(t, data.Bytes())
}

func wantOnlyTheTrace(t *testing.T, path string) {
	t.Helper()
	if entries, _ := os.ReadDir(filepath.Dir(path)); len(entries) != 1 {
		t.Errorf("the folder holds %v", entries)
	}
}

func TestReadersStopAtTheMemoryLimit(t *testing.T) {
	stalls := repeated(t, event.New(2e9, event.Wait{TID: 1, Verb: event.VerbGetCQEvent, Duration: 1e9}), 1_000_000)
	texts := repeated(t, event.NewText(1, event.Note{}, strings.Repeat("x", 1<<20)), 300)
	for arguments, path := range map[string]string{
		"report .":                       stalls,
		"report --html out .":            texts,
		"timeline .":                     stalls,
		"export --format jsonl -o out .": texts,
		"bundle --redact .":              stalls,
	} {
		cmd := ownProcess(t, path, arguments)
		cmd.Env = append(cmd.Env, "GOMEMLIMIT=64MiB")
		output, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != exitFailed || !bytes.Contains(output, []byte("limit of 64 MiB")) || bytes.Count(output, []byte("\n")) != 1 {
			t.Errorf("%s: %v and %.300q", arguments, cmd.ProcessState, output)
		}
		wantOnlyTheTrace(t, path)
	}
}

func TestSignalLeavesNoFile(t *testing.T) {
	// Redacting this much text takes minutes, so the signal is sure to come first.
	path := repeated(t, event.NewText(1, event.CMAddress{}, strings.Repeat("1.", 100_000)), 1000)
	for _, fatal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP} {
		// Under nohup the command would inherit an ignored SIGHUP, which a caught one does not pass on.
		caught := make(chan os.Signal, 1)
		signal.Notify(caught, fatal)
		cmd := ownProcess(t, path, "bundle --redact .")
		check(t, cmd.Start())
		signal.Stop(caught)
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
			if entries, _ := os.ReadDir(cmd.Dir); len(entries) > 1 {
				break
			}
		}
		check(t, cmd.Process.Signal(fatal))
		if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 128+int(fatal) {
			t.Errorf("it ended with %v", cmd.ProcessState)
		}
		wantOnlyTheTrace(t, path)
	}
}
