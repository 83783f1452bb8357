package workload

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/verbs"
)

var testDevices = []verbs.Device{
	{Name: "hfi1_0", Driver: "hfi1"},
	{Name: "mlx5_0", Driver: "mlx5_core", Addr: netip.MustParseAddr("192.0.2.1"), MaxQPs: 100},
	{Name: "mlx5_1", Driver: "mlx5_core", Addr: netip.MustParseAddr("192.0.2.2"), MaxQPs: 100},
}

func TestChooseDevice(t *testing.T) {
	for want, options := range map[string]Options{
		"mlx5_0":                 {},
		"mlx5_1":                 {Listen: netip.MustParseAddrPort("192.0.2.2:7471")},
		"IPoIB":                  {Device: "hfi1_0"},
		"hfi1_0, mlx5_0, mlx5_1": {Device: "mlx5_9"},
	} {
		device, err := options.chooseDevice(testDevices)
		if err == nil && device.Name != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %s, %v; want %s", options, device.Name, err, want)
		}
	}
}

func TestBothEndsNeedTwiceTheQPs(t *testing.T) {
	remote := Options{Connect: netip.MustParseAddrPort("192.0.2.9:7471")}
	if err := remote.checkConnections(testDevices[1], "--threads", 60); err != nil {
		t.Errorf("one end: %v", err)
	}
	err := Options{}.checkConnections(testDevices[1], "--threads", 60)
	if err == nil || !strings.Contains(err.Error(), "needs 120 QPs, and mlx5_0 allows 100") {
		t.Errorf("both ends: got %v", err)
	}
}

func TestLoopbackOnHfi1IsPointedOut(t *testing.T) {
	var notices []string
	local := Options{Notice: func(line string) { notices = append(notices, line) }}
	remote := local
	remote.Connect = netip.MustParseAddrPort("192.0.2.9:7471")
	local.noteLoopback(testDevices[0])
	local.noteLoopback(testDevices[1])
	remote.noteLoopback(testDevices[0])
	if len(notices) != 1 || !strings.Contains(notices[0], "no interrupt") {
		t.Errorf("got %q, want one notice", notices)
	}
}

// These are refused before any device is looked for, so the test needs none.
func TestBadValues(t *testing.T) {
	pingPong := func(spoil func(*PingPong)) PingPong {
		p := PingPong{ClientOrder: Prepost, Op: Send, Threads: 1, Size: 8, RecvDepth: 1}
		spoil(&p)
		return p
	}
	for want, experiment := range map[string]interface{ Check(Options) error }{
		"--order":         pingPong(func(p *PingPong) { p.Order = "sideways" }),
		"--client-order":  pingPong(func(p *PingPong) { p.ClientOrder = "" }),
		"send, write or":  pingPong(func(p *PingPong) { p.Op = "atomic" }),
		"--size":          pingPong(func(p *PingPong) { p.Size = 0 }),
		"--recv-depth":    pingPong(func(p *PingPong) { p.RecvDepth = 0 }),
		"--min-rnr-timer": pingPong(func(p *PingPong) { p.MinRNRTimer = 32 }),
		"--iters":         pingPong(func(p *PingPong) { p.Rounds = -1 }),
		"--clients":       Burst{Backlog: 1},
		"--backlog":       Burst{Clients: 1},
		"--accept-delay":  Burst{Clients: 1, Backlog: 1, AcceptDelay: -1},
		"--threads":       Contention{Threads: []int{2, 0}, Op: Send, Size: 8},
		"send or write":   Contention{Threads: []int{1}, Op: Read, Size: 8},
	} {
		err := experiment.Check(Options{})
		if _, bad := errors.AsType[ValueError](err); !bad || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want a ValueError about %s", experiment, err, want)
		}
	}
}

func TestFirstCause(t *testing.T) {
	own, left := errors.New("out of memory"), fmt.Errorf("run: %w", verbs.ErrDisconnected)
	for _, c := range []struct{ client, server, want error }{
		{own, left, own}, {left, own, own}, {own, context.Canceled, own}, {nil, context.Canceled, nil},
	} {
		if got := firstCause(c.client, c.server); !errors.Is(got, c.want) {
			t.Errorf("firstCause(%v, %v) = %v", c.client, c.server, got)
		}
	}
}
