package trace

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/zstd"
)

var threeFrames = [][]Event{
	{{Time: 10, Kind: 1}, {Time: 20, Kind: 2, Text: "first"}},
	{{Time: 50, Kind: 1}, {Time: 30, Kind: 3, Args: [MaxArgs]int64{7}}, {Time: 40, Kind: 1}},
	{{Time: 60, Kind: 1}, {Time: 70, Kind: 2, Text: "last"}},
}

// rewrite changes the frame header at the start of data, and keeps its checksum right.
func rewrite(data []byte, change func(*frame)) {
	f, _ := parseFrame(data)
	change(&f)
	f.put(data)
}

// forge writes a trace with one frame of any content.
func forge(t fataler, f frame, payload []byte) []byte {
	var out bytes.Buffer
	w, err := NewWriter(&out, testHeader)
	check(t, err)
	check(t, w.writeFrame(f, payload))
	check(t, w.Close())
	return out.Bytes()
}

func TestHeaderComesBack(t *testing.T) {
	data, _ := build(t)
	want := testHeader
	want.Version = Version
	if diff := cmp.Diff(want, mustRead(t, data, nil).Header()); diff != "" {
		t.Error(diff)
	}
}

func TestDamageGivesTheMissingTimes(t *testing.T) {
	data, ends := build(t, threeFrames...)
	rest := slices.Concat(threeFrames[0], threeFrames[2])
	flipped := func(at int) []byte { return slices.Concat(data[:at], []byte{^data[at]}, data[at+1:]) }
	offset := int64(ends[1])
	for name, c := range map[string]struct {
		data []byte
		want Damage
	}{
		"payload":       {flipped(ends[2] - 1), Damage{offset, 30, 50, 3}},
		"frame header":  {flipped(ends[1] + 20), Damage{offset, 10, 70, 3}},
		"frame removed": {slices.Concat(data[:ends[1]], data[ends[2]:]), Damage{offset, 10, 70, 3}},
		"long hole":     {slices.Concat(data[:ends[1]], make([]byte, 100_000), data[ends[2]:]), Damage{offset, 10, 70, 3}},
	} {
		if got := mustRead(t, c.data, rest).Damage(); !slices.Equal(got, []Damage{c.want}) {
			t.Errorf("%s: damage is %+v, want %+v", name, got, c.want)
		}
	}
}

func TestAppendedTraceIsNotMixedIn(t *testing.T) {
	data, ends := build(t, threeFrames...)
	for _, first := range [][]byte{data, data[:ends[3]]} {
		if r := mustRead(t, slices.Concat(first, data), slices.Concat(threeFrames...)); len(r.Damage()) != 1 {
			t.Errorf("damage is %+v", r.Damage())
		}
	}
}

func TestRefusals(t *testing.T) {
	changed := func(frameIndex int, change func(*frame)) []byte {
		data, ends := build(t, threeFrames...)
		rewrite(data[append([]int{0}, ends...)[frameIndex]:], change)
		return data
	}
	for name, c := range map[string]struct {
		data []byte
		want error
	}{
		"empty":           {nil, ErrNotTrace},
		"text":            {[]byte(strings.Repeat("not a trace\n", 20)), ErrNotTrace},
		"newer version":   {changed(0, func(f *frame) { f.version++ }), ErrNewerVersion},
		"newer frame":     {changed(1, func(f *frame) { f.typ = mustUnderstand | 9 }), ErrNewerVersion},
		"damaged header":  {changed(0, func(f *frame) { f.payloadSum++ }), ErrBadHeader},
		"huge header":     {changed(0, func(f *frame) { f.rawSize = 1 << 31 }), ErrTooLarge},
		"huge frame":      {changed(1, func(f *frame) { f.storedSize = 1 << 31 }), ErrTooLarge},
		"too many events": {changed(1, func(f *frame) { f.count = maxFrameEvents + 1 }), ErrTooLarge},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _, err := readAll(c.data)
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, c.want) || allocated > maxPayload {
			t.Errorf("%s: %v after allocating %d bytes, want %v", name, err, allocated, c.want)
		}
	}
}

func TestPayloadLargerThanItClaimsIsDamage(t *testing.T) {
	data := forge(t, frame{typ: frameEvents, count: 1}, make([]byte, maxPayload))
	_, ends := build(t)
	rewrite(data[ends[0]:], func(f *frame) { f.rawSize = 100 })
	if r := mustRead(t, data, nil); len(r.Damage()) != 1 || cap(r.payload) > 4096 {
		t.Errorf("damage is %+v, with a buffer of %d bytes", r.Damage(), cap(r.payload))
	}
}

