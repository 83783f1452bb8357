package diagnose

import (
	"fmt"
	"strings"
	"testing"
)

func TestFailedVerbs(t *testing.T) {
	const (
		request = "90ms completion opcode=receive\n90ms notify\n"
		// A registration of 4 MiB, where 1 MiB may be locked.
		memlock  = "100ms memory_limit limit=0x100000 pinned=8192\n100ms wait verb=ibv_reg_mr errno=12 size=0x400000 channel=0\n"
		exits    = "200ms qp_destroy\n201ms wait verb=ibv_destroy_qp channel=0\n210ms exit status=1"
		toRTR    = "99ms qp_attr state=RTR gid_index=9 dest_gid=::ffff:10.0.0.2\n100ms wait verb=ibv_modify_qp size=17 channel=0 errno="
		idleEnd  = "client peer-late likely ongoing"
		notBlame = "!ibv_reg_mr"
	)
	tries := func(count, pause int) string {
		var lines strings.Builder
		for i := range count {
			lines.WriteString(strings.ReplaceAll(memlock, "100ms", fmt.Sprint(100+i*pause, "ms")))
		}
		return lines.String()
	}
	hung := client.Does(hangs(95, 1100))
	checkRules(t, []ruleCase{
		{"tried for ever", ends{hung, server.Does(request, tries(10, 100))}, "client peer-late likely ongoing after server; server verb-failed confirmed ongoing",
			"ibv_reg_mr of 4 MiB failed|ENOMEM|may lock 1 MiB|10 times|ulimit -l"},
		{"tried until it worked", ends{server.Does(tries(8, 100), "900ms wait verb=ibv_reg_mr size=0x400000 channel=0", runEnds)},
			"server verb-failed confirmed", "lasts 700ms"},
		{"tried once, and the request dropped", ends{hung, server.Does(request, memlock)},
			"client peer-late likely ongoing after server; server verb-failed likely ongoing", "no more work done|not excluded: that the call was only a library's probe"},
		{"an exit with an error", ends{client.Does(memlock, exits)}, "client verb-failed confirmed", "exited with status 1"},
		{"an abort", ends{client.Does(memlock, "150ms exit signal=6")}, "client verb-failed confirmed", "died of signal 6"},
		{"no limit on locked memory", ends{client.Does("100ms wait verb=ibv_reg_mr errno=12 size=4096 channel=0", exits)},
			"client verb-failed confirmed", "a lack of memory|!may lock"},
		{"a GID that has gone", ends{client.Does(toRTR+"61", exits)}, "client verb-failed confirmed", "on QP 17 to RTR|GID index 9 of rxe0"},
		{"the same on an older kernel", ends{client.Does(toRTR+"22", exits)}, "client verb-failed confirmed", "GID index that holds no address"},
		{"bad sizes", ends{mlxClient.Does("100ms wait verb=ibv_create_qp errno=22 channel=0", exits)}, "client verb-failed confirmed", "ibv_devinfo"},
		{"a feature that is lacking", ends{client.Does("100ms wait verb=ibv_reg_mr errno=95 channel=0", exits)}, "client verb-failed likely", "library's probe"},
		{"rdma_cm after a change of user", ends{client.Does("100ms wait verb=rdma_get_cm_event errno=13 channel=0", exits)},
			"client verb-failed confirmed", "a fork or a change of user"},
		{"a tidy-up that moves a QP to ERR", ends{client.Does(memlock, "150ms qp_attr state=ERR\n150ms wait verb=ibv_modify_qp size=17 channel=0", exits)},
			"client verb-failed confirmed", "ibv_reg_mr"},

		{"a probe, and a clean exit", ends{client.Does(memlock, "210ms exit")}, "", notBlame},
		{"a probe, and a kill from outside", ends{client.Does(memlock, "210ms exit signal=15")}, "", notBlame},
		{"a probe, other verbs, and an error", ends{client.Does(memlock, "110ms wait verb=ibv_create_cq channel=0", exits)}, "", notBlame},
		{"a probe, and an error much later", ends{client.Does(memlock, "9s exit status=1")}, "", notBlame},
		{"a search for a size", ends{client.Does(tries(6, 3), "120ms wait verb=ibv_reg_mr size=4096 channel=0", exits)}, "", notBlame},
		{"a probe, more work, and an idle wait", ends{client.Does(hangs(300, 1100)), server.Does(memlock, "200ms completion opcode=receive")}, idleEnd, notBlame},
		{"a probe before the first message", ends{hung, server.Does(memlock)}, idleEnd, notBlame},
		{"an empty channel", ends{client.Does("100ms wait verb=rdma_get_cm_event errno=11 channel=0", exits)}, "", "!rdma_get_cm_event"},
		{"the success may be lost", ends{client.Does(memlock, eventsLost, "600ms exit status=1")}, "", notBlame},
	})
}

func TestQueuesUsedAfterAFork(t *testing.T) {
	const child = "50ms thread tid=11 pid=11 comm=daemon\n60ms exit\n"
	checkRules(t, []ruleCase{
		{"a sleeper", ends{client.Does(child, "110ms waiting tid=11 age_ns=10ms\n111ms cq_state tid=11 queued=1 completion_age_ns=5ms", runEnds)},
			"daemon verb-failed likely ongoing", "after a fork|client (pid 10) had made|!missed-wakeup"},
		{"a poller", ends{client.Sampled().Does(child, sends(200, 0, oneSend), runEnds)}, "client verb-failed likely ongoing", "after that had exited"},
		{"another thread of the maker's", ends{client.Does("50ms thread tid=11 comm=worker\n110ms waiting tid=11 age_ns=10ms", runEnds)},
			"worker peer-late likely ongoing", "!fork"},
	})
}
