//go:build !linux || !cgo

package launch

import (
	"os"
	"os/exec"
)

// Economize does nothing here, since a command would inherit the settings.
func Economize() {}

// spawn starts cmd as nearly as Go alone can: most signals that this process was given as ignored,
// and the fatal ones that it was given as blocked, are so no longer.
func spawn(cmd *exec.Cmd) (*os.Process, error) {
	return os.StartProcess(cmd.Path, cmd.Args, &os.ProcAttr{
		Env: cmd.Environ(), Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}, Sys: cmd.SysProcAttr,
	})
}
