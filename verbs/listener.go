//go:build linux && cgo

package verbs

// #include "conn.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"
)

// Listener receives connection requests.
type Listener struct {
	conn *Conn
	addr netip.AddrPort
}

// Listen listens on addr, or on a free port if its port is 0. The kernel drops any request that
// finds backlog others waiting for Next.
func Listen(addr netip.AddrPort, backlog int) (*Listener, error) {
	conn, err := openConn(nil)
	if err != nil {
		return nil, err
	}
	if err = conn.bind(addr); err == nil {
		err = errorOf(C.rt_conn_listen(conn.c, C.int(backlog)))
	}
	if err == nil {
		return &Listener{conn, netip.AddrPortFrom(addr.Addr(), localPort(conn.c.id))}, nil
	}
	conn.Close()
	switch {
	case errors.Is(err, unix.EADDRINUSE):
		err = errors.New("the port is in use: choose another")
	case errors.Is(err, unix.ENODEV), errors.Is(err, unix.EADDRNOTAVAIL):
		err = errors.New("no RDMA device of this host has that address: see 'rdma link' and 'ip address'")
	}
	return nil, fmt.Errorf("cannot listen on %v: %w", addr, err)
}

// Addr is the address that clients connect to.
func (l *Listener) Addr() netip.AddrPort { return l.addr }

// Next waits for a request, and returns it with its private data. The caller accepts or rejects it.
func (l *Listener) Next(ctx context.Context) (*Conn, []byte, error) {
	request, err := l.conn.expect(ctx, C.RDMA_CM_EVENT_CONNECT_REQUEST)
	if err != nil {
		return nil, nil, err
	}
	conn, err := openConn(request.id)
	return conn, privateData(request), err
}

// Close stops listening. Connections that were accepted live on.
func (l *Listener) Close() { l.conn.Close() }
