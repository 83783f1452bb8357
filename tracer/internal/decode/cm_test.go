//go:build linux && (amd64 || arm64)

package decode

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
	"github.com/rdmatrace/rdmatrace/tracer/internal/layout"
)

type cmRecord = bpfobj.ProbesCmRecord

const (
	clientPID, serverPID         = 10, 20
	clientID, requestID, retryID = 0xc1, 0x51, 0x52
	testExchange                 = 77
)

// cmBench feeds a decoder the records of one client and one listener.
type cmBench struct {
	Listener
	decoder *Decoder
	events  []*trace.Event
	now     uint64
}

func (*cmBench) ProcessFound(pid int64) (event.Process, string) { return event.Process{PID: pid}, "" }

func (b *cmBench) Next() *trace.Event {
	b.events = append(b.events, &trace.Event{})
	return b.events[len(b.events)-1]
}

func newCMBench() *cmBench {
	b := &cmBench{}
	b.decoder = New(b, b, layout.Attributes{}, 0)
	return b
}

func rawAddress(text string) (raw [24]uint8) {
	address := netip.MustParseAddrPort(text)
	binary.NativeEndian.PutUint16(raw[:], unix.AF_INET)
	binary.BigEndian.PutUint16(raw[2:], address.Port())
	copy(raw[4:], address.Addr().AsSlice())
	return raw
}

var (
	clientAddress, serverAddress = rawAddress("10.0.0.1:258"), rawAddress("10.0.0.2:7471")
	clientHeader                 = [24]uint8{1: 4 << 4, 2: 1, 3: 2, 16: 10, 19: 1}
)

func (b *cmBench) feed(hook bpfobj.ProbesCmHook, r cmRecord) {
	b.now++
	r.Hook, r.Header.Time, r.Header.Tid = uint32(hook), b.now, r.Pid
	b.decoder.connectionRecord(&r)
}

func (b *cmBench) listen(traced uint32) {
	b.feed(bpfobj.ProbesCmHookCM_LISTEN, cmRecord{Pid: serverPID, Traced: uint16(traced), Value: 2, Local: rawAddress("0.0.0.0:7471")})
}

func (b *cmBench) connect() {
	b.feed(bpfobj.ProbesCmHookCM_CONNECT, cmRecord{Id: clientID, Pid: clientPID, Traced: 1, Qpn: 17, Local: clientAddress, Peer: serverAddress})
}

// carry sends a message, and has it arrive on this same host.
func (b *cmBench) carry(message int32) {
	b.feed(bpfobj.ProbesCmHookCM_MESSAGE_SENT, cmRecord{Exchange: testExchange, Value: message, Qpn: 17})
	b.feed(bpfobj.ProbesCmHookCM_MESSAGE_ARRIVED, cmRecord{Exchange: testExchange, Value: message, Peer: clientHeader})
}

func (b *cmBench) request(id uint64) {
	b.carry(messageRequest)
	b.feed(bpfobj.ProbesCmHookCM_EVENT, cmRecord{Id: id, Value: cmEventConnectRequest, Local: serverAddress, Peer: clientAddress})
	b.feed(bpfobj.ProbesCmHookCM_EVENT, cmRecord{Id: 1, Value: cmEventConnectRequest, Local: rawAddress("0.0.0.0:7471"), Peer: rawAddress("0.0.0.0:0")})
}

func (b *cmBench) drop(id uint64) {
	b.feed(bpfobj.ProbesCmHookCM_DROPPED, cmRecord{Id: id})
	b.feed(bpfobj.ProbesCmHookCM_DESTROY, cmRecord{Id: id})
}

// want compares a line for each connection: its owner, and then its steps.
func (b *cmBench) want(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for _, e := range b.events {
		switch e.Kind {
		case event.KindConnection:
			c := event.As[event.Connection](e)
			got = append(got, fmt.Sprintf("pid %d backlog %d%s:", c.PID, c.Backlog, strings.Repeat(" bystander", int(c.Bystander))))
		case event.KindCM:
			step := event.As[event.CM](e)
			got[step.Conn-1] += " " + step.Step.String()
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestResentRequestIsTheSameConnection(t *testing.T) {
	b := newCMBench()
	b.listen(1)
	b.connect()
	b.request(requestID)
	b.drop(requestID)
	b.request(retryID)
	b.carry(messageRequest)
	b.carry(messageReceipt)
	b.feed(bpfobj.ProbesCmHookCM_ACCEPT, cmRecord{Id: retryID, Pid: serverPID, Traced: 1})
	b.carry(messageReply)
	b.feed(bpfobj.ProbesCmHookCM_EVENT, cmRecord{Id: clientID, Value: cmEventConnectResponse})
	b.feed(bpfobj.ProbesCmHookCM_ACCEPT, cmRecord{Id: clientID, Pid: clientPID, Traced: 1})
	b.carry(messageReady)
	b.feed(bpfobj.ProbesCmHookCM_DESTROY, cmRecord{Id: clientID})
	b.feed(bpfobj.ProbesCmHookCM_DESTROY, cmRecord{Id: retryID})
	b.want(t,
		"pid 10 backlog 0: connect request-sent request-sent request-sent receipt-arrived reply-arrived ready-sent established closed",
		"pid 20 backlog 2: request-arrived request-queued request-dropped request-arrived request-queued request-arrived "+
			"receipt-sent accept reply-sent ready-arrived closed")
	cm := b.decoder.cm
	if left := len(cm.byID) + len(cm.clients) + len(cm.servers) + len(cm.connecting) + len(cm.lastCall); left != 0 {
		t.Errorf("%d entries outlive the connection: %+v", left, cm)
	}
}

func TestUntracedListenerIsRecordedOnlyForATracedClient(t *testing.T) {
	b := newCMBench()
	b.listen(0)
	b.request(requestID)
	b.drop(requestID)
	b.want(t)

	b.connect()
	b.request(retryID)
	b.want(t, "pid 10 backlog 0: connect request-sent", "pid 20 backlog 2 bystander: request-arrived request-queued")
}

func TestClientThatNeverReturnsIsForgotten(t *testing.T) {
	b := newCMBench()
	b.request(requestID)
	b.drop(requestID)
	b.now += 2 * requestLife
	b.feed(bpfobj.ProbesCmHookCM_MESSAGE_ARRIVED, cmRecord{Exchange: testExchange + 1, Value: messageRequest})
	b.want(t, "pid 0 backlog 0 bystander: request-arrived request-queued request-dropped closed")
}

func TestCallThatFailsAtOnce(t *testing.T) {
	b := newCMBench()
	b.connect()
	b.feed(bpfobj.ProbesCmHookCM_CALL_FAILED, cmRecord{Pid: clientPID, Traced: 1, Status: -22})
	b.want(t, "pid 10 backlog 0: connect failed")
}
