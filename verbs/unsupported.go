//go:build !linux || !cgo

package verbs

import (
	"context"
	"errors"
	"net/netip"
)

var errUnsupported = errors.New("this build cannot run RDMA workloads: they need Linux, and a build with cgo")

// Conn is one end of a reliable connection.
type Conn struct{}

// Listener receives connection requests.
type Listener struct{}

// Devices lists this host's RDMA devices.
func Devices() ([]Device, error) { return nil, errUnsupported }

// Listen listens on an address.
func Listen(netip.AddrPort, int) (*Listener, error) { return nil, errUnsupported }

// Resolve finds the device and route that lead to a server.
func Resolve(context.Context, netip.Addr, netip.AddrPort) (*Conn, error) { return nil, errUnsupported }

// Addr is the address that clients connect to.
func (*Listener) Addr() netip.AddrPort { return netip.AddrPort{} }

// Next waits for a request.
func (*Listener) Next(context.Context) (*Conn, []byte, error) { return nil, nil, errUnsupported }

// Close stops listening.
func (*Listener) Close() {}

// Prepare creates the queues.
func (*Conn) Prepare(Queues) error { return errUnsupported }

// Connect sends a request.
func (*Conn) Connect([]byte) error { return errUnsupported }

// Accept answers a request.
func (*Conn) Accept([]byte) error { return errUnsupported }

// Reject refuses a request.
func (*Conn) Reject(string) {}

// Established waits for the handshake to end.
func (*Conn) Established(context.Context) ([]byte, error) { return nil, errUnsupported }

// Disconnected waits for the peer to close its end.
func (*Conn) Disconnected(context.Context) error { return errUnsupported }

// Close disconnects.
func (*Conn) Close() {}

// Run runs the loop.
func (Loop) Run(context.Context, []*Conn) (Timings, error) { return Timings{}, errUnsupported }

// Flood times posts from many threads.
func (Loop) Flood(context.Context, []*Conn, int, bool) (Timings, error) {
	return Timings{}, errUnsupported
}
