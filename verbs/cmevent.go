//go:build linux && cgo

package verbs

// #include "conn.h"
import "C"

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The reasons that InfiniBand's connection manager gives in a reject.
const (
	rejectNoListener = 8
	rejectByProgram  = 28
)

// watchChannel hands a copy of an event channel's descriptor to Go's poller, so that a wait on it
// holds no thread and can be cancelled.
func watchChannel(channel *C.struct_rdma_event_channel) (*os.File, error) {
	fd, err := unix.FcntlInt(uintptr(channel.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("watching an rdma_cm channel: %w: raise the limit with 'ulimit -n'", err)
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), "rdma_cm"), nil
}

// nextEvent waits for an event. Only one goroutine at a time may do so.
func (c *Conn) nextEvent(ctx context.Context) (*C.struct_rt_cm_event, error) {
	raw, err := c.events.SyscallConn()
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = c.events.SetReadDeadline(time.Now()) })()

	var event C.struct_rt_cm_event
	var failure C.struct_rt_failure
	for {
		// A deadline may be left over from an earlier context, or be set by one late.
		if err := c.events.SetReadDeadline(time.Time{}); err != nil {
			return nil, err
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		err := raw.Read(func(uintptr) bool {
			failure = C.rt_conn_next_event(c.c, &event)
			return syscall.Errno(failure.error) != unix.EAGAIN
		})
		if err == nil {
			return &event, errorOf(failure)
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return nil, err
		}
	}
}

// expect waits for an event, and makes an error of any other than the one wanted.
func (c *Conn) expect(ctx context.Context, wanted C.int) (*C.struct_rt_cm_event, error) {
	for {
		event, err := c.nextEvent(ctx)
		switch {
		case err != nil:
			return nil, err
		case event._type == wanted:
			return event, nil
		case event._type != C.RDMA_CM_EVENT_ADDR_CHANGE:
			return nil, eventError(event)
		}
	}
}

func eventError(event *C.struct_rt_cm_event) error {
	errno := syscall.Errno(-event.status)
	switch event._type {
	case C.RDMA_CM_EVENT_ADDR_ERROR:
		return fmt.Errorf("the address does not resolve (%w): it must be that of an RDMA device, and answer ping", errno)
	case C.RDMA_CM_EVENT_ROUTE_ERROR:
		return fmt.Errorf("the route does not resolve (%w): check the subnet manager", errno)
	case C.RDMA_CM_EVENT_UNREACHABLE:
		return errors.New("the connection request was never answered: check the link, and that the peer has an RDMA device")
	case C.RDMA_CM_EVENT_REJECTED:
		return rejection(event)
	case C.RDMA_CM_EVENT_DISCONNECTED:
		return ErrDisconnected
	case C.RDMA_CM_EVENT_DEVICE_REMOVAL:
		return errors.New("the RDMA device was removed")
	}
	return fmt.Errorf("the connection failed with rdma_cm event %d, status %d", event._type, event.status)
}

func rejection(event *C.struct_rt_cm_event) error {
	words, _, _ := bytes.Cut(privateData(event), []byte{0})
	switch {
	case len(words) > 0 && (event.status == rejectByProgram || event.status < 0):
		return fmt.Errorf("the server refused: %q", words)
	case event.status == rejectNoListener, syscall.Errno(-event.status) == unix.ECONNREFUSED:
		return ErrNoListener
	}
	return fmt.Errorf("the peer refused the connection, with reason %d", event.status)
}

func privateData(event *C.struct_rt_cm_event) []byte {
	return C.GoBytes(unsafe.Pointer(&event.data[0]), C.int(event.length))
}
