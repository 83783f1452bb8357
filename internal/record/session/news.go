package session

import (
	"fmt"
	"io"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/base/clock"
	"github.com/rdmatrace/rdmatrace/internal/present/live"
	"github.com/rdmatrace/rdmatrace/trace"
)

const (
	newsPeriod = 200 * time.Millisecond
	// restPerWork keeps the analysis to a twentieth of one CPU, however much there is to analyse.
	restPerWork = 20
)

// newsTeller paces the live diagnosis.
type newsTeller struct{ watcher *live.Watcher }

// watch is the tracer's Options.Watch.
func (n *newsTeller) watch(header trace.Header) func(*trace.Event) {
	// The header has just been encoded by this program, so it decodes.
	n.watcher, _ = live.New(header)
	return n.watcher.Add
}

// start tells the news in the background. Once stop has returned, nothing more is written.
func (n *newsTeller) start(messages io.Writer) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		n.run(messages, stopping)
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}

func (n *newsTeller) run(messages io.Writer, stop <-chan struct{}) {
	// The trace is worth more than the news.
	defer func() {
		if problem := recover(); problem != nil {
			tell(messages, fmt.Sprintf("warning: the live diagnosis has failed (%v), which is a bug; recording goes on", problem))
		}
	}()
	for pause := newsPeriod; ; {
		select {
		case <-stop:
			return
		case <-time.After(pause):
		}
		began := time.Now()
		lines := n.watcher.Poll()
		pause = (restPerWork * time.Since(began)).Truncate(newsPeriod) + clock.UntilBeat(newsPeriod)
		for _, line := range lines {
			tell(messages, line)
		}
	}
}
