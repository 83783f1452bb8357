// Package input finds the traces that a command line names: files, folders and bundles, however they are packed.
package input

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"unicode"
)

const (
	// Extension ends the name of a trace in a folder or a bundle.
	Extension = ".rdt"
	// BundleFolder is where a bundle keeps its traces.
	BundleFolder = "traces"
)

// Trace is a trace that can be read any number of times, and gives the same bytes each time.
type Trace struct {
	// Name is its path, or else the bundle's path and its name in there.
	Name string
	// Path is the file on disk: the trace itself, or its bundle.
	Path string
	// Listed is true if it was found in a folder or a bundle, rather than named by the user.
	Listed bool
	// Size is fixed when the trace is found, since a recorder may still be appending.
	Size int64

	// stored is its size as it lies in its file or bundle.
	stored  int64
	gzipped bool
	// member is nil outside a bundle.
	member *member
	// later holds the segments that follow it without a break, once it has been stitched.
	later []Trace
}

// Find expands paths. Its warnings are sentences about bundles that could be read only in part.
func Find(paths []string) (traces []Trace, warnings []string, err error) {
	for _, path := range paths {
		found, err := findIn(path)
		if errors.Is(err, errBrokenBundle) && len(found) > 0 {
			warnings = append(warnings, fmt.Sprintf("%s is damaged or cut short: it may have held more traces.", path))
		} else if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", path, withoutPath(err))
		}
		traces = append(traces, found...)
	}
	return traces, warnings, nil
}

// Open reads the bytes of the trace, or of its first segment.
func (t Trace) Open() (io.ReadCloser, error) {
	file, err := os.Open(t.Path)
	if err != nil {
		return nil, withoutPath(err)
	}
	if t.member == nil {
		return openTrace{t.unpack(file), file.Close}, nil
	}
	place, err := t.member.stream.seek(file, t.member.skip)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return openTrace{t.unpack(place), sync.OnceValue(func() error {
		t.member.stream.release(place)
		return file.Close()
	})}, nil
}

func (t Trace) unpack(in io.Reader) io.Reader {
	if t.gzipped {
		in = gunzip(io.LimitReader(in, t.stored))
	}
	return io.LimitReader(in, t.Size)
}

type openTrace struct {
	io.Reader
	close func() error
}

func (o openTrace) Close() error { return o.close() }

func findIn(path string) ([]Trace, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return listFolder(path)
	case !info.Mode().IsRegular():
		return nil, errors.New("not a regular file; save the trace to one, as it is read more than once")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content := withHead(io.LimitReader(file, info.Size()))
	switch formOf(content) {
	case gzippedTar:
		return listBundle(path, content)
	case tarFile:
		return listTar(path, path, content, &stream{})
	case zipFile:
		return listZip(path, file, info.Size())
	}
	return []Trace{Trace{Name: path, Path: path, stored: info.Size()}.measured(content)}, nil
}

// listFolder takes the traces directly in a folder, or else those of the bundle that was unpacked
// there. It goes no deeper, where it would meet other runs.
func listFolder(folder string) ([]Trace, error) {
	traces, err := tracesIn(folder)
	if err != nil || len(traces) > 0 {
		return traces, err
	}
	if traces, _ = tracesIn(filepath.Join(folder, BundleFolder)); len(traces) > 0 {
		return traces, nil
	}
	return nil, fmt.Errorf("this folder holds no %s file", Extension)
}

func tracesIn(folder string) ([]Trace, error) {
	entries, err := os.ReadDir(folder)
	var traces []Trace
	for _, entry := range entries {
		if !isTraceName(entry.Name()) {
			continue
		}
		path := filepath.Join(folder, entry.Name())
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			traces = append(traces, listedFile(path, info.Size()))
		}
	}
	return traces, err
}

// listedFile leaves it to Open to tell of a file that cannot be read.
func listedFile(path string, size int64) Trace {
	found := Trace{Name: printable(path), Path: path, Listed: true, Size: size, stored: size}
	if file, err := os.Open(path); err == nil {
		defer file.Close()
		return found.measured(withHead(io.LimitReader(file, size)))
	}
	return found
}

// isTraceName leaves out hidden files, such as the "._" twins that macOS adds to archives.
func isTraceName(name string) bool {
	return strings.HasSuffix(strings.TrimSuffix(name, ".gz"), Extension) && !strings.HasPrefix(name, ".")
}

// printable makes a name that a stranger chose fit for an error message.
func printable(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, name)
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
