package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/workload"
)

func newConnectCommand() *cobra.Command {
	var (
		common runFlags
		b      workload.Burst
	)
	cmd := &cobra.Command{
		Use:   "connect",
		Short: "Time a burst of rdma_cm connections",
		Long: "Connect many clients to one server at the same moment, as the start of an MPI job does.\n" +
			"A request that finds the server's backlog full is dropped, and resent seconds later.",
		Example: "  sudo rdmatrace run connect --clients 8 --backlog 2\n" +
			"  sudo rdmatrace run connect --clients 4 --accept-delay 500ms",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return common.execute(cmd, experiment{ofSetUp: true, check: b.Check, run: func(ctx context.Context, o workload.Options, out io.Writer) error {
				if o.Listen.IsValid() {
					noteIgnored(cmd, "client", "clients")
				} else if o.Connect.IsValid() {
					noteIgnored(cmd, "server", "backlog", "accept-delay")
				}
				result, err := b.Run(ctx, o)
				writeBurstTable(out, result, o.Listen.IsValid())
				return err
			}})
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&b.Clients, "clients", 16, "`N` clients connect at once")
	flags.IntVar(&b.Backlog, "backlog", 1024, "the server listens with a backlog of `N`")
	flags.DurationVar(&b.AcceptDelay, "accept-delay", 0, "the server sits on each request for this long")
	common.register(cmd)
	return cmd
}

func writeBurstTable(out io.Writer, result workload.BurstResult, server bool) {
	times := result.Times
	if len(times) == 0 {
		return
	}
	percentile := func(p float64) string {
		return units.Duration(times[max(0, int(math.Ceil(p/100*float64(len(times))))-1)])
	}
	writeRow(out, "clients", "connected", "min", "p50", "p90", "p99", "max")
	writeRow(out, fmt.Sprint(result.Clients), fmt.Sprint(len(times)),
		percentile(0), percentile(50), percentile(90), percentile(99), percentile(100))

	heading := "rdma_connect to established"
	if server {
		heading = "request taken to established"
	}
	writeRow(out)
	writeRow(out, heading, "connections")
	const barWidth = 40
	for _, cluster := range clusters(times) {
		span := units.Duration(cluster[0])
		if last := units.Duration(cluster[len(cluster)-1]); last != span {
			span += " to " + last
		}
		bar := strings.Repeat("#", max(1, barWidth*len(cluster)/len(times)))
		writeRow(out, span, fmt.Sprintf("%-5d %s", len(cluster), bar))
	}
}

// clusters splits sorted times into rows that span at most a factor of ten, and at most two
// seconds, so that each resend gets a row of its own.
func clusters(times []time.Duration) [][]time.Duration {
	var rows [][]time.Duration
	first := 0
	for i, took := range times {
		if took > 10*times[first] || took > times[first]+2*time.Second {
			rows, first = append(rows, times[first:i]), i
		}
	}
	return append(rows, times[first:])
}
