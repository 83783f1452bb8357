package main

import (
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/present/text"
)

// load diagnoses traces, folders and bundles as the flags ask.
func (f *readingFlags) load(cmd *cobra.Command, paths []string) (*diagnose.Report, error) {
	options, err := f.options(cmd, time.Now())
	if err != nil {
		return nil, err
	}
	return loadReport(cmd, paths, options)
}

func loadReport(cmd *cobra.Command, paths []string, options model.Options) (*diagnose.Report, error) {
	job, err := merge.Load(paths, options)
	if err != nil {
		return nil, err
	}
	for _, host := range job.Hosts {
		for _, warning := range host.Warnings {
			cmd.PrintErrln(text.Safe("rdmatrace: warning: " + host.Source.Name + ": " + warning))
		}
	}
	return diagnose.Diagnose(job), nil
}

// printReport writes the diagnosis to the standard output.
func printReport(cmd *cobra.Command, report *diagnose.Report) error {
	return writeReport(cmd.OutOrStdout(), report)
}

func writeReport(out io.Writer, report *diagnose.Report) error {
	return text.Write(out, report, text.Options{Colour: wantsColour(out)})
}

func wantsColour(out io.Writer) bool {
	file, isFile := out.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}
