package main

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/present/text"
	"github.com/rdmatrace/rdmatrace/internal/record/launch"
	"github.com/rdmatrace/rdmatrace/internal/record/ranks"
	"github.com/rdmatrace/rdmatrace/internal/record/session"
)

// ownFlags are acted on by the rank. Every other flag is the recorder's.
var ownFlags = []string{"output", "force", "user"}

func needsSharedRecorder() bool { return session.MustJoin() }

// launchShared runs a command under this host's recorder. Once the command has started, the status
// is the command's whatever becomes of the recording: a launcher would end the job on any other.
func (r *recordCommand) launchShared(cmd *cobra.Command, child *launch.Child) (int, error) {
	rank, err := r.join(cmd)
	if errors.Is(err, ranks.ErrSquatted) {
		// Another user must not be able to keep a job from running.
		cmd.PrintErrln(text.Safe("rdmatrace: warning: the command runs untraced: " + err.Error()))
		return runUntraced(child)
	} else if err != nil {
		return exitRecorderFailed, err
	}
	if err := child.Start(); err != nil {
		rank.Abandon()
		return launch.StatusOf(err), err
	}
	rank.Commit()
	child.Wait(nil)
	path, err := rank.Leave()
	if path != "" {
		err = tellOutcome(cmd, path, rank.InJob)
	}
	if err != nil {
		cmd.PrintErrln(text.Safe("rdmatrace: warning: " + err.Error()))
	}
	status, running := child.Leave()
	if running != 0 {
		cmd.PrintErrf("rdmatrace: the command is left running, as pid %d\n", running)
	}
	return status, nil
}

func runUntraced(child *launch.Child) (int, error) {
	if err := child.Start(); err != nil {
		return launch.StatusOf(err), err
	}
	status, _ := child.Leave()
	return status, nil
}

func (r *recordCommand) join(cmd *cobra.Command) (*session.Rank, error) {
	var flags []string
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if !slices.Contains(ownFlags, flag.Name) {
			flags = append(flags, "--"+flag.Name+"="+flag.Value.String())
		}
	})
	return session.Join(session.JoinOptions{
		Path: r.path, Force: r.force, Messages: cmd.ErrOrStderr(), Settings: append([]string{r.output}, flags...),
		Arguments: func(handover session.Handover) []string { return recorderArguments(handover, flags) },
	})
}

// tellOutcome prints only two lines in a job, since every host prints its own and none has the peers' traces.
func tellOutcome(cmd *cobra.Command, path string, inJob bool) error {
	report, err := loadReport(cmd, []string{path}, model.Options{})
	if err != nil {
		return err
	}
	if inJob {
		cmd.PrintErrf("rdmatrace: %s, seen alone: %s\nrdmatrace: give it and the other hosts' traces to 'rdmatrace report'\n",
			text.Safe(path), text.Safe(report.Verdict))
		return nil
	}
	cmd.PrintErrln()
	err = writeReport(cmd.ErrOrStderr(), report)
	cmd.PrintErrf("\nThe trace is in %s.\n", text.Safe(path))
	return err
}
