package connectx_test

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/lab/connectx"
	"github.com/rdmatrace/rdmatrace/internal/lab/connectx/ifc"
)

func (e *end) want(entries ...entry) {
	e.t.Helper()
	if got := e.poll(); !slices.Equal(got, entries) {
		e.t.Errorf("adapter %d completed %v, want %v", e.number, got, entries)
	}
}

// wantAt requires that the entries come within 2 ms of a time from now, and not before.
func (e *end) wantAt(delay time.Duration, entries ...entry) {
	e.t.Helper()
	const tolerance = 2 * time.Millisecond
	time.Sleep(delay - tolerance)
	e.want()
	time.Sleep(2 * tolerance)
	e.want(entries...)
}

func TestWhatIsNotModelledIsRefused(t *testing.T) {
	onFabric(t, connectx.RoCE, func(t *testing.T, a, _ *driver) {
		for want, in := range map[string]ifc.View{
			"command CREATE_DCT":  a.input("CREATE_DCT", nil),
			"register 0x9014":     a.input("ACCESS_REG", ifc.Values{"register_id": 0x9014}),
			"capability page 0x2": a.input("QUERY_HCA_CAP", ifc.Values{"op_mod": 2 << 1}),
			"service type 0x5":    a.input("CREATE_QP", ifc.Values{"qpc.st": 5}),
		} {
			status, err := a.run(in)[0], a.fabric.Refused()
			if status == 0 || err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got status %d and %v, want a refusal of %s", status, err, want)
			}
		}
		// Firmware has answers of its own for these.
		near := a.newEnd()
		if status := a.run(a.input("RTR2RTS_QP", ifc.Values{"qpn": near.qp}))[0]; status != 0x10 {
			t.Errorf("a transition from the wrong state has status %#x", status)
		}
		if status := a.run(a.input("DESTROY_CQ", ifc.Values{"cqn": 5}))[0]; status != 0x05 {
			t.Errorf("destroying an absent CQ has status %#x", status)
		}
	})
}

func TestMessagesCrossBothKindsOfFabric(t *testing.T) {
	for _, link := range []connectx.Link{connectx.RoCE, connectx.InfiniBand} {
		onFabric(t, link, func(t *testing.T, a, b *driver) {
			near, far := connect(a, b, nil)
			// Every ring wraps, and each message takes three packets.
			for i := range uint16(40) {
				text := strings.Repeat(fmt.Sprintf("%03d", i), 1000)
				buffer := far.postReceive(len(text))
				near.send(text)
				near.want(sent(i))
				if far.want(received(i)); string(buffer) != text {
					t.Fatalf("message %d arrived as %.9q", i, buffer)
				}
			}
			context := a.layouts.View("query_qp_out", a.must(a.input("QUERY_QP", ifc.Values{"qpn": near.qp}))).Sub("qpc")
			for name, want := range map[string]uint64{"next_send_psn": 118, "last_acked_psn": 117, "hw_sq_wqebb_counter": 40} {
				if got := context.Get(name); got != want {
					t.Errorf("%s is %d, want %d", name, got, want)
				}
			}
			a.wantCounters(nil)
		})
	}
}

func TestEachRNRWaitIsCountedAtBothEnds(t *testing.T) {
	onFabric(t, connectx.RoCE, func(t *testing.T, a, b *driver) {
		near, far := connect(a, b, nil)
		near.send("early")
		time.Sleep(time.Second)
		far.postReceive(64)
		near.wantAt(2*655360*time.Microsecond-time.Second, sent(0))
		a.wantCounters(ifc.Values{"rnr_nak_retry_err": 2})
		b.wantCounters(ifc.Values{"out_of_buffer": 2})

		near, _ = connect(a, b, ifc.Values{"qpc.rnr_retry": 0})
		near.send("unwanted")
		near.want(sendError(0, 0x16))
	})
}

