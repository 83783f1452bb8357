//go:build linux && (amd64 || arm64)

package tracer

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/rdmatrace/rdmatrace/trace"
	"github.com/rdmatrace/rdmatrace/tracer/internal/decode"
)

// countedLink counts its readings, and those that are recorded.
type countedLink struct{ read, vouched int }

func (c *countedLink) Read(vouch bool) []trace.Event {
	if c.read++; vouch {
		c.vouched++
	}
	return nil
}

func TestWhenLinksAreRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := &countedLink{}
		source := newLinkSource(func(...trace.Event) {}, func(int64) []linkReader { return []linkReader{link} })
		clock, qp := int64(time.Hour), decode.QPKey{Device: 1, QPN: 17}
		during := func(what string, length time.Duration, eachRound func(), want countedLink) {
			t.Helper()
			*link = countedLink{}
			for end := clock + int64(length); clock < end; clock += int64(idleTick) {
				eachRound()
				source.poll(round{began: clock})
				synctest.Wait()
			}
			if *link != want {
				t.Errorf("%s: got %+v, want %+v", what, *link, want)
			}
		}
		during("with no QP", 5*time.Second, func() {}, countedLink{})
		during("with a QP", 20*time.Second, func() { source.add(qp, 40) }, countedLink{20, 2})
		during("while threads wait", 5*time.Second, func() { source.stalled = true }, countedLink{5, 5})
		during("in a job that keeps going quiet", 10*time.Second, func() { source.want(forQuiet) }, countedLink{11, 11})
		during("at a stall's ends", 2*idleTick, func() { source.want(forHeld) }, countedLink{2, 2})
		during("in a storm of stalls", 10*time.Second, func() { source.want(forHeld) }, countedLink{13, 13})
		source.noteQuiet(quietProcess{pid: 40, since: clock})
		source.wanted = 0
		during("as its process falls idle", time.Duration(linkRest), func() {}, countedLink{60, 6})
		during("while it stays idle", 30*time.Second, func() {}, countedLink{3, 3})
		source.noteQuiet(quietProcess{pid: 40})
		during("once it moves again", 5*time.Second, func() {}, countedLink{5, 1})
		during("after the QP has gone", 5*time.Second, func() { source.remove(qp) }, countedLink{1, 1})
		source.add(qp, 40)
		source.poll(round{began: clock, last: true})
		if want := (countedLink{2, 2}); *link != want {
			t.Errorf("at the end: got %+v, want %+v", *link, want)
		}
	})
}
