//go:build linux && (amd64 || arm64)

package tracer

import (
	"cmp"
	"time"

	"github.com/cilium/ebpf/btf"

	"github.com/rdmatrace/rdmatrace/tracer/internal/decode"
	"github.com/rdmatrace/rdmatrace/tracer/internal/layout"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
	"github.com/rdmatrace/rdmatrace/tracer/internal/storage"
)

// storageSource samples the commands of NVMe and NFS clients. It does nothing while they have no QP.
type storageSource struct {
	sourceDefaults
	tracer  *Tracer
	sampler storage.Sampler
	due     int64
	// sought holds the modules whose types have been looked for since the start. layouts brings what was found.
	sought  map[string]bool
	layouts chan layout.Storage
}

func openStorage(t *Tracer) (source, error) {
	if !t.probes.TracesKernel() {
		return nil, nil
	}
	s := &storageSource{tracer: t, sought: map[string]bool{}, layouts: make(chan layout.Storage, 2)}
	s.sampler = storage.Sampler{
		Kernel: t.probes.KernelMemory(), Layout: t.probes.Layout.Storage, Stall: int64(t.options.Stall), Rested: t.sendsRestedSince, Emit: t.Emit,
	}
	t.notices.kernelQP.listen(s.add)
	t.notices.queueGone.listen(func(gone queues.Gone) { s.sampler.Remove(storage.QP{Device: gone.Device, QPN: gone.QPN}, gone.Time) })
	return s, nil
}

// add leaves the types of a module that was loaded during the recording to a goroutine, since they take long to read.
func (s *storageSource) add(qp decode.KernelQP) {
	if s.sampler.Add(storage.QP(qp.QPKey), qp.Address, qp.Module) && !s.sampler.Knows(qp.Module) && !s.sought[qp.Module] {
		s.sought[qp.Module] = true
		go func() { s.layouts <- layout.LoadStorage(btf.NewCache()) }()
	}
}

func (s *storageSource) poll(r round) time.Duration {
	if s.sampler.Idle() {
		return idleTick
	}
	for len(s.layouts) > 0 {
		found, known := <-s.layouts, &s.sampler.Layout
		known.NVMe, known.NFS = cmp.Or(known.NVMe, found.NVMe), cmp.Or(known.NFS, found.NFS)
	}
	if r.began >= s.due || r.last {
		s.due = r.began + int64(queues.Period)
		if s.sampler.Read(now) {
			// A QP may have ended while it was read.
			s.tracer.drain()
			s.sampler.Release()
		}
	}
	return time.Duration(s.due - r.began)
}
