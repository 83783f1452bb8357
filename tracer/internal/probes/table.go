package probes

import "github.com/rdmatrace/rdmatrace/internal/schema/event"

// hookKind is what a probe attaches to.
type hookKind int

const (
	// entry and exit are a function's: by fentry or fexit where the kernel can, and else by kprobe.
	entry hookKind = iota
	exit
	// typedTracepoint is one of vmlinux, whose arguments can be read directly.
	typedTracepoint
	rawTracepoint
)

// probe is one row of the table.
type probe struct {
	group string
	// modules are those of which one must be loaded for the probe to be of use.
	modules []string
	kind    hookKind
	hook    string
	// handler is the name in the C source.
	handler string
	flags   int
}

// touches names the one group whose events a missed run of this probe can spoil, or gives "" for any.
func (p probe) touches() string {
	switch {
	case p.group == event.SeesObjects && p.kind != entry, p.group == event.SeesScheduler, p.group == event.SeesInterrupts:
		// The other groups read the state that these keep. None of them changes a CQ or a QP.
		return ""
	}
	return p.group
}

const (
	// driver probes are left out by --no-driver-probes.
	driver = 1 << iota
	// fallback stands in for the row above it, if that could not attach.
	fallback
	// afterExit is an entry that is of no use, and would begin waits that never end, without the row above it.
	afterExit
	// optional is a hook that some kernels lack. They have no such call, or its loss costs only detail.
	optional
	// kernelClients rows are tried only if those are to be traced.
	kernelClients
	// forPrograms rows fire for a kernel client's every I/O, and tell only of programs' CQs.
	forPrograms
)

const rxeAnswer = "rxe_comp_queue_pkt"

var (
	uverbs = []string{"ib_uverbs"}
	cm     = []string{"rdma_cm"}
	ucm    = []string{"rdma_ucm"}
	rxe    = []string{"rdma_rxe"}
	mlx5   = []string{"mlx5_ib"}
	hfi1   = []string{"hfi1"}
	rdmavt = []string{"rdmavt"}
)

