// Package safefile creates output files for a program that runs as root in other people's folders.
// Files are private, belong to the user who ran sudo, and are never reached through a symbolic link.
package safefile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/rdmatrace/rdmatrace/trace"
)

const tempPattern = ".rdmatrace-*.part"

// Create makes a file that is written in place, as a trace must be to survive its recorder.
// A file that exists needs force, and stays until the Replacement is settled. A device such as
// /dev/null is simply opened, and so is a Descriptor.
func Create(path string, force bool) (file *os.File, r Replacement, err error) {
	if fd, is := Descriptor(path); is {
		file, err = openDescriptor(fd, path)
		return file, r, err
	}
	existing, err := inspect(path)
	switch {
	case err != nil:
		return nil, r, err
	case existing == nil:
	case existing.Mode()&fs.ModeCharDevice != 0, force && existing.Mode()&fs.ModeNamedPipe != 0:
		file, err = openSpecial(path, existing)
		return file, r, err
	case existing.Mode()&fs.ModeNamedPipe != 0:
		return nil, r, fmt.Errorf("%s exists, and is a named pipe; give --force to write to it", path)
	case !force:
		return nil, r, fmt.Errorf("%s exists; choose another name, or give --force to replace it", path)
	default:
		return createReplacement(path)
	}
	// O_EXCL also refuses a link that was planted since the check.
	if file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		return nil, r, failure("create", path, err)
	}
	giveToSudoUser(file)
	return file, r, nil
}

// Write gives path what fill writes, or else leaves it as it was. It replaces any file but a trace.
func Write(path string, fill func(io.Writer) error) error {
	if fd, is := Descriptor(path); is {
		file, err := openDescriptor(fd, path)
		if err != nil {
			return err
		}
		return fillAndClose(file, path, fill)
	}
	existing, err := inspect(path)
	switch {
	case err != nil:
		return err
	case existing == nil:
	case !existing.Mode().IsRegular():
		file, err := openSpecial(path, existing)
		if err != nil {
			return err
		}
		return fillAndClose(file, path, fill)
	case holdsTrace(path):
		return fmt.Errorf("%s is a trace, and would be lost; choose another name", path)
	}
	var temp *os.File
	name, remove, err := temporary(func() (name string, err error) {
		if temp, err = os.CreateTemp(filepath.Dir(path), tempPattern); err == nil {
			name = temp.Name()
		}
		return name, err
	})
	if err != nil {
		return failure("create", path, err)
	}
	defer remove()
	giveToSudoUser(temp)
	if err := fillAndClose(temp, path, fill); err != nil {
		return err
	}
	return failure("create", path, os.Rename(name, path))
}

// inspect describes what is at path, gives nil for nothing, and refuses what must not be written.
func inspect(path string) (fs.FileInfo, error) {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, failure("create", path, err)
	case info.Mode()&fs.ModeSymlink != 0:
		return nil, fmt.Errorf("%s is a symbolic link; remove it, or name the file itself", path)
	case info.IsDir():
		return nil, fmt.Errorf("%s is a folder; name a file in it", path)
	case !info.Mode().IsRegular() && info.Mode()&(fs.ModeCharDevice|fs.ModeNamedPipe) == 0:
		return nil, fmt.Errorf("%s is not a regular file; choose another name", path)
	}
	return info, nil
}

// openSpecial opens a device or a pipe, provided that it is still the one that was inspected.
func openSpecial(path string, inspected fs.FileInfo) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return nil, failure("open", path, err)
	}
	if opened, err := file.Stat(); err != nil || !os.SameFile(opened, inspected) {
		_ = file.Close()
		return nil, fmt.Errorf("%s was replaced while being opened; choose another name", path)
	}
	return file, nil
}

func fillAndClose(file *os.File, path string, fill func(io.Writer) error) error {
	out := bufio.NewWriterSize(file, 64<<10)
	fillErr := fill(out)
	// A failed write sticks to out, so Flush tells the file's errors from fill's own.
	err := out.Flush()
	if closeErr := file.Close(); err == nil {
		err = closeErr
	}
	if err != nil {
		return failure("write", path, err)
	}
	return fillErr
}

func holdsTrace(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	_, err = trace.NewReader(file)
	return !errors.Is(err, trace.ErrNotTrace)
}

// giveToSudoUser lets the user read their file without sudo. Some file systems refuse, as NFS does
// with root squashed, and that is no reason to lose a recording.
func giveToSudoUser(file *os.File) {
	if uid, gid, ok := sudoUser(); ok && os.Geteuid() == 0 {
		_ = file.Chown(uid, gid)
	}
}

func sudoUser() (uid, gid int, ok bool) {
	uid, err := strconv.Atoi(os.Getenv("SUDO_UID"))
	if err != nil || uid < 0 {
		return 0, 0, false
	}
	if gid, err = strconv.Atoi(os.Getenv("SUDO_GID")); err != nil {
		gid = -1
	}
	return uid, gid, true
}

// failure names the file that the user asked for, rather than a temporary one. It passes nil through.
func failure(action, path string, err error) error {
	if err == nil {
		return nil
	}
	if cause := errors.Unwrap(err); cause != nil {
		err = cause
	}
	if action == "create" && errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot create %s: %w; make the folder %s first", path, err, filepath.Dir(path))
	}
	return fmt.Errorf("cannot %s %s: %w", action, path, err)
}
