// Package calls is record --calls: it sees the posts and arming of unmodified programs, and
// samples their threads for time spent in the provider.
//
// Those calls are inline functions that jump through pointers to a provider's private code, which
// has no symbols. So the package reads the pointers from live objects and probes by file offset.
// It looks first at a scout's objects, which lets it attach before the target's first call, and
// then at the target's own, in case that has another provider. It never stops or signals a target.
package calls

//go:generate go run github.com/cilium/ebpf/cmd/bpf2go -cc clang-14 -strip llvm-strip-14 -tags linux -target amd64,arm64 -type call -type sample -type gate_state bpf ../../../bpf/calls.c -- -Wall -Werror -mcpu=v2
