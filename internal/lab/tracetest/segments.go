package tracetest

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// Segments cuts a recording into the segments of one run of a watch, each of a length, and adds them to a folder.
// It gives their paths.
func (r Recording) Segments(t testing.TB, folder string, length time.Duration) (paths []string) {
	t.Helper()
	earlier, err := os.ReadDir(folder)
	check(t, err)
	run, meta, rest := rand.Text(), r.Meta, r.Events
	var standing []trace.Event
	for index := 0; len(rest) > 0; index++ {
		meta.ID, meta.Segment = rand.Text(), &event.Segment{Run: run, Index: int64(index), Spells: r.Meta.HasSpells()}
		events := append(slices.Clone(standing), event.New(meta.Start, event.Restated{}))
		for ; len(rest) > 0 && rest[0].Time < meta.Start+int64(length); rest = rest[1:] {
			events, standing = append(events, rest[0]), stand(standing, rest[0])
		}
		paths = append(paths, filepath.Join(folder, fmt.Sprintf("%010d.rdt", len(earlier)+index)))
		check(t, os.WriteFile(paths[index], Encode(t, meta, events), 0o600))
		meta.Start, meta.WallStart = meta.Start+int64(length), meta.WallStart+int64(length)
	}
	return paths
}

// stand updates the events that say how things stand: objects, notes, states and open waits.
func stand(standing []trace.Event, e trace.Event) []trace.Event {
	// replace drops the events of a kind whose first fields are the same as e's.
	replace := func(kind trace.Kind, fields int) []trace.Event {
		return slices.DeleteFunc(standing, func(old trace.Event) bool {
			return old.Kind == kind && slices.Equal(old.Args[:fields], e.Args[:fields])
		})
	}
	switch e.Kind {
	case event.KindWait:
		// It is kept for the sake of a notice of its being overdue, which may come after it.
		standing = replace(event.KindWaiting, 1)
		standing = replace(event.KindWait, 1)
	case event.KindWaiting, event.KindNote:
	case event.KindActivity, event.KindCompletionQueue:
		standing = replace(e.Kind, 1)
	case event.KindSendQueue:
		standing = replace(e.Kind, 2)
	case event.KindReceiveQueue:
		standing = replace(e.Kind, 3)
	default:
		if !event.DescribesObject(e.Kind) {
			return standing
		}
	}
	return append(standing, e)
}
