package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/present/hlog"
	"github.com/rdmatrace/rdmatrace/internal/present/jsonl"
	"github.com/rdmatrace/rdmatrace/internal/present/perfetto"
)

func init() { subcommands = append(subcommands, newExportCommand) }

type exportFlags struct {
	readingFlags
	format, output string
	maxEvents      int64
}

func newExportCommand() *cobra.Command {
	var f exportFlags
	cmd := &cobra.Command{
		Use:   "export --format perfetto|jsonl|hlog [-o OUT] FILE...",
		Short: "Convert traces for other tools",
		Long: "Convert traces, folders of traces or bundles: to a Perfetto trace, to a line of JSON for each\n" +
			"event, or to an HdrHistogram interval log.",
		Example: "  rdmatrace export --format perfetto -o app.pftrace client.rdt server.rdt\n" +
			"  rdmatrace export --format jsonl app.rdt | grep rnr-nak",
		Args: needTraces,
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&f.format, "format", "", "`FORMAT`: perfetto, jsonl or hlog")
	flags.StringVarP(&f.output, "output", "o", "-", "write to `OUT`; - is standard output")
	flags.Int64Var(&f.maxEvents, "max-events", perfetto.DefaultLimit,
		"with perfetto, keep at most `N` events, around the findings; 0 keeps all")
	f.addTo(cmd)
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc("format",
		cobra.FixedCompletions([]string{"perfetto", "jsonl", "hlog"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (f *exportFlags) run(cmd *cobra.Command, paths []string) error {
	var omitted int64
	write := map[string]func(io.Writer, *diagnose.Report) error{
		"jsonl": func(w io.Writer, r *diagnose.Report) error { return jsonl.Write(w, r.Job) },
		"hlog":  func(w io.Writer, r *diagnose.Report) error { return hlog.Write(w, r.Job) },
		"perfetto": func(w io.Writer, r *diagnose.Report) (err error) {
			omitted, err = perfetto.Write(w, r, f.maxEvents)
			return err
		},
	}[f.format]
	if write == nil {
		return usageErrorf("--format must be perfetto, jsonl or hlog")
	}
	if f.maxEvents < 0 {
		return usageErrorf("--max-events must not be negative")
	}
	if err := checkOutput(cmd, f.output, f.format == "perfetto", paths); err != nil {
		return err
	}
	report, err := f.loadForOutput(cmd, paths)
	if err != nil {
		return err
	}
	if err := writeOutput(cmd, f.output, func(w io.Writer) error { return write(w, report) }); err != nil {
		return err
	}
	if omitted > 0 {
		cmd.PrintErrf("rdmatrace: %d events away from the findings are left out; --max-events 0 keeps all\n", omitted)
	}
	return nil
}
