//go:build unix

package segments

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// claim keeps other watchers out of a folder until the file is closed, or this process dies.
func claim(path string) (*os.File, error) {
	if err := unix.Faccessat(unix.AT_FDCWD, path, unix.W_OK, unix.AT_EACCESS); err != nil {
		return nil, fmt.Errorf("%s: %w; give --dir a folder that can be written", path, err)
	}
	folder, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	// Some network file systems cannot lock a folder, and are used all the same.
	if errors.Is(unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		return nil, errors.Join(fmt.Errorf("another 'rdmatrace watch' is using %s; stop it, or give another --dir", path), folder.Close())
	}
	return folder, nil
}
