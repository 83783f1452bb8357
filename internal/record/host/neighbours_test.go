//go:build linux

package host

import (
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/record/host/nldev"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

func TestWhichQPsAreNeighbours(t *testing.T) {
	const gsi = 1
	qp := func(kind event.QPType, tid int64, module string) nldev.QP {
		return nldev.QP{Port: 1, QPN: 9, Type: int64(kind), State: int64(event.StateRTS), TID: tid, Module: module}
	}
	for name, c := range map[string]struct {
		device          string
		qp              nldev.QP
		all, unreliable int64
	}{
		"memory registration": {"mlx5_0", qp(QPTypeDriver, 0, "mlx5_ib"), 0, 0},
		"management":          {"mlx5_0", qp(gsi, 0, "ib_core"), 0, 0},
		"management's sender": {"mlx5_0", qp(event.QPTypeUD, 0, "ib_core"), 0, 0},
		"NVMe":                {"mlx5_0", qp(event.QPTypeRC, 0, "nvme_rdma"), 1, 0},
		"IPoIB":               {"mlx5_0", qp(event.QPTypeUD, 0, "ib_ipoib"), 1, 1},
		"a stranger's DC":     {"mlx5_0", qp(QPTypeDriver, 60, ""), 1, 0},
		"a stranger's UD":     {"mlx5_0", qp(event.QPTypeUD, 60, ""), 1, 1},
		"a traced UD":         {"mlx5_0", qp(event.QPTypeUD, 50, ""), 0, 0},
		"UD steps nothing":    {"hfi1_0", qp(event.QPTypeUD, 60, ""), 0, 0},
	} {
		kernel := &fakeKernel{name: c.device}
		if c.device == "mlx5_0" {
			kernel = mlx5Kernel()
		}
		kernel.qps = []nldev.QP{c.qp}
		events := newRig(t, kernel, false).take()
		if got := event.As[event.Sample](&events[len(events)-1]); got.OtherQPs != c.all || got.OtherUnreliable != c.unreliable {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestDEVXQPsAreNeighbours(t *testing.T) {
	r := newRig(t, mlx5Kernel(), false)
	r.take()
	for _, number := range []int64{7, 8, 8} {
		r.DEVXChanged(fakeIndex, number, true)
	}
	r.DEVXChanged(fakeIndex+1, 9, true)
	r.sample()
	r.DEVXChanged(fakeIndex, 7, false)
	r.DEVXChanged(fakeIndex, 8, false)
	r.sample()
	r.devices()[0].devx.lastDestroyed -= devxAfterlife
	r.sample()
	r.DEVXUnknown()
	r.sample()
	r.want("sample, 2 others", "sample, 1 others", "sample, 0 others", "sample, -1 others")
}
