package input

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
)

type packedFiles = map[string][]byte

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func asGzip(t *testing.T, data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write(data)
	must(t, err)
	must(t, w.Close())
	return out.Bytes()
}

func asTar(t *testing.T, files packedFiles) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		must(t, w.WriteHeader(&tar.Header{Name: name, Size: int64(len(files[name]))}))
		_, err := w.Write(files[name])
		must(t, err)
	}
	must(t, w.Close())
	return out.Bytes()
}

func asZip(t *testing.T, like zip.FileHeader, files packedFiles) []byte {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		entry, err := w.CreateHeader(&zip.FileHeader{Name: name, Method: like.Method, Flags: like.Flags})
		must(t, err)
		_, err = entry.Write(files[name])
		must(t, err)
	}
	must(t, w.Close())
	return out.Bytes()
}

func contentsOf(t *testing.T, path string) (contents [][]byte) {
	t.Helper()
	traces, warnings, err := Find([]string{path})
	if err != nil || len(warnings) > 0 {
		t.Fatalf("got %q, %v", warnings, err)
	}
	for _, found := range traces {
		file, err := found.Open()
		must(t, err)
		content, err := io.ReadAll(file)
		must(t, err)
		must(t, file.Close())
		if found.Size != int64(len(content)) {
			t.Errorf("%s has %d bytes, and claims %d", found.Name, len(content), found.Size)
		}
		contents = append(contents, content)
	}
	return contents
}

func TestEveryPackingGivesTheOriginal(t *testing.T) {
	a, b := tracetest.Bytes(t, tracetest.Meta(1), "1s sample"), tracetest.Bytes(t, tracetest.Meta(2), "2s sample")
	unpacked := packedFiles{"case/traces/a.rdt": a, "case/traces/b.rdt": b, "case/summary.txt": []byte("words"), "__MACOSX/._a.rdt": nil}
	gzipped := packedFiles{"a.rdt.gz": asGzip(t, a), "b.rdt.gz": asGzip(t, b), "log.gz": asGzip(t, []byte("words"))}
	deflated, bundle := zip.FileHeader{Method: zip.Deflate}, asGzip(t, asTar(t, unpacked))
	for name, data := range (packedFiles{
		"tar":                    asTar(t, unpacked),
		"tar of gzipped traces":  asTar(t, gzipped),
		"the same, gzipped":      asGzip(t, asTar(t, gzipped)),
		"zipped folder":          asZip(t, deflated, unpacked),
		"zip of gzipped traces":  asZip(t, deflated, gzipped),
		"zipped bundle":          asZip(t, deflated, packedFiles{"attachment": bundle}),
		"bundle stored in a zip": asZip(t, zip.FileHeader{}, packedFiles{"case.tar.gz": bundle, "more": a}),
		"zipped tar":             asZip(t, deflated, packedFiles{"case.tar": asTar(t, unpacked)}),
	}) {
		// Save names every file as a trace, so only the content can tell.
		if got := contentsOf(t, tracetest.Save(t, data)); !slices.EqualFunc(got, [][]byte{a, b}, bytes.Equal) {
			t.Errorf("%s: got %d traces, or other bytes", name, len(got))
		}
	}
	folder := t.TempDir()
	must(t, os.WriteFile(filepath.Join(folder, "a.rdt.gz"), asGzip(t, a), 0o600))
	for _, path := range []string{folder, tracetest.Save(t, asGzip(t, a))} {
		if got := contentsOf(t, path); len(got) != 1 || !bytes.Equal(got[0], a) {
			t.Errorf("%s does not give the gzipped trace", path)
		}
	}
}

func TestAGzippedTraceThatWasCutLooksCutShort(t *testing.T) {
	whole := tracetest.Bytes(t, tracetest.Meta(1), "1s sample")
	packed := asGzip(t, whole)
	if got := contentsOf(t, tracetest.Save(t, packed[:len(packed)-40]))[0]; len(got) == len(whole) || !bytes.HasPrefix(whole, got) {
		t.Errorf("got %d bytes of %d", len(got), len(whole))
	}
}

func TestZipFilesThatCannotBeReadSayWhy(t *testing.T) {
	files := packedFiles{"a.rdt": tracetest.Bytes(t, tracetest.Meta(1), "1s sample")}
	for want, data := range (packedFiles{
		"unpack it first":     asZip(t, zip.FileHeader{Flags: 1}, files),
		"copy the file again": asZip(t, zip.FileHeader{}, files)[:200],
		"holds no .rdt file":  asZip(t, zip.FileHeader{}, packedFiles{"notes.txt": nil}),
	}) {
		if _, _, err := Find([]string{tracetest.Save(t, data)}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
