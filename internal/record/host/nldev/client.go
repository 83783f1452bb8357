// Package nldev speaks the kernel's RDMA netlink protocol, as rdma(8) does.
package nldev

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"iter"
	"os"

	"github.com/mdlayher/netlink"
)

// The numbers below are those of <rdma/rdma_netlink.h>.
const (
	familyRDMA  = 20
	clientNLDev = 5
)

const (
	cmdGet        = 1
	cmdQPGet      = 10
	cmdPDGet      = 14
	cmdGetChardev = 15
	cmdStatSet    = 16
	cmdStatGet    = 17
	cmdStatDel    = 18
	cmdQPGetRaw   = 19
)

const (
	attrDevice       = 1
	attrDeviceName   = 2
	attrPort         = 3
	attrQPTable      = 19
	attrQPN          = 21
	attrDestQPN      = 22
	attrType         = 26
	attrState        = 27
	attrPID          = 28
	attrKernelName   = 29
	attrPDTable      = 46
	attrPD           = 60
	attrChardevType  = 69
	attrDriverID     = 73
	attrStatMode     = 74
	attrStatResource = 75
	attrSetTable     = 77
	attrSetID        = 79
	attrCounterTable = 80
	attrCounterName  = 82
	attrCounterValue = 83
	attrRaw          = 85
	attrDetails      = 97
)

// Client is one netlink socket. It serves one request at a time.
type Client struct{ conn *netlink.Conn }

// Dial opens a socket. The kernel loads ib_core for it, if that is not loaded.
func Dial() (*Client, error) {
	// No reply exceeds NLMSG_GOODSIZE, or the buffer that it is read with. Knowing that saves a call for each.
	conn, err := netlink.Dial(familyRDMA, &netlink.Config{MessageBufferSize: min(os.Getpagesize(), 8192)})
	if err != nil {
		return nil, fmt.Errorf("open RDMA netlink: %w", err)
	}
	return &Client{conn}, nil
}

// Close closes the socket.
func (c *Client) Close() error { return c.conn.Close() }

func (c *Client) ask(command uint16, flags netlink.HeaderFlags, args ...netlink.Attribute) ([]netlink.Message, error) {
	data, err := netlink.MarshalAttributes(args)
	if err != nil {
		return nil, err
	}
	header := netlink.Header{Type: netlink.HeaderType(clientNLDev<<10 | command), Flags: netlink.Request | flags}
	return c.conn.Execute(netlink.Message{Header: header, Data: data})
}

func u32(kind uint16, value int64) netlink.Attribute {
	return netlink.Attribute{Type: kind, Data: binary.NativeEndian.AppendUint32(nil, uint32(value))}
}

// attribute is the payload of a netlink attribute. Counters are read many times a second on a CPU
// that the traced program may want, so replies are walked in place: netlink.AttributeDecoder copies.
type attribute []byte

// cut splits off the first attribute nested in a. That is nil if there is no whole one.
func (a attribute) cut() (kind uint16, first, rest attribute) {
	const headerSize, flagBits = 4, netlink.Nested | netlink.NetByteOrder
	if len(a) < headerSize {
		return 0, nil, nil
	}
	size := int(binary.NativeEndian.Uint16(a))
	if size < headerSize || size > len(a) {
		return 0, nil, nil
	}
	return binary.NativeEndian.Uint16(a[2:]) &^ flagBits, a[headerSize:size], a[min((size+3)&^3, len(a)):]
}

// all yields the attributes nested in a.
func (a attribute) all() iter.Seq2[uint16, attribute] {
	return func(yield func(uint16, attribute) bool) {
		for kind, nested, rest := a.cut(); nested != nil && yield(kind, nested); {
			kind, nested, rest = rest.cut()
		}
	}
}

// find gives the last attribute of a kind, or nil: a driver may append one to overrule the core's.
func (a attribute) find(kind uint16) attribute {
	var found attribute
	for k, nested, rest := a.cut(); nested != nil; k, nested, rest = rest.cut() {
		if k == kind {
			found = nested
		}
	}
	return found
}

// number reads an integer of any width. A missing attribute gives 0.
func (a attribute) number() int64 {
	switch len(a) {
	case 1:
		return int64(a[0])
	case 4:
		return int64(binary.NativeEndian.Uint32(a))
	case 8:
		return int64(binary.NativeEndian.Uint64(a))
	default:
		return 0
	}
}

func (a attribute) text() []byte { return bytes.TrimRight(a, "\x00") }

// rows yields the entries of one table, across the messages of a dump.
func rows(replies []netlink.Message, table uint16) iter.Seq[attribute] {
	return func(yield func(attribute) bool) {
		for _, reply := range replies {
			for _, row := range attribute(reply.Data).find(table).all() {
				if !yield(row) {
					return
				}
			}
		}
	}
}

// single gives the attributes of the single reply to a request.
func single(replies []netlink.Message) attribute {
	if len(replies) == 0 {
		return nil
	}
	return replies[0].Data
}
