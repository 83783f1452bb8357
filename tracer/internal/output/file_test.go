package output

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

var pingPong = tracetest.PingPong{Host: 1, Peer: 2, Events: 200_000, StallEvery: 5000}

// record writes the ping-pong as the recorder's loop would, and returns the error of Close.
func record(t *testing.T, out io.Writer, stallsOnly bool, maxSize int64) error {
	t.Helper()
	meta := tracetest.Meta(1)
	meta.StallsOnly = stallsOnly
	file, err := NewFile(out, meta, maxSize, nil)
	if err != nil {
		t.Fatal(err)
	}
	var now, flushed int64
	pingPong.Each(func(e *trace.Event) {
		if now = e.Time; now-flushed > 400e6 {
			file.Flush(now - 1)
			flushed = now
		}
		file.Add(e)
	})
	return file.Close(now)
}

func summarize(t *testing.T, data []byte) *model.Summary {
	t.Helper()
	reader, err := trace.NewReader(bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	summary, err := model.Summarize(reader, model.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return summary
}

func recorded(t *testing.T, stallsOnly bool, maxSize int64) (summary *model.Summary, size int64) {
	t.Helper()
	var out bytes.Buffer
	if err := record(t, &out, stallsOnly, maxSize); err != nil {
		t.Fatal(err)
	}
	return summarize(t, out.Bytes()), int64(out.Len())
}

func wantSameStallsAndHistograms(t *testing.T, got, want *model.Summary) {
	t.Helper()
	sameStall := func(a, b *model.Wait) bool { return a.Span == b.Span && (a.Delivery == nil) == (b.Delivery == nil) }
	if len(want.Waits) == 0 || !slices.EqualFunc(got.Waits, want.Waits, sameStall) {
		t.Errorf("%d stalls differ from the full trace's %d", len(got.Waits), len(want.Waits))
	}
	sameHistogram := func(a, b *model.Latency) bool {
		return a.Stage == b.Stage && a.Max == b.Max && a.Histogram.Equals(b.Histogram)
	}
	if len(want.Latency) == 0 || !slices.EqualFunc(got.Latency, want.Latency, sameHistogram) {
		t.Error("the histograms differ from the full trace's")
	}
}

func TestStallsOnlyKeepsStallsAndHistograms(t *testing.T) {
	full, fullSize := recorded(t, false, 0)
	gated, gatedSize := recorded(t, true, 0)
	wantSameStallsAndHistograms(t, gated, full)
	if gatedSize > fullSize/10 {
		t.Errorf("%d bytes, against %d in full", gatedSize, fullSize)
	}
}

func TestNearTheSizeLimitOnlyStallsAreKept(t *testing.T) {
	full, fullSize := recorded(t, false, 0)
	bounded, size := recorded(t, false, fullSize/2)
	wantSameStallsAndHistograms(t, bounded, full)
	if size > fullSize/2 || !bounded.Noted(event.TopicSizeLimit) || bounded.LostEvents != 0 {
		t.Errorf("%d bytes of %d allowed, %d events lost, notes %v", size, fullSize/2, bounded.LostEvents, bounded.Notes)
	}
}

func TestAtTheSizeLimitTheLossIsCounted(t *testing.T) {
	const limit = 16 << 10
	bounded, size := recorded(t, false, limit)
	if size > limit || !bounded.Noted(event.TopicSizeLimitReached) || bounded.LostEvents == 0 {
		t.Errorf("%d bytes, %d events lost, notes %v", size, bounded.LostEvents, bounded.Notes)
	}
}

type smallDisk struct {
	written []byte
	room    int
}

func (d *smallDisk) Write(data []byte) (int, error) {
	fits := min(len(data), d.room-len(d.written))
	d.written = append(d.written, data[:fits]...)
	if fits < len(data) {
		return fits, syscall.ENOSPC
	}
	return fits, nil
}

func TestFullDiskLeavesATraceThatOpens(t *testing.T) {
	disk := &smallDisk{room: 100 << 10}
	err := record(t, disk, false, 0)
	if !errors.Is(err, syscall.ENOSPC) || !strings.Contains(err.Error(), "events are lost") {
		t.Errorf("got %v", err)
	}
	if summary := summarize(t, disk.written); summary.Complete || summary.Events == 0 {
		t.Errorf("complete is %t, with %d events", summary.Complete, summary.Events)
	}
	if _, err := NewFile(&smallDisk{}, tracetest.Meta(1), 0, nil); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("with no room for the header, got %v", err)
	}
}

func TestTroubleIsAnnouncedOnceAndBeforeTheEnd(t *testing.T) {
	for want, c := range map[string]struct {
		out     io.Writer
		maxSize int64
	}{
		"no space left":      {&smallDisk{room: 100 << 10}, 0},
		"reached --max-size": {io.Discard, 16 << 10},
	} {
		synctest.Test(t, func(t *testing.T) {
			file, err := NewFile(c.out, tracetest.Meta(1), c.maxSize, nil)
			if err != nil {
				t.Fatal(err)
			}
			var said string
			file.Warn = func(sentence string) { said += sentence }
			var now int64
			pingPong.Each(func(e *trace.Event) { now = e.Time; file.Add(e) })
			file.Flush(now)
			synctest.Wait()
			if file.Flush(now); strings.Count(said, want) != 1 {
				t.Errorf("it said %q, want %q", said, want)
			}
			_ = file.Close(now)
		})
	}
}
