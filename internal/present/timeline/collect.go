package timeline

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/present/fields"
	"github.com/rdmatrace/rdmatrace/internal/present/scope"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

const (
	// leastInside is the fewest events shown at each end of the finding itself.
	leastInside = 24
	// mostForeign bounds the trouble that is shown of queues with no part in the finding.
	mostForeign = 10
	// slack is read beyond the context, since an event's lines may lie before its own time.
	slack = 16
)

// entry is the lines of one event, and its place among the events that were wanted.
type entry struct {
	number int64
	time   int64
	lines  []line
}

// collector keeps the wanted events around a finding, in bounded memory. Of a busy finding it keeps
// both ends, what is not routine, and the events on either side of each gap.
type collector struct {
	finding *diagnose.Finding
	options Options
	scope   scope.Set
	// connecting is true for a finding about a connection.
	connecting bool
	kept       []entry
	// recent holds the latest events that are not kept yet.
	recent []entry
	// unrelated counts the events during the finding that were not wanted.
	unrelated int64

	wanted, latest                  int64
	inside, notable, foreign, after int
}

var errEnough = errors.New("enough events were read")

func collect(job *merge.Job, f *diagnose.Finding, options Options) (*collector, error) {
	c := &collector{finding: f, options: options, scope: scope.Of(job, f)}
	for object := range c.scope {
		c.connecting = c.connecting || object.Sort == scope.Connection
	}
	narrators := map[*merge.Host]*narrator{}
	reach := max(f.Duration, time.Second)
	var clockError time.Duration
	for _, host := range job.Hosts {
		catalog, err := fields.Read(host)
		if err != nil {
			return nil, err
		}
		narrators[host] = newNarrator(host, catalog)
		clockError = max(clockError, merge.ErrorBetween(host, f.Host))
	}
	from, to := f.Start-int64(reach+clockError), f.End()+int64(reach+clockError)
	// Threads are named when they begin, which may be long before.
	err := job.Each(math.MinInt64, to, func(host *merge.Host, e *trace.Event) error {
		narrators[host].learn(e)
		if e.Time < from {
			return nil
		}
		return c.offer(narrators[host], e)
	})
	if err != nil && !errors.Is(err, errEnough) {
		return nil, err
	}
	c.keepRecent(len(c.recent))
	c.noteLosses(job)
	c.noteErrorEntry(narrators[f.Host])
	return c, nil
}

func (c *collector) offer(n *narrator, e *trace.Event) error {
	f := c.finding
	if failure := c.readFailure(); failure != nil && n.host == f.Host && e.Kind == event.KindErrorEntry && *event.As[event.ErrorEntry](e) == *failure.Entry {
		return nil
	}
	during := e.Time >= f.Start && e.Time <= f.End()
	if !c.options.All && (!c.scope.Concerns(n.host, n.catalog.Of(e), e) || c.connecting && besideHandshake(n.host, e)) {
		if !during || silent(e) {
			return nil
		}
		if !troubling(e) || c.foreign >= mostForeign {
			c.unrelated++
			return nil
		}
		c.foreign++
	}
	lines := n.tell(e)
	if len(lines) == 0 {
		return nil
	}
	c.wanted++
	next, paused := entry{c.wanted, e.Time, lines}, e.Time-c.latest >= shortestGap(f)
	c.latest = e.Time
	ends := max(c.options.Context, leastInside)
	switch {
	case e.Time < f.Start:
		c.hold(next, c.options.Context+slack)
	case !during:
		c.keepRecent(len(c.recent))
		c.kept = append(c.kept, next)
		if c.after++; c.after > c.options.Context+slack {
			return errEnough
		}
	case c.inside < ends:
		c.inside++
		c.keepRecent(len(c.recent))
		c.kept = append(c.kept, next)
	case paused:
		c.keepRecent(1)
		c.kept = append(c.kept, next)
	case !fields.Routine(n.host, e) && c.notable < ends:
		c.notable++
		c.kept = append(c.kept, next)
	default:
		c.hold(next, ends)
	}
	return nil
}

func (c *collector) hold(e entry, most int) {
	c.recent = append(c.recent[max(len(c.recent)+1-most, 0):], e)
}

// keepRecent moves the last n of the recent events to those that are kept.
func (c *collector) keepRecent(n int) {
	split := max(len(c.recent)-n, 0)
	c.kept = append(c.kept, c.recent[split:]...)
	c.recent = slices.Clip(c.recent[:split])
}

// noteLosses makes sure that a gap is never taken for silence where events are missing. A loss is
// recorded when it ends, which may be long after the finding.
func (c *collector) noteLosses(job *merge.Job) {
	f, concerned := c.finding, map[*merge.Host]bool{c.finding.Host: true}
	for object := range c.scope {
		concerned[object.Host] = true
	}
	for _, host := range job.Hosts {
		shown := 0
		for _, loss := range host.Losses {
			start, end := host.Clock.ToJob(loss.Start), host.Clock.ToJob(loss.End)
			if (concerned[host] || c.options.All) && start <= f.End() && end >= f.Start && shown < mostForeign {
				shown++
				c.kept = append(c.kept, entry{lines: []line{lossLine(host, loss, max(start, f.Start))}})
			}
		}
	}
}

// readFailure gives the failure that the finding ended in, if a reading found its entry, or nil.
func (c *collector) readFailure() *model.Failure {
	if f := c.finding; f.QP != nil && f.QP.Failure != nil && f.QP.Failure.Entry != nil && f.QP.Failure.Found != nil && f.Cause.IsFailure() {
		return f.QP.Failure
	}
	return nil
}

// noteErrorEntry tells the finding's own entry where it failed. The reading may have come many events later.
func (c *collector) noteErrorEntry(n *narrator) {
	if failure := c.readFailure(); failure != nil {
		found := *failure.Entry
		found.Window = int64(failure.Found.Duration())
		at := min(n.host.Clock.ToJob(failure.Time), c.finding.End())
		c.kept = append(c.kept, entry{lines: n.tell(new(event.New(at, found)))})
	}
}

// besideHandshake picks the events left out of a connection's listing, where they would bury its steps.
func besideHandshake(host *merge.Host, e *trace.Event) bool {
	switch e.Kind {
	case event.KindWait:
		return fields.Routine(host, e) || event.As[event.Wait](e).Verb == event.VerbGetCMEvent
	case event.KindOffCPU:
		return event.As[event.OffCPU](e).Duration < int64(host.Threshold)
	}
	return e.Kind != event.KindCM && e.Kind != event.KindExit
}

// troubling picks the events shown for every queue, since trouble elsewhere at the same time is a clue.
func troubling(e *trace.Event) bool {
	switch e.Kind {
	case event.KindTransport:
		step := event.As[event.Transport](e).Step
		return step != event.StepSent && step != event.StepRecovered
	case event.KindCompletion:
		status := event.As[event.Completion](e).Status
		return status != event.StatusSuccess && status != event.StatusFlushed
	case event.KindErrorEntry:
		return event.As[event.ErrorEntry](e).Status != event.StatusFlushed
	case event.KindAsync:
		return event.As[event.Async](e).Code.Fatal()
	}
	return e.Kind == event.KindCounter
}
