//go:build linux && (amd64 || arm64)

package tracer

import (
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

func TestAHungDestroyHasNotReturnedForWakingOnce(t *testing.T) {
	type look struct {
		acked            int64
		asleep, returned bool
	}
	for name, looks := range map[string][]look{
		"woken to die":           {{0, true, false}, {0, false, false}},
		"woken by two signals":   {{0, false, false}, {0, true, false}, {0, false, false}},
		"all acknowledged":       {{0, true, false}, {17, false, true}},
		"its memory is used now": {{0, false, false}, {0, false, true}},
	} {
		call := destroyCall{hung: true}
		for i, l := range looks {
			if got := call.returned(event.Unacked{Read: 17, Acked: l.acked}, l.asleep); got != l.returned {
				t.Errorf("%s: look %d says that it has returned: %t", name, i, got)
			}
		}
	}
}
