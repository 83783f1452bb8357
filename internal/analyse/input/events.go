package input

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// Events reads a trace as a trace.Reader does, and a stretch of segments as if it were one file.
type Events struct {
	header trace.Header
	file   io.Closer
	reader *trace.Reader
	later  []Trace
	// damage is that of the earlier segments.
	damage   []trace.Damage
	from, to int64
	// restating is true while a segment repeats what the one before has told. began is its start.
	restating bool
	began     int64
}

// Events opens the trace. The caller closes it.
func (t Trace) Events() (*Events, error) {
	e := &Events{later: t.later, from: math.MinInt64, to: math.MaxInt64}
	if err := e.open(t); err != nil {
		return nil, err
	}
	e.header = e.reader.Header()
	return e, nil
}

func (r *Events) open(t Trace) error {
	file, err := t.Open()
	if t.Listed && errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: it was removed while its folder was being read; try again", err)
	} else if err != nil {
		return err
	}
	reader, err := trace.NewReader(file)
	if err != nil {
		return errors.Join(err, file.Close())
	}
	reader.Focus(r.from, r.to)
	r.file, r.reader = file, reader
	return nil
}

// Header is that of the first segment.
func (r *Events) Header() trace.Header { return r.header }

// Complete reports, once Next has returned io.EOF, whether the last file was closed by its recorder.
func (r *Events) Complete() bool { return r.reader.Complete() }

// Damage lists what has been skipped so far. An offset is within its own segment.
func (r *Events) Damage() []trace.Damage { return slices.Concat(r.damage, r.reader.Damage()) }

// Focus is trace.Reader's.
func (r *Events) Focus(from, to int64) {
	r.from, r.to = from, to
	r.reader.Focus(from, to)
}

// Next fills e with the next event, or returns io.EOF.
func (r *Events) Next(e *trace.Event) error {
	for {
		switch err := r.reader.Next(e); {
		case err == nil && !r.restating:
			return nil
		case err == nil && e.Kind == event.KindRestated:
			r.restating = false
		case err == nil && e.Time >= r.began:
			// The mark was in a frame that is damaged, or out of focus.
			r.restating = false
			return nil
		case err == nil:
		case !errors.Is(err, io.EOF) || len(r.later) == 0:
			return err
		default:
			if err := r.advance(); err != nil {
				return fmt.Errorf("%s: %w", r.later[0].Name, err)
			}
			r.later = r.later[1:]
		}
	}
}

func (r *Events) advance() error {
	r.damage = append(r.damage, r.reader.Damage()...)
	if err := errors.Join(r.Close(), r.open(r.later[0])); err != nil {
		return err
	}
	var meta event.Meta
	err := json.Unmarshal(r.reader.Header().Meta, &meta)
	r.restating, r.began = true, meta.Start
	return err
}

// Close may be called more than once.
func (r *Events) Close() error {
	file := r.file
	if r.file = nil; file == nil {
		return nil
	}
	return file.Close()
}
