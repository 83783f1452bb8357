package input

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"path"

	"github.com/klauspost/compress/gzip"
)

// The limits of a bundle, checked before a file is read.
const (
	maxBundleFiles = 1 << 16
	maxBundleBytes = 1 << 40
)

var errBrokenBundle = errors.New("not a bundle, or one that is damaged or cut short; copy the file again")

var errPastLimits = fmt.Errorf("past a bundle's limits of %d files and 1 TiB", maxBundleFiles)

// member is the place of a file in a bundle.
type member struct {
	stream *stream
	// skip is the stream's bytes before the file.
	skip int64
}

// listBundle finds the traces in a .tar.gz.
func listBundle(name string, bundle io.Reader) ([]Trace, error) {
	content := &streams{in: countingReader{Reader: bufio.NewReader(bundle)}, ended: true}
	return listArchive(name, name, tar.NewReader(content), func() member { return content.at })
}

// listArchive asks here for the place that has been read up to. With errBrokenBundle it gives the traces that it reached.
// Names in the archive are only ever shown: nothing is written to disk.
func listArchive(name, file string, archive *tar.Reader, here func() member) ([]Trace, error) {
	var traces []Trace
	var total int64
	for files := 0; ; files++ {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF) && len(traces) == 0:
			return nil, errNoTrace
		case errors.Is(err, io.EOF):
			return traces, nil
		case err != nil:
			return traces, errBrokenBundle
		case files == maxBundleFiles || header.Size > maxBundleBytes-total:
			return nil, errPastLimits
		}
		total += max(header.Size, 0)
		if header.Typeflag == tar.TypeReg && isTraceName(path.Base(header.Name)) {
			place := here()
			place.stream.traces++
			found := Trace{Name: name + ":" + printable(header.Name), Path: file, Listed: true, stored: header.Size, member: &place}
			traces = append(traces, found.measured(withHead(archive)))
		}
	}
}

// streams inflates one gzip stream after another, and keeps track of where it is.
type streams struct {
	in    countingReader
	gzip  gzip.Reader
	ended bool
	at    member
}

func (s *streams) Read(p []byte) (int, error) {
	if s.ended {
		s.at = member{stream: &stream{offset: s.in.count, layers: []layer{gunzip}}}
		if err := s.gzip.Reset(&s.in); errors.Is(err, io.EOF) {
			// A whole archive has ended before its file does.
			return 0, io.ErrUnexpectedEOF
		} else if err != nil {
			return 0, err
		}
		s.gzip.Multistream(false)
	}
	n, err := s.gzip.Read(p)
	s.at.skip += int64(n)
	if s.ended = errors.Is(err, io.EOF); s.ended {
		err = nil
	}
	return n, err
}

// countingReader is an io.ByteReader, which keeps gzip from reading past the end of a stream.
type countingReader struct {
	*bufio.Reader
	count int64
}

func (c *countingReader) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.count += int64(n)
	return n, err
}

func (c *countingReader) ReadByte() (byte, error) {
	b, err := c.Reader.ReadByte()
	if err == nil {
		c.count++
	}
	return b, err
}
