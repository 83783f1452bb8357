package html

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/present/scope"
	"github.com/rdmatrace/rdmatrace/internal/present/tracks"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// drawTracks gives queues and threads a lane each for what readings found, and returns how many did not fit.
func (p *painter) drawTracks(job *merge.Job, findings []*diagnose.Finding, scopes []scope.Set, most limits) (omitted int) {
	choice := tracks.Choose(job, tracks.Request{Findings: findings, Scopes: scopes, Others: true, Tracks: most.lanes, States: most.events / 2})
	kind := len(p.kinds)
	p.kinds = append(p.kinds, recordKind{"reading", []string{"start_within_ns", "capacity", "stack"}})
	for i, t := range choice.Tracks {
		l := &lane{key: laneKey{Object: t.Object, role: activity, name: t.Owner() + " " + t.Of}, Blocks: [][3]int64{}}
		if t.Sort != scope.Thread {
			l.key.role, l.place, l.Depths = depth, i, true
			l.Section = cmp.Or(t.Rank(), fmt.Sprint("pid ", t.PID)) + " queues"
		} else if rank := t.Rank(); rank != "" {
			l.key.name = rank + ", " + l.key.name
		}
		p.lanes.all = append(p.lanes.all, l)
		for _, s := range t.Stretches {
			record := []any{kind, s.Within, nil, nil}
			if s.Capacity > 0 {
				record[2] = s.Capacity
			}
			if stack := s.Stack(); stack != "" {
				record[3] = strings.Join(clipAll(strings.Split(stack, "\n")), "\n")
			}
			p.records = append(p.records, record)
			p.mark(l, s.Start, s.End, labelOfState(s), len(p.records)-1)
		}
	}
	return choice.OmittedTracks
}

func labelOfState(s tracks.Stretch) label {
	what := label{Text: clip(s.Words), Tone: "plain", Look: string(s.Look)}
	switch s.Look {
	case tracks.Depth:
		if what.Depth, what.Brief, what.Tone = s.Depth, fmt.Sprint(s.Depth), "wait"; s.Pending {
			what.Tone = "waiting"
		}
	case tracks.Moving:
		what.Tone = "wire"
	case tracks.Unknown:
		what.Brief = "not known"
	case tracks.Doing:
		switch what.Brief = s.Activity.Doing.String(); {
		case s.Activity.Held():
			what.Tone = "fault"
		case s.Activity.Waits():
			what.Tone = "call"
		case s.Activity.Doing == event.Asleep:
			what.Tone = "wait"
		}
	}
	return what
}
