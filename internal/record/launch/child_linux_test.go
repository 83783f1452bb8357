package launch

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// wrapperVariable makes the test binary run its arguments as record does, as the user that it names.
const wrapperVariable = "LAUNCH_TEST_USER"

func TestMain(m *testing.M) {
	user, wrapper := os.LookupEnv(wrapperVariable)
	if !wrapper {
		os.Exit(m.Run())
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	Economize()
	child, err := Prepare(os.Args[1:], user)
	if err == nil {
		err = child.Start()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(StatusOf(err))
	}
	status, _ := child.Leave()
	os.Exit(status)
}

func prepareScript(t *testing.T, text string, arguments ...string) *Child {
	t.Helper()
	folder := t.TempDir()
	if err := os.WriteFile(filepath.Join(folder, "script"), []byte(text), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", folder)
	child, err := Prepare(append([]string{"script"}, arguments...), "")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { signal.Stop(child.signals) })
	return child
}

func TestAFileWithoutAShebangGoesToTheShell(t *testing.T) {
	child := prepareScript(t, "exit $2\n", "two words", "7")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	if status, _ := child.Leave(); status != 7 {
		t.Errorf("status %d, want 7", status)
	}
}

func TestAFailedExecHasEnvsStatus(t *testing.T) {
	for text, want := range map[string]int{"#!/absent\n": statusNotFound, "#!/etc/passwd\n": statusCannotRun} {
		if err := prepareScript(t, text).Start(); StatusOf(err) != want {
			t.Errorf("%q: got %v, want status %d", text, err, want)
		}
	}
}

func TestASignalBeforeTheStartCancelsIt(t *testing.T) {
	child := prepareScript(t, "#!/bin/sh\n")
	if err := syscall.Kill(os.Getpid(), syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	for len(child.signals) == 0 {
		time.Sleep(time.Millisecond)
	}
	if err := child.Start(); StatusOf(err) != statusSignalBase+int(syscall.SIGTERM) {
		t.Errorf("got %v", err)
	}
}
