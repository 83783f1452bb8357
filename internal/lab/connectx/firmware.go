package connectx

import (
	"fmt"

	"github.com/rdmatrace/rdmatrace/internal/lab/connectx/ifc"
)

// firmwarePagesWanted makes the driver go through lending pages. The model keeps nothing in them.
const firmwarePagesWanted = 4

func (a *Adapter) managePages(c *command) {
	const give, take = 1, 2
	count := int(c.in().Get("input_num_entries"))
	switch c.modifier() {
	case give:
		a.firmwarePages = append(a.firmwarePages, pageList(c.in().From("pas"))[:count]...)
	case take:
		count = min(count, len(a.firmwarePages))
		c.out().Set("output_num_entries", uint64(count))
		for i, page := range a.firmwarePages[:count] {
			be.PutUint64(c.out().From("pas")[8*i:], page)
		}
		a.firmwarePages = a.firmwarePages[count:]
	}
}

func queryBoard(c *command) {
	const mellanoxOUI = 0x0002c9
	c.out().Set("query_adapter_struct.ieee_vendor_id", mellanoxOUI)
	copy(c.out().From("query_adapter_struct.vsd_contd_psid"), "SOFTWARE_MODEL")
}

// Pages of capabilities, as in the kernel's enum mlx5_cap_type.
const (
	capsGeneral   = 0x0
	capsEthernet  = 0x1
	capsAtomic    = 0x3
	capsRoCE      = 0x4
	capsFlowTable = 0x7
	capsQoS       = 0xc
	capsDebug     = 0xd
)

func (a *Adapter) setCapabilities(c *command) {
	a.capabilities[c.modifier()>>1] = c.in().From("capability")
}

func (a *Adapter) queryCapabilities(c *command) {
	page, current, answer := c.modifier()>>1, c.modifier()&1 == 1, c.out().From("capability")
	if changed := a.capabilities[page]; current && changed != nil {
		copy(answer, changed)
		return
	}
	switch page {
	case capsGeneral:
		a.generalCapabilities(a.layouts.View("cmd_hca_cap", answer))
	case capsEthernet:
		const noInlineHeaders = 2
		caps := a.layouts.View("per_protocol_networking_offload_caps", answer)
		caps.Enable("csum_cap", "vlan_cap", "self_lb_en_modifiable")
		caps.SetAll(ifc.Values{"max_lso_cap": 18, "rss_ind_tbl_cap": 8, "wqe_inline_mode": noInlineHeaders})
	case capsAtomic: // Compare-and-swap and fetch-and-add, of 8 bytes. rdma_accept fails without them.
		const hostOrder = 1
		a.layouts.View("atomic_caps", answer).SetAll(ifc.Values{
			"atomic_operations": 0b11, "atomic_size_qp": 8, "atomic_req_8B_endianness_mode": hostOrder,
		})
	case capsRoCE:
		a.layouts.View("roce_cap", answer).SetAll(ifc.Values{
			"l3_type": 0b111, "roce_version": 0b101, "roce_address_table_size": 16,
			"r_roce_dest_udp_port": roceUDPPort, "r_roce_min_src_udp_port": 0xc000, "r_roce_max_src_udp_port": 0xffff,
		})
	case capsFlowTable:
		caps := a.layouts.View("flow_table_nic_cap", answer).Sub("flow_table_properties_nic_receive")
		caps.Enable("ft_support", "flow_modify_en", "modify_root", "identified_miss_table_mode", "flow_table_modify")
		caps.SetAll(ifc.Values{"log_max_ft_size": 20, "max_ft_level": 255, "log_max_ft_num": 16, "log_max_destination": 8, "log_max_flow": 20})
	case capsQoS: // No rate limits.
	case capsDebug:
		a.layouts.View("debug_cap", answer).Enable("resource_dump")
	default:
		panic(fmt.Sprintf("capability page %#x", page))
	}
}

func (a *Adapter) generalCapabilities(caps ifc.View) {
	caps.SetAll(ifc.Values{
		"num_ports": 1, "log_pg_sz": logPageSize, "uar_sz": 5, "log_bf_reg_size": 9, "local_ca_ack_delay": 16,
		"device_frequency_khz": clockKHz, "device_frequency_mhz": clockKHz / 1000,
		"log_max_qp": 14, "log_max_qp_sz": 15, "max_wqe_sz_sq": 1024, "max_wqe_sz_rq": 512, "log_max_wq_sz": 15,
		"log_max_ra_req_qp": 4, "log_max_ra_res_qp": 4, "log_max_msg": 30,
		"log_max_srq": 14, "log_max_srq_sz": 15, "log_max_rmp": 14,
		"log_max_cq": 16, "log_max_cq_sz": 22, "log_max_eq": 6, "log_max_eq_sz": 22,
		"log_max_mkey": 24, "log_max_mrw_sz": 64, "log_max_klm_list_size": 16, "log_max_pd": 23, "log_max_xrcd": 23,
		"max_qp_cnt":   255,                    // counter sets
		"log_max_uctx": 16, "log_max_umem": 20, // DEVX
	})
	// mlx5_ib does not load without xrc, though no XRC traffic is modelled.
	caps.Enable("rc", "uc", "ud", "xrc", "atomic", "bf", "debug", "umr_extended_translation_offset")
	caps.Enable("cqe_version", "sctr_data_cqe", "cq_oi", "cq_moderation")
	caps.Enable("vport_counters", "out_of_seq_cnt", "retransmission_q_counters", "enhanced_error_q_counters", "rts2rts_qp_counters_set_id")
	if a.fabric.link == InfiniBand {
		caps.Enable("ib_virt") // The driver then asks firmware about the port, and sends it no MADs.
		return
	}
	caps.Enable("port_type", "roce", "roce_accl", "cc_query_allowed", "eth_net_offloads", "nic_flow_table", "max_tc")
	caps.Enable("vport_group_manager", "qos", "qcam_reg") // mlx5e offers DCB only with these.
	caps.Enable("mcam_reg")
	caps.SetAll(ifc.Values{
		"log_max_transport_domain": 16, "log_max_rq": 16, "log_max_sq": 16, "log_max_tir": 16, "log_max_tis": 16,
		"log_max_rqt": 16, "log_max_rqt_size": 11,
		"log_max_vlan_list": 12, "log_max_current_mc_list": 7, "log_max_current_uc_list": 7,
	})
}
