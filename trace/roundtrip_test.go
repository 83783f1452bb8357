package trace

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// A fixed seed makes a failure repeat. -rapid.seed on the command line overrides it.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

var testHeader = Header{
	Kinds: []Schema{
		{Kind: 1, Name: "empty", Fields: []string{}},
		{Kind: 2, Name: "pair", Fields: []string{"a", "b"}, Text: "note"},
		{Kind: 3, Name: "triple", Fields: []string{"a", "b", "c"}},
	},
	Meta: json.RawMessage(`{"host":"alpha"}`),
}

// anyEvent draws the kinds of testHeader, and two that it does not list.
var anyEvent = rapid.Custom(func(t *rapid.T) Event {
	e := Event{
		Time: rapid.Int64().Draw(t, "time"),
		Kind: rapid.SampledFrom([]Kind{1, 2, 3, 0, 65535}).Draw(t, "kind"),
		Text: string(rapid.SliceOfN(rapid.Byte(), 0, 6).Draw(t, "text")),
	}
	for i := range map[Kind]int{2: 2, 3: 3, 0: MaxArgs, 65535: MaxArgs}[e.Kind] {
		e.Args[i] = rapid.Int64().Draw(t, "field")
	}
	return e
})

var anyFrames = rapid.SliceOfN(rapid.SliceOfN(anyEvent, 1, 8), 0, 5)

type fataler interface {
	Helper()
	Fatalf(string, ...any)
}

func check(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// build writes a complete trace. ends[0] is where its header ends, and ends[i+1] where frames[i] does.
func build(t fataler, frames ...[]Event) (data []byte, ends []int) {
	var out bytes.Buffer
	w, err := NewWriter(&out, testHeader)
	check(t, err)
	ends = append(ends, out.Len())
	for _, events := range frames {
		for i := range events {
			check(t, w.Write(&events[i]))
		}
		check(t, w.Flush())
		ends = append(ends, out.Len())
	}
	check(t, w.Close())
	if w.Size() != int64(out.Len()) {
		t.Fatalf("Size is %d after %d bytes", w.Size(), out.Len())
	}
	return out.Bytes(), ends
}

func readAll(data []byte) (*Reader, []Event, error) {
	r, err := NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, nil, err
	}
	var events []Event
	var e Event
	for {
		if err := r.Next(&e); errors.Is(err, io.EOF) {
			return r, events, nil
		} else if err != nil {
			return r, events, err
		}
		events = append(events, e)
	}
}

func mustRead(t fataler, data []byte, want []Event) *Reader {
	t.Helper()
	r, got, err := readAll(data)
	check(t, err)
	if !slices.Equal(got, want) {
		t.Fatalf("read %d events, want %d:\n got %v\nwant %v", len(got), len(want), got[:min(len(got), 9)], want[:min(len(want), 9)])
	}
	return r
}

func TestRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		frames := anyFrames.Draw(t, "frames")
		data, _ := build(t, frames...)
		r := mustRead(t, data, slices.Concat(frames...))
		if !r.Complete() || len(r.Damage()) > 0 {
			t.Fatalf("complete %v, damage %v", r.Complete(), r.Damage())
		}
	})
}

func TestCutAtEveryByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		frames := anyFrames.Draw(t, "frames")
		data, ends := build(t, frames...)
		for size := range ends[0] {
			if _, _, err := readAll(data[:size]); !errors.Is(err, ErrBadHeader) && !errors.Is(err, ErrNotTrace) {
				t.Fatalf("cut at %d, in the header: %v", size, err)
			}
		}
		for size := ends[0]; size < len(data); size++ {
			whole, _ := slices.BinarySearch(ends[1:], size+1)
			r := mustRead(t, data[:size], slices.Concat(frames[:whole]...))
			if r.Complete() || len(r.Damage()) > 0 {
				t.Fatalf("cut at %d: complete %v, damage %v", size, r.Complete(), r.Damage())
			}
		}
	})
}

func TestDamageCostsOneFrame(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		frames := rapid.SliceOfN(rapid.SliceOfN(anyEvent, 1, 8), 1, 5).Draw(t, "frames")
		data, ends := build(t, frames...)
		hit := rapid.IntRange(0, len(frames)-1).Draw(t, "frame")
		flip := rapid.ByteMin(1).Draw(t, "flip")
		rest := slices.Concat(slices.Concat(frames[:hit]...), slices.Concat(frames[hit+1:]...))
		for at := ends[hit]; at < ends[hit+1]; at++ {
			data[at] ^= flip
			r := mustRead(t, data, rest)
			data[at] ^= flip
			damage := r.Damage()
			if !r.Complete() || len(damage) != 1 || damage[0].Offset != int64(ends[hit]) ||
				damage[0].Events != int64(len(frames[hit])) {
				t.Fatalf("byte %d: complete %v, damage %+v", at, r.Complete(), damage)
			}
		}
	})
}

func TestFramesCloseByThemselves(t *testing.T) {
	var events []Event
	for i := range 3 * eventsPerFrame {
		events = append(events, Event{Time: int64(i), Kind: 3, Args: [MaxArgs]int64{int64(i), -1}})
	}
	for kind := range Kind(3 * maxFrameKinds) {
		events = append(events, Event{Kind: kind})
	}
	for range 3 {
		events = append(events, Event{Kind: 2, Text: string(make([]byte, maxText))})
	}
	data, _ := build(t, events)
	mustRead(t, data, events)
}