// table lists every kernel probe, in the order of attachment: whatever ends something comes before
// what begins it. A new driver is a few rows here and a file in bpf/.
var table = []probe{
	{event.SeesObjects, nil, typedTracepoint, "sched_process_fork", "process_fork", 0},
	{event.SeesObjects, nil, typedTracepoint, "sched_process_exec", "process_exec", 0},
	{event.SeesObjects, nil, typedTracepoint, "sched_process_exit", "thread_exit", 0},
	{event.SeesObjects, nil, typedTracepoint, "task_rename", "thread_rename", optional},
	{event.SeesScheduler, nil, typedTracepoint, "sched_switch", "thread_switch", 0},
	{event.SeesScheduler, nil, typedTracepoint, "sched_waking", "thread_waking", 0},

	{event.SeesObjects, uverbs, exit, "ib_destroy_cq_user", "verb_of_2_done", 0},
	{event.SeesObjects, uverbs, entry, "ib_destroy_cq_user", "destroy_cq", afterExit},
	{event.SeesObjects, uverbs, exit, "ib_destroy_qp_user", "verb_of_2_done", 0},
	{event.SeesObjects, uverbs, entry, "ib_destroy_qp_user", "destroy_qp", afterExit},
	{event.SeesObjects, uverbs, exit, "_ib_modify_qp", "verb_of_4_done", 0},
	{event.SeesObjects, uverbs, entry, "_ib_modify_qp", "modify_qp", afterExit},
	{event.SeesObjects, uverbs, entry, "ib_free_cq", "free_cq", kernelClients},
	{event.SeesObjects, uverbs, entry, "ib_query_qp", "qp_listed", kernelClients},
	{event.SeesObjects, uverbs, exit, "ib_uverbs_resize_cq", "queue_resized", 0},
	{event.SeesObjects, []string{"rdma_rxe", "rdmavt"}, exit, "ib_uverbs_modify_srq", "queue_resized", 0},

	{event.SeesWaits, uverbs, exit, event.ChannelRead, "channel_read_done", 0},
	{event.SeesWaits, uverbs, entry, event.ChannelRead, "channel_read", afterExit},
	{event.SeesWaits, uverbs, entry, "ib_uverbs_comp_handler", "completion_event", 0},

	{event.SeesAsync, uverbs, entry, "ib_uverbs_cq_event_handler", "cq_async_event", 0},
	{event.SeesAsync, uverbs, entry, "ib_uverbs_qp_event_handler", "qp_async_event", 0},
	{event.SeesAsync, uverbs, entry, "ib_uverbs_srq_event_handler", "srq_async_event", 0},
	{event.SeesAsync, uverbs, entry, "ib_dispatch_event", "port_async_event", 0},

	{event.SeesVerbs, uverbs, exit, "ib_uverbs_reg_mr", "verb_of_1_done", 0},
	{event.SeesVerbs, uverbs, entry, "ib_uverbs_reg_mr", "reg_mr", afterExit},
	{event.SeesVerbs, uverbs, exit, "ib_uverbs_handler_UVERBS_METHOD_REG_DMABUF_MR", "verb_of_1_done", optional},
	{event.SeesVerbs, uverbs, entry, "ib_uverbs_handler_UVERBS_METHOD_REG_DMABUF_MR", "reg_mr", afterExit},
	{event.SeesVerbs, uverbs, exit, "ib_uverbs_handler_UVERBS_METHOD_REG_MR", "verb_of_1_done", optional},
	{event.SeesVerbs, uverbs, entry, "ib_uverbs_handler_UVERBS_METHOD_REG_MR", "reg_mr", afterExit},
	// A registration's size: on older kernels, on the newest, with a GPU's peer memory, and for a dma-buf.
	{event.SeesVerbs, uverbs, entry, "ib_umem_get", "pin_memory", optional},
	{event.SeesVerbs, uverbs, entry, "__ib_umem_get_va", "pin_memory", optional},
	{event.SeesVerbs, uverbs, entry, "ib_umem_get_peer", "pin_memory", optional},
	{event.SeesVerbs, uverbs, entry, "ib_umem_dmabuf_get", "pin_memory", optional},
	{event.SeesVerbs, uverbs, exit, "ib_dereg_mr_user", "verb_of_2_done", 0},
	{event.SeesVerbs, uverbs, entry, "ib_dereg_mr_user", "dereg_mr", afterExit},
	{event.SeesVerbs, uverbs, exit, "ib_uverbs_handler_UVERBS_METHOD_CQ_CREATE", "verb_of_1_done", 0},
	{event.SeesVerbs, uverbs, entry, "ib_uverbs_handler_UVERBS_METHOD_CQ_CREATE", "create_cq", afterExit},
	{event.SeesVerbs, uverbs, exit, "ib_uverbs_handler_UVERBS_METHOD_QP_CREATE", "verb_of_1_done", 0},
	{event.SeesVerbs, uverbs, entry, "ib_uverbs_handler_UVERBS_METHOD_QP_CREATE", "create_qp", afterExit},
	{event.SeesVerbs, uverbs, exit, "ib_uverbs_handler_UVERBS_METHOD_SRQ_CREATE", "verb_of_1_done", 0},
	{event.SeesVerbs, uverbs, entry, "ib_uverbs_handler_UVERBS_METHOD_SRQ_CREATE", "create_srq", afterExit},
	{event.SeesVerbs, uverbs, exit, "ib_uverbs_create_ah", "verb_of_1_done", 0},
	{event.SeesVerbs, uverbs, entry, "ib_uverbs_create_ah", "create_ah", afterExit},

	{event.SeesConnections, cm, rawTracepoint, "cm_id_destroy", "cm_destroy", 0},
	{event.SeesConnections, cm, rawTracepoint, "ib_mad_recv_done_handler", "cm_message_arrived", 0},
	{event.SeesConnections, cm, rawTracepoint, "ib_mad_ib_send_mad", "cm_message_sent", 0},
	{event.SeesConnections, cm, rawTracepoint, "ib_mad_send_done_resend", "cm_message_sent", 0},
	{event.SeesConnections, cm, rawTracepoint, "cm_send_rej", "cm_reject", 0},
	{event.SeesConnections, cm, rawTracepoint, "cm_disconnect", "cm_disconnect", 0},
	{event.SeesConnections, cm, entry, "rdma_accept_ece", "cm_accept", 0},
	{event.SeesConnections, cm, entry, "rdma_listen", "cm_listen", 0},
	{event.SeesConnections, cm, rawTracepoint, "cm_req_handler", "cm_request_for_listener", 0},
	{event.SeesConnections, cm, rawTracepoint, "cm_event_done", "cm_event_handled", 0},
	{event.SeesConnections, cm, rawTracepoint, "cm_event_handler", "cm_event", afterExit},
	{event.SeesConnections, cm, exit, "rdma_connect_ece", "cm_call_of_3_done", afterExit},
	{event.SeesConnections, cm, entry, "rdma_connect_ece", "cm_connect", afterExit},
	{event.SeesConnections, cm, exit, "rdma_resolve_route", "cm_call_of_2_done", afterExit},
	{event.SeesConnections, cm, entry, "rdma_resolve_route", "cm_resolve_route", afterExit},
	{event.SeesConnections, cm, exit, "rdma_resolve_addr", "cm_call_of_4_done", afterExit},
	{event.SeesConnections, cm, entry, "rdma_resolve_addr", "cm_resolve_address", afterExit},
	{event.SeesConnections, cm, entry, "rdma_accept", "cm_kernel_accept", kernelClients},
	{event.SeesConnections, cm, entry, "rdma_connect_locked", "cm_kernel_connect", kernelClients},
	{event.SeesConnections, ucm, exit, "ucma_write", "cm_command_done", 0},
	{event.SeesConnections, ucm, entry, "ucma_write", "cm_command", afterExit},

	{event.SeesRxe, rxe, entry, "rxe_cq_post", "rxe_completion", driver},
	{event.SeesRxe, rxe, entry, rxeAnswer, "rxe_answer", driver},
	{event.SeesRxe, rxe, entry, "rxe_xmit_packet", "rxe_transmit", driver},
	{event.SeesRxe, rxe, entry, "rxe_prepare", "rxe_prepare", driver | fallback},

	{event.SeesInterrupts, []string{"mlx5_ib", "hfi1"}, rawTracepoint, "irq_handler_exit", "irq_exit", driver | forPrograms},
	{event.SeesInterrupts, []string{"mlx5_ib", "hfi1"}, rawTracepoint, "irq_handler_entry", "irq_entry", driver | afterExit | forPrograms},

	{event.SeesMlx5, mlx5, entry, "mlx5_cq_tasklet_cb", "mlx5_tasklet", driver | forPrograms},
	{event.SeesMlx5, mlx5, entry, "mlx5_add_cq_to_tasklet", "mlx5_cq_found", driver | forPrograms},

	{event.SeesObjects, mlx5, entry, "taskstats_exit", "process_ending", optional},
	{event.SeesDEVX, mlx5, entry, "destroy_hw_idr_uobject", "object_destroyed", 0},
	{event.SeesDEVX, mlx5, entry, "alloc_commit_idr_uobject", "object_made", 0},
	{event.SeesDEVX, mlx5, exit, "mlx5_ib_handler_MLX5_IB_METHOD_DEVX_OBJ_MODIFY", "object_modified", 0},
	{event.SeesDEVX, mlx5, entry, "mlx5_cmd_do", "firmware_command", afterExit},
	{event.SeesDEVX, mlx5, entry, "mlx5_cmd_exec", "firmware_command", fallback},

	{event.SeesHfi1, hfi1, rawTracepoint, "hfi1_receive_interrupt", "hfi1_interrupt", driver},
	{event.SeesHfi1, hfi1, entry, "receive_context_thread", "hfi1_thread", driver},

	{event.SeesRdmavt, rdmavt, rawTracepoint, "rvt_cq_enter", "rdmavt_completion", driver},
	{event.SeesRdmavt, rdmavt, entry, "send_complete", "rdmavt_work", driver},
	{event.SeesRdmavt, rdmavt, rawTracepoint, "rvt_rnrnak_timeout", "rdmavt_rnr_over", driver},
	{event.SeesRdmavt, rdmavt, rawTracepoint, "rvt_rnrnak_add", "rdmavt_rnr_nak", driver},
	{event.SeesRdmavt, rdmavt, rawTracepoint, "rvt_rc_timeout", "rdmavt_timeout", driver},
}
