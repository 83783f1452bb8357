package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/present/text"
	"github.com/rdmatrace/rdmatrace/internal/record/session"
	"github.com/rdmatrace/rdmatrace/trace"
	"github.com/rdmatrace/rdmatrace/tracer"
	"github.com/rdmatrace/rdmatrace/workload"
)

func init() { subcommands = append(subcommands, newRunCommand) }

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run pingpong|connect|contend",
		Short: "Reproduce a known kind of stall, and diagnose it",
		Long: "Run one of the built-in experiments on real verbs, trace it, and print its measurements and\n" +
			"the diagnosis. Both ends run on this host, unless --listen or --connect picks one.",
		Example: "  sudo rdmatrace run pingpong\n" +
			"  rdmatrace run contend --no-trace",
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usageErrorf("name an experiment: pingpong, connect or contend")
		},
	}
	cmd.AddCommand(newPingPongCommand(), newConnectCommand(), newContendCommand())
	return cmd
}

// experiment is what differs between the subcommands of run.
type experiment struct {
	check func(workload.Options) error
	// run writes its table to out, even if it fails part of the way.
	run func(ctx context.Context, options workload.Options, out io.Writer) error
	// ofSetUp is true if making connections is what it measures.
	ofSetUp bool
}

// runFlags are the flags that every experiment has.
type runFlags struct {
	record          recordFlags
	device          string
	listen, connect string
	timeout         time.Duration
	noTrace         bool
}

func (f *runFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.device, "device", "", "RDMA device `NAME` (default: the first that has an IP address)")
	flags.StringVar(&f.listen, "listen", "", "run only the server, on `ADDR:PORT`")
	flags.StringVar(&f.connect, "connect", "", "run only the client, against the server at `ADDR:PORT`")
	flags.DurationVar(&f.timeout, "timeout", 30*time.Second, "give up on a peer that is silent for this long")
	flags.BoolVar(&f.noTrace, "no-trace", false, "only measure: no trace, no diagnosis, and no need for root")
	f.record.register(cmd)
	cmd.MarkFlagsMutuallyExclusive("listen", "connect")
	cmd.MarkFlagsMutuallyExclusive("no-trace", "output")
}

func (f *runFlags) options() (workload.Options, error) {
	options := workload.Options{Device: f.device, Timeout: f.timeout, Stall: f.record.options.Stall}
	if err := f.record.check(); err != nil {
		return options, err
	}
	if err := f.record.checkStream(true); err != nil {
		return options, err
	}
	if f.timeout <= 0 {
		return options, usageErrorf("--timeout must be positive")
	}
	var err error
	if options.Listen, err = parseEndpoint("--listen", f.listen); err != nil {
		return options, err
	}
	if options.Connect, err = parseEndpoint("--connect", f.connect); err != nil {
		return options, err
	}
	if f.connect != "" && (options.Connect.Addr().IsUnspecified() || options.Connect.Port() == 0) {
		return options, usageErrorf("--connect needs the server's address and port, as in 192.0.2.1:7471")
	}
	return options, nil
}

// parseEndpoint reads ADDR:PORT, where ADDR may be a host name, or empty for every address.
func parseEndpoint(flag, value string) (netip.AddrPort, error) {
	if value == "" {
		return netip.AddrPort{}, nil
	}
	resolved, err := net.ResolveTCPAddr("tcp", value)
	if err != nil {
		return netip.AddrPort{}, usageErrorf("%s needs ADDR:PORT, as in 192.0.2.1:7471 (%v)", flag, err)
	}
	addr := resolved.AddrPort().Addr().Unmap()
	if !addr.IsValid() {
		addr = netip.IPv4Unspecified()
	}
	return netip.AddrPortFrom(addr, resolved.AddrPort().Port()), nil
}

// positiveIfSet refuses a limit of 0, which would silently mean no limit.
func positiveIfSet(cmd *cobra.Command, rounds int64, duration time.Duration) error {
	if cmd.Flags().Changed("iters") && rounds <= 0 {
		return usageErrorf("--iters must be at least 1, not %d", rounds)
	}
	if cmd.Flags().Changed("duration") && duration <= 0 {
		return usageErrorf("--duration must be positive, not %v", duration)
	}
	return nil
}

// noteIgnored names the flags that belong to the other end, so that one command line can serve both.
func noteIgnored(cmd *cobra.Command, otherEnd string, flags ...string) {
	var ignored []string
	for _, flag := range flags {
		if cmd.Flags().Changed(flag) {
			ignored = append(ignored, "--"+flag)
		}
	}
	if len(ignored) > 0 {
		cmd.PrintErrf("rdmatrace: ignoring %s, which the %s decides\n", strings.Join(ignored, ", "), otherEnd)
	}
}

