package segments

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/base/safefile"
)

// A power cut may lose this much of a quiet segment, or of one with a finding.
const quietSync, findingSync = time.Minute, 5 * time.Second

// Sync writes what is waiting, as the Folder does by itself too.
func (f *Folder) Sync() error {
	f.writing.Lock()
	defer f.writing.Unlock()
	var err error
	for _, s := range f.unsettled() {
		if err = f.settle(s); err != nil {
			break
		}
	}
	f.mutex.Lock()
	before := f.failure
	f.failure = err
	f.segments = slices.DeleteFunc(f.segments, func(s *segment) bool { return !s.open && s.file == nil && s.size == 0 && len(s.unwritten) == 0 })
	f.mutex.Unlock()
	if err != nil && before == nil {
		f.warn(fmt.Sprintf("%s cannot be written (%v). Watching goes on, and the latest %d MiB wait in memory.", f.path, cause(err), mostUnwritten>>20))
	} else if err == nil && before != nil {
		f.warn(f.path + " is being written again.")
	}
	return err
}

func (f *Folder) unsettled() (unsettled []*segment) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	for _, s := range f.segments {
		if len(s.unwritten) > 0 || s.file != nil || s.finding != s.marked {
			unsettled = append(unsettled, s)
		}
	}
	return unsettled
}

// settle removes other segments for as long as the disk is too full for this one.
func (f *Folder) settle(s *segment) error {
	for {
		err := f.writeOut(s)
		full := errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
		if !full || !f.removeForDisk(s) {
			return err
		}
	}
}

func (f *Folder) writeOut(s *segment) (err error) {
	if err := f.makeRoom(s); err != nil {
		return err
	}
	f.mutex.Lock()
	frames, open, finding, exists := s.unwritten, s.open, s.finding, s.size > 0
	f.mutex.Unlock()
	if len(frames) > 0 && s.file == nil {
		// Somebody may have removed the folder.
		_ = os.MkdirAll(f.path, 0o755)
		if s.file, err = create(f.name(s.stem, traceSuffix)); err != nil {
			return err
		}
	}
	if len(frames) > 0 {
		written, err := f.write(s.file, frames)
		if f.wrote(s, written); err != nil {
			return err
		}
	}
	newFinding := finding && !s.marked && (exists || len(frames) > 0)
	if newFinding {
		if err := f.mark(s); err != nil {
			return err
		}
	}
	if age := time.Since(s.synced); s.file != nil && (!open || newFinding || age >= quietSync || finding && age >= findingSync) {
		// A failure shows in the next write.
		_, s.synced = s.file.Sync(), time.Now()
	}
	if !open && s.file != nil && s.size < s.header {
		return f.remove(s)
	}
	if !open {
		s.closeFile()
	}
	return nil
}

func create(path string) (*os.File, error) {
	file, _, err := safefile.Create(path, false)
	return file, err
}

func (f *Folder) wrote(s *segment, bytes int) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	s.size += int64(bytes)
	// It may have been abandoned meanwhile.
	bytes = min(bytes, len(s.unwritten))
	f.health.Unwritten -= int64(bytes)
	if s.unwritten = s.unwritten[bytes:]; len(s.unwritten) == 0 {
		s.unwritten = nil
	}
}

func (f *Folder) mark(s *segment) error {
	file, err := create(f.name(s.stem, markSuffix))
	if err != nil {
		return err
	}
	s.marked = true
	return file.Close()
}

func (s *segment) closeFile() {
	if s.file != nil {
		// It has been synced.
		_, s.file = s.file.Close(), nil
	}
}

func (f *Folder) remove(s *segment) error {
	s.closeFile()
	for _, suffix := range []string{traceSuffix, markSuffix} {
		if err := os.Remove(f.name(s.stem, suffix)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.segments = slices.DeleteFunc(f.segments, func(other *segment) bool { return other == s })
	if s.finding {
		f.health.RemovedFindings++
	} else {
		f.health.RemovedQuiet++
	}
	return nil
}
