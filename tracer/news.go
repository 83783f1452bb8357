//go:build linux && (amd64 || arm64)

package tracer

import (
	"encoding/binary"
	"fmt"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/cilium/ebpf/ringbuf"

	"github.com/rdmatrace/rdmatrace/internal/record/host"
	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
	"github.com/rdmatrace/rdmatrace/tracer/internal/decode"
)

// devxSearches is how often a list of objects is searched, if it changes under each search.
const devxSearches = 5

// devxQP is a QP that some process has made through DEVX and that the decoder does not follow, or one that has gone.
type devxQP struct {
	device, number int64
	pid            int
	// earlier is set if it is older than the recording.
	alive, earlier bool
}

// newsSource passes on what cannot wait for the next round: new QPs to bind counters to, and DEVX QPs.
type newsSource struct {
	sourceDefaults
	tracer *Tracer
	// ring is nil on a host that has no device with such news.
	ring    *ringbuf.Reader
	record  ringbuf.Record
	reading sync.WaitGroup
	// searching is set while the recorder starts, and has no other goroutine that uses the decoder.
	searching bool
}

func openNews(t *Tracer) (source, error) { return &newsSource{tracer: t}, nil }

func (n *newsSource) begin() (err error) {
	t := n.tracer
	devxFiles := map[uint32]bool{}
	for _, device := range t.meta.Host.Devices {
		if driver.Named(device.Driver).DEVX {
			for number := range deviceNumbers(path.Join("infiniband", device.Name, "device/infiniband_verbs/uverbs*")) {
				devxFiles[number] = true
			}
		}
	}
	if len(devxFiles) == 0 {
		return nil
	}
	if n.ring, err = ringbuf.NewReader(t.probes.NewsRing()); err != nil {
		return fmt.Errorf("open the probes' news: %w", err)
	}
	if !event.Sees(t.meta.Probes, event.SeesDEVX) {
		t.notices.devxUnknown.tell(0)
	}
	if err := n.findDEVX(devxFiles); err != nil {
		return fmt.Errorf("look for DEVX QPs: %w", err)
	}
	n.reading.Go(func() {
		for n.readOne() {
		}
	})
	if t.options.QPCounters {
		return t.probes.TellQPStates()
	}
	return nil
}

// findDEVX finds the DEVX QPs that are older than the probes. A file that has been closed is not listed again.
func (n *newsSource) findDEVX(devxFiles map[uint32]bool) error {
	n.searching = true
	defer func() { n.searching = false }()
	searched := map[uint64]bool{}
	for attempt := 0; ; attempt++ {
		files, err := n.tracer.probes.DeviceFiles()
		if err != nil {
			return err
		}
		files = slices.DeleteFunc(files, func(file bpfobj.ProbesDeviceFile) bool { return !devxFiles[file.Rdev] })
		done := true
		for _, file := range files {
			switch {
			case searched[file.PrivateData]: // A child that has inherited the file comes after its parent.
			case attempt == devxSearches:
				n.tracer.notices.devxUnknown.tell(int(file.Pid))
			default:
				if searched[file.PrivateData], err = n.tracer.probes.SearchDEVX(file, n.drain); err != nil {
					return err
				}
				done = done && searched[file.PrivateData]
			}
		}
		if done {
			return nil
		}
	}
}

func (n *newsSource) drain() {
	n.tracer.drain()
	n.ring.SetDeadline(time.Now())
	for n.readOne() {
	}
	n.ring.SetDeadline(time.Time{})
}

// readOne waits for a record. It returns false at a deadline or a flush, once the ring is empty.
func (n *newsSource) readOne() bool {
	if n.ring.ReadInto(&n.record) != nil {
		return false
	}
	notices := &n.tracer.notices
	if nearlyFull := n.ring.BufferSize() * 9 / 10; n.record.Remaining > nearlyFull {
		notices.devxUnknown.tell(0)
	}
	var news bpfobj.ProbesNews
	_, _ = binary.Decode(n.record.RawSample, binary.NativeEndian, &news) // The probes are built with this program.
	device, number, pid := int64(news.Device), int64(news.Qpn), int(news.Pid)
	if kind := bpfobj.ProbesNewsKind(news.Kind); kind == bpfobj.ProbesNewsKindNEWS_QP_STATE {
		notices.qpChanged.tell(host.QPChange{Time: int64(news.Time), Device: device, QPN: number, PID: pid, State: event.QPState(news.State)})
	} else if alive := kind == bpfobj.ProbesNewsKindNEWS_DEVX_QP; !alive || !n.searching || !n.tracer.decoder.Follows(decode.QPKey{Device: device, QPN: number}) {
		notices.devx.tell(devxQP{device, number, pid, alive, n.searching})
	}
	return true
}

func (n *newsSource) poll(r round) time.Duration {
	if r.last {
		n.close()
	}
	return idleTick
}

func (n *newsSource) close() {
	if n.ring != nil {
		_ = n.ring.Flush()
		n.reading.Wait()
		_ = n.ring.Close()
		n.ring = nil
	}
}
