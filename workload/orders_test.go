package workload

import (
	"slices"
	"testing"

	"github.com/rdmatrace/rdmatrace/verbs"
)

// Only prepost has its receive posted by the time that its send invites the next message.
func TestOnlyPrepostClosesTheWindow(t *testing.T) {
	for end, rounds := range map[string]map[Order][]verbs.Step{"client": clientRounds, "server": serverRounds} {
		for _, order := range allOrders {
			receive, send := slices.Index(rounds[order], verbs.PostRecv), slices.Index(rounds[order], verbs.PostSend)
			if receive < 0 || send < 0 || (receive < send) != (order == Prepost) {
				t.Errorf("the %s's %s round is %v", end, order, rounds[order])
			}
		}
	}
}
