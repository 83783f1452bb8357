// Package segments keeps a watch's recording in a folder of bounded size, as traces that each open alone.
package segments

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/rdmatrace/rdmatrace/trace"
)

const (
	traceSuffix, markSuffix = ".rdt", ".finding"
	// mostUnwritten is how much may wait in memory for a disk that is full or slow.
	mostUnwritten = 2 * largestSegment
	retryPeriod   = time.Second
)

// ownName matches the files that a Folder may remove. It leaves all others alone, and does not count them.
var ownName = regexp.MustCompile(`^(\d{10})-\d{8}T\d{6}Z\.(rdt|finding)$`)

// Folder holds the segments of successive runs. Only its own goroutine waits for the disk.
type Folder struct {
	path string
	keep int64
	warn func(string)
	lock *os.File
	// write is (*os.File).Write, except in tests of a full disk.
	write func(*os.File, []byte) (int, error)

	wake, stop, stopped chan struct{}
	// writing is held by whoever uses the disk.
	writing sync.Mutex

	mutex sync.Mutex
	// segments are in order, and number is the last one's.
	segments []*segment
	number   int64
	health   Health
	failure  error
}

// Health is how a Folder fares.
type Health struct {
	Bytes, Segments int64
	// Unwritten is the bytes that wait in memory.
	Unwritten int64
	// Writable is false while the last attempt to write has failed.
	Writable bool
	// RemovedQuiet and RemovedFindings count the segments that made room. Dropped counts those that never reached the disk whole.
	RemovedQuiet, RemovedFindings, Dropped int64
}

type segment struct {
	folder *Folder
	stem   string
	// start and end are on the recording's clock. They are 0 for a segment that was there already.
	start, end int64
	endedAt    time.Time
	// open is true while frames may be added. unwritten waits to follow the size bytes that are on the disk.
	open      bool
	size      int64
	unwritten []byte
	// header is the size of its first frame, without which it does not open.
	header int64
	// finding is true if it holds one, and marked once a file says so.
	finding, marked bool

	// These belong to whoever is writing.
	file   *os.File
	synced time.Time
}

// Open takes over a folder, which it makes if need be. warn is told when writing fails and recovers, and must not block.
func Open(path string, keep int64, warn func(string)) (*Folder, error) {
	f, err := open(path, keep, warn)
	if err == nil {
		go f.writeInBackground()
	}
	return f, err
}

func open(path string, keep int64, warn func(string)) (_ *Folder, err error) {
	f := &Folder{
		path: path, keep: keep, warn: warn, write: (*os.File).Write,
		wake: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	if err := os.MkdirAll(path, 0o755); err != nil {
		return nil, fmt.Errorf("%w; give --dir a folder that can be written", err)
	}
	if f.lock, err = claim(path); err != nil {
		return nil, err
	}
	if err := f.takeStock(); err != nil {
		return nil, errors.Join(err, f.lock.Close())
	}
	return f, nil
}

// takeStock finds what earlier runs have left.
func (f *Folder) takeStock() error {
	entries, err := os.ReadDir(f.path)
	if err != nil {
		return err
	}
	marks := map[string]bool{}
	for _, entry := range entries {
		match := ownName.FindStringSubmatch(entry.Name())
		info, err := entry.Info()
		if match == nil || err != nil || !info.Mode().IsRegular() {
			continue
		}
		f.number, _ = strconv.ParseInt(match[1], 10, 64)
		// A mark sorts just before its trace.
		if stem, isMark := strings.CutSuffix(entry.Name(), markSuffix); isMark {
			marks[stem] = true
		} else if stem = strings.TrimSuffix(entry.Name(), traceSuffix); !removeIfHeadless(f.name(stem, traceSuffix)) {
			f.segments = append(f.segments, &segment{stem: stem, size: info.Size(), finding: marks[stem], marked: marks[stem]})
			delete(marks, stem)
		}
	}
	for stem := range marks {
		_ = os.Remove(f.name(stem, markSuffix))
	}
	return nil
}

// removeIfHeadless is for a file that a crash or a full disk cut off within its header, and that so holds nothing.
// One that a newer version wrote stays.
func removeIfHeadless(path string) bool {
	const largestHeader = 64 << 10
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Size() > largestHeader {
		return false
	}
	_, err = trace.NewReader(file)
	return (errors.Is(err, trace.ErrBadHeader) || errors.Is(err, trace.ErrNotTrace)) && os.Remove(path) == nil
}

func (f *Folder) name(stem, suffix string) string { return filepath.Join(f.path, stem+suffix) }

func (f *Folder) begin(start int64, wall time.Time) *segment {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.number++
	s := &segment{folder: f, stem: fmt.Sprintf("%010d-%s", f.number, wall.UTC().Format("20060102T150405Z")), start: start, open: true}
	f.segments = append(f.segments, s)
	return s
}

// Write takes a frame, and never fails or waits.
func (s *segment) Write(frame []byte) (int, error) {
	f := s.folder
	f.mutex.Lock()
	defer f.mutex.Unlock()
	s.unwritten, s.header = append(s.unwritten, frame...), cmp.Or(s.header, int64(len(frame)))
	f.health.Unwritten += int64(len(frame))
	for f.health.Unwritten > mostUnwritten {
		newest := f.newestFinding()
		victim := f.leastWanted(func(s *segment) bool { return len(s.unwritten) > 0 && !s.open && s != newest })
		if victim == nil {
			break
		}
		f.abandon(victim)
	}
	f.nudge()
	return len(frame), nil
}

// abandon gives up the part of a segment that is not on the disk. The rest still opens.
func (f *Folder) abandon(s *segment) {
	f.health.Unwritten -= int64(len(s.unwritten))
	f.health.Dropped++
	s.unwritten = nil
}

func (f *Folder) end(s *segment, at int64) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	s.open, s.end, s.endedAt = false, at, time.Now()
	f.nudge()
}

// Mark says that a finding lasts from a time until now, on the recording's clock.
func (f *Folder) Mark(since int64) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	for _, s := range slices.Backward(f.segments) {
		if !s.open && (s.endedAt.IsZero() || s.end < since) {
			break
		}
		s.finding = true
	}
	f.nudge()
}

func (f *Folder) nudge() {
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

func (f *Folder) writeInBackground() {
	defer close(f.stopped)
	for {
		wake, retry := f.wake, (<-chan time.Time)(nil)
		if f.Sync() != nil {
			wake, retry = nil, time.After(retryPeriod)
		}
		select {
		case <-f.stop:
			return
		case <-wake:
		case <-retry:
		}
	}
}

// Health may be asked from any goroutine.
func (f *Folder) Health() Health {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	health := f.health
	health.Bytes, health.Segments, health.Writable = f.size(), int64(len(f.segments)), f.failure == nil
	return health
}

// Close writes what is left, and says what could not be.
func (f *Folder) Close() error {
	close(f.stop)
	<-f.stopped
	err := f.Sync()
	if err != nil {
		err = fmt.Errorf("the last %d bytes could not be written to %s: %w", f.Health().Unwritten, f.path, cause(err))
	}
	for _, s := range f.segments {
		s.closeFile()
	}
	return errors.Join(err, f.lock.Close())
}

func cause(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return failure.Err
	}
	return err
}
