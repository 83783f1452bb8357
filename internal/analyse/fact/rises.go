package fact

import (
	"fmt"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
)

// Rises adds the steps of counters to the story, unless it has them already. Past the first few of a counter,
// one moment stands for the rest. It reads like "roce_adp_retrans rises by 32 more, over 2.25 s".
func (t *Text) Rises(end merge.End, steps []*model.CounterStep) {
	const mostTold = 4
	if t.risen == nil {
		t.risen = map[*model.CounterStep]bool{}
	}
	var names []string
	byName := map[string][]*model.CounterStep{}
	for _, step := range steps {
		if t.risen[step] {
			continue
		}
		if byName[step.Name] == nil {
			names = append(names, step.Name)
		}
		t.risen[step], byName[step.Name] = true, append(byName[step.Name], step)
	}
	for _, name := range names {
		steps := byName[name]
		for i := range min(len(steps), mostTold) {
			t.Story = append(t.Story, rise(end, steps[i:i+1]))
		}
		if len(steps) > mostTold {
			t.Story = append(t.Story, rise(end, steps[mostTold:]))
		}
	}
}

func rise(end merge.End, steps []*model.CounterStep) Moment {
	first, last, clock := steps[0], steps[len(steps)-1], end.Host.Clock
	words := fmt.Sprintf("%s has risen by %d", first.Name, first.Delta)
	if len(steps) > 1 {
		var sum int64
		for _, step := range steps {
			sum += step.Delta
		}
		words = fmt.Sprintf("%s rises by %d more, over %s", first.Name, sum, units.Duration(model.Span{Start: first.End, End: last.End}.Duration()))
	}
	return Moment{
		Time: clock.ToJob(first.End), Host: end.Host, Actor: end.QP.DeviceName, Text: words,
		Since: clock.ToJob(first.Start), Until: clock.ToJob(last.End),
	}
}
