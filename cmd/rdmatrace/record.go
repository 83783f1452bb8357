package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/present/text"
	"github.com/rdmatrace/rdmatrace/internal/record/launch"
	"github.com/rdmatrace/rdmatrace/internal/record/session"
)

func init() { subcommands = append(subcommands, newRecordCommand) }

// exitRecorderFailed is the status of 'record -- COMMAND' when the failure is its own, as with env.
const exitRecorderFailed = 125

type recordCommand struct {
	recordFlags
	targetFlags
	duration time.Duration
	user     string
}

func newRecordCommand() *cobra.Command {
	r := &recordCommand{recordFlags: recordFlags{live: true}}
	cmd := &cobra.Command{
		Use:   "record [flags] (-- COMMAND... | -p PID | -a | --cgroup PATH)",
		Short: "Trace a program, and diagnose its stalls",
		Long: "Trace a command with its threads and children, a running process, a cgroup, or every process.\n" +
			"Stalls are told of while they last, and diagnosed at the end. Everything that rdmatrace says goes to\n" +
			"the standard error, and with a command it exits with that command's status.",
		Example: "  sudo rdmatrace record -o app.rdt -- ./app\n" +
			"  sudo rdmatrace record -p 4242 --duration 10s\n" +
			"  sudo rdmatrace record --cgroup system.slice/slurmstepd.scope/job_7\n" +
			"  mpirun rdmatrace record -o 'job.%h.%r.rdt' -- ./app",
		RunE: r.run,
	}
	r.registerAll(cmd)
	return cmd
}

func (r *recordCommand) registerAll(cmd *cobra.Command) {
	r.register(cmd)
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	r.registerTargets(cmd, "trace")
	flags.DurationVar(&r.duration, "duration", 0, "stop recording after this long; a command goes on untraced")
	flags.BoolVar(&r.options.Calls, "calls", false, "also see posts and arming in user space, and sample for lock contention")
	flags.IntVar(&r.options.CallsLimit, "calls-limit", 0, "detach a probe of --calls that fires more than `N` times in a second (default 100000)")
	flags.StringVar(&r.user, "user", "", "run the command as user `NAME`")
}

func (r *recordCommand) run(cmd *cobra.Command, command []string) error {
	switch {
	case r.ways(cmd)+min(len(command), 1) != 1:
		return usageErrorf("say what to record, in one way: -- COMMAND, -p PID, -a or --cgroup PATH")
	case r.duration < 0:
		return usageErrorf("--duration must be above 0, such as 30s")
	case cmd.Flags().Changed("calls-limit") && (!r.options.Calls || r.options.CallsLimit < 1):
		return usageErrorf("--calls-limit needs --calls, and a number above 0")
	case r.user != "" && len(command) == 0:
		return usageErrorf("--user is for a command that rdmatrace starts")
	}
	if err := r.check(); err != nil {
		return err
	}
	if err := r.checkStream(len(command) > 0); err != nil {
		return err
	}
	// A closed standard error must not cost the trace its end.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	if len(command) == 0 {
		return r.attach(cmd)
	}
	status, err := r.launch(cmd, command)
	if status == 0 && err != nil {
		status = exitRecorderFailed
	}
	if status == 0 {
		return nil
	}
	return exitError{status, err}
}

// timeLimit fires when --duration is over, or never.
func (r *recordCommand) timeLimit() <-chan time.Time {
	if r.duration == 0 {
		return nil
	}
	return time.After(r.duration)
}

// attach records processes that are running already, until they end or the user has had enough.
func (r *recordCommand) attach(cmd *cobra.Command) error {
	options := r.sessionOptions(cmd)
	if err := r.resolve(&options); err != nil {
		return err
	}
	signals := launch.Interruptions()
	s, err := session.Start(options)
	if err != nil {
		return err
	}
	s.Commit()
	cmd.PrintErrf("rdmatrace: recording to %s; press Ctrl-C to stop\n", text.Safe(s.Path()))
	select {
	case <-signals:
		interrupted.Store(true)
	case <-r.timeLimit():
	case <-launch.AllEnded(options.Tracer.PIDs):
	case <-launch.Removed(options.Tracer.Cgroup):
	}
	signal.Stop(signals)
	return conclude(cmd, s)
}

// launch records a command, and gives its exit status.
func (r *recordCommand) launch(cmd *cobra.Command, command []string) (int, error) {
	child, err := launch.Prepare(command, r.user)
	if err != nil {
		return launch.StatusOf(err), err
	}
	defer func() { interrupted.Store(child.Interrupted()) }()
	if needsSharedRecorder() {
		return r.launchShared(cmd, child)
	}
	s, err := session.Start(r.sessionOptions(cmd))
	if err != nil {
		return exitRecorderFailed, err
	}
	// The command inherits this, and so is traced from its first instruction.
	if err := s.Follow(os.Getpid()); err != nil {
		s.Discard()
		return exitRecorderFailed, err
	}
	if err := child.Start(); err != nil {
		s.Discard()
		return launch.StatusOf(err), err
	}
	s.Commit()
	child.Wait(r.timeLimit())
	err = conclude(cmd, s)
	status, running := child.Leave()
	if running != 0 {
		cmd.PrintErrf("rdmatrace: the command is left running, untraced, as pid %d\n", running)
	}
	return status, err
}

// conclude ends a recording, and prints its diagnosis to the standard error.
func conclude(cmd *cobra.Command, s *session.Session) error {
	report, err := closeAndDiagnose(cmd, s)
	if report == nil {
		return err
	}
	cmd.PrintErrln()
	if printErr := writeReport(cmd.ErrOrStderr(), report); printErr != nil && !errors.Is(printErr, syscall.EPIPE) {
		err = errors.Join(err, fmt.Errorf("print the diagnosis: %w", printErr))
	}
	cmd.PrintErrf("\nThe trace is in %s.\n", text.Safe(s.Path()))
	return err
}

// closeAndDiagnose gives both a report and an error if the output failed part of the way.
// The report is nil if nothing can be read back.
func closeAndDiagnose(cmd *cobra.Command, s *session.Session) (*diagnose.Report, error) {
	readable, err := s.Close()
	if !readable {
		return nil, err
	}
	report, loadErr := loadReport(cmd, []string{s.Path()}, model.Options{})
	return report, cmp.Or(err, loadErr)
}
