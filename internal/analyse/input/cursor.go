package input

import (
	"io"
	"slices"
	"sync"
)

// mostIdleCursors is one for each trace that may be read at a time.
const mostIdleCursors = 16

// cursor is a place in a stream of an archive.
type cursor struct {
	packed   fileReader
	unpacked io.Reader
	// position counts the bytes unpacked.
	position int64
	broken   bool
}

// Read makes a trace in a broken bundle look cut short. The trace has checksums of its own.
func (c *cursor) Read(p []byte) (int, error) {
	n, err := c.unpacked.Read(p)
	c.position += int64(n)
	if err != nil {
		c.broken, err = true, io.EOF
	}
	return n, err
}

// fileReader keeps its own offset, so that it can go on in the same file opened anew.
type fileReader struct {
	file   io.ReaderAt
	offset int64
}

func (r *fileReader) Read(p []byte) (int, error) {
	n, err := r.file.ReadAt(p, r.offset)
	r.offset += int64(n)
	return n, err
}

// layer undoes one packing.
type layer func(io.Reader) io.Reader

// stream is a part of an archive that can be read only from its start. A bundle starts one for each file, but one that
// was packed again has a single stream. Its traces hand their cursors on, or each would inflate all before it.
type stream struct {
	// layers are undone in order.
	layers []layer
	// offset is where it begins in the file.
	offset int64
	traces int

	mutex sync.Mutex
	idle  []*cursor
}

func (s *stream) open(file io.ReaderAt) *cursor {
	c := &cursor{packed: fileReader{file, s.offset}}
	c.unpacked = &c.packed
	for _, undo := range s.layers {
		c.unpacked = undo(c.unpacked)
	}
	return c
}

// seek gives a cursor at a position among the stream's unpacked bytes.
func (s *stream) seek(file io.ReaderAt, position int64) (*cursor, error) {
	c := s.takeNearest(position)
	if c == nil {
		c = s.open(file)
	}
	c.packed.file = file
	if _, err := io.CopyN(io.Discard, c, position-c.position); err != nil {
		return nil, errBrokenBundle
	}
	return c, nil
}

func (s *stream) takeNearest(position int64) (nearest *cursor) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, c := range s.idle {
		if c.position <= position && (nearest == nil || c.position > nearest.position) {
			nearest = c
		}
	}
	s.idle = slices.DeleteFunc(s.idle, func(c *cursor) bool { return c == nearest })
	return nearest
}

func (s *stream) release(c *cursor) {
	if s.traces == 1 || c.broken {
		return
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if len(s.idle) == mostIdleCursors {
		s.idle = slices.Delete(s.idle, 0, 1)
	}
	s.idle = append(s.idle, c)
}
