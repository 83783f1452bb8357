package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/workload"
)

func newPingPongCommand() *cobra.Command {
	var (
		common runFlags
		p      workload.PingPong
		wait   string
	)
	cmd := &cobra.Command{
		Use:   "pingpong",
		Short: "Compare three orders of posting and waiting in a ping-pong",
		Long: "Bounce a message between two ends, with the server in each of three orders:\n\n" +
			"  overlap    post the send, post the receive, wait for both\n" +
			"  lockstep   post the receive, wait, post the send, wait\n" +
			"  prepost    post the receive before the send that invites the reply\n\n" +
			"In the first two a message can arrive before its receive is posted, and then the sender\n" +
			"waits for the RNR timer. No delay is injected.",
		Example: "  sudo rdmatrace run pingpong\n" +
			"  sudo rdmatrace run pingpong --order lockstep --iters 600 -o lockstep.rdt\n" +
			"  rdmatrace run pingpong --no-trace --listen :7471             # on one host\n" +
			"  rdmatrace run pingpong --no-trace --connect 192.0.2.1:7471   # on the other",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if wait != "event" && wait != "poll" {
				return usageErrorf("--wait must be event or poll, not %q", wait)
			}
			if err := positiveIfSet(cmd, p.Rounds, p.Duration); err != nil {
				return err
			}
			p.BusyPoll = wait == "poll"
			return common.execute(cmd, experiment{check: p.Check, run: func(ctx context.Context, o workload.Options, out io.Writer) error {
				if o.Listen.IsValid() {
					noteIgnored(cmd, "client", "client-order", "op", "threads", "size", "iters", "duration", "max-stalls")
				}
				results, err := p.Run(ctx, o)
				writePingPongTable(out, results, o)
				return err
			}})
		},
	}
	flags := cmd.Flags()
	flags.StringVar((*string)(&p.Order), "order", "", "the server's `ORDER`: overlap, lockstep or prepost (default: each in turn)")
	flags.StringVar((*string)(&p.ClientOrder), "client-order", string(workload.Prepost), "the client's `ORDER`")
	flags.StringVar((*string)(&p.Op), "op", string(workload.Send), "`OP`: send, or write or read, which need no receive and have no order")
	flags.StringVar(&wait, "wait", "event", "`HOW` to wait: event sleeps in ibv_get_cq_event, poll spins")
	flags.IntVar(&p.Threads, "threads", 1, "`N` threads at each end, with a connection each, in step")
	flags.IntVar(&p.Size, "size", 8, "`BYTES` in a message")
	flags.Int64Var(&p.Rounds, "iters", 0, "stop each order after `N` rounds a thread")
	flags.DurationVar(&p.Duration, "duration", 0, "stop each order after this long (default 10s, without --iters)")
	flags.Int64Var(&p.MaxStalls, "max-stalls", 0, "stop each order sooner, once it has had `N` stalls")
	flags.IntVar(&p.RecvDepth, "recv-depth", 1, "keep up to `N` receives posted")
	flags.IntVar(&p.MinRNRTimer, "min-rnr-timer", 0, "RNR timer `CODE`: 1 is 0.01 ms, 12 is 0.64 ms, 31 is 491.52 ms (default 0, 655.36 ms)")
	common.register(cmd)
	return cmd
}

func writePingPongTable(out io.Writer, results []workload.PingPongResult, o workload.Options) {
	if len(results) == 0 {
		return
	}
	heading := "order"
	if op := workload.Op(results[0].Name); op == workload.Write || op == workload.Read {
		heading = "op"
	}
	writeRow(out, heading, "rounds", "rounds/s", "p50", "p99", "p99.9", "max", "stalls ("+units.Duration(o.Stall)+" or more)")
	for _, r := range results {
		writeRow(out, r.Name, fmt.Sprint(r.Rounds), perSecond(r.Rounds, r.Elapsed),
			units.Duration(r.P50), units.Duration(r.P99), units.Duration(r.P999), units.Duration(r.Max), fmt.Sprint(r.Stalls))
	}
}