func (f *runFlags) execute(cmd *cobra.Command, e experiment) error {
	options, err := f.options()
	if err != nil {
		return err
	}
	if err := e.check(options); err != nil {
		if _, bad := errors.AsType[workload.ValueError](err); bad {
			return usageErrorf("%w", err)
		}
		return err
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends the program at once.
	defer context.AfterFunc(ctx, stop)()
	if f.noTrace {
		_, err := measure(ctx, cmd, e, options)
		return err
	}
	return f.measureTraced(ctx, cmd, e, options)
}

// measureTraced follows the table with the diagnosis.
func (f *runFlags) measureTraced(ctx context.Context, cmd *cobra.Command, e experiment, options workload.Options) error {
	if err := tracer.Preflight(); err != nil {
		return fmt.Errorf("%w; or only measure, with --no-trace", err)
	}
	s, err := session.StartOnSelf(f.record.sessionOptions(cmd))
	if err != nil {
		return err
	}
	commit := sync.OnceFunc(s.Commit)
	// Removing a large file is slow, and must not hold up the events.
	started := sync.OnceFunc(func() { go commit() })
	options.Emit = func(events ...trace.Event) {
		started()
		s.Emit(events...)
	}
	measured, runErr := measure(ctx, cmd, e, options)
	if runErr != nil && !measured {
		// There is nothing to diagnose. A trace that -o named is kept, unless it would replace an older one.
		if f.record.output == "" {
			s.Discard()
		} else if s.Abandon() {
			return fmt.Errorf("%w; %s is left as it was", runErr, s.Path())
		}
		return runErr
	}
	commit()
	report, err := closeAndDiagnose(cmd, s)
	if report != nil {
		if measured {
			_, _ = fmt.Fprintln(cmd.OutOrStdout())
		}
		err = cmp.Or(err, printDiagnosis(cmd, report, e.ofSetUp || runErr != nil))
		cmd.PrintErrf("\nThe trace is in %s.\n", text.Safe(s.Path()))
	}
	return cmp.Or(runErr, err)
}

// printDiagnosis keeps an experiment from blaming its own set-up for what it measured.
func printDiagnosis(cmd *cobra.Command, report *diagnose.Report, withSetUp bool) error {
	if withSetUp {
		return printReport(cmd, report)
	}
	trimmed := report.WithoutSetUp()
	err := printReport(cmd, trimmed)
	if left := len(report.Findings) - len(trimmed.Findings); left > 0 {
		cmd.PrintErrf("\nLeft out: %s in the experiment's own set-up, which 'rdmatrace report' shows.\n", units.Count(left, "stall"))
	}
	return err
}

// measure runs an experiment until it ends or ctx does, and prints its table if it has one.
func measure(ctx context.Context, cmd *cobra.Command, e experiment, options workload.Options) (measured bool, err error) {
	status := newStatusLine(cmd.ErrOrStderr())
	options.Progress, options.Notice = status.show, status.notice
	var table strings.Builder
	columns := tabwriter.NewWriter(&table, 0, 0, 3, ' ', 0)
	err = e.run(ctx, options, columns)
	status.show("")
	if ctx.Err() != nil {
		interrupted.Store(true)
		status.notice("interrupted")
	}
	err = cmp.Or(err, columns.Flush())
	_, printErr := io.WriteString(cmd.OutOrStdout(), table.String())
	return table.Len() > 0, cmp.Or(err, printErr)
}

// statusLine is a line on a terminal that is rewritten as a run goes on.
type statusLine struct {
	mu       sync.Mutex
	out      io.Writer
	terminal bool
}

func newStatusLine(out io.Writer) *statusLine {
	file, isFile := out.(*os.File)
	return &statusLine{out: out, terminal: isFile && term.IsTerminal(int(file.Fd()))}
}

func (s *statusLine) show(line string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.terminal {
		_, _ = fmt.Fprint(s.out, "\r\x1b[K", line)
	}
}

func (s *statusLine) notice(line string) {
	s.show("")
	s.mu.Lock()
	defer s.mu.Unlock()
	_, _ = fmt.Fprintln(s.out, "rdmatrace:", line)
}

// writeRow adds a line to a table that is still in memory, and so cannot fail.
func writeRow(out io.Writer, cells ...string) {
	_, _ = io.WriteString(out, strings.Join(cells, "\t")+"\n")
}

// perSecond formats a rate, keeping a decimal where stalls have made it small.
func perSecond(count int64, elapsed time.Duration) string {
	rate := float64(count) / max(elapsed, time.Nanosecond).Seconds()
	if rate < 100 {
		return fmt.Sprintf("%.1f", rate)
	}
	return fmt.Sprintf("%.0f", rate)
}
