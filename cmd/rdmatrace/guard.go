package main

import (
	"fmt"
	"math"
	"os"
	"os/signal"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/rdmatrace/rdmatrace/internal/base/safefile"
)

// defaultMemoryLimit holds where GOMEMLIMIT is not set.
const defaultMemoryLimit = 4 << 30

// readers are the commands that take traces from strangers.
var readers = []string{"report", "timeline", "export", "bundle", "compare"}

// guardReaders makes the readers give up, and leave no file behind, on a signal or at the memory
// limit. The format's own limits are not enough: a few well-formed bytes can claim a million stalls.
// The process must exit once a guarded command has returned, since its work may still be running.
func guardReaders(root *cobra.Command) *cobra.Command {
	for _, cmd := range root.Commands() {
		if run := cmd.RunE; slices.Contains(readers, cmd.Name()) {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				return guard(func() error { return run(cmd, args) })
			}
		}
	}
	return root
}

func guard(work func() error) error {
	if debug.SetMemoryLimit(-1) == math.MaxInt64 {
		debug.SetMemoryLimit(defaultMemoryLimit)
	}
	limit := debug.SetMemoryLimit(-1)
	signals := make(chan os.Signal, 1)
	for _, fatal := range []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP} {
		if !signal.Ignored(fatal) {
			signal.Notify(signals, fatal)
		}
	}
	defer safefile.Abandon()

	done := make(chan error, 1)
	go func() { done <- work() }()
	for tick := time.Tick(20 * time.Millisecond); ; {
		select {
		case err := <-done:
			return err
		case fatal := <-signals:
			interrupted.Store(true)
			return exitError{status: 128 + int(fatal.(syscall.Signal))}
		case <-tick:
			// Stop short of the limit, near which the garbage collector would run without pause.
			if liveHeap() > limit/4*3 {
				return fmt.Errorf("these traces need more than the limit of %d MiB of memory: give fewer, a longer --stall, or --since and --until; "+
					"if you trust them, raise the limit, as in GOMEMLIMIT=16GiB", limit>>20)
			}
		}
	}
}

func liveHeap() int64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}
