//go:build unix

package alerts

import (
	"os/exec"
	"syscall"
)

// killAsGroup makes a timeout end all that the command has started. Its own group also keeps Ctrl-C from it.
func killAsGroup(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
