package connectx

import (
	"fmt"

	"github.com/rdmatrace/rdmatrace/internal/lab/connectx/ifc"
)

// Registers of ACCESS_REG, named as in the kernel's driver.h.
const (
	registerQPTS         = 0x4002
	registerQPDPM        = 0x4013
	registerQCAM         = 0x4019
	registerPMTU         = 0x5003
	registerPTYS         = 0x5004
	registerPAOS         = 0x5006
	registerPFCC         = 0x5007
	registerPPCNT        = 0x5008
	registerPVLC         = 0x500f
	registerNodeDesc     = 0x6001
	registerEndianness   = 0x7004
	registerMPCNT        = 0x9051
	registerMCAM         = 0x907f
	registerResourceDump = 0xc000
)

func (a *Adapter) accessRegister(c *command) {
	in, data := a.layouts.View("access_register_in", c.input), a.layouts.View("access_register_out", c.output).From("register_data")
	copy(data, in.From("register_data"))
	write := c.modifier() == 0
	switch register := in.Get("register_id"); register {
	case registerPMTU:
		a.accessMTU(a.layouts.View("pmtu_reg", data), write)
	case registerPTYS:
		const width4x, speedEDR, ethernet100G = 1 << 2, 1 << 5, 1 << 20
		a.layouts.View("ptys_reg", data).SetAll(ifc.Values{
			"ib_link_width_oper": width4x, "ib_proto_oper": speedEDR,
			"eth_proto_capability": ethernet100G, "eth_proto_admin": ethernet100G, "eth_proto_oper": ethernet100G,
		})
	case registerPAOS:
		a.accessStatus(a.layouts.View("paos_reg", data), write)
	case registerPFCC:
		a.accessFlowControl(a.layouts.View("pfcc_reg", data), write)
	case registerPPCNT:
		a.readPortCounters(a.layouts.View("ppcnt_reg", data))
	case registerMPCNT:
		a.readPCIeCounters(a.layouts.View("mpcnt_reg", data))
	case registerMCAM:
		a.layouts.View("mcam_reg", data).Sub("mng_feature_cap_mask.enhanced_features").Enable(
			"pcie_performance_group", "tx_overflow_buffer_pkt", "pcie_outbound_stalled")
	case registerQCAM:
		// The last word of a structure that the header does not name like the others.
		const qpts, qpdpm = 1 << 2, 1 << 19
		be.PutUint32(a.layouts.View("qcam_reg", data).From("qos_access_reg_cap_mask")[12:], qpts|qpdpm)
	case registerQPTS:
		keep(a.port.trust, data, write)
	case registerQPDPM:
		keep(a.port.priorities, data, write)
	case registerPVLC:
		const eightLanes = 4
		a.layouts.View("pvlc_reg", data).Set("vl_hw_cap", eightLanes)
	case registerNodeDesc:
		copy(data, "software ConnectX")
	case registerEndianness:
	case registerResourceDump:
		a.dumpResource(a.layouts.View("resource_dump", data))
	default:
		panic(fmt.Sprintf("register %#x", register))
	}
}

// keep serves a register that only holds what was written to it.
func keep(register ifc.View, data []byte, write bool) {
	if write {
		copy(register.Bytes, data)
	}
	copy(data, register.Bytes)
}

func (a *Adapter) accessMTU(register ifc.View, write bool) {
	const infiniBandMTU, largestFrame = 4096, 10000
	if a.fabric.link == InfiniBand {
		register.SetAll(ifc.Values{"max_mtu": infiniBandMTU, "admin_mtu": infiniBandMTU, "oper_mtu": infiniBandMTU})
		return
	}
	if write {
		a.port.frameSize = register.Get("admin_mtu")
	}
	register.SetAll(ifc.Values{"max_mtu": largestFrame, "admin_mtu": a.port.frameSize, "oper_mtu": a.port.frameSize})
}

func (a *Adapter) accessStatus(register ifc.View, write bool) {
	const up, down = 1, 2
	if write && register.Is("ase") {
		a.changeLink(&a.port.disabled, register.Get("admin_status") == down)
	}
	register.SetAll(ifc.Values{"admin_status": up, "oper_status": up})
	if a.port.disabled {
		register.Set("admin_status", down)
	}
	if !a.linkIsUp() {
		register.Set("oper_status", down)
	}
}

// accessFlowControl keeps the settings, which decide the pauses that the port obeys and the counters that mlx5e shows.
func (a *Adapter) accessFlowControl(register ifc.View, write bool) {
	settings := []string{"pptx", "pprx", "pfctx", "pfcrx"}
	if write {
		a.port.flowControl.Copy(register, settings...)
	}
	register.Copy(a.port.flowControl, settings...)
}
