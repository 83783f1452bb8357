package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/rdmatrace/rdmatrace/internal/record/launch"
	"github.com/rdmatrace/rdmatrace/internal/record/ranks"
	"github.com/rdmatrace/rdmatrace/internal/record/session"
)

func init() { subcommands = append(subcommands, newRecorderCommand) }

const recorderName = "recorder"

// confine keeps a copy with file capabilities to the commands that act on nothing of the caller's choosing.
func confine(cmd *cobra.Command) error {
	if !ranks.Elevated() {
		return nil
	}
	if cmd.Name() != recorderName && cmd.Name() != "doctor" {
		return fmt.Errorf("a copy with file capabilities only serves rdmatrace: name it %s, and run a copy that has none",
			ranks.PrivilegedCopy)
	}
	return ranks.OpenOwnMemory()
}

// newRecorderCommand is the process that records for the ranks of a host, or for an ordinary user.
// It opens no file that its caller names, and follows only the processes that connect to it.
func newRecorderCommand() *cobra.Command {
	r := &recordCommand{}
	var handover session.Handover
	cmd := &cobra.Command{
		Use:     recorderName + " [flags] -- COMMAND-LINE...",
		Short:   "Record for the processes that connect; 'record' starts this itself",
		Example: "  mpirun rdmatrace record -o 'job.%h.rdt' -- ./app",
		Hidden:  true,
		Args:    cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, commandLine []string) error {
			r.options.Command = commandLine // The trace should remember what the user typed.
			return r.serve(handover)
		},
	}
	r.registerAll(cmd)
	cmd.Flags().IntVar(&handover.Ranks, "ranks", 0, "how many ranks to expect")
	cmd.Flags().StringVar(&handover.Names.Path, "trace-name", "", "what the ranks call the file on the standard output")
	cmd.Flags().StringVar(&handover.Names.Temp, "temp-name", "", "what they call it until it has replaced an older one")
	return cmd
}

// recorderArguments is the command line that newRecorderCommand reads.
func recorderArguments(handover session.Handover, flags []string) []string {
	own := []string{recorderName, "--ranks", strconv.Itoa(handover.Ranks), "--trace-name", handover.Names.Path}
	if handover.Names.Temp != "" {
		own = append(own, "--temp-name", handover.Names.Temp)
	}
	return slices.Concat(own, flags, []string{"--"}, os.Args)
}

func (r *recordCommand) serve(handover session.Handover) error {
	switch {
	case r.all || len(r.pids) > 0 || r.cgroup != "":
		return errors.New("the recorder follows only the processes that connect to it")
	case r.options.Calls && ranks.Elevated():
		// Its probes go into libraries that other users' processes run too.
		return errors.New("--calls needs root; leave it out, or attach with 'sudo rdmatrace record --calls -p PID'")
	}
	if err := r.check(); err != nil {
		return err
	}
	r.options.OwnUserOnly = ranks.Elevated()
	signals := launch.Interruptions()
	s, err := session.Serve(r.options, handover)
	if err != nil {
		return err
	}
	select {
	case <-s.Empty():
	case <-r.timeLimit():
	case <-signals:
	}
	s.Close()
	return nil
}
