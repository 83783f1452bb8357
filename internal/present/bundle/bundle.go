// Package bundle packs a diagnosis, its traces and the hosts' facts into one file for a support case.
package bundle

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/input"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/safefile"
	"github.com/rdmatrace/rdmatrace/internal/present/html"
	"github.com/rdmatrace/rdmatrace/internal/present/jsonreport"
	"github.com/rdmatrace/rdmatrace/internal/present/perfetto"
	"github.com/rdmatrace/rdmatrace/internal/present/redact"
	"github.com/rdmatrace/rdmatrace/internal/present/text"
)

// Write packs a report.
func Write(w io.Writer, report *diagnose.Report) error {
	a := newArchive(w)
	for _, file := range []struct {
		name  string
		write func(io.Writer, *diagnose.Report) error
	}{
		{"summary.txt", writeSummary},
		{"report.txt", func(w io.Writer, r *diagnose.Report) error { return text.Write(w, r, text.Options{All: true}) }},
		{"report.json", jsonreport.Write},
		{"report.html", html.Write},
		{"facts.txt", writeFacts},
		{"perfetto.pftrace", writePerfetto},
	} {
		if err := a.render(file.name, func(w io.Writer) error { return file.write(w, report) }); err != nil {
			return err
		}
	}
	for i, host := range report.Job.Hosts {
		for n, part := range host.Source.Parts() {
			if err := a.addTrace(partName(i, n, host.Meta.Host.Name), part); err != nil {
				return err
			}
		}
	}
	return a.close()
}

// WriteRedacted packs the diagnosis of the job's redacted traces. Every file derives from those
// alone, so that no renderer can let an original value through.
func WriteRedacted(w io.Writer, job *merge.Job, options model.Options) error {
	redactor, err := redact.New(job)
	if err != nil {
		return err
	}
	scratch, remove, err := safefile.TempDir()
	if err != nil {
		return fmt.Errorf("%w; set TMPDIR to a folder with room for the traces", err)
	}
	defer remove()
	var traces []input.Trace
	for i, host := range job.Hosts {
		for n, part := range host.Source.Parts() {
			name := partName(i, n, redactor.HostName(host))
			clean := input.Trace{Name: name, Path: filepath.Join(scratch, path.Base(name))}
			if clean.Size, err = rewrite(clean.Path, redactor, host, part); err != nil {
				return err
			}
			traces = append(traces, clean)
		}
	}
	redacted, err := merge.LoadTraces(traces, options)
	if err != nil {
		return err
	}
	return Write(w, diagnose.Diagnose(redacted))
}

func rewrite(path string, redactor *redact.Redactor, host *merge.Host, part input.Trace) (size int64, err error) {
	file, err := os.Create(path)
	if err != nil {
		return 0, err
	}
	if err = redactor.Rewrite(file, host, part); err == nil {
		size, err = file.Seek(0, io.SeekCurrent)
	}
	return size, errors.Join(err, file.Close())
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9._-]`)

// traceName keeps the traces in their order, since the first gives the job its clock.
func traceName(index int, host string) string {
	return fmt.Sprintf("%s/%04d-%.64s%s", input.BundleFolder, index, unsafeInName.ReplaceAllString(host, "_"), input.Extension)
}

// partName numbers the segments of a stretch after its first.
func partName(index, part int, host string) string {
	name := traceName(index, host)
	if part == 0 {
		return name
	}
	return fmt.Sprintf("%s.%06d%s", strings.TrimSuffix(name, input.Extension), part, input.Extension)
}

func writePerfetto(w io.Writer, report *diagnose.Report) error {
	_, err := perfetto.Write(w, report, perfetto.DefaultLimit)
	return err
}
