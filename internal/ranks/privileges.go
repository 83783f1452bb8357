//go:build linux

package ranks

import (
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// PrivilegedCopy is the name of a copy of rdmatrace that has file capabilities, and records for ordinary users.
const PrivilegedCopy = "rdmatrace-recorder"

// FindPrivilegedCopy looks beside this program and then on the PATH, for a copy that this user may run.
func FindPrivilegedCopy() (path string, found bool) {
	self, _ := os.Executable()
	for _, name := range []string{filepath.Join(filepath.Dir(self), PrivilegedCopy), PrivilegedCopy} {
		if path, err := exec.LookPath(name); err == nil {
			return path, true
		}
	}
	return "", false
}

// Elevated reports whether this process got rights from its file that its caller does not have.
func Elevated() bool {
	const atSecure = 23
	vector, _ := unix.Auxv()
	for _, entry := range vector {
		if entry[0] == atSecure {
			// A security module's change of domain sets the flag too, with no gain.
			return entry[1] != 0 && os.Getuid() != 0 && hasCapabilities()
		}
	}
	return false
}

// OpenOwnMemory undoes what the kernel does to an elevated process's /proc files, one of which the
// eBPF library must read. The caller still cannot ptrace it, for want of the same capabilities.
func OpenOwnMemory() error {
	if err := unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}); err != nil {
		return err
	}
	return unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0)
}

func hasCapabilities() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err != nil || sets[0].Permitted|sets[1].Permitted != 0
}

// IsPrivilegedCopy reports whether this program is that copy, whether or not it got its capabilities.
func IsPrivilegedCopy() bool { return filepath.Base(os.Args[0]) == PrivilegedCopy }
