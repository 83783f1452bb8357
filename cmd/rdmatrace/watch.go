package main

import (
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/rdmatrace/rdmatrace/internal/present/text"
	"github.com/rdmatrace/rdmatrace/internal/record/launch"
	"github.com/rdmatrace/rdmatrace/internal/record/session"
)

func init() { subcommands = append(subcommands, newWatchCommand) }

const (
	// Readings are 100 ms apart, and two must agree, so a stop this long is always seen.
	watchThreshold = 250 * time.Millisecond
	// smallestFolder leaves room for a finding's segment and the one being written.
	smallestFolder = 64 << 10
)

type watchCommand struct {
	options session.WatchOptions
	keep    string
}

func newWatchCommand() *cobra.Command {
	w := &watchCommand{}
	cmd := &cobra.Command{
		Use:   "watch --dir DIR [flags]",
		Short: "Keep watch for stalls, at a cost that lets it stay on",
		Long: "Record every process into a folder of bounded size, until a signal ends it. While all is well there is no\n" +
			"probe on the data path. Each finding gets a line on the standard error, and 'rdmatrace report DIR' has the rest.",
		Example: "  sudo rdmatrace watch --dir /var/lib/rdmatrace\n" +
			"  sudo rdmatrace watch --dir /var/lib/rdmatrace --on-finding /usr/local/bin/page-us\n" +
			"  sudo rdmatrace watch --dir /var/lib/rdmatrace --metrics /var/lib/prometheus/node-exporter/rdmatrace.prom",
		Args: cobra.NoArgs,
		RunE: w.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&w.options.Dir, "dir", "", "keep the recording in the folder `DIR`, which is made if need be")
	flags.StringVar(&w.keep, "keep", "1GiB", "keep the recording within `SIZE`; what holds no finding goes first")
	flags.DurationVar(&w.options.Tracer.Stall, "stall", watchThreshold, "shortest wait that counts as a stall")
	flags.StringVar(&w.options.Tracer.Cgroup, "cgroup", "", "watch only the processes in the cgroup `PATH` and beneath it")
	flags.StringVar(&w.options.OnFinding, "on-finding", "", "run the shell `COMMAND` for a finding, with its JSON on the standard input")
	flags.StringVar(&w.options.Metrics, "metrics", "", "keep `FILE` up to date for node_exporter's textfile collector")
	return cmd
}

func (w *watchCommand) check(cmd *cobra.Command) (err error) {
	options, given := &w.options, cmd.Flags().Changed
	options.Keep, err = parseSize(w.keep)
	switch {
	case options.Dir == "":
		return usageErrorf("name a folder to record into, as in --dir /var/lib/rdmatrace")
	case err != nil || options.Keep < smallestFolder:
		return usageErrorf("--keep %q: give a size of at least 64K, such as 500M or 2G", w.keep)
	case options.Tracer.Stall < time.Millisecond:
		return usageErrorf("--stall must be at least 1ms, such as 250ms")
	case given("on-finding") && strings.TrimSpace(options.OnFinding) == "":
		return usageErrorf("--on-finding needs a command, such as 'logger -t rdma'")
	case given("metrics") && (options.Metrics == "" || options.Metrics == "-" || strings.HasSuffix(options.Metrics, ".rdt")):
		return usageErrorf("--metrics needs the name of a file, such as rdmatrace.prom")
	}
	options.Messages, options.Tracer.Version = cmd.ErrOrStderr(), toolVersion()
	// The hook's command may hold a secret, such as a webhook's address, and a trace is passed around.
	options.Tracer.Command = withoutHook(os.Args)
	if options.Tracer.All = !given("cgroup"); !options.Tracer.All {
		options.Tracer.Cgroup, err = launch.CheckCgroup(options.Tracer.Cgroup)
	}
	return err
}

func withoutHook(arguments []string) (shown []string) {
	const flag, hidden = "--on-finding", "COMMAND"
	for i, argument := range arguments {
		if strings.HasPrefix(argument, flag+"=") {
			argument = flag + "=" + hidden
		} else if i > 0 && arguments[i-1] == flag {
			argument = hidden
		}
		shown = append(shown, argument)
	}
	return shown
}

func (w *watchCommand) run(cmd *cobra.Command, _ []string) error {
	if err := w.check(cmd); err != nil {
		return err
	}
	// A closed standard error must not end the watch.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := launch.Interruptions()
	watch, err := session.StartWatch(w.options)
	if err != nil {
		return err
	}
	if w.options.Tracer.Stall < watchThreshold {
		cmd.PrintErrf("rdmatrace: warning: a stall under %v may be missed, unless it follows a longer one\n", watchThreshold)
	}
	cmd.PrintErrf("rdmatrace: recording to %s; press Ctrl-C to stop\n", text.Safe(w.options.Dir))
	stop := make(chan struct{})
	go func() {
		defer close(stop)
		select {
		case <-signals:
			interrupted.Store(true)
		case <-launch.Removed(w.options.Tracer.Cgroup):
		}
		signal.Stop(signals)
	}()
	return watch.Run(stop)
}
