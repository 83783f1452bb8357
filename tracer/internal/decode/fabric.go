//go:build linux && (amd64 || arm64)

package decode

import (
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
)

func (d *Decoder) transport(r *bpfobj.ProbesTransportRecord) {
	backoff := time.Duration(r.BackoffUs) * time.Microsecond
	if r.RnrCode >= 0 {
		backoff = event.RNRTimer(int64(r.RnrCode))
	}
	put(d, &r.Header, event.Transport{
		Device: int64(r.Device), QPN: int64(r.Qpn), Step: event.Step(r.Step), PSN: int64(r.Psn),
		Backoff: int64(backoff), SentAge: age(&r.Header, r.Sent), Count: int64(r.Count),
	})
}

func (d *Decoder) mark(r *bpfobj.ProbesMarkRecord) {
	put(d, &r.Header, event.Mark{
		Device: int64(r.Device), QPN: int64(r.Qpn), Stream: event.Stream(r.Stream), Seq: int64(r.Psn), Arrived: int64(r.Arrived),
	})
}

func (d *Decoder) datagram(r *bpfobj.ProbesDatagramRecord) {
	put(d, &r.Header, event.Datagram{Device: int64(r.Device), QPN: int64(r.Qpn), DestQPN: int64(r.DestQpn), QKey: int64(r.Qkey)})
}

func (d *Decoder) async(r *bpfobj.ProbesAsyncRecord) {
	d.Raised++
	delete(d.drains, QPKey{int64(r.Device), int64(r.Qpn)})
	put(d, &r.Header, event.Async{
		Code: event.AsyncCode(r.Code), Device: int64(r.Device), Port: int64(r.Port), QPN: int64(r.Qpn), CQ: d.cqNumber(r.Cq),
	})
}