func TestNewerFilesStayReadable(t *testing.T) {
	const fields = MaxArgs + 3
	want := Event{Kind: 99}
	payload := []byte{0, 0, 99, fields, 0, 0, 0, 0}
	for field := range int64(fields) {
		payload = binary.AppendUvarint(append(payload, 0), uint64(field))
		want.Args[min(field, MaxArgs-1)] = min(field, MaxArgs-1)
	}
	mustRead(t, forge(t, frame{typ: frameEvents, count: 1}, append(payload, "a later addition"...)), []Event{want})
	if r := mustRead(t, forge(t, frame{typ: 9}, []byte("an index")), nil); !r.Complete() || len(r.Damage()) > 0 {
		t.Errorf("an optional frame gave damage %+v", r.Damage())
	}
}

func TestFocusPassesOverFrames(t *testing.T) {
	data, _ := build(t, threeFrames...)
	r, err := NewReader(bytes.NewReader(data))
	check(t, err)
	r.Focus(21, 30)
	var got []Event
	for e := (Event{}); r.Next(&e) == nil; {
		got = append(got, e)
	}
	if !slices.Equal(got, threeFrames[1]) || !r.Complete() || len(r.Damage()) > 0 {
		t.Errorf("got %v, complete %v, damage %v", got, r.Complete(), r.Damage())
	}
}

func TestReadErrorIsNotACut(t *testing.T) {
	data, ends := build(t, threeFrames...)
	broken := errors.New("input/output error")
	r, err := NewReader(io.MultiReader(bytes.NewReader(data[:ends[1]-1]), iotest.ErrReader(broken)))
	check(t, err)
	if err := r.Next(&Event{}); !errors.Is(err, broken) {
		t.Errorf("error is %v", err)
	}
}

type failsOnce struct{ err error }

func (f *failsOnce) Write(p []byte) (int, error) {
	if err := f.err; err != nil {
		f.err = nil
		return 0, err
	}
	return len(p), nil
}

func TestWriteErrorSticks(t *testing.T) {
	full := errors.New("no space left on device")
	var out failsOnce
	w, err := NewWriter(&out, testHeader)
	check(t, err)
	if err := w.Write(&Event{Text: string(make([]byte, maxText+1))}); !errors.Is(err, ErrTooLarge) {
		t.Errorf("a long text gave %v", err)
	}
	check(t, w.Write(&Event{Kind: 1}))
	out.err = full
	for i, err := range []error{w.Flush(), w.Write(&Event{Kind: 1}), w.Flush(), w.Close()} {
		if !errors.Is(err, full) {
			t.Errorf("call %d gave %v", i, err)
		}
	}
}

func TestFileIsAZstdStream(t *testing.T) {
	data, _ := build(t, threeFrames...)
	decoder, err := zstd.NewReader(bytes.NewReader(data))
	check(t, err)
	defer decoder.Close()
	if plain, err := io.ReadAll(decoder); err != nil || !bytes.HasPrefix(plain, []byte(`{"version":1,`)) {
		t.Errorf("got %.20q, %v", plain, err)
	}
}

func FuzzReader(f *testing.F) {
	data, ends := build(f, threeFrames...)
	f.Add(data)
	f.Add(data[:ends[2]+30])
	f.Add(slices.Concat(data[:ends[1]], data[ends[1]+9:]))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _, err := readAll(data)
		for _, known := range []error{nil, ErrNotTrace, ErrBadHeader, ErrNewerVersion, ErrTooLarge} {
			if errors.Is(err, known) {
				return
			}
		}
		t.Errorf("unexpected error: %v", err)
	})
}

// FuzzPayload reaches the decoder that the checksums hide from FuzzReader.
func FuzzPayload(f *testing.F) {
	for _, events := range threeFrames {
		data, _ := build(f, events)
		r, err := NewReader(bytes.NewReader(data))
		check(f, err)
		check(f, r.Next(&Event{}))
		f.Add(r.payload, uint16(len(events)))
	}
	f.Fuzz(func(t *testing.T, payload []byte, count uint16) {
		var batch batchDecoder
		if !batch.load(payload, int(count)) {
			return
		}
		for range count {
			batch.next(&Event{})
		}
		if len(batch.order) > 0 {
			t.Errorf("%d events too many", len(batch.order))
		}
	})
}
