package tracetest

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Ranks is a parallel job whose queues and threads are sampled. Rank r is on host 1 + r/PerHost, where it is
// the End numbered 1 + r%PerHost. All its QPs complete into its one CQ, and have nothing to send.
type Ranks struct {
	Driver        string
	Size, PerHost int
	// Strides says who is connected: each rank to those so far ahead and behind, round the ring.
	Strides []int
	// Unnumbered leaves out what a launcher would have told.
	Unnumbered bool
}

// QPN numbers the QP of one rank that leads to another.
func (j Ranks) QPN(from, to int) int { return 100 + from%j.PerHost*j.Size + to }

// Rank gives one of the processes.
func (j Ranks) Rank(r int) End {
	e := End{Comm: "job", Driver: j.Driver, Host: 1 + r/j.PerHost, N: 1 + r%j.PerHost, unconnected: true}.Sampled()
	if e = e.Does("1us process command=job"); !j.Unnumbered {
		e = e.Does(fmt.Sprint("1us process command=job ranked=1 rank=", r))
	}
	var peers []int
	for _, stride := range j.Strides {
		peers = append(peers, (r+stride)%j.Size, (r+j.Size-stride)%j.Size)
	}
	slices.Sort(peers)
	for _, peer := range slices.Compact(peers) {
		e = e.Does(fmt.Sprintf(`
			3us qp qpn=%[1]d type=RC
			4us qp_attr qpn=%[1]d state=INIT port=1
			5us qp_attr qpn=%[1]d state=RTR dest_qpn=%d gid_index=1 dest_gid=%s mtu=1024 rq_psn=0
			6us qp_attr qpn=%[1]d state=RTS timeout=19 retry_cnt=7 rnr_retry=7 sq_psn=0
			20us send_queue qpn=%[1]d motion=still work=done
			20us receive_queue qpn=%[1]d motion=still posted=8`, j.QPN(r, peer), j.QPN(peer, r), GID(1+peer/j.PerHost)))
	}
	return e.Does("7us sample", "20us completion_queue motion=still")
}

// At is a stack of an end's thread at a time in milliseconds: a function of a library, called from one of the program's.
func At(time int, called, caller string, line int) string {
	frames, _ := json.Marshal([]event.Frame{
		{Function: called, Object: "/usr/lib/libmpi.so.40"}, {Function: caller, File: "job.c", Line: line, Object: "/opt/job"},
	})
	return fmt.Sprintf("%dms stack sampled=1 frames='%s'\n", time, frames)
}

// HungFolder writes a trace for each host of a job in which all ranks poll for a minute, but for one that is asleep in read.
func (j Ranks) HungFolder(t testing.TB, straggler int) string {
	t.Helper()
	folder := t.TempDir()
	for first := 0; first < j.Size; first += j.PerHost {
		var ends []End
		for r := first; r < first+j.PerHost; r++ {
			doing := Is("polling drives=1", 9000, 0) + At(9500, "MPI_Allreduce", "step", 40)
			if r == straggler {
				doing = Is("asleep drives=1 detail=read", 9000, 0) + At(9500, "read", "load_checkpoint", 7)
			}
			ends = append(ends, j.Rank(r).Does(doing, "60s sample"))
		}
		recording := Record(t, ends...)[0]
		check(t, os.WriteFile(filepath.Join(folder, fmt.Sprintf("%05d.rdt", first)), Encode(t, recording.Meta, recording.Events), 0o600))
	}
	return folder
}