// The times and counts are the medians that were measured on a ConnectX-6.
func TestGivingUpTakesTheMeasuredTime(t *testing.T) {
	for _, c := range []struct {
		timeout, retries, adaptive uint64
		milliseconds               float64
	}{
		{14, 7, 6, 3661.8}, {16, 7, 6, 3661.8}, {17, 7, 7, 7151.7}, {18, 7, 8, 14667.8}, {19, 7, 9, 29700.8}, {20, 7, 10, 59766.3},
		{14, 1, 6, 440.6}, {14, 2, 6, 977.6}, {14, 4, 6, 2051.4},
	} {
		onFabric(t, connectx.RoCE, func(t *testing.T, a, b *driver) {
			t.Log(c)
			near, far := connect(a, b, ifc.Values{"qpc.primary_address_path.ack_timeout": c.timeout, "qpc.retry_count": c.retries})
			b.must(b.input("2ERR_QP", ifc.Values{"qpn": far.qp}))
			near.send("unheard")
			near.wantAt(time.Duration(c.milliseconds*float64(time.Millisecond)), sendError(0, 0x15))
			a.wantCounters(ifc.Values{
				"roce_adp_retrans": c.adaptive, "local_ack_timeout_err": c.retries - 1, "req_cqe_error": 1, "req_transport_retries_exceeded": 1})
		})
	}
}

func TestInfiniBandResendsOnlyAfterATimeout(t *testing.T) {
	onFabric(t, connectx.InfiniBand, func(t *testing.T, a, b *driver) {
		near, far := connect(a, b, nil)
		far.postReceive(64)
		a.obey("lose")
		near.send("twice")
		near.wantAt(537*time.Millisecond, sent(0))
		a.wantCounters(ifc.Values{"local_ack_timeout_err": 1})
	})
}

func TestALostAcknowledgementRepeatsNoWork(t *testing.T) {
	onFabric(t, connectx.RoCE, func(t *testing.T, a, b *driver) {
		near, far := connect(a, b, nil)
		far.postReceive(64)
		far.postReceive(64)
		a.obey("lose-ack")
		near.send("once")
		near.wantAt(21*time.Millisecond, sent(0))
		far.want(received(0))

		key := b.create("CREATE_MKEY", ifc.Values{"memory_key_mkey_entry.a": 1}, "") << 8
		word := b.allocate()
		b.ram[word] = 5
		a.obey("lose-ack")
		old := near.post(0x12, slices.Concat(remoteSegment(word, key), be.AppendUint64(nil, 2), make([]byte, 8)), make([]byte, 8))
		if near.wantAt(21*time.Millisecond, sent(1)); binary.LittleEndian.Uint64(old) != 5 || b.ram[word] != 7 {
			t.Errorf("adding 2 to 5 fetched %v and left %d", old, b.ram[word])
		}
		b.wantCounters(ifc.Values{"duplicate_request": 2, "rx_atomic_requests": 1})
	})
}

func remoteSegment(address, key uint64) []byte {
	return be.AppendUint64(be.AppendUint64(nil, address), key<<32)
}

func TestAGapIsRepairedAtOnce(t *testing.T) {
	onFabric(t, connectx.RoCE, func(t *testing.T, a, b *driver) {
		near, far := connect(a, b, nil)
		first, second := far.postReceive(1), far.postReceive(1)
		a.obey("lose")
		near.send("1")
		near.want()
		near.send("2")
		if near.want(sent(0), sent(1)); string(first)+string(second) != "12" {
			t.Errorf("got %q and %q", first, second)
		}
		far.postReceive(1)
		a.obey("lose-packet count=2")
		near.send("3")
		near.want(sent(2))
		a.wantCounters(ifc.Values{"packet_seq_err": 3})
		b.wantCounters(ifc.Values{"out_of_sequence": 3})
	})
}

func TestAQueuesFirstFlushIsCountedOnlyAsAnError(t *testing.T) {
	onFabric(t, connectx.RoCE, func(t *testing.T, a, b *driver) {
		near, _ := connect(a, b, nil)
		near.send("pending")
		near.postReceive(1)
		near.postReceive(1)
		a.must(a.input("2ERR_QP", ifc.Values{"qpn": near.qp}))
		near.want(sendError(0, 5), receiveError(0, 5), receiveError(1, 5))
		near.postReceive(1)
		time.Sleep(time.Second)
		near.want(receiveError(2, 5))
		a.wantCounters(ifc.Values{"rnr_nak_retry_err": 1, "req_cqe_error": 1, "resp_cqe_error": 3, "resp_cqe_flush_error": 2})
	})
}

