//go:build unix

package safefile

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// openDescriptor makes a copy, since a socket cannot be opened by name.
func openDescriptor(fd int, path string) (*os.File, error) {
	// Whatever this program has opened for itself is close-on-exec.
	if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil || flags&unix.FD_CLOEXEC != 0 {
		return nil, fmt.Errorf("%s is not open in this process: sudo and launchers close such descriptors; name a file, or a named pipe with --force", path)
	}
	own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, unix.Stderr+1)
	if err != nil {
		return nil, failure("open", path, err)
	}
	if fd > unix.Stderr {
		// A traced command that held the pipe open would keep its reader waiting.
		unix.CloseOnExec(fd)
	}
	return os.NewFile(uintptr(own), path), nil
}
