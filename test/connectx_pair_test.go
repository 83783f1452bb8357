package test

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func init() { onConnectXPair("loss-or-rnr", testLossOrRNRBetweenAdapters) }

// Three stalls of a second or two, between two hosts whose clocks differ.
func testLossOrRNRBetweenAdapters(t *testing.T, a, b *guest) {
	b.advanceWallClockAnHour()
	serving := a.start(`rdmatrace record -o server.rdt -- sh -ec '
		for port in 1 2 3 4; do pingpong --listen $IP --port $port >server$port; done'`)
	b.run(`rdmatrace record -o client.rdt -- sh -ec '
		pingpong --connect $PEER --port 1 --iters 100 >client1
		connectx lose after=50 count=7; pingpong --connect $PEER --port 2 --iters 100 >client2
		connectx lose-ack after=50 count=7; pingpong --connect $PEER --port 3 --iters 100 >client3
		pingpong --connect $PEER --port 4 --iters 100 --late 3 >client4'`)
	serving.wait()

	r := a.report("client.rdt", "server.rdt")
	r.wantComplete()
	wantSoundTraffic(r, "retransmit", "rnr-retry")
	wantAligned(t, r, time.Second)
	for port, cause := range map[int]string{2: "retransmit", 3: "retransmit", 4: "rnr-retry"} {
		client := b.printed(fmt.Sprint("client", port), "client.pid")
		stalls := slices.DeleteFunc(r.stalls(), func(f finding) bool { return f.Host != b.Name() || f.PID != client })
		confidence := map[string]string{"retransmit": "likely", "rnr-retry": "confirmed"}[cause]
		wantEachSays(t, r.wantSome(stalls, cause, confidence, fmt.Sprint("stall of client ", port)), 1, "mlx5_0")
	}
	healthy := b.printed("client1", "client.pid")
	wantSoundTraffic(&report{t: t, Findings: r.where(func(f finding) bool { return f.Host == a.Name() || f.PID == healthy })})
}
