package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

func init() {
	onPair("loss-or-rnr", only61, testLossOrRNR)
	onPair("run-pingpong", only61, testRunPair)
}

// Opcodes of the base transport header.
const (
	opcodeSend     = 0x04
	opcodeACK      = 0x11
	opcodeDatagram = 0x64
)

// losePacket is a script that drops one arriving RoCE packet with this opcode, after letting some pass.
// It must be the receiver that drops: rxe notices a drop on the way out, and resends at once.
func losePacket(opcode, after int) string {
	return fmt.Sprintf(`nft 'table ip lossy; delete table ip lossy; table ip lossy { chain input {
		type filter hook input priority 0; udp dport 4791 @th,64,8 %#x numgen inc mod 1000000 == %d drop; }; }'
		`, opcode, after)
}

func (g *guest) repairLinkAfterwards() {
	g.t.Cleanup(func() { g.run(`nft 'table ip lossy; delete table ip lossy'`) })
}

func (g *guest) advanceWallClockAnHour() {
	g.t.Cleanup(func() { g.run(`date -s '-1 hour'`) })
	g.run(`date -s '+1 hour'`)
}

// wantAligned checks that two hosts' clocks were aligned from their traffic.
func wantAligned(t *testing.T, r *report, within time.Duration) {
	t.Helper()
	if len(r.Hosts) != 2 {
		t.Fatalf("the report has %d hosts, want 2", len(r.Hosts))
	}
	bound := max(r.Hosts[0].ClockError, r.Hosts[1].ClockError)
	if bound <= 0 || bound >= within {
		t.Errorf("the clocks agree to within %v, want under %v", bound, within)
	}
}

// Three stalls of about two seconds, which only evidence tells apart.
func testLossOrRNR(t *testing.T, a, b *guest) {
	a.repairLinkAfterwards()
	b.repairLinkAfterwards()
	b.advanceWallClockAnHour()
	serving := a.start(`cat >server.sh <<-'SCRIPT'
		` + losePacket(opcodeSend, 3) + `pingpong --listen $IP --port 1 >server1
		pingpong --listen $IP --port 2 >server2
		pingpong --listen $IP --port 3 >server3
		SCRIPT
		rdmatrace record -o server.rdt -- sh -e server.sh`)
	b.run(`cat >client.sh <<-'SCRIPT'
		pingpong --connect $PEER --port 1 --iters 200 >client1
		` + losePacket(opcodeACK, 3) + `pingpong --connect $PEER --port 2 --iters 200 >client2
		pingpong --connect $PEER --port 3 --iters 200 --late 3 >client3
		SCRIPT
		rdmatrace record -o client.rdt -- sh -e client.sh`)
	serving.wait()

	r := a.report("client.rdt", "server.rdt")
	r.wantComplete()
	wantSoundTraffic(r, "retransmit", "rnr-retry")
	wantAligned(t, r, 5*time.Millisecond)
	for i, want := range []struct{ cause, timer, otherEnd string }{
		{"retransmit", "timeout 19 = 2147.48 ms", "The message was lost"},
		{"retransmit", "timeout 19 = 2147.48 ms", "The ACK was lost"},
		{"rnr-retry", "655.36 ms", a.namesServer("server3")},
	} {
		client := b.printed(fmt.Sprint("client", i+1), "client.pid")
		others := func(f finding) bool { return f.Host != b.Name() || f.PID != client }
		stalls := r.wantSome(slices.DeleteFunc(r.stalls(), others), want.cause, "confirmed", fmt.Sprint("stall of client ", client))
		wantEachSays(t, stalls, 1, want.timer, want.otherEnd)
		wantConsequenceOn(t, r, a, stalls[0])
	}
	alone := a.report("client.rdt")
	wantEachSays(t, alone.wantStalls("retransmit", "confirmed"), 2, "takes the receiver's view")
}

// wantConsequenceOn checks that the healthy end's wait points at the stall that held it up.
func wantConsequenceOn(t *testing.T, r *report, healthy *guest, root finding) {
	t.Helper()
	if len(r.where(func(f finding) bool {
		return f.Host == healthy.Name() && f.Cause == "peer-late" && f.CausedBy != nil && *f.CausedBy == root.ID
	})) == 0 {
		t.Errorf("no wait on %s is caused by finding %d", healthy.Name(), root.ID)
	}
}

// Without driver probes, the handshake and the workload's stamps align the clocks, as they do on mlx5.
// It is the rounds of prepost, which never stalls, that give enough of them.
func testRunPair(t *testing.T, a, b *guest) {
	b.advanceWallClockAnHour()
	serving := a.start(runPrelude + `serve pingpong --listen $IP:7471 --no-driver-probes -o server.rdt
		touch listening; wait $server`)
	b.run(`await test -e listening
		rdmatrace run pingpong --connect $PEER:7471 --iters 400 --no-driver-probes -o client.rdt ` + untilStalled)
	serving.wait()
	wantRow(t, a.read("server.out"), "prepost", 400)

	r := a.report("server.rdt", "client.rdt")
	r.wantComplete()
	wantSoundTraffic(r, "rnr-retry")
	wantAligned(t, r, 5*time.Millisecond)
	for _, f := range r.wantStalls("rnr-retry", byLuck) {
		if f.Host != b.Name() || !strings.Contains(f.Summary, "server (pid") {
			t.Errorf("finding %d is on %s and says %q, want the client's, naming the server", f.ID, f.Host, f.Summary)
		}
	}
}
