package test

import (
	"slices"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab"
)

func init() { onConnectX("devx", only61, testDEVX) }

// UCX opens a DEVX context for either transport, and makes DEVX QPs only for rc_mlx5. The first pair is
// older than both recordings, and the second of those traces none of it. Its client has a verbs QP too.
func testDEVX(t *testing.T, g *guest) {
	hostShell(t, "testdata", "cc -shared -fPIC -Wall -Werror verbs_qp.c -libverbs -o "+lab.Quote(g.path("verbs_qp.so")))
	buildSudden(t, g)
	g.run(recorderFunctions + suddenEnds + `
		export UCX_IB_GID_INDEX=3
		start() {
			ucx_perftest -p $1 &>$2-server & server=$!
			await_tcp $1
			LD_PRELOAD=$5 ucx_perftest $IP -p $1 -t am_lat -x $3 -d mlx5_0:1 -n $4 -w 5 &>$2 & client=$!
			printf 'server=%s\nclient=%s\n' $server $client >$2.pids
		}
		start 13337 older rc_mlx5 1000000000 $PWD/verbs_qp.so
		await grep -q 'thread 0' older
		older="$server $client"
		kill -STOP $older
		begin_sudden

		attach_recorder t -a
		start 13338 verbs rc_verbs 20
		wait $client; wait $server
		start 13339 devx rc_mlx5 20
		wait $client; wait $server
		end_sudden
		stop_recorder t

		rdmatrace record -o stranger.rdt -- true
		kill -KILL $older`)
	events := g.counterEvents("t.rdt")
	for _, c := range []struct {
		run, end string
		want     []string
	}{
		{"older", "server", []string{"data-path-hidden"}},
		{"older", "client", []string{"some-qps-hidden"}},
		{"verbs", "server", nil},
		{"verbs", "client", nil},
		{"devx", "server", nil},
		{"devx", "client", nil},
	} {
		var topics []string
		for _, note := range events.ofKind("note") {
			if note.PID == g.printed(c.run+".pids", c.end) {
				topics = append(topics, note.Topic)
			}
		}
		if !slices.Equal(topics, c.want) {
			t.Errorf("the %s %s has notes on %v, want %v", c.run, c.end, topics, c.want)
		}
	}
	if wrong := events.ofKind("sample").where(func(e counterEvent) bool { return e.OtherQPs >= 0 && e.OtherQPs != 2 }); len(wrong) > 0 {
		t.Errorf("only the two older DEVX QPs are not traced, but got %+v", wrong)
	}
	wantUCXPair(t, g, "verbs", 0)
	wantUCXPair(t, g, "devx", 1)
	wantSuddenEnds(t, g)

	stranger := g.counterEvents("stranger.rdt")
	samples := stranger.ofKind("sample").where(func(e counterEvent) bool { return e.OtherQPs >= 0 })
	wrong := samples.where(func(e counterEvent) bool { return e.OtherQPs != 2 })
	if len(samples) == 0 || len(wrong) > 0 || len(stranger.notes("DEVX")) > 0 {
		t.Errorf("beside two DEVX QPs that are not traced, got %+v and %+v", samples, stranger.ofKind("note"))
	}
}

// wantUCXPair requires two RC QPs with shared receive queues, which name each other and whose queues could be read.
func wantUCXPair(t *testing.T, g *guest, run string, devx int) {
	t.Helper()
	pids := []int{g.printed(run+".pids", "server"), g.printed(run+".pids", "client")}
	events := g.eventsOfQP("t.rdt", pids...)
	for i, pid := range pids {
		own, other := events[pid], events[pids[1-i]]
		if len(own) == 0 || len(other) == 0 {
			t.Fatalf("%s: pid %d or its peer has no QP", run, pid)
		}
		has := func(fits func(objectEvent) bool) bool { return slices.ContainsFunc(own, fits) }
		if qp := own[0]; qp.Type != "RC" || qp.DEVX != devx || qp.SharedQueue == 0 || own[len(own)-1].Kind != "qp_destroy" ||
			!has(func(e objectEvent) bool { return e.DestQPN == other[0].QPN && e.DestGID != "" }) ||
			has(func(e objectEvent) bool {
				return e.Why != "" && e.Why != "none" || e.Kind == "error_entry" && e.Status != "flushed"
			}) {
			t.Errorf("%s: pid %d has %+v", run, pid, own)
		}
	}
}
