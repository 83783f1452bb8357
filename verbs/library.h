// libibverbs and librdmacm, loaded on first use so that the binary starts without them.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

// The macro of this name calls the library directly.
#undef ibv_reg_mr

// Most of these have an obsolete IBVERBS_1.0 twin with other structure layouts.
#define RT_IBVERBS_SYMBOLS(X)                      \
	X(ibv_ack_cq_events, "IBVERBS_1.1")        \
	X(ibv_alloc_pd, "IBVERBS_1.1")             \
	X(ibv_create_comp_channel, "IBVERBS_1.0")  \
	X(ibv_create_cq, "IBVERBS_1.1")            \
	X(ibv_dealloc_pd, "IBVERBS_1.1")           \
	X(ibv_dereg_mr, "IBVERBS_1.1")             \
	X(ibv_destroy_comp_channel, "IBVERBS_1.0") \
	X(ibv_destroy_cq, "IBVERBS_1.1")           \
	X(ibv_free_device_list, "IBVERBS_1.1")     \
	X(ibv_get_cq_event, "IBVERBS_1.1")         \
	X(ibv_get_device_list, "IBVERBS_1.1")      \
	X(ibv_modify_qp, "IBVERBS_1.1")            \
	X(ibv_query_device, "IBVERBS_1.1")         \
	X(ibv_reg_mr, "IBVERBS_1.1")

#define RT_RDMACM_SYMBOLS(X)                        \
	X(rdma_accept, "RDMACM_1.0")                \
	X(rdma_ack_cm_event, "RDMACM_1.0")          \
	X(rdma_bind_addr, "RDMACM_1.0")             \
	X(rdma_connect, "RDMACM_1.0")               \
	X(rdma_create_event_channel, "RDMACM_1.0")  \
	X(rdma_create_id, "RDMACM_1.0")             \
	X(rdma_create_qp, "RDMACM_1.0")             \
	X(rdma_destroy_event_channel, "RDMACM_1.0") \
	X(rdma_destroy_id, "RDMACM_1.0")            \
	X(rdma_destroy_qp, "RDMACM_1.0")            \
	X(rdma_get_cm_event, "RDMACM_1.0")          \
	X(rdma_listen, "RDMACM_1.0")                \
	X(rdma_migrate_id, "RDMACM_1.0")            \
	X(rdma_reject, "RDMACM_1.0")                \
	X(rdma_resolve_addr, "RDMACM_1.0")          \
	X(rdma_resolve_route, "RDMACM_1.0")

struct rt_library {
#define RT_POINTER(name, version) __typeof__(name) *name;
	RT_IBVERBS_SYMBOLS(RT_POINTER)
	RT_RDMACM_SYMBOLS(RT_POINTER)
#undef RT_POINTER
	// NULL before rdma-core 30.
	int (*ibv_get_device_index)(struct ibv_device *device);
};

extern struct rt_library rt;

// Each returns NULL, or the loader's complaint.
const char *rt_load_ibverbs(void);
const char *rt_load_rdmacm(void);

struct ibv_device **rt_device_list(int *count);
void rt_free_device_list(struct ibv_device **list);
