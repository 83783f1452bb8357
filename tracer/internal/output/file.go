package output

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/rdmatrace/rdmatrace/internal/analyse/retain"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

const (
	// largestEvent is more than any event takes in a frame, apart from its text.
	largestEvent = 10 * (trace.MaxArgs + 2)
	// closingRoom is kept free for the last note and the frame that ends a trace.
	closingRoom = 2048
)

type writer interface {
	Write(*trace.Event) error
	Flush() error
	Close() error
}

// Store is tracer.Store.
type Store interface {
	Begin(trace.Header) error
	writer
}

// File writes a recording. Once it is full or has failed, it only counts what it is given.
type File struct {
	// Warn, if set, is told when the file stops keeping everything.
	Warn func(string)

	// disk is nil if the writer is a Store. size is needed only with a maxSize.
	disk   *disk
	writer writer
	size   func() int64
	// watcher is nil if nobody watches.
	watcher *retain.Sieve
	gate    *retain.Gate
	gated   bool

	maxSize int64
	// unflushed bounds what the events since the last frame will add to the file.
	unflushed int64
	full      bool
	fullAt    int64
	unwritten int64
	err       error
}

// NewFile writes the header. A maxSize of 0 is no limit. watch, if set, gives the function that is
// shown every event that a diagnosis may depend on.
func NewFile(out io.Writer, meta event.Meta, maxSize int64, watch func(trace.Header) func(*trace.Event)) (*File, error) {
	f := &File{disk: &disk{out: out}, maxSize: maxSize}
	err := f.begin(meta, watch, func(header trace.Header) error {
		file, err := trace.NewWriter(f.disk, header)
		f.writer, f.size = file, file.Size
		return err
	})
	if err != nil {
		return nil, err
	}
	// Only now, so that a file which cannot take even its header fails before anything is recorded.
	f.disk.writeInBackground()
	return f, nil
}

// NewStream is NewFile for a Store, which sees to its own size and its own disk.
func NewStream(store Store, meta event.Meta, watch func(trace.Header) func(*trace.Event)) (*File, error) {
	f := &File{writer: store}
	if err := f.begin(meta, watch, store.Begin); err != nil {
		return nil, err
	}
	return f, nil
}

func (f *File) begin(meta event.Meta, watch func(trace.Header) func(*trace.Event), writeHeader func(trace.Header) error) error {
	encoded, err := json.Marshal(meta)
	if err != nil {
		return fmt.Errorf("encode the trace's header: %w", err)
	}
	header := trace.Header{Kinds: event.Schemas(), Meta: encoded}
	f.gate, f.gated = retain.NewGate(meta, f.write), meta.StallsOnly
	if err := writeHeader(header); err != nil {
		return err
	}
	if watch != nil {
		if show := watch(header); show != nil {
			f.watcher = retain.NewSieve(meta, show)
		}
	}
	return nil
}

// Add takes the next event.
func (f *File) Add(e *trace.Event) {
	if f.watcher != nil {
		f.watcher.Add(e)
	}
	switch {
	case f.gated:
		f.gate.Add(e)
	case f.maxSize > 0:
		f.gate.Bypass(e)
	default:
		f.write(e)
	}
}

func (f *File) write(e *trace.Event) {
	if f.maxSize > 0 && !f.full && f.err == nil {
		f.makeRoom(e)
	}
	if f.full || f.err != nil {
		f.unwritten++
		return
	}
	f.fail(f.writer.Write(e))
}

// makeRoom falls back on stalls only at four fifths of the size limit, and stops at the limit.
func (f *File) makeRoom(e *trace.Event) {
	need := largestEvent + int64(len(e.Text))
	if f.size()+f.unflushed+need+closingRoom > f.maxSize {
		f.flush()
	}
	switch size := f.size(); {
	case size+need+2*closingRoom > f.maxSize:
		f.full, f.fullAt = true, e.Time
		f.note(e.Time, event.TopicSizeLimitReached, "The trace reached --max-size here, and nothing later was kept.")
	case !f.gated && size >= f.maxSize/5*4:
		f.gated = true
		f.note(e.Time, event.TopicSizeLimit, "The trace neared --max-size, so from there it keeps detail only around stalls.")
	}
	f.unflushed += need
}

func (f *File) note(time int64, topic event.Topic, text string) {
	note := event.NewText(time, event.Note{Topic: topic}, text)
	if f.watcher != nil {
		f.watcher.Add(&note)
	}
	f.warn(text)
	f.fail(f.writer.Write(&note))
}

func (f *File) warn(sentence string) {
	if f.Warn != nil {
		f.Warn(sentence)
	}
}

func (f *File) fail(err error) {
	if f.err != nil || err == nil {
		return
	}
	f.err = err
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		f.err = cause.Err
	}
	f.warn(fmt.Sprintf("The trace cannot be written (%v), and nothing later is kept.", f.err))
}

func (f *File) flush() {
	f.unflushed = 0
	f.fail(f.writer.Flush())
}

// Flush hands what it has to the disk. Every event up to now has been added.
func (f *File) Flush(now int64) {
	if f.watcher != nil {
		f.watcher.Advance(now)
	}
	if f.gated {
		f.fail(f.gate.Advance(now))
	}
	f.flush()
	if f.disk != nil {
		f.fail(f.disk.failure())
	}
}

// Close ends the trace. Its error says how much is missing, if the output failed.
func (f *File) Close(now int64) error {
	f.Warn = nil
	if f.gated {
		f.fail(f.gate.Close(now))
	}
	if f.full && f.err == nil {
		lost := event.New(f.fullAt, event.Lost{Count: f.unwritten, Reason: event.LostNotWritten})
		f.fail(f.writer.Write(&lost))
	}
	f.fail(f.writer.Close())
	if f.disk != nil {
		f.fail(f.disk.close())
	}
	if f.err == nil {
		return nil
	}
	return fmt.Errorf("the trace could not be written to its end (%w): at least %d events are lost", f.err, max(f.unwritten, 1))
}
