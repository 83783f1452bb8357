// Package bpfobj holds the compiled kernel probes, and Go twins of their records.
// The objects are committed, because go install runs no generators.
package bpfobj

//go:generate go run github.com/cilium/ebpf/cmd/bpf2go -cc clang-14 -strip llvm-strip-14 -tags linux -target amd64,arm64 -output-stem probes -type always_kept -type loss -type record_type -type thread_status -type header -type thread_record -type cq_record -type qp_record -type modify_record -type destroy_record -type remains_record -type devx_record -type devx_ring -type wait_record -type waiting_record -type notify_record -type completion_record -type cq_state_record -type channel_record -type registration_record -type datagram_record -type ucm_command -type cm_call_record -type off_cpu_record -type transport_record -type mark_record -type async_record -type cm_hook -type cm_record -type device_file -type news -type news_kind -type search_status Probes ../../../bpf/rdmatrace.c -- -Wall -Werror -mcpu=v2
