package segments

import (
	"errors"
	"slices"
	"time"
)

// judgingTime is how long after a segment's end a finding in it may still be told.
const judgingTime = 3 * time.Second

var errNoRoom = errors.New("--keep leaves no room beside the newest finding")

// makeRoom removes segments until what one has waiting fits within the folder's bound.
func (f *Folder) makeRoom(s *segment) error {
	for {
		f.mutex.Lock()
		fits, newest := len(s.unwritten) == 0 || f.size()+int64(len(s.unwritten)) <= f.keep, f.newestFinding()
		var victim *segment
		if !fits {
			victim = f.leastWanted(func(other *segment) bool { return other.removable() && other != s && other != newest })
		}
		if !fits && victim == nil && !s.open {
			// It would hold up those that follow.
			f.abandon(s)
			fits = true
		}
		f.mutex.Unlock()
		switch {
		case fits:
			return nil
		case victim == nil:
			return errNoRoom
		}
		if err := f.remove(victim); err != nil {
			return err
		}
	}
}

// removeForDisk makes room on a full disk, and reports whether it could. Whoever filled the disk may take that
// room too, so a finding is given up only for a newer one.
func (f *Folder) removeForDisk(s *segment) bool {
	f.mutex.Lock()
	newest := f.newestFinding()
	findingWaits := newest != nil && len(newest.unwritten) > 0
	victim := f.leastWanted(func(other *segment) bool {
		return other.removable() && other != s && other != newest && (!other.finding || findingWaits)
	})
	f.mutex.Unlock()
	return victim != nil && f.remove(victim) == nil
}

func (s *segment) removable() bool { return !s.open && s.size > 0 && len(s.unwritten) == 0 }

// leastWanted picks the oldest quiet segment among some, or else the oldest of all. The last to end is not yet known to be quiet.
func (f *Folder) leastWanted(among func(*segment) bool) (oldest *segment) {
	for i, s := range f.segments {
		unjudged := i >= len(f.segments)-2 && time.Since(s.endedAt) < judgingTime
		switch {
		case !among(s):
		case !s.finding && !unjudged:
			return s
		case oldest == nil:
			oldest = s
		}
	}
	return oldest
}

func (f *Folder) newestFinding() *segment {
	for _, s := range slices.Backward(f.segments) {
		if s.finding {
			return s
		}
	}
	return nil
}

func (f *Folder) size() (bytes int64) {
	for _, s := range f.segments {
		bytes += s.size
	}
	return bytes
}
