package input

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"

	"github.com/rdmatrace/rdmatrace/trace"
)

// This file tells by their content the forms in which people pass traces and bundles on.

type form int

const (
	// plain is a trace, or something unknown that the trace reader will refuse.
	plain form = iota
	gzippedTrace
	tarFile
	gzippedTar
	zipFile
)

const (
	gzipMagic, zipMagic  = "\x1f\x8b", "PK\x03\x04"
	tarMagic, tarMagicAt = "ustar", 257
	// headSize holds a gzip header with a long name, and its first bytes.
	headSize = 8 << 10
)

var errNoTrace = fmt.Errorf("this archive holds no %s file", Extension)

// formOf consumes nothing.
func formOf(in *bufio.Reader) form {
	head, _ := in.Peek(headSize)
	switch {
	case bytes.HasPrefix(head, []byte(zipMagic)):
		return zipFile
	case bytes.HasPrefix(head, []byte(gzipMagic)):
		if _, err := trace.NewReader(gunzip(bytes.NewReader(head))); errors.Is(err, trace.ErrNotTrace) {
			return gzippedTar
		}
		return gzippedTrace
	case len(head) > tarMagicAt && bytes.HasPrefix(head[tarMagicAt:], []byte(tarMagic)):
		return tarFile
	}
	return plain
}

func withHead(in io.Reader) *bufio.Reader { return bufio.NewReaderSize(in, headSize) }

// gunzip ends where the stream breaks, so that a trace in it looks cut short. The trace has checksums of its own.
func gunzip(in io.Reader) io.Reader {
	inflated, err := gzip.NewReader(in)
	if err != nil {
		return strings.NewReader("")
	}
	return &cursor{unpacked: inflated}
}

// measured completes a trace whose stored size is known, from its content. A gzipped one is read to its end.
func (t Trace) measured(content *bufio.Reader) Trace {
	if t.Size, t.gzipped = t.stored, formOf(content) == gzippedTrace; t.gzipped {
		t.Size, _ = io.CopyN(io.Discard, gunzip(content), maxBundleBytes)
	}
	return t
}

// listTar finds the traces in a stream that holds a tar file.
func listTar(name, file string, in io.Reader, from *stream) ([]Trace, error) {
	content := &countingReader{Reader: bufio.NewReader(in)}
	return listArchive(name, file, tar.NewReader(content), func() member {
		if len(from.layers) == 0 {
			return member{stream: &stream{offset: from.offset + content.count}}
		}
		return member{from, content.count}
	})
}

// listZip finds the traces in a zip file, and those of the bundles in it.
func listZip(name string, file io.ReaderAt, size int64) (traces []Trace, err error) {
	archive, err := zip.NewReader(file, size)
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return nil, errBrokenBundle
	}
	// The first trace gives a job its clock, so the order is that of the unpacked folder.
	slices.SortStableFunc(archive.File, func(a, b *zip.File) int { return strings.Compare(a.Name, b.Name) })
	var total uint64
	for i, entry := range archive.File {
		if i == maxBundleFiles || entry.UncompressedSize64 > maxBundleBytes-total {
			return nil, errPastLimits
		}
		total += entry.UncompressedSize64
		if !entry.Mode().IsRegular() || strings.HasPrefix(path.Base(entry.Name), ".") {
			continue
		}
		found, err := listZipped(name, file, entry)
		if traces = append(traces, found...); err != nil && !errors.Is(err, errNoTrace) {
			return traces, err
		}
	}
	if len(traces) == 0 {
		return nil, errNoTrace
	}
	return traces, nil
}

func listZipped(zipName string, file io.ReaderAt, entry *zip.File) ([]Trace, error) {
	const encrypted = 1
	if entry.Flags&encrypted != 0 || entry.Method != zip.Store && entry.Method != zip.Deflate {
		return nil, errors.New("this zip file is encrypted, or compressed in an unusual way; unpack it first")
	}
	offset, err := entry.DataOffset()
	if err != nil {
		return nil, errBrokenBundle
	}
	from := &stream{offset: offset, layers: []layer{func(in io.Reader) io.Reader {
		if entry.Method == zip.Deflate {
			in = flate.NewReader(in)
		}
		return io.LimitReader(in, int64(entry.UncompressedSize64))
	}}}
	name, content := zipName+":"+printable(entry.Name), withHead(from.open(file))
	switch form := formOf(content); {
	case form == tarFile:
		return listTar(name, zipName, content, from)
	case form == gzippedTar && !isTraceName(path.Base(entry.Name)):
		from.layers = append(slices.Clip(from.layers), gunzip)
		traces, err := listTar(name, zipName, gunzip(content), from)
		if len(traces) == 0 && !strings.HasSuffix(entry.Name, ".tar.gz") {
			// Any gzipped file may be beside the traces, such as a log.
			return nil, nil
		}
		return traces, err
	case isTraceName(path.Base(entry.Name)):
		from.traces++
		found := Trace{Name: name, Path: zipName, Listed: true, stored: int64(entry.UncompressedSize64), member: &member{stream: from}}
		return []Trace{found.measured(content)}, nil
	}
	return nil, nil
}