func TestAKeyGuardsItsMemory(t *testing.T) {
	onFabric(t, connectx.RoCE, func(t *testing.T, a, b *driver) {
		const start = 0x7000_0010
		key := b.create("CREATE_MKEY", ifc.Values{
			"memory_key_mkey_entry.access_mode_1_0": 1, "memory_key_mkey_entry.log_page_size": 12, "memory_key_mkey_entry.rw": 1,
			"memory_key_mkey_entry.start_addr": start, "memory_key_mkey_entry.len": 8}, "klm_pas_mtt") << 8
		memory := b.ram[b.used+0x10:][:9]
		for _, c := range []struct {
			opcode       byte
			address, key uint64
			want         entry
		}{
			{0x08, start + 4, key, sent(0)},
			{0x08, start + 5, key, sendError(0, 0x13)},
			{0x08, start - 1, key, sendError(0, 0x13)},
			{0x08, start, key + 1, sendError(0, 0x13)},
			{0x10, start, key, sendError(0, 0x13)},
		} {
			near, _ := connect(a, b, nil)
			near.post(c.opcode, remoteSegment(c.address, c.key), []byte("data"))
			near.want(c.want)
		}
		if string(memory) != "\x00\x00\x00\x00data\x00" {
			t.Errorf("the memory holds %q", memory)
		}
	})
}

func TestArming(t *testing.T) {
	onFabric(t, connectx.RoCE, func(t *testing.T, a, b *driver) {
		near, far := connect(a, b, nil)
		arrive := func() { far.postReceive(1); near.send("x") }
		want := func(when string, interrupts int) {
			t.Helper()
			if b.interrupts != interrupts {
				t.Errorf("%s: %d interrupts, want %d", when, b.interrupts, interrupts)
			}
			b.write(doorbells+0x40, []byte{byte(b.eq), 0, 0, byte(b.interrupts)})
		}
		arrive()
		want("unarmed", 0)
		far.arm(0, false)
		want("armed with an entry unpolled", 1)
		far.arm(0, false)
		arrive()
		want("armed under a spent sequence number", 1)
		far.poll()
		far.arm(1, true)
		arrive()
		want("armed for solicited entries", 1)
		far.poll()
		far.arm(1, false)
		want("armed and empty", 1)
		arrive()
		want("armed", 2)
		far.arm(2, false)
		want("armed again before the poll", 2)
	})
}

func TestAFullCQTakesNoMore(t *testing.T) {
	onFabric(t, connectx.RoCE, func(t *testing.T, a, b *driver) {
		near, _ := connect(a, b, nil)
		for range 1<<logEntries + 2 {
			near.post(0x08, remoteSegment(0, 0), nil)
		}
		status := a.layouts.View("query_cq_out", a.must(a.input("QUERY_CQ", ifc.Values{"cqn": near.cq}))).Get("cq_context.status")
		if got := near.poll(); len(got) != 1<<logEntries || got[0] != sent(0) || status != 9 {
			t.Errorf("got %v and status %d", got, status)
		}
	})
}

func TestFaultsStrikeWhereTheyAreTold(t *testing.T) {
	onFabric(t, connectx.RoCE, func(t *testing.T, a, b *driver) {
		near, _ := connect(a, b, nil)
		bystander, _ := connect(a, b, nil)
		write := func(e *end) { e.post(0x08, remoteSegment(0, 0), nil) }
		a.obey(fmt.Sprint("delay ms=300 after=1 qp=", near.qp))
		for range 3 {
			write(bystander)
			write(near)
		}
		bystander.want(sent(0), sent(1), sent(2))
		near.want(sent(0))
		near.wantAt(300*time.Millisecond, sent(1), sent(2))

		b.obey("port down")
		write(near)
		time.Sleep(300 * time.Millisecond)
		b.obey("reset")
		near.wantAt(140*time.Millisecond, sent(3))
	})
}

