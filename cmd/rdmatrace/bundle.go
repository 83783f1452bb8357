package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/present/bundle"
)

func init() { subcommands = append(subcommands, newBundleCommand) }

type bundleFlags struct {
	readingFlags
	output string
	redact bool
}

func newBundleCommand() *cobra.Command {
	var f bundleFlags
	cmd := &cobra.Command{
		Use:   "bundle [-o OUT.tar.gz] [--redact] FILE...",
		Short: "Pack traces and their diagnosis for a support case",
		Long: "Write one .tar.gz with a summary to paste into the case, the report as text, page and JSON,\n" +
			"the hosts' facts, a Perfetto trace, the traces themselves, and their SHA-256 sums.",
		Example: "  rdmatrace bundle -o case.tar.gz client.rdt server.rdt\n" +
			"  rdmatrace bundle --redact -o case.tar.gz job-traces/",
		Args: needTraces,
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.output, "output", "o", "rdmatrace-bundle.tar.gz", "write to `OUT`; - is standard output")
	flags.BoolVar(&f.redact, "redact", false, "replace host names, addresses, GIDs, GUIDs, user names, paths and command lines")
	f.addTo(cmd)
	return cmd
}

func (f *bundleFlags) run(cmd *cobra.Command, paths []string) error {
	if err := checkOutput(cmd, f.output, true, paths); err != nil {
		return err
	}
	report, err := f.loadForOutput(cmd, paths)
	if err != nil {
		return err
	}
	err = writeOutput(cmd, f.output, func(w io.Writer) error {
		if f.redact {
			return bundle.WriteRedacted(w, report.Job, model.Options{Threshold: f.stall, Window: report.Job.Window})
		}
		return bundle.Write(w, report)
	})
	if err != nil || isStdout(f.output) {
		return err
	}
	cmd.PrintErrf("Wrote %s. Paste its summary.txt into the case: that also names the vendor's collector to run.\n", f.output)
	if f.redact {
		cmd.PrintErrln("Function names in stacks are kept, and kernel messages are free text: read report.txt and facts.txt first.")
	}
	return nil
}
