//go:build linux && cgo

package verbs

/*
#include <stdlib.h>
#include "conn.h"
*/
import "C"

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"unsafe"
)

const (
	resolveTimeoutMS = 2000
	// InfiniBand leaves this much room for private data in a request and in a reject.
	maxRequestData = 56
	maxRejectData  = 148
	// A reply begins with the address and key of the server's window.
	windowBytes = 12
)

// Conn is one end of a reliable connection. It is not safe for concurrent use.
type Conn struct {
	c        *C.struct_rt_conn
	events   *os.File
	accepted bool
	peerLeft bool
	rnrTimer int
}

// openConn adopts the identifier of a request, or creates one if request is nil.
func openConn(request *C.struct_rdma_cm_id) (*Conn, error) {
	if err := loadLibraries(); err != nil {
		return nil, err
	}
	conn := &Conn{c: (*C.struct_rt_conn)(C.malloc(C.sizeof_struct_rt_conn))}
	*conn.c = C.struct_rt_conn{}
	err := errorOf(C.rt_conn_open(conn.c, request))
	if err == nil {
		conn.events, err = watchChannel(conn.c.events)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func (c *Conn) bind(addr netip.AddrPort) error {
	storage := sockaddr(addr)
	if storage == nil {
		return errors.New("no address given")
	}
	return errorOf(C.rt_conn_bind(c.c, storage))
}

// Resolve finds the device and route that lead to a server. The address from may be left zero.
func Resolve(ctx context.Context, from netip.Addr, to netip.AddrPort) (*Conn, error) {
	if !to.IsValid() {
		return nil, errors.New("no address given")
	}
	conn, err := openConn(nil)
	if err != nil {
		return nil, err
	}
	if err := conn.resolve(ctx, netip.AddrPortFrom(from, 0), to); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func (c *Conn) resolve(ctx context.Context, from, to netip.AddrPort) error {
	if err := errorOf(C.rt_conn_resolve_address(c.c, sockaddr(from), sockaddr(to), resolveTimeoutMS)); err != nil {
		return err
	}
	if _, err := c.expect(ctx, C.RDMA_CM_EVENT_ADDR_RESOLVED); err != nil {
		return err
	}
	if err := errorOf(C.rt_conn_resolve_route(c.c, resolveTimeoutMS)); err != nil {
		return err
	}
	_, err := c.expect(ctx, C.RDMA_CM_EVENT_ROUTE_RESOLVED)
	return err
}

// Prepare creates the queues and registers the memory. It comes before Connect or Accept.
func (c *Conn) Prepare(q Queues) error {
	if c.c.pd != nil || q.Size < 0 || q.SendDepth < 1 || q.RecvDepth < 1 || q.Posted < 0 || (q.Size == 0 && q.Posted > 0) {
		return fmt.Errorf("cannot prepare the connection with %+v", q)
	}
	c.rnrTimer = q.MinRNRTimer
	return errorOf(C.rt_conn_prepare(c.c, C.struct_rt_queues{
		size:       C.uint32_t(q.Size),
		send_depth: C.uint32_t(q.SendDepth),
		recv_depth: C.uint32_t(q.RecvDepth),
		posted:     C.uint32_t(q.Posted),
		poll:       C.bool(q.BusyPoll),
	}))
}

// Connect sends a request with up to 56 bytes of private data. Established waits for the answer.
func (c *Conn) Connect(data []byte) error {
	if len(data) > maxRequestData {
		return fmt.Errorf("%d bytes of private data do not fit a request", len(data))
	}
	return errorOf(C.rt_conn_connect(c.c, unsafe.Pointer(unsafe.SliceData(data)), C.uint8_t(len(data))))
}

// Accept answers a request, with up to 56 bytes of private data.
func (c *Conn) Accept(data []byte) error {
	if len(data) > maxRequestData {
		return fmt.Errorf("%d bytes of private data do not fit a reply", len(data))
	}
	reply := make([]byte, windowBytes)
	if c.c.mr != nil {
		binary.BigEndian.PutUint64(reply, uint64(uintptr(c.c.mr.addr)))
		binary.BigEndian.PutUint32(reply[8:], uint32(c.c.mr.rkey))
	}
	reply = append(reply, data...)
	c.accepted = true
	return errorOf(C.rt_conn_accept(c.c, unsafe.Pointer(&reply[0]), C.uint8_t(len(reply))))
}

// Reject refuses a request and closes it. The client's error quotes the reason.
func (c *Conn) Reject(reason string) {
	data := []byte(reason[:min(len(reason), maxRejectData)])
	// If this fails, closing rejects the request all the same.
	C.rt_conn_reject(c.c, unsafe.Pointer(unsafe.SliceData(data)), C.uint8_t(len(data)))
	c.Close()
}

// Established waits for the handshake to end. On the client it returns the data given to Accept,
// which the transport may have padded with zeros.
func (c *Conn) Established(ctx context.Context) ([]byte, error) {
	event, err := c.expect(ctx, C.RDMA_CM_EVENT_ESTABLISHED)
	if err != nil {
		return nil, err
	}
	// rdma_cm has no option for the timer, so it can only be changed afterwards.
	if c.rnrTimer != 0 {
		if err := errorOf(C.rt_conn_set_rnr_timer(c.c, C.uint8_t(c.rnrTimer))); err != nil {
			return nil, err
		}
	}
	reply := privateData(event)
	if c.accepted || len(reply) < windowBytes {
		return nil, nil
	}
	c.c.remote.address = C.uint64_t(binary.BigEndian.Uint64(reply))
	c.c.remote.key = C.uint32_t(binary.BigEndian.Uint32(reply[8:]))
	return reply[windowBytes:], nil
}

// Disconnected waits for the peer to close its end.
func (c *Conn) Disconnected(ctx context.Context) error {
	if c.peerLeft {
		return nil
	}
	_, err := c.expect(ctx, C.RDMA_CM_EVENT_DISCONNECTED)
	c.peerLeft = err == nil
	return err
}

// Close disconnects, and frees all that the connection holds. A second call does nothing.
func (c *Conn) Close() {
	if c.c == nil {
		return
	}
	if c.events != nil {
		_ = c.events.Close() // Nothing was written to it.
	}
	C.rt_conn_close(c.c)
	C.free(unsafe.Pointer(c.c))
	c.c = nil
}
