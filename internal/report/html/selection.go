package html

import (
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/merge"
	"github.com/rdmatrace/rdmatrace/internal/report/fields"
	"github.com/rdmatrace/rdmatrace/internal/report/scope"
	"github.com/rdmatrace/rdmatrace/internal/stall"
	"github.com/rdmatrace/rdmatrace/trace"
)

const (
	// leastContext and mostContext bound the events that a lane keeps on each side of an edge.
	leastContext = 12
	mostContext  = 1000
	// sharedFindings is how many findings get detail on every lane, and not only on their own.
	sharedFindings = 2
)

// plan shares the events that the page can hold. Half go to both sides of the findings' edges, on the
// lanes that have a part in them, so that a busy neighbour cannot crowd those out. A quarter go to the
// other lanes, and a quarter to events that are not routine.
type plan struct {
	// edges are the starts and ends of each object's findings, and shared those that every lane has.
	edges  map[scope.Object][]int64
	shared []int64
	// context is the events on each side of an edge, and sharedContext the same on the other lanes.
	context, sharedContext int
	// sharedLeft is the events that are not yet promised to one of the other lanes.
	sharedLeft int
}

func newPlan(job *merge.Job, findings []*diagnose.Finding, scopes []scope.Set, events int) *plan {
	span := job.Span()
	p := &plan{edges: map[scope.Object][]int64{}, shared: []int64{span.Start, span.End}, sharedLeft: events / 4}
	for _, f := range head(findings, sharedFindings) {
		p.shared = append(p.shared, f.Start, f.End())
	}
	sides := 0
	for i, f := range findings {
		more := 0
		for object := range scopes[i] {
			edges := 2
			if p.edges[object] == nil {
				edges += len(p.shared)
			}
			more += 2 * edges * lanesOf[object.Sort]
		}
		if i > 0 && (sides+more)*leastContext > events/2 {
			break
		}
		sides += more
		for object := range scopes[i] {
			p.edges[object] = append(p.edges[object], f.Start, f.End())
		}
	}
	likelyLanes := 0
	for _, host := range job.Hosts {
		likelyLanes += 2 + 4*len(host.QPs)
	}
	p.context = min(max(events/2/max(sides, 1), 1), mostContext)
	p.sharedContext = min(max(p.sharedLeft/(2*len(p.shared)*likelyLanes), leastContext), mostContext)
	return p
}

// lanesOf is how many lanes of an object have routine events of their own.
var lanesOf = map[scope.Sort]int{scope.Thread: 2, scope.QP: 1, scope.CQ: 1, scope.Device: 1}

// detail is a lane's state in choosing its events.
type detail struct {
	// edges are those that lie ahead.
	edges   []int64
	context int
	// recent is a ring of the events that an edge may yet call for, and held counts those put there.
	recent []placed
	held   int
	// owed is the events still to keep after the last edge.
	owed int
	// blockOpen is true if the last block may grow.
	blockOpen bool
}

func (p *plan) detailFor(object scope.Object) detail {
	if own := p.edges[object]; own != nil {
		return detail{edges: slices.Sorted(slices.Values(slices.Concat(own, p.shared))), context: p.context}
	}
	if p.sharedLeft -= 2 * len(p.shared) * p.sharedContext; p.sharedLeft < 0 {
		return detail{}
	}
	return detail{edges: slices.Sorted(slices.Values(p.shared)), context: p.sharedContext}
}

// placed is an event with its lanes.
type placed struct {
	trace.Event
	host      *merge.Host
	own, also *lane
}

// selection keeps the events that the plan calls for, and counts the rest in blocks.
type selection struct {
	span       stall.Span
	everything bool
	// cell is the longest that a block may be.
	cell             int64
	rare, rareBudget int
	kept             []placed
	summarised       int64
}

func newSelection(job *merge.Job, most limits) *selection {
	var events int64
	queues := 0
	for _, host := range job.Hosts {
		events, queues = events+host.Events, queues+len(host.QPs)+1
	}
	const lanesOfQueue, fewestCells, mostCells = 6, 8, 1000
	cells := min(max(most.events/min(queues*lanesOfQueue, most.lanes), fewestCells), mostCells)
	span := job.Span()
	return &selection{
		span: span, everything: events <= int64(most.events), cell: int64(span.Duration())/int64(cells) + 1, rareBudget: most.events / 4,
	}
}

func (s *selection) offer(p *placed) {
	l := p.own
	for len(l.edges) > 0 && p.Time >= l.edges[0] {
		l.edges = l.edges[1:]
		s.reachEdge(l)
	}
	switch {
	case s.everything:
		s.keep(p)
	case l.owed > 0:
		l.owed--
		s.keep(p)
	case !fields.Routine(p.host, &p.Event) && s.affordsRare(p.Time):
		s.rare++
		s.keep(p)
	case len(l.edges) == 0:
		s.summarise(p)
	case len(l.recent) < l.context:
		l.recent = append(l.recent, *p)
		l.held++
	default:
		oldest := &l.recent[l.held%l.context]
		s.summarise(oldest)
		*oldest = *p
		l.held++
	}
}

// affordsRare spreads most of the budget over the run, so that an early storm cannot spend it all.
func (s *selection) affordsRare(time int64) bool {
	progress := min(float64(time-s.span.Start)/float64(max(s.span.Duration(), 1)), 1)
	return float64(s.rare) < float64(s.rareBudget)*(1+2*progress)/3
}

// reachEdge keeps the events before an edge. It is also for the end of the job.
func (s *selection) reachEdge(l *lane) {
	for i := range l.recent {
		s.keep(&l.recent[i])
		if also := l.recent[i].also; also != nil {
			also.blockOpen = false
		}
	}
	l.recent, l.held, l.owed, l.blockOpen = l.recent[:0], 0, l.context, false
}

func (s *selection) keep(p *placed) { s.kept = append(s.kept, *p) }

func (s *selection) summarise(p *placed) {
	s.summarised++
	time := p.Time - s.span.Start
	for _, l := range [...]*lane{p.own, p.also} {
		if l == nil {
			continue
		}
		if last := len(l.Blocks) - 1; l.blockOpen && time-l.Blocks[last][0] < s.cell {
			block := &l.Blocks[last]
			*block = [3]int64{min(block[0], time), max(block[1], time), block[2] + 1}
		} else {
			l.Blocks, l.blockOpen = append(l.Blocks, [3]int64{time, time, 1}), true
		}
	}
}
