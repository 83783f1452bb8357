//go:build linux && (amd64 || arm64)

package decode

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
)

// requestLife is longer than any client waits between two copies of its request.
const requestLife = uint64(2 * time.Minute)

// listener is what is known of whoever listens on an address.
type listener struct {
	address                   netip.Addr
	number, pid, tid, backlog int64
	comm                      string
	// An unknown listener is older than the recording, on a kernel that does not say whose it is.
	traced, unknown bool
	kernel          int64
}

// arrival is a request that has come off the wire.
type arrival struct {
	header   bpfobj.ProbesHeader
	exchange uint64
}

// noteListener puts the newest listener of a port first. An older one on the same address is gone.
func (cm *connections) noteListener(r *bpfobj.ProbesCmRecord) {
	address := socketAddress(r.Local)
	l := &listener{
		address: address.Addr(), pid: int64(r.Pid), tid: int64(r.Header.Tid), backlog: int64(r.Value),
		comm: unix.ByteSliceToString(r.Comm[:]), traced: r.Traced != 0, kernel: int64(r.Kernel),
	}
	if l.kernel != 0 {
		l.tid = 0
	}
	found := bpfobj.ProbesCmHook(r.Hook) == bpfobj.ProbesCmHookCM_LISTENER_FOUND
	if known := cm.listeners[address.Port()]; found && len(known) > 0 && known[0].address == l.address && known[0].pid == l.pid {
		// The task's name may have changed since it called rdma_listen.
		known[0].traced = l.traced
		return
	}
	cm.addListener(address.Port(), l)
}

func (cm *connections) addListener(port uint16, l *listener) {
	cm.lastListener++
	l.number = cm.lastListener
	others := slices.DeleteFunc(cm.listeners[port], func(old *listener) bool { return old.address == l.address })
	cm.listeners[port] = slices.Insert(others, 0, l)
}

func (cm *connections) listenerOf(local netip.AddrPort) *listener {
	for _, l := range cm.listeners[local.Port()] {
		if l.address == local.Addr() || l.address.IsUnspecified() {
			return l
		}
	}
	l := &listener{address: local.Addr(), unknown: true}
	cm.addListener(local.Port(), l)
	return l
}

// requestQueued begins a server's end, or goes on with one whose last request was dropped.
func (d *Decoder) requestQueued(r *bpfobj.ProbesCmRecord) {
	client := socketAddress(r.Peer)
	if !client.IsValid() || client.Addr().IsUnspecified() {
		// A listener on every address raises the event a second time, as its own.
		return
	}
	d.closeConnection(&r.Header, d.cm.byID[r.Id])
	request, seen := d.cm.arrivals[client]
	delete(d.cm.arrivals, client)
	if !seen {
		request.header = r.Header
	}
	c := d.cm.servers[request.exchange]
	if c == nil {
		if c = d.openServer(request, socketAddress(r.Local), client); c == nil {
			return
		}
	}
	c.id, c.dropped, d.cm.byID[r.Id] = r.Id, 0, c
	d.step(&r.Header, c, event.CM{Step: event.CMRequestQueued})
}

// openServer returns nil if neither end of the connection can be a traced process's.
func (d *Decoder) openServer(request arrival, local, client netip.AddrPort) *connection {
	l := d.cm.listenerOf(local)
	body := event.Connection{PID: l.pid, TID: l.tid, Passive: 1, Backlog: l.backlog, Listener: l.number, Kernel: l.kernel}
	switch {
	case l.traced && l.kernel != 0:
	case l.traced:
		d.IntroduceProcess(int64(request.header.Time), l.pid)
	case l.unknown || l.pid != 0 && d.cm.clients[request.exchange] != nil:
		body.Bystander = 1
	default:
		return nil
	}
	c := d.openConnection(&request.header, body, l.comm)
	d.putAddress(&request.header, c, 0, local)
	d.putAddress(&request.header, c, 1, client)
	if request.exchange != 0 {
		c.exchange, d.cm.servers[request.exchange] = request.exchange, c
		d.step(&request.header, c, event.CM{Step: event.CMRequestArrived, Exchange: int64(c.exchange)})
	}
	return c
}

// requestDropped parts the connection from its rdma_cm_id, which the kernel is about to destroy.
func (d *Decoder) requestDropped(r *bpfobj.ProbesCmRecord) {
	c := d.cm.byID[r.Id]
	if c == nil {
		return
	}
	d.step(&r.Header, c, event.CM{Step: event.CMRequestDropped})
	if c.exchange != 0 {
		delete(d.cm.byID, r.Id)
		c.id, c.dropped = 0, r.Header.Time
	}
}

// sweepRequests forgets requests that found no listener, and clients that never came back.
func (d *Decoder) sweepRequests(now *bpfobj.ProbesHeader) {
	if now.Time < d.cm.swept+requestLife {
		return
	}
	d.cm.swept = now.Time
	maps.DeleteFunc(d.cm.arrivals, func(_ netip.AddrPort, a arrival) bool { return a.header.Time+requestLife < now.Time })
	for _, c := range d.cm.servers {
		if c.dropped != 0 && c.dropped+requestLife < now.Time {
			d.closeConnection(now, c)
		}
	}
}
