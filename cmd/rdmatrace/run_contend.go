package main

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/workload"
)

func newContendCommand() *cobra.Command {
	var (
		common runFlags
		c      workload.Contention
	)
	cmd := &cobra.Command{
		Use:   "contend",
		Short: "Time ibv_post_send when many threads post",
		Long: "Time the post call itself, for each number of threads, in three designs:\n\n" +
			"  shared-qp       every thread posts to one QP\n" +
			"  qp-per-thread   each thread has a QP and a CQ of its own\n" +
			"  one-poster      one QP: the threads hand their requests to one more, which posts them",
		Example: "  rdmatrace run contend --no-trace --threads 1,2,5,10",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := positiveIfSet(cmd, c.Rounds, c.Duration); err != nil {
				return err
			}
			return common.execute(cmd, experiment{check: c.Check, run: func(ctx context.Context, o workload.Options, out io.Writer) error {
				if o.Listen.IsValid() {
					noteIgnored(cmd, "client", "threads", "op", "size", "iters", "duration")
				}
				results, err := c.Run(ctx, o)
				writeContentionTable(out, results)
				return err
			}})
		},
	}
	flags := cmd.Flags()
	flags.IntSliceVar(&c.Threads, "threads", []int{1, 2, 5, 10}, "the numbers of threads to compare, as `N,N,...`")
	flags.StringVar((*string)(&c.Op), "op", string(workload.Write), "`OP` to post: send or write")
	flags.IntVar(&c.Size, "size", 8, "`BYTES` in a message")
	flags.Int64Var(&c.Rounds, "iters", 0, "stop each case after `N` posts a thread")
	flags.DurationVar(&c.Duration, "duration", 0, "stop each case after this long (default 1s, without --iters)")
	common.register(cmd)
	return cmd
}

func writeContentionTable(out io.Writer, results []workload.ContentionResult) {
	if len(results) == 0 {
		return
	}
	writeRow(out, "threads", "design", "posts", "posts/s", "post p50", "p99", "p99.9", "max")
	for _, r := range results {
		writeRow(out, fmt.Sprint(r.Threads), string(r.Design), fmt.Sprint(r.Rounds), perSecond(r.Rounds, r.Elapsed),
			units.Duration(r.P50), units.Duration(r.P99), units.Duration(r.P999), units.Duration(r.Max))
	}
	if conclusion := concludeContention(results); conclusion != "" {
		writeRow(out)
		writeRow(out, conclusion)
	}
}

// concludeContention sets the shared QP against the other designs, at the most threads that ran in more than one.
func concludeContention(results []workload.ContentionResult) (conclusion string) {
	most := 0
	for _, shared := range results {
		if shared.Design != workload.SharedQP || shared.Threads <= most || shared.Rounds == 0 {
			continue
		}
		var others []string
		for _, other := range results {
			if other.Threads == shared.Threads && other.Design != shared.Design && other.Rounds > 0 {
				rate := float64(other.Rounds) / float64(shared.Rounds) * shared.Elapsed.Seconds() / max(other.Elapsed, 1).Seconds()
				others = append(others, fmt.Sprintf("  %s: %s, at %.2f times the rate.", other.Design, units.Duration(other.P99), rate))
			}
		}
		if len(others) > 0 {
			most, conclusion = shared.Threads, fmt.Sprintf("With %s on a shared QP, 99%% of posts took at most %s.\n%s",
				units.Count(shared.Threads, "thread"), units.Duration(shared.P99), strings.Join(others, "\n"))
		}
	}
	return conclusion
}
