//go:build linux && (amd64 || arm64)

package calls

import (
	"os"
	"os/exec"
	"reflect"
	"testing"

	"golang.org/x/sys/unix"
)

func TestListingCutShort(t *testing.T) {
	cutShort := []mapping{{span: span{0x1000, 0x2000}}}
	function := uint64(reflect.ValueOf(parseCodeMappings).Pointer())

	living := &memory{pid: os.Getpid(), code: cutShort}
	if code, err := living.mappingOf(function); err != nil || !code.holds(function) {
		t.Errorf("a living process gives %+v, %v", code, err)
	}
	if _, err := living.mappingOf(0); err == nil || hasExited(err) {
		t.Errorf("an address outside any file gives %v", err)
	}

	zombie := exec.Command("true")
	if err := zombie.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = zombie.Wait() })
	if err := unix.Waitid(unix.P_PID, zombie.Process.Pid, &unix.Siginfo{}, unix.WEXITED|unix.WNOWAIT, nil); err != nil {
		t.Fatal(err)
	}
	exited := &memory{pid: zombie.Process.Pid, code: cutShort}
	if _, err := exited.mappingOf(function); !hasExited(err) {
		t.Errorf("a process that has exited gives %v", err)
	}
}
