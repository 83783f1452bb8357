// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Offsets in the RDMA stack's structures. CO-RE would take them from vmlinux, which is wrong where
// a vendor's stack has replaced ib_core, and has no driver types on 5.10. So the loader works them
// out (tracer/internal/layout), and the verifier sees them as constants.
#pragma once

#include "kernel.h"

struct layout {
	// measured is set where no types describe the modules. What could not be measured is then checked as it is read.
	u32 measured;
	u32 cq_device, cq_uobject, cq_context, cq_cqe, cq_usecnt, cq_res_task, cq_res_type;
	u32 qp_device, qp_send_cq, qp_recv_cq, qp_srq, qp_real_qp, qp_uobject, qp_num, qp_type, qp_res_task;
	u32 srq_res_task;
	u32 uobject_handle, uobject_object;
	u32 uevent_reported, ucq_comp_reported;
	u32 channel_file_queue, queue_poll_wait;
	u32 device_index, qp_attr_size, qp_attr_state;
	u32 wc_qp, wc_status, wc_opcode, wc_byte_len;
	u32 event_device, event_element, event_code;
	u32 rxe_qp_ibqp, rxe_qp_rnr_expiry, rxe_cq_notify, rxe_cq_queue, rxe_queue_buf;
	u32 rxe_pkt_hdr, rxe_pkt_psn, rxe_pkt_opcode, rxe_pkt_qp;
	u32 rvt_cq_notify, rvt_cq_queue, rvt_cq_work;
	// mlx5_cq_memory is where to begin the search for a CQ's ib_umem. It is 0 on a host without mlx5.
	u32 mlx5_cq_core, mlx5_cq_memory;
	u32 umem_device, umem_owner, umem_length, umem_address;
	u32 cm_id_device, cm_id_source, cm_id_destination, cm_id_task, cm_id_backlog;
	// These are for kernel clients. pd_owner is 0 where those cannot be traced.
	u32 pd_owner, qp_pd, cq_poll_context, cq_entries, cm_id_owner, cm_id_qp;
	u32 mlx5_cq_pages, mlx5_cq_page_shift, mlx5_cq_stride, mlx5_cq_consumer;
	u32 cm_event_code, cm_event_status, cm_parameters_qpn;
	u32 mad_send_data, mad_send_agent, mad_send_timeout, mad_agent_device;
};

const volatile struct layout layout;
