package connectx

import (
	"bytes"
	"maps"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/lab/connectx/ifc"
)

const (
	defaultPartition = 0xffff
	roceUDPPort      = 4791
	// An Ethernet port's MTU includes the frame's headers.
	defaultFrameSize = 1522
)

type port struct {
	// The link is up unless a fault has cut it, or the driver has disabled it.
	cut, disabled bool
	frameSize     uint64
	flowControl   ifc.View // the register PFCC
	trust         ifc.View // the register QPTS
	priorities    ifc.View // the register QPDPM
	pause         pause
	addresses     map[uint32]ifc.View // the RoCE GID table
	counters      map[counterGroup]counters
}

func newPort(layouts *ifc.Layouts) port {
	p := port{
		frameSize:   defaultFrameSize,
		flowControl: shippedFlowControl(layouts),
		trust:       layouts.New("qpts_reg"),
		priorities:  defaultPriorities(layouts),
		addresses:   map[uint32]ifc.View{},
		counters:    map[counterGroup]counters{},
	}
	p.trust.Set("trust_state", trustPCP)
	for _, group := range portGroups {
		p.counters[group] = counters{}
	}
	return p
}

func (a *Adapter) linkIsUp() bool { return a.bus != nil && !a.port.cut && !a.port.disabled }

// changeLink sets one of the reasons for a link to be down, and tells the driver if that changes its state.
func (a *Adapter) changeLink(reason *bool, down bool) {
	const subtypeDown, subtypeActive = 1, 4
	wasUp := a.linkIsUp()
	if *reason = down; a.linkIsUp() == wasUp {
		return
	}
	subtype := byte(subtypeActive)
	if wasUp {
		subtype = subtypeDown
		a.port.counters[physicalGroup]["link_down_events"]++
		a.port.counters[infiniBandGroup]["link_downed_counter"]++
	}
	a.announce(eventPortChange, subtype, []byte{8: 1 << 4}) // Port 1.
}

func (a *Adapter) guid() uint64 { return 0x02<<56 | uint64(a.number) }

func (a *Adapter) mac() []byte { return be.AppendUint32([]byte{0x02, 0}, a.number) }

func (a *Adapter) infiniBandGID() []byte {
	return be.AppendUint64(be.AppendUint64(nil, 0xfe80<<48), a.guid())
}

// A destination is where a path or an address vector leads: a LID on InfiniBand, a MAC and a GID on RoCE.
type destination struct {
	lid      uint32
	mac, gid []byte
}

// route finds the adapter that a message reaches, if any. A port that is down loses even messages to itself.
func (a *Adapter) route(to destination) *Adapter {
	for _, other := range a.fabric.adapters {
		if a.linkIsUp() && other.linkIsUp() && other.isAt(to) {
			return other
		}
	}
	return nil
}

func (a *Adapter) isAt(to destination) bool {
	if a.fabric.link == InfiniBand {
		return to.lid == a.number
	}
	return bytes.Equal(to.mac, a.mac()) && slices.ContainsFunc(slices.Collect(maps.Values(a.port.addresses)),
		func(address ifc.View) bool { return bytes.Equal(to.gid, gidOf(address)) })
}

func gidOf(address ifc.View) []byte { return address.From("source_l3_address")[:16] }

func (a *Adapter) setRoCEAddress(c *command) {
	a.port.addresses[c.in().Get32("roce_address_index")] = c.in().Sub("roce_address")
}

func (a *Adapter) queryRoCEAddress(c *command) {
	copy(c.out().From("roce_address"), a.port.addresses[c.in().Get32("roce_address_index")].Bytes)
}

func (a *Adapter) queryEthernetState(c *command) {
	if c.out().Enable("admin_state"); a.linkIsUp() {
		c.out().Enable("state")
	}
}

func (a *Adapter) queryEthernetPort(c *command) {
	context := c.out().Sub("nic_vport_context")
	context.SetAll(ifc.Values{"mtu": a.port.frameSize, "system_image_guid": a.guid(), "node_guid": a.guid(), "port_guid": a.guid()})
	copy(context.From("permanent_address.mac_addr_47_32"), a.mac())
}

// queryInfiniBandPort answers as if a subnet manager had set the port up.
func (a *Adapter) queryInfiniBandPort(c *command) {
	const (
		stateDown, stateActive      = 1, 4
		physicalPolling, physicalUp = 2, 5
		managerLID                  = 0x100
	)
	state, physical := uint64(stateDown), uint64(physicalPolling)
	if a.linkIsUp() {
		state, physical = stateActive, physicalUp
	}
	c.out().Sub("hca_vport_context").SetAll(ifc.Values{
		"port_state": state, "vport_state": state, "port_physical_state": physical,
		"lid": uint64(a.number), "sm_lid": managerLID, "subnet_timeout": 18,
		"system_image_guid": a.guid(), "node_guid": a.guid(), "port_guid": a.guid(),
		"cap_mask1_field_select": 1 << 16, // The connection manager may announce itself.
	})
}

func (a *Adapter) queryInfiniBandGID(c *command) {
	if c.out().Set("gids_num", 1); c.in().Get("gid_index") == 0 {
		copy(c.out().From("gid"), a.infiniBandGID())
	}
}

func queryPartitionKey(c *command) {
	if c.in().Get("pkey_index") == 0 {
		be.PutUint32(c.out().From("pkey"), defaultPartition)
	}
}
