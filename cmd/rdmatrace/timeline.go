package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/present/text"
	"github.com/rdmatrace/rdmatrace/internal/present/timeline"
)

func init() { subcommands = append(subcommands, newTimelineCommand) }

// mostContext keeps the listing in memory. export has no limit.
const mostContext = 100_000

type timelineFlags struct {
	readingFlags
	timeline.Options
	finding int
}

func newTimelineCommand() *cobra.Command {
	var f timelineFlags
	cmd := &cobra.Command{
		Use:   "timeline [--finding ID] FILE...",
		Short: "List the events around a stall, from all hosts",
		Long: "List the events around one finding in traces, folders of traces or bundles, with times from its\n" +
			"start and its gaps marked. Ids are those of 'report', given the same files, --stall and window.",
		Example: "  rdmatrace timeline app.rdt\n" +
			"  rdmatrace timeline --finding 12 client.rdt server.rdt",
		Args: needTraces,
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.IntVar(&f.finding, "finding", 0, "show the finding with this `ID` (default: the worst)")
	flags.IntVar(&f.Context, "context", timeline.DefaultContext, "show `N` lines before the finding and after it")
	flags.BoolVar(&f.All, "all", false, "include the threads and queues that have no part in the finding")
	f.addTo(cmd)
	return cmd
}

func (f *timelineFlags) run(cmd *cobra.Command, paths []string) error {
	if f.Context < 0 || f.Context > mostContext {
		return usageErrorf("--context must be from 0 to %d", mostContext)
	}
	report, err := f.loadForOutput(cmd, paths)
	if err != nil {
		return err
	}
	finding := report.Worst()
	if cmd.Flags().Changed("finding") {
		if f.finding < 1 || f.finding > len(report.Findings) {
			return usageErrorf("there is no finding %d: the report has %s, numbered from 1", f.finding, units.Count(len(report.Findings), "finding"))
		}
		finding = report.Findings[f.finding-1]
	}
	out := cmd.OutOrStdout()
	if finding == nil {
		_, err := fmt.Fprintf(out, "%s.\nThere is no finding to show. A lower --stall finds shorter waits.\n", text.Safe(report.Verdict))
		return err
	}
	f.Colour = wantsColour(out)
	return timeline.Write(out, report, finding, f.Options)
}
