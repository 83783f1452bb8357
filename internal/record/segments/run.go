package segments

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

const (
	longestSegment = int64(time.Hour)
	largestSegment = 4 << 20
	// A segment is at most this part of the folder, so that removing one loses little.
	partsOfFolder = 16
	// While nothing but counter samples come, a frame is written only this often: its own bytes would outweigh theirs.
	// Quiet begins a while after the last other event, since the samples that follow a stall are evidence.
	quietFlush, quietAfter = int64(5 * time.Second), int64(2 * time.Second)
	// A reader takes the last event for the end of what was watched, so there is one at least this often.
	heartbeat = int64(30 * time.Second)
	// lag is more than any event takes to arrive.
	lag = int64(2 * time.Second)
	// bytesPerEvent is a generous guess at what an event adds to a frame, apart from its text.
	bytesPerEvent = 32
)

// Run cuts one recording into the segments of a Folder. It is a tracer.Store.
type Run struct {
	folder *Folder
	header trace.Header
	meta   event.Meta
	began  time.Time
	// since is time.Since, except in tests.
	since    func(time.Time) time.Duration
	standing standing

	segment *segment
	writer  *trace.Writer
	index   int64
	// full is the size at which the segment ends, and unflushed a guess at the frame in hand.
	full, unflushed int64
	// reached is how far the recording has come. stirred is the time of the last event that was no counter sample.
	reached, stirred, flushed int64
	// latest is the time of the latest event, and detail the last of its kind.
	latest int64
	detail event.Detail
}

// NewRun is for one recording. The last must have been closed.
func (f *Folder) NewRun() *Run {
	return &Run{folder: f, since: time.Since, standing: newStanding()}
}

// Begin starts the first segment.
func (r *Run) Begin(header trace.Header) error {
	if err := json.Unmarshal(header.Meta, &r.meta); err != nil {
		return fmt.Errorf("read the trace's header: %w", err)
	}
	r.header, r.began, r.reached, r.latest = header, time.Now(), r.meta.Start, r.meta.Start
	return r.open()
}

func (r *Run) open() (err error) {
	meta, header, now := r.meta, r.header, time.Now()
	// The wall clock may have been set since the run began.
	step := now.Round(0).Sub(r.began.Round(0)) - now.Sub(r.began)
	meta.ID, meta.Segment = rand.Text(), &event.Segment{Run: r.meta.ID, Index: r.index, Spells: r.meta.HasSpells()}
	meta.Start, meta.WallStart = r.reached, r.meta.WallStart+r.reached-r.meta.Start+int64(step)
	if header.Meta, err = json.Marshal(meta); err != nil {
		return fmt.Errorf("encode a segment's header: %w", err)
	}
	r.segment = r.folder.begin(meta.Start, time.Unix(0, meta.WallStart))
	if r.writer, err = trace.NewWriter(r.segment, header); err != nil {
		return err
	}
	for _, earlier := range r.standing.restatement() {
		if err := r.writer.Write(&earlier.Event); err != nil {
			return err
		}
	}
	if err := r.writer.Write(new(event.New(meta.Start, event.Restated{}))); err != nil {
		return err
	}
	err = r.flush()
	// However much there is to restate, it is at most half of a full segment.
	r.full = max(min(r.folder.keep/partsOfFolder, largestSegment), 2*r.writer.Size())
	r.index++
	return err
}

// Write adds an event.
func (r *Run) Write(e *trace.Event) error {
	if r.writer.Size() >= r.full || e.Time-r.segment.start >= longestSegment && r.reached > r.segment.start {
		if err := r.next(); err != nil {
			return err
		}
	}
	r.standing.add(e)
	if r.reached, r.latest = max(r.reached, e.Time), max(r.latest, e.Time); e.Kind != event.KindSample {
		r.stirred = r.reached
	}
	if e.Kind == event.KindDetail {
		r.detail = *event.As[event.Detail](e)
	}
	if err := r.writer.Write(e); err != nil {
		return err
	}
	if r.unflushed += bytesPerEvent + int64(len(e.Text)); r.unflushed >= r.full {
		return r.flush()
	}
	return nil
}

func (r *Run) next() error {
	if err := r.Close(); err != nil {
		return err
	}
	return r.open()
}

// Flush hands the events so far to the disk, unless they can wait.
func (r *Run) Flush() error {
	// A host whose devices have no counters may have no event for days.
	r.reached = max(r.reached, r.meta.Start+int64(r.since(r.began))-lag)
	if err := r.beat(heartbeat); err != nil {
		return err
	}
	switch {
	case r.reached-r.segment.start >= longestSegment:
		return r.next()
	case r.flushed < r.stirred+quietAfter, r.reached-r.flushed >= quietFlush:
		return r.flush()
	}
	return nil
}

// beat repeats what is known of the detailed probes, if there has been no event for a while.
func (r *Run) beat(silence int64) error {
	if r.reached-r.latest < silence {
		return nil
	}
	r.latest = r.reached
	return r.writer.Write(new(event.New(r.reached, r.detail)))
}

func (r *Run) flush() error {
	r.flushed, r.unflushed = r.reached, 0
	return r.writer.Flush()
}

// Close ends the segment.
func (r *Run) Close() error {
	err := cmp.Or(r.beat(1), r.writer.Close())
	r.folder.end(r.segment, r.reached)
	return err
}
