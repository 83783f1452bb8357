package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/snapshot"
	"github.com/rdmatrace/rdmatrace/internal/present/jsonreport"
	"github.com/rdmatrace/rdmatrace/internal/present/text"
	"github.com/rdmatrace/rdmatrace/internal/record/launch"
	"github.com/rdmatrace/rdmatrace/internal/record/session"
)

func init() { subcommands = append(subcommands, newSnapshotCommand) }

const (
	snapshotLength = 2 * time.Second
	// A host whose CPUs are all taken, or that has thousands of threads, gets up to snapshotOvertime more.
	snapshotOvertime = 20 * time.Second
	overtimeCheck    = 50 * time.Millisecond
)

type snapshotCommand struct {
	recordFlags
	targetFlags
	json     bool
	duration time.Duration
}

func newSnapshotCommand() *cobra.Command {
	s := &snapshotCommand{}
	cmd := &cobra.Command{
		Use:   "snapshot [flags] (-p PID | -a | --cgroup PATH)",
		Short: "Say what a hung program is waiting for, now",
		Long: "Look at running processes for two seconds, and print the verdict, each thread's state and stack, and\n" +
			"the QPs that stand still, with their peers. Nothing is stopped or changed. To see across hosts, save\n" +
			"a snapshot on each with -o, and give them all to 'rdmatrace report'.",
		Example: "  sudo rdmatrace snapshot -p 4242\n" +
			"  sudo rdmatrace snapshot --cgroup system.slice/slurmstepd.scope/job_7 --json\n" +
			"  pdsh -w 'node[1-64]' sudo rdmatrace snapshot -a -o '/shared/hang/%%h.rdt'",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return s.run(cmd) },
	}
	s.registerTargets(cmd, "look at")
	s.registerTrace(cmd, "also save the trace as `FILE`, where %h is the host, %p the pid and %r the rank")
	cmd.Flags().BoolVar(&s.json, "json", false, "print JSON rather than text")
	cmd.Flags().DurationVar(&s.duration, "duration", snapshotLength, "how long to look")
	return cmd
}

func (s *snapshotCommand) run(cmd *cobra.Command) error {
	switch {
	case s.ways(cmd) != 1:
		return usageErrorf("say what to look at, in one way: -p PID, -a or --cgroup PATH")
	case s.duration < time.Second:
		return usageErrorf("--duration must be at least 1s, since it takes several readings to see that a queue stands still")
	case cmd.Flags().Changed("output") && (s.output == "" || isStdout(s.output)):
		return usageErrorf("-o needs the name of a file, such as hang.%%h.rdt")
	}
	if err := s.check(); err != nil {
		return err
	}
	options := s.sessionOptions(cmd)
	if err := s.resolve(&options); err != nil {
		return err
	}
	signals := launch.Interruptions()
	if s.output == "" {
		folder, err := os.MkdirTemp("", "rdmatrace-")
		if err != nil {
			return fmt.Errorf("%w; name a file with -o, or set TMPDIR", err)
		}
		defer os.RemoveAll(folder)
		options.Path = filepath.Join(folder, "snapshot.rdt")
	}
	recording, err := session.Start(options)
	if err != nil {
		return err
	}
	recording.Commit()
	s.look(recording, signals)
	report, err := closeAndDiagnose(cmd, recording)
	signal.Stop(signals)
	if report == nil {
		return errors.Join(err, fmt.Errorf("%s cannot be read back: name a regular file with -o", recording.Path()))
	}
	if s.output != "" {
		defer cmd.PrintErrf("rdmatrace: the trace is in %s\n", text.Safe(recording.Path()))
	}
	return errors.Join(err, s.print(cmd, report))
}

// look returns when the time is up and every thread has been seen, or at a signal.
func (s *snapshotCommand) look(recording *session.Session, signals <-chan os.Signal) {
	deadline := time.Now().Add(s.duration + snapshotOvertime)
	for pause := s.duration; ; pause = overtimeCheck {
		select {
		case <-signals:
			interrupted.Store(true)
			return
		case <-time.After(pause):
		}
		if recording.Settled() || time.Now().After(deadline) {
			return
		}
	}
}

func (s *snapshotCommand) print(cmd *cobra.Command, report *diagnose.Report) (err error) {
	out, taken := cmd.OutOrStdout(), snapshot.Of(report)
	if s.json {
		err = jsonreport.WriteSnapshot(out, taken)
	} else {
		err = text.WriteSnapshot(out, taken, text.Options{Colour: wantsColour(out)})
	}
	if err != nil {
		return fmt.Errorf("print the snapshot: %w", err)
	}
	return nil
}
