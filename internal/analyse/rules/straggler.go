package rules

import (
	"fmt"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Straggler is a process that others waited for, and that was doing something else.
const Straggler Cause = "straggler"

var straggler = Rule{
	Cause: Straggler, Title: "a process kept others waiting", Class: Fault, Tolerated: true,
	Needs: []model.Signal{model.Activities, model.Sleeps},
	Judge: judgeStraggler,
}

var (
	tookOneMore = observed("took-one-more", "It had taken one message more from the process that waited than that had from it, as after a request.")
	noAnswerDue = notExcluded("no-answer-due", "that the message needed no answer, and the other end was merely idle")
	tiedByRanks = notExcluded("tied-by-ranks", "that the others waited for something else, since no visible QP leads from them to it")
	missedLikes = notExcluded("missed-likes", "more waits as short as this one, since samples catch only some of them")
	othersToo   = notExcluded("others-too", "that they also waited for a process that was not traced, or not sampled, or that ran and may have been waiting itself")
)

func judgeStraggler(s *evidence.Stall) []Claim {
	lag := s.Laggard
	if lag == nil || s.Held != nil {
		return nil
	}
	c := Claim{Share: s.Cost, Direct: lag.Certain, Culprit: s.Host, Facts: Facts{Lagged{occupied(lag.Occupation)}}}
	c.describeWaiters(lag)
	if lag.Brief {
		c.add(missedLikes)
	}
	return []Claim{c}
}

// describeWaiters says who waited for a laggard, and what leaves room for another.
func (c *Claim) describeWaiters(lag *evidence.Laggard) {
	if c.add(OthersWaited{lag.Waiters}); lag.OwesAnswer {
		c.add(tookOneMore, noAnswerDue)
	}
	if lag.Uncollected > 0 {
		c.add(LayMeanwhile{lag.Uncollected})
	}
	switch {
	case lag.RivalCount > 0:
		c.add(Candidates{allOccupied(lag.Rivals), lag.RivalCount})
	case !lag.Connected:
		c.add(tiedByRanks)
	case lag.Blind:
		c.add(othersToo)
	}
}

// Occupied is a process, and what it was at instead of its queues.
type Occupied struct {
	Process fact.Process `json:"process"`
	Doing   string       `json:"doing"`
	// In is a sleeper's system call, and From the place in the program.
	In   string `json:"in,omitempty"`
	From string `json:"from,omitempty"`
}

func occupied(o evidence.Occupation) Occupied {
	f := Occupied{Process: fact.ProcessOf(o.Party), Doing: o.Doing.Is.Doing.String()}
	if o.Doing.Is.Doing == event.Asleep {
		f.In = o.Doing.Is.Detail
	}
	if i := evidence.OwnFrame(o.Stack); i >= 0 {
		f.From = o.Stack[i].String()
	}
	return f
}

func allOccupied(occupations []evidence.Occupation) (all []Occupied) {
	for _, o := range occupations {
		all = append(all, occupied(o))
	}
	return all
}

// String reads like "asleep in read, from load_checkpoint (job.c:7)".
func (f Occupied) String() string {
	switch {
	case f.In != "" && f.From != "":
		return fmt.Sprintf("%s in %s, from %s", f.Doing, f.In, f.From)
	case f.In != "" || f.From != "":
		return fmt.Sprintf("%s in %s%s", f.Doing, f.In, f.From)
	}
	return f.Doing
}

func listOccupied(t *fact.Text, all []Occupied) string {
	var each []string
	for _, o := range all {
		each = append(each, fmt.Sprintf("%s was %v", t.Process(o.Process), o))
	}
	return strings.Join(each, "; ")
}

// Lagged is what a rank was at while the others waited.
type Lagged struct{ Occupied }

func (f Lagged) Tell(t *fact.Text) {
	s := t.Stall
	t.Say("%s was %v.", t.Process(f.Process), f.Occupied)
	t.At(s.Host, s.Start, t.Thread(), "is %s while others wait", f.Doing)
	if s.Ongoing {
		t.At(s.Host, s.End, t.Thread(), "is still at it")
	} else {
		t.At(s.Host, s.End, t.Thread(), "goes on")
	}
	t.Advice = "RDMA is not at fault. See what that call waits for: a file system, a lock, a pipe or a child."
	if f.Doing != event.Asleep.String() {
		t.Advice = "RDMA is not at fault. Compare its share of the work, and its CPU, with the others', or look for an endless loop."
	}
}

// OthersWaited counts the processes that waited for one, directly or through each other.
type OthersWaited struct {
	Processes int `json:"processes"`
}

func (f OthersWaited) Tell(t *fact.Text) {
	who := "One other process"
	if f.Processes != 1 {
		who = fmt.Sprint(f.Processes, " other processes")
	}
	t.Show("%s waited meanwhile, with no fault seen there.", who)
}

// Candidates are the other ranks that were at work too, where the evidence cannot single one out.
type Candidates struct {
	// Others are the first of Count.
	Others []Occupied `json:"others"`
	Count  int        `json:"count"`
}

func (f Candidates) Tell(t *fact.Text) {
	t.Say("It is one of %d candidates, since the queues do not show which of them the others needed.", f.Count+1)
	t.Show("The other candidates include: %s.", listOccupied(t, f.Others))
}
