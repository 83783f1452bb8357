package test

import (
	"fmt"
	"strings"
	"testing"
)

func init() { onGuest("live", only61, testLive) }

// testLive ends its hang only once the recorder has told of it, so news that came at the end would never come.
func testLive(t *testing.T, g *guest) {
	g.run(`
		rdmatrace record -o t.rdt -- sh -c '
			wakeup never-rearmed --hang 1000 --limit 0 >hang.out &
			until grep -q "has been waiting.*missed-wakeup" record.log; do sleep 0.2; done
			kill -ALRM $!
			wait $! && pingpong --iters 40 --pause-ms 120 >idle.out' 2>record.log`)
	news, _, _ := strings.Cut(g.read("record.log"), "\n\n")
	wantContains(t, news, fmt.Sprintf("client (pid %d,", g.printed("hang.out", "client.pid")))

	server := g.printed("idle.out", "server.pid")
	idle := g.report("t.rdt").where(func(f finding) bool { return f.PID == server && f.Cause == "peer-late" })
	// The silence between two lines doubles from 5 s, so even a slow guest has few.
	if lines := strings.Count(news, "\n") + 1; len(idle) < 30 || lines > len(idle)/2 {
		t.Errorf("%d lines of news, with %d idle waits:\n%s", lines, len(idle), news)
	}
}
