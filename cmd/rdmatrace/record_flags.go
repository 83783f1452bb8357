package main

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/safefile"
	"github.com/rdmatrace/rdmatrace/internal/record/ranks"
	"github.com/rdmatrace/rdmatrace/internal/record/session"
	"github.com/rdmatrace/rdmatrace/tracer"
)

// smallestTrace leaves room for the header and the host's facts.
const smallestTrace = 64 << 10

// recordFlags are the flags of every command that records.
type recordFlags struct {
	output string
	// path is output with its placeholders filled in.
	path    string
	force   bool
	maxSize string
	options tracer.Options
	// live is whether stalls are told of while they last.
	live bool
}

// registerTrace adds the flags that even the shortest recording has.
func (f *recordFlags) registerTrace(cmd *cobra.Command, outputHelp string) {
	flags := cmd.Flags()
	flags.StringVarP(&f.output, "output", "o", "", outputHelp)
	flags.BoolVar(&f.force, "force", false, "replace FILE if it exists")
	flags.DurationVar(&f.options.Stall, "stall", model.DefaultThreshold, "shortest wait that counts as a stall")
}

func (f *recordFlags) register(cmd *cobra.Command) {
	f.registerTrace(cmd, "write the trace to `FILE`, where %h is the host, %p the pid and %r the rank; - is standard output (default: rdmatrace-DATE-TIME.rdt)")
	flags := cmd.Flags()
	flags.BoolVar(&f.options.StallsOnly, "stalls-only", false, "keep detail only around stalls, and histograms of the rest")
	flags.BoolVar(&f.options.NoDriverProbes, "no-driver-probes", false, "leave the drivers alone, and judge retries by counters, as on mlx5")
	flags.BoolVar(&f.options.QPCounters, "qp-counters", false, "bind mlx5's per-QP counters to the traced QPs while recording")
	flags.StringVar(&f.maxSize, "max-size", "", "keep the trace within `SIZE`, such as 500M")
}

// check turns the flags into the tracer's options.
func (f *recordFlags) check() (err error) {
	if f.options.Stall < 100*time.Microsecond {
		return usageErrorf("--stall must be at least 100us, such as 10ms")
	}
	if f.maxSize != "" {
		if f.options.MaxSize, err = parseSize(f.maxSize); err != nil || f.options.MaxSize < smallestTrace {
			return usageErrorf("--max-size %q: give a size of at least 64K, such as 500M or 2G", f.maxSize)
		}
	}
	hostName, _ := os.Hostname()
	if f.path, err = ranks.Expand(f.output, hostName, os.Getpid(), ranks.Detect(os.Getenv)); err != nil {
		return usageErrorf("--output: %w", err)
	}
	if isStdout(f.path) {
		f.path = "/dev/stdout"
	}
	f.options.Version = toolVersion()
	return nil
}

// checkStream refuses a standard stream that would not carry the trace alone. It is valid after check.
func (f *recordFlags) checkStream(outputInUse bool) error {
	switch fd, is := safefile.Descriptor(f.path); {
	case !is || fd > 2:
		return nil
	case fd != 1:
		return usageErrorf("-o %s: that stream has another use; name a file, or - for the standard output", f.output)
	case outputInUse:
		return usageErrorf("-o %s: the command's own output would be mixed into the trace; name a file, or a pipe as in -o >(ssh HOST 'cat >app.rdt')", f.output)
	case term.IsTerminal(fd):
		return usageErrorf("-o %s: a trace is binary; pipe or redirect it, or name a file", f.output)
	case sameFile("/dev/stdout", "/dev/stderr") && !sameFile("/dev/stdout", os.DevNull):
		return usageErrorf("-o %s: messages would be mixed into the trace; send the standard error elsewhere", f.output)
	}
	return nil
}

// parseSize takes bytes, or binary multiples: 64K, 500MB, 2GiB.
func parseSize(size string) (int64, error) {
	digits := strings.TrimSuffix(strings.TrimSuffix(strings.ToUpper(size), "B"), "I")
	unit := 1.0
	if n := len(digits); n > 0 {
		if power := strings.IndexByte("KMGT", digits[n-1]); power >= 0 {
			digits, unit = digits[:n-1], float64(int64(1)<<(10*(power+1)))
		}
	}
	number, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	if err != nil || !(number >= 0 && number*unit < 1<<62) {
		return 0, errors.New("not a size")
	}
	return int64(number * unit), nil
}

// sessionOptions is valid after check.
func (f *recordFlags) sessionOptions(cmd *cobra.Command) session.Options {
	return session.Options{Tracer: f.options, Path: f.path, Force: f.force, Live: f.live, Messages: cmd.ErrOrStderr()}
}
