package main

import (
	"bufio"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/base/safefile"
	"github.com/rdmatrace/rdmatrace/internal/present/text"
)

// loadForOutput is load for a command that does not print the report, and so not its warnings.
func (f *readingFlags) loadForOutput(cmd *cobra.Command, paths []string) (*diagnose.Report, error) {
	report, err := f.load(cmd, paths)
	if err != nil {
		return nil, err
	}
	for _, warning := range report.Job.Warnings {
		cmd.PrintErrln(text.Safe("rdmatrace: warning: " + warning))
	}
	return report, nil
}

func isStdout(path string) bool { return path == "-" || path == "/dev/stdout" }

// writeOutput sends what fill writes to standard output, or to a file that appears only when whole.
func writeOutput(cmd *cobra.Command, path string, fill func(io.Writer) error) error {
	if !isStdout(path) {
		return safefile.Write(path, fill)
	}
	out := bufio.NewWriter(cmd.OutOrStdout())
	if err := fill(out); err != nil {
		return err
	}
	return out.Flush()
}

// checkOutput refuses to write over one of the inputs, and to write binary data to a terminal.
func checkOutput(cmd *cobra.Command, path string, binary bool, inputs []string) error {
	if isStdout(path) {
		if file, ok := cmd.OutOrStdout().(*os.File); ok && binary && term.IsTerminal(int(file.Fd())) {
			return usageErrorf("this output is binary: name a file with -o")
		}
		return nil
	}
	if path == "" {
		return usageErrorf("-o needs a file name, or - for standard output")
	}
	for _, input := range inputs {
		if sameFile(path, input) {
			return usageErrorf("%s is also an input: name another file with -o", path)
		}
	}
	return nil
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
