package main

import (
	"io"
	"testing"
	"testing/synctest"
)

func TestAStuckReaderHoldsNothingUpAndMissesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		s := &spool{out: writer}
		for _, message := range []string{"one ", "two ", "three"} {
			_, _ = io.WriteString(s, message)
		}
		s.flush(true)
		go func() {
			s.flush(false)
			_ = writer.Close()
		}()
		if got, _ := io.ReadAll(reader); string(got) != "one two three" {
			t.Errorf("got %q", got)
		}
	})
}
