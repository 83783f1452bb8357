//go:build linux && (amd64 || arm64)

package decode

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
)

// The values of enum rdma_cm_event_type that are no plain step.
const (
	cmEventConnectRequest  = 4
	cmEventConnectResponse = 5
	cmEventDisconnected    = 10
)

var cmEventSteps = map[int32]event.CMStep{
	0: event.CMAddressResolved, 1: event.CMFailed, 2: event.CMRouteResolved, 3: event.CMFailed,
	6: event.CMFailed, 7: event.CMTimedOut, 8: event.CMRejected, 9: event.CMEstablished,
}

// connection is one end that is being recorded.
type connection struct {
	number int64
	// id is the address of its rdma_cm_id. It is 0 between a dropped request and the next copy.
	id          uint64
	exchange    uint64
	passive     bool
	established bool
	// qp is what a client's request will name, and caller the thread that last made a call for it.
	qp     QPKey
	caller uint32
	// dropped is when its latest request was, or 0 if that was queued.
	dropped uint64
}

// connections joins the records of bpf/cm.c. Calls and events name an rdma_cm_id, and messages an exchange.
type connections struct {
	byID             map[uint64]*connection
	clients, servers map[uint64]*connection
	connecting       map[QPKey]*connection
	lastCall         map[uint32]*connection
	// arrivals holds requests, by the client's address, until rdma_cm has found their listener.
	arrivals  map[netip.AddrPort]arrival
	listeners map[uint16][]*listener

	lastNumber, lastListener int64
	swept                    uint64
}

func newConnections() connections {
	return connections{
		byID: map[uint64]*connection{}, clients: map[uint64]*connection{}, servers: map[uint64]*connection{},
		connecting: map[QPKey]*connection{}, lastCall: map[uint32]*connection{},
		arrivals: map[netip.AddrPort]arrival{}, listeners: map[uint16][]*listener{},
	}
}

func (d *Decoder) connectionRecord(r *bpfobj.ProbesCmRecord) {
	switch bpfobj.ProbesCmHook(r.Hook) {
	case bpfobj.ProbesCmHookCM_RESOLVE_ADDRESS:
		d.clientCall(r, event.CMResolveAddress)
	case bpfobj.ProbesCmHookCM_RESOLVE_ROUTE:
		d.clientCall(r, event.CMResolveRoute)
	case bpfobj.ProbesCmHookCM_CONNECT:
		d.clientCall(r, event.CMConnect)
	case bpfobj.ProbesCmHookCM_CALL_FAILED:
		d.step(&r.Header, d.cm.lastCall[r.Header.Tid], event.CM{Step: event.CMFailed, Status: int64(r.Status)})
	case bpfobj.ProbesCmHookCM_LISTEN, bpfobj.ProbesCmHookCM_LISTENER_FOUND:
		d.cm.noteListener(r)
	case bpfobj.ProbesCmHookCM_EVENT:
		d.connectionEvent(r)
	case bpfobj.ProbesCmHookCM_DROPPED:
		d.requestDropped(r)
	case bpfobj.ProbesCmHookCM_ACCEPT:
		d.accept(r)
	case bpfobj.ProbesCmHookCM_REJECT:
		d.step(&r.Header, d.cm.byID[r.Id], event.CM{Step: event.CMReject})
	case bpfobj.ProbesCmHookCM_DISCONNECT:
		d.disconnect(r, event.CMDisconnect)
	case bpfobj.ProbesCmHookCM_DESTROY:
		d.closeConnection(&r.Header, d.cm.byID[r.Id])
	case bpfobj.ProbesCmHookCM_MESSAGE_SENT:
		d.messageSent(r)
	case bpfobj.ProbesCmHookCM_MESSAGE_ARRIVED:
		d.messageArrived(r)
	}
}

// step writes a step of c. It is nil for the connections of other processes.
func (d *Decoder) step(header *bpfobj.ProbesHeader, c *connection, step event.CM) {
	if c == nil || step.Step == event.CMEstablished && c.established {
		return
	}
	c.established = c.established || step.Step == event.CMEstablished
	step.Conn = c.number
	put(d, header, step)
}

func (d *Decoder) openConnection(header *bpfobj.ProbesHeader, body event.Connection, comm string) *connection {
	d.cm.lastNumber++
	body.Conn = d.cm.lastNumber
	putText(d, header, body, comm)
	return &connection{number: body.Conn, passive: body.Passive != 0}
}

func (d *Decoder) putAddress(header *bpfobj.ProbesHeader, c *connection, remote int64, address netip.AddrPort) {
	if address.IsValid() {
		putText(d, header, event.CMAddress{Conn: c.number, Remote: remote, Port: int64(address.Port())}, address.Addr().String())
	}
}

