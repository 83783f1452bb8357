//go:build linux && (amd64 || arm64)

package storage

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

const period = int64(100 * time.Millisecond)

// script is a client with one word for each reading, and in it a letter for each command. All have one address.
type script struct{ readings []string }

func (*script) serves() (event.Service, []string) { return event.NVMeController, []string{"nvme0"} }
func (*script) disk(c command) string             { return string(rune(c.stamp)) }

func (s *script) commands() (listed []command, more int64) {
	for _, letter := range strings.Trim(s.readings[0], "-") {
		listed = append(listed, command{1, uint64(letter)})
	}
	s.readings = s.readings[1:]
	return listed, 0
}

// sample gives the states that were told, dated by the number of the reading. The QP ends just before the reading goneAt, unless that is 0.
func sample(readings string, stall time.Duration, goneAt int64) string {
	var told []string
	s := Sampler{Stall: int64(stall), Rested: func(_, _, _ int64) bool { return false }, Emit: func(events ...trace.Event) {
		for _, e := range events {
			if e.Kind == event.KindCommands {
				c := event.As[event.Commands](&e)
				told = append(told, strings.TrimSpace(fmt.Sprintf("%v@%d %s", c.Motion, (e.Time-c.SinceAge+1)/period, strings.ReplaceAll(e.Text, "\n", ""))))
			}
		}
	}}
	s.Add(QP{}, 0, nvmeModule)
	client := &script{strings.Fields(readings)}
	s.qps[QP{}].client = client
	for reading := int64(1); len(client.readings) > 0 && !s.Idle(); reading++ {
		s.Read(func() int64 { return reading * period })
		if reading == goneAt {
			s.Remove(QP{}, reading*period-1)
		}
		s.Release()
	}
	return strings.Join(told, ", ")
}

func TestStatesOfCommands(t *testing.T) {
	for _, c := range []struct {
		name, readings string
		stall          time.Duration
		goneAt         int64
		want           string
	}{
		{"a busy tag is no slow command", "a b cd e - f", 0, 0, "moving@1"},
		{"one that stays", "- a a a -", 0, 0, "moving@1, still@2 a, moving@5"},
		{"one that stays among quick ones", "- ab ac ad e", 0, 0, "moving@1, still@2 a, moving@5"},
		{"others join it", "- a a ab ab b -", 0, 0, "moving@1, still@2 a, still@2 ab, moving@7"},
		{"each is under the threshold", "- a ab bc cd d -", 250 * time.Millisecond, 0, "moving@1"},
		{"one is over it", "- a a a a -", 250 * time.Millisecond, 0, "moving@1, still@2 a, moving@6"},
		{"memory that was read after the QP's end", "- a a", 0, 3, "moving@1"},
	} {
		if got := sample(c.readings, c.stall, c.goneAt); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