func TestCountersCanBeSet(t *testing.T) {
	onFabric(t, connectx.RoCE, func(t *testing.T, a, b *driver) {
		near, _ := connect(a, b, nil)
		a.obey(fmt.Sprint("set out_of_buffer=0xffffffff qp=", near.qp))
		a.obey(fmt.Sprint("add out_of_buffer=3 prio3.rx_pause_duration=0x100000002 qp=", near.qp))
		a.wantCounters(ifc.Values{"out_of_buffer": 2})
		for priority, want := range map[uint64]uint64{3: 1<<32 | 2, 0: 0} {
			in := a.input("ACCESS_REG", ifc.Values{"register_id": 0x5008, "op_mod": 1})
			a.layouts.View("ppcnt_reg", in.From("register_data")).SetAll(ifc.Values{"grp": 0x10, "prio_tc": priority})
			pauses := a.layouts.View("ppcnt_reg", a.must(in)[16:]).Sub("counter_set.eth_per_prio_grp_data_layout")
			if got := pauses.Get("rx_pause_duration_high")<<32 | pauses.Get("rx_pause_duration_low"); got != want {
				t.Errorf("priority %d was paused for %d, want %d", priority, got, want)
			}
		}
		for _, order := range []string{"", "explode", "lose count", "lose cuont=1", "delay", "set no_such=1", "set out_of_buffer=1 qp=7", "port"} {
			if _, err := a.adapter.Obey(strings.Fields(order)...); err == nil {
				t.Errorf("%q was obeyed", order)
			}
		}
	})
}

func TestAPacedMessageIsAcknowledgedPacketByPacket(t *testing.T) {
	onFabric(t, connectx.RoCE, func(t *testing.T, a, b *driver) {
		near, far := connect(a, b, nil)
		acknowledged := func() uint64 {
			return a.layouts.View("query_qp_out", a.must(a.input("QUERY_QP", ifc.Values{"qpn": near.qp}))).Get("qpc.last_acked_psn")
		}
		far.postReceive(4096)
		a.obey("pace ms=100")
		near.post(0x0a, nil, make([]byte, 4096))
		start := acknowledged()
		time.Sleep(250 * time.Millisecond)
		if crossed := (acknowledged() - start) % (1 << 24); crossed != 2 {
			t.Errorf("%d packets have crossed, want 2", crossed)
		}
		near.wantAt(150*time.Millisecond, sent(0))
		far.want(received(0))
	})
}

func TestAPauseHoldsItsPriorityAndIsCountedAsItLasts(t *testing.T) {
	onFabric(t, connectx.RoCE, func(t *testing.T, a, b *driver) {
		near, far := connect(a, b, nil)
		register := func(id, read uint64, structure string, values ifc.Values) ifc.View {
			in := a.input("ACCESS_REG", ifc.Values{"register_id": id, "op_mod": read})
			a.layouts.View(structure, in.From("register_data")).SetAll(values)
			return a.layouts.View(structure, a.must(in)[16:])
		}
		wantPaused := func(priority uint64, want time.Duration) {
			t.Helper()
			counters := register(0x5008, 1, "ppcnt_reg", ifc.Values{"grp": 0x10, "prio_tc": priority})
			if got := counters.Get("counter_set.eth_per_prio_grp_data_layout.rx_pause_duration_low"); got != uint64(want.Microseconds()) {
				t.Errorf("priority %d was paused for %d µs, want %v", priority, got, want)
			}
		}
		far.postReceive(64)
		a.obey("pause ms=300")
		near.send("under global pause")
		time.Sleep(100 * time.Millisecond)
		wantPaused(0, 100*time.Millisecond)
		near.wantAt(200*time.Millisecond, sent(0))

		register(0x5007, 0, "pfcc_reg", ifc.Values{"pfcrx": 1 << 3, "pfctx": 1 << 3})
		far.postReceive(64)
		a.obey("pause ms=300 priority=3")
		near.send("on priority 0")
		near.want(sent(1))
		time.Sleep(time.Second)
		wantPaused(3, 300*time.Millisecond)
		wantPaused(0, 300*time.Millisecond)
	})
}