func (d *Decoder) clientCall(r *bpfobj.ProbesCmRecord, step event.CMStep) {
	c, call := d.cm.byID[r.Id], callStep(r, step)
	if c != nil && (c.passive || c.exchange != 0 && step != event.CMConnect) {
		// The address has been used again, and the end of its last life was lost.
		d.closeConnection(&r.Header, c)
		c = nil
	}
	if c == nil || step == event.CMResolveAddress {
		if c == nil {
			c = d.openConnection(&r.Header, event.Connection{PID: call.PID, TID: call.TID, Kernel: int64(r.Kernel)}, unix.ByteSliceToString(r.Comm[:]))
			c.id, d.cm.byID[r.Id] = r.Id, c
		}
		d.putAddress(&r.Header, c, 1, socketAddress(r.Peer))
	}
	if step == event.CMConnect {
		c.qp = QPKey{call.Device, call.QPN}
		d.cm.connecting[c.qp] = c
		d.putAddress(&r.Header, c, 0, socketAddress(r.Local))
	}
	forget(d.cm.lastCall, c.caller, c)
	c.caller, d.cm.lastCall[r.Header.Tid] = r.Header.Tid, c
	d.step(&r.Header, c, call)
}

// callStep names the caller only if it is traced.
func callStep(r *bpfobj.ProbesCmRecord, step event.CMStep) event.CM {
	call := event.CM{Step: step, Device: int64(r.Device), QPN: int64(r.Qpn)}
	if r.Traced != 0 && r.Kernel == 0 {
		call.PID, call.TID = int64(r.Pid), int64(r.Header.Tid)
	}
	return call
}

func (d *Decoder) accept(r *bpfobj.ProbesCmRecord) {
	switch c := d.cm.byID[r.Id]; {
	case c == nil:
	case c.passive:
		d.step(&r.Header, c, callStep(r, event.CMAccept))
	case c.exchange == 0:
		// The client confirms the reply. Where messages are seen, the last of them marks this.
		d.step(&r.Header, c, event.CM{Step: event.CMEstablished})
	}
}

// disconnect also takes in a connection that is older than the recording.
func (d *Decoder) disconnect(r *bpfobj.ProbesCmRecord, step event.CMStep) {
	c, call := d.cm.byID[r.Id], callStep(r, step)
	if c == nil && r.Traced != 0 {
		c = d.openConnection(&r.Header, event.Connection{PID: call.PID, TID: call.TID, Kernel: int64(r.Kernel)}, unix.ByteSliceToString(r.Comm[:]))
		c.id, c.established, d.cm.byID[r.Id] = r.Id, true, c
		d.putAddress(&r.Header, c, 0, socketAddress(r.Local))
		d.putAddress(&r.Header, c, 1, socketAddress(r.Peer))
	}
	d.step(&r.Header, c, call)
}

func (d *Decoder) connectionEvent(r *bpfobj.ProbesCmRecord) {
	d.Raised++
	c := d.cm.byID[r.Id]
	switch step, plain := cmEventSteps[r.Value]; {
	case r.Value == cmEventConnectRequest:
		d.requestQueued(r)
	case c != nil && c.established && r.Value == cmEventDisconnected:
		d.step(&r.Header, c, event.CM{Step: event.CMDisconnected, Status: int64(r.Status)})
	case c == nil && r.Kernel != 0 && r.Qpn != 0 && r.Value == cmEventDisconnected:
		d.disconnect(r, event.CMDisconnected)
	case c == nil || c.established:
	case plain:
		d.step(&r.Header, c, event.CM{Step: step, Status: int64(r.Status)})
	case r.Value == cmEventConnectResponse && c.exchange == 0:
		d.step(&r.Header, c, event.CM{Step: event.CMReplyArrived})
	case r.Value == cmEventDisconnected:
		d.closeConnection(&r.Header, c)
	}
}

func (d *Decoder) closeConnection(header *bpfobj.ProbesHeader, c *connection) {
	if c == nil {
		return
	}
	d.step(header, c, event.CM{Step: event.CMClosed})
	forget(d.cm.byID, c.id, c)
	forget(d.cm.clients, c.exchange, c)
	forget(d.cm.servers, c.exchange, c)
	forget(d.cm.connecting, c.qp, c)
	forget(d.cm.lastCall, c.caller, c)
}

// forget removes c from an index, unless another connection has taken its place there.
func forget[K comparable](index map[K]*connection, key K, c *connection) {
	if index[key] == c {
		delete(index, key)
	}
}

// socketAddress decodes the start of a sockaddr_storage. It gives the zero value if that is unset.
func socketAddress(raw [24]uint8) netip.AddrPort {
	port := binary.BigEndian.Uint16(raw[2:])
	switch binary.NativeEndian.Uint16(raw[:]) {
	case unix.AF_INET:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(raw[4:8])), port)
	case unix.AF_INET6:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(raw[8:24])), port)
	case unix.AF_IB:
		// It has a GID where IPv6 has its address, and no port.
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(raw[8:24])), 0)
	}
	return netip.AddrPort{}
}
