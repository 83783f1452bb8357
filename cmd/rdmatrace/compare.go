package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/rdmatrace/rdmatrace/internal/analyse/compare"
	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/present/jsonreport"
	"github.com/rdmatrace/rdmatrace/internal/present/text"
)

func init() { subcommands = append(subcommands, newCompareCommand) }

type compareFlags struct {
	readingFlags
	json, failOnRegression bool
}

func newCompareCommand() *cobra.Command {
	var f compareFlags
	cmd := &cobra.Command{
		Use:   "compare [flags] BEFORE AFTER",
		Short: "Say what changed between two runs",
		Long: "Compare two runs, each a trace, a folder of traces or a bundle: the causes that appeared, went or\n" +
			"changed, by rate; each stage's percentiles; and the settings of the hosts and QPs that differ.",
		Example: "  rdmatrace compare before.rdt after.rdt\n" +
			"  rdmatrace compare --json --fail-on-regression baseline/ tonight/",
		Args: func(_ *cobra.Command, paths []string) error {
			if len(paths) != 2 {
				return usageErrorf("name two runs, BEFORE and AFTER; put the traces of a run on several hosts in a folder")
			}
			return nil
		},
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.json, "json", false, "print JSON rather than text")
	flags.BoolVar(&f.failOnRegression, "fail-on-regression", false, "exit with 3 if a fault is new, or clearly worse")
	f.addTo(cmd)
	return cmd
}

func (f *compareFlags) run(cmd *cobra.Command, paths []string) error {
	options, err := f.options(cmd, time.Now())
	if err != nil {
		return err
	}
	reports, raised, err := loadAlike(cmd, paths, options)
	if err != nil {
		return err
	}
	c := compare.Compare(reports[0], reports[1], paths[0], paths[1])
	if raised {
		c.Caveats = append(c.Caveats, fmt.Sprintf("Stalls count from %s in both runs, since one was recorded with that --stall.", units.Duration(c.Before.Stall)))
	}
	if out := cmd.OutOrStdout(); f.json {
		err = jsonreport.WriteComparison(out, c)
	} else {
		err = text.WriteComparison(out, c, text.Options{Colour: wantsColour(out)})
	}
	switch {
	case err != nil:
		return fmt.Errorf("print the comparison: %w", err)
	case f.failOnRegression && c.Regressed:
		return exitError{exitMatched, errors.New(c.Verdict)}
	case f.failOnRegression && !c.Judged:
		return fmt.Errorf("--fail-on-regression cannot be judged: %s", text.Safe(c.Doubt))
	}
	return nil
}

// loadAlike diagnoses runs with one threshold, since a lower one alone finds more. raised says that one had to be.
func loadAlike(cmd *cobra.Command, paths []string, options model.Options) (reports [2]*diagnose.Report, raised bool, err error) {
	for i, path := range paths {
		if reports[i], err = loadReport(cmd, []string{path}, options); err != nil {
			return reports, false, err
		}
	}
	options.Threshold = max(compare.Threshold(reports[0]), compare.Threshold(reports[1]))
	for i, path := range paths {
		for _, host := range reports[i].Job.Hosts {
			if host.Threshold < options.Threshold {
				if reports[i], err = loadReport(cmd, []string{path}, options); err != nil {
					return reports, false, err
				}
				raised = true
				break
			}
		}
	}
	return reports, raised, nil
}
