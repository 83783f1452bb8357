package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/base/safefile"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/present/html"
	"github.com/rdmatrace/rdmatrace/internal/present/jsonreport"
	"github.com/rdmatrace/rdmatrace/internal/present/text"
)

func init() { subcommands = append(subcommands, newReportCommand) }

type reportFlags struct {
	readingFlags
	json, all bool
	html      string
	failOn    []string
}

func newReportCommand() *cobra.Command {
	var f reportFlags
	cmd := &cobra.Command{
		Use:   "report [flags] FILE...",
		Short: "Name the cause of each stall in traces",
		Long: "Diagnose traces, folders of traces or bundles. Traces from several hosts are merged into one\n" +
			"diagnosis, and the folder of a watch is one recording. This needs no root, and no RDMA.",
		Example: "  rdmatrace report app.rdt\n" +
			"  rdmatrace report --html stalls.html job/\n" +
			"  rdmatrace report --since 2h /var/lib/rdmatrace\n" +
			"  rdmatrace report --json --stall 200ms --fail-on rnr-retry,missed-wakeup app.rdt",
		Args: needTraces,
		RunE: func(cmd *cobra.Command, paths []string) error { return f.report(cmd, paths) },
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.json, "json", false, "print JSON rather than text")
	flags.BoolVar(&f.all, "all", false, "tell of every group of findings in full, and fold none into a line")
	flags.StringVar(&f.html, "html", "", "also write a page with charts and a timeline to `OUT`")
	f.addTo(cmd)
	flags.StringSliceVar(&f.failOn, "fail-on", nil, "exit with 3 if a finding has one of these `CAUSES`; 'any' is all but peer-late and straggler")
	return cmd
}

func needTraces(_ *cobra.Command, paths []string) error {
	if len(paths) == 0 {
		return usageErrorf("name a trace, a folder of traces or a bundle")
	}
	return nil
}

func (f *reportFlags) report(cmd *cobra.Command, paths []string) error {
	fatal, err := parseCauses(f.failOn)
	if err != nil {
		return err
	}
	if cmd.Flags().Changed("html") && (f.html == "" || f.html == "-") {
		return usageErrorf("--html needs the name of a file, such as stalls.html")
	}
	if slices.ContainsFunc(paths, func(input string) bool { return sameFile(f.html, input) }) {
		return usageErrorf("%s is also an input: name another file with --html", f.html)
	}
	report, err := f.load(cmd, paths)
	if err != nil {
		return err
	}
	if f.html != "" {
		if err := safefile.Write(f.html, func(w io.Writer) error { return html.Write(w, report) }); err != nil {
			return err
		}
	}
	if f.json {
		err = jsonreport.Write(cmd.OutOrStdout(), report)
	} else {
		err = text.Write(cmd.OutOrStdout(), report, text.Options{Colour: wantsColour(cmd.OutOrStdout()), All: f.all})
	}
	if err != nil {
		return fmt.Errorf("print the report: %w", err)
	}
	if err := failIfFound(report, fatal); err != nil || len(fatal) == 0 {
		return err
	}
	return failIfUnjudged(cmd, report, fatal)
}

// failIfUnjudged keeps a script from passing traces that may lack the findings that it asked about.
func failIfUnjudged(cmd *cobra.Command, report *diagnose.Report, fatal []rules.Cause) error {
	if doubts := report.Doubts(fatal); len(doubts) > 0 {
		return fmt.Errorf("--fail-on cannot be judged: %s", text.Safe(doubts[0].Detail))
	}
	if !report.UsedRDMA() {
		cmd.PrintErrln("rdmatrace: warning: --fail-on had nothing to judge, since no traced process used RDMA; was the right one recorded?")
	}
	return nil
}

func parseCauses(names []string) ([]rules.Cause, error) {
	var causes []rules.Cause
	for _, name := range names {
		switch cause := rules.Cause(strings.TrimSpace(name)); {
		case cause == "any":
			causes = append(causes, slices.DeleteFunc(rules.Causes(), func(c rules.Cause) bool { return !c.Accuses() })...)
		case cause.Title() == "":
			return nil, usageErrorf("--fail-on: %q is not a cause; choose from any, %s", name,
				strings.ReplaceAll(strings.Trim(fmt.Sprint(rules.Causes()), "[]"), " ", ", "))
		default:
			causes = append(causes, cause)
		}
	}
	return causes, nil
}

func failIfFound(report *diagnose.Report, fatal []rules.Cause) error {
	matched := slices.DeleteFunc(slices.Clone(report.Findings), func(f *diagnose.Finding) bool { return !slices.Contains(fatal, f.Cause) })
	if len(matched) == 0 {
		return nil
	}
	count := 0
	for _, f := range matched {
		count += f.Count()
	}
	return exitError{exitMatched, fmt.Errorf("--fail-on matched %s; the first is finding %d (%s)",
		units.Count(count, "finding"), matched[0].ID, matched[0].Cause)}
}
