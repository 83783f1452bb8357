package queues

import (
	"math"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

const (
	// Entries are read newest first, in chunks that grow, since a busy QP's own is nearly always in the first.
	firstChunk, largestChunk = 8, 512
	// entriesPerRound is shared by the CQs that move. deepestSearch is for the last entry of a queue that has stopped.
	entriesPerRound, deepestSearch = 4096, 1 << 16
	// The kernel's entries are dear to read, and its CQs are shared with idle QPs, which would keep every round searching.
	// The probes copy a kernel QP's error in any case.
	kernelEntriesPerRound = 32

	// controlBytes is what is read of an entry.
	controlBytes = len(Control{})

	// noPosition is before every entry.
	noPosition = math.MinInt64
)

// entryRing reads an mlx5 CQ's ring, which is a history: polling erases nothing.
// A position counts entries from the first, and its lap gives the owner bit that its entry must have.
type entryRing struct {
	view *view
	ring Ring
	// trouble is set by an entry that cannot be decoded.
	trouble event.Obstacle
}

type placedEntry struct {
	Control
	position int64
}

// budget is how many more entries this round may read from CQs that move.
func (r *entryRing) budget() *int {
	if r.view.pid == 0 {
		return &r.view.sampler.kernelEntriesLeft
	}
	return &r.view.sampler.entriesLeft
}

func (r *entryRing) size() int64 { return int64(r.ring.Entries) }

func (r *entryRing) span(position int64) Span {
	end := r.ring.at(uint64(position&(r.size()-1))*uint64(r.ring.Stride)) + uint64(r.ring.Stride)
	return Span{end - uint64(controlBytes), controlBytes}
}

func (r *entryRing) entry(position int64) Control { return Control(r.view.peek(r.span(position))) }

// holds reports whether an entry is the one of that position.
func (r *entryRing) holds(position int64, entry *Control) bool {
	if entry.unused() || entry.owner() != flag(position&r.size() != 0) {
		return false
	}
	if entry.compressed() {
		r.trouble = event.Compressed
	} else if !entry.plausible() {
		r.trouble = event.NotAQueue
	}
	return true
}

// end finds the first position from start that has not been written, and gives what lies there.
func (r *entryRing) end(start int64) (position int64, next Control) {
	written, step := start-1, int64(1)
	for position = start; ; position, step = min(position+step, start+r.size()), 2*step {
		if next = r.entry(position); !r.holds(position, &next) || position == start+r.size() {
			break
		}
		written = position
	}
	for position-written > 1 {
		middle := written + (position-written)/2
		if entry := r.entry(middle); r.holds(middle, &entry) {
			written = middle
		} else {
			position, next = middle, entry
		}
	}
	return position, next
}

// between gives the entries from oldest up to end, newest first. It stops at one that has been overwritten,
// or was never written, which it reports.
func (r *entryRing) between(oldest, end int64) (entries []placedEntry, unused bool) {
	spans := make([]Span, 0, end-oldest+1)
	for position := end - 1; position >= oldest-1; position-- {
		spans = append(spans, r.span(position))
	}
	data := r.view.read(spans...)
	entries = make([]placedEntry, 0, end-oldest)
	for position := end - 1; position >= oldest; position, data = position-1, data[controlBytes:] {
		entry, older := Control(data), Control(data[controlBytes:])
		if !r.holds(position, &entry) {
			return entries, entry.unused()
		}
		// The adapter overwrites the older entry first. If that has gone, this one may be half new.
		exposed := !older.unused() && !r.holds(position-1, &older)
		if (exposed || entry.failed()) && r.entry(position) != entry {
			break
		}
		entries = append(entries, placedEntry{entry, position})
	}
	return entries, false
}
